/* The entry point of libggml-amxgemm.so, and the device that it shows to ggml. A file calls only
 * those in rows below its own:
 *
 *     device           what the host may give us
 *     host             whether it suits us
 *     backend          dividing a graph
 *     remote, local    running its parts, in the daemon and on ggml's CPU path
 *     batch            finding the daemon's parts
 *     buffer           tensors' memory
 *     weight           the daemon's copies
 *     daemon           the connection
 */
#include "client/ggml/backend.h"
#include "client/ggml/batch.h"
#include "client/ggml/buffer.h"
#include "client/ggml/daemon.h"
#include "client/ggml/host.h"
#include "client/ggml/local.h"
#include "client/ggml/weight.h"

#include <pthread.h>
#include <stdatomic.h>

static struct ggml_backend_device device;
static struct ggml_backend_buffer_type offered_type; /* makes buffers of buffer_type */
static bool has_daemon;                              /* when we were loaded */

/* ---- The device ------------------------------------------------------------------------------ */

/* As an integrated GPU we get whole graphs, and so choose their memory, order and threads. But
 * llama.cpp ignores one of those beside a real GPU. As an accelerator we get the weights that the
 * GPUs leave; or without a daemon none, but an override that names us still works. */
static bool is_gpu(void)
{
    return has_daemon && !host_has_gpu(&device);
}

static enum ggml_backend_dev_type get_type(ggml_backend_dev_t self)
{
    (void)self;
    return is_gpu() ? GGML_BACKEND_DEVICE_TYPE_IGPU : GGML_BACKEND_DEVICE_TYPE_ACCEL;
}

/* To fit a context to memory, llama.cpp makes a dry run, whose buffers have the offered type. If
 * the model has a device, only memory that is not the host's is checked. If it has none, there is
 * no backend of ours, and the CPU's must accept any buffer that an override has asked us for. */
static bool is_booked_to_host(ggml_backend_buffer_type_t type)
{
    (void)type;
    return !backend_exists() || !is_gpu();
}

enum place {
    IN_OURS = 1,
    IN_OTHERS = 2,
    IN_SPLIT = 4 /* over the devices of a tensor split */
};

static unsigned place_of(const struct ggml_tensor *tensor)
{
    ggml_backend_buffer_t buffer = tensor ? tensor_owner(tensor)->buffer : NULL;
    if (!buffer)
        return 0;
    if (buffer_is_our_type(buffer->buft))
        return IN_OURS;
    ggml_backend_dev_t owner = buffer->buft->device;
    return owner && ggml_backend_dev_type(owner) == GGML_BACKEND_DEVICE_TYPE_META ? IN_SPLIT
                                                                                  : IN_OTHERS;
}

/* Activations have no place yet, so these are the places of a node's weights and caches. */
static unsigned places_of(const struct ggml_tensor *node)
{
    unsigned places = place_of(node);
    for (int i = 0; i < GGML_MAX_SRC; i++)
        places |= place_of(node->src[i]);
    return places;
}

/* As a GPU we leave to the CPU backend what users have put in its memory, but not the embeddings.
 * llama.cpp always puts those there, and a prompt's would set all of that backend's threads
 * spinning. */
static bool suits_a_gpu(const struct ggml_tensor *node)
{
    const struct ggml_tensor *table = node->op == GGML_OP_GET_ROWS ? node->src[0] : NULL;
    return places_of(node) != IN_OTHERS ||
           (table && table->buffer && table->buffer->usage == GGML_BACKEND_BUFFER_USAGE_WEIGHTS);
}

/* An accelerator takes no more than its batches may have, or it would draw attention away from the
 * device that has the KV cache. */
static bool suits_an_accelerator(const struct ggml_tensor *node)
{
    return node->op == GGML_OP_GLU || node->op == GGML_OP_ADD_ID || node->op == GGML_OP_MUL ||
           node->op == GGML_OP_ADD || ggml_op_is_empty(node->op) || node_is_product(node) ||
           node_is_lookup(node);
}

/* A tensor split that host.c could not foresee has us among its devices, and aborts unless each of
 * those takes every op. */
static bool supports_op(ggml_backend_dev_t self, const struct ggml_tensor *node)
{
    (void)self;
    static atomic_bool is_in_split;
    if (places_of(node) & IN_SPLIT)
        is_in_split = true;
    return ggml_backend_dev_supports_op(local_device(), node) &&
           (is_in_split ||
            (is_gpu() ? suits_a_gpu(node) : has_daemon && suits_an_accelerator(node)));
}

