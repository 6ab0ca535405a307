/* Drives the terminal with the few escape sequences that every xterm-like terminal has. */
#include "client/ctl/top/screen.h"

#include "client/ctl/problem.h"
#include "client/ctl/terminal.h"
#include "client/lib/deadline.h"

#include <errno.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <termios.h>
#include <unistd.h>

/* The alternate screen, with no cursor. Wrapping is off too, since a terminal may disagree with
 * libc on a character's width. */
#define ENTER "\033[?1049h\033[?25l\033[?7l"
#define LEAVE "\033[?7h\033[?25h\033[?1049l"
#define GO_TO_ROW "\033[%d;1H"
#define ERASE_LINE "\033[K"
#define ERASE_BELOW "\033[J"
#define INVERSE "\033[7m"
#define NORMAL "\033[m"

enum {
    USUAL_ROWS = 24,
    USUAL_COLUMNS = 80,
    FRAME_BYTES = 64 * 1024
};

static const int leaving_signals[] = {SIGINT, SIGQUIT, SIGTERM, SIGHUP, SIGTSTP, 0};

static struct {
    bool is_terminal, has_keyboard;
    struct termios usual_mode;
    sigset_t waiting_mask;
    int rows, columns, row;
} screen;

/* ---- The terminal's modes. Signal handlers call these. ---- */

static void send_now(const char *sequence)
{
    (void)!write(STDOUT_FILENO, sequence, strlen(sequence));
}

static void enter(void)
{
    if (screen.has_keyboard) {
        struct termios mode = screen.usual_mode;
        mode.c_lflag &= ~(tcflag_t)(ICANON | ECHO);
        mode.c_cc[VMIN] = 1;
        mode.c_cc[VTIME] = 0;
        tcsetattr(STDIN_FILENO, TCSANOW, &mode);
    }
    send_now(ENTER);
}

/* A job that is killed while stopped has left already, and the terminal is another's. */
static void leave(void)
{
    pid_t foreground = tcgetpgrp(STDOUT_FILENO);
    if (foreground > 0 && foreground != getpgrp())
        return;
    send_now(LEAVE);
    if (screen.has_keyboard)
        tcsetattr(STDIN_FILENO, TCSANOW, &screen.usual_mode);
}

/* This acts in the handler, not by a flag, because a call to a stopped daemon may never return. */
static void leave_for_signal(int number)
{
    int error = errno;
    struct sigaction ours;
    leave();
    sigaction(number, &(struct sigaction){.sa_handler = SIG_DFL}, &ours);
    raise(number);

    /* That was SIGTSTP, and we have been continued. */
    sigaction(number, &ours, NULL);
    enter();
    raise(SIGWINCH);
    errno = error;
}

static void interrupt_wait(int number)
{
    (void)number;
}

static void handle_leaving_signals(void (*handler)(int))
{
    struct sigaction action = {.sa_handler = handler, .sa_flags = SA_NODEFER | SA_RESTART};
    for (const int *number = leaving_signals; *number; number++) {
        struct sigaction before;
        if (sigaction(*number, NULL, &before) == 0 && before.sa_handler != SIG_IGN)
            sigaction(*number, &action, NULL);
    }
}

/* SIGWINCH is let in only during a wait, so that none is lost just before one. */
static void watch_size(void)
{
    sigset_t resize;
    sigemptyset(&resize);
    sigaddset(&resize, SIGWINCH);
    sigprocmask(SIG_BLOCK, &resize, &screen.waiting_mask);
    sigdelset(&screen.waiting_mask, SIGWINCH);
    sigaction(SIGWINCH, &(struct sigaction){.sa_handler = interrupt_wait}, NULL);
}

bool screen_take_terminal(void)
{
    const char *kind = getenv("TERM");
    if (!isatty(STDOUT_FILENO) || !kind || strcmp(kind, "dumb") == 0)
        return false;

    static char buffer[FRAME_BYTES]; /* a frame in one write does not flicker */
    setvbuf(stdout, buffer, _IOFBF, sizeof buffer);
    screen.is_terminal = true;
    screen.has_keyboard = tcgetattr(STDIN_FILENO, &screen.usual_mode) == 0;
    watch_size();
    handle_leaving_signals(leave_for_signal);
    enter();
    return true;
}

void screen_release_terminal(void)
{
    if (!screen.is_terminal)
        return;
    leave();
    handle_leaving_signals(SIG_DFL);
    screen.is_terminal = screen.has_keyboard = false;
}

/* ---- Frames ---- */

int screen_begin_frame(void)
{
    screen.row = 0;
    screen.rows = screen.columns = INT_MAX;
    if (screen.is_terminal) {
        struct winsize size = {0}; /* as a serial line leaves it */
        ioctl(STDOUT_FILENO, TIOCGWINSZ, &size);
        screen.rows = size.ws_row ? size.ws_row : USUAL_ROWS;
        screen.columns = size.ws_col ? size.ws_col : USUAL_COLUMNS;
    }
    return screen.rows;
}

__attribute__((format(printf, 2, 0))) static void print_line(bool is_heading, const char *format,
                                                             va_list arguments)
{
    char line[PROBLEM_BYTES];
    vsnprintf(line, sizeof line, format, arguments);
    if (!screen.is_terminal) {
        terminal_line(stdout, "%s", line);
    } else if (screen.row < screen.rows) {
        printf(GO_TO_ROW ERASE_LINE "%s", ++screen.row, is_heading ? INVERSE : "");
        terminal_print_within(stdout, line, screen.columns);
        int spare = screen.columns - terminal_width(line);
        if (is_heading)
            printf("%*s" NORMAL, spare > 0 ? spare : 0, "");
    }
}

void screen_line(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    print_line(false, format, arguments);
    va_end(arguments);
}

void screen_heading(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    print_line(true, format, arguments);
    va_end(arguments);
}

void screen_end_frame(void)
{
    if (!screen.is_terminal)
        putchar('\n');
    else if (screen.row < screen.rows)
        printf(GO_TO_ROW ERASE_BELOW, screen.row + 1);
    fflush(stdout);
}

/* ---- Waiting ---- */

/* The end of input means that the terminal has gone. */
static bool key_says_quit(void)
{
    char key;
    return read(STDIN_FILENO, &key, 1) != 1 || key == 'q' || key == 'Q';
}

enum screen_event screen_wait(int64_t deadline)
{
    struct pollfd keyboard = {.fd = screen.has_keyboard ? STDIN_FILENO : -1, .events = POLLIN};
    for (;;) {
        struct timespec timeout = deadline_remaining(deadline);
        int ready = ppoll(&keyboard, 1, &timeout, screen.is_terminal ? &screen.waiting_mask : NULL);
        if (ready == 0)
            return SCREEN_DEADLINE;
        if (ready < 0)
            return SCREEN_STALE;
        if (key_says_quit())
            return SCREEN_QUIT;
    }
}
