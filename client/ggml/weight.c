/* Finds a tensor's content in the daemon or puts it there, and lets go of it afterwards. */
#include "client/ggml/weight.h"

#include "client/ggml/daemon.h"

#include <pthread.h>
#include <search.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/queue.h>
#include <unistd.h>

enum {
    HASH_BYTES = 16
};

enum state {
    UNSENT,
    HELD,
    REFUSED,  /* by this daemon */
    DISOWNED, /* for good, since the tensor has changed */
    FREED     /* the tensor is gone, and only the hold is left */
};

/* The daemon counts one hold for a connection, so weights with the same ID or model share theirs.
 */
struct hold {
    amxgemm_weight_id id; /* 0 if there is none */
    amxgemm_model *model; /* that has the weight, or NULL */
    bool is_transient;
};

/* What makes two of ggml's tensors the same. Their `extra` cannot point to our record, since ggml's
 * CPU path would take them for repacked, and avoid its best kernels. */
struct key {
    ggml_backend_buffer_t buffer;
    const void *data;
    int64_t type, ne[3];
};

struct weight {
    struct key key; /* first, for compare_keys */
    enum state state;
    bool is_stack;
    uint8_t hash[HASH_BYTES];
    struct hold hold;
    LIST_ENTRY(weight) link;
};

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER; /* taken before daemon.c's */
static LIST_HEAD(, weight) weights;
static void *by_key;     /* a tsearch tree of those that are not FREED */
static bool has_backlog; /* of holds that are no longer wanted */

static void lock(void)
{
    pthread_mutex_lock(&mutex);
}

static void unlock(void)
{
    pthread_mutex_unlock(&mutex);
}

static struct key key_of(const struct ggml_tensor *tensor)
{
    const int64_t *ne = tensor->ne;
    return (struct key){tensor->buffer, tensor->data, tensor->type, {ne[0], ne[1], ne[2]}};
}

static int compare_keys(const void *a, const void *b)
{
    return memcmp(a, b, sizeof(struct key));
}

static struct weight *find(const struct ggml_tensor *tensor)
{
    const struct key key = key_of(tensor);
    struct weight **found = tfind(&key, &by_key, compare_keys);
    return found ? *found : NULL;
}

/* ---- Describing ------------------------------------------------------------------------------ */

amxgemm_dtype weight_dtype(enum ggml_type type)
{
#define SAME(name) [GGML_TYPE_##name] = AMXGEMM_##name
    static const amxgemm_dtype dtypes[GGML_TYPE_COUNT] = {
        SAME(F32),  SAME(F16),  SAME(BF16),   SAME(F8_E4M3), SAME(Q4_0),  SAME(Q4_1),
        SAME(Q5_0), SAME(Q5_1), SAME(Q8_0),   SAME(Q2_K),    SAME(Q3_K),  SAME(Q4_K),
        SAME(Q5_K), SAME(Q6_K), SAME(IQ4_NL), SAME(IQ4_XS),  SAME(MXFP4),
    };
#undef SAME
    return dtypes[type];
}

/* A desc for each expert, for the caller to free. */
static amxgemm_weight_desc *describe(const struct ggml_tensor *tensor)
{
    amxgemm_weight_desc *descs = malloc(tensor->ne[2] * sizeof *descs);
    for (int64_t e = 0; descs && e < tensor->ne[2]; e++) {
        descs[e] = amxgemm_weight_desc_init();
        descs[e].data = (const char *)tensor->data + e * tensor->nb[2];
        descs[e].dtype = weight_dtype(tensor->type);
        descs[e].n = tensor->ne[1];
        descs[e].k = tensor->ne[0];
    }
    return descs;
}

static bool hash(amxgemm_client *client, const struct ggml_tensor *tensor, bool is_stack,
                 uint8_t out[HASH_BYTES])
{
    amxgemm_weight_desc *descs = describe(tensor);
    bool is_hashed = descs && !amxgemm_hash(client, descs, is_stack ? tensor->ne[2] : 0, out);
    free(descs);
    return is_hashed;
}

/* ---- Acquiring ------------------------------------------------------------------------------- */

struct search {
    amxgemm_client *client;
    const char *tensor_name;
    struct weight *weight;
};

/* An open model's weights never change, whatever is loaded over it. */
static bool take_from_model(const struct search *search, amxgemm_model *model)
{
    amxgemm_entry entry = amxgemm_entry_init();
    amxgemm_weight_info info = amxgemm_weight_info_init();
    if (amxgemm_model_find(model, search->tensor_name, &entry) || !entry.weight ||
        amxgemm_describe(search->client, entry.weight, &info) ||
        memcmp(info.content_hash, search->weight->hash, HASH_BYTES) != 0)
        return false;
    search->weight->hold = (struct hold){entry.weight, model, false};
    return true;
}

