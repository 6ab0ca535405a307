/* Names the files that people have in hand when they think they have weights. */
#ifndef CTL_READERS_IMPOSTOR_H
#define CTL_READERS_IMPOSTOR_H

#include "client/ctl/readers/bytes.h"

/* For a file that no reader recognises: a fixed sentence on what it is and the way out, or NULL if
 * it is nothing known. */
const char *impostor_describe(struct bytes file);

#endif
