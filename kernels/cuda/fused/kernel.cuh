/* The persistent kernel, one block an SM. Without its communication it is the split kernel's GEMMs.
 */
#ifndef MM_KERNELS_CUDA_FUSED_KERNEL_CUH
#define MM_KERNELS_CUDA_FUSED_KERNEL_CUH

#include "dispatch/sums.h"
#include "kernels/cuda/fused/roles.cuh"
#include "kernels/cuda/ptx/dependents.cuh"

enum {
    FIRST_LOADER_WARP = MATH_WARPS,
    SCHEDULER_WARP = FIRST_LOADER_WARP + LOADER_THREADS / MM_LANES,
    REPORTER_WARP,
    SENDER_WARP,
    PLANNER_WARP,
    BLOCK_WARPS,
    BLOCK_THREADS = BLOCK_WARPS * MM_LANES,
};

struct no_communication {
    static constexpr bool EXISTS = false;
};

/* So that no register holds it, or what follows from it, through a main loop. */
MM_WORKER uint32_t warp_afresh(void)
{
    uint32_t thread;
    asm volatile("mov.u32 %0, %%tid.x;" : "=r"(thread));
    return uniform(thread / MM_LANES);
}

/*
 * The math warps, the sender and the planner share one copy of each step that sends. ptxas gives
 * such a step the fewest registers of any role that reaches it, until the next set_registers.
 */
template <class Loop, class Communication>
MM_WORKER void run_role(struct pipeline<Loop> *pipe, const struct mm_link *link,
                        const struct mm_work *work, const struct mm_weights *weights, uint32_t warp)
{
    if (warp >= SCHEDULER_WARP) {
        Loop::template set_registers<SERVICE_ROLE>();
        if (warp == SCHEDULER_WARP && cluster_place() == 0)
            return run_scheduler(pipe, link, work, weights);
        if (warp == REPORTER_WARP)
            return run_reporter(pipe, work);
        /* A pair's second scheduler is spare. A lone rank sends nothing, so it can go on to sum. */
        if (warp == SCHEDULER_WARP && !work->shape.sums_early)
            return;
    } else if (warp >= FIRST_LOADER_WARP) {
        Loop::template set_registers<LOADER_ROLE>();
        return run_loader(pipe, work, warp - FIRST_LOADER_WARP);
    }
    if constexpr (Communication::EXISTS) {
        if (warp < MATH_WARPS)
            Communication::announce(link, work, warp);
        if (warp == PLANNER_WARP)
            Communication::plan(link, work);
        else
            Communication::dispatch(link, work, warp);
    }
    if (warp_afresh() < MATH_WARPS) {
        Loop::template set_registers<MATH_ROLE>();
        run_math(pipe, work, warp_afresh());
    }
    if constexpr (Communication::EXISTS) {
        Communication::combine(link, work, warp_afresh());
        if (warp_afresh() < MATH_WARPS) {
            Loop::template set_registers<SUMMING_ROLE>();
            Communication::sum(link, work, MM_SUM_TERMS);
        } else {
            Communication::sum(link, work, Loop::SCALED ? 2 : 4);
        }
    }
}

template <class Loop, class Communication>
static __global__ void __launch_bounds__(BLOCK_THREADS, 1)
    moe_layer(const __grid_constant__ struct mm_link link,
              const __grid_constant__ struct mm_work work,
              const __grid_constant__ struct mm_weights weights)
{
    extern __shared__ __align__(1024) char shared_memory[];
    struct pipeline<Loop> *pipe = (struct pipeline<Loop> *)shared_memory;
    const uint32_t warp = uniform(threadIdx.x / MM_LANES);
    if (threadIdx.x == 0)
        pipeline_init(pipe);
    __syncthreads();
    sync_with_partner();
    if (!link.leaves) /* else the kernel before is the software NIC's, which follows the router */
        await_previous_kernel();
    run_role<Loop, Communication>(pipe, &link, &work, &weights, warp);
    sync_with_partner();
}

#endif
