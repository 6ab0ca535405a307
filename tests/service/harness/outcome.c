/* Compares outcomes, and plants mistakes. */
#include "tests/service/harness/outcome.h"

#include <stdio.h>

bool outcome_is(amxgemm_status status, const char *message, amxgemm_status expected,
                const char *cause)
{
    if (status == expected && strstr(message, cause))
        return true;
    fprintf(stderr, "expected: %s (%s)\n     got: %s (%s)\n", amxgemm_strerror(expected), cause,
            amxgemm_strerror(status), status == AMXGEMM_OK ? "" : message);
    return false;
}

void mistake_make(const struct mistake *mistake, void *in)
{
    memcpy((char *)in + mistake->offset, &mistake->value, mistake->bytes); /* little-endian */
}
