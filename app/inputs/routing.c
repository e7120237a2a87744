#include "app/inputs/routing.h"

#include "app/inputs/generate.h"
#include "app/inputs/routing_file.h"
#include "app/inputs/text.h"
#include "base/parallel.h"

#include <math.h>
#include <stdlib.h>
#include <strings.h>
#include <unistd.h>

enum { MAX_ZIPF_EXPONENT = 16, QUICK_TRIES = 4, TOKENS_A_PIECE = 2048 };

struct mm_routing {
    bool given;
    int experts, top_k;
    uint64_t seed;
    char description[PATH_MAX + 128];
    struct mm_routing_file file;
    double odds[MM_MAX_EXPERTS];    /* of each expert at each turn, among those not yet chosen */
    double running[MM_MAX_EXPERTS]; /* the sums of the odds so far */
};

static bool parse_parameter(const char *name, double *parameter)
{
    const char *colon = strchr(name, ':');
    char *end;
    if (!colon)
        return false;
    *parameter = strtod(colon + 1, &end);
    return end != colon + 1 && *end == '\0';
}

static enum mm_status set_zipf(struct mm_routing *routing, const char *name)
{
    double exponent;
    if (!parse_parameter(name, &exponent) || !(exponent >= 0 && exponent <= MAX_ZIPF_EXPONENT))
        return mm_fail(MM_BAD_INPUT,
                       "the routing \"%.100s\" needs an exponent from 0 to %d, as in zipf:1.2",
                       name, MAX_ZIPF_EXPONENT);
    for (int expert = 0; expert < routing->experts; expert++)
        routing->odds[expert] = pow(expert + 1, -exponent);
    return MM_OK;
}

static void set_even(struct mm_routing *routing, int experts)
{
    for (int expert = 0; expert < experts; expert++)
        routing->odds[expert] = 1;
}

static enum mm_status set_hot(struct mm_routing *routing, const char *name)
{
    double parameter;
    int hot;
    if (!parse_parameter(name, &parameter) ||
        !mm_whole_number(parameter, routing->top_k, routing->experts, &hot))
        return mm_fail(MM_BAD_INPUT,
                       "the routing \"%.100s\" needs a count from top-k to the number of experts; "
                       "use hot:%d to hot:%d",
                       name, routing->top_k, routing->experts);
    set_even(routing, hot);
    return MM_OK;
}

/*
 * A token takes an expert only once, so odds equal to the load would flatten it. With these, an
 * expert's chance of being among a token's choices comes close to its share of the load.
 */
static void turn_load_into_odds(struct mm_routing *routing)
{
    double total = 0;
    for (int expert = 0; expert < routing->experts; expert++)
        total += routing->odds[expert];
    for (int expert = 0; expert < routing->experts; expert++) {
        const double share = routing->odds[expert] / total;
        routing->odds[expert] =
            routing->top_k == 1 ? share : -log1p(-fmin(share * routing->top_k, 0.999));
    }
}

static void describe_file(struct mm_routing *routing)
{
    const struct mm_routing_file *file = &routing->file;
    char layer[32] = "", choices[48] = "";
    if (file->layer != MM_NO_LAYER)
        snprintf(layer, sizeof layer, " of layer %d", file->layer);
    if (!file->has_load && file->widest < file->top_k)
        snprintf(choices, sizeof choices, ", using %d of %d choices", file->widest, file->top_k);
    snprintf(routing->description, sizeof routing->description, "%s (%s%s%s%s)", file->path,
             file->has_load ? "expert load" : "tokens", layer, choices,
             file->has_load || file->has_weights ? "" : ", equal weights");
}

static enum mm_status set_file(struct mm_routing *routing, const char *path, int layer)
{
    if (access(path, F_OK) != 0)
        return mm_fail(
            MM_BAD_INPUT,
            "the routing \"%.200s\" is no file; use model, uniform, zipf:S, hot:N or the "
            "path of a file",
            path);
    routing->file = (struct mm_routing_file){path, routing->experts, routing->top_k, layer,
                                             .load = routing->odds};
    MM_TRY(mm_routing_file_read(&routing->file));
    if (routing->file.has_load)
        turn_load_into_odds(routing);
    describe_file(routing);
    return MM_OK;
}

static bool is_kind(const char *name, const char *kind)
{
    return strcspn(name, ":") == strlen(kind) && strncasecmp(name, kind, strlen(kind)) == 0;
}

