/* All that passes between the loop and the dispatcher: submissions and bells one way, and finished
 * submissions the other. */
#ifndef SCHED_MAILBOX_H
#define SCHED_MAILBOX_H

#include "daemon/sched/port.h"

#include <pthread.h>

struct mailbox {
    void (*on_finished)(void *context);
    void *context;
    atomic_bool has_mail; /* a hint, to poll without the lock */
    atomic_bool has_progress;

    pthread_mutex_t lock; /* guards what follows */
    pthread_cond_t changed;
    SLIST_HEAD(, bell) bells;
    struct submission_list submissions, finished;
    bool is_nudged, is_closed;
};

/* One of the two, or neither. */
struct mail {
    struct bell *bell;
    struct submission *submission;
};

/* `on_finished` is called on a worker's thread when there is something to collect. */
void mailbox_init(struct mailbox *mailbox, void (*on_finished)(void *context), void *context);

/* For the loop. Nothing more may be sent for a queue after its SUBMISSION_CLOSE. */
void mailbox_submit(struct mailbox *mailbox, struct submission_queue *queue,
                    struct submission *submission);
void mailbox_ring(struct mailbox *mailbox, struct bell *bell);
void mailbox_nudge(struct mailbox *mailbox); /* empty mail, which only wakes the dispatcher */
void mailbox_close(struct mailbox *mailbox);
struct submission *mailbox_collect(struct mailbox *mailbox); /* the earliest finished, or NULL */
bool mailbox_take_progress(struct mailbox *mailbox); /* whether any was reported since last time */

/* For the dispatcher. Bells come out first, so that none follows its queue's SUBMISSION_CLOSE. */
struct mail mailbox_take(struct mailbox *mailbox);
void mailbox_return(struct mailbox *mailbox, struct submission *submission);
void mailbox_report_progress(struct mailbox *mailbox);

/* Must follow those two, on any worker. It wakes the loop, which may take the caller's core. */
void mailbox_notify(struct mailbox *mailbox);

/* Sleeps until there is mail. Returns false if there will be no more. */
bool mailbox_await(struct mailbox *mailbox);

static inline bool mailbox_has_mail(const struct mailbox *mailbox)
{
    return atomic_load_explicit(&mailbox->has_mail, memory_order_relaxed);
}

#endif
