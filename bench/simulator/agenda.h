/* What comes due next, among things that are numbered from 0. Each is on it at most once. */
#ifndef SIMULATOR_AGENDA_H
#define SIMULATOR_AGENDA_H

#include <stdint.h>

#define NEVER INT64_MAX

struct appointment {
    int64_t ns;
    int who;
};

struct agenda {
    int count;
    struct appointment *heap;
    int *places; /* in the heap, from 1; or 0 */
};

struct agenda agenda_create(int capacity);
void agenda_destroy(struct agenda *agenda);

/* NEVER takes it off. */
void agenda_set(struct agenda *agenda, int who, int64_t ns);

static inline int64_t agenda_time_of(const struct agenda *agenda, int who)
{
    return agenda->places[who] ? agenda->heap[agenda->places[who]].ns : NEVER;
}

static inline struct appointment agenda_first(const struct agenda *agenda)
{
    return agenda->count > 0 ? agenda->heap[1] : (struct appointment){NEVER, -1};
}

#endif
