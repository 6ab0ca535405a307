/* A set of CPUs or of NUMA nodes, as the kernel's calls take them. A cpu_set_t ends at 1,024. */
#ifndef PLATFORM_ID_SET_H
#define PLATFORM_ID_SET_H

#include <stdbool.h>

#ifdef __cplusplus
extern "C" {
#endif

enum {
    ID_SET_SIZE = 8192, /* the most CPUs that Linux can be built for, on x86-64 */
    ID_SET_END = -1
};

/* Zeroes are the empty set. */
struct id_set {
    unsigned long words[ID_SET_SIZE / 64];
};

// NOLINTBEGIN(bugprone-macro-parentheses): it declares `id`
#define EACH_ID(id, set)                                                                           \
    for (int id = id_set_next(set, 0); (id) != ID_SET_END; (id) = id_set_next(set, (id) + 1))
// NOLINTEND(bugprone-macro-parentheses)

static inline bool id_set_has(const struct id_set *set, int id)
{
    return set->words[id / 64] >> id % 64 & 1;
}

static inline void id_set_add(struct id_set *set, int id)
{
    set->words[id / 64] |= 1UL << id % 64;
}

struct id_set id_set_of(int id);
int id_set_count(const struct id_set *set);

/* The least member from this one on, or ID_SET_END. */
int id_set_next(const struct id_set *set, int from);

/* Removes from `set` the members of `wanted`, and returns those that it had. */
struct id_set id_set_take(struct id_set *set, const struct id_set *wanted);

/* Parses a list such as "0-3,8". Returns false if it is malformed or empty. */
bool id_set_parse(const char *list, struct id_set *set);

/* Such a list, cut short if it is long. */
struct id_list {
    char text[128];
};
struct id_list id_set_format(const struct id_set *set);

/* The CPUs that the calling thread may run on. Both return false and set errno on failure. */
bool id_set_get_affinity(struct id_set *cpus);
bool id_set_set_affinity(const struct id_set *cpus);

#ifdef __cplusplus
}
#endif

#endif
