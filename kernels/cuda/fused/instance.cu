/* The fused kernel for one main loop, MM_LOOP, and one transport. */
#include "dispatch/combine.h"
#include "dispatch/outputs.h"
#include "dispatch/send.h"
#include "kernels/cuda/fused/kernel.cuh"

enum { COMBINING_WARPS = MATH_WARPS + 2 };

template <class Loop> struct communication {
    static constexpr bool EXISTS = true;

    MM_WORKER bool is_running(const struct mm_link *link)
    {
        return mm_all_lanes(!mm_stopped(&link->watch));
    }

    /* All blocks do, unless some are given to communication. */
    MM_WORKER uint32_t sending_blocks(const struct mm_work *work)
    {
        return work->shape.comm_blocks ? work->shape.comm_blocks : gridDim.x;
    }

    MM_WORKER struct mm_team math_team(const struct mm_work *work, uint32_t warp)
    {
        return {warp * sending_blocks(work) + blockIdx.x, MATH_WARPS * sending_blocks(work)};
    }

    /* The math warps are many, and no routed expert has a job before the manifests are in. */
    MM_WORKER void announce(const struct mm_link *link, const struct mm_work *work, uint32_t warp)
    {
        if (!mm_plans_alone(work) && blockIdx.x < sending_blocks(work) && is_running(link))
            mm_send_manifests(link, work, work->buffers.call->number, math_team(work, warp));
    }

    MM_WORKER void plan(const struct mm_link *link, const struct mm_work *work)
    {
        const uint64_t call = work->buffers.call->number, began = mm_stamp(work);
        const struct mm_team team = {blockIdx.x, gridDim.x};
        if (is_running(link) &&
            mm_receive_tokens(link, work, call, !Loop::SCALED && mm_expands(work), team) &&
            (!work->args.spans || mm_has_ring(work) ||
             mm_await_all_tokens(link, work, call, team))) /* to stamp their arrival */
            mm_stamp_span(work, MM_RECEIVING, began);
    }

    /*
     * Tokens have warps of their own, so that they never stand behind a wait for arrivals. A block
     * that is given to communication has no jobs, and its math warps send them all.
     */
    MM_WORKER void dispatch(const struct mm_link *link, const struct mm_work *work, uint32_t warp)
    {
        const bool is_math = warp < MATH_WARPS, has_own_blocks = work->shape.comm_blocks != 0;
        const uint32_t leading = has_own_blocks ? 0 : work->plan.leading_passes;
        const bool sends = is_math ? has_own_blocks || leading : !has_own_blocks;
        const struct mm_team team = is_math ? mm_after_manifests(work, math_team(work, warp))
                                            : (struct mm_team){blockIdx.x, gridDim.x};
        if (sends && work->shape.ranks > 1 && blockIdx.x < sending_blocks(work) && is_running(link))
            mm_send_packets(link, work, work->buffers.call->number, team, leading,
                            is_math && leading);
    }

    /* The sender and the planner come here during the GEMMs; the math warps join when those end. */
    MM_WORKER void combine(const struct mm_link *link, const struct mm_work *work, uint32_t warp)
    {
        if ((warp < MATH_WARPS || blockIdx.x < sending_blocks(work)) && is_running(link))
            mm_return_results(link, work, work->buffers.call->number, Loop::SCALED ? 2 : 3);
        mm_finish_sending(link, work, MM_LEG_COMBINE, gridDim.x * COMBINING_WARPS);
    }

    /* With as many `terms` in flight as the warp's registers hold. */
    MM_WORKER void sum(const struct mm_link *link, const struct mm_work *work, uint32_t terms)
    {
        if (is_running(link))
            mm_sum_outputs(link, work, work->buffers.call->number, gridDim.x * COMBINING_WARPS,
                           terms);
    }
};

extern "C" const void *MM_INSTANCE(int)
{
    return (const void *)moe_layer<MM_LOOP, communication<MM_LOOP>>;
}
