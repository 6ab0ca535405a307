/* A library to preload into the daemon, which kills it or fails a call at a chosen step of its
 * keeping. The test maps the file that $FAULTS_FILE names too, and gives its orders there. */
#ifndef FAULTS_FAULTS_H
#define FAULTS_FAULTS_H

#include <stdatomic.h>

struct faults {
    atomic_int countdown; /* of steps; the one that takes it to 0 is struck */
    atomic_int error;     /* with which that fails; or with 0, the process is killed before it */
    atomic_int is_paused; /* each sync waits meanwhile */
    atomic_int syncs_waiting;

    /* While these are set, every such call fails. */
    atomic_bool fails_payload_reads, fails_content_writes, fails_deletions;

    /* What a loss of power could undo. */
    atomic_int unsynced_names;
    atomic_int premature_renames; /* of a content or a record that was not synced */
};

#endif
