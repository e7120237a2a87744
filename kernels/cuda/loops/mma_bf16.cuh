/*
 * The main loop for every GPU from sm_80: mma.sync on the same blocks, into the same accumulator
 * layout. Its sizes fit an A100's shared memory, and 128 registers for every warp.
 */
#ifndef MM_KERNELS_CUDA_LOOPS_MMA_BF16_CUH
#define MM_KERNELS_CUDA_LOOPS_MMA_BF16_CUH

#include "kernels/cuda/loops/epilogue_bf16.cuh"
#include "kernels/cuda/loops/weight_loaders.cuh"

#include <limits.h>

struct mma_loop : bf16_epilogue<80> {
    static constexpr const char *NAME = "mma";
    static constexpr int LEAST_CAPABILITY = 80, MOST_CAPABILITY = INT_MAX;
    static constexpr uint32_t STEP_BLOCKS = 1;
    static constexpr uint32_t PAIRS_FROM_ROWS = 0, SHORT_PAIRS_FROM_ROWS = 0;

    template <enum role> MM_WORKER void set_registers(void)
    {
    }

    /* The loads of one slice run ahead of another's multiplies. Those of more would spill. */
    template <uint32_t WIDTH>
    MM_WORKER void multiply_stage(uint32_t weights_at, uint32_t tokens_at,
                                  float sums[2][ACCUMULATORS])
    {
#pragma unroll 2
        for (uint32_t slice = 0; slice < 4; slice++) {
            const uint32_t along = 32 * slice; /* which the swizzle turns into an exclusive or */
            uint32_t weights[2][4];
            MM_UNROLL
            for (uint32_t run = 0; run < 2; run++)
                load_matrices(weights[run],
                              (weights_at ^ along) + run * MM_RUN_LINES * MM_LINE_BYTES);
            MM_UNROLL
            for (uint32_t first = 0; first < WIDTH; first += 16) {
                uint32_t tokens[4];
                load_matrices(tokens, (tokens_at ^ along) + first * MM_LINE_BYTES);
                MM_UNROLL
                for (uint32_t run = 0; run < 2; run++) {
                    mma_16x8x16(&sums[run][first / 2], weights[run], &tokens[0]);
                    mma_16x8x16(&sums[run][first / 2 + 4], weights[run], &tokens[2]);
                }
            }
        }
    }

    /* Gives `zero` back, as a value that no thread knows before all of a step's loads are in. */
    template <uint32_t WIDTH>
    MM_WORKER uint32_t after_loads(uint32_t zero, const float sums[2][ACCUMULATORS])
    {
        zero &= __float_as_uint(sums[1][0]);
        MM_UNROLL
        for (uint32_t first = 0; first < WIDTH; first += 16)
            zero &= __float_as_uint(sums[0][first / 2]);
        return zero;
    }

    template <uint32_t WIDTH, class Loop>
    MM_WORKER void multiply_width(struct pipeline<Loop> *pipe, struct ring_place *place,
                                  uint32_t steps, uint32_t warp, float sums[2][ACCUMULATORS])
    {
        const uint32_t lane = mm_lane();
        const uint32_t in_weights =
            mm_swizzled(warp / 4 * 128 + warp % 4 * 16 + lane % 16, lane / 16);
        const uint32_t in_tokens = mm_swizzled(lane / 16 * 8 + lane % 8, lane / 8 % 2);
        MM_NO_UNROLL
        for (uint32_t step = 0; step < steps; step++) {
            const struct stage<Loop> *stage = &pipe->stages[place->slot];
            barrier_wait(&pipe->stage_full[place->slot], place->lap);
            multiply_stage<WIDTH>(shared_address(stage->weights) + in_weights,
                                  shared_address(stage->tokens) + in_tokens, sums);
            /* Orders this warp's loads before TMA fills the stage again, which an arrival alone
               does not. */
            release_stage(pipe, {place->slot + after_loads<WIDTH>(steps >> 31, sums), place->lap});
            ring_advance(place, Loop::STAGES);
        }
    }

    template <class Loop>
    MM_WORKER void multiply(struct pipeline<Loop> *pipe, struct ring_place *place, uint32_t steps,
                            uint32_t rows, uint32_t warp, float sums[2][ACCUMULATORS])
    {
        MM_UNROLL
        for (uint32_t index = 0; index < ACCUMULATORS; index++)
            sums[0][index] = sums[1][index] = 0;
        if (rows <= 16)
            multiply_width<16>(pipe, place, steps, warp, sums);
        else if (rows <= 32)
            multiply_width<32>(pipe, place, steps, warp, sums);
        else if (rows <= 48)
            multiply_width<48>(pipe, place, steps, warp, sums);
        else if (rows <= 64)
            multiply_width<64>(pipe, place, steps, warp, sums);
        else
            multiply_width<TILE_ROWS>(pipe, place, steps, warp, sums);
    }
};

#if __CUDA_ARCH__ >= 900
typedef struct weights_by_tma<false> mma_weight_loader;
#else
typedef struct weights_by_threads mma_weight_loader;
#endif

struct mma_bf16 : mma_loop, mma_weight_loader {
    static constexpr uint32_t STAGES = 3;
};

#endif
