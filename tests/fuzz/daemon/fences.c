/* Shows AddressSanitizer where a segment or a packed weight lies within its pages. Mappings are
 * closed at once, without a reaper, so that a late use of one always faults. */
#include "daemon/store/content.h"
#include "daemon/tenant/segment.h"
#include "tests/fuzz/daemon/wrap.h"

#include <sanitizer/asan_interface.h>

WRAP(segment_open);
struct segment *wrapped_segment_open(struct account *account, struct reaper *reaper,
                                     const struct wire_attach *part, int descriptor,
                                     struct failure *failure)
{
    struct segment *segment = real_segment_open(account, reaper, part, descriptor, failure);
    if (segment)
        ASAN_POISON_MEMORY_REGION(segment->mapping.base + part->bytes,
                                  segment->mapping.bytes - part->bytes);
    return segment;
}

/* The label is written through the descriptor, and never by way of this mapping. */
WRAP(content_create);
struct content *wrapped_content_create(struct content_context *context, struct account *account,
                                       const struct identity *identity, struct failure *failure)
{
    struct content *content = real_content_create(context, account, identity, failure);
    if (content) {
        ASAN_POISON_MEMORY_REGION(content->mapping.base, content->mapping.bytes);
        ASAN_UNPOISON_MEMORY_REGION(content->packed.data, content->payload_bytes);
    }
    return content;
}

WRAP(reaper_take);
void wrapped_reaper_take(struct reaper *reaper, struct mapping *mapping)
{
    (void)reaper;
    ASAN_UNPOISON_MEMORY_REGION(mapping->base, mapping->bytes);
    mapping_close(mapping);
}
