/* docs/numerics.md as plain loops, for any op on any weight. It shares no code with the product. */
#ifndef SERVICE_ORACLE_H
#define SERVICE_ORACLE_H

#include "tests/service/harness/known_weight.h"

/* The nearest value of a floating type, ties to even. */
double oracle_round(amxgemm_dtype dtype, double value);

/* Runs the op, and checks C bit for bit wherever the page defines the bits, apart from the sign of
 * a zero and the payload of a NaN.
 *
 * Where it only bounds a sum's error, the daemon is first asked for the bare sums. They are held to
 * the bound, and then C to them, so that the bound hides no fault in the later steps. */
void assert_op_is_right(amxgemm_client *client, const struct known_weight *w, const amxgemm_op *op);

#endif
