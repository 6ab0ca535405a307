/* The process's lists of guarded things, and the handlers that fork calls. */
#include "client/lib/fork.h"

#include <errno.h>
#include <pthread.h>
#include <stdint.h>
#include <sys/mman.h>
#include <unistd.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, guarded_descriptor) descriptors;
static LIST_HEAD(, guarded_mapping) mappings;

/* Only a new child changes this, while it has one thread. Its nodes are never freed. */
static LIST_HEAD(, guarded_mapping) left_behind;

void fork_block(void)
{
    pthread_mutex_lock(&lock);
}

void fork_allow(void)
{
    pthread_mutex_unlock(&lock);
}

static void close_if_open(struct guarded_descriptor *descriptor)
{
    if (descriptor->number >= 0)
        close(descriptor->number);
    descriptor->number = -1;
}

static void start_child(void)
{
    int error = errno;
    struct guarded_descriptor *descriptor;
    LIST_FOREACH (descriptor, &descriptors, link)
        close_if_open(descriptor);
    for (struct guarded_mapping *mapping; (mapping = LIST_FIRST(&mappings));) {
        LIST_REMOVE(mapping, link);
        if (mmap(mapping->base, mapping->bytes, PROT_NONE,
                 MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0) != MAP_FAILED)
            LIST_INSERT_HEAD(&left_behind, mapping, link);
    }
    fork_allow();
    errno = error;
}

/* Children run their handlers in the order of registration, so an early one finds the mappings'
 * places still free. */
__attribute__((constructor)) static void register_handlers(void)
{
    pthread_atfork(fork_block, fork_allow, start_child);
}

void guarded_descriptor_init(struct guarded_descriptor *descriptor)
{
    descriptor->number = -1;
    fork_block();
    LIST_INSERT_HEAD(&descriptors, descriptor, link);
    fork_allow();
}

void guarded_descriptor_close(struct guarded_descriptor *descriptor)
{
    fork_block();
    close_if_open(descriptor);
    fork_allow();
}

void guarded_descriptor_destroy(struct guarded_descriptor *descriptor)
{
    fork_block();
    close_if_open(descriptor);
    LIST_REMOVE(descriptor, link);
    fork_allow();
}

void guarded_mapping_add(struct guarded_mapping *mapping)
{
    LIST_INSERT_HEAD(&mappings, mapping, link);
}

void guarded_mapping_remove(struct guarded_mapping *mapping)
{
    LIST_REMOVE(mapping, link);
}

bool guarded_mapping_overlaps(const void *start, size_t bytes)
{
    const struct guarded_mapping *mapping;
    fork_block();
    LIST_FOREACH (mapping, &mappings, link)
        if ((uintptr_t)start - (uintptr_t)mapping->base < mapping->bytes ||
            (uintptr_t)mapping->base - (uintptr_t)start < bytes)
            break;
    fork_allow();
    return mapping != NULL;
}

bool fork_left_behind(const void *address)
{
    const struct guarded_mapping *mapping;
    LIST_FOREACH (mapping, &left_behind, link)
        if ((uintptr_t)address - (uintptr_t)mapping->base < mapping->bytes)
            return true;
    return false;
}
