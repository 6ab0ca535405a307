/* Three queues under one lock. */
#include "daemon/sched/mailbox.h"

void mailbox_init(struct mailbox *mailbox, void (*on_finished)(void *context), void *context)
{
    *mailbox = (struct mailbox){
        .on_finished = on_finished,
        .context = context,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .changed = PTHREAD_COND_INITIALIZER,
        .submissions = TAILQ_HEAD_INITIALIZER(mailbox->submissions),
        .finished = TAILQ_HEAD_INITIALIZER(mailbox->finished),
    };
}

static bool is_empty(const struct mailbox *mailbox)
{
    return SLIST_EMPTY(&mailbox->bells) && TAILQ_EMPTY(&mailbox->submissions) &&
           !mailbox->is_nudged;
}

/* In this order, so that the dispatcher does not rush into a lock that is still held. */
static void unlock_and_notify(struct mailbox *mailbox)
{
    pthread_mutex_unlock(&mailbox->lock);
    atomic_store(&mailbox->has_mail, true);
    pthread_cond_signal(&mailbox->changed);
}

static struct submission *pop(struct submission_list *queue)
{
    struct submission *submission = TAILQ_FIRST(queue);
    if (submission)
        TAILQ_REMOVE(queue, submission, link);
    return submission;
}

void mailbox_submit(struct mailbox *mailbox, struct submission_queue *queue,
                    struct submission *submission)
{
    submission->queue = queue;
    pthread_mutex_lock(&mailbox->lock);
    TAILQ_INSERT_TAIL(&mailbox->submissions, submission, link);
    unlock_and_notify(mailbox);
}

void mailbox_ring(struct mailbox *mailbox, struct bell *bell)
{
    pthread_mutex_lock(&mailbox->lock);
    if (!bell->has_rung)
        SLIST_INSERT_HEAD(&mailbox->bells, bell, link);
    bell->has_rung = true;
    unlock_and_notify(mailbox);
}

void mailbox_nudge(struct mailbox *mailbox)
{
    pthread_mutex_lock(&mailbox->lock);
    mailbox->is_nudged = true;
    unlock_and_notify(mailbox);
}

void mailbox_close(struct mailbox *mailbox)
{
    pthread_mutex_lock(&mailbox->lock);
    mailbox->is_closed = true;
    unlock_and_notify(mailbox);
}

struct submission *mailbox_collect(struct mailbox *mailbox)
{
    pthread_mutex_lock(&mailbox->lock);
    struct submission *submission = pop(&mailbox->finished);
    pthread_mutex_unlock(&mailbox->lock);
    return submission;
}

struct mail mailbox_take(struct mailbox *mailbox)
{
    pthread_mutex_lock(&mailbox->lock);
    mailbox->is_nudged = false;
    struct mail mail = {.bell = SLIST_FIRST(&mailbox->bells)};
    if (mail.bell) {
        SLIST_REMOVE_HEAD(&mailbox->bells, link);
        mail.bell->has_rung = false;
    } else {
        mail.submission = pop(&mailbox->submissions);
    }
    atomic_store(&mailbox->has_mail, !is_empty(mailbox));
    pthread_mutex_unlock(&mailbox->lock);
    return mail;
}

void mailbox_return(struct mailbox *mailbox, struct submission *submission)
{
    pthread_mutex_lock(&mailbox->lock);
    TAILQ_INSERT_TAIL(&mailbox->finished, submission, link);
    pthread_mutex_unlock(&mailbox->lock);
}

void mailbox_report_progress(struct mailbox *mailbox)
{
    atomic_store(&mailbox->has_progress, true);
}

void mailbox_notify(struct mailbox *mailbox)
{
    mailbox->on_finished(mailbox->context);
}

bool mailbox_take_progress(struct mailbox *mailbox)
{
    return atomic_exchange(&mailbox->has_progress, false);
}

bool mailbox_await(struct mailbox *mailbox)
{
    pthread_mutex_lock(&mailbox->lock);
    while (is_empty(mailbox) && !mailbox->is_closed)
        pthread_cond_wait(&mailbox->changed, &mailbox->lock);
    bool has_mail = !is_empty(mailbox);
    atomic_store(&mailbox->has_mail, has_mail);
    pthread_mutex_unlock(&mailbox->lock);
    return has_mail;
}
