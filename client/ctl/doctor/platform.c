/* Explains why the daemon lacks AMX, huge pages or NUMA binding.
 *
 * The daemon is behind a Unix socket, so this process has the same kernel and CPU to look at. What
 * depends on the process, such as a seccomp filter, can come only from the daemon's report. */
#include "client/ctl/doctor/checks.h"
#include "client/ctl/files.h"
#include "client/ctl/terminal.h"
#include "proto/linux.h"

#include <cpuid.h>
#include <errno.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/utsname.h>
#include <unistd.h>

#define THP_FOLDER "/sys/kernel/mm/transparent_hugepage"
#define SHMEM_SETTING THP_FOLDER "/shmem_enabled"

#define LEAF_1_HYPERVISOR (1U << 31) /* in ECX */
#define ENOUGH_HUGE_SHARE 0.9        /* a few refusals are normal, and cost next to nothing */

static struct utsname kernel(void)
{
    struct utsname names = {0};
    uname(&names);
    return names;
}

/* ---- AMX ---- */

static bool is_virtual_machine(void)
{
    unsigned eax, ebx, ecx, edx;
    return __get_cpuid(1, &eax, &ebx, &ecx, &edx) && (ecx & LEAF_1_HYPERVISOR);
}

static void advise_on_missing_amx(const struct check *check)
{
    finding_advise(check, "This CPU does not advertise it. It takes an Intel Xeon of the 4th "
                          "generation (Sapphire Rapids) or later.");
    if (is_virtual_machine())
        finding_advise(
            check, "This is a virtual machine, so if the host has one, the hypervisor hides AMX. "
                   "Under KVM, give it the host's CPU (`-cpu host`, or host-passthrough "
                   "in libvirt) on a host with Linux 5.17 or later.");
}

static void advise_on_refused_amx(const struct check *check)
{
    if (syscall(SYS_arch_prctl, ARCH_GET_XCOMP_SUPP, &(uint64_t){0}) != 0 && errno == EINVAL)
        finding_advise(check, "Linux %s does not know how to grant it. That came with 5.16.",
                       kernel().release);
    else
        finding_advise(check, "Let arch_prctl through any seccomp filter, and look for clearcpuid "
                              "or noxsave in /proc/cmdline.");
}

void diagnose_amx(const struct check *check, const struct symptoms *symptoms)
{
    const char *obstacle = text_field(symptoms->status, "amx_obstacle", NULL);
    if (!obstacle) {
        finding_add(check, VERDICT_OK, "in use");
        return;
    }
    bool is_missing = strcmp(obstacle, "cpu") == 0;
    bool is_unwanted = strcmp(obstacle, "isa") == 0;
    finding_add(check, is_missing || is_unwanted ? VERDICT_NOTE : VERDICT_PROBLEM,
                "off, so %s kernels run: %s", text_field(symptoms->status, "isa", "?"),
                text_field(symptoms->status, "amx", "?"));
    if (is_missing)
        advise_on_missing_amx(check);
    else if (is_unwanted)
        finding_advise(check, "To use it, remove --isa from the daemon's options.");
    else if (strcmp(obstacle, "kernel") == 0)
        advise_on_refused_amx(check);
    else
        finding_advise(check, "The CPU advertises tiles that do not work. Update the hypervisor, "
                              "or on bare metal the microcode.");
}

/* ---- Huge pages ---- */

/* A container may have no /sys at all, which says nothing of the kernel. */
static bool kernel_lacks_huge_pages(void)
{
    return access("/sys/kernel/mm", X_OK) == 0 && access(THP_FOLDER, F_OK) != 0 && errno == ENOENT;
}

/* Distributions add it to older kernels. An empty range tests only whether the advice is known. */
static bool kernel_lacks_collapse(void)
{
    return madvise(NULL, 0, MADV_COLLAPSE) != 0 && errno == EINVAL;
}

/* What keeps every process here from getting them, or NULL. */
static const char *huge_page_obstacle(void)
{
    if (kernel_lacks_huge_pages())
        return "They take a kernel built with CONFIG_TRANSPARENT_HUGEPAGE.";
    if (kernel_lacks_collapse())
        return "The daemon asks for them with MADV_COLLAPSE, which this kernel lacks. It came with "
               "Linux 6.1.";
    if (strstr(kernel_file_read(SHMEM_SETTING).text,
               "[deny]")) /* MADV_COLLAPSE overrides "never" */
        return "They are denied to shared memory. As root: `echo advise >" SHMEM_SETTING "`";
    return NULL;
}

