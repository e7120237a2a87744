/*
 * One rank's tokens. Checked iterations cycle through three payloads, so that data left by either
 * of the last two calls is wrong. Payload 0 of round 0 is the user's input, and is the one timed.
 */
#ifndef MM_APP_RUN_PAYLOADS_H
#define MM_APP_RUN_PAYLOADS_H

#include "app/run/plan.h"

enum { MM_PAYLOADS = 3 };

/* The routing is given to the layer, or else is what its router chose. */
struct mm_payload {
    mm_bf16 *input, *output;
    int32_t *experts;
    float *weights;
};

struct mm_payloads {
    const struct mm_run_plan *plan;
    struct mm_device device;
    int rank;
    int tokens;
    uint64_t first_token, round;
    size_t rows_bytes, choices_bytes; /* of each input or output, and of each routing array */
    struct mm_payload on_host[MM_PAYLOADS], on_device[MM_PAYLOADS];
};

/* On the host, and as much again on the device. */
uint64_t mm_payloads_bytes(const struct mm_run_plan *plan, int rank);

enum mm_status mm_payloads_create(const struct mm_run_plan *plan, int rank, struct mm_device device,
                                  struct mm_payloads *payloads);
void mm_payloads_destroy(struct mm_payloads *payloads);

/* Fills the inputs, and any given routing, on both sides. Each round has fresh ones. */
enum mm_status mm_payloads_load(struct mm_payloads *payloads, int size, uint64_t round);
/* Copies the outputs, and any chosen routing, to the host. */
enum mm_status mm_payloads_fetch(struct mm_payloads *payloads);

#endif
