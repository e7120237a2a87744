#include "tests/transport/rig.h"

template <enum mm_link_kind KIND>
static __global__ void workers(const __grid_constant__ struct mm_link link,
                               const __grid_constant__ struct plan plan)
{
    const int worker = (blockIdx.x * blockDim.x + threadIdx.x) / MM_LANES;
    if (worker < plan.traffic.workers)
        run_worker(KIND, &link, &plan, worker);
}

const void *rig_kernel(enum mm_link_kind kind)
{
    if (kind == MM_LINK_COLLECTIVE)
        return (const void *)workers<MM_LINK_COLLECTIVE>;
    return kind == MM_LINK_GDA     ? (const void *)workers<MM_LINK_GDA>
           : kind == MM_LINK_PROXY ? (const void *)workers<MM_LINK_PROXY>
                                   : (const void *)workers<MM_LINK_P2P>;
}
