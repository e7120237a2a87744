#include "kernels/reference/product.h"
#include "kernels/reference/quantise.h"
#include "kernels/reference/reference.h"
#include "kernels/reference/router.h"

#include <math.h>
#include <stdlib.h>

enum { BATCH = 256 }; /* tokens a product, which bounds the scratch memory */

#define WIDEST_E4M3_STEP 0.125

struct pass {
    const struct mm_model *model;
    const struct mm_reference_weights *source;
    const struct mm_reference_tokens *tokens;
    float *expected;
    const mm_bf16 *output; /* of a lone token whose near-ties are to be settled, or NULL */
    size_t hidden, top_k;
    size_t router_rows; /* the experts, then the shared gate, then padding */

    int32_t *experts;
    float *weights;
    float *shared_weights;

    mm_bf16 *gate, *up, *down;
    float *gate_scales, *up_scales, *down_scales; /* of fp8_experts */
    float *rows, *gated, *raised;                 /* BATCH rows each */
    size_t batched;
    size_t batch_token[BATCH];
    float batch_weight[BATCH];
};

static void widen_token(const struct pass *pass, size_t token, size_t row)
{
    for (size_t column = 0; column < pass->hidden; column++)
        pass->rows[row * pass->hidden + column] =
            mm_bf16_to_float(pass->tokens->input[token * pass->hidden + column]);
}

static void route_token(const struct pass *pass, size_t token, const float *logits,
                        const float *bias)
{
    if (pass->model->shared_gate)
        pass->shared_weights[token] = 1 / (1 + expf(-logits[pass->model->experts]));
    if (pass->tokens->weights)
        return;
    const size_t first = token * pass->top_k;
    const int32_t *claimed = pass->tokens->experts ? &pass->tokens->experts[first] : NULL;
    if (!mm_reference_route(pass->model, logits, bias, claimed, &pass->experts[first],
                            &pass->weights[first]))
        for (size_t column = 0; column < pass->hidden; column++)
            pass->expected[token * pass->hidden + column] = NAN;
}

static enum mm_status run_router(const struct pass *pass)
{
    mm_bf16 *router = pass->gate; /* still zero, and not needed until the first expert */
    float bias[MM_MAX_EXPERTS] = {0};
    MM_TRY(pass->source->router(pass->source->context, router, bias,
                                &router[pass->model->experts * pass->hidden]));
    for (size_t first = 0; first < pass->tokens->count; first += BATCH) {
        const size_t count = MM_MIN((size_t)BATCH, pass->tokens->count - first);
        for (size_t row = 0; row < count; row++)
            widen_token(pass, first + row, row);
        mm_reference_product(router, NULL, pass->router_rows, pass->hidden, pass->rows, count,
                             pass->gated);
        for (size_t row = 0; row < count; row++)
            route_token(pass, first + row, &pass->gated[row * pass->router_rows], bias);
    }
    return MM_OK;
}

static enum mm_status copy_given_routing(const struct pass *pass)
{
    for (size_t choice = 0; choice < pass->tokens->count * pass->top_k; choice++) {
        const int32_t expert = pass->experts[choice] = pass->tokens->experts[choice];
        pass->weights[choice] = pass->tokens->weights[choice];
        if (expert < -1 || expert >= pass->model->experts)
            return mm_fail(MM_BAD_INPUT, "token %zu names expert %d; use -1 to %d",
                           choice / pass->top_k, expert, pass->model->experts - 1);
    }
    return MM_OK;
}

static void quantise_tokens(const struct pass *pass, int expert)
{
    const struct mm_model *model = pass->model;
    if (!model->fp8_experts && (!model->fp8_tokens || expert == MM_SHARED_EXPERT))
        return;
    mm_reference_quantise_rows(pass->rows, pass->batched, pass->hidden);
    for (size_t index = 0; !model->fp8_experts && index < pass->batched * pass->hidden; index++)
        pass->rows[index] = mm_bf16_to_float(mm_bf16_from_float(pass->rows[index]));
}

