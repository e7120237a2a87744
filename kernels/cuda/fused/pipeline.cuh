/*
 * What the warps of a block share. `Loop` is a main loop, a struct that gives:
 *
 *     TILE_ROWS, ROW_UNIT    the most rows of a block's tile, and the step that its cost grows by
 *     STAGES, VALUE_BYTES    of the ring, and of a value in it
 *     STEP_BLOCKS            the blocks of weights in a stage, each with a line of every row
 *     WEIGHTS, SCALED        a bit for each format that it takes, and whether stages have scales
 *     WIDENS                 whether its weights are 4-bit; `multiply` also gets their format
 *     PAIRS_FROM_ROWS        an expert's rows from which blocks run in pairs, or 0 for never
 *     SHORT_PAIRS_FROM_ROWS  the same where jobs have at most MM_SHORT_JOB_STEPS
 *     set_registers<ROLE>    what a warp does on taking its role
 *     load_weights           one stage's, with fence_async_proxy (loops/weight_loaders.cuh)
 *     multiply               one order's stages into two arrays of ACCUMULATORS
 *     adjust_gated           then, for any gated function but plain SwiGLU
 *     add_biases             or, for a down job or an up job with no gate
 *     store_tile             those arrays into rows
 *     store_ungated          the same for an up job with no gate, if SCALED
 */
#ifndef MM_KERNELS_CUDA_FUSED_PIPELINE_CUH
#define MM_KERNELS_CUDA_FUSED_PIPELINE_CUH

#include "dispatch/schedule.h"
#include "kernels/cuda/fused/fp4_blocks.h"
#include "kernels/cuda/ptx/cluster.cuh"

enum {
    WARPGROUP_THREADS = 128,
    MATH_WARPS = 8,
    LOADER_THREADS = WARPGROUP_THREADS,
    ORDERS = 4,
    SCALE_STEPS = 4, /* whose scales are loaded together, as 16 bytes of each row */
};

enum role { MATH_ROLE, LOADER_ROLE, SERVICE_ROLE, SUMMING_ROLE };

/* Named barriers, after the one of __syncthreads. */
enum { MATH_BARRIER = 1, FIRST_PEAK_BARRIER };

/* A block's share of a job, with its addresses worked out. One of no steps ends the block's work.
 */
template <class Loop> struct order {
    alignas(16) uint32_t reads[Loop::TILE_ROWS];
    uint32_t writes[Loop::TILE_ROWS]; /* MM_NO_ROW past the last row */
    uint32_t peaks[Loop::SCALED ? Loop::TILE_ROWS
                                : 1]; /* that the two warpgroups of an FP8 tile tell each other */
    alignas(8) float gate_weights[Loop::TILE_ROWS]; /* only if the job weighs its gate */
    alignas(16) float biases[MM_BLOCK_LINES]; /* only if it adjusts its sums; a gate's come first */
    struct mm_job job;
    struct mm_operands operands;
    const char *weights;
    const struct mm_block_scales *weight_scales;
    uint32_t steps;
    bool shares_weights; /* with the other block of a pair */
};

template <class Loop> struct stage {
    alignas(1024) char weights[Loop::STEP_BLOCKS *
                               (Loop::WIDENS ? (int)MM_FP4_MOST_BLOCK_BYTES : (int)MM_BLOCK_BYTES)];
    char tokens[Loop::STEP_BLOCKS][Loop::TILE_ROWS * MM_LINE_BYTES];
};

template <class Loop> struct scales {
    struct mm_block_scales weights[SCALE_STEPS];
    float tokens[Loop::SCALED ? Loop::TILE_ROWS : 1][SCALE_STEPS];
};

template <class Loop> struct pipeline {
    struct stage<Loop> stages[Loop::STAGES];
    /* At the place of their first step. The two laps let them outlive that stage's release. */
    struct scales<Loop> scales[2][Loop::SCALED ? Loop::STAGES : 1];
    struct order<Loop> orders[ORDERS];
    uint64_t stage_full[Loop::STAGES], stage_empty[Loop::STAGES];
    uint64_t order_ready[ORDERS], order_computed[ORDERS], order_free[ORDERS];
    uint64_t nearly_loaded[ORDERS];
};

/* Of one stage's weights. */
template <class Loop> MM_WORKER uint32_t step_bytes_of(const struct mm_work *work)
{
    return Loop::STEP_BLOCKS *
           (Loop::WIDENS ? mm_fp4_block_bytes(work->shape.formats.weights) : MM_BLOCK_BYTES);
}

/* A pair's loaders fill each other's stages, so both hear of it. */
template <class Loop>
MM_WORKER void release_stage(struct pipeline<Loop> *pipe, struct ring_place place)
{
    barrier_arrive_in_cluster(&pipe->stage_empty[place.slot]);
}

#endif
