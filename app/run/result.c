#include "app/run/result.h"

#include "app/progress.h"
#include "app/run/record.h"
#include "base/clock.h"

#include <math.h>

/* Runs checked iterations on payloads that are new to the layer, and verifies their outputs. */
static enum mm_status check_fresh(struct mm_runner *runner, int size, int iterations,
                                  struct mm_verification *all)
{
    struct mm_verification found = {0};
    MM_TRY(mm_loop_check(&runner->loop, iterations, true));
    MM_TRY(mm_payloads_fetch(&runner->payloads));
    const enum mm_status status =
        mm_verify(&runner->run->verifier, runner->rank, size, &runner->payloads, &found);
    all->max_error = fmax(all->max_error, found.max_error);
    all->tokens = MM_MAX(all->tokens, found.tokens);
    mm_record_verification(runner, all);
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
static enum mm_status soak(struct mm_runner *runner, int size, double iteration_s,
                           struct mm_verification *verification)
{
    const double duration_s = runner->run->plan.options.duration_s;
    const uint64_t began = mm_now_ns();
    for (uint64_t round = 1; duration_s > 0; round++) {
        uint64_t lap = mm_now_ns();
        MM_TRY(mm_payloads_load(&runner->payloads, size, round));
        MM_TRY(check_fresh(runner, size, MM_PAYLOADS, verification));

        const double left_s = duration_s - seconds_since(began);
        const double busy_s = fmin(fmax(4 * seconds_since(lap), 0.05), left_s);
        int iterations = (int)fmin(fmax(ceil(busy_s / iteration_s), 0), 1e7);
        MM_TRY(agree_on(runner->group, &iterations));
        mm_record_soak(runner, round, duration_s - left_s);
        if (runner->report)
            mm_progress_show("seconds of soak", duration_s - left_s, duration_s);
        if (iterations == 0)
            return mm_payloads_load(&runner->payloads, size, 0);
        lap = mm_now_ns();
        MM_TRY(mm_loop_check(&runner->loop, iterations, false));
        iteration_s = seconds_since(lap) / iterations;
    }
    return MM_OK;
}

enum mm_status mm_result_measure(struct mm_runner *runner, int size,
                                 const struct mm_variant *variant)
{
    const struct mm_run_plan *plan = &runner->run->plan;
    const minimoe_config config = mm_plan_config(plan, size, variant, runner->seat.device.ordinal);
    struct mm_verification verification = {0};
    struct mm_summary time_us;

    mm_record_begin(runner, size, variant);
    MM_TRY(mm_runner_open_loop(runner, &config, runner->weights[mm_weight_layout(variant)]));
    MM_TRY(mm_record_layer(runner, false));
    MM_TRY(check_fresh(runner, size, plan->options.checked_iters, &verification));
    MM_TRY(mm_record_output(runner, size, variant == plan->variants));

    MM_TRY(mm_loop_time(&runner->loop, &time_us));
    mm_record_time(runner, size, variant, &time_us);
    MM_TRY(mm_record_layer(runner, true));

    MM_TRY(mm_loop_check(&runner->loop, plan->options.checked_iters, false));
    MM_TRY(soak(runner, size, fmax(time_us.p50, 1) / 1e6, &verification));
    mm_record_verification(runner, &verification);
    MM_TRY(mm_loop_close(&runner->loop));
    return mm_record_end(runner);
}
