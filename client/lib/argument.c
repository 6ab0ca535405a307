/* Refuses malformed arguments, by name and value. */
#include "client/lib/argument.h"

#include "client/lib/error.h"
#include "client/lib/fork.h"
#include "proto/wire.h"

#include <errno.h>
#include <inttypes.h>
#include <sys/mman.h>

enum {
    MAX_STRUCT_BYTES = 4096 /* beyond this, struct_size is surely uninitialised */
};

amxgemm_status argument_check_size(const void *theirs, size_t first_bytes, const char *type)
{
    if (!theirs)
        return ERROR(INVALID, "the %s is NULL", type);
    size_t their_bytes = *(const size_t *)theirs;
    if (their_bytes < first_bytes || their_bytes > MAX_STRUCT_BYTES ||
        their_bytes % sizeof(size_t) != 0)
        return ERROR(INVALID, "struct_size %zu is wrong for an %s; start from %s_init()",
                     their_bytes, type, type);
    return AMXGEMM_OK;
}

amxgemm_status argument_import(void *ours, size_t our_bytes, const void *theirs, size_t first_bytes,
                               const char *type)
{
    amxgemm_status status = argument_check_size(theirs, first_bytes, type);
    if (status != AMXGEMM_OK || wire_import(ours, our_bytes, theirs, *(const size_t *)theirs))
        return status;
    size_t at = our_bytes;
    while (((const char *)theirs)[at] == 0)
        at++;
    return ERROR(UNSUPPORTED, "the %s sets a field at offset %zu, which this library lacks", type,
                 at);
}

void argument_export(void *theirs, const void *ours, size_t our_bytes)
{
    size_t their_bytes = *(const size_t *)theirs;
    memset(theirs, 0, their_bytes);
    memcpy(theirs, ours, their_bytes < our_bytes ? their_bytes : our_bytes);
    *(size_t *)theirs = their_bytes;
}

amxgemm_status argument_check_name(const char *name)
{
    if (!name || !*name)
        return ERROR(INVALID, "the name is %s", name ? "empty" : "NULL");
    if (strlen(name) > WIRE_MAX_NAME_BYTES)
        return ERROR(LIMIT, "the name has %zu bytes; the limit is %d", strlen(name),
                     WIRE_MAX_NAME_BYTES);
    return AMXGEMM_OK;
}

amxgemm_status argument_measure(struct extent *extent, const struct matrix_shape *shape)
{
    return extent_measure(extent, shape, error_text(), ERROR_BYTES);
}

static bool is_mapped(uintptr_t address)
{
    void *page = (void *)(address - address % PAGE_BYTES); // NOLINT(performance-no-int-to-ptr)
    return mincore(page, 1, &(unsigned char){0}) == 0 || errno != ENOMEM;
}

amxgemm_status argument_check_mapped(const void *start, int64_t bytes, const char *what)
{
    uintptr_t first = (uintptr_t)start;
    uintptr_t last = first + bytes - 1;
    if (!start)
        return ERROR(INVALID, "%s is NULL", what);
    if (fork_left_behind(start))
        return ERROR(INVALID, "%s at %p is in a block of the parent's, which fork left behind",
                     what, start);
    if (last < first || !is_mapped(first) || !is_mapped(last))
        return ERROR(INVALID, "%s takes %" PRId64 " bytes from %p, which is outside mapped memory",
                     what, bytes, start);
    return AMXGEMM_OK;
}
