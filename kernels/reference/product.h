/* The reference's matrix product. */
#ifndef MM_KERNELS_REFERENCE_PRODUCT_H
#define MM_KERNELS_REFERENCE_PRODUCT_H

#include "base/bf16.h"

enum { MM_REFERENCE_BLOCK = 16 };

/*
 * out (tokens x rows) = in (tokens x columns) times the transpose of matrix (rows x columns).
 * Rows and columns are multiples of MM_REFERENCE_BLOCK. `scales` is NULL, or what
 * mm_reference_quantise_blocks gave for this matrix.
 */
void mm_reference_product(const mm_bf16 *matrix, const float *scales, size_t rows, size_t columns,
                          const float *in, size_t tokens, float *out);

#endif
