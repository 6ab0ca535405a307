/* A list is safe if no op reads what it or a later op overwrites, unless an earlier op has written
 * all of that afresh. By induction, every op then sees what it saw the first time. */
#include "client/lib/repeat.h"

struct list {
    const struct wire_op *ops;
    const struct footprint *footprints;
    size_t count;
};

static bool covers(const struct extent *written, const struct extent *read)
{
    return written->rows >= read->rows && written->row_bytes >= read->row_bytes &&
           (written->stride_bytes == read->stride_bytes || read->rows == 1);
}

static bool reads_the_same(const struct list *list, size_t reader, const struct wire_matrix *place,
                           const struct extent *extent)
{
    for (size_t writer = 0; writer < reader; writer++) {
        const struct wire_matrix *c = &list->ops[writer].c;
        if (c->segment == place->segment && c->offset == place->offset &&
            covers(&list->footprints[writer].of[ROLE_C], extent))
            return true;
    }
    for (size_t writer = reader; writer < list->count; writer++) {
        const struct wire_matrix *c = &list->ops[writer].c;
        if (c->segment == place->segment &&
            extents_overlap(extent, &list->footprints[writer].of[ROLE_C],
                            (int64_t)(c->offset - place->offset)))
            return false;
    }
    return true;
}

bool repeat_is_safe(const struct wire_op *ops, const struct footprint *footprints, size_t count,
                    uint64_t restorable)
{
    const struct list list = {ops, footprints, count};
    for (size_t i = 0; i < count; i++) {
        for (enum role role = 0; role < ROLES; role++) {
            const struct wire_matrix *place = role_place(&ops[i], role);
            bool is_read = role != ROLE_C || ops[i].beta != 0;
            if (is_read && place->segment != restorable &&
                !reads_the_same(&list, i, place, &footprints[i].of[role]))
                return false;
        }
    }
    return true;
}
