/* The shape and routing rule of one MoE layer. */
#ifndef MM_DISPATCH_MODEL_H
#define MM_DISPATCH_MODEL_H

#include "base/error.h"

MM_BEGIN_C

enum {
    MM_SIZE_UNIT = 16, /* hidden and intermediate sizes are multiples of this */
    MM_MAX_SIZE = 1 << 17,
    MM_MAX_EXPERTS = 4096,
    MM_MAX_TOP_K = 32,
    MM_MAX_GROUPS = 32,
    MM_MAX_RANKS = 4096,
    MM_MAX_RANK_TOKENS = 1 << 20,
};

enum mm_scoring { MM_SCORING_SOFTMAX, MM_SCORING_SIGMOID };

/*
 * Experts are chosen by score + bias, lowest index first among equals, from the `top_groups` best
 * of `groups` equal groups. A chosen expert's weight is its score without the bias, divided by the
 * sum over the chosen if `normalize`, times `routed_scale`.
 */
struct mm_model {
    int hidden;
    int intermediate;
    int experts;
    int top_k;
    int shared_intermediate; /* 0 without a shared expert */
    enum mm_scoring scoring;
    int groups; /* 1 without groups */
    int top_groups;
    int group_score_experts; /* a group scores the sum of its best 1 or 2 experts */
    float routed_scale;
    bool normalize;
    bool shared_gate; /* the shared expert's output is scaled by sigmoid(gate . token) */
    bool fp8_tokens;  /* routed experts get their tokens through FP8, wherever they are */
    bool fp8_experts; /* all experts multiply in FP8; implies fp8_tokens */
};

/* MM_BAD_INPUT, in words, unless least <= value <= most. */
enum mm_status mm_check_range(const char *name, int value, int least, int most);

/* MM_BAD_INPUT for a model that is inconsistent or past a limit. */
enum mm_status mm_model_validate(const struct mm_model *model);

MM_END_C

#endif
