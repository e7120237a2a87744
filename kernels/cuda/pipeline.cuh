/*
 * What the warps of a block share. The including main loop defines TILE_ROWS, STAGES and
 * VALUE_BYTES, which is 1 for FP8.
 */
#ifndef MM_KERNELS_CUDA_PIPELINE_CUH
#define MM_KERNELS_CUDA_PIPELINE_CUH

#include "dispatch/schedule.h"
#include "kernels/cuda/blocks.h"
#include "kernels/cuda/cluster.cuh"

enum {
    WARPGROUP_THREADS = 128,
    MATH_WARPS = 8,
    LOADER_THREADS = WARPGROUP_THREADS,
    ORDERS = 4,
    ACCUMULATORS = TILE_ROWS / 2, /* of a thread, for 64 lines of weights */
    SCALED = VALUE_BYTES == 1,
    SCALED_ROWS = SCALED ? MM_ROUND_UP(TILE_ROWS, MM_LANES) : 1,
};

/* A block's share of a job, with its addresses worked out. One of no steps ends the block's work.
 */
struct order {
    alignas(16) uint32_t reads[TILE_ROWS];
    uint32_t writes[TILE_ROWS];  /* MM_NO_ROW past the last row */
    uint32_t peaks[SCALED_ROWS]; /* of each row's activations, as bits; they start at zero */
    struct mm_job job;
    struct mm_operands operands;
    const char *weights;
    const struct mm_block_scales *weight_scales;
    uint32_t steps;
};

struct stage {
    alignas(1024) char weights[MM_BLOCK_BYTES];
    char tokens[TILE_ROWS * MM_LINE_BYTES];
};

struct scales {
    struct mm_block_scales weights;
    float tokens[SCALED_ROWS]; /* by scale_place */
};

struct pipeline {
    struct stage stages[STAGES];
    struct scales scales[2][STAGES]; /* by lap, so that they outlive their stage's release */
    struct order orders[ORDERS];
    uint64_t stage_full[STAGES], stage_empty[STAGES];
    uint64_t order_ready[ORDERS], order_computed[ORDERS], order_free[ORDERS];
    uint64_t nearly_loaded;
};

/* Puts the four tokens that a math thread has of every sixteen side by side. */
MM_WORKER uint32_t scale_place(uint32_t row)
{
    return row / 16 * 16 + row / 2 % 4 * 4 + row / 8 % 2 * 2 + row % 2;
}

/* A pair's loaders fill each other's stages, so both hear of it. */
MM_WORKER void release_stage(struct pipeline *pipe, struct ring_place place)
{
    barrier_arrive_in_blocks(&pipe->stage_empty[place.slot], cluster_blocks());
}

#endif
