/* ggml's interfaces for a buffer and its type. */
#include "client/ggml/buffer.h"

#include "client/ggml/daemon.h"
#include "client/ggml/weight.h"

#include <sys/mman.h>

enum {
    ALIGNMENT = 64 /* a cache line */
};

struct memory {
    char *start;
    enum {
        BORROWED,
        UNTOUCHED,
        PRIVATE,
        SHARED
    } kind;
};

/* ggml says what a buffer is for only after allocating it, but before asking where it is. */
static void *get_base(ggml_backend_buffer_t buffer)
{
    struct memory *memory = buffer->context;
    if (memory->kind == UNTOUCHED) {
        const bool is_compute = buffer->usage == GGML_BACKEND_BUFFER_USAGE_COMPUTE;
        char *block = is_compute ? daemon_alloc(buffer->size) : NULL;
        if (block)
            munmap(memory->start, buffer->size);
        *memory = block ? (struct memory){block, SHARED} : (struct memory){memory->start, PRIVATE};
    }
    return memory->start;
}

static void free_buffer(ggml_backend_buffer_t buffer)
{
    struct memory *memory = buffer->context;
    weights_free(buffer);
    if (memory->kind == SHARED)
        daemon_free(memory->start);
    else if (memory->kind != BORROWED)
        munmap(memory->start, buffer->size);
    free(memory);
}

static enum ggml_status init_tensor(ggml_backend_buffer_t buffer, struct ggml_tensor *tensor)
{
    (void)buffer;
    tensor->extra = NULL;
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

static ggml_backend_buffer_t create(struct memory memory, size_t bytes)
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
    return ggml_backend_buffer_init(&buffer_type, interface, context, bytes);
}

ggml_backend_buffer_t buffer_wrap(void *start, size_t bytes)
{
    return create((struct memory){start, BORROWED}, bytes);
}

/* ---- The type -------------------------------------------------------------------------------- */

static const char *get_name(ggml_backend_buffer_type_t type)
{
    (void)type;
    return BACKEND_NAME;
}

static ggml_backend_buffer_t alloc_buffer(ggml_backend_buffer_type_t type, size_t bytes)
{
    (void)type;
    char *start = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED)
        return NULL;
    ggml_backend_buffer_t buffer = create((struct memory){start, UNTOUCHED}, bytes);
    if (!buffer)
        munmap(start, bytes);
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
