/* The persistent kernel, one block an SM. Without its communication it is the split kernel's GEMMs.
 */
#ifndef MM_KERNELS_CUDA_FUSED_CUH
#define MM_KERNELS_CUDA_FUSED_CUH

#include "dispatch/combine.h"
#include "kernels/cuda/roles.cuh"

enum {
    FIRST_LOADER_WARP = MATH_WARPS,
    SCHEDULER_WARP = FIRST_LOADER_WARP + LOADER_THREADS / MM_LANES,
    REPORTER_WARP,
    SENDER_WARP,
    PLANNER_WARP,
    BLOCK_WARPS,
    BLOCK_THREADS = BLOCK_WARPS * MM_LANES,
    COMBINING_WARPS = MATH_WARPS + 2,
};

/* The sender and the planner come here during the GEMMs; the math warps join when those end. */
template <enum mm_link_kind KIND>
MM_WORKER void run_combine(const struct mm_link *link, const struct mm_work *work, bool running,
                           bool returns)
{
    const uint64_t call = work->call->number;
    const uint32_t workers = gridDim.x * COMBINING_WARPS;
    running = running && (!returns || mm_return_results(KIND, link, work, call));
    mm_finish_sending(KIND, link, work, MM_LEG_COMBINE, workers);
    if (running)
        mm_sum_outputs(link, work, call, workers);
}

MM_WORKER bool run_planner(const struct mm_link *link, const struct mm_work *work)
{
    const uint64_t call = work->call->number, began = mm_stamp(work);
    const struct mm_team team = {blockIdx.x, gridDim.x};
    if (!mm_receive_tokens(link, work, call, !SCALED && mm_expands(work), team) ||
        (work->spans && !mm_await_all_tokens(link, work, call, team))) /* to stamp their arrival */
        return false;
    mm_stamp_span(work, MM_RECEIVING, began);
    return true;
}

/* Sending has warps of its own, so that it never stands behind a wait for arrivals. */
template <enum mm_link_kind KIND>
MM_WORKER void run_sender_or_planner(const struct mm_link *link, const struct mm_work *work,
                                     uint32_t warp)
{
    const bool sends = work->comm_blocks == 0;
    bool running = mm_all_lanes(!mm_stopped(&link->watch));
    if (running && warp == PLANNER_WARP)
        running = run_planner(link, work);
    else if (running && sends)
        running = mm_send_tokens(KIND, link, work, work->call->number, {blockIdx.x, gridDim.x});
    run_combine<KIND>(link, work, running, sends || blockIdx.x < work->comm_blocks);
}

/* A block that is given to communication has no jobs, so its math warps get here at once. */
template <enum mm_link_kind KIND>
MM_WORKER void run_after_math(const struct mm_link *link, const struct mm_work *work, uint32_t warp)
{
    const struct mm_team team = {warp * work->comm_blocks + blockIdx.x,
                                 MATH_WARPS * work->comm_blocks};
    bool running = mm_all_lanes(!mm_stopped(&link->watch));
    if (running && blockIdx.x < work->comm_blocks)
        running = mm_send_tokens(KIND, link, work, work->call->number, team);
    run_combine<KIND>(link, work, running, true);
}

template <enum mm_link_kind KIND, bool FUSED>
static __global__ void __launch_bounds__(BLOCK_THREADS, 1)
    moe_layer(const __grid_constant__ struct mm_link link,
              const __grid_constant__ struct mm_work work,
              const __grid_constant__ struct mm_weights weights)
{
    extern __shared__ __align__(1024) char shared_memory[];
    struct pipeline *pipe = (struct pipeline *)shared_memory;
    const uint32_t warp = uniform(threadIdx.x / MM_LANES);
    if (threadIdx.x == 0)
        pipeline_init(pipe);
    __syncthreads();
    sync_with_partner();

    if (warp < FIRST_LOADER_WARP) {
        set_registers<MATH_REGISTERS>();
        run_math(pipe, warp);
        if (FUSED)
            run_after_math<KIND>(&link, &work, warp);
    } else if (warp < SCHEDULER_WARP) {
        set_registers<LOADER_REGISTERS>();
        run_loader(pipe, warp - FIRST_LOADER_WARP);
    } else {
        set_registers<SERVICE_REGISTERS>();
        if (warp == SCHEDULER_WARP)
            run_scheduler(pipe, &link, &work, &weights);
        else if (warp == REPORTER_WARP)
            run_reporter(pipe, &work);
        else if (FUSED)
            run_sender_or_planner<KIND>(&link, &work, warp);
    }
    sync_with_partner();
}

#endif
