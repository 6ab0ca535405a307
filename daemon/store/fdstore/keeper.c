/* Names slots in base 64. All the names come back in one environment variable, which the kernel
 * limits to 128 KiB, so they may average no more than three characters. With every slot taken,
 * 300 bytes are left for the names of the socket, the two tables and the probe. */
#include "daemon/store/fdstore/keeper.h"

#include "daemon/platform/log.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#define MAX_SPARE_BACKLOG 256 /* each message in it holds a descriptor */

struct order {
    char text[64];
};

static struct order order_for(const char *action, int slot)
{
    struct order order;
    snprintf(order.text, sizeof order.text, "%s\nFDNAME=%s", action, l64a(slot));
    return order;
}

static int take_slot(struct keeper *keeper, int slot)
{
    keeper->is_taken[slot] = true;
    keeper->count++;
    return slot;
}

/* Messages keep their order, so the slot can be filled again even if its emptying is unsent. */
static void free_slot(struct keeper *keeper, int slot)
{
    keeper->is_taken[slot] = false;
    keeper->count--;
    if (keeper->searched >= slot)
        keeper->searched = slot - 1;
}

int keeper_claim(struct keeper *keeper, const char *name)
{
    long slot = a64l(name);
    if (slot < 1 || slot > KEEPER_LAST_SLOT || strcmp(name, l64a(slot)) != 0 ||
        keeper->is_taken[slot])
        return KEEPER_NO_SLOT;
    return take_slot(keeper, (int)slot);
}

typedef bool sender(struct notifier *notifier, const char *text, const int *descriptor);

/* Both give KEEPER_NO_SLOT if there is none. */
static int first_free_slot(struct keeper *keeper)
{
    while (keeper->searched < KEEPER_LAST_WEIGHT_SLOT && keeper->is_taken[keeper->searched + 1])
        keeper->searched++;
    return keeper->searched < KEEPER_LAST_WEIGHT_SLOT ? keeper->searched + 1 : KEEPER_NO_SLOT;
}

static int last_free_slot(const struct keeper *keeper)
{
    int slot = KEEPER_LAST_SLOT;
    while (slot != KEEPER_NO_SLOT && keeper->is_taken[slot])
        slot--;
    return slot;
}

static bool deposit(struct keeper *keeper, sender *send, int descriptor, int wanted, int *slot,
                    struct failure *failure)
{
    if (wanted == KEEPER_NO_SLOT)
        return FAIL(failure, AMXGEMM_ERR_LIMIT,
                    "the descriptor store is full, with %d named weights and clients that hold "
                    "transient ones; drop some weights",
                    keeper->count);

    if (send(keeper->notifier, order_for("FDSTORE=1\nFDPOLL=0", wanted).text, &descriptor)) {
        *slot = take_slot(keeper, wanted);
        return true;
    }
    if (errno == EAGAIN)
        return FAIL(failure, AMXGEMM_ERR_BUSY,
                    "the service manager, which keeps the weights, has been behind with its "
                    "messages");
    failure_from_errno(failure, "give the weight to its service manager to keep");
    return false;
}

bool keeper_deposit(struct keeper *keeper, int descriptor, int *slot, struct failure *failure)
{
    *slot = KEEPER_NO_SLOT;
    return !keeper->notifier ||
           deposit(keeper, notifier_send_now, descriptor, first_free_slot(keeper), slot, failure);
}

bool keeper_deposit_spare(struct keeper *keeper, int descriptor, int *slot, struct failure *failure)
{
    if (!keeper->notifier || keeper->notifier->backlog_count >= MAX_SPARE_BACKLOG)
        return keeper_deposit(keeper, descriptor, slot, failure);
    *slot = KEEPER_NO_SLOT;
    return deposit(keeper, notifier_send, descriptor, first_free_slot(keeper), slot, failure);
}

bool keeper_deposit_later(struct keeper *keeper, int descriptor, int *slot, struct failure *failure)
{
    *slot = KEEPER_NO_SLOT;
    return !keeper->notifier ||
           deposit(keeper, notifier_send, descriptor, last_free_slot(keeper), slot, failure);
}

int keeper_create_table(struct keeper *keeper, const char *name)
{
    struct order order;
    snprintf(order.text, sizeof order.text, "FDSTORE=1\nFDPOLL=0\nFDNAME=%s", name);
    int descriptor = memfd_create("amxgemm-table", MFD_CLOEXEC);
    if (descriptor < 0 || !keeper->notifier ||
        notifier_send(keeper->notifier, order.text, &descriptor))
        return descriptor;
    close(descriptor);
    return -1;
}

void keeper_withdraw(struct keeper *keeper, int slot)
{
    if (!keeper->notifier || slot == KEEPER_NO_SLOT)
        return;
    if (notifier_send(keeper->notifier, order_for("FDSTOREREMOVE=1", slot).text, NULL))
        free_slot(keeper, slot);
    else
        log_line("warning: a dropped weight stays in the descriptor store: %m");
}
