/* What the archive's files share. An errand carries copies of what it needs, or holds it, since the
 * store goes on changing. */
#ifndef STORE_ERRAND_H
#define STORE_ERRAND_H

#include "daemon/store/archive.h"

/* What every chore starts with. */
struct errand {
    struct chore chore;
    struct archive *archive;
    int error; /* an errno */
};

static inline struct errand errand_for(struct archive *archive, void (*run)(struct chore *),
                                       void (*on_return)(struct chore *))
{
    return (struct errand){.chore = {.run = run, .on_return = on_return}, .archive = archive};
}

void errand_note_outcome(const struct errand *errand);

#endif
