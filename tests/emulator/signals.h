/* Shares fault signals between the emulator and the program. */
#ifndef EMULATOR_SIGNALS_H
#define EMULATOR_SIGNALS_H

#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <ucontext.h>

/* Does the work of the instruction that faulted and moves past it, or returns false. */
typedef bool fault_handler(mcontext_t *context, const siginfo_t *fault);

/* From now on the handler sees each such fault first, and the program only those it declines. Call
 * it before there are threads. */
void signal_claim(int number, fault_handler *handler);

/* Prints one line, and ends the process by that signal whatever handler the program has. */
_Noreturn void die_of(int number, const char *format, ...) __attribute__((format(printf, 2, 3)));

static inline void *pointer_to(uint64_t address)
{
    return (void *)address; /* NOLINT(performance-no-int-to-ptr): registers hold integers */
}

#endif
