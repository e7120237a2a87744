#include "app/run/run.h"

#include "app/launch/processes.h"
#include "app/run/experts.h"
#include "app/run/explain.h"
#include "app/run/legs.h"
#include "app/run/result.h"
#include "app/run/summary.h"
#include "app/run/verdict.h"
#include "app/system.h"
#include "base/ranges.h"

#include <stdlib.h>

/* For a failure that one rank meets alone. */
static enum mm_status naming_rank(const struct mm_runner *runner, enum mm_status status)
{
    if (status != MM_UNAVAILABLE)
        return status;
    return mm_fail(status, "rank %d: %s", runner->group->rank, mm_error_message());
}

static enum mm_status take_seat(struct mm_runner *runner, struct mm_seat *seats)
{
    const struct mm_run_plan *plan = &runner->run->plan;
    MM_TRY(naming_rank(
        runner, mm_seat_take(runner->group, plan->options.launch.device, seats, &runner->stream)));
    runner->seat = seats[runner->group->rank];
    if (runner->report)
        mm_system_report_seats(runner->report, seats, plan->ranks);
    struct mm_memory_need need;
    MM_TRY(mm_run_memory_need(plan, runner->group->rank, &need));
    const enum mm_status status = mm_seat_check_memory(runner->group, seats, need);
    if (status != MM_OK && mm_plan_open_layers(plan) > 1)
        return mm_fail(status, "%s, or --rounds 1, which opens one layer at a time",
                       mm_error_message());
    return status;
}

static enum mm_status create_verifier(struct mm_rank *rank, void *argument)
{
    (void)rank;
    struct mm_run *run = argument;
    return mm_verifier_create(&run->plan, &run->verifier);
}

static enum mm_status set_up(struct mm_runner *runner)
{
    const struct mm_run_plan *plan = &runner->run->plan;
    struct mm_seat *seats;
    MM_TRY(mm_cpu_alloc(plan->ranks * sizeof *seats, (void **)&seats));
    const enum mm_status seated = take_seat(runner, seats);
    free(seats);
    MM_TRY(seated);

    mm_rank_once(runner->rank, create_verifier, runner->run);
    MM_TRY(naming_rank(runner, mm_payloads_create(plan, runner->group->rank, runner->seat.device,
                                                  &runner->payloads)));
    MM_TRY(mm_experts_place(runner));
    return naming_rank(runner, mm_experts_read_weights(runner));
}

static void tear_down(struct mm_runner *runner)
{
    for (int layout = 0; layout < MM_WEIGHT_LAYOUTS; layout++)
        if (runner->weights[layout])
            minimoe_weights_destroy(runner->weights[layout]);
    mm_payloads_destroy(&runner->payloads);
    mm_stream_destroy(runner->seat.device, runner->stream);
}

static enum mm_status run_rank(struct mm_rank *rank, void *argument)
{
    struct mm_run *run = argument;
    struct mm_runner *runner = &run->runners[rank->local];
    *runner = (struct mm_runner){.run = run,
                                 .rank = rank,
                                 .group = &rank->group,
                                 .report = rank->group.rank == 0 ? &run->report : NULL};
    MM_TRY(MM_IN_RANGE("set up", set_up(runner)));
    for (int size = 0; size < run->plan.sizes; size++)
        MM_TRY(mm_results_measure(runner, size));
    tear_down(runner);
    return MM_OK;
}

static enum mm_status run_ranks(struct mm_run *run)
{
    MM_TRY(mm_cpu_alloc(mm_local_ranks() * sizeof *run->runners, (void **)&run->runners));
    mm_ranks_run(run->plan.options.launch.timeout_s, run_rank, run);
    mm_verifier_destroy(&run->verifier);
    free(run->runners);
    return MM_OK;
}

static enum mm_status run_and_report(struct mm_run *run)
{
    const struct mm_run_plan *plan = &run->plan;
    const size_t rounds = (size_t)plan->sizes * plan->variant_count * plan->options.rounds;
    MM_TRY(mm_cpu_alloc(rounds * sizeof *run->round_us, (void **)&run->round_us));
    MM_TRY(run_ranks(run));
    mm_report_print_notes(&run->report);
    mm_explain_print(&run->report);
    mm_legs_print(&run->report);
    mm_verdict_report(run);
    if (!plan->options.trace)
        return MM_OK;
    return mm_report_save_file(&run->report, plan->options.trace, mm_trace_file_write,
                               &run->timeline);
}

static enum mm_status carry_out(struct mm_run *run, json_t **document)
{
    const bool dry_run = run->plan.options.dry_run;
    struct mm_memory_need need;
    MM_TRY(mm_plan_resolve(&run->plan));
    /* The library checks every variant here, so that none is refused once output has begun. */
    MM_TRY(mm_run_memory_need(&run->plan, 0, &need));
    if (mm_processes()->index != 0)
        return dry_run ? MM_OK : run_ranks(run);

    mm_summary_open_report(&run->plan, document != NULL, &run->report);
    const enum mm_status status =
        dry_run ? mm_summary_report_memory(&run->plan, &run->report) : run_and_report(run);
    if (status != MM_OK)
        mm_job_fail(status);
    if (document)
        *document = json_incref(run->report.document);
    const enum mm_status speed =
        dry_run ? MM_OK : mm_explain_too_slow(&run->report, run->plan.options.min_tokens_per_s);
    MM_TRY(mm_report_close(&run->report));
    return speed;
}

enum mm_status mm_run_for_document(int argc, char **argv, json_t **document)
{
    struct mm_run run = {0};
    bool helped;
    enum mm_status status = mm_run_options_parse(argc, argv, &run.plan.options, &helped);
    if (status == MM_OK && !helped)
        status = carry_out(&run, document);
    mm_plan_free(&run.plan);
    mm_trace_file_destroy(&run.timeline);
    free(run.round_us);
    return status;
}

enum mm_status mm_run_command(int argc, char **argv)
{
    return mm_run_for_document(argc, argv, NULL);
}
