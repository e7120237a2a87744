/*
 * From FP8 accumulators to rows in memory. Four neighbouring threads hold two tokens. A warpgroup
 * has 64 rows and both HALVES of the features or, if the tile has no more rows, one half.
 */
#ifndef MM_KERNELS_CUDA_LOOPS_EPILOGUE_FP8_CUH
#define MM_KERNELS_CUDA_LOOPS_EPILOGUE_FP8_CUH

#include "base/fp8.h"
#include "kernels/biases.cuh"
#include "kernels/cuda/fused/pipeline.cuh"
#include "kernels/expert_function.h"

static_assert((int)MM_UP_FEATURES == (int)MM_FP8_GROUP, "an up job makes one group");

struct fp8_epilogue {
    static constexpr uint32_t TILE_ROWS = 128, ROW_UNIT = 64, VALUE_BYTES = 1;
    static constexpr uint32_t ACCUMULATORS = TILE_ROWS / 2, RUN_ACCUMULATORS = ACCUMULATORS / 2;
    static constexpr unsigned WEIGHTS = 1U << MM_FORMAT_FP8;
    static constexpr bool SCALED = true, WIDENS = false;

    template <uint32_t HALVES> MM_WORKER uint32_t warp_first_row(uint32_t warp)
    {
        return warp % (4 * HALVES) * 16;
    }

    template <uint32_t HALVES> MM_WORKER uint32_t warp_first_half(uint32_t warp)
    {
        return HALVES == 2 ? 0 : warp / 4;
    }

    /* The accumulator of a token's `index`-th feature among the thread's. */
    MM_WORKER uint32_t accumulator_of(uint32_t token, uint32_t index)
    {
        return index / 2 * 4 + token * 2 + index % 2;
    }

    /* Over the token's four threads. */
    MM_WORKER uint32_t largest_of_token(uint32_t largest)
    {
        largest = max(largest, __shfl_xor_sync(MM_ALL_LANES, largest, 1));
        return max(largest, __shfl_xor_sync(MM_ALL_LANES, largest, 2));
    }

    /* A token's features from the `index`-th on, as FP8. */
    MM_WORKER uint32_t narrow_four(const float *values, uint32_t index, float gain)
    {
        const float *four = &values[accumulator_of(0, index)];
        return mm_fp8_pair(four[0] * gain, four[1] * gain) |
               mm_fp8_pair(four[4] * gain, four[5] * gain) << 16;
    }

    /* A thread's part of a tile of `rows`. Its second token lies 8 rows below its first. */
    struct part {
        uint32_t row, first_half, halves;
    };

    MM_WORKER struct part part_of(uint32_t rows, uint32_t warp)
    {
        const uint32_t line = mm_lane() / 4;
        if (rows > ROW_UNIT)
            return {warp_first_row<2>(warp) + line, warp_first_half<2>(warp), 2};
        return {warp_first_row<1>(warp) + line, warp_first_half<1>(warp), 1};
    }

    template <class Loop>
    MM_WORKER void adjust_gated(const struct order<Loop> *order, const struct mm_ffn *ffn,
                                uint32_t rows, uint32_t warp, float sums[2][ACCUMULATORS])
    {
        const struct part part = part_of(rows, warp);
        const struct mm_gating gating = ffn->gating;
        float weights[2] = {1, 1};
        MM_UNROLL
        for (uint32_t token = 0; token < 2; token++)
            if (ffn->weighs_gate)
                weights[token] = order->gate_weights[part.row + token * 8];
        MM_UNROLL
        for (uint32_t taken = 0; taken < 2; taken++) {
            if (taken == part.halves)
                break;
            const uint32_t feature =
                mm_fp8_feature(MM_UP, part.first_half + taken, mm_lane() % 4, 0);
            const struct bias_run<16> of_gate = biases_at<16>(&order->biases[feature]);
            const struct bias_run<16> of_up =
                biases_at<16>(&order->biases[MM_UP_FEATURES + feature]);
            MM_UNROLL
            for (uint32_t value = 0; value < 2 * 16; value++) {
                const uint32_t token = value % 2, index = value / 2;
                float *gate = &sums[taken][accumulator_of(token, index)];
                *gate = mm_adjust_gate(gating, *gate, weights[token], of_gate.of[index]);
                gate[RUN_ACCUMULATORS] =
                    mm_adjust_up(gating, gate[RUN_ACCUMULATORS], of_up.of[index]);
            }
        }
    }

