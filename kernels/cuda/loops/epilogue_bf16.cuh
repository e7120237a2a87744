/* From accumulators to rows in memory. A thread holds a few neighbouring features of many tokens.
 */
#ifndef MM_KERNELS_CUDA_LOOPS_EPILOGUE_BF16_CUH
#define MM_KERNELS_CUDA_LOOPS_EPILOGUE_BF16_CUH

#include "kernels/biases.cuh"
#include "kernels/cuda/fused/pipeline.cuh"
#include "kernels/expert_function.h"

template <uint32_t ROWS> struct bf16_epilogue {
    static constexpr uint32_t TILE_ROWS = ROWS, ACCUMULATORS = ROWS / 2, ROW_UNIT = 8,
                              VALUE_BYTES = 2;
    static constexpr unsigned WEIGHTS = 1U << MM_FORMAT_BF16;
    static constexpr bool SCALED = false, WIDENS = false;
    /* A branch for each eight rows would leave a warp waiting on every load and activation. */
    static constexpr uint32_t UNBRANCHED_ROWS = 32;

    /* Of each eight rows, a thread has four accumulators: two features of two tokens. */
    template <class Loop>
    MM_WORKER void adjust_gated(const struct order<Loop> *order, const struct mm_ffn *ffn,
                                uint32_t rows, uint32_t warp, float sums[2][ACCUMULATORS])
    {
        const uint32_t feature = mm_thread_feature(MM_UP, warp, mm_lane() / 4);
        const struct bias_run<2> of_gate = biases_at<2>(&order->biases[feature]);
        const struct bias_run<2> of_up = biases_at<2>(&order->biases[MM_UP_FEATURES + feature]);
        const struct mm_gating gating = ffn->gating;
        const bool weighs = ffn->weighs_gate;
        MM_UNROLL
        for (uint32_t first = 0; first < TILE_ROWS; first += 8) {
            if (first >= rows)
                break;
            const float2 weights =
                weighs ? *(const float2 *)&order->gate_weights[first + mm_lane() % 4 * 2]
                       : make_float2(1, 1);
            MM_UNROLL
            for (uint32_t corner = 0; corner < 4; corner++) {
                const uint32_t at = first / 2 + corner;
                sums[0][at] =
                    mm_adjust_gate(gating, sums[0][at], corner % 2 ? weights.y : weights.x,
                                   of_gate.of[corner / 2]);
                sums[1][at] = mm_adjust_up(gating, sums[1][at], of_up.of[corner / 2]);
            }
        }
    }

    template <class Loop>
    MM_WORKER void add_biases(const struct order<Loop> *order, uint32_t rows, uint32_t warp,
                              float sums[2][ACCUMULATORS])
    {
        const uint32_t feature = mm_thread_feature(MM_DOWN, warp, mm_lane() / 4);
        const struct bias_run<4> bias = biases_at<4>(&order->biases[feature]);
        MM_UNROLL
        for (uint32_t first = 0; first < TILE_ROWS; first += 8) {
            if (first >= rows)
                break;
            MM_UNROLL
            for (uint32_t index = 0; index < 8; index++)
                sums[index / 4][first / 2 + index % 4] += bias.of[index / 2];
        }
    }

    template <enum mm_projection PROJECTION, class Loop>
    MM_WORKER void store_tile(const struct order<Loop> *order, uint32_t rows, uint32_t warp,
                              float sums[2][ACCUMULATORS])
    {
        const uint32_t feature =
            order->job.column * (PROJECTION == MM_UP ? MM_UP_FEATURES : MM_DOWN_FEATURES) +
            mm_thread_feature(PROJECTION, warp, mm_lane() / 4);
        if (feature >= order->operands.features)
            return;
        char *out = order->operands.out + feature * sizeof(mm_bf16);
        const uint32_t row_bytes = order->operands.out_bytes;
        MM_UNROLL
        for (uint32_t first = 0; first < TILE_ROWS; first += 8) {
            if (first % UNBRANCHED_ROWS == 0 && first >= rows)
                break;
            const uint2 pair = *(const uint2 *)&order->writes[first + mm_lane() % 4 * 2];
            MM_UNROLL
            for (uint32_t token = 0; token < 2; token++) {
                const uint32_t row = token ? pair.y : pair.x, at = first / 2 + token;
                char *to = out + (uint64_t)row * row_bytes;
                if (PROJECTION == MM_UP)
                    store_if(row != MM_NO_ROW, to,
                             mm_bf16_pair(mm_swiglu(sums[0][at], sums[1][at]),
                                          mm_swiglu(sums[0][at + 2], sums[1][at + 2])));
                else
                    store_if(row != MM_NO_ROW, to, mm_bf16_pair(sums[0][at], sums[0][at + 2]),
                             mm_bf16_pair(sums[1][at], sums[1][at + 2]));
            }
        }
    }
};

#endif
