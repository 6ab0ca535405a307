/* The order in which the disk serves its users. */
#include "daemon/store/disk/io_thread.h"

#include <semaphore.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

struct named_request {
    struct io_request request;
    char name;
};

static sem_t has_begun, may_end;
static char order[16];
static size_t served;

/* The first keeps the thread busy while the rest are submitted. */
static void run(struct io_request *request)
{
    order[served++] = ((struct named_request *)request)->name;
    if (served == 1) {
        sem_post(&has_begun);
        sem_wait(&may_end);
    }
}

static void on_return(struct io_request *request)
{
    (void)request;
}

static void wake(void *context)
{
    (void)context;
}

static void users_take_turns_whoever_came_first(void **state)
{
    (void)state;
    struct named_request requests[] = {
        {{.user = 1}, 'a'}, {{.user = 1}, 'b'}, {{.user = 1}, 'c'}, {{.user = 1}, 'd'},
        {{.user = 1}, 'e'}, {{.user = 2}, 'X'}, {{.user = 2}, 'Y'}, {{.goes_first = true}, '!'},
    };
    struct io_thread io;
    sem_init(&has_begun, 0, 0);
    sem_init(&may_end, 0, 0);
    assert_true(io_thread_start(&io, wake, NULL));
    for (size_t i = 0; i < sizeof requests / sizeof *requests; i++) {
        requests[i].request.run = run;
        requests[i].request.on_return = on_return;
        io_thread_submit(&io, &requests[i].request);
        if (i == 0)
            sem_wait(&has_begun);
    }
    assert_false(io_thread_withdraw(&io, &requests[0].request));
    assert_true(io_thread_withdraw(&io, &requests[3].request));
    sem_post(&may_end);
    io_thread_stop(&io);
    assert_string_equal(order, "a!bXcYe");
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(users_take_turns_whoever_came_first)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
