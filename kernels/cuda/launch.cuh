/* The host's side of a main loop, which names itself in MM_EXPERT_OPS and MM_MAIN_LOOP. */
#ifndef MM_KERNELS_CUDA_LAUNCH_CUH
#define MM_KERNELS_CUDA_LAUNCH_CUH

#include "base/cuda_check.h"
#include "kernels/cuda/fused.cuh"
#include "transport/launch.h"

static const void *kernel_for(const struct mm_engine *engine, bool fused)
{
    const enum mm_link_kind kind = mm_transport_link(engine->transport)->kind;
    if (!fused)
        return (const void *)moe_layer<MM_LINK_P2P, false>;
    if (kind == MM_LINK_GDA)
        return (const void *)moe_layer<MM_LINK_GDA, true>;
    if (kind == MM_LINK_PROXY)
        return (const void *)moe_layer<MM_LINK_PROXY, true>;
    return (const void *)moe_layer<MM_LINK_P2P, true>;
}

static enum mm_status open_experts(struct mm_engine *engine)
{
    int limit;
    MM_TRY_CUDA(cudaDeviceGetAttribute(&limit, cudaDevAttrMaxSharedMemoryPerBlockOptin,
                                       engine->device.ordinal));
    if ((size_t)limit < sizeof(struct pipeline))
        return mm_fail(MM_UNAVAILABLE,
                       "this kernel needs %zu bytes of shared memory a block and the GPU has %d; "
                       "use the cublas kernel",
                       sizeof(struct pipeline), limit);
    for (int fused = 0; fused < 2; fused++)
        MM_TRY_CUDA(cudaFuncSetAttribute(kernel_for(engine, fused),
                                         cudaFuncAttributeMaxDynamicSharedMemorySize,
                                         sizeof(struct pipeline)));
    return MM_OK;
}

static enum mm_status launch_layer(struct mm_engine *engine, const struct mm_weights *weights,
                                   bool fused, mm_stream stream)
{
    void *arguments[] = {(void *)mm_transport_link(engine->transport), &engine->work,
                         (void *)weights};
    const struct mm_launch launch = {kernel_for(engine, fused), engine->blocks, BLOCK_THREADS,
                                     sizeof(struct pipeline), arguments};
    return fused ? mm_transport_launch(engine->transport, &launch, stream)
                 : mm_launch_kernel(&launch, stream, false);
}

static enum mm_status compute(struct mm_engine *engine, const struct mm_weights *weights,
                              mm_stream stream)
{
    return launch_layer(engine, weights, false, stream);
}

static enum mm_status run_fused(struct mm_engine *engine, const struct mm_weights *weights,
                                mm_stream stream)
{
    return launch_layer(engine, weights, true, stream);
}

const struct mm_expert_ops MM_EXPERT_OPS = {
    .name = MM_MAIN_LOOP,
    .tiling = {TILE_ROWS, {MM_UP_FEATURES, MM_DOWN_FEATURES}, 1, false},
    .uses_host = false,
    .matrix_bytes = mm_blocks_bytes,
    .store = mm_blocks_store,
    .open = open_experts,
    .close = NULL,
    .compute = compute,
    .run_fused = run_fused,
};

#endif
