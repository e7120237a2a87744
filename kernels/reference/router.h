/* The reference's routing of one token, from its logits. */
#ifndef MM_KERNELS_REFERENCE_ROUTER_H
#define MM_KERNELS_REFERENCE_ROUTER_H

#include "dispatch/model.h"

/*
 * Fills top_k experts and weights. The experts are `claimed`, unless that is NULL. False if the
 * claim is not a right choice for any logits within rounding error of these.
 */
bool mm_reference_route(const struct mm_model *model, const float *logits, const float *bias,
                        const int32_t *claimed, int32_t *experts, float *weights);

#endif
