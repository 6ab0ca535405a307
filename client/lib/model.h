/* What publishing needs of opening. */
#ifndef LIB_MODEL_H
#define LIB_MODEL_H

#include "client/lib/client.h"

/* Opens a version that the daemon has just said that this client holds. If that fails, the hold is
 * given up. */
amxgemm_status model_open_held(amxgemm_client *client, const char *name, uint64_t version,
                               amxgemm_model **out);

#endif
