/*
 * Hopper's main loop for MXFP4 and NVFP4 weights. As in bfloat16 they are the multiply's 64-row
 * side, which may come from registers. A thread widens its part of a block there, and then
 * multiplies it while it widens the next.
 */
#ifndef MM_KERNELS_CUDA_LOOPS_WGMMA_FP4_CUH
#define MM_KERNELS_CUDA_LOOPS_WGMMA_FP4_CUH

#include "kernels/cuda/loops/epilogue_bf16.cuh"
#include "kernels/cuda/loops/hopper.cuh"

struct wgmma_fp4 : hopper_loop<192, 48, 80>, bf16_epilogue<96> {
    /* A block is so quickly done that a step of one would go mostly on barriers and addresses. */
    static constexpr uint32_t STAGES = 5, STEP_BLOCKS = MM_FP4_STEP_BLOCKS;
    static constexpr uint32_t PAIRS_FROM_ROWS = 0, SHORT_PAIRS_FROM_ROWS = 0;
    static constexpr unsigned WEIGHTS = 1U << MM_FORMAT_MXFP4 | 1U << MM_FORMAT_NVFP4;
    static constexpr bool WIDENS = true;
    static_assert(MM_FP4_THREADS == MATH_WARPS * MM_LANES, "a block has a share for each");

    /* A thread's part of a block as operand A. */
    struct fragments {
        uint32_t of[MM_FP4_SLICES][2][4]; /* [slice][run] */
    };

    MM_WORKER void widen(const struct mm_fp4_share *share, struct mm_fp4_form form,
                         struct fragments *fragments)
    {
        MM_UNROLL
        for (uint32_t index = 0; index < 2 * MM_FP4_SLICES; index++) {
            mm_fp4_widen(share, form, index / 2, index % 2, fragments->of[index / 2][index % 2]);
            wgmma_settle_fragment(fragments->of[index / 2][index % 2]);
        }
    }

    template <int WIDTH>
    MM_WORKER void start_block(const struct fragments *fragments, uint32_t tokens,
                               float sums[2][ACCUMULATORS])
    {
        wgmma_begin();
        MM_UNROLL
        for (uint32_t index = 0; index < 2 * MM_FP4_SLICES; index++)
            wgmma_from_registers<WIDTH>(sums[index % 2], fragments->of[index / 2][index % 2],
                                        tokens + index / 2 * 2);
        wgmma_commit();
    }

    /* A wait for all but the newest multiply frees the other set of fragments. */
    template <int WIDTH>
    MM_WORKER void multiply_width(struct pipeline<wgmma_fp4> *pipe, struct ring_place *place,
                                  uint32_t steps, struct mm_fp4_form form,
                                  float sums[2][ACCUMULATORS])
    {
        static_assert(STEP_BLOCKS == 2, "the loop is written out for two");
        const uint32_t block_bytes = MM_FP4_CODE_BYTES + MM_FP4_SCALE_BYTES + form.odd_scales;
        MM_UNROLL
        for (uint32_t at = 0; at < WIDTH / 2; at++)
            sums[0][at] = sums[1][at] = 0;
        wgmma_settle<WIDTH / 2>(sums[0]);
        wgmma_settle<WIDTH / 2>(sums[1]);
        await_stage(pipe, *place);
        struct mm_fp4_share share =
            mm_fp4_load(pipe->stages[place->slot].weights, form, threadIdx.x);
        struct fragments even, odd;
        widen(&share, form, &even);
        share = mm_fp4_load(pipe->stages[place->slot].weights + block_bytes, form, threadIdx.x);
        start_block<WIDTH>(&even, wgmma_descriptor(pipe->stages[place->slot].tokens[0]), sums);
        MM_NO_UNROLL
        for (;;) {
            const struct ring_place here = *place;
            ring_advance(place, STAGES);
            const struct stage<wgmma_fp4> *next = &pipe->stages[place->slot];
            widen(&share, form, &odd);
            start_block<WIDTH>(&odd, wgmma_descriptor(pipe->stages[here.slot].tokens[1]), sums);
            if (--steps == 0) {
                wgmma_wait<0>();
                release_stage(pipe, here);
                break;
            }
            await_stage(pipe, *place);
            share = mm_fp4_load(next->weights, form, threadIdx.x);
            wgmma_wait<1>();
            widen(&share, form, &even);
            share = mm_fp4_load(next->weights + block_bytes, form, threadIdx.x);
            start_block<WIDTH>(&even, wgmma_descriptor(next->tokens[0]), sums);
            wgmma_wait<1>();
            release_stage(pipe, here);
        }
        wgmma_settle<WIDTH / 2>(sums[0]);
        wgmma_settle<WIDTH / 2>(sums[1]);
    }

    MM_WORKER void multiply(struct pipeline<wgmma_fp4> *pipe, struct ring_place *place,
                            const struct order<wgmma_fp4> *order, uint32_t rows,
                            enum mm_format format, float sums[2][ACCUMULATORS])
    {
        const struct mm_fp4_form form = mm_fp4_form_of(format);
        const uint32_t steps = uniform(order->steps);
        const float2 factors = __ldg((const float2 *)order->weight_scales->of_run);
        /* Each width is a copy of the widening, so there are few. */
        // clang-format off
#define MM_UP_TO(width) \
    if (rows <= (width)) multiply_width<width>(pipe, place, steps, form, sums); else
        MM_UP_TO(8) MM_UP_TO(16) MM_UP_TO(32) MM_UP_TO(40) MM_UP_TO(48) MM_UP_TO(64)
        multiply_width<TILE_ROWS>(pipe, place, steps, form, sums);
#undef MM_UP_TO
        // clang-format on
        MM_UNROLL
        for (uint32_t first = 0; first < TILE_ROWS; first += 8) {
            if (first >= rows)
                break;
            MM_UNROLL
            for (uint32_t index = 0; index < 8; index++)
                sums[index / 4][first / 2 + index % 4] *= index / 4 ? factors.y : factors.x;
        }
    }
};

#endif
