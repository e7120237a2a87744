#include "kernels/reference/router.h"

#include <float.h>
#include <math.h>
#include <string.h>

/* How far float32 sums in another order may move a logit, relative to the token's largest. */
#define LOGIT_SLACK 1e-4

/* What experts and groups are ranked by, and how far off a right layer may have it. */
struct key {
    double value;
    double slack;
};

struct ranking {
    double scores[MM_MAX_EXPERTS];
    struct key experts[MM_MAX_EXPERTS];
    struct key groups[MM_MAX_GROUPS];
    int group_size;
};

static bool clearly_above(struct key key, struct key other)
{
    return key.value - key.slack > other.value + other.slack;
}

/* The first of the largest keys that are not excluded, or -1. */
static int best_key(const struct key *keys, int count, const bool *excluded)
{
    int best = -1;
    for (int index = 0; index < count; index++)
        if (!excluded[index] && (best < 0 || keys[index].value > keys[best].value))
            best = index;
    return best;
}

static void rank_experts(const struct mm_model *model, const float *logits, const float *bias,
                         struct ranking *ranking)
{
    double largest = -INFINITY, magnitude = 1, total = 0;
    for (int expert = 0; expert < model->experts; expert++) {
        largest = fmax(largest, logits[expert]);
        magnitude = fmax(magnitude, fabsf(logits[expert]));
    }
    for (int expert = 0; expert < model->experts; expert++)
        total += exp(logits[expert] - largest);
    for (int expert = 0; expert < model->experts; expert++) {
        const double logit = logits[expert];
        const bool softmax = model->scoring == MM_SCORING_SOFTMAX;
        const double score = softmax ? exp(logit - largest) / total : 1 / (1 + exp(-logit));
        const double slope = softmax ? score : score * (1 - score);
        const double rounding = 4 * FLT_EPSILON * (score + fabsf(bias[expert])) + FLT_MIN;
        ranking->scores[expert] = score;
        ranking->experts[expert] =
            (struct key){score + bias[expert], slope * magnitude * LOGIT_SLACK + rounding};
    }
}

static void rank_groups(const struct mm_model *model, struct ranking *ranking)
{
    const int size = ranking->group_size = model->experts / model->groups;
    bool counted[MM_MAX_EXPERTS] = {false};
    if (model->groups == 1)
        return;
    for (int first = 0; first < model->experts; first += size)
        for (int turn = 0; turn < model->group_score_experts; turn++) {
            const int expert = first + best_key(&ranking->experts[first], size, &counted[first]);
            counted[expert] = true;
            ranking->groups[first / size].value += ranking->experts[expert].value;
            ranking->groups[first / size].slack += ranking->experts[expert].slack;
        }
}

static void choose(const struct mm_model *model, const struct ranking *ranking, int32_t *experts)
{
    bool open[MM_MAX_GROUPS] = {false};
    for (int turn = 0; turn < model->top_groups; turn++)
        open[best_key(ranking->groups, model->groups, open)] = true;
    bool excluded[MM_MAX_EXPERTS];
    for (int expert = 0; expert < model->experts; expert++)
        excluded[expert] = !open[expert / ranking->group_size];
    for (int turn = 0; turn < model->top_k; turn++) {
        experts[turn] = best_key(ranking->experts, model->experts, excluded);
        excluded[experts[turn]] = true;
    }
}

/* Whether `open` can be filled up, from groups that are not `barred`, to a right set of groups. */
static bool groups_are_plausible(const struct mm_model *model, const struct ranking *ranking,
                                 bool *open, bool *barred)
{
    int count = 0;
    for (int group = 0; group < model->groups; group++) {
        if (open[group] && barred[group])
            return false;
        count += open[group];
        barred[group] |= open[group];
    }
    for (; count < model->top_groups; count++) {
        const int group = best_key(ranking->groups, model->groups, barred);
        if (group < 0)
            return false;
        open[group] = barred[group] = true;
    }
    for (int in = 0; in < model->groups; in++)
        for (int out = 0; out < model->groups; out++)
            if (open[in] && !open[out] && clearly_above(ranking->groups[out], ranking->groups[in]))
                return false;
    return count == model->top_groups;
}

static bool is_plausible(const struct mm_model *model, const struct ranking *ranking,
                         const int32_t *claimed)
{
    bool chosen[MM_MAX_EXPERTS] = {false}, open[MM_MAX_GROUPS] = {false};
    for (int turn = 0; turn < model->top_k; turn++) {
        const int32_t expert = claimed[turn];
        if (expert < 0 || expert >= model->experts || chosen[expert])
            return false;
        chosen[expert] = open[expert / ranking->group_size] = true;
    }
    /* A group cannot have been open if one of its experts would have displaced a chosen one. */
    bool barred[MM_MAX_GROUPS] = {false};
    for (int expert = 0; expert < model->experts; expert++)
        for (int turn = 0; turn < model->top_k && !chosen[expert]; turn++)
            if (clearly_above(ranking->experts[expert], ranking->experts[claimed[turn]]))
                barred[expert / ranking->group_size] = true;
    return groups_are_plausible(model, ranking, open, barred);
}

bool mm_reference_route(const struct mm_model *model, const float *logits, const float *bias,
                        const int32_t *claimed, int32_t *experts, float *weights)
{
    struct ranking ranking = {0};
    rank_experts(model, logits, bias, &ranking);
    rank_groups(model, &ranking);
    const bool accepted = claimed && is_plausible(model, &ranking, claimed);
    if (accepted)
        memcpy(experts, claimed, (size_t)model->top_k * sizeof *experts);
    else
        choose(model, &ranking, experts);

    double total = 1e-20; /* the models' own guard against a zero sum */
    for (int turn = 0; turn < model->top_k; turn++)
        total += ranking.scores[experts[turn]];
    const double scale = model->routed_scale / (model->normalize ? total : 1);
    for (int turn = 0; turn < model->top_k; turn++)
        weights[turn] = (float)(ranking.scores[experts[turn]] * scale);
    return accepted || !claimed;
}
