/* Follows sd_notify(3) and sd_listen_fds(3), as far as the daemon uses them. */
#include "tests/manager/manager.h"

#include "proto/wire.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

enum {
    FIRST_DESCRIPTOR = 3,
    LONGEST_SLOT_NAME = 3
};

/* The value of a line of the message, or NULL. */
static const char *value_of(const char *message, const char *key)
{
    for (const char *line = message; line; line = strchr(line, '\n')) {
        line += *line == '\n';
        if (strncmp(line, key, strlen(key)) == 0)
            return line + strlen(key);
    }
    return NULL;
}

static void copy_line(char *to, size_t capacity, const char *line)
{
    snprintf(to, capacity, "%.*s", (int)strcspn(line, "\n"), line);
}

static bool has_hung_up(const struct stored *stored)
{
    return stored->is_polled && poll(&(struct pollfd){.fd = stored->descriptor}, 1, 0) > 0;
}

/* Those of this name, which may be NULL, and any that have hung up. */
static void remove_from(struct stored *list, int *count, const char *name)
{
    int kept = 0;
    for (int i = 0; i < *count; i++) {
        if ((name && strcmp(list[i].name, name) == 0) || has_hung_up(&list[i]))
            close(list[i].descriptor);
        else
            list[kept++] = list[i];
    }
    *count = kept;
}

static bool store(struct manager *manager, struct stored stored)
{
    struct notices *notices = &manager->notices;
    bool is_pipe = fcntl(stored.descriptor, F_GETPIPE_SZ) > 0;
    bool is_weight = strlen(stored.name) <= LONGEST_SLOT_NAME && !is_pipe;
    int *count = is_weight ? &notices->stored : &notices->others;
    if (notices->stored + notices->others >= manager->capacity ||
        *count == (is_weight ? MANAGER_MAX_STORED : MANAGER_MAX_OTHERS))
        return false;
    (is_weight ? manager->stored : manager->others)[(*count)++] = stored;
    return true;
}

static void act_on(struct manager *manager, const char *message, int descriptor)
{
    struct notices *notices = &manager->notices;
    notices->readies += value_of(message, "READY=1") != NULL;
    notices->stoppings += value_of(message, "STOPPING=1") != NULL;
    notices->pings += value_of(message, "WATCHDOG=1") != NULL;
    const char *status = value_of(message, "STATUS=");
    if (status)
        copy_line(notices->status, sizeof notices->status, status);

    struct stored stored = {descriptor, "stored", !value_of(message, "FDPOLL=0")};
    const char *name = value_of(message, "FDNAME=");
    if (name)
        copy_line(stored.name, sizeof stored.name, name);
    if (value_of(message, "FDSTOREREMOVE=1") && !manager->ignores_removals) {
        remove_from(manager->stored, &notices->stored, stored.name);
        remove_from(manager->others, &notices->others, stored.name);
    }
    if (descriptor >= 0 && !(value_of(message, "FDSTORE=1") && store(manager, stored)))
        close(descriptor);
}

struct notices manager_hear(struct manager *manager)
{
    pthread_mutex_lock(&manager->lock);
    char message[512];
    struct wire_envelope envelope;
    for (ssize_t bytes; !manager->is_deaf &&
                        (bytes = wire_receive(manager->notifications, message, sizeof message - 1,
                                              &envelope, MSG_DONTWAIT)) > 0;) {
        message[bytes] = '\0';
        act_on(manager, message, envelope.descriptor);
    }
    remove_from(manager->others, &manager->notices.others, NULL);
    struct notices notices = manager->notices;
    pthread_mutex_unlock(&manager->lock);
    return notices;
}

/* The socket's queue is full once a few messages are unread. */
static void *keep_hearing(void *context)
{
    struct manager *manager = context;
    sem_post(&manager->thread_started);
    struct pollfd watch = {.fd = manager->notifications, .events = POLLIN | POLLRDHUP};
    while (poll(&watch, 1, -1) < 0 || !(watch.revents & POLLRDHUP)) {
        manager_hear(manager);
        if (manager->is_deaf)
            usleep(1000);
    }
    return NULL;
}

