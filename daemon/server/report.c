/* Turns tables of fields into replies. */
#include "daemon/server/report.h"

#include <stdlib.h>

bool report_reply(const struct request *request, json_t *document, struct failure *failure)
{
    char *text = json_dumps(document, JSON_COMPACT | JSON_REAL_PRECISION(6));
    json_decref(document);
    if (!text)
        return FAIL(failure, AMXGEMM_ERR_NO_MEMORY, "the daemon has no memory for the report");
    request_reply(request, text, strlen(text));
    free(text);
    return true;
}

json_t *report_object(const struct report_field *fields)
{
    json_t *object = json_object();
    for (; fields->name; fields++)
        json_object_set_new(object, fields->name, fields->value);
    return object;
}

bool report_page(const struct request *request, const char *name, json_t *page, uint64_t next,
                 struct failure *failure)
{
    const struct report_field fields[] = {
        {name, page}, {"next", json_integer((json_int_t)next)}, {0}};
    return report_reply(request, report_object(fields), failure);
}

struct wire_model report_version(const struct record *version)
{
    return (struct wire_model){
        .version = version->id,
        .manifest = version->manifest->id,
        .manifest_bytes = version->text->payload_bytes,
        .entries = (int64_t)version->count,
        .bytes = version->bytes,
        .flags = version->title.flags,
        .owner = version->title.owner,
    };
}
