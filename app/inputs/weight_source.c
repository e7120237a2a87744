#include "app/inputs/weight_source.h"

#include "app/inputs/generate.h"
#include "app/inputs/text.h"
#include "app/inputs/weight_files.h"

#include <math.h>
#include <stdlib.h>

/* Enough to change some choices, too little to unbalance the experts much. */
#define BIAS_DEVIATION 0.01F

struct mm_weight_source {
    struct mm_model model;
    uint64_t seed;
    struct mm_weight_files files; /* without a checkpoint when the weights are generated */
};

enum mm_status mm_weight_source_open(const struct mm_model_source *model, uint64_t seed,
                                     struct mm_weight_source **source)
{
    *source = calloc(1, sizeof **source);
    if (!*source)
        return mm_no_memory_for("the weights");
    (*source)->model = model->model;
    (*source)->seed = seed;
    const enum mm_status status =
        model->checkpoint[0] ? mm_weight_files_open(model, &(*source)->files) : MM_OK;
    if (status != MM_OK) {
        mm_weight_source_close(*source);
        *source = NULL;
    }
    return status;
}

void mm_weight_source_close(struct mm_weight_source *source)
{
    if (source)
        mm_checkpoint_close(source->files.checkpoint);
    free(source);
}

/* Scaled so that a product with values of order 1 is of order 1. */
static void generate(const struct mm_weight_source *source, enum mm_purpose purpose, int expert,
                     int rows, int columns, mm_bf16 *values)
{
    mm_generate_rows(mm_random_key(source->seed, purpose, (uint64_t)expert), 0, (uint64_t)rows,
                     columns, 1 / sqrtf((float)columns), values);
}

enum mm_status mm_weight_source_expert(struct mm_weight_source *source, int expert, mm_bf16 *gate,
                                       mm_bf16 *up, mm_bf16 *down)
{
    if (source->files.checkpoint)
        return mm_weight_files_expert(&source->files, expert, gate, up, down);
    const struct mm_model *model = &source->model;
    const int width = expert == MM_SHARED_EXPERT ? model->shared_intermediate : model->intermediate;
    generate(source, MM_FOR_GATE, expert, width, model->hidden, gate);
    generate(source, MM_FOR_UP, expert, width, model->hidden, up);
    generate(source, MM_FOR_DOWN, expert, model->hidden, width, down);
    return MM_OK;
}

enum mm_status mm_weight_source_router(struct mm_weight_source *source, mm_bf16 *router,
                                       float *bias, mm_bf16 *shared_gate)
{
    const struct mm_model *model = &source->model;
    memset(bias, 0, (size_t)model->experts * sizeof *bias);
    memset(shared_gate, 0, (size_t)model->hidden * sizeof *shared_gate);
    if (source->files.checkpoint)
        return mm_weight_files_router(&source->files, router, bias, shared_gate);
    generate(source, MM_FOR_ROUTER, 0, model->experts, model->hidden, router);
    if (model->shared_gate)
        generate(source, MM_FOR_SHARED_GATE, 0, 1, model->hidden, shared_gate);
    if (model->scoring == MM_SCORING_SIGMOID) {
        mm_bf16 narrow[MM_MAX_EXPERTS];
        mm_generate_rows(mm_random_key(source->seed, MM_FOR_BIAS, 0), 0, 1, model->experts,
                         BIAS_DEVIATION, narrow);
        for (int expert = 0; expert < model->experts; expert++)
            bias[expert] = mm_bf16_to_float(narrow[expert]);
    }
    return MM_OK;
}

static enum mm_status fetch_expert(void *source, int expert, mm_bf16 *gate, mm_bf16 *up,
                                   mm_bf16 *down)
{
    return mm_weight_source_expert(source, expert, gate, up, down);
}

static enum mm_status fetch_router(void *source, mm_bf16 *router, float *bias, mm_bf16 *shared_gate)
{
    return mm_weight_source_router(source, router, bias, shared_gate);
}

struct mm_reference_weights mm_weight_source_for_reference(struct mm_weight_source *source)
{
    return (struct mm_reference_weights){source, fetch_expert, fetch_router};
}
