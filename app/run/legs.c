#include "app/run/legs.h"

#include "app/run/record.h"
#include "kernels/reference/quantise.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

/* Over all ranks, for one iteration. */
struct moved {
    double wire_bytes[MM_LOOP_LEGS];
    double choices;
};

static const struct mm_column columns[] = {
    {.key = "tokens", .name = "tokens", .width = 6},
    {.key = "variant", .name = "variant", .width = 12},
    {.key = "legs.mode", .name = "mode", .width = 10},
    {"legs.dispatch.time_us.p50", "dispatch", "us", 9, "%.1f", 1},
    {"legs.dispatch.logical_gb_per_s", "logical", "GB/s", 8, "%.2f", 1},
    {"legs.dispatch.wire_gb_per_s", "wire", "GB/s", 8, "%.2f", 1},
    {"legs.combine.time_us.p50", "combine", "us", 9, "%.1f", 1},
    {"legs.combine.logical_gb_per_s", "logical", "GB/s", 8, "%.2f", 1},
    {"legs.combine.wire_gb_per_s", "wire", "GB/s", 8, "%.2f", 1},
    {0},
};

/* A token must come back times the sum of its weights. `expected` has room for a row. */
static double token_error(const struct mm_model *model, const struct mm_payload *payload,
                          size_t token, float *expected)
{
    const size_t hidden = model->hidden, top_k = model->top_k;
    const struct mm_reference_tokens one = {1, &payload->input[token * hidden], NULL, NULL};
    float weight = 0;
    for (size_t choice = token * top_k; choice < (token + 1) * top_k; choice++)
        weight += payload->experts[choice] < 0 ? 0 : payload->weights[choice];
    for (size_t column = 0; column < hidden; column++)
        expected[column] = mm_bf16_to_float(one.input[column]);
    if (model->fp8_tokens)
        mm_reference_quantise_rows(expected, 1, hidden);
    for (size_t column = 0; column < hidden; column++)
        expected[column] *= weight;
    return mm_reference_compare(model, &one, expected, &payload->output[token * hidden], NULL)
        .max_error;
}

static enum mm_status verify(const struct mm_payloads *payloads)
{
    const struct mm_model *model = &payloads->plan->source.model;
    float expected[model->hidden];
    for (int p = 0; p < MM_PAYLOADS; p++) {
        for (size_t token = 0; token < (size_t)payloads->tokens; token++) {
            const double error = token_error(model, &payloads->on_host[p], token, expected);
            if (error > mm_reference_tolerance(model))
                return mm_fail(MM_WRONG_RESULT,
                               "token %" PRIu64 " of payload %d, on rank %d, came back from "
                               "dispatch and combine alone with a relative error of %.3g; compare "
                               "with --transport p2p to find the faulty part",
                               payloads->first_token + token, p, payloads->rank, error);
        }
    }
    return MM_OK;
}

static enum mm_status add_over_ranks(const struct mm_group *group, double *value)
{
    double all[group->size];
    MM_TRY(mm_group_gather(group, value, all, sizeof *value));
    *value = 0;
    for (int rank = 0; rank < group->size; rank++)
        *value += all[rank];
    return MM_OK;
}

/* The layer counts from the start of a call, so this one pauses between its legs. */
static enum mm_status count_bytes(struct mm_loop *loop, struct moved *moved, json_t *legs)
{
    const struct mm_payloads *payloads = loop->payloads;
    for (int leg = 0; leg < MM_LOOP_LEGS; leg++) {
        const char *text;
        MM_TRY(mm_loop_step(loop, leg));
        MM_TRY_LIBRARY(minimoe_describe(loop->layer, &text));
        json_t *layer = json_loads(text, 0, NULL);
        moved->wire_bytes[leg] = json_number_value(json_object_get(layer, "wire_bytes"));
        json_object_set(legs, "mode", json_object_get(layer, "mode"));
        json_decref(layer);
        MM_TRY(add_over_ranks(&loop->rank->group, &moved->wire_bytes[leg]));
    }
    moved->wire_bytes[MM_LOOP_COMBINE] -= moved->wire_bytes[MM_LOOP_DISPATCH];
    for (size_t i = 0; i < payloads->choices_bytes / sizeof(int32_t); i++)
        moved->choices += payloads->on_host[0].experts[i] >= 0;
    return add_over_ranks(&loop->rank->group, &moved->choices);
}

