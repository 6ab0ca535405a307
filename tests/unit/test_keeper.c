/* The descriptor store has a slot for every weight, and names that the kernel can pass on. */
#include "daemon/store/fdstore/keeper.h"
#include "tests/support/check.h"

#include <unistd.h>

static void holders_leave_the_weights_their_slots(void **state)
{
    (void)state;
    struct failure failure;
    struct notifier notifier; /* with no manager, all goes to its backlog */
    unsetenv("NOTIFY_SOCKET");
    require(notifier_open(&notifier, &failure));
    struct keeper keeper = {.notifier = &notifier};
    for (int i = 0; i < 100; i++)
        assert_true(keeper_deposit_later(&keeper, STDERR_FILENO, &(int){0}, &failure));

    for (int slot = 1; slot <= LEDGER_MAX_WEIGHTS; slot++) {
        char name[8];
        stpcpy(name, l64a(slot));
        assert_int_equal(keeper_claim(&keeper, name), slot);
    }
    notifier_close(&notifier);
}

static void all_the_names_fit_in_one_variable(void **state)
{
    (void)state;
    size_t bytes =
        sizeof "LISTEN_FDNAMES=:holders:names:probe" + 255; /* the longest name of a socket */
    for (int slot = 1; slot <= KEEPER_LAST_SLOT; slot++)
        bytes += 1 + strlen(l64a(slot));
    assert_in_range(bytes, 0, 128 * 1024);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(holders_leave_the_weights_their_slots),
        cmocka_unit_test(all_the_names_fit_in_one_variable),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
