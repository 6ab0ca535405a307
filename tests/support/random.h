/* Seeded random numbers, so that a failure repeats. */
#ifndef SUPPORT_RANDOM_H
#define SUPPORT_RANDOM_H

#include <stdint.h>
#include <stdlib.h>

struct random {
    unsigned short state[3];
};

static inline struct random random_seeded(uint32_t seed)
{
    return (struct random){{0x330E, (unsigned short)seed, (unsigned short)(seed >> 16)}};
}

/* From least to most, both included. */
static inline int64_t random_between(struct random *random, int64_t least, int64_t most)
{
    return least + (int64_t)(erand48(random->state) * (double)(most - least + 1));
}

static inline int64_t random_below(struct random *random, int64_t bound)
{
    return random_between(random, 0, bound - 1);
}

/* From 1 to most, with every order of magnitude about as likely. */
static inline int64_t random_size(struct random *random, int64_t most)
{
    int64_t bound = most >> random_between(random, 0, 63 - __builtin_clzll(most));
    return random_between(random, (bound + 1) / 2, bound);
}

#endif
