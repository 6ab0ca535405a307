/* Builds a server without its listener, and stops its dispatcher where it would wait for mail. */
#include "tests/fuzz/daemon/lockstep.h"

#include "daemon/server/connection.h"
#include "proto/waiter.h"
#include "tests/fuzz/daemon/world.h"
#include "tests/fuzz/daemon/wrap.h"
#include "tests/fuzz/fuzz.h"

#include <semaphore.h>
#include <sys/socket.h>
#include <unistd.h>

static struct server server;
static sem_t may_work, has_worked;
static uid_t connecting_user;

static void await(sem_t *semaphore)
{
    REQUIRE(TEMP_FAILURE_RETRY(sem_wait(semaphore)) == 0);
}

WRAP(waiter_again);
bool wrapped_waiter_again(struct waiter *waiter)
{
    (void)waiter;
    return false;
}

WRAP(mailbox_await);
bool wrapped_mailbox_await(struct mailbox *mailbox)
{
    (void)mailbox;
    sem_post(&has_worked);
    await(&may_work);
    return true;
}

void lockstep_work(void)
{
    sem_post(&may_work);
    await(&has_worked);
}

static void leave_for_collection(void *unused)
{
    (void)unused;
}

bool lockstep_collect(void)
{
    bool found = false;
    for (struct submission *submission; (submission = mailbox_collect(&server.mailbox));
         found = true)
        submission->on_return(submission);
    return found;
}

void lockstep_listen(void)
{
    uv_run(&server.loop, UV_RUN_NOWAIT);
}

WRAP(getsockopt);
int wrapped_getsockopt(int socket, int level, int option, void *value, socklen_t *bytes)
{
    int result = real_getsockopt(socket, level, option, value, bytes);
    if (result == 0 && level == SOL_SOCKET && option == SO_PEERCRED)
        ((struct ucred *)value)->uid = connecting_user;
    return result;
}

int lockstep_connect(uid_t user)
{
    int ends[2];
    REQUIRE(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends) == 0);
    const int bytes = 8 * KIB; /* so that a few unread replies fill it */
    REQUIRE(setsockopt(ends[0], SOL_SOCKET, SO_SNDBUF, &bytes, sizeof bytes) == 0);
    connecting_user = user;
    connection_open(&server, ends[0]);
    return ends[1];
}

struct server *lockstep_start(void)
{
    static const struct placement placement = {.threads = 1, .home_count = 1};
    static const struct failure amx = {.status = AMXGEMM_ERR_UNSUPPORTED, .message = "turned off"};
    const struct engine_settings settings = {
        .cpu = {.l1_bytes = 32 * KIB, .l2_bytes = 64 * KIB}, /* for jobs of several blocks */
        .isa = ISA_PORTABLE,
        .backend = BACKEND_NATIVE,
    };
    server.config = (struct server_config){
        .placement = &placement,
        .pool = world_pool(),
        .engine = engine_create(&settings, pool_threads(world_pool())),
        .amx = &amx,
    };
    REQUIRE(server.config.engine && uv_loop_init(&server.loop) == 0);
    server.loop.data = &server;
    uv_timer_init(&server.loop, &server.cache_timer);
    waitlist_init(&server);
    TAILQ_INIT(&server.connections);
    mailbox_init(&server.mailbox, leave_for_collection, NULL);

    sem_init(&may_work, 0, 0);
    sem_init(&has_worked, 0, 0);
    server.dispatcher = dispatcher_start(server.config.engine, world_pool(),
                                         server.config.placement, &server.mailbox);
    REQUIRE(server.dispatcher);
    await(&has_worked);
    return &server;
}
