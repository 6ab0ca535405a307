/* Detects AMX by CPUID and the kernel's permission alone, with no test of vendor, model or XCR0:
 * the permission implies the rest. */
#include "daemon/platform/amx.h"

#include "daemon/platform/tiles.h"
#include "proto/linux.h"

#include <cpuid.h>
#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    LEAF_7_AMX = 1 << 22 | 1 << 24 | 1 << 25, /* in EDX: BF16, TILE and INT8 */
    TILE_DATA = 18,                           /* XFEATURE_XTILEDATA */
    SIDE = TILE_HEIGHT,                       /* a tile is SIDE x SIDE words */
};

union word {
    uint8_t u8[4];
    int8_t s8[4];
    uint16_t bf16[2];
    int32_t s32;
    float f32;
};

static bool enabled;

bool amx_is_enabled(void)
{
    return enabled;
}

bool amx_is_advertised(void)
{
    unsigned eax, ebx, ecx, edx;
    return __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) && (edx & LEAF_7_AMX) == LEAF_7_AMX;
}

/* Small integers, whose products sum exactly in either type. Operands differ by `salt`. */
static int sample(int row, int column, int element, int salt)
{
    return (row * 31 + column * 17 + element * 7 + salt) % 101 - salt;
}

static void fill_tile(union word tile[SIDE][SIDE], bool integer, int salt)
{
    for (int i = 0; i < SIDE * SIDE; i++) {
        union word *word = &tile[i / SIDE][i % SIDE];
        for (int element = 0; element < (integer ? 4 : 2); element++) {
            int value = sample(i / SIDE, i % SIDE, element, salt);
            if (integer)
                word->s8[element] = (int8_t)value;
            else
                word->bf16[element] = (union word){.f32 = (float)value}.bf16[1];
        }
    }
}

static bool multiplies_correctly(bool integer)
{
    const int w_salt = 50;
    union word a[SIDE][SIDE], w[SIDE][SIDE], sums[SIDE][SIDE] = {0};
    fill_tile(a, integer, 0);
    fill_tile(w, integer, w_salt);
    tiles_configure();
    TILE_ZERO(0);
    TILE_LOAD(1, a, TILE_ROW_BYTES);
    TILE_STREAM(2, w, TILE_ROW_BYTES);
    if (integer)
        TILE_MULTIPLY("tdpbusd", 0, 1, 2);
    else
        TILE_MULTIPLY("tdpbf16ps", 0, 1, 2);
    TILE_STORE(0, sums, TILE_ROW_BYTES);

    for (int i = 0; i < SIDE * SIDE; i++) {
        int expected = 0;
        for (int k = 0; k < SIDE; k++)
            for (int element = 0; element < (integer ? 4 : 2); element++)
                expected += sample(i / SIDE, k, element, 0) * sample(k, i % SIDE, element, w_salt);
        union word sum = sums[i / SIDE][i % SIDE];
        if (integer ? sum.s32 != expected : sum.f32 != (float)expected)
            return false;
    }
    return true;
}

/* In a child, because a hypervisor that advertises AMX wrongly makes the instructions fault. */
static bool self_test(struct failure *failure)
{
    signal(SIGCHLD, SIG_DFL); /* if our parent ignored it, the child's status would be lost */
    pid_t child = fork();
    if (child == 0) {
        prctl(PR_SET_DUMPABLE, 0);
        signal(SIGILL, SIG_DFL);
        enabled = true;
        bool correct = multiplies_correctly(true) && multiplies_correctly(false);
        tiles_release();
        _exit(correct ? EXIT_SUCCESS : EXIT_FAILURE);
    }
    int status;
    if (child < 0 || TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) < 0)
        return FAIL(failure, AMXGEMM_ERR_UNSUPPORTED, "cannot run the tiles' self-test: %m");
    if (WIFSIGNALED(status))
        return FAIL(failure, AMXGEMM_ERR_UNSUPPORTED, "the tiles' self-test died of %s",
                    linux_signal_name(WTERMSIG(status)));
    if (WEXITSTATUS(status) != EXIT_SUCCESS)
        return FAIL(failure, AMXGEMM_ERR_UNSUPPORTED, "the tiles' self-test gave wrong sums");
    return true;
}

static const char *explain_refusal(int error)
{
    if (error == ENOSPC)
        return "a signal stack is too small to hold them";
    if (error == EPERM || error == ENOSYS)
        return "a seccomp filter may be blocking arch_prctl";
    return "it needs Linux 5.16 or later, with AMX not disabled";
}

bool amx_enable(bool insist, struct failure *failure)
{
    bool advertised = amx_is_advertised();
    if (!advertised && !insist)
        return FAIL(failure, AMXGEMM_ERR_UNSUPPORTED, "this CPU has no AMX");
    if (syscall(SYS_arch_prctl, ARCH_REQ_XCOMP_PERM, TILE_DATA) != 0)
        return FAIL(failure, AMXGEMM_ERR_DENIED, "the kernel refused the tiles (%s: %m); %s",
                    linux_errno_name(errno),
                    advertised ? explain_refusal(errno) : "this CPU has no AMX");
    enabled = self_test(failure);
    return enabled;
}
