/* What the warps of a block share. The including main loop defines TILE_ROWS and STAGES. */
#ifndef MM_KERNELS_CUDA_PIPELINE_CUH
#define MM_KERNELS_CUDA_PIPELINE_CUH

#include "dispatch/schedule.h"
#include "kernels/cuda/blocks.h"
#include "kernels/cuda/ptx.cuh"

enum {
    WARPGROUP_THREADS = 128,
    MATH_WARPS = 8,
    LOADER_THREADS = WARPGROUP_THREADS,
    ORDERS = 4,
    ACCUMULATORS = TILE_ROWS / 2, /* of a thread, for 64 lines of weights */
};

/* A job, with its addresses worked out. One of no rows ends the block's work. */
struct order {
    alignas(16) uint32_t reads[TILE_ROWS];
    uint32_t writes[TILE_ROWS]; /* MM_NO_ROW from the last row to the next multiple of 8 */
    struct mm_job job;
    struct mm_operands operands;
    const char *weights;
    uint32_t steps;
};

struct stage {
    alignas(1024) char weights[MM_BLOCK_BYTES];
    char tokens[TILE_ROWS * MM_LINE_BYTES];
};

struct pipeline {
    struct stage stages[STAGES];
    struct order orders[ORDERS];
    uint64_t stage_full[STAGES], stage_empty[STAGES];
    uint64_t order_ready[ORDERS], order_computed[ORDERS], order_free[ORDERS];
    uint64_t nearly_loaded;
};

#endif
