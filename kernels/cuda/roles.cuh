/*
 * The warps that turn jobs into results. The scheduler alone waits on anything outside the block,
 * so the others always finish the orders that they were given.
 *
 *     scheduler -> order -> loaders -> stages -> math warps -> reporter
 */
#ifndef MM_KERNELS_CUDA_ROLES_CUH
#define MM_KERNELS_CUDA_ROLES_CUH

#include "kernels/cuda/epilogue.cuh"

/* Steps left to load when the next job is claimed. Any sooner, and it could wait in a busy block.
 */
enum { CLAIM_LEAD = 8 };

MM_WORKER void pipeline_init(struct pipeline *pipe)
{
    for (int stage = 0; stage < STAGES; stage++) {
        barrier_init(&pipe->stage_full[stage], LOADER_THREADS);
        barrier_init(&pipe->stage_empty[stage], MATH_WARPS);
    }
    for (int order = 0; order < ORDERS; order++) {
        barrier_init(&pipe->order_ready[order], 1);
        barrier_init(&pipe->order_computed[order], MATH_WARPS);
        barrier_init(&pipe->order_free[order], 1);
    }
    barrier_init(&pipe->nearly_loaded, 1);
    fence_async_proxy(); /* the barriers' first state, before TMA counts on them */
}

MM_WORKER void write_order(const struct mm_work *work, const struct mm_weights *weights,
                           const struct mm_job *job, struct order *order)
{
    for (uint32_t row = mm_lane(); row < MM_ROUND_UP(job->rows, MM_TILE_ROW_UNIT);
         row += MM_LANES) {
        order->writes[row] = MM_NO_ROW;
        if (row < job->rows)
            mm_job_row(work, job, row, &order->reads[row], &order->writes[row]);
    }
    if (mm_lane() != 0)
        return;
    const struct mm_matrices *matrices =
        &(job->is_shared ? weights->shared : weights->routed)[job->projection];
    order->job = *job;
    order->operands = mm_job_operands(work, job);
    order->steps = MM_CEIL_DIV(order->operands.depth * (uint32_t)sizeof(mm_bf16), MM_LINE_BYTES);
    order->weights = matrices->first + job->slot * matrices->bytes_each +
                     (uint64_t)job->column * order->steps * MM_BLOCK_BYTES;
}

MM_WORKER void run_scheduler(struct pipeline *pipe, const struct mm_link *link,
                             const struct mm_work *work, const struct mm_weights *weights)
{
    const uint64_t call = work->call->number;
    struct mm_schedule schedule = {0, 0};
    struct ring_place place = {0, 0};
    bool running = mm_all_lanes(!mm_stopped(&link->watch));
    for (uint32_t given = 0;; given++) {
        struct order *order = &pipe->orders[place.slot];
        struct mm_job job;
        barrier_wait(&pipe->order_free[place.slot], place.lap ^ 1);
        running = running && mm_next_job(link, work, &schedule, &job);
        if (running) {
            write_order(work, weights, &job, order);
            running = mm_await_job(link, work, call, &job, order->reads);
        }
        if (!running && mm_lane() == 0)
            order->job.rows = 0;
        barrier_arrive_as_warp(&pipe->order_ready[place.slot]);
        if (!running)
            return;
        ring_advance(&place, ORDERS);
        barrier_wait(&pipe->nearly_loaded, given % 2);
    }
}

/* Gathers the tile's rows from wherever they lie, so no sorted copy of the tokens is ever made. */
MM_WORKER void load_order(struct pipeline *pipe, struct ring_place *place,
                          const struct order *order, uint32_t loader)
{
    constexpr uint32_t LINES_A_PASS = LOADER_THREADS / 8, PASSES = TILE_ROWS / LINES_A_PASS;
    const uint32_t line = loader / 8, piece = loader % 8;
    const uint32_t passes = (order->job.rows + LINES_A_PASS - 1 - line) / LINES_A_PASS;
    const uint32_t row_bytes = order->operands.in_bytes, steps = order->steps;
    const uint32_t depth_bytes = order->operands.depth * (uint32_t)sizeof(mm_bf16);
    uint32_t rows[PASSES];
    MM_UNROLL
    for (uint32_t pass = 0; pass < PASSES; pass++)
        rows[pass] = order->reads[pass * LINES_A_PASS + line];

    MM_NO_UNROLL
    for (uint32_t step = 0; step < steps; step++) {
        struct stage *stage = &pipe->stages[place->slot];
        const uint32_t offset = step * MM_LINE_BYTES + piece * 16;
        const bool inside = offset < depth_bytes;
        const char *in = order->operands.in + (inside ? offset : 0);
        const uint32_t to = shared_address(stage->tokens) + mm_swizzled(line, piece);
        if (loader < MM_LANES && step == MM_MAX(steps, (uint32_t)CLAIM_LEAD) - CLAIM_LEAD)
            barrier_arrive_as_warp(&pipe->nearly_loaded);
        barrier_wait(&pipe->stage_empty[place->slot], place->lap ^ 1);
        load_weights(stage, &pipe->stage_full[place->slot],
                     order->weights + (uint64_t)step * MM_BLOCK_BYTES, order->job.weights_reused,
                     loader);
        MM_UNROLL
        for (uint32_t pass = 0; pass < PASSES; pass++)
            if (pass < passes)
                copy_16_async(to + pass * LINES_A_PASS * MM_LINE_BYTES,
                              in + (uint64_t)rows[pass] * row_bytes, inside ? 16 : 0);
        barrier_arrive_after_copies(&pipe->stage_full[place->slot]);
        ring_advance(place, STAGES);
    }
}

/* The order at `place`, or NULL when the block's work is over. */
MM_WORKER const struct order *await_order(struct pipeline *pipe, struct ring_place place)
{
    barrier_wait(&pipe->order_ready[place.slot], place.lap);
    return pipe->orders[place.slot].job.rows ? &pipe->orders[place.slot] : NULL;
}

MM_WORKER void run_loader(struct pipeline *pipe, uint32_t loader)
{
    struct ring_place place = {0, 0}, stage = {0, 0};
    for (const struct order *order; (order = await_order(pipe, place));
         ring_advance(&place, ORDERS))
        load_order(pipe, &stage, order, loader);
    wait_for_copies();
}

MM_WORKER void run_math(struct pipeline *pipe, uint32_t warp)
{
    struct ring_place place = {0, 0}, stage = {0, 0};
    for (const struct order *order; (order = await_order(pipe, place));
         ring_advance(&place, ORDERS)) {
        float sums[2][ACCUMULATORS];
        multiply(pipe, &stage, __shfl_sync(MM_ALL_LANES, order->steps, 0),
                 __shfl_sync(MM_ALL_LANES, order->job.rows, 0), warp, sums);
        if (order->job.projection == MM_UP)
            store_tile<MM_UP>(order, warp, sums);
        else
            store_tile<MM_DOWN>(order, warp, sums);
        barrier_arrive_as_warp(&pipe->order_computed[place.slot]);
    }
}

/* Takes the fence that publishes a tile, which lasts as long as its stores, off the math warps. */
MM_WORKER void run_reporter(struct pipeline *pipe, const struct mm_work *work)
{
    struct ring_place place = {0, 0};
    for (const struct order *order; (order = await_order(pipe, place));
         ring_advance(&place, ORDERS)) {
        barrier_wait(&pipe->order_computed[place.slot], place.lap);
        if (mm_lane() == 0)
            mm_finish_job(work, &order->job);
        barrier_arrive_as_warp(&pipe->order_free[place.slot]);
    }
}

#endif
