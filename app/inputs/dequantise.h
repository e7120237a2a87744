/* Weights that a checkpoint keeps in FP8, with a scale for each square block of a matrix. */
#ifndef MM_APP_INPUTS_DEQUANTISE_H
#define MM_APP_INPUTS_DEQUANTISE_H

#include "app/inputs/checkpoint.h"

/*
 * As mm_tensor_read_bf16, for a matrix or a stack of them. Values in FP8 are multiplied by their
 * scales, which are the checkpoint's tensor of the same name and "_scale_inv".
 */
enum mm_status mm_dequantise(struct mm_checkpoint *checkpoint, const struct mm_tensor *tensor,
                             uint64_t first, uint64_t count, mm_bf16 *values);

#endif
