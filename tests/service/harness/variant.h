/* The ways in which a daemon can compute. Tests of results run on each. */
#ifndef SERVICE_VARIANT_H
#define SERVICE_VARIANT_H

#include "tests/service/harness/service.h"

/* Runs SERVICE_TESTs once for each variant, and names those that this machine cannot run.
 * Returns main's exit status. */
int variant_run_tests(const struct CMUnitTest *tests, size_t count);

/* The same, for what never uses oneDNN. */
int variant_run_native_tests(const struct CMUnitTest *tests, size_t count);

#endif
