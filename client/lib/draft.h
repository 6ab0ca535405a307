/* What amxgemmctl may ask of a draft, beyond the public calls. */
#ifndef LIB_DRAFT_H
#define LIB_DRAFT_H

#include "amxgemm.h"

#include <stdbool.h>

/* Whether the latest entry's values had to be sent. They never do if it is inline. */
bool draft_has_just_sent(const amxgemm_draft *draft);

#endif
