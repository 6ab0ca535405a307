/* The form in which the options have a matrix registered. */
#ifndef CTL_COMMANDS_STORING_H
#define CTL_COMMANDS_STORING_H

#include "client/ctl/options.h"
#include "client/ctl/readers/matrix.h"

/* Fails if the shape or the scales rule that form out. It reads no values. */
bool storing_check(const struct matrix *matrix, const struct options *options,
                   struct problem *problem);

/* Reads one slice of a matrix that has passed. `held` is the type that its name has in the daemon,
 * or 0: without --store-as it stays that type, if that keeps the file's values too. */
bool storing_read(const struct matrix *matrix, int64_t slice, const struct options *options,
                  amxgemm_dtype held, struct values *values, struct problem *problem);

/* About the bytes that one slice of a matrix that has passed will take in the daemon. */
int64_t storing_estimate(const struct matrix *matrix, const struct options *options);

/* It borrows the name and the values. */
amxgemm_weight_desc storing_describe(const char *name, const struct values *values,
                                     const struct options *options);

#endif
