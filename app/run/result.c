#include "app/run/result.h"

#include "app/progress.h"
#include "app/run/explain.h"
#include "app/run/legs.h"
#include "app/run/ports.h"
#include "app/run/record.h"
#include "base/clock.h"
#include "base/ranges.h"

#include <math.h>
#include <stdlib.h>

struct result {
    struct mm_runner *runner;
    int size;
    const struct mm_variant *variant;
    struct mm_loop loop;
    struct mm_verification verification;
    struct mm_port_audit ports;
    struct mm_summary time_us;
    double *us;  /* of each timed iteration */
    json_t *row; /* rank 0's, while another result has its turn */
    int rounds_done;
};

/* Runs checked iterations on payloads that are new to the layer, and verifies their outputs. */
static enum mm_status check_fresh(struct result *result, int iterations)
{
    struct mm_runner *runner = result->runner;
    struct mm_verification found = {0}, *all = &result->verification;
    MM_TRY(mm_loop_check(&result->loop, iterations, true));
    MM_TRY(mm_loop_fetch(&result->loop));
    const enum mm_status status =
        mm_verify(&runner->run->verifier, runner->rank, result->size, &runner->payloads, &found);
    all->max_error = fmax(all->max_error, found.max_error);
    all->tokens = MM_MAX(all->tokens, found.tokens);
    mm_record_verification(runner, &result->loop, all);
    return status;
}

static double seconds_since(uint64_t began_ns)
{
    return (double)(mm_now_ns() - began_ns) / 1e9;
}

/* Rank 0's clock decides for all. */
static enum mm_status agree_on(const struct mm_group *group, int *iterations)
{
    int all[group->size];
    MM_TRY(mm_group_gather(group, iterations, all, sizeof *all));
    *iterations = all[0];
    return MM_OK;
}

/*
 * Each round verifies fresh payloads, then repeats them for some times as long as that took, so
 * that the links are busy for most of the soak.
 */
static enum mm_status soak(struct result *result)
{
    struct mm_runner *runner = result->runner;
    double iteration_s = fmax(result->time_us.p50, 1) / 1e6;
    const double duration_s = runner->run->plan.options.duration_s;
    const uint64_t began = mm_now_ns();
    for (uint64_t round = 1; duration_s > 0; round++) {
        uint64_t lap = mm_now_ns();
        MM_TRY(mm_payloads_load(&runner->payloads, result->size, round));
        MM_TRY(check_fresh(result, MM_PAYLOADS));

        const double left_s = duration_s - seconds_since(began);
        const double busy_s = fmin(fmax(4 * seconds_since(lap), 0.05), left_s);
        int iterations = (int)fmin(fmax(ceil(busy_s / iteration_s), 0), 1e7);
        MM_TRY(agree_on(runner->group, &iterations));
        mm_record_soak(runner, round, duration_s - left_s);
        if (runner->report)
            mm_progress_show("seconds of soak", duration_s - left_s, duration_s);
        if (iterations == 0)
            return mm_payloads_load(&runner->payloads, result->size, 0);
        lap = mm_now_ns();
        MM_TRY(mm_loop_check(&result->loop, iterations, false));
        iteration_s = seconds_since(lap) / iterations;
    }
    return MM_OK;
}

static enum mm_status open_and_check(struct result *result)
{
    struct mm_runner *runner = result->runner;
    const struct mm_run_plan *plan = &runner->run->plan;
    const struct mm_variant *variant = result->variant;
    const minimoe_config config =
        mm_plan_config(plan, result->size, variant, runner->seat.device.ordinal);
    mm_record_begin(runner, result->size, variant);
    MM_TRY(mm_cpu_alloc(plan->options.iters * sizeof *result->us, (void **)&result->us));
    MM_TRY(mm_runner_open_loop(runner, &config, runner->weights[mm_weight_layout(variant)],
                               &result->loop));
    MM_TRY(mm_record_layer(runner, &result->loop, false));
    MM_TRY(check_fresh(result, plan->options.checked_iters));
    MM_TRY(mm_record_output(runner, result->size, variant == plan->variants));
    return mm_loop_prime(&result->loop);
}