static size_t row_bytes(const struct mm_model *model, int leg)
{
    const size_t hidden = model->hidden;
    if (leg == MM_LOOP_DISPATCH && model->fp8_tokens)
        return hidden + MM_CEIL_DIV(hidden, MM_REFERENCE_GROUP) * sizeof(float);
    return hidden * sizeof(mm_bf16);
}

/* `us` holds the times of the steps in order, and then has room for one leg's. */
static json_t *leg_json(const struct mm_run_plan *plan, int leg, const struct moved *moved,
                        double *us)
{
    const size_t iters = plan->options.iters;
    double *leg_us = &us[iters * MM_LOOP_LEGS];
    for (size_t i = 0; i < iters; i++)
        leg_us[i] = us[i * MM_LOOP_LEGS + leg];
    const struct mm_summary time_us = mm_summarize(leg_us, iters);
    const double logical = moved->choices * (double)row_bytes(&plan->source.model, leg);
    const double wire = moved->wire_bytes[leg];
    const double rank_ns = plan->ranks * fmax(time_us.p50, MM_LEAST_US) * 1e3;
    return json_pack("{so sI sI sf sf}", "time_us", mm_summary_json(&time_us), "logical_bytes",
                     (json_int_t)logical, "wire_bytes", (json_int_t)wire, "logical_gb_per_s",
                     logical / rank_ns, "wire_gb_per_s", wire / rank_ns);
}

static enum mm_status check_and_time(struct mm_loop *loop, double *us, json_t *legs)
{
    const struct mm_run_plan *plan = loop->payloads->plan;
    struct moved moved = {0};
    MM_TRY(mm_loop_check(loop, plan->options.checked_iters, true));
    MM_TRY(mm_loop_fetch(loop));
    MM_TRY(verify(loop->payloads));
    MM_TRY(mm_loop_prime(loop));
    MM_TRY(mm_loop_time(loop, 0, plan->options.iters, us));
    MM_TRY(mm_loop_check_output(loop));
    MM_TRY(count_bytes(loop, &moved, legs));
    json_object_set_new(legs, "dispatch", leg_json(plan, MM_LOOP_DISPATCH, &moved, us));
    json_object_set_new(legs, "combine", leg_json(plan, MM_LOOP_COMBINE, &moved, us));
    return mm_loop_check(loop, plan->options.checked_iters, false);
}

enum mm_status mm_legs_measure(struct mm_runner *runner, int size, const struct mm_variant *variant)
{
    const struct mm_run_plan *plan = &runner->run->plan;
    const minimoe_config config =
        mm_plan_legs_config(plan, size, variant, runner->seat.device.ordinal);
    double *us;
    MM_TRY(mm_runner_open_loop(runner, &config, NULL, &runner->side_loop));
    MM_TRY(mm_cpu_alloc(plan->options.iters * sizeof *us * (MM_LOOP_LEGS + 1), (void **)&us));
    json_t *legs = json_object();
    const enum mm_status status = check_and_time(&runner->side_loop, us, legs);
    mm_record(runner, json_pack("{so}", "legs", legs));
    free(us);
    MM_TRY(status);
    return mm_loop_close(&runner->side_loop);
}

void mm_legs_print(struct mm_report *report)
{
    mm_report_print_aside(report,
                          "Dispatch and combine alone, with a mean rank's bandwidth. Logical "
                          "counts a row for every choice, local ones too.",
                          "legs", columns);
}