static enum mm_status fetch_expert(const struct pass *pass, int expert, size_t width)
{
    MM_TRY(pass->source->expert(pass->source->context, expert, pass->gate, pass->up, pass->down));
    if (pass->model->fp8_experts) {
        mm_reference_quantise_blocks(pass->gate, width, pass->hidden, pass->gate_scales);
        mm_reference_quantise_blocks(pass->up, width, pass->hidden, pass->up_scales);
        mm_reference_quantise_blocks(pass->down, pass->hidden, width, pass->down_scales);
    }
    return MM_OK;
}

/* Moves the expected row to whichever side of each activation's near-tie the output is closer to.
 */
static void settle_ties(const struct pass *pass, size_t width)
{
    const size_t across = MM_CEIL_DIV(width, MM_REFERENCE_GROUP);
    float *steps = pass->raised, *move = pass->rows;
    mm_reference_near_ties(pass->gated, width, steps);
    for (size_t inner = 0; inner < width; inner++) {
        double gain = 0;
        for (size_t row = 0; steps[inner] != 0 && row < pass->hidden; row++) {
            move[row] =
                pass->batch_weight[0] * steps[inner] *
                mm_bf16_to_float(pass->down[row * width + inner]) *
                pass->down_scales[row / MM_REFERENCE_GROUP * across + inner / MM_REFERENCE_GROUP];
            gain += move[row] *
                    (2 * (mm_bf16_to_float(pass->output[row]) - pass->expected[row]) - move[row]);
        }
        for (size_t row = 0; gain > 0 && row < pass->hidden; row++)
            pass->expected[row] += move[row];
    }
}

static void run_batch(struct pass *pass, int expert, size_t width)
{
    const size_t hidden = pass->hidden, count = pass->batched;
    const bool fp8 = pass->model->fp8_experts;
    quantise_tokens(pass, expert);
    mm_reference_product(pass->gate, fp8 ? pass->gate_scales : NULL, width, hidden, pass->rows,
                         count, pass->gated);
    mm_reference_product(pass->up, fp8 ? pass->up_scales : NULL, width, hidden, pass->rows, count,
                         pass->raised);
    for (size_t index = 0; index < count * width; index++)
        pass->gated[index] *= pass->raised[index] / (1 + expf(-pass->gated[index]));
    pass->batched = 0;
    if (pass->output) {
        settle_ties(pass, width);
        return;
    }
    if (fp8)
        mm_reference_quantise_rows(pass->gated, count, width);
    mm_reference_product(pass->down, fp8 ? pass->down_scales : NULL, hidden, width, pass->gated,
                         count, pass->rows);
    for (size_t row = 0; row < count; row++) {
        float *sum = &pass->expected[pass->batch_token[row] * hidden];
        for (size_t column = 0; column < hidden; column++)
            sum[column] += pass->batch_weight[row] * pass->rows[row * hidden + column];
    }
}

static float weight_of(const struct pass *pass, size_t token, int expert)
{
    if (expert == MM_SHARED_EXPERT)
        return pass->model->shared_gate ? pass->shared_weights[token] : 1;
    float weight = 0;
    for (size_t choice = token * pass->top_k; choice < (token + 1) * pass->top_k; choice++)
        if (pass->experts[choice] == expert)
            weight += pass->weights[choice];
    return weight;
}

static enum mm_status run_expert(struct pass *pass, int expert, int width)
{
    bool fetched = false;
    for (size_t token = 0; token < pass->tokens->count; token++) {
        const float weight = weight_of(pass, token, expert);
        if (weight == 0)
            continue;
        if (!fetched)
            MM_TRY(fetch_expert(pass, expert, (size_t)width));
        fetched = true;
        widen_token(pass, token, pass->batched);
        pass->batch_token[pass->batched] = token;
        pass->batch_weight[pass->batched] = weight;
        if (++pass->batched == BATCH)
            run_batch(pass, expert, (size_t)width);
    }
    if (pass->batched > 0)
        run_batch(pass, expert, (size_t)width);
    return MM_OK;
}

