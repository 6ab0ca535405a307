/* Finds the tile configuration in the XSAVE area of a signal frame. */
#include "tests/emulator/silicon.h"

#include <cpuid.h>
#include <stddef.h>

enum {
    LEAF_XSAVE = 0xD,
    COMPONENT_TILE_CONFIGURATION = 17,
    IN_USE_OFFSET = 512 /* XSTATE_BV, a bit for each component that is not in its initial state */
};

static unsigned configuration_offset;

void silicon_start(void)
{
    unsigned bytes, flags, unused;
    __cpuid_count(LEAF_XSAVE, COMPONENT_TILE_CONFIGURATION, bytes, configuration_offset, flags,
                  unused);
}

struct configuration *silicon_configuration(const mcontext_t *context)
{
    char *area = (char *)context->fpregs;
    uint64_t in_use = *(uint64_t *)(area + IN_USE_OFFSET);
    if (!(in_use >> COMPONENT_TILE_CONFIGURATION & 1))
        return NULL;
    return (struct configuration *)(area + configuration_offset);
}
