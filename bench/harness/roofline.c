/* Loops that do nothing but multiply, or nothing but read. */
#include "bench/harness/roofline.h"

#include "daemon/platform/clock.h"
#include "daemon/platform/cpu.h"
#include "daemon/platform/tiles.h"

/* Twelve independent chains are enough to fill any core's multipliers. */
#define CHAINS 12
#define ROUNDS 20000
#define BLOCKS_PER_THREAD 64
#define READ_BLOCK_BYTES (512 * KIB)
#define LINE_BYTES 64

/* In `instructions`, \\i stands for the chain's register. 12 and 13 are inputs, and 14 is scratch.
 */
#define PEAK_LOOP(name, instructions)                                                              \
    static void name(void *context, int64_t block, int thread)                                     \
    {                                                                                              \
        (void)context, (void)block, (void)thread;                                                  \
        int64_t rounds = ROUNDS;                                                                   \
        __asm__ volatile("vzeroall\n"                                                              \
                         "1:\n"                                                                    \
                         ".irp i, 0,1,2,3,4,5,6,7,8,9,10,11\n" instructions "\n"                   \
                         ".endr\n"                                                                 \
                         "dec %0\n"                                                                \
                         "jnz 1b\n"                                                                \
                         "vzeroupper"                                                              \
                         : "+r"(rounds)                                                            \
                         :                                                                         \
                         : "cc", "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7",   \
                           "xmm8", "xmm9", "xmm10", "xmm11", "xmm12", "xmm13", "xmm14", "xmm15");  \
    }

PEAK_LOOP(fma_256, "vfmadd231ps %%ymm12, %%ymm13, %%ymm\\i")
PEAK_LOOP(fma_512, "vfmadd231ps %%zmm12, %%zmm13, %%zmm\\i")
PEAK_LOOP(bf16_512, "vdpbf16ps %%zmm12, %%zmm13, %%zmm\\i")
PEAK_LOOP(vnni_256, "%{vex%} vpdpbusd %%ymm12, %%ymm13, %%ymm\\i")
PEAK_LOOP(vnni_512, "vpdpbusd %%zmm12, %%zmm13, %%zmm\\i")
PEAK_LOOP(words_256, "vpmaddwd %%ymm12, %%ymm13, %%ymm14; vpaddd %%ymm14, %%ymm\\i, %%ymm\\i")
PEAK_LOOP(words_512, "vpmaddwd %%zmm12, %%zmm13, %%zmm14; vpaddd %%zmm14, %%zmm\\i, %%zmm\\i")

/* A tile multiply takes 16 cycles, and four chains are enough; hence fewer, of more operations. */
#define TILE_ROUNDS (ROUNDS * CHAINS / 4 / 32)
#define TILE_PEAK_LOOP(name, instruction)                                                          \
    static void name(void *context, int64_t block, int thread)                                     \
    {                                                                                              \
        (void)context, (void)block, (void)thread;                                                  \
        tiles_configure();                                                                         \
        for (int round = 0; round < TILE_ROUNDS; round++) {                                        \
            TILE_MULTIPLY(instruction, 0, 4, 6);                                                   \
            TILE_MULTIPLY(instruction, 1, 4, 7);                                                   \
            TILE_MULTIPLY(instruction, 2, 5, 6);                                                   \
            TILE_MULTIPLY(instruction, 3, 5, 7);                                                   \
        }                                                                                          \
    }

TILE_PEAK_LOOP(bf16_tiles, "tdpbf16ps")
TILE_PEAK_LOOP(int8_tiles, "tdpbusd")

static const struct peak {
    unsigned features;
    bool integer;
    void (*loop)(void *context, int64_t block, int thread);
    int operations; /* of a block, over ROUNDS * CHAINS */
} peaks[] = {
    {CPU_AVX2, false, fma_256, 16},           {CPU_AVX512F, false, fma_512, 32},
    {CPU_AVX512BF16, false, bf16_512, 64},    {CPU_AVX2, true, words_256, 32},
    {CPU_AVX512BW, true, words_512, 64},      {CPU_AVX512VNNI, true, vnni_512, 128},
    {CPU_AMX, false, bf16_tiles, 16384 / 32}, {CPU_AMX, true, int8_tiles, 32768 / 32},
    {CPU_AVXVNNI, true, vnni_256, 64},
};

struct probe {
    struct pool *pool;
    struct pool_work work;
};

static void run_probe(void *context)
{
    const struct probe *probe = context;
    pool_run(probe->pool, &probe->work);
}

double roofline_compute(struct pool *pool, const struct method *method, const struct kernel *kernel)
{
    for (const struct peak *peak = peaks; peak < peaks + sizeof peaks / sizeof *peaks; peak++) {
        if (peak->features != kernel->features || peak->integer != method->is_exact)
            continue;
        int64_t blocks = (int64_t)pool_threads(pool) * BLOCKS_PER_THREAD;
        struct probe probe = {pool, {.run_item = peak->loop, .end = blocks}};
        return (double)(blocks * ROUNDS * CHAINS * peak->operations) /
               workload_time(run_probe, &probe);
    }
    return 0;
}

static inline void read_block(const struct mapping *buffer, int64_t block, const int64_t streams)
{
    const volatile char *start = buffer->base + block * READ_BLOCK_BYTES;
    int64_t bytes = smaller(READ_BLOCK_BYTES, buffer->bytes - block * READ_BLOCK_BYTES);
    int64_t stream_bytes = bytes / streams;
    for (int64_t at = 0; at < stream_bytes; at += LINE_BYTES)
        for (int64_t stream = 0; stream < streams; stream++)
            (void)start[stream * stream_bytes + at];
}

static void read_in_order(void *buffer, int64_t block, int thread)
{
    (void)thread;
    read_block(buffer, block, 1);
}

static void read_in_streams(void *buffer, int64_t block, int thread)
{
    (void)thread;
    read_block(buffer, block, MANY_STREAMS);
}

double roofline_bandwidth(struct pool *pool, const struct mapping *buffer)
{
    bool in_streams = cpu_detect().read_style == READ_MANY_STREAMS;
    struct probe probe = {pool,
                          {in_streams ? read_in_streams : read_in_order, (void *)buffer,
                           .end = divide_up(buffer->bytes, READ_BLOCK_BYTES)}};
    return (double)buffer->bytes / workload_time(run_probe, &probe);
}

/* Each addition waits for the one before, and takes one cycle on every x86. The loop is short, so
 * that it sees the clock that the work just before it had. */
double roofline_clock(void)
{
    const int64_t additions = 100;
    const int64_t rounds = 5000;
    uint64_t sum = 1;
    int64_t start = clock_now_ns();
    for (int64_t round = 0; round < rounds; round++)
        __asm__ volatile(".rept 100\n add %0, %0\n .endr" : "+r"(sum) : : "cc");
    return (double)(additions * rounds) * 1e9 / (double)(clock_now_ns() - start);
}
