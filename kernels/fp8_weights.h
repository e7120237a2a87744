/* Weights go to FP8 in square groups, on the host. */
#ifndef MM_KERNELS_FP8_WEIGHTS_H
#define MM_KERNELS_FP8_WEIGHTS_H

#include "base/fp8.h"

struct mm_matrix {
    const mm_bf16 *values;
    size_t features, depth;
};

/* Of the group whose corner is at feature `top` and depth `left`. */
static inline float mm_weight_group_peak(struct mm_matrix matrix, size_t top, size_t left)
{
    const size_t bottom = MM_MIN(top + MM_FP8_GROUP, matrix.features);
    const size_t right = MM_MIN(left + MM_FP8_GROUP, matrix.depth);
    uint32_t largest = 0;
    for (size_t row = top; row < bottom; row++)
        for (size_t at = row * matrix.depth + left; at < row * matrix.depth + right; at++)
            largest = MM_MAX(largest, mm_size_bits(mm_bf16_to_float(matrix.values[at])));
    return mm_fp8_peak(largest);
}

#endif
