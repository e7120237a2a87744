/* Rows as the float32 that OpenBLAS takes. */
#ifndef MM_KERNELS_CPU_FLOATS_H
#define MM_KERNELS_CPU_FLOATS_H

#include "base/bf16.h"

#include <cblas.h>

static inline void mm_widen(float *to, const mm_bf16 *from, size_t count)
{
    for (size_t index = 0; index < count; index++)
        to[index] = mm_bf16_to_float(from[index]);
}

/* out (rows x features) = in (rows x depth) times the transpose of matrix (features x depth). */
static inline void mm_project(float *out, const float *in, const float *matrix, uint32_t rows,
                              uint32_t features, uint32_t depth)
{
    cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasTrans, (int)rows, (int)features, (int)depth, 1,
                in, (int)depth, matrix, (int)depth, 0, out, (int)features);
}

#endif
