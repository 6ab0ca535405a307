/* Asks the compiler's run time and libc about the processor. */
#include "daemon/platform/cpu.h"

#include "daemon/platform/amx.h"
#include "daemon/platform/arithmetic.h"
#include "daemon/platform/topology.h"

#include <cpuid.h>
#include <unistd.h>

/* Some hypervisors report no caches. No server core with AVX2 has less than these. */
#define SMALLEST_L1_BYTES (32 * KIB)
#define SMALLEST_L2_BYTES (256 * KIB)

static bool has_f16c(void)
{
    unsigned eax, ebx, ecx, edx;
    return __get_cpuid(1, &eax, &ebx, &ecx, &edx) && ecx & bit_F16C;
}

static bool has_avx_vnni(void)
{
    unsigned eax, ebx, ecx, edx;
    return __get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx) && eax & bit_AVXVNNI;
}

/* Family 19h is Zen 3 and Zen 4. */
static enum read_style read_style(void)
{
    if (__builtin_cpu_is("amdfam19h"))
        return READ_THROUGH_L2;
    return __builtin_cpu_is("amd") ? READ_FEW_STREAMS : READ_MANY_STREAMS;
}

struct cpu cpu_detect(void)
{
    struct cpu cpu = {
        .l1_bytes = larger(sysconf(_SC_LEVEL1_DCACHE_SIZE), SMALLEST_L1_BYTES),
        .l2_bytes = larger(sysconf(_SC_LEVEL2_CACHE_SIZE), SMALLEST_L2_BYTES),
        .l3_bytes = topology_l3_bytes(""),
        .read_style = read_style(),
    };
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && has_f16c())
        cpu.features |= CPU_AVX2 | (has_avx_vnni() ? CPU_AVXVNNI : 0);
    if (__builtin_cpu_supports("avx512f"))
        cpu.features |= CPU_AVX512F;
    if (__builtin_cpu_supports("avx512bw"))
        cpu.features |= CPU_AVX512BW;
    if (__builtin_cpu_supports("avx512vnni"))
        cpu.features |= CPU_AVX512VNNI;
    if (__builtin_cpu_supports("avx512bf16"))
        cpu.features |= CPU_AVX512BF16;
    if (amx_is_enabled())
        cpu.features |= CPU_AMX;
    return cpu;
}
