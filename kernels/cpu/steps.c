/* The protocol's steps on the CPU, where the rank's thread is its one worker. */
#include "dispatch/steps.h"
#include "dispatch/audit.h"
#include "kernels/cpu/floats.h"
#include "kernels/router.h"

#include <stdlib.h>

enum { LOGIT_TOKENS = 128 }; /* widened at a time */

static const struct mm_team alone = {0, 1};

static enum mm_status open_steps(const struct mm_engine *engine)
{
    (void)engine;
    return MM_OK;
}

static enum mm_status compute_logits(const struct mm_work *work, const mm_bf16 *router)
{
    const size_t router_values = (size_t)work->experts * work->hidden;
    float *matrix = malloc((router_values + (size_t)LOGIT_TOKENS * work->hidden) * sizeof *matrix);
    if (!matrix)
        return mm_fail(MM_UNAVAILABLE, "rank %u has no memory for the router", work->rank);
    float *tokens = matrix + router_values;
    mm_widen(matrix, router, router_values);
    for (uint32_t first = 0; first < work->tokens; first += LOGIT_TOKENS) {
        const uint32_t count = MM_MIN(work->tokens - first, LOGIT_TOKENS);
        mm_widen(tokens, mm_input_row(work, first), (size_t)count * work->hidden);
        mm_project(work->scores + (size_t)first * work->experts, tokens, matrix, count,
                   work->experts, work->hidden);
    }
    free(matrix);
    return MM_OK;
}

static enum mm_status route(const struct mm_engine *engine, const struct mm_weights *weights,
                            bool by_model, mm_stream stream)
{
    (void)stream;
    const struct mm_routing_job job = mm_routing_job_for(engine, weights, by_model);
    if (by_model) {
        mm_stamp_call(&engine->work);
        MM_TRY(compute_logits(&engine->work, weights->router));
    }
    mm_route_tokens(&job, &engine->work, alone);
    return MM_OK;
}

static enum mm_status run_leg(const struct mm_engine *engine, enum mm_leg leg, unsigned halves,
                              mm_stream stream)
{
    (void)stream;
    const struct mm_link *link = mm_transport_link(engine->transport);
    mm_run_steps(link->kind, link, &engine->work, leg, halves, alone);
    return MM_OK;
}

static enum mm_status audit(const struct mm_engine *engine, uint64_t *digest, mm_stream stream)
{
    (void)stream;
    mm_audit_call(mm_transport_link(engine->transport), &engine->work, alone, digest);
    return MM_OK;
}

static enum mm_status poison(const struct mm_engine *engine, bool both, mm_stream stream)
{
    (void)stream;
    mm_poison_buffers(&engine->work, alone, both);
    return MM_OK;
}

const struct mm_step_ops mm_cpu_steps = {open_steps, route, run_leg, audit, poison};
