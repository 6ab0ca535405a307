/* ggml's interfaces for a buffer and its type. */
#include "client/ggml/buffer.h"

#include "client/ggml/daemon.h"
#include "client/ggml/weight.h"

#include <pthread.h>
#include <sys/mman.h>
#include <sys/queue.h>
#include <unistd.h>

enum {
    ALIGNMENT = 64 /* a cache line */
};

#define HUGE_PAGE_BYTES ((size_t)2 << 20)

/* llama.cpp reserves room for its largest graph and a whole batch of logits, and seldom uses it. So
 * only the start of a block gets huge pages, and the rest is faulted in as it is used. */
#define RESIDENT_BYTES ((size_t)32 << 20)

struct memory {
    char *start;
    size_t bytes;
    bool is_borrowed;
    bool is_refused;        /* by the daemon, as a block */
    amxgemm_client *client; /* whose block it is, or NULL */
    LIST_ENTRY(memory) link;
};

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER; /* taken before weight.c's */
static LIST_HEAD(, memory) memories;

static void lock(void)
{
    pthread_mutex_lock(&mutex);
}

static void unlock(void)
{
    pthread_mutex_unlock(&mutex);
}

/* ---- Sharing --------------------------------------------------------------------------------- */

bool buffer_share(amxgemm_client *client, ggml_backend_buffer_t buffer)
{
    if (!buffer || buffer->buft != &buffer_type ||
        buffer->usage != GGML_BACKEND_BUFFER_USAGE_COMPUTE)
        return true;
    struct memory *memory = buffer->context;
    if (memory->is_borrowed || memory->is_refused)
        return true;
    const amxgemm_status status =
        amxgemm_share(client, memory->start, memory->bytes, RESIDENT_BYTES);
    if (status == AMXGEMM_ERR_UNAVAILABLE)
        return daemon_check(status);
    if (status == AMXGEMM_OK) {
        memory->client = client;
    } else {
        WARN("%s; activations will be copied", amxgemm_last_error());
        memory->is_refused = true;
    }
    return true;
}

/* A forked child has none of the blocks. They hold nothing from one graph to the next, so fresh
 * memory will do. */
static void replace_blocks(void)
{
    struct memory *memory;
    LIST_FOREACH (memory, &memories, link) {
        memory->client = NULL;
        if (!memory->is_borrowed)
            (void)mmap(memory->start, memory->bytes, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0);
    }
}

/* Ahead of the library's handler, which takes each such place that is still free, and refuses any
 * matrix there. */
__attribute__((constructor(101))) static void register_first(void)
{
    pthread_atfork(NULL, NULL, replace_blocks);
}

/* ---- A buffer -------------------------------------------------------------------------------- */

static void *get_base(ggml_backend_buffer_t buffer)
{
    return ((const struct memory *)buffer->context)->start;
}

/* A daemon that is away cannot be told what we have let go of, and after the last buffer there may
 * be no further call. It does notice a connection that has ended. */
static void free_buffer(ggml_backend_buffer_t buffer)
{
    struct memory *memory = buffer->context;
    weights_free(buffer);
    lock();
    LIST_REMOVE(memory, link);
    if (memory->client)
        amxgemm_free(memory->client, memory->start);
    else if (!memory->is_borrowed)
        munmap(memory->start, memory->bytes);
    if (LIST_EMPTY(&memories) && daemon_is_away()) {
        weights_abandon();
        daemon_disconnect();
    }
    unlock();
    free(memory);
}

static enum ggml_status init_tensor(ggml_backend_buffer_t buffer, struct ggml_tensor *tensor)
{
    if (buffer->usage != GGML_BACKEND_BUFFER_USAGE_COMPUTE && !tensor->view_src)
        weight_free(tensor);
    return GGML_STATUS_SUCCESS;
}

static void memset_tensor(ggml_backend_buffer_t buffer, struct ggml_tensor *tensor, uint8_t value,
                          size_t offset, size_t bytes)
{
    (void)buffer;
    weight_disown(tensor_owner(tensor));
    memset((char *)tensor->data + offset, value, bytes);
}

static void set_tensor(ggml_backend_buffer_t buffer, struct ggml_tensor *tensor, const void *data,
                       size_t offset, size_t bytes)
{
    (void)buffer;
    weight_disown(tensor_owner(tensor));
    memcpy((char *)tensor->data + offset, data, bytes);
}

static void get_tensor(ggml_backend_buffer_t buffer, const struct ggml_tensor *tensor, void *data,
                       size_t offset, size_t bytes)
{
    (void)buffer;
    memcpy(data, (const char *)tensor->data + offset, bytes);
}

static void clear(ggml_backend_buffer_t buffer, uint8_t value)
{
    weights_disown(buffer);
    memset(get_base(buffer), value, buffer->size);
}

static ggml_backend_buffer_t create(struct memory memory)
{
    static const struct ggml_backend_buffer_i interface = {
        .free_buffer = free_buffer,
        .get_base = get_base,
        .init_tensor = init_tensor,
        .memset_tensor = memset_tensor,
        .set_tensor = set_tensor,
        .get_tensor = get_tensor,
        .clear = clear,
    };
    struct memory *context = malloc(sizeof *context);
    if (!context)
        return NULL;
    *context = memory;
    lock();
    LIST_INSERT_HEAD(&memories, context, link);
    unlock();
    return ggml_backend_buffer_init(&buffer_type, interface, context, memory.bytes);
}

ggml_backend_buffer_t buffer_wrap(void *start, size_t bytes)
{
    return create((struct memory){.start = start, .bytes = bytes, .is_borrowed = true});
}

/* ---- The type -------------------------------------------------------------------------------- */

static const char *get_name(ggml_backend_buffer_type_t type)
{
    (void)type;
    return BACKEND_NAME;
}

/* Starts at a multiple of the huge page size, or a block could have no such pages. */
static ggml_backend_buffer_t alloc_buffer(ggml_backend_buffer_type_t type, size_t bytes)
{
    (void)type;
    const size_t span = GGML_PAD(bytes, sysconf(_SC_PAGESIZE));
    char *room = bytes > PTRDIFF_MAX ? MAP_FAILED
                                     : mmap(NULL, span + HUGE_PAGE_BYTES, PROT_READ | PROT_WRITE,
                                            MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (room == MAP_FAILED)
        return NULL;
    const size_t lead = -(uintptr_t)room % HUGE_PAGE_BYTES;
    munmap(room, lead);
    munmap(room + lead + span, HUGE_PAGE_BYTES - lead);
    ggml_backend_buffer_t buffer = create((struct memory){.start = room + lead, .bytes = bytes});
    if (!buffer)
        munmap(room + lead, span);
    return buffer;
}

static size_t get_alignment(ggml_backend_buffer_type_t type)
{
    (void)type;
    return ALIGNMENT;
}

static bool is_host(ggml_backend_buffer_type_t type)
{
    (void)type;
    return true;
}

struct ggml_backend_buffer_type buffer_type = {
    .iface.get_name = get_name,
    .iface.alloc_buffer = alloc_buffer,
    .iface.get_alignment = get_alignment,
    .iface.is_host = is_host,
};

bool buffer_is_our_type(ggml_backend_buffer_type_t type)
{
    return type->iface.alloc_buffer == alloc_buffer;
}

void buffers_init(ggml_backend_dev_t device)
{
    buffer_type.device = device;
    pthread_atfork(lock, unlock, unlock);
}
