/* What the groups of an integer weight allow: scales in 16 bits, and columns in the groups' order.
 */
#ifndef LIB_GROUPS_H
#define LIB_GROUPS_H

#include "client/lib/source.h"

/* That each group has as many columns as it would without a group_index, which is readable. */
amxgemm_status groups_check_index(const struct source *source);

/* Gives sources that agree in `stored` the traits that keep them all in the fewest bytes. */
void groups_choose_storage(struct source *sources, int64_t count);

/* Lists the k columns group by group. `scratch` has room for a number for each group. */
void groups_sort_columns(const struct source *source, unaligned_u32 *order, unaligned_u32 *scratch);

#endif
