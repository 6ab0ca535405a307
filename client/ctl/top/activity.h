/* What the daemon has been doing lately: the differences between two samples of its counters. */
#ifndef CTL_TOP_ACTIVITY_H
#define CTL_TOP_ACTIVITY_H

#include "client/ctl/query.h"

/* The daemon's reports at one time, all from the same run of it. */
struct sample {
    json_t *status, *traffic, *clients, *weights;
};

/* What one client or weight has had of the daemon. */
struct usage {
    const json_t *subject; /* its entry in the sample */
    size_t position;       /* there */
    double pool_share, ops_per_second, rows_per_second;
};

/* The busiest first. */
struct ranking {
    struct usage *items;
    size_t count;
};

/* Start from zeroes. */
struct activity {
    struct sample sample; /* the latest */
    bool has_rates;       /* false after the first sample, when all that follows is 0 */
    int restarts;
    double pool_share, ops_per_second, errors_per_second;
    double merged_share, rows_per_gemm, queue_seconds; /* means */
    struct ranking clients, weights;
};

/* Takes another sample. A failure leaves the activity as it was. */
bool activity_update(struct activity *activity, amxgemm_client *client, struct problem *problem);

void activity_destroy(struct activity *activity);

#endif