/* One sender's buffer may be full before the queue is. */
static void fill_queue(const struct manager *manager)
{
    struct sockaddr_un address;
    socklen_t bytes = sizeof address;
    getsockname(manager->notifications, (struct sockaddr *)&address, &bytes);
    for (bool has_room = true; has_room;) {
        int sender = socket(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
        has_room = sendto(sender, "X=1", 3, 0, (struct sockaddr *)&address, bytes) > 0;
        close(sender);
    }
}

void manager_set_deaf(struct manager *manager, bool is_deaf)
{
    pthread_mutex_lock(&manager->lock);
    manager->is_deaf = is_deaf;
    pthread_mutex_unlock(&manager->lock);
    if (is_deaf)
        fill_queue(manager);
}

struct manager *manager_create(const char *socket_path)
{
    struct rlimit files;
    getrlimit(RLIMIT_NOFILE, &files);
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});

    struct manager *manager = calloc(1, sizeof *manager);
    if (!manager)
        return NULL;
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof address.sun_path, "%s", socket_path);
    manager->capacity = MANAGER_MAX_STORED + MANAGER_MAX_OTHERS;
    pthread_mutex_init(&manager->lock, NULL);
    sem_init(&manager->thread_started, false, 0);
    manager->listener = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    manager->notifications = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);

    /* An address of the family alone asks the kernel to make one up. */
    if (bind(manager->listener, (struct sockaddr *)&address, sizeof address) == 0 &&
        listen(manager->listener, SOMAXCONN) == 0 &&
        bind(manager->notifications, (struct sockaddr *)&address, sizeof address.sun_family) == 0 &&
        pthread_create(&manager->thread, NULL, keep_hearing, manager) == 0) {
        /* Under ASan a starting thread allocates, and a fork then could inherit a held lock. */
        TEMP_FAILURE_RETRY(sem_wait(&manager->thread_started));
        return manager;
    }
    close(manager->listener);
    close(manager->notifications);
    free(manager);
    return NULL;
}

void manager_destroy(struct manager *manager)
{
    if (!manager)
        return;
    shutdown(manager->notifications, SHUT_RD);
    pthread_join(manager->thread, NULL);
    for (int i = 0; i < manager->notices.stored; i++)
        close(manager->stored[i].descriptor);
    for (int i = 0; i < manager->notices.others; i++)
        close(manager->others[i].descriptor);
    close(manager->listener);
    close(manager->notifications);
    free(manager);
}

static void set_number(const char *variable, int number)
{
    char text[16];
    snprintf(text, sizeof text, "%d", number);
    setenv(variable, text, true);
}

void manager_bequeath(const struct manager *manager)
{
    struct sockaddr_un address = {0};
    getsockname(manager->notifications, (struct sockaddr *)&address,
                &(socklen_t){sizeof address - 1});
    address.sun_path[0] = '@';
    setenv("NOTIFY_SOCKET", address.sun_path, true);

    /* Newest first, like systemd 252; and out of the way before any is put in its place. */
    static int descriptors[1 + MANAGER_MAX_OTHERS + MANAGER_MAX_STORED];
    static char names[sizeof(struct stored) * (1 + MANAGER_MAX_OTHERS + MANAGER_MAX_STORED)];
    int others = manager->notices.others;
    int count = 1 + others + manager->notices.stored;
    char *end = stpcpy(names, "amxgemmd@0.socket");
    descriptors[0] = fcntl(manager->listener, F_DUPFD_CLOEXEC, FIRST_DESCRIPTOR + count);
    for (int i = 1; i < count; i++) {
        const struct stored *stored =
            i <= others ? &manager->others[i - 1] : &manager->stored[count - 1 - i];
        descriptors[i] = fcntl(stored->descriptor, F_DUPFD_CLOEXEC, FIRST_DESCRIPTOR + count);
        end = stpcpy(stpcpy(end, ":"), stored->name);
    }
    for (int i = 0; i < count; i++)
        dup2(descriptors[i], FIRST_DESCRIPTOR + i);
    set_number("LISTEN_PID", getpid());
    set_number("LISTEN_FDS", count);
    setenv("LISTEN_FDNAMES", names, true);
}
