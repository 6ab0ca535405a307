/* What a forked child must not share with its parent. The child's copy of a guarded descriptor is
 * closed, or it would keep the parent's connection and memory alive after the parent has gone. A
 * guarded mapping is replaced by one that faults, or the child's next mmap could land there.
 *
 * Neither may be on a stack: a child reuses those of its parent's other threads. */
#ifndef LIB_FORK_H
#define LIB_FORK_H

#include <stdbool.h>
#include <stddef.h>
#include <sys/queue.h>

/* Change `number` only between fork_block and fork_allow, together with the call that gives it. */
struct guarded_descriptor {
    int number; /* -1 for none, and in a child */
    LIST_ENTRY(guarded_descriptor) link;
};

struct guarded_mapping {
    char *base;
    size_t bytes;
    LIST_ENTRY(guarded_mapping) link;
};

/* Makes fork wait. Neither changes errno. */
void fork_block(void);
void fork_allow(void);

/* A descriptor is guarded from `init` to `destroy`, which closes it too, whatever it holds between.
 */
void guarded_descriptor_init(struct guarded_descriptor *descriptor);
void guarded_descriptor_close(struct guarded_descriptor *descriptor);
void guarded_descriptor_destroy(struct guarded_descriptor *descriptor);

/* Both need fork to be blocked. The mapping must be MADV_DONTFORK, which keeps it from children
 * that are made without fork's handlers too. */
void guarded_mapping_add(struct guarded_mapping *mapping);
void guarded_mapping_remove(struct guarded_mapping *mapping);

/* Whether any client of this process has one there. Fork must not be blocked. */
bool guarded_mapping_overlaps(const void *start, size_t bytes);

/* Whether an address lies in a mapping that was an ancestor's. */
bool fork_left_behind(const void *address);

#endif