/* Reading the host's memory also saves a GPU from copying each graph's inputs. */
static bool supports_buft(ggml_backend_dev_t self, ggml_backend_buffer_type_t type)
{
    (void)self;
    return buffer_is_our_type(type) || (is_gpu() && ggml_backend_buft_is_host(type));
}

static const char *get_name(ggml_backend_dev_t self)
{
    (void)self;
    return BACKEND_NAME;
}

static const char *get_description(ggml_backend_dev_t self)
{
    (void)self;
    return has_daemon ? "amxgemmd" : "amxgemmd, not running";
}

static void get_memory(ggml_backend_dev_t self, size_t *free_bytes, size_t *total_bytes)
{
    (void)self;
    ggml_backend_dev_memory(local_device(), free_bytes, total_bytes);
}

/* Without `async` and `events` in every device, llama.cpp will not pipeline its GPUs. Our work is
 * over when its call returns, and ggml's scheduler does without the events that it cannot create.
 */
static void get_props(ggml_backend_dev_t self, struct ggml_backend_dev_props *props)
{
    *props = (struct ggml_backend_dev_props){
        .name = get_name(self),
        .description = get_description(self),
        .type = get_type(self),
        .caps = {.async = true, .events = true, .buffer_from_host_ptr = true, .mmap_support = true},
    };
    get_memory(self, &props->memory_free, &props->memory_total);
}

static ggml_backend_t init_backend(ggml_backend_dev_t self, const char *parameters)
{
    (void)parameters;
    return backend_create(self);
}

static ggml_backend_buffer_type_t get_buffer_type(ggml_backend_dev_t self)
{
    (void)self;
    return &offered_type;
}

static ggml_backend_buffer_t buffer_from_host_ptr(ggml_backend_dev_t self, void *start,
                                                  size_t bytes, size_t largest_tensor)
{
    (void)self, (void)largest_tensor;
    return buffer_wrap(start, bytes);
}

/* ---- The registration ------------------------------------------------------------------------ */

static const char *get_reg_name(ggml_backend_reg_t self)
{
    (void)self;
    return BACKEND_NAME;
}

static size_t get_device_count(ggml_backend_reg_t self)
{
    (void)self;
    return 1;
}

static ggml_backend_dev_t get_device(ggml_backend_reg_t self, size_t index)
{
    (void)self, (void)index;
    return &device;
}

/* Without this, `--split-mode row` is an error, where the CPU ignores it. */
static ggml_backend_buffer_type_t split_by_rows(int main_device, const float *shares)
{
    (void)main_device, (void)shares;
    return NULL;
}

static void *get_proc_address(ggml_backend_reg_t self, const char *name)
{
    (void)self;
    if (strcmp(name, "ggml_backend_set_n_threads") == 0)
        return backend_set_threads;
    if (strcmp(name, "ggml_backend_set_abort_callback") == 0)
        return backend_set_abort_callback;
    if (strcmp(name, "ggml_backend_split_buffer_type") == 0)
        return split_by_rows;
    return NULL;
}

static struct ggml_backend_reg reg = {
    .api_version = GGML_BACKEND_API_VERSION,
    .iface.get_name = get_reg_name,
    .iface.get_device_count = get_device_count,
    .iface.get_device = get_device,
    .iface.get_proc_address = get_proc_address,
};

static struct ggml_backend_device device = {
    .iface.get_name = get_name,
    .iface.get_description = get_description,
    .iface.get_memory = get_memory,
    .iface.get_type = get_type,
    .iface.get_props = get_props,
    .iface.init_backend = init_backend,
    .iface.get_buffer_type = get_buffer_type,
    .iface.buffer_from_host_ptr = buffer_from_host_ptr,
    .iface.supports_op = supports_op,
    .iface.supports_buft = supports_buft,
    .reg = &reg,
};

/* ---- Loading --------------------------------------------------------------------------------- */

static void load(void)
{
    if (!host_is_suitable())
        return;
    has_daemon = daemon_connect();
    weights_init();
    buffers_init(&device);
    offered_type = buffer_type;
    offered_type.iface.is_host = is_booked_to_host;
}

/* Hosts load their backends several times over. */
ggml_backend_reg_t ggml_backend_init(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load);
    return buffer_type.device ? &reg : NULL;
}