static enum mm_status set_routing(struct mm_routing *routing, const char *name, int layer)
{
    snprintf(routing->description, sizeof routing->description, "%s", name);
    routing->given = strcasecmp(name, "model") != 0;
    if (strcasecmp(name, "uniform") == 0)
        set_even(routing, routing->experts);
    else if (is_kind(name, "zipf"))
        MM_TRY(set_zipf(routing, name));
    else if (is_kind(name, "hot"))
        MM_TRY(set_hot(routing, name));
    else if (routing->given)
        MM_TRY(set_file(routing, name, layer));
    double sum = 0;
    for (int expert = 0; expert < routing->experts; expert++)
        routing->running[expert] = sum += routing->odds[expert];
    return MM_OK;
}

enum mm_status mm_routing_open(const char *name, const struct mm_model *model, int layer,
                               uint64_t seed, struct mm_routing **routing)
{
    *routing = NULL;
    MM_TRY(mm_model_validate(model));
    struct mm_routing *opened = calloc(1, sizeof *opened);
    if (!opened)
        return mm_no_memory_for("the routing");
    opened->experts = model->experts;
    opened->top_k = model->top_k;
    opened->seed = seed;
    const enum mm_status status = set_routing(opened, name, layer);
    if (status == MM_OK)
        *routing = opened;
    else
        mm_routing_close(opened);
    return status;
}

void mm_routing_close(struct mm_routing *routing)
{
    if (!routing)
        return;
    free(routing->file.token_experts);
    free(routing->file.token_weights);
    free(routing);
}

bool mm_routing_is_given(const struct mm_routing *routing)
{
    return routing->given;
}

uint64_t mm_routing_tokens(const struct mm_routing *routing)
{
    return routing->file.tokens;
}

const char *mm_routing_description(const struct mm_routing *routing)
{
    return routing->description;
}

/* From 0, and below 1. */
static double next_fraction(uint64_t *state)
{
    *state = mm_hash(*state, 0);
    return (double)(*state >> 11) * 0x1p-53;
}

static int draw_from_all(const struct mm_routing *routing, uint64_t *state)
{
    const double point = next_fraction(state) * routing->running[routing->experts - 1];
    int low = 0, high = routing->experts - 1;
    while (low < high) {
        const int middle = (low + high) / 2;
        if (routing->running[middle] > point)
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

/* -1 if no expert with any load is left. */
static int draw_expert(const struct mm_routing *routing, const bool *taken, uint64_t *state)
{
    for (int attempt = 0; attempt < QUICK_TRIES; attempt++) {
        const int expert = draw_from_all(routing, state);
        if (!taken[expert] && routing->odds[expert] > 0)
            return expert;
    }
    double left = 0;
    for (int expert = 0; expert < routing->experts; expert++)
        left += taken[expert] ? 0 : routing->odds[expert];
    double point = next_fraction(state) * left;
    int found = -1;
    for (int expert = 0; expert < routing->experts && point >= 0; expert++)
        if (!taken[expert] && routing->odds[expert] > 0) {
            found = expert;
            point -= routing->odds[expert];
        }
    return found;
}

struct draw {
    const struct mm_routing *routing;
    uint64_t key, first;
    int32_t *experts;
    float *weights;
};

static void draw_tokens(void *context, size_t begin, size_t end)
{
    const struct draw *draw = context;
    const size_t top_k = (size_t)draw->routing->top_k;
    bool taken[MM_MAX_EXPERTS] = {false};
    for (size_t token = begin; token < end; token++) {
        int32_t *experts = &draw->experts[token * top_k];
        float *weights = &draw->weights[token * top_k], total = 0;
        uint64_t state = mm_hash(draw->key, draw->first + token);
        for (size_t choice = 0; choice < top_k; choice++) {
            experts[choice] = draw_expert(draw->routing, taken, &state);
            /* No weight is so small that losing its expert could pass the check. */
            weights[choice] = experts[choice] < 0 ? 0 : (float)(0.5 + next_fraction(&state));
            total += weights[choice];
            if (experts[choice] >= 0)
                taken[experts[choice]] = true;
        }
        for (size_t choice = 0; choice < top_k && experts[choice] >= 0; choice++) {
            weights[choice] /= total;
            taken[experts[choice]] = false;
        }
    }
}

void mm_routing_fill(const struct mm_routing *routing, uint64_t draw, uint64_t first,
                     uint64_t count, int32_t *experts, float *weights)
{
    const struct mm_routing_file *file = &routing->file;
    const uint64_t top_k = (uint64_t)routing->top_k;
    if (file->tokens == 0) {
        struct draw job = {routing, mm_random_key(routing->seed, MM_FOR_ROUTING, draw), first,
                           experts, weights};
        mm_parallel_for(count, TOKENS_A_PIECE, draw_tokens, &job);
    } else if (count > 0) {
        assert(first + count <= file->tokens);
        memcpy(experts, &file->token_experts[first * top_k], count * top_k * sizeof *experts);
        memcpy(weights, &file->token_weights[first * top_k], count * top_k * sizeof *weights);
    }
}
