/* A series of editions of one model, which overlap as fine-tunes do: some entries are the same in
 * several, some differ in all, and each edition has two that no other has. */
#ifndef SERVICE_SERIES_H
#define SERVICE_SERIES_H

#include "tests/service/harness/service.h"

enum {
    EDITIONS = 8,
    SERIES_COMMON_WEIGHTS = 8 /* whose names are in every edition */
};

void series_create(void);
void series_destroy(void);

/* Replaces the model through the library. Returns the first failure. */
amxgemm_status series_publish(amxgemm_client *client, const char *model, int edition);

/* Writes the same as a checkpoint, in a new scratch folder. */
struct path series_save(int number);

/* What follows fails the test on any wrong, missing or extra part. A call that fails only makes it
 * return that status. */

/* Reads every tensor and multiplies by every weight of an open version. */
amxgemm_status series_check_version(amxgemm_client *client, amxgemm_model *model, int *edition);

/* Finds the common weights by their flat names. */
amxgemm_status series_look_up(amxgemm_client *client, const char *model,
                              amxgemm_weight_id ids[SERIES_COMMON_WEIGHTS]);

/* Multiplies by those in one list. */
amxgemm_status series_check_weights(amxgemm_client *client,
                                    const amxgemm_weight_id ids[SERIES_COMMON_WEIGHTS],
                                    int *edition);

#endif
