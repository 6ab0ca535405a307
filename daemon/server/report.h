/* Building and sending replies in JSON. Fields may be added, but never changed or removed. */
#ifndef SERVER_REPORT_H
#define SERVER_REPORT_H

#include "daemon/server/request.h"

#include <jansson.h>

struct report_field {
    const char *name;
    json_t *value;
};

/* Takes over the values. The list ends with a null name. */
json_t *report_object(const struct report_field *fields);

/* Takes over the document, which is NULL if building it ran out of memory. */
bool report_reply(const struct request *request, json_t *document, struct failure *failure);

/* Replies with one page of a longer list, which it takes over. `next` is 0 on the last. */
bool report_page(const struct request *request, const char *name, json_t *page, uint64_t next,
                 struct failure *failure);

/* A version of a model, as the protocol describes it. */
struct wire_model report_version(const struct record *version);

#endif
