/* The frames of `amxgemmctl top`. */
#ifndef CTL_TOP_DASHBOARD_H
#define CTL_TOP_DASHBOARD_H

#include "client/ctl/top/activity.h"

/* Draws one whole frame on the screen. */
void dashboard_draw(const struct activity *activity);

/* Draws one that says why there are no figures. */
void dashboard_draw_outage(const struct problem *outage);

#endif
