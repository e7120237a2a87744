/* What Hopper's loops share: weights by TMA, and registers moved to the warps that multiply. */
#ifndef MM_KERNELS_CUDA_LOOPS_HOPPER_CUH
#define MM_KERNELS_CUDA_LOOPS_HOPPER_CUH

#include "kernels/cuda/loops/weight_loaders.cuh"
#include "kernels/cuda/ptx/wgmma.cuh"

template <int MATH_REGISTERS, int LOADER_REGISTERS, int SERVICE_REGISTERS>
struct hopper_loop : weights_by_tma<true> {
    static_assert((2 * MATH_REGISTERS + LOADER_REGISTERS + SERVICE_REGISTERS) * WARPGROUP_THREADS <=
                      65536,
                  "the four warpgroups share one SM's registers");

    static constexpr const char *NAME = "wgmma";
    static constexpr int LEAST_CAPABILITY = 90, MOST_CAPABILITY = 90;

    template <enum role ROLE> MM_WORKER void set_registers(void)
    {
        if constexpr (ROLE == MATH_ROLE) {
            asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(MATH_REGISTERS));
            /* A warpgroup must meet between one setmaxnreg and its next. */
            asm volatile("bar.sync %0, %1;" ::"n"(+MATH_BARRIER), "n"(+MATH_WARPS * MM_LANES));
        } else if constexpr (ROLE == SUMMING_ROLE)
            asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(MATH_REGISTERS));
        else
            asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(
                ROLE == LOADER_ROLE ? LOADER_REGISTERS : SERVICE_REGISTERS));
    }

    template <class Loop>
    MM_WORKER void await_stage(struct pipeline<Loop> *pipe, struct ring_place place)
    {
        barrier_wait(&pipe->stage_full[place.slot], place.lap);
        fence_async_proxy(); /* the loaders' token copies, before wgmma reads them */
    }
};

#endif
