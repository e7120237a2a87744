/* What Hopper adds to the pipeline: weights by TMA, and registers moved to the warps that multiply.
 */
#ifndef MM_KERNELS_CUDA_HOPPER_CUH
#define MM_KERNELS_CUDA_HOPPER_CUH

#include "kernels/cuda/pipeline.cuh"

enum { MATH_REGISTERS = 192, LOADER_REGISTERS = 48, SERVICE_REGISTERS = 80 };
static_assert((2 * MATH_REGISTERS + LOADER_REGISTERS + SERVICE_REGISTERS) * WARPGROUP_THREADS <=
                  65536,
              "the four warpgroups share one SM's registers");

template <int REGISTERS> MM_WORKER void set_registers(void)
{
    if constexpr (REGISTERS > 128)
        asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(REGISTERS));
    else
        asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(REGISTERS));
}

/* Orders earlier ordinary accesses to shared memory before those of TMA and the tensor cores. */
MM_WORKER void fence_async_proxy(void)
{
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

/* Weights that only this job reads should not push the tokens out of L2. */
MM_WORKER void load_weights(struct stage *stage, uint64_t *full, const char *from, bool reused,
                            uint32_t loader)
{
    if (loader != 0)
        return;
    uint64_t policy;
    if (reused)
        asm("createpolicy.fractional.L2::evict_normal.b64 %0;" : "=l"(policy));
    else
        asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy));
    asm volatile("mbarrier.expect_tx.shared.b64 [%2], %3;\n"
                 "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint "
                 "[%0], [%1], %3, [%2], %4;" ::"r"(shared_address(stage->weights)),
                 "l"(from), "r"(shared_address(full)), "n"((int)MM_BLOCK_BYTES), "l"(policy)
                 : "memory");
}

#endif
