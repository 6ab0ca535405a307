/* Adds AMX to CPUID's answers, by having the kernel turn each CPUID into a SIGSEGV. */
#include "tests/emulator/identity.h"

#include "tests/emulator/palette.h"
#include "tests/emulator/signals.h"

#include <asm/prctl.h>
#include <cpuid.h>
#include <link.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
    LEAF_LIMITS = 0,
    LEAF_FEATURES = 7,
    LEAF_PALETTES = 0x1D,
    LEAF_MULTIPLIER = 0x1E
};

/* In LEAF_FEATURES: EAX of subleaf 1, and the others of subleaf 0. */
enum {
    EAX_AVX_VNNI = 1 << 4,
    EAX_AVX512_BF16 = 1 << 5,
    EBX_AVX512_F = 1 << 16,
    ECX_AVX512_VNNI = 1 << 11,
    EDX_AMX_BF16 = 1 << 22,
    EDX_AVX512_FP16 = 1 << 23,
    EDX_AMX_TILE = 1 << 24,
    EDX_AMX_INT8 = 1 << 25
};

static const uint8_t cpuid_opcode[] = {0x0F, 0xA2};

struct answer {
    uint32_t eax, ebx, ecx, edx;
};

static uint32_t last_host_leaf;

static bool trap_cpuid(bool trap)
{
    return syscall(SYS_arch_prctl, ARCH_SET_CPUID, (long)!trap) == 0;
}

static struct answer ask_host(uint32_t leaf, uint32_t subleaf)
{
    struct answer answer;
    trap_cpuid(false);
    __cpuid_count(leaf, subleaf, answer.eax, answer.ebx, answer.ecx, answer.edx);
    trap_cpuid(true);
    return answer;
}

static struct answer describe_palette(uint32_t palette)
{
    if (palette == 0)
        return (struct answer){.eax = PALETTE};
    if (palette > PALETTE)
        return (struct answer){0};
    return (struct answer){.eax = sizeof(union tile) << 16 | TILES * sizeof(union tile),
                           .ebx = TILES << 16 | ROW_BYTES,
                           .ecx = TILE_ROWS};
}

/* Unlike dladdr, this takes no lock. A library's code lies before its dynamic section. */
static bool is_in_onednn(void *code)
{
    for (const struct link_map *library = _r_debug.r_map; library; library = library->l_next)
        if (strstr(library->l_name, "/libdnnl.so"))
            return (uintptr_t)code >= library->l_addr && code < (void *)library->l_ld;
    return false;
}

/* oneDNN uses AMX only beside the vector extensions of the first CPU that had it. They are not
 * emulated, so nobody else may hear of them. Its AMX kernels need only plain AVX-512. */
static void add_companions(struct answer *answer, uint32_t subleaf)
{
    if (!(ask_host(LEAF_FEATURES, 0).ebx & EBX_AVX512_F))
        return;
    if (subleaf == 0) {
        answer->eax = answer->eax ? answer->eax : 1; /* the last subleaf */
        answer->ecx |= ECX_AVX512_VNNI;
        answer->edx |= EDX_AVX512_FP16;
    }
    if (subleaf == 1)
        answer->eax |= EAX_AVX_VNNI | EAX_AVX512_BF16;
}

static struct answer answer_with_amx(uint32_t leaf, uint32_t subleaf)
{
    if (leaf == LEAF_PALETTES)
        return describe_palette(subleaf);
    if (leaf == LEAF_MULTIPLIER && subleaf == 0)
        return (struct answer){.ebx = ROW_BYTES << 8 | TILE_ROWS};
    /* Asked about a leaf beyond its last, an Intel CPU would answer for the last. */
    if (leaf > last_host_leaf && leaf <= LEAF_MULTIPLIER)
        return (struct answer){0};

    struct answer answer = ask_host(leaf, subleaf);
    if (leaf == LEAF_LIMITS && answer.eax < LEAF_MULTIPLIER)
        answer.eax = LEAF_MULTIPLIER;
    if (leaf == LEAF_FEATURES && subleaf == 0)
        answer.edx |= EDX_AMX_TILE | EDX_AMX_INT8 | EDX_AMX_BF16;
    return answer;
}

static bool emulate_cpuid(mcontext_t *context, const siginfo_t *fault)
{
    greg_t *registers = context->gregs;
    /* After a page fault, as opposed to a protection fault, the code may not be readable. */
    uint8_t *code = pointer_to(registers[REG_RIP]);
    if (fault->si_code != SI_KERNEL || code[0] != cpuid_opcode[0] || code[1] != cpuid_opcode[1])
        return false;

    uint32_t leaf = registers[REG_RAX];
    uint32_t subleaf = registers[REG_RCX];
    struct answer answer = answer_with_amx(leaf, subleaf);
    if (leaf == LEAF_FEATURES && is_in_onednn(code))
        add_companions(&answer, subleaf);
    registers[REG_RAX] = answer.eax;
    registers[REG_RBX] = answer.ebx;
    registers[REG_RCX] = answer.ecx;
    registers[REG_RDX] = answer.edx;
    registers[REG_RIP] += sizeof cpuid_opcode;
    return true;
}

bool identity_has_amx(void)
{
    struct answer answer = {0};
    __get_cpuid_count(LEAF_FEATURES, 0, &answer.eax, &answer.ebx, &answer.ecx, &answer.edx);
    return answer.edx & EDX_AMX_TILE;
}

bool identity_advertise_amx(void)
{
    last_host_leaf = __get_cpuid_max(LEAF_LIMITS, NULL);
    signal_claim(SIGSEGV, emulate_cpuid);
    /* A hypervisor may accept the request and ignore it, so look at the effect. */
    return trap_cpuid(true) && identity_has_amx();
}