    template <class Loop>
    MM_WORKER void add_biases(const struct order<Loop> *order, uint32_t rows, uint32_t warp,
                              float sums[2][ACCUMULATORS])
    {
        const struct part part = part_of(rows, warp);
        MM_UNROLL
        for (uint32_t run = 0; run < 2 * 4; run++) {
            const uint32_t taken = run / 4, first = run % 4 * 8;
            if (taken == part.halves)
                break;
            const uint32_t feature =
                mm_fp8_feature(MM_DOWN, part.first_half + taken, mm_lane() % 4, first);
            const struct bias_run<8> bias = biases_at<8>(&order->biases[feature]);
            MM_UNROLL
            for (uint32_t value = 0; value < 2 * 8; value++)
                sums[taken][accumulator_of(value % 2, first + value / 2)] += bias.of[value / 2];
        }
    }

    /* With no gate, a token's four threads hold a whole group in each half. */
    template <class Loop>
    MM_WORKER void store_group(const struct order<Loop> *order, uint32_t row, uint32_t half,
                               const float *values)
    {
        uint32_t largest = 0;
        MM_UNROLL
        for (uint32_t index = 0; index < 32; index++)
            largest = max(largest, mm_size_bits(values[accumulator_of(0, index)]));
        const float peak = mm_fp8_peak(largest_of_token(largest));
        const float gain = __fdividef(MM_FP8_LARGEST, peak);
        char *out = order->operands.out + (uint64_t)row * order->operands.out_bytes;
        const uint32_t features = order->operands.features;
        MM_UNROLL
        for (uint32_t index = 0; index < 32; index += 8) {
            const uint32_t feature = order->job.column * MM_DOWN_FEATURES +
                                     mm_fp8_feature(MM_DOWN, half, mm_lane() % 4, index);
            if (row == MM_NO_ROW || feature >= features)
                continue;
            if (index == 0 && feature % MM_FP8_GROUP == 0)
                __stcg((float *)(out + features) + feature / MM_FP8_GROUP, mm_fp8_scale(peak));
            __stcg((uint2 *)(out + feature), make_uint2(narrow_four(values, index, gain),
                                                        narrow_four(values, index + 4, gain)));
        }
    }

    template <class Loop>
    MM_WORKER void store_ungated(const struct order<Loop> *order, uint32_t rows, uint32_t warp,
                                 const float sums[2][ACCUMULATORS])
    {
        const struct part part = part_of(rows, warp);
        MM_UNROLL
        for (uint32_t group = 0; group < 2 * 2; group++) {
            const uint32_t taken = group / 2, token = group % 2;
            if (taken == part.halves)
                break;
            store_group(order, order->writes[part.row + token * 8], part.first_half + taken,
                        &sums[taken][accumulator_of(token, 0)]);
        }
    }

    /* Leaves a token's activations in place of its gates, and gives their largest size in the warp.
     */
    template <uint32_t HALVES>
    MM_WORKER uint32_t activate(uint32_t token, float sums[2][ACCUMULATORS])
    {
        uint32_t largest = 0;
        MM_UNROLL
        for (uint32_t index = 0; index < 16 * HALVES; index++) {
            float *gate = &sums[index / 16][accumulator_of(token, index % 16)];
            *gate = mm_swiglu(*gate, gate[RUN_ACCUMULATORS]);
            largest = max(largest, mm_size_bits(*gate));
        }
        return largest_of_token(largest);
    }

