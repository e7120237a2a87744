/*
 * What the warps of a block share. The including main loop defines TILE_ROWS, the ROW_UNIT that a
 * tile's cost grows by, STAGES, and VALUE_BYTES, which is 1 for FP8.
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
    FIRST_PEAK_BARRIER = 1, /* __syncthreads has number 0 */
    FIRST_TURN_BARRIER = FIRST_PEAK_BARRIER + MATH_WARPS / 2,
    ACCUMULATORS = TILE_ROWS / 2, /* of a thread, for half of its weights */
    SCALED = VALUE_BYTES == 1,
    SCALED_ROWS = SCALED ? TILE_ROWS : 1,
};

/* A block's share of a job, with its addresses worked out. One of no steps ends the block's work.
 */
struct order {
    alignas(16) uint32_t reads[TILE_ROWS];
    uint32_t writes[TILE_ROWS];  /* MM_NO_ROW past the last row */
    uint32_t peaks[SCALED_ROWS]; /* that the two warpgroups of an FP8 tile tell each other */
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
    float tokens[SCALED_ROWS];
};

struct pipeline {
    struct stage stages[STAGES];
    struct scales scales[2][STAGES]; /* by lap, so that they outlive their stage's release */
    struct order orders[ORDERS];
    uint64_t stage_full[STAGES], stage_empty[STAGES];
    uint64_t order_ready[ORDERS], order_computed[ORDERS], order_free[ORDERS];
    uint64_t nearly_loaded;
};

/* The two math warpgroups can take turns, on named barriers of their own. */
MM_WORKER void take_turn(uint32_t warp)
{
    asm volatile("bar.sync %0, %1;" ::"r"(FIRST_TURN_BARRIER + warp / 4), "n"(MATH_WARPS * MM_LANES)
                 : "memory");
}

MM_WORKER void pass_turn(uint32_t warp)
{
    asm volatile("bar.arrive %0, %1;" ::"r"(FIRST_TURN_BARRIER + 1 - warp / 4),
                 "n"(MATH_WARPS * MM_LANES)
                 : "memory");
}

/* A pair's loaders fill each other's stages, so both hear of it. */
MM_WORKER void release_stage(struct pipeline *pipe, struct ring_place place)
{
    barrier_arrive_in_cluster(&pipe->stage_empty[place.slot]);
}

#endif