static enum mm_status time_round(struct result *result)
{
    struct mm_runner *runner = result->runner;
    const struct mm_run_plan *plan = &runner->run->plan;
    const int64_t iters = plan->options.iters, rounds = plan->options.rounds;
    const int round = result->rounds_done++;
    const int first = (int)(iters * round / rounds), end = (int)(iters * (round + 1) / rounds);
    MM_TRY(mm_ports_begin(&result->loop, &result->ports));
    MM_TRY(mm_loop_time(&result->loop, first, end, result->us));
    MM_TRY(mm_ports_end(&result->loop, plan->options.warmup + end - first, &result->ports));
    if (runner->report)
        mm_run_round_us(runner->run, result->size, (int)(result->variant - plan->variants))[round] =
            fmax(mm_summarize(&result->us[first], end - first).p50, MM_LEAST_US);
    if (result->rounds_done == rounds) {
        result->time_us = mm_summarize(result->us, iters);
        mm_record_time(runner, &result->loop, result->size, &result->time_us);
        mm_ports_record(runner, result->variant, &result->ports);
    }
    return MM_OK;
}

static enum mm_status time_legs(struct result *result)
{
    return mm_legs_measure(result->runner, result->size, result->variant);
}

static enum mm_status finish(struct result *result)
{
    struct mm_runner *runner = result->runner;
    const struct mm_run_options *options = &runner->run->plan.options;
    MM_TRY(mm_loop_check_output(&result->loop));
    MM_TRY(mm_record_layer(runner, &result->loop, true));
    MM_TRY(MM_IN_RANGE("stamped calls",
                       mm_explain(runner, &result->loop, result->size, result->variant)));
    MM_TRY(mm_loop_check(&result->loop, options->checked_iters, false));
    MM_TRY(MM_IN_RANGE("soak", soak(result)));
    mm_record_verification(runner, &result->loop, &result->verification);
    MM_TRY(mm_loop_close(&result->loop));
    free(result->us);
    return mm_record_end(runner);
}

/* Only the result whose turn it is has its row in the report, to take the blame for a failure. */
static enum mm_status take_turn(struct result *result, const char *phase,
                                enum mm_status (*work)(struct result *result))
{
    struct mm_report *report = result->runner->report;
    char name[256];
    snprintf(name, sizeof name, "%s %s", phase, result->variant->name);
    if (result->row)
        mm_record(result->runner, result->row);
    MM_TRY(MM_IN_RANGE(name, work(result)));
    result->row = report ? mm_report_take_row(report) : NULL;
    return MM_OK;
}

static enum mm_status measure_together(struct result *results, int count,
                                       const struct mm_run_options *options)
{
    for (int i = 0; i < count; i++)
        MM_TRY(take_turn(&results[i], "check", open_and_check));
    /* Every other round runs backwards, so that a steady drift favours none. */
    for (int round = 0; round < options->rounds; round++)
        for (int i = 0; i < count; i++)
            MM_TRY(take_turn(&results[round % 2 ? count - 1 - i : i], "time", time_round));
    for (int i = 0; i < count && options->legs; i++)
        MM_TRY(take_turn(&results[i], "legs", time_legs));
    for (int i = 0; i < count; i++)
        MM_TRY(take_turn(&results[i], "finish", finish));
    return MM_OK;
}

enum mm_status mm_results_measure(struct mm_runner *runner, int size)
{
    const struct mm_run_plan *plan = &runner->run->plan;
    const int count = mm_plan_open_layers(plan);
    /* Not freed on a failure, when the supervisor runs the hooks that they hold. */
    struct result *results;
    MM_TRY(mm_cpu_alloc(count * sizeof *results, (void **)&results));
    MM_TRY(mm_payloads_load(&runner->payloads, size, 0));
    for (int first = 0; first < plan->variant_count; first += count) {
        for (int i = 0; i < count; i++)
            results[i] = (struct result){runner, size, .variant = &plan->variants[first + i]};
        MM_TRY(measure_together(results, count, &plan->options));
    }
    free(results);
    return MM_OK;
}
