#include "micro/workers.h"

#include "micro/micro.h"

template <enum mm_method METHOD>
static __global__ void __launch_bounds__(MM_MICRO_MOST_THREADS, 2)
    trial_workers(const __grid_constant__ struct mm_link link,
                  const __grid_constant__ struct mm_trial trial)
{
    mm_trial_work(METHOD, &link, &trial, blockIdx.x, threadIdx.x,
                  gridDim.x * blockDim.x / MM_LANES);
}

template <int METHOD = 0> static const void *kernel_of(enum mm_method method)
{
    if constexpr (METHOD + 1 < MM_METHODS)
        if (method != METHOD)
            return kernel_of<METHOD + 1>(method);
    return (const void *)trial_workers<(enum mm_method)METHOD>;
}

const void *mm_trial_kernel(enum mm_method method)
{
    return kernel_of(method);
}
