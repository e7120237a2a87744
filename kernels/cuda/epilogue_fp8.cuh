/* SwiGLU, then FP8. An up job's 128 features are one group, so its eight warps share each peak. */
#ifndef MM_KERNELS_CUDA_EPILOGUE_FP8_CUH
#define MM_KERNELS_CUDA_EPILOGUE_FP8_CUH

#include "kernels/cuda/pipeline.cuh"

static_assert((int)MM_UP_FEATURES == (int)MM_FP8_GROUP, "an up job makes one group");

/* Eight lanes hold eight values each; the n-th of them gets the largest of their n-th values. */
MM_WORKER uint32_t largest_across_features(uint32_t values[8])
{
    MM_UNROLL
    for (uint32_t kept = 4; kept > 0; kept /= 2) {
        const bool upper = mm_lane() & 4 * kept;
        MM_UNROLL
        for (uint32_t index = 0; index < 4; index++) {
            if (index >= kept)
                continue;
            const uint32_t low = values[index], high = values[index + kept];
            values[index] = max(upper ? high : low,
                                __shfl_xor_sync(MM_ALL_LANES, upper ? low : high, 4 * kept));
        }
    }
    return values[0];
}

/* Leaves the activations of rows `first` to `first` + 32 in sums[0]. */
MM_WORKER void activate_rows(struct order *order, uint32_t first, float sums[2][ACCUMULATORS])
{
    uint32_t sizes[8] = {};
    MM_UNROLL
    for (uint32_t index = 0; index < 8; index++) {
        const uint32_t at = first / 2 + index / 2 * 4 + index % 2;
        if (at >= ACCUMULATORS)
            break;
        sums[0][at] = swiglu(sums[0][at], sums[1][at]);
        sums[0][at + 2] = swiglu(sums[0][at + 2], sums[1][at + 2]);
        sizes[index] = max(mm_size_bits(sums[0][at]), mm_size_bits(sums[0][at + 2]));
    }
    const uint32_t index = mm_lane() / 4;
    atomicMax(&order->peaks[first + index / 2 * 8 + mm_lane() % 4 * 2 + index % 2],
              largest_across_features(sizes));
}

/* From two features of two tokens to four features of one. */
MM_WORKER uint32_t transpose_pairs(uint32_t pairs)
{
    asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(pairs));
    return pairs;
}

MM_WORKER void store_quantized_rows(const struct order *order, uint32_t first, uint32_t warp,
                                    const float values[ACCUMULATORS])
{
    const struct mm_operands operands = order->operands;
    const uint32_t column = order->job.column, quad = mm_lane() % 4;
    const uint32_t feature = column * MM_UP_FEATURES + mm_thread_feature(MM_UP, warp, 2 * quad);
    const float peak = mm_fp8_peak(order->peaks[first + mm_lane()]);
    const float gain = __fdividef(MM_FP8_LARGEST, peak);
    if (warp == first / MM_LANES && first + mm_lane() < order->job.rows)
        __stcg((float *)(operands.out + operands.features +
                         (uint64_t)order->writes[first + mm_lane()] * operands.out_bytes) +
                   column,
               mm_fp8_scale(peak));
    MM_UNROLL
    for (uint32_t eight = 0; eight < MM_LANES && first + eight < TILE_ROWS; eight += 8) {
        const float *four = &values[(first + eight) / 2];
        const float even = __shfl_sync(MM_ALL_LANES, gain, eight + 2 * quad);
        const float odd = __shfl_sync(MM_ALL_LANES, gain, eight + 2 * quad + 1);
        const uint32_t bytes = transpose_pairs(mm_fp8_pair(four[0] * even, four[2] * even) |
                                               mm_fp8_pair(four[1] * odd, four[3] * odd) << 16);
        const uint32_t row = order->writes[first + eight + mm_lane() / 4];
        if (row != MM_NO_ROW && feature < operands.features)
            __stcg((uint32_t *)(operands.out + (uint64_t)row * operands.out_bytes + feature),
                   bytes);
    }
}

MM_WORKER void store_quantized_tile(struct order *order, uint32_t rows, uint32_t warp,
                                    float sums[2][ACCUMULATORS])
{
    MM_UNROLL
    for (uint32_t first = 0; first < TILE_ROWS; first += MM_LANES)
        if (first < rows)
            activate_rows(order, first, sums);
    /* Orders every math warp's peaks before their use. */
    asm volatile("bar.sync 1, %0;" ::"n"(MATH_WARPS * MM_LANES) : "memory");
    MM_UNROLL
    for (uint32_t first = 0; first < TILE_ROWS; first += MM_LANES)
        if (first < rows)
            store_quantized_rows(order, first, warp, sums[0]);
}

#endif
