/* Assertions on a status and the message that comes with it. */
#ifndef SERVICE_OUTCOME_H
#define SERVICE_OUTCOME_H

#include "amxgemm.h"
#include "tests/support/check.h"

/* Prints the difference, if any. It may be called from any thread or process. */
bool outcome_is(amxgemm_status status, const char *message, amxgemm_status expected,
                const char *cause);

/* For a call of the library. */
#define succeeds(call) outcome_is(call, amxgemm_last_error(), AMXGEMM_OK, "")
#define assert_ok(call) require(succeeds(call))
#define assert_fails(call, status, cause)                                                          \
    assert_true(outcome_is(call, amxgemm_last_error(), AMXGEMM_ERR_##status, cause))

/* One wrong value for one integer or pointer field of a struct, and the refusal that it earns. */
struct mistake {
    size_t offset, bytes;
    int64_t value;
    amxgemm_status status;
    const char *cause;
};

#define MISTAKE(type, field, value, status, cause)                                                 \
    {                                                                                              \
        offsetof(type, field), sizeof(__typeof__(((type *)0)->field)), value,                      \
            AMXGEMM_ERR_##status, cause                                                            \
    }

void mistake_make(const struct mistake *mistake, void *in);

#define assert_refused_for(call, mistake)                                                          \
    assert_true(outcome_is(call, amxgemm_last_error(), (mistake)->status, (mistake)->cause))

#endif
