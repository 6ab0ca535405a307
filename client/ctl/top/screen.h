/* Where a live view's frames go: over one another on a terminal, or one after another as text.
 *
 * There is one screen, on stdout, because signal handlers must reach it. However the program is
 * asked to end or to stop, they first leave the terminal as it was. */
#ifndef CTL_TOP_SCREEN_H
#define CTL_TOP_SCREEN_H

#include <stdbool.h>
#include <stdint.h>

/* Takes over the terminal, if stdout is one that can move its cursor, and says whether it did.
 * Call it before printing anything, or not at all for plain text. */
bool screen_take_terminal(void);

void screen_release_terminal(void);

/* Returns how many lines the frame has room for. Any more are left out. */
int screen_begin_frame(void);

/* Both escape the line, and cut it to the terminal's width. */
void screen_line(const char *format, ...) __attribute__((format(printf, 1, 2)));
void screen_heading(const char *format, ...) __attribute__((format(printf, 1, 2)));

void screen_end_frame(void);

enum screen_event {
    SCREEN_DEADLINE,
    SCREEN_STALE, /* the frame needs drawing again */
    SCREEN_QUIT
};

/* The deadline is one from client/lib/deadline.h. */
enum screen_event screen_wait(int64_t deadline);

#endif
