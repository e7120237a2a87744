/* Rows as the float32 that OpenBLAS takes. */
#ifndef MM_KERNELS_CPU_FLOATS_H
#define MM_KERNELS_CPU_FLOATS_H

#include "base/fp8.h"

#include <cblas.h>

static inline void mm_widen(float *to, const void *from, size_t count)
{
    for (size_t index = 0; index < count; index++)
        to[index] = mm_bf16_to_float(((const mm_bf16 *)from)[index]);
}

static inline void mm_narrow(void *to, const float *from, size_t count)
{
    for (size_t index = 0; index < count; index++)
        ((mm_bf16 *)to)[index] = mm_bf16_from_float(from[index]);
}

static inline void mm_widen_fp8(float *to, const void *row, size_t count)
{
    const mm_fp8 *values = row;
    const float *scales = (const float *)(values + count);
    for (size_t index = 0; index < count; index++)
        to[index] = mm_fp8_to_float(values[index]) * scales[index / MM_FP8_GROUP];
}

static inline void mm_narrow_fp8(void *row, const float *from, size_t count)
{
    mm_fp8 *values = row;
    float *scales = (float *)(values + count);
    for (size_t first = 0; first < count; first += MM_FP8_GROUP) {
        const size_t end = MM_MIN(first + MM_FP8_GROUP, count);
        uint32_t largest = 0;
        for (size_t index = first; index < end; index++)
            largest = MM_MAX(largest, mm_size_bits(from[index]));
        const float peak = mm_fp8_peak(largest);
        for (size_t index = first; index < end; index++)
            values[index] = mm_fp8_in_group(from[index], peak);
        scales[first / MM_FP8_GROUP] = mm_fp8_scale(peak);
    }
}

static inline void mm_round_to_fp8(float *values, size_t count, float peak)
{
    for (size_t index = 0; index < count; index++)
        values[index] = mm_fp8_to_float(mm_fp8_in_group(values[index], peak)) * mm_fp8_scale(peak);
}

/*
 * out (rows x features) = in (rows x depth) times the transpose of matrix (features x depth).
 * It goes row by row, as sgemm's sums depend on the number of rows and on a row's place among them.
 */
static inline void mm_project(float *out, const float *in, const float *matrix, size_t rows,
                              size_t features, size_t depth)
{
    enum { CACHED_FEATURES = 64 };
    for (size_t first = 0; first < features; first += CACHED_FEATURES)
        for (size_t row = 0; row < rows; row++)
            cblas_sgemv(CblasRowMajor, CblasNoTrans, (int)MM_MIN(features - first, CACHED_FEATURES),
                        (int)depth, 1, matrix + first * depth, (int)depth, in + row * depth, 1, 0,
                        out + row * features + first, 1);
}

#endif
