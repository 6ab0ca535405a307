/* Plays and writes scripts. */
#include "tests/fuzz/daemon/script.h"

#include "daemon/platform/arithmetic.h"
#include "tests/fuzz/daemon/separator.h"
#include "tests/fuzz/fuzz.h"

static struct {
    size_t bytes;
    char text[8192];
} draft;

static void stretch(struct step *step)
{
    const size_t unit = sizeof(struct wire_op);
    int copies = step->bytes < unit ? 0 : step->cue.stretch * step->cue.stretch / 16;
    for (; copies > 0 && step->bytes + unit <= sizeof step->data; copies--, step->bytes += unit)
        memcpy(step->data + step->bytes, step->data + step->bytes - unit, unit);
}

void script_play(const char *input, size_t bytes, void (*take)(const struct step *step))
{
    static struct step step;
    struct span spans[SCRIPT_MAX_STEPS];
    size_t count = separator_split(input, bytes, spans, COUNT(spans));
    for (const struct span *span = spans; span < spans + count; span++) {
        if (span->bytes < sizeof step.cue)
            continue;
        memcpy(&step.cue, input + span->start, sizeof step.cue);
        step.bytes = smaller(span->bytes - sizeof step.cue, sizeof step.data);
        memcpy(step.data, input + span->start + sizeof step.cue, step.bytes);
        stretch(&step);
        for (int i = 0; i <= step.cue.repeats % SCRIPT_MAX_REPEATS; i++)
            take(&step);
    }
}

void step_read(const struct step *step, void *object, size_t bytes)
{
    memset(object, 0, bytes);
    memcpy(object, step->data, smaller(bytes, step->bytes));
}

void script_append(const void *data, size_t bytes)
{
    REQUIRE(bytes <= sizeof draft.text - draft.bytes);
    if (bytes > 0)
        memcpy(draft.text + draft.bytes, data, bytes);
    draft.bytes += bytes;
}

void script_add(struct cue cue, const void *data, size_t bytes)
{
    if (draft.bytes > 0)
        script_append(SEPARATOR, SEPARATOR_BYTES);
    script_append(&cue, sizeof cue);
    script_append(data, bytes);
}

void script_end(void)
{
    fuzz_seed(draft.text, draft.bytes);
    draft.bytes = 0;
}
