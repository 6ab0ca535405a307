/* How soon a daemon serves a model from its state folder, against loading the checkpoint again. */
#include "bench/harness/die.h"
#include "bench/harness/process.h"
#include "bench/harness/rounds.h"
#include "bench/harness/service.h"
#include "daemon/platform/clock.h"

#include <fcntl.h>
#include <ftw.h>
#include <limits.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#define MODEL_NAME "bench"

enum {
    K = 640,
    QUICK_DIVISOR = 50
};

/* 4.1 GB; then tensors so small that their number counts more than their bytes; and ten times as
 * many of those. */
static const struct size {
    int tensors;
    int64_t n;
} sizes[] = {{1000, 3200}, {1000, 64}, {10000, 64}};

enum figure {
    FIRST_PRODUCT,
    ALL_READY,
    MEMORY,
    PRIVATE_MEMORY,
    FIGURES
};

/* In the build folder, because /tmp may be in memory. */
struct files {
    char folder[PATH_MAX / 2], checkpoint[PATH_MAX], state_option[PATH_MAX];
};

struct name {
    char text[32];
};

static struct name name_tensor(int number)
{
    struct name name;
    snprintf(name.text, sizeof name.text, "layers.%d.weight", number);
    return name;
}

static int remove_file(const char *path, const struct stat *status, int kind, struct FTW *place)
{
    (void)status, (void)kind, (void)place;
    return remove(path);
}

static void remove_files(const struct files *files)
{
    nftw(files->folder, remove_file, 4, FTW_DEPTH | FTW_PHYS);
}

static struct files make_room(const struct bench *bench)
{
    struct files files;
    snprintf(files.folder, sizeof files.folder, "%s/bench/state", bench->build);
    snprintf(files.checkpoint, sizeof files.checkpoint, "%s/model.safetensors", files.folder);
    snprintf(files.state_option, sizeof files.state_option, "--state-dir=%s/kept", files.folder);
    remove_files(&files); /* of a run that was cut short */
    if (mkdir(files.folder, 0700) != 0)
        die("cannot create %s: %m", files.folder);
    return files;
}

static void write_header(FILE *file, const struct model *model)
{
    const struct workload *shape = &model->shapes[0];
    const json_int_t bytes = workload_w_bytes(shape);
    json_t *header = json_object();
    for (int i = 0; i < model->weights; i++) {
        struct name name = name_tensor(i);
        json_object_set_new(header, name.text,
                            json_pack("{s:s, s:[I,I], s:[I,I]}", "dtype", "BF16", "shape",
                                      (json_int_t)shape->n, (json_int_t)shape->k, "data_offsets",
                                      i * bytes, (i + 1) * bytes));
    }
    char *text = json_dumps(header, JSON_COMPACT);
    uint64_t padded = round_up((int64_t)strlen(text), sizeof padded);
    fwrite(&padded, sizeof padded, 1, file);
    fprintf(file, "%-*s", (int)padded, text);
    free(text);
    json_decref(header);
}

/* It is synced, so that the kernel is not still writing it during the trials. */
static void write_checkpoint(const char *path, const struct model *model)
{
    FILE *file = fopen(path, "we");
    if (!file)
        die("cannot create %s: %m", path);
    write_header(file, model);
    struct workload envelope = model_envelope(model);
    struct mapping source = workload_create_w(&envelope);
    for (int i = 0; i < model->weights; i++)
        fwrite(model_find_weight(model, &source, i), workload_w_bytes(&model->shapes[0]), 1, file);
    mapping_close(&source);
    if (fflush(file) != 0 || ferror(file) || fsync(fileno(file)) != 0 || fclose(file) != 0)
        die("cannot write %s: %m", path);
}

static double seconds_since(int64_t start_ns)
{
    return (double)(clock_now_ns() - start_ns) * 1e-9;
}

/* Returns the seconds from starting a daemon until amxgemmctl has loaded the checkpoint. */
static double time_load(const struct bench *bench, const struct files *files, const char *option)
{
    struct service service;
    int64_t start = clock_now_ns();
    service_start_with(&service, bench, option);
    pid_t loader = process_fork();
    if (loader == 0) {
        dup2(open("/dev/null", O_WRONLY | O_CLOEXEC), STDOUT_FILENO);
        process_execute(bench->build,
                        (const char *[]){"amxgemmctl", "--socket", service.socket_path, "load",
                                         files->checkpoint, "--name", MODEL_NAME, NULL});
    }
    int status;
    if (waitpid(loader, &status, 0) != loader || status != 0)
        die("amxgemmctl could not load %s", files->checkpoint);
    double seconds = seconds_since(start);
    service_stop(&service);
    return seconds;
}

