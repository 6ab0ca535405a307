/* The checks of `amxgemmctl doctor`, and how they report. A new one is a function here and a row
 * in doctor.c. */
#ifndef CTL_DOCTOR_CHECKS_H
#define CTL_DOCTOR_CHECKS_H

#include "client/ctl/query.h"

#include <jansson.h>

enum verdict {
    VERDICT_OK,
    VERDICT_NOTE, /* worth knowing, but normal for how and where the daemon runs */
    VERDICT_PROBLEM
};

/* The check that is running, and where its findings go. */
struct check {
    const char *name;
    json_t *findings;
};

void finding_add(const struct check *check, enum verdict verdict, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* Adds a paragraph to the latest finding. A `command` in it is kept on one line. */
void finding_advise(const struct check *check, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* What the daemon says of itself. */
struct symptoms {
    json_t *status;
    json_t *weights, *models, *clients; /* those that the caller may see */
};

typedef void diagnose_function(const struct check *check, const struct symptoms *symptoms);

diagnose_function diagnose_amx, diagnose_huge_pages, diagnose_numa;
diagnose_function diagnose_keeping, diagnose_state_folder, diagnose_damage, diagnose_models;
diagnose_function diagnose_memory, diagnose_user_limits;

/* Explains the failure of amxgemm_connect, right after it. `given` is the path that it was given.
 */
void diagnose_connection(const struct check *check, const char *given, amxgemm_status failure);

#endif
