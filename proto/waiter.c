/* Pauses, yields, and keeps score of late yields. */
#include "proto/waiter.h"

#include "proto/clock.h"

#include <immintrin.h>
#include <sched.h>

enum {
    QUICK_NS = 10000, /* a few round trips between cores */
    PAUSE_NS = 4000,  /* for each wait of a streak, so that a long one outlasts an interrupt */
    LONGEST_STREAK = 32,
    LATE_NS = 700000, /* the shortest time slice that Linux gives */
    FIRST_SPELL = 4,
    LONGEST_SPELL = 1024
};

void waiter_begin(struct waiter *waiter, int64_t patience_ns, bool peer_is_elsewhere)
{
    bool was_quick = !waiter->gave_up && waiter->now_ns - waiter->began_ns < QUICK_NS;
    waiter->streak =
        was_quick ? waiter->streak + (waiter->streak < LONGEST_STREAK) : waiter->streak / 2;
    waiter->pause_ns = peer_is_elsewhere ? waiter->streak * PAUSE_NS : 0;
    waiter->yield_ns = waiter->spell_left > 0 ? 0 : patience_ns;
    if (waiter->spell_left > 0)
        waiter->spell_left--;
    else if (waiter->spell > 0)
        waiter->spell--;
    waiter->began_ns = waiter->now_ns = clock_now_ns();
    waiter->gave_up = false;
}

static void yield(struct waiter *waiter)
{
    int64_t before = waiter->now_ns;
    sched_yield();
    waiter->now_ns = clock_now_ns();
    if (waiter->now_ns - before > LATE_NS && waiter->now_ns - before > waiter->yield_ns) {
        int doubled = 2 * waiter->spell + FIRST_SPELL;
        waiter->spell = waiter->spell_left = doubled < LONGEST_SPELL ? doubled : LONGEST_SPELL;
    }
}

bool waiter_again(struct waiter *waiter)
{
    int64_t waited = waiter->now_ns - waiter->began_ns;
    if (waited < waiter->pause_ns) {
        _mm_pause();
        waiter->now_ns = clock_now_ns();
    } else if (waited < waiter->yield_ns) {
        yield(waiter);
    } else {
        waiter->gave_up = true;
    }
    return !waiter->gave_up;
}
