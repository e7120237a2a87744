/* The host's side of a main loop, which names itself in MM_EXPERT_OPS and MM_MAIN_LOOP. */
#ifndef MM_KERNELS_CUDA_LAUNCH_CUH
#define MM_KERNELS_CUDA_LAUNCH_CUH

#include "base/cuda_check.h"
#include "kernels/cuda/fused.cuh"
#include "transport/launch.h"

enum { MOST_GPCS = 8 };

static const void *kernel_for(const struct mm_engine *engine)
{
    const enum mm_link_kind kind = mm_transport_link(engine->transport)->kind;
    if (!engine->fused)
        return (const void *)moe_layer<MM_LINK_P2P, false>;
    if (kind == MM_LINK_GDA)
        return (const void *)moe_layer<MM_LINK_GDA, true>;
    if (kind == MM_LINK_PROXY)
        return (const void *)moe_layer<MM_LINK_PROXY, true>;
    return (const void *)moe_layer<MM_LINK_P2P, true>;
}

/*
 * Two blocks that share a tile read its weights from L2 once, which pays when an expert has rows
 * for both. A software NIC's block may take one SM of any pair, and all pairs must still fit.
 */
static enum mm_status choose_pairs(struct mm_engine *engine)
{
    struct mm_work *work = &engine->work;
    const struct mm_transport_place place = mm_transport_place(engine->transport);
    /* Other ranks' split kernels may leave this one no two SMs in the same part of the GPU. */
    const bool finds_room = engine->fused || place.gpu_ranks == 1 || engine->blocks > MOST_GPCS;
    int paired_blocks = 0;
    if (PAIRS_FROM_ROWS > 0 && finds_room && work->expected_rows > PAIRS_FROM_ROWS &&
        work->comm_blocks % 2 == 0) {
        const struct mm_launch launch = {kernel_for(engine),      2,    BLOCK_THREADS,
                                         sizeof(struct pipeline), NULL, true};
        int pairs;
        MM_TRY(mm_launch_most_pairs(&launch, &pairs));
        paired_blocks = 2 * MM_MIN(engine->blocks / 2, pairs / place.gpu_ranks - place.nic_sms);
    }
    const bool pays =
        32 * paired_blocks >= 31 * engine->blocks && paired_blocks > (int)work->comm_blocks;
    if (pays)
        engine->blocks = paired_blocks;
    mm_layout_share_jobs(work, TILE_ROWS, engine->blocks, pays ? 2 : 1);
    return MM_OK;
}

static enum mm_status note_use(struct mm_engine *engine)
{
    struct cudaFuncAttributes attributes;
    MM_TRY_CUDA(cudaFuncGetAttributes(&attributes, kernel_for(engine)));
    engine->use.registers = attributes.numRegs;
    engine->use.spill_bytes = (int)attributes.localSizeBytes;
    return MM_CUDA(cudaOccupancyMaxActiveBlocksPerMultiprocessor(
        &engine->use.blocks_per_sm, kernel_for(engine), BLOCK_THREADS, sizeof(struct pipeline)));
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
    MM_TRY_CUDA(cudaFuncSetAttribute(
        kernel_for(engine), cudaFuncAttributeMaxDynamicSharedMemorySize, sizeof(struct pipeline)));
    MM_TRY(note_use(engine));
    return choose_pairs(engine);
}

static enum mm_status launch_layer(struct mm_engine *engine, const struct mm_weights *weights,
                                   mm_stream stream)
{
    void *arguments[] = {(void *)mm_transport_link(engine->transport), &engine->work,
                         (void *)weights};
    const struct mm_launch launch = {kernel_for(engine), engine->blocks,
                                     BLOCK_THREADS,      sizeof(struct pipeline),
                                     arguments,          engine->work.job_blocks == 2};
    return engine->fused ? mm_transport_launch(engine->transport, &launch, stream)
                         : mm_launch_kernel(&launch, stream, false);
}

static uint64_t matrix_bytes(enum mm_projection projection, int hidden, int intermediate)
{
    return mm_blocks_bytes(projection, hidden, intermediate, SCALED);
}

const struct mm_expert_ops MM_EXPERT_OPS = {
    .name = MM_MAIN_LOOP,
    .tiling = {TILE_ROWS, ROW_UNIT, {MM_UP_FEATURES, MM_DOWN_FEATURES}, 1, false},
    .uses_host = false,
    .matrix_bytes = matrix_bytes,
    .store = mm_blocks_store,
    .open = open_experts,
    .close = NULL,
    .compute = launch_layer,
    .run_fused = launch_layer,
};

#endif