    template <class Loop>
    MM_WORKER void share_peaks(struct order<Loop> *order, uint32_t warp, uint32_t largest[2])
    {
        const uint32_t mine = warp * 16 + mm_lane() / 4;
        if (mm_lane() % 4 == 0) {
            order->peaks[mine] = largest[0];
            order->peaks[mine + 8] = largest[1];
        }
        /* Orders each warp's peaks before their use by the one with the other half of its rows. */
        asm volatile("bar.sync %0, 64;" ::"r"(FIRST_PEAK_BARRIER + warp % 4) : "memory");
        largest[0] = max(largest[0], order->peaks[mine ^ ROW_UNIT]);
        largest[1] = max(largest[1], order->peaks[(mine ^ ROW_UNIT) + 8]);
    }

    template <class Loop>
    MM_WORKER void store_activations(const struct order<Loop> *order, char *out, uint32_t half,
                                     float peak, const float *values)
    {
        const uint32_t features = order->operands.features, column = order->job.column;
        const uint32_t feature =
            column * MM_UP_FEATURES + mm_fp8_feature(MM_UP, half, mm_lane() % 4, 0);
        const float gain = __fdividef(MM_FP8_LARGEST, peak);
        uint32_t words[4];
        MM_UNROLL
        for (uint32_t word = 0; word < 4; word++)
            words[word] = narrow_four(values, 4 * word, gain);
        if (feature % MM_UP_FEATURES == 0)
            __stcg((float *)(out + features) + column, mm_fp8_scale(peak));
        if (feature < features)
            __stcg((uint4 *)(out + feature), make_uint4(words[0], words[1], words[2], words[3]));
    }

    template <class Loop>
    MM_WORKER void store_results(const struct order<Loop> *order, char *out, uint32_t half,
                                 const float *values)
    {
        const uint32_t features = order->operands.features,
                       first = order->job.column * MM_DOWN_FEATURES;
        MM_UNROLL
        for (uint32_t index = 0; index < 32; index += 8) {
            const uint32_t feature = first + mm_fp8_feature(MM_DOWN, half, mm_lane() % 4, index);
            const float *eight = &values[accumulator_of(0, index)];
            if (feature < features)
                __stcg((uint4 *)((mm_bf16 *)out + feature),
                       make_uint4(
                           mm_bf16_pair(eight[0], eight[1]), mm_bf16_pair(eight[4], eight[5]),
                           mm_bf16_pair(eight[8], eight[9]), mm_bf16_pair(eight[12], eight[13])));
        }
    }

    template <enum mm_projection PROJECTION, uint32_t HALVES, class Loop>
    MM_WORKER void store_halves(struct order<Loop> *order, uint32_t warp,
                                float sums[2][ACCUMULATORS])
    {
        const uint32_t first_row = warp_first_row<HALVES>(warp);
        uint32_t largest[2];
        if (first_row >= order->job.rows)
            return;
        MM_UNROLL
        for (uint32_t token = 0; PROJECTION == MM_UP && token < 2; token++)
            largest[token] = activate<HALVES>(token, sums);
        if (PROJECTION == MM_UP && HALVES == 1)
            share_peaks(order, warp, largest);
        MM_UNROLL
        for (uint32_t token = 0; token < 2; token++) {
            const uint32_t row = order->writes[first_row + token * 8 + mm_lane() / 4];
            char *out = order->operands.out + (uint64_t)row * order->operands.out_bytes;
            if (row == MM_NO_ROW)
                continue;
            MM_UNROLL
            for (uint32_t taken = 0; taken < HALVES; taken++) {
                const uint32_t half = warp_first_half<HALVES>(warp) + taken;
                const float *values = &sums[taken][accumulator_of(token, 0)];
                if (PROJECTION == MM_UP)
                    store_activations(order, out, half, mm_fp8_peak(largest[token]), values);
                else
                    store_results(order, out, half, values);
            }
        }
    }

    template <enum mm_projection PROJECTION, class Loop>
    MM_WORKER void store_tile(struct order<Loop> *order, uint32_t rows, uint32_t warp,
                              float sums[2][ACCUMULATORS])
    {
        if (rows > ROW_UNIT)
            store_halves<PROJECTION, 2>(order, warp, sums);
        else
            store_halves<PROJECTION, 1>(order, warp, sums);
    }
};

#endif
