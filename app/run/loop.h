/*
 * One rank's layer, and the iterations that run on it. All of these are collective. Nothing is
 * allocated, freed or captured on the device between opening and closing, when others may spin.
 */
#ifndef MM_APP_RUN_LOOP_H
#define MM_APP_RUN_LOOP_H

#include "app/launch/ranks.h"
#include "app/run/payloads.h"
#include "base/stats.h"
#include "base/timer.h"

struct mm_loop {
    /* The caller fills these. */
    struct mm_rank *rank;
    mm_stream stream;
    struct mm_payloads *payloads;
    const minimoe_weights *weights;

    minimoe_group group;
    minimoe_layer *layer;
    struct mm_failure_hook hook;
    struct mm_replay forward;
    struct mm_timer timer;
    uint64_t *digest_slots;  /* on the device: one for each iteration of a batch */
    uint64_t *batch_digests; /* their copy on the host */
    uint64_t digests[MM_PAYLOADS];
    int next_payload;
    uint64_t checked; /* iterations so far */
};

enum mm_status mm_loop_open(struct mm_loop *loop, const minimoe_config *config);
enum mm_status mm_loop_close(struct mm_loop *loop);

/*
 * Checked iterations, back to back. With `fresh`, the payloads are new to the layer: the first
 * iteration of each, of which there are then at least MM_PAYLOADS, keeps its output and routing.
 * Every other iteration must give the digest of that one.
 */
enum mm_status mm_loop_check(struct mm_loop *loop, int iterations, bool fresh);

/* Times payload 0, an iteration taking as long as its slowest rank, and checks the last output. */
enum mm_status mm_loop_time(struct mm_loop *loop, struct mm_summary *time_us);

#endif