static int try_model(const amxgemm_model_info *info, void *context)
{
    const struct search *search = context;
    amxgemm_model *model;
    if (amxgemm_model_open(search->client, info->name, info->version, &model) != AMXGEMM_OK)
        return false;
    if (take_from_model(search, model))
        return true;
    amxgemm_model_close(model);
    return false;
}

/* In what amxgemmctl has loaded, starting with the models that are open here. */
static bool find_in_models(struct search *search)
{
    const amxgemm_model *tried = NULL;
    const struct weight *other;
    LIST_FOREACH (other, &weights, link) {
        if (!other->hold.model || other->hold.model == tried)
            continue;
        if (take_from_model(search, other->hold.model))
            return true;
        tried = other->hold.model;
    }
    amxgemm_model_list(search->client, try_model, search);
    return search->weight->hold.model;
}

static amxgemm_status register_tensor(amxgemm_client *client, const struct ggml_tensor *tensor,
                                      const char *name, struct weight *weight)
{
    amxgemm_weight_desc *descs = describe(tensor);
    if (!descs)
        return AMXGEMM_ERR_NO_MEMORY;
    descs->name = name;
    descs->flags = AMXGEMM_TRANSIENT;
    weight->hold = (struct hold){.is_transient = true};
    amxgemm_status status =
        weight->is_stack ? amxgemm_register_stack(client, descs, tensor->ne[2], &weight->hold.id)
                         : amxgemm_register(client, descs, &weight->hold.id);
    free(descs);
    return status;
}

static amxgemm_status acquire(amxgemm_client *client, const struct ggml_tensor *tensor,
                              struct weight *weight)
{
    char name[sizeof "ggml/@" + GGML_MAX_NAME + 2 * (size_t)HASH_BYTES];
    char *end = name + sprintf(name, "ggml/%s@", tensor->name);
    for (int i = 0; i < HASH_BYTES; i++)
        end += sprintf(end, "%02x", weight->hash[i]);

    amxgemm_weight_info info = amxgemm_weight_info_init();
    amxgemm_status status = amxgemm_lookup(client, name, &info);
    if (status == AMXGEMM_OK && memcmp(info.content_hash, weight->hash, HASH_BYTES) == 0) {
        weight->hold = (struct hold){info.id, NULL, info.flags & AMXGEMM_TRANSIENT};
        return AMXGEMM_OK;
    }
    if (status != AMXGEMM_OK && status != AMXGEMM_ERR_NOT_FOUND)
        return status;
    if (find_in_models(&(struct search){client, tensor->name, weight}))
        return AMXGEMM_OK;
    return register_tensor(client, tensor, name, weight);
}

/* Unmaps the pages of a tensor that lies in a file, which the kernel may then reclaim first. They
 * come back if the CPU path needs them. Only a shared mapping can be duplicated by mremap, and only
 * in one of those does MADV_DONTNEED lose nothing. */
static void drop_file_pages(const struct ggml_tensor *tensor)
{
    const size_t page = sysconf(_SC_PAGESIZE);
    const size_t lead = -(uintptr_t)tensor->data % page;
    if (ggml_nbytes(tensor) < lead + page)
        return;
    char *start = (char *)tensor->data + lead;
    void *duplicate = mremap(start, 0, page, MREMAP_MAYMOVE);
    if (duplicate == MAP_FAILED)
        return;
    munmap(duplicate, page);
    madvise(start, (ggml_nbytes(tensor) - lead) / page * page, MADV_DONTNEED);
}

static void send_tensor(amxgemm_client *client, const struct ggml_tensor *tensor,
                        struct weight *weight)
{
    amxgemm_status status = acquire(client, tensor, weight);
    if (daemon_check(status)) {
        weight->state = HELD;
        drop_file_pages(tensor);
    } else if (status != AMXGEMM_ERR_UNAVAILABLE && status != AMXGEMM_ERR_INTERRUPTED &&
               status != AMXGEMM_ERR_BUSY) {
        weight->state = REFUSED;
    }
}

/* ---- Releasing ------------------------------------------------------------------------------- */

/* Forgets a hold. Returns whether that was the last on a transient weight, which the daemon still
 * counts. */
static bool drop_hold(struct weight *weight)
{
    const struct hold hold = weight->hold;
    weight->hold = (struct hold){0};
    if (!hold.id)
        return false;
    const struct weight *other;
    LIST_FOREACH (other, &weights, link) {
        if (hold.model ? other->hold.model == hold.model : other->hold.id == hold.id)
            return false;
    }
    amxgemm_model_close(hold.model);
    return hold.is_transient;
}

