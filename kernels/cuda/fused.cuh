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
MM_WORKER void run_combine(const struct mm_link *link, const struct mm_work *work, bool running)
{
    const uint64_t call = work->call->number;
    const uint32_t workers = gridDim.x * COMBINING_WARPS;
    running = running && mm_return_results(KIND, link, work, call);
    mm_finish_sending(KIND, link, work, MM_LEG_COMBINE, workers);
    if (running)
        mm_sum_outputs(link, work, call, workers);
}

/* Sending has warps of its own, so that it never stands behind a wait for arrivals. */
template <enum mm_link_kind KIND>
MM_WORKER bool run_dispatch(const struct mm_link *link, const struct mm_work *work, uint32_t warp)
{
    const uint64_t call = work->call->number;
    const struct mm_team team = {blockIdx.x, gridDim.x};
    if (!mm_all_lanes(!mm_stopped(&link->watch)))
        return false;
    return warp == SENDER_WARP ? mm_send_tokens(KIND, link, work, call, team)
                               : mm_plan_and_forward(link, work, call, team);
}

template <enum mm_link_kind KIND, bool FUSED>
static __global__ void __launch_bounds__(BLOCK_THREADS, 1)
    moe_layer(const __grid_constant__ struct mm_link link,
              const __grid_constant__ struct mm_work work,
              const __grid_constant__ struct mm_weights weights)
{
    extern __shared__ __align__(1024) char shared_memory[];
    struct pipeline *pipe = (struct pipeline *)shared_memory;
    const uint32_t warp = __shfl_sync(MM_ALL_LANES, threadIdx.x / MM_LANES, 0);
    if (threadIdx.x == 0)
        pipeline_init(pipe);
    __syncthreads();

    if (warp < FIRST_LOADER_WARP) {
        set_registers<MATH_REGISTERS>();
        run_math(pipe, warp);
        if (FUSED)
            run_combine<KIND>(&link, &work, mm_all_lanes(!mm_stopped(&link.watch)));
    } else if (warp < SCHEDULER_WARP) {
        set_registers<LOADER_REGISTERS>();
        run_loader(pipe, threadIdx.x % LOADER_THREADS);
    } else {
        set_registers<SERVICE_REGISTERS>();
        if (warp == SCHEDULER_WARP)
            run_scheduler(pipe, &link, &work, &weights);
        else if (warp == REPORTER_WARP)
            run_reporter(pipe, &work);
        else if (FUSED)
            run_combine<KIND>(&link, &work, run_dispatch<KIND>(&link, &work, warp));
    }
}

#endif
