/* What a layer must give, in plain float arithmetic. It shares no code with the layer. */
#ifndef MM_KERNELS_REFERENCE_REFERENCE_H
#define MM_KERNELS_REFERENCE_REFERENCE_H

#include "base/bf16.h"
#include "dispatch/model.h"

MM_BEGIN_C

/* The largest relative L2 error of a token that a layer may make: 0.01, or 0.03 with FP8. */
double mm_reference_tolerance(const struct mm_model *model);

enum { MM_SHARED_EXPERT = -1 };

/* Called on the caller's thread, at most once for each expert in a call. */
struct mm_reference_weights {
    void *context;
    /* Gate and up are intermediate x hidden, down the reverse. Also asked for MM_SHARED_EXPERT. */
    enum mm_status (*expert)(void *context, int expert, mm_bf16 *gate, mm_bf16 *up, mm_bf16 *down);
    /* Experts x hidden, experts, and hidden. The last two arrive zeroed and may be left so. */
    enum mm_status (*router)(void *context, mm_bf16 *router, float *bias, mm_bf16 *shared_gate);
};

/*
 * Any tokens, in any order. Fetching weights is the main cost, so put all payloads in one call.
 *
 *     experts and weights   given routing: -1 is skipped, and an expert named twice counts twice
 *     experts alone         the layer's own choice, which must be right or within a near-tie
 *     neither               the reference chooses, so a near-tie may fail a right layer
 */
struct mm_reference_tokens {
    size_t count;
    const mm_bf16 *input;   /* count x hidden */
    const int32_t *experts; /* count x top_k */
    const float *weights;   /* count x top_k */
};

struct mm_verdict {
    double max_error;   /* infinite for NaN, a wrong choice of experts, or a zero that is not */
    size_t worst_token; /* an index into the tokens of the call */
    size_t judged;      /* tokens whose input is finite; the others have no right answer */
};

/*
 * Fills `expected` (count x hidden). The row of a token whose experts were ill chosen is NaN.
 *
 *     fp8_tokens    routed experts see the token quantised, then rounded to bfloat16
 *     fp8_experts   all experts see the token, their weights and SwiGLU's result quantised
 *
 * The router and the shared gate always see the plain token.
 */
enum mm_status mm_reference_forward(const struct mm_model *model,
                                    const struct mm_reference_weights *weights,
                                    const struct mm_reference_tokens *tokens, float *expected);

/*
 * With FP8 experts, an activation near a rounding tie may rightly fall on either side, and in a
 * narrow expert one such step passes the tolerance. If a token's `output` row fails by that little,
 * this gives its `expected` row the output's side of each near-tie.
 */
enum mm_status mm_reference_settle_ties(const struct mm_model *model,
                                        const struct mm_reference_weights *weights,
                                        const struct mm_reference_tokens *tokens, size_t token,
                                        const mm_bf16 *output, float *expected);

/* Each token's relative L2 error goes to `errors`, unless that is NULL. */
struct mm_verdict mm_reference_compare(const struct mm_model *model,
                                       const struct mm_reference_tokens *tokens,
                                       const float *expected, const mm_bf16 *output,
                                       double *errors);

/* All three steps. MM_WRONG_RESULT, with the verdict filled, if a token's error passes `tolerance`.
 */
enum mm_status mm_reference_check(const struct mm_model *model,
                                  const struct mm_reference_weights *weights,
                                  const struct mm_reference_tokens *tokens, const mm_bf16 *output,
                                  double tolerance, struct mm_verdict *verdict);

MM_END_C

#endif
