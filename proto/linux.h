/* What the oldest glibc and kernel headers that we build with do not declare. `make test-floor`
 * builds with those. Whether the running kernel knows a request is for its caller to find out. */
#ifndef PROTO_LINUX_H
#define PROTO_LINUX_H

#include <asm/prctl.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#ifndef F_SEAL_FUTURE_WRITE /* Linux 5.1 */
#define F_SEAL_FUTURE_WRITE 0x0010
#endif

#ifndef MADV_COLD /* Linux 5.4 */
#define MADV_COLD 20
#endif

#ifndef MADV_POPULATE_READ /* Linux 5.14 */
#define MADV_POPULATE_READ 22
#define MADV_POPULATE_WRITE 23
#endif

#ifndef ARCH_GET_XCOMP_SUPP /* Linux 5.16 */
#define ARCH_GET_XCOMP_SUPP 0x1021
#define ARCH_GET_XCOMP_PERM 0x1022
#define ARCH_REQ_XCOMP_PERM 0x1023
#endif

#ifndef MADV_COLLAPSE /* Linux 6.1 */
#define MADV_COLLAPSE 25
#endif

/* Of the CPU that the caller is on, or 0 if that is unknown. */
static inline int linux_numa_node(void)
{
    unsigned node = 0;
    syscall(SYS_getcpu, NULL, &node, NULL);
    return (int)node;
}

#define LINUX_NAME(constant)                                                                       \
    case constant:                                                                                 \
        return #constant

/* Those that madvise, set_mempolicy and arch_prctl give; for any other, its description. */
static inline const char *linux_errno_name(int number)
{
    switch (number) {
        LINUX_NAME(EACCES);
        LINUX_NAME(EAGAIN);
        LINUX_NAME(EBUSY);
        LINUX_NAME(EFAULT);
        LINUX_NAME(EINTR);
        LINUX_NAME(EINVAL);
        LINUX_NAME(ENOMEM);
        LINUX_NAME(ENOSPC);
        LINUX_NAME(ENOSYS);
        LINUX_NAME(EOPNOTSUPP);
        LINUX_NAME(EPERM);
    default:
        return strerror(number);
    }
}

/* Those that stop a program, or that a fault raises; for any other, its description. */
static inline const char *linux_signal_name(int number)
{
    switch (number) {
        LINUX_NAME(SIGBUS);
        LINUX_NAME(SIGHUP);
        LINUX_NAME(SIGILL);
        LINUX_NAME(SIGINT);
        LINUX_NAME(SIGKILL);
        LINUX_NAME(SIGSEGV);
        LINUX_NAME(SIGSYS);
        LINUX_NAME(SIGTERM);
    default:
        return strsignal(number);
    }
}

#endif
