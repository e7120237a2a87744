/*
 * The fused kernel's roles, on threads. Cores are scarcer than warps, so by default each thread
 * takes every role in turn. With blocks that only communicate, the roles run side by side as they
 * do on a GPU:
 *
 *     threads:  claimers of jobs | a sender for each such block | a planner for each
 *
 * Either way, all threads end by returning and summing results.
 */
#include "kernels/cpu/roles.h"

#include "dispatch/combine.h"
#include "dispatch/outputs.h"
#include "dispatch/send.h"
#include "kernels/cpu/experts.h"

/*
 * Whoever computes a tile's last column returns its rows. They wait only for earlier jobs, and
 * those are claimed by now, so no other thread is needed for them to leave.
 */
static bool return_tile(const struct mm_link *link, const struct mm_work *work, uint64_t call,
                        const struct mm_job *job)
{
    if (job->is_shared || job->projection == MM_UP ||
        job->column + 1 < work->shape.routed.columns[MM_DOWN])
        return true;
    uint32_t computed = 0;
    for (uint32_t row = job->first_row; row < job->first_row + job->rows; row++) {
        const struct mm_return_task task = {.first = row,
                                            .count = 1,
                                            .shares = 1,
                                            .channel = row / work->plan.return_rows %
                                                       work->shape.channels};
        if (!mm_return_rows(link, work, call, job->wave, task, &computed, MM_SUM_TERMS))
            return false;
    }
    return true;
}

static bool run_claimer(const struct mm_engine *engine, const struct mm_weights *weights,
                        struct mm_cpu_worker *worker, bool returns)
{
    const struct mm_link *link = mm_transport_link(engine->transport);
    const struct mm_work *work = &engine->work;
    const uint64_t call = work->buffers.call->number;
    struct mm_schedule schedule = {0};
    struct mm_job job;
    while (!mm_stopped(&link->watch) && mm_next_job(link, work, &schedule, &job)) {
        uint32_t reads[MM_GEMM_ROWS], writes[MM_GEMM_ROWS];
        for (uint32_t row = 0; row < job.rows; row++)
            mm_job_row(work, &job, row, &reads[row], &writes[row]);
        if (!mm_await_job(link, work, call, &job, reads))
            return false;
        const uint64_t began = mm_stamp(work);
        mm_cpu_run_job(work, weights, &job, reads, writes, worker);
        mm_stamp_span(work, job.projection == MM_UP ? MM_GEMM_UP : MM_GEMM_DOWN, began);
        mm_finish_job(work, &job);
        if (returns && !return_tile(link, work, call, &job))
            return false;
    }
    return !mm_stopped(&link->watch);
}

void mm_cpu_run_experts(const struct mm_engine *engine, const void *weights,
                        struct mm_cpu_worker *worker)
{
    run_claimer(engine, weights, worker, false);
}

static bool run_roles_in_turn(const struct mm_engine *engine, const struct mm_weights *weights,
                              struct mm_cpu_worker *worker)
{
    const struct mm_link *link = mm_transport_link(engine->transport);
    const struct mm_work *work = &engine->work;
    const uint64_t call = work->buffers.call->number;
    return mm_send_tokens(link, work, call, worker->team, true) &&
           mm_send_packets(link, work, call, worker->team, work->plan.leading_passes, false) &&
           mm_receive_tokens(link, work, call, mm_expands(work), worker->team) &&
           run_claimer(engine, weights, worker, work->shape.ranks > 1);
}

static bool run_own_role(const struct mm_engine *engine, const struct mm_weights *weights,
                         struct mm_cpu_worker *worker)
{
    const struct mm_link *link = mm_transport_link(engine->transport);
    const struct mm_work *work = &engine->work;
    const uint64_t call = work->buffers.call->number;
    const uint32_t thread = worker->team.worker, first_planner = (uint32_t)engine->blocks,
                   first_sender = first_planner - work->shape.comm_blocks;
    bool running;
    if (thread < first_sender)
        running = mm_send_tokens(link, work, call, (struct mm_team){thread, first_sender}, true) &&
                  run_claimer(engine, weights, worker, false);
    else if (thread < first_planner)
        running = mm_send_packets(link, work, call,
                                  (struct mm_team){thread - first_sender, work->shape.comm_blocks},
                                  work->plan.leading_passes, false);
    else
        running =
            mm_receive_tokens(link, work, call, mm_expands(work),
                              (struct mm_team){thread - first_planner, work->shape.comm_blocks});
    return running && mm_return_results(link, work, call, MM_SUM_TERMS);
}

void mm_cpu_run_layer(const struct mm_engine *engine, const void *weights,
                      struct mm_cpu_worker *worker)
{
    const struct mm_link *link = mm_transport_link(engine->transport);
    const struct mm_work *work = &engine->work;
    const bool running =
        !mm_stopped(&link->watch) &&
        (work->shape.comm_blocks ? run_own_role : run_roles_in_turn)(engine, weights, worker);
    mm_finish_sending(link, work, MM_LEG_COMBINE, worker->team.workers);
    if (running)
        mm_sum_outputs(link, work, work->buffers.call->number, worker->team.workers, MM_SUM_TERMS);
}