static void multiply_by(struct service *service, const amxgemm_model *version, int tensor)
{
    struct name name = name_tensor(tensor);
    amxgemm_entry entry = amxgemm_entry_init();
    MUST(amxgemm_model_find(version, name.text, &entry));
    service->op.weight = entry.weight;
    service_multiply(service);
}

static void require_right(const struct service *service, const struct model *model, int tensor)
{
    struct workload step = model_step(model, tensor);
    workload_require_right(&step, service->op.c);
}

/* A weight is ready once it has given a product, since the daemon checks it before the first. */
static void time_start(const struct bench *bench, const struct files *files,
                       const struct model *model, double *figures)
{
    struct service service;
    int64_t start = clock_now_ns();
    service_start_with(&service, bench, files->state_option);
    amxgemm_model *version;
    MUST(amxgemm_model_open(service.client, MODEL_NAME, 0, &version));
    service_share_operands(&service, &model->shapes[0]);
    multiply_by(&service, version, 0);
    figures[FIRST_PRODUCT] = seconds_since(start);
    for (int i = 1; i < model->weights; i++)
        multiply_by(&service, version, i);
    figures[ALL_READY] = seconds_since(start);

    figures[MEMORY] = (double)process_memory(service.process, "status", "VmHWM") / MIB;
    figures[PRIVATE_MEMORY] = (double)process_memory(service.process, "status", "RssAnon") / MIB;
    for (int i = 0; i < model->weights; i += 1 + model->weights / 8) {
        multiply_by(&service, version, i);
        require_right(&service, model, i);
    }
    amxgemm_model_close(version);
    service_stop(&service);
}

/* The timed load comes last, on memory that has been used before, as it is after a restart. */
static json_t *measure(const struct bench *bench, const struct model *model)
{
    struct files files = make_room(bench);
    write_checkpoint(files.checkpoint, model);
    double keeping = time_load(bench, &files, files.state_option);

    static double samples[FIGURES][BENCH_MAX_PAIRS];
    for (int round = 0; round < bench->pairs; round++) {
        double figures[FIGURES];
        time_start(bench, &files, model, figures);
        for (int i = 0; i < FIGURES; i++)
            samples[i][round] = figures[i];
    }
    double loading = time_load(bench, &files, NULL);
    remove_files(&files);

    double medians[FIGURES];
    for (int i = 0; i < FIGURES; i++)
        medians[i] = median_of(samples[i], bench->pairs);
    double gain = loading / medians[ALL_READY];
    printf("%7d %6.2f %13.3f %9.3f %8.3f %6.1fx %11.3f %8.0f %8.1f\n", model->weights,
           (double)model_bytes(model) * 1e-9, medians[FIRST_PRODUCT], medians[ALL_READY], loading,
           gain, keeping, medians[MEMORY], medians[PRIVATE_MEMORY]);
    return json_pack("{s:i, s:I, s:f, s:f, s:f, s:f, s:f, s:f, s:f}", "tensors", model->weights,
                     "bytes", (json_int_t)model_bytes(model), "first_product_s",
                     medians[FIRST_PRODUCT], "all_ready_s", medians[ALL_READY], "loading_s",
                     loading, "gain", gain, "first_load_s", keeping, "peak_mib", medians[MEMORY],
                     "private_mib", medians[PRIVATE_MEMORY]);
}

void bench_state(const struct bench *bench)
{
    printf("\nseconds from starting a daemon: on a state folder, medians of %d; and loading the "
           "checkpoint, once\n%7s %6s %13s %9s %8s %7s %11s %8s %8s\n",
           bench->pairs, "tensors", "GB", "first product", "all ready", "loading", "gain",
           "into folder", "peak MiB", "private");
    json_t *rows = json_array();
    for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++) {
        int tensors = bench->quick ? sizes[i].tensors / QUICK_DIVISOR : sizes[i].tensors;
        struct model model = model_of(bench_shape(bench, 1, K, sizes[i].n), tensors);
        json_array_append_new(rows, measure(bench, &model));
    }
    json_object_set_new(bench->results, "state", rows);
}
