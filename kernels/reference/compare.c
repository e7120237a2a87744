#include "kernels/reference/reference.h"

#include <math.h>
#include <stdlib.h>

double mm_reference_tolerance(const struct mm_model *model)
{
    return model->fp8_tokens || model->fp8_experts ? 0.03 : 0.01;
}

static bool is_finite(const mm_bf16 *row, size_t hidden)
{
    for (size_t column = 0; column < hidden; column++)
        if (!isfinite(mm_bf16_to_float(row[column])))
            return false;
    return true;
}

static double relative_error(const float *expected, const mm_bf16 *output, size_t hidden)
{
    double difference = 0, size = 0;
    for (size_t column = 0; column < hidden; column++) {
        const double right = expected[column], off = mm_bf16_to_float(output[column]) - right;
        difference += off * off;
        size += right * right;
    }
    if (difference == 0)
        return 0;
    return isfinite(difference) && size > 0 ? sqrt(difference / size) : INFINITY;
}

struct mm_verdict mm_reference_compare(const struct mm_model *model,
                                       const struct mm_reference_tokens *tokens,
                                       const float *expected, const mm_bf16 *output, double *errors)
{
    const size_t hidden = (size_t)model->hidden;
    struct mm_verdict verdict = {0};
    for (size_t token = 0; token < tokens->count; token++) {
        const size_t first = token * hidden;
        const bool judged = is_finite(&tokens->input[first], hidden);
        const double error = judged ? relative_error(&expected[first], &output[first], hidden) : 0;
        verdict.judged += judged;
        if (errors)
            errors[token] = error;
        if (error > verdict.max_error) {
            verdict.max_error = error;
            verdict.worst_token = token;
        }
    }
    return verdict;
}

static enum mm_status explain(const struct mm_verdict *verdict, bool misrouted, double tolerance)
{
    if (verdict->max_error <= tolerance)
        return MM_OK;
    if (misrouted)
        return mm_fail(MM_WRONG_RESULT,
                       "checked token %zu went to experts that the model does not choose",
                       verdict->worst_token);
    return mm_fail(MM_WRONG_RESULT,
                   "checked token %zu has a relative error of %.3g, above the tolerance of %g",
                   verdict->worst_token, verdict->max_error, tolerance);
}

enum mm_status mm_reference_check(const struct mm_model *model,
                                  const struct mm_reference_weights *weights,
                                  const struct mm_reference_tokens *tokens, const mm_bf16 *output,
                                  double tolerance, struct mm_verdict *verdict)
{
    const size_t hidden = (size_t)model->hidden;
    *verdict = (struct mm_verdict){0};
    float *expected = calloc(tokens->count * hidden + 1, sizeof *expected);
    if (!expected)
        return mm_fail(MM_UNAVAILABLE, "no host memory to check %zu tokens; use fewer",
                       tokens->count);
    enum mm_status status = mm_reference_forward(model, weights, tokens, expected);
    for (size_t token = 0; status == MM_OK && token < tokens->count; token++)
        status = mm_reference_settle_ties(model, weights, tokens, token, &output[token * hidden],
                                          &expected[token * hidden]);
    if (status == MM_OK) {
        *verdict = mm_reference_compare(model, tokens, expected, output, NULL);
        const bool claimed = tokens->experts && !tokens->weights;
        status =
            explain(verdict, claimed && isnan(expected[verdict->worst_token * hidden]), tolerance);
    }
    free(expected);
    return status;
}