static const char *explain_huge_page_refusal(const char *error)
{
    if (strcmp(error, "ENOMEM") == 0)
        return "The node had no free 2 MiB pages. Free some memory, and compact it as root: "
               "`echo 1 >/proc/sys/vm/compact_memory`";
    if (strcmp(error, "EBUSY") == 0)
        return "The daemon's cgroup was at its memory limit. Raise MemoryMax= or the container's "
               "limit, or lower --memory-limit.";
    if (strcmp(error, "EINVAL") == 0)
        return "They may be off for the daemon's process, as PR_SET_THP_DISABLE is inherited. Look "
               "for \"THP_enabled: 0\" in its /proc/PID/status.";
    if (strcmp(error, "EPERM") == 0 || strcmp(error, "ENOSYS") == 0)
        return "A seccomp filter or a sandbox blocks madvise. Let it through.";
    return "The shortage was probably brief.";
}

void diagnose_huge_pages(const struct check *check, const struct symptoms *symptoms)
{
    json_int_t huge = number_field(symptoms->status, "huge_bytes");
    json_int_t eligible = number_field(symptoms->status, "huge_eligible_bytes");
    const char *obstacle = huge_page_obstacle();
    if (eligible == 0 && obstacle) {
        finding_add(check, VERDICT_PROBLEM, "weights will not get them on this machine");
        finding_advise(check, "%s", obstacle);
        return;
    }
    if (eligible == 0) {
        finding_add(check, VERDICT_OK, "none needed yet; it takes 2 MiB of weights");
        return;
    }

    double share = (double)huge / (double)eligible;
    finding_add(check, share < ENOUGH_HUGE_SHARE ? VERDICT_PROBLEM : VERDICT_OK,
                "they hold %d%% of the %s that could use them", (int)(100 * share),
                terminal_size(eligible).text);
    if (share >= ENOUGH_HUGE_SHARE)
        return;
    const char *error = text_field(symptoms->status, "huge_pages_errno", NULL);
    if (error)
        finding_advise(check, "Linux %s refused with %s. %s", kernel().release, error,
                       obstacle ? obstacle : explain_huge_page_refusal(error));
    else if (obstacle)
        finding_advise(check, "%s", obstacle);
    finding_advise(check, "The daemon asks once for each weight. To have it ask again, %s.",
                   flag_field(symptoms->status, "keeping")
                       ? "restart it"
                       : "drop the weights and load them again");
}

/* ---- NUMA ---- */

static const char *explain_binding_refusal(const char *error)
{
    if (strcmp(error, "EPERM") == 0)
        return "A seccomp filter blocks it. Docker's lets it through with `--cap-add SYS_NICE`. "
               "Under systemd, add `SystemCallFilter=set_mempolicy mbind`.";
    if (strcmp(error, "ENOSYS") == 0)
        return "Either the kernel was built without CONFIG_NUMA, or a sandbox hides the call.";
    if (strcmp(error, "EINVAL") == 0)
        return "The node has no memory, or is outside the daemon's cpuset. Add it to "
               "AllowedMemoryNodes= or --cpuset-mems, or choose another with --numa-node.";
    return "Restart the daemon to try again.";
}

static bool has_one_node(void)
{
    struct kernel_file nodes = kernel_file_read("/sys/devices/system/node/online");
    return *nodes.text && !strpbrk(nodes.text, ",-");
}

void diagnose_numa(const struct check *check, const struct symptoms *symptoms)
{
    const struct node_names nodes = name_nodes(symptoms->status);
    const json_int_t misplaced = number_field(symptoms->status, "numa_misplaced_bytes");
    if (misplaced > 0) {
        finding_add(check, VERDICT_PROBLEM, "%s of the weights are not on the node that reads them",
                    terminal_size(misplaced).text);
        finding_advise(check,
                       "That node was full, or a seccomp filter blocks mbind. `numastat -m` "
                       "shows each node's memory. Once there is room, %s.",
                       flag_field(symptoms->status, "keeping")
                           ? "restart the daemon"
                           : "drop the weights and load them again");
        return;
    }
    if (flag_field(symptoms->status, "numa_bound")) {
        finding_add(check, VERDICT_OK, "memory is bound to %s", nodes.text);
        return;
    }
    const char *error = text_field(symptoms->status, "numa_errno", "an unknown error");
    bool is_harmless = has_one_node();
    finding_add(check, is_harmless ? VERDICT_NOTE : VERDICT_PROBLEM,
                "memory is not bound to %s, %s", nodes.text,
                is_harmless ? "which costs nothing with only one node"
                            : "so weights may lie on another");
    finding_advise(check, "set_mempolicy failed with %s. %s", error,
                   explain_binding_refusal(error));
}
