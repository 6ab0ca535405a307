/* The entry point of libggml-amxgemm.so, and the device that it shows to ggml. A file calls only
 * those in rows below its own:
 *
 *     device           what the host may give us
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
#include "client/ggml/local.h"
#include "client/ggml/weight.h"

#include <pthread.h>

static struct ggml_backend_device device;
static bool has_daemon; /* when we were loaded */

/* ---- The device ------------------------------------------------------------------------------ */

/* RPC devices come after us, so this cannot be settled when we are loaded. */
static bool host_has_gpu(void)
{
    for (size_t i = 0; i < ggml_backend_dev_count(); i++) {
        ggml_backend_dev_t other = ggml_backend_dev_get(i);
        if (other != &device && (ggml_backend_dev_type(other) == GGML_BACKEND_DEVICE_TYPE_GPU ||
                                 ggml_backend_dev_type(other) == GGML_BACKEND_DEVICE_TYPE_IGPU))
            return true;
    }
    return false;
}

/* As an integrated GPU we get whole graphs, and so choose their memory, order and threads. But
 * llama.cpp ignores one of those beside a real GPU. As an accelerator we get the weights that the
 * GPUs leave; or without a daemon none, but an override that names us still works. */
static enum ggml_backend_dev_type get_type(ggml_backend_dev_t self)
{
    (void)self;
    return has_daemon && !host_has_gpu() ? GGML_BACKEND_DEVICE_TYPE_IGPU
                                         : GGML_BACKEND_DEVICE_TYPE_ACCEL;
}

/* An accelerator takes no more than its batches may have, or it would draw attention away from the
 * device that has the KV cache. */
static bool supports_op(ggml_backend_dev_t self, const struct ggml_tensor *node)
{
    if (!has_daemon || !ggml_backend_dev_supports_op(local_device(), node))
        return false;
    const bool is_in_a_batch = node->op == GGML_OP_GLU || node->op == GGML_OP_ADD_ID ||
                               node->op == GGML_OP_MUL || node->op == GGML_OP_ADD;
    return is_in_a_batch || ggml_op_is_empty(node->op) || node_is_product(node) ||
           node_is_lookup(node) || get_type(self) == GGML_BACKEND_DEVICE_TYPE_IGPU;
}

/* We could read any host memory, but would then be given the work that users keep on the CPU. */
static bool supports_buft(ggml_backend_dev_t self, ggml_backend_buffer_type_t type)
{
    (void)self;
    return type == &buffer_type;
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

static void get_props(ggml_backend_dev_t self, struct ggml_backend_dev_props *props)
{
    *props = (struct ggml_backend_dev_props){
        .name = get_name(self),
        .description = get_description(self),
        .type = get_type(self),
        .caps = {.buffer_from_host_ptr = true, .mmap_support = true},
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
    return &buffer_type;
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

static void *get_proc_address(ggml_backend_reg_t self, const char *name)
{
    (void)self;
    if (strcmp(name, "ggml_backend_set_n_threads") == 0)
        return backend_set_threads;
    if (strcmp(name, "ggml_backend_set_abort_callback") == 0)
        return backend_set_abort_callback;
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

/* git abbreviates to no fixed length, and ggml may append "-dirty". */
static bool is_other_commit(const char *ours, const char *theirs)
{
    const size_t digits = MIN(strlen(ours), strcspn(theirs, "-"));
    return strcmp(theirs, "unknown") != 0 && strncmp(ours, theirs, digits) != 0;
}

/* ggml changes its tables of functions and its list of ops without a new API version, and between
 * releases too. For source that has no commit, the place of a late op shows most such changes. */
static bool is_our_ggml(void)
{
    return strcmp(ggml_version(), BUILT_FOR_VERSION) == 0 &&
           !is_other_commit(BUILT_FOR_COMMIT, ggml_commit()) &&
           strcmp(ggml_op_name(GGML_OP_GLU), "GLU") == 0;
}

static void load(void)
{
    if (!is_our_ggml()) {
        WARN("this backend was built for ggml %s (commit %s), and the program has %s (commit %s); "
             "build it with `make ggml GGML=` and the program's source",
             BUILT_FOR_VERSION, *BUILT_FOR_COMMIT ? BUILT_FOR_COMMIT : "unknown", ggml_version(),
             ggml_commit());
    } else if (!local_device()) {
        WARN("%s", "this backend needs ggml's CPU backend; load that first");
    } else {
        buffer_type.device = &device;
        has_daemon = daemon_connect();
        weights_init();
    }
}

/* Hosts load their backends several times over. */
ggml_backend_reg_t ggml_backend_init(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load);
    return buffer_type.device ? &reg : NULL;
}
