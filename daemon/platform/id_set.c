/* libnuma's sets are no use here: its parser rejects CPUs that this machine lacks, and prints. */
#include "daemon/platform/id_set.h"

#include <ctype.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    WORDS = ID_SET_SIZE / 64
};

struct id_set id_set_of(int id)
{
    struct id_set set = {0};
    id_set_add(&set, id);
    return set;
}

int id_set_count(const struct id_set *set)
{
    int count = 0;
    for (int word = 0; word < WORDS; word++)
        count += __builtin_popcountl(set->words[word]);
    return count;
}

int id_set_next(const struct id_set *set, int from)
{
    for (int word = from / 64; word < WORDS; word++) {
        const unsigned long bits = set->words[word] & ~0UL << (word == from / 64 ? from % 64 : 0);
        if (bits)
            return word * 64 + __builtin_ctzl(bits);
    }
    return ID_SET_END;
}

struct id_set id_set_take(struct id_set *set, const struct id_set *wanted)
{
    struct id_set taken;
    for (int word = 0; word < WORDS; word++) {
        taken.words[word] = set->words[word] & wanted->words[word];
        set->words[word] ^= taken.words[word];
    }
    return taken;
}

static bool parse_id(const char **text, long *id)
{
    if (!isdigit((unsigned char)**text))
        return false;
    char *end;
    *id = strtol(*text, &end, 10);
    *text = end;
    return *id < ID_SET_SIZE;
}

bool id_set_parse(const char *list, struct id_set *set)
{
    *set = (struct id_set){0};
    for (;; list++) {
        long first;
        if (!parse_id(&list, &first))
            return false;
        long last = first;
        if (*list == '-') {
            list++;
            if (!parse_id(&list, &last) || last < first)
                return false;
        }
        for (long id = first; id <= last; id++)
            id_set_add(set, (int)id);
        if (*list != ',')
            return *list == '\0' || *list == '\n';
    }
}

struct id_list id_set_format(const struct id_set *set)
{
    struct id_list list = {""};
    size_t length = 0;
    for (int first, last = -1;
         length < sizeof list.text && (first = id_set_next(set, last + 1)) != ID_SET_END;) {
        for (last = first; last + 1 < ID_SET_SIZE && id_set_has(set, last + 1);)
            last++;
        length += snprintf(list.text + length, sizeof list.text - length,
                           last > first ? "%s%d-%d" : "%s%d", length ? "," : "", first, last);
    }
    return list;
}

bool id_set_get_affinity(struct id_set *cpus)
{
    return sched_getaffinity(0, sizeof *cpus, (cpu_set_t *)cpus) == 0;
}

bool id_set_set_affinity(const struct id_set *cpus)
{
    return sched_setaffinity(0, sizeof *cpus, (const cpu_set_t *)cpus) == 0;
}
