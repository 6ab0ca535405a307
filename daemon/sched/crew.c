/* Keeps the sets of workers.
 *
 * No wake-up is lost: an order is stored before `asleep` is loaded, a sleeper's bit before its
 * orders are, and both pairs are sequentially consistent. Whoever clears the bit owes the waking.
 */
#include "daemon/sched/crew.h"

#include <stdlib.h>
#include <string.h>

#define RELAXED memory_order_relaxed

static uint64_t bit_of(int worker)
{
    return UINT64_C(1) << worker % 64;
}

static int lowest_in(int word, uint64_t bits)
{
    return word * 64 + __builtin_ctzll(bits);
}

bool seats_open(struct seats *seats, int count)
{
    seats->all = aligned_alloc(alignof(struct seat), count * sizeof *seats->all);
    if (!seats->all)
        return false;
    memset(seats->all, 0, count * sizeof *seats->all);
    seats->count = count;
    seats->homes = 1;
    seats->words = (count + 63) / 64;
    return true;
}

void seats_close(struct seats *seats)
{
    free(seats->all);
}

void seats_place(struct seats *seats, const struct placement *placement)
{
    seats->homes = placement->home_count;
    for (int i = 0; i < seats->count; i++)
        seats->all[i].home = placement->home_of[i];
}

static void set_free(struct seats *seats, int worker, bool is_free)
{
    seats->free_count += is_free - seats_is_free(seats, worker);
    seats->free[worker / 64] &= ~bit_of(worker);
    seats->free[worker / 64] |= is_free ? bit_of(worker) : 0;
}

static void unseat(struct seat *seat)
{
    if (!seat->crew)
        return;
    LIST_REMOVE(seat, link);
    seat->crew->size--;
    seat->crew = NULL;
}

void seats_leave(struct seats *seats, int worker, uint32_t order)
{
    atomic_store_explicit(&seats->all[worker].finished, order, RELAXED);
    atomic_fetch_or_explicit(&seats->leaving[worker / 64], bit_of(worker), memory_order_release);
}

/* A worker may have had another order since it left. */
void seats_collect(struct seats *seats, void (*on_loss)(struct crew *crew, void *context),
                   void *context)
{
    for (int word = 0; word < seats->words; word++) {
        if ((atomic_load_explicit(&seats->leaving[word], RELAXED) & ~seats->free[word]) == 0)
            continue;
        uint64_t bits = atomic_exchange(&seats->leaving[word], 0) & ~seats->free[word];
        for (; bits; bits &= bits - 1) {
            struct seat *seat = &seats->all[lowest_in(word, bits)];
            struct crew *crew = seat->crew;
            if (atomic_load_explicit(&seat->finished, RELAXED) !=
                atomic_load_explicit(&seat->orders, RELAXED))
                continue;
            unseat(seat);
            set_free(seats, lowest_in(word, bits), true);
            if (crew)
                on_loss(crew, context);
        }
    }
}

int seats_next_free(const struct seats *seats, int from)
{
    for (int word = from / 64; word < seats->words; word++) {
        const uint64_t bits = seats->free[word] & (word == from / 64 ? -bit_of(from) : UINT64_MAX);
        if (bits)
            return lowest_in(word, bits);
    }
    return CREW_NOBODY;
}

void crew_add(struct crew *crew, struct seats *seats, int worker, struct order order)
{
    struct seat *seat = &seats->all[worker];
    unseat(seat);
    set_free(seats, worker, false);
    LIST_INSERT_HEAD(&crew->seats, seat, link);
    seat->crew = crew;
    crew->size++;

    atomic_store_explicit(&seat->pass, order.pass, memory_order_release);
    atomic_store_explicit(&seat->lane, order.lane, RELAXED);
    atomic_store_explicit(&seat->orders, atomic_load_explicit(&seat->orders, RELAXED) + 1,
                          memory_order_release);
}

void crew_dismiss(struct crew *crew, struct seats *seats)
{
    for (struct seat *seat; (seat = LIST_FIRST(&crew->seats));) {
        unseat(seat);
        set_free(seats, (int)(seat - seats->all), true);
    }
}

static void mark_for_waking(struct seats *seats, int word, uint64_t bits)
{
    if (bits)
        seats->to_wake[word] |= atomic_fetch_and(&seats->asleep[word], ~bits) & bits;
}

void seats_mark_sleepers(struct seats *seats, bool needs_listener)
{
    seats->fence++;
    for (int word = 0; word < seats->words; word++) {
        const uint64_t asleep = atomic_load(&seats->asleep[word]);
        mark_for_waking(seats, word, asleep & ~seats->free[word]);
        needs_listener &= (seats->free[word] & ~asleep) == 0;
    }
    const int first = needs_listener ? seats_next_free(seats, 0) : CREW_NOBODY;
    if (first != CREW_NOBODY)
        mark_for_waking(seats, first / 64, bit_of(first));
}

bool seats_fall_asleep(struct seats *seats, int worker, uint32_t order)
{
    seats->asleep[worker / 64] |= bit_of(worker);
    return atomic_load(&seats->all[worker].orders) == order ||
           !(atomic_fetch_and(&seats->asleep[worker / 64], ~bit_of(worker)) & bit_of(worker));
}

int seats_take_sleeper(struct seats *seats)
{
    for (int word = 0; word < seats->words; word++) {
        uint64_t bits = atomic_load_explicit(&seats->to_wake[word], RELAXED);
        while (bits)
            if (atomic_compare_exchange_weak(&seats->to_wake[word], &bits, bits & (bits - 1)))
                return lowest_in(word, bits);
    }
    return CREW_NOBODY;
}

/* One that has neither a task nor an order left to finish is not expected to move. */
static bool has_moved(const struct seat *seat)
{
    const uint64_t tasks = atomic_load_explicit(&seat->tasks, RELAXED);
    const uint32_t finished = atomic_load_explicit(&seat->finished, RELAXED);
    return tasks != seat->tasks_at_pulse ||
           (tasks % 2 == 0 && (int32_t)(seat->orders_at_pulse - finished) <= 0);
}

bool seats_have_all_moved(struct seats *seats)
{
    for (int i = 0; i < seats->count; i++)
        if (!has_moved(&seats->all[i]))
            return false;
    for (struct seat *seat = seats->all; seat < seats->all + seats->count; seat++) {
        seat->tasks_at_pulse = atomic_load_explicit(&seat->tasks, RELAXED);
        seat->orders_at_pulse = atomic_load_explicit(&seat->orders, RELAXED);
    }
    return true;
}
