/*
 * The warps that turn jobs into results. The scheduler alone waits on anything outside the block,
 * so the others always finish the orders that they were given.
 *
 *     scheduler -> order -> loaders -> stages -> math warps -> reporter
 */
#ifndef MM_KERNELS_CUDA_FUSED_ROLES_CUH
#define MM_KERNELS_CUDA_FUSED_ROLES_CUH

#include "kernels/cuda/fused/gather.cuh"
#include "kernels/cuda/fused/scheduler.cuh"
#include "kernels/expert_function.h"

template <class Loop> MM_WORKER void pipeline_init(struct pipeline<Loop> *pipe)
{
    for (int stage = 0; stage < Loop::STAGES; stage++) {
        barrier_init(&pipe->stage_full[stage], LOADER_THREADS);
        barrier_init(&pipe->stage_empty[stage], MATH_WARPS * cluster_blocks());
    }
    for (int order = 0; order < ORDERS; order++) {
        barrier_init(&pipe->order_ready[order], 1);
        barrier_init(&pipe->order_computed[order], MATH_WARPS);
        barrier_init(&pipe->order_free[order], cluster_blocks());
        barrier_init(&pipe->nearly_loaded[order], 1);
    }
    Loop::fence_async_proxy(); /* the barriers' first state, before TMA counts on them */
}

template <class Loop>
MM_WORKER void load_order(struct pipeline<Loop> *pipe, struct ring_place *place,
                          uint32_t order_slot, uint32_t step_bytes, uint32_t warp)
{
    const struct order<Loop> *order = &pipe->orders[order_slot];
    const uint32_t loader = warp * MM_LANES + mm_lane(), steps = uniform(order->steps);
    /* One warp tells the scheduler, which only the first block of a pair has. */
    const uint32_t claiming_step = warp == 1 && cluster_place() == 0
                                       ? MM_MAX(steps, (uint32_t)CLAIM_LEAD) - CLAIM_LEAD
                                       : steps;
    const bool weights_reused = uniform(order->job.weights_reused);
    const bool shares_weights = uniform(order->shares_weights);
    const char *weights = (const char *)mm_from_lane64((uint64_t)order->weights, 0);
    struct gather<Loop> gather = gather_of(order, loader);

    MM_NO_UNROLL
    for (uint32_t step = 0; step < steps; step++) {
        struct stage<Loop> *stage = &pipe->stages[place->slot];
        const uint32_t to = shared_address(stage->tokens) + gather.in_stage;
        if (step == claiming_step)
            barrier_arrive_as_warp(&pipe->nearly_loaded[order_slot]);
        barrier_wait(&pipe->stage_empty[place->slot], place->lap ^ 1);
        Loop::load_weights(stage->weights, &pipe->stage_full[place->slot], weights, step_bytes,
                           weights_reused, shares_weights, warp);
        if constexpr (Loop::WIDENS)
            copy_by_number(&gather, to, step);
        else
            copy_by_address(&gather, to, step);
        if constexpr (Loop::SCALED) {
            if (step % SCALE_STEPS == 0)
                load_scales(&pipe->scales[place->lap][place->slot], order, step, loader);
            if (step < Loop::STAGES)
                clear_padding(stage->tokens[0], order, loader);
        }
        barrier_arrive_after_copies(&pipe->stage_full[place->slot]);
        weights += step_bytes;
        advance_addresses(&gather, step);
        ring_advance(place, Loop::STAGES);
    }
}

/* The order at `place`, or NULL when the block's work is over. */
template <class Loop>
MM_WORKER struct order<Loop> *await_order(struct pipeline<Loop> *pipe, struct ring_place place) {
    barrier_wait_for_published(&pipe->order_ready[place.slot], place.lap);
    return uniform(pipe->orders[place.slot].steps) ? &pipe->orders[place.slot] : NULL;
}

template <class Loop>
MM_WORKER void run_loader(struct pipeline<Loop> *pipe, const struct mm_work *work, uint32_t warp)
{
    struct ring_place place = {0, 0}, stage = {0, 0};
    for (; await_order(pipe, place); ring_advance(&place, ORDERS))
        load_order(pipe, &stage, place.slot, step_bytes_of<Loop>(work), warp);
    wait_for_copies();
}

/* An up job with no gate has a down job's features, and in bfloat16 its stores too. */
template <class Loop>
MM_WORKER void finish_tile(const struct mm_work *work, struct order<Loop> *order, uint32_t rows,
                           uint32_t warp, float sums[2][Loop::ACCUMULATORS])
{
    const struct mm_ffn *ffn = mm_job_ffn(work, &order->job);
    const bool is_up = order->job.projection == MM_UP;
    if (is_up && work->shape.has_gate) {
        if (ffn->adjusts[MM_UP])
            Loop::adjust_gated(order, ffn, rows, warp, sums);
        Loop::template store_tile<MM_UP>(order, rows, warp, sums);
        return;
    }
    if (ffn->adjusts[MM_DOWN]) /* then both projections have biases */
        Loop::add_biases(order, rows, warp, sums);
    if (is_up) {
        MM_UNROLL
        for (uint32_t at = 0; at < 2 * Loop::ACCUMULATORS; at++)
            sums[at % 2][at / 2] = mm_relu2(sums[at % 2][at / 2]);
        if constexpr (Loop::SCALED)
            return Loop::store_ungated(order, rows, warp, sums);
    }
    Loop::template store_tile<MM_DOWN>(order, rows, warp, sums);
}

template <class Loop>
MM_WORKER void run_math(struct pipeline<Loop> *pipe, const struct mm_work *work, uint32_t warp)
{
    struct ring_place place = {0, 0}, stage = {0, 0};
    for (struct order<Loop> *order; (order = await_order(pipe, place));
         ring_advance(&place, ORDERS)) {
        float sums[2][Loop::ACCUMULATORS];
        const uint32_t rows = uniform(order->job.rows);
        if constexpr (Loop::WIDENS)
            Loop::multiply(pipe, &stage, order, rows, work->shape.formats.weights, sums);
        else
            Loop::multiply(pipe, &stage, uniform(order->steps), rows, warp, sums);
        finish_tile(work, order, rows, warp, sums);
        barrier_arrive_as_warp(&pipe->order_computed[place.slot]);
    }
}

/* Takes the fence that publishes a tile, which lasts as long as its stores, off the math warps. */
template <class Loop>
MM_WORKER void run_reporter(struct pipeline<Loop> *pipe, const struct mm_work *work)
{
    struct ring_place place = {0, 0};
    for (const struct order<Loop> *order; (order = await_order(pipe, place));
         ring_advance(&place, ORDERS)) {
        const uint64_t began = mm_stamp(work);
        barrier_wait(&pipe->order_computed[place.slot], place.lap);
        /* A block that took a column of its own reports for its partner too. */
        if ((uint32_t)mm_lane() < (order->shares_weights ? 1 : cluster_blocks()))
            mm_finish_job(work, &order->job);
        mm_stamp_span(work, order->job.projection == MM_UP ? MM_GEMM_UP : MM_GEMM_DOWN, began);
        barrier_publish(&pipe->order_free[place.slot], 1);
    }
}

#endif
