/* Turns a channel as the caller gave it into one of a strip: of the stored type, with its scales.
 */
#ifndef LIB_CONVERT_H
#define LIB_CONVERT_H

#include "client/lib/source.h"

/* Refuses ggml's blocks if a scale is not finite. */
amxgemm_status convert_check_blocks(const struct source *source, int64_t channel,
                                    const char *given);

/* `given` is as source_copy_channels makes it, and `scratch` has room for k floats. */
amxgemm_status convert_channel(const struct source *source, int64_t channel, const char *given,
                               float *scratch, char *out);

/* Puts the integers of such a channel in an order. `scratch` has k bytes. */
void convert_order(const struct source *source, const unaligned_u32 *order, char *scratch,
                   char *out);

#endif