/* Fails, and keeps the hold, while the daemon is away. */
static bool release(struct weight *weight)
{
    const struct hold hold = weight->hold;
    if (!hold.id)
        return true;
    amxgemm_client *client = daemon_client();
    if (!client)
        return false;
    if (!drop_hold(weight) || amxgemm_unregister(client, hold.id) != AMXGEMM_ERR_UNAVAILABLE)
        return true;
    weight->hold = hold;
    return daemon_check(AMXGEMM_ERR_UNAVAILABLE);
}

static void release_unwanted(void)
{
    has_backlog = false;
    for (struct weight *weight = LIST_FIRST(&weights), *next; weight; weight = next) {
        next = LIST_NEXT(weight, link);
        if (weight->state >= DISOWNED && !release(weight)) {
            has_backlog = true;
        } else if (weight->state == FREED) {
            LIST_REMOVE(weight, link);
            free(weight);
        }
    }
}

/* The caller then calls release_unwanted. */
static void retire(struct weight *weight, enum state state)
{
    if (state == FREED)
        tdelete(weight, &by_key, compare_keys);
    weight->state = state;
}

static void retire_tensor(const struct ggml_tensor *tensor, enum state state)
{
    lock();
    struct weight *weight = find(tensor);
    if (weight && weight->state != state) {
        retire(weight, state);
        release_unwanted();
    }
    unlock();
}

static void retire_buffer(ggml_backend_buffer_t buffer, enum state state)
{
    lock();
    struct weight *weight;
    LIST_FOREACH (weight, &weights, link) {
        if (weight->key.buffer == buffer && weight->state != FREED)
            retire(weight, state);
    }
    release_unwanted();
    unlock();
}

/* A transient weight may still be there, and keeping its hold saves packing it again. */
static void forget_all(bool keeps_holds)
{
    struct weight *weight;
    LIST_FOREACH (weight, &weights, link) {
        if (weight->state < DISOWNED)
            weight->state = UNSENT;
        if (!keeps_holds || !weight->hold.is_transient)
            drop_hold(weight);
    }
}

/* ---- The calls ------------------------------------------------------------------------------- */

/* The parent's holds are not the child's. */
static void start_child(void)
{
    forget_all(false);
    unlock();
}

void weights_init(void)
{
    pthread_atfork(lock, unlock, start_child);
}

static struct weight *create(amxgemm_client *client, const struct ggml_tensor *tensor,
                             bool is_stack)
{
    struct weight *weight = calloc(1, sizeof *weight);
    if (!weight)
        return NULL;
    weight->key = key_of(tensor);
    if (!tsearch(weight, &by_key, compare_keys)) {
        free(weight);
        return NULL;
    }
    weight->is_stack = is_stack;
    weight->state = hash(client, tensor, is_stack, weight->hash) ? UNSENT : DISOWNED;
    LIST_INSERT_HEAD(&weights, weight, link);
    return weight;
}

/* ggml takes a buffer of weights to be constant, outside training. Any other tensor, such as an
 * adapter's, can be written without our knowledge, and is hashed for each use. */
static bool is_unchanged(amxgemm_client *client, const struct ggml_tensor *tensor,
                         const struct weight *weight)
{
    if (tensor->buffer->usage == GGML_BACKEND_BUFFER_USAGE_WEIGHTS &&
        !(tensor->flags & GGML_TENSOR_FLAG_PARAM))
        return true;
    uint8_t now[HASH_BYTES];
    return hash(client, tensor, weight->is_stack, now) &&
           memcmp(now, weight->hash, HASH_BYTES) == 0;
}

amxgemm_weight_id weight_id(amxgemm_client *client, const struct ggml_tensor *tensor, bool is_stack)
{
    lock();
    struct weight *weight = find(tensor);
    if (!weight) {
        weight = create(client, tensor, is_stack);
    } else if (weight->state != DISOWNED &&
               (weight->is_stack != is_stack || !is_unchanged(client, tensor, weight))) {
        retire(weight, DISOWNED);
        has_backlog = true;
    }
    if (has_backlog)
        release_unwanted();
    if (weight && weight->state == UNSENT)
        send_tensor(client, tensor, weight);
    amxgemm_weight_id id = weight && weight->state == HELD ? weight->hold.id : 0;
    unlock();
    return id;
}

void weight_disown(const struct ggml_tensor *tensor)
{
    retire_tensor(tensor, DISOWNED);
}

void weights_disown(ggml_backend_buffer_t buffer)
{
    retire_buffer(buffer, DISOWNED);
}

void weight_free(const struct ggml_tensor *tensor)
{
    retire_tensor(tensor, FREED);
}

void weights_free(ggml_backend_buffer_t buffer)
{
    retire_buffer(buffer, FREED);
}

void weights_abandon(void)
{
    lock();
    forget_all(false);
    release_unwanted();
    unlock();
}

void weights_forget(void)
{
    lock();
    forget_all(true);
    unlock();
}