static enum mm_status run_layer(struct pass *pass)
{
    const struct mm_model *model = pass->model;
    if (pass->tokens->weights)
        MM_TRY(copy_given_routing(pass));
    if (!pass->tokens->weights || model->shared_gate)
        MM_TRY(run_router(pass));
    for (int expert = 0; expert < model->experts; expert++)
        MM_TRY(run_expert(pass, expert, model->intermediate));
    if (model->shared_intermediate > 0)
        MM_TRY(run_expert(pass, MM_SHARED_EXPERT, model->shared_intermediate));
    return MM_OK;
}

static enum mm_status run_pass(const struct mm_model *model,
                               const struct mm_reference_weights *weights,
                               const struct mm_reference_tokens *tokens, const mm_bf16 *output,
                               float *expected)
{
    const size_t hidden = (size_t)model->hidden, top_k = (size_t)model->top_k;
    const size_t router_rows = MM_ROUND_UP((size_t)model->experts + 1, MM_REFERENCE_BLOCK);
    const size_t widest_expert = (size_t)MM_MAX(model->intermediate, model->shared_intermediate);
    const size_t width = MM_MAX(widest_expert, router_rows);
    const size_t blocks =
        MM_CEIL_DIV(width, MM_REFERENCE_GROUP) * MM_CEIL_DIV(hidden, MM_REFERENCE_GROUP);
    struct pass pass = {
        .model = model,
        .source = weights,
        .tokens = tokens,
        .expected = expected,
        .output = output,
        .hidden = hidden,
        .top_k = top_k,
        .router_rows = router_rows,
        .experts = calloc(tokens->count * top_k, sizeof(int32_t)),
        .weights = calloc(tokens->count * top_k, sizeof(float)),
        .shared_weights = calloc(tokens->count, sizeof(float)),
        .gate = calloc(width * hidden, sizeof(mm_bf16)),
        .up = calloc(width * hidden, sizeof(mm_bf16)),
        .down = calloc(width * hidden, sizeof(mm_bf16)),
        .gate_scales = calloc(blocks, sizeof(float)),
        .up_scales = calloc(blocks, sizeof(float)),
        .down_scales = calloc(blocks, sizeof(float)),
        .rows = calloc(BATCH * hidden, sizeof(float)),
        .gated = calloc(BATCH * width, sizeof(float)),
        .raised = calloc(BATCH * width, sizeof(float)),
    };
    void *const buffers[] = {pass.experts, pass.weights,     pass.shared_weights, pass.gate,
                             pass.up,      pass.down,        pass.rows,           pass.gated,
                             pass.raised,  pass.gate_scales, pass.up_scales,      pass.down_scales};
    bool allocated = true;
    for (size_t index = 0; index < MM_LENGTH(buffers); index++)
        allocated &= buffers[index] != NULL;
    const enum mm_status status =
        allocated ? run_layer(&pass)
                  : mm_fail(MM_UNAVAILABLE, "the reference ran out of host memory; use a smaller "
                                            "model or fewer tokens");
    for (size_t index = 0; index < MM_LENGTH(buffers); index++)
        free(buffers[index]);
    return status;
}

enum mm_status mm_reference_forward(const struct mm_model *model,
                                    const struct mm_reference_weights *weights,
                                    const struct mm_reference_tokens *tokens, float *expected)
{
    if (tokens->count == 0)
        return MM_OK;
    memset(expected, 0, tokens->count * model->hidden * sizeof *expected);
    return run_pass(model, weights, tokens, NULL, expected);
}

enum mm_status mm_reference_settle_ties(const struct mm_model *model,
                                        const struct mm_reference_weights *weights,
                                        const struct mm_reference_tokens *tokens, size_t token,
                                        const mm_bf16 *output, float *expected)
{
    const size_t choice = token * model->top_k;
    const struct mm_reference_tokens one = {1, &tokens->input[token * model->hidden],
                                            tokens->experts ? &tokens->experts[choice] : NULL,
                                            tokens->weights ? &tokens->weights[choice] : NULL};
    if (!model->fp8_experts)
        return MM_OK;
    const double error = mm_reference_compare(model, &one, expected, output, NULL).max_error;
    const bool may_be_a_tie = error > mm_reference_tolerance(model) && error < WIDEST_E4M3_STEP;
    return may_be_a_tie ? run_pass(model, weights, &one, output, expected) : MM_OK;
}
