/* A job of the transports' test traffic, on hosts whose NICs are the double's. */
#ifndef MM_TESTS_NIC_JOB_H
#define MM_TESTS_NIC_JOB_H

#include "tests/nic/double/double.h"

#include <jansson.h>

struct job {
    struct fake_host host; /* every host looks the same */
    const char *transport;
    const char *settings[7];
    int ranks;        /* 0 is 2 */
    int host_ranks;   /* 0 puts all on one host */
    bool idle;        /* set up and described, with no traffic */
    int failing_call; /* of the last rank's set-up */
    double timeout_s; /* 0 is ample */

    const char *failed_call;
    json_t *records[MOST_NICS]; /* by rank, and good until the next job */
    struct sightings seen;
};

/* MM_WRONG_RESULT, whatever else happened, if the double has a complaint. */
enum mm_status run_job(struct job *job);

/* A string or number at a key, or at "key.key", of a rank's record. */
const char *recorded(const struct job *job, int rank, const char *path);

#endif
