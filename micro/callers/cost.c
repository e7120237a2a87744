#include "micro/callers/cost.h"

#include "base/timer.h"

#include <stdlib.h>

enum mm_status mm_cost_report(struct mm_lab *lab, const struct mm_cost *cost, const char *unit,
                              double *absent_throughput)
{
    const double throughput = lab->rank == 0 ? cost->work / cost->us.p50 / 1e3 : 1;
    if (*absent_throughput == 0)
        *absent_throughput = throughput;
    mm_lab_add(lab,
               json_pack("{si si si so sf ss sf}", "registers", cost->registers, "spill_bytes",
                         cost->spill_bytes, "resident_blocks", cost->resident_blocks, "time_us",
                         mm_summary_json(&cost->us), "throughput", throughput, "throughput_unit",
                         unit, "loss", 1 - throughput / *absent_throughput));
    return mm_lab_end_row(lab);
}

static enum mm_status time_runs(const struct mm_lab *lab, enum mm_status (*enqueue)(void *),
                                void *context, int warmup, struct mm_timer *timer, double *us)
{
    const int iters = timer->count - 1;
    for (int i = -warmup; i < iters; i++) {
        MM_TRY(i >= 0 ? mm_timer_mark(timer, i, lab->me.stream) : MM_OK);
        MM_TRY(enqueue(context));
    }
    MM_TRY(mm_timer_mark(timer, iters, lab->me.stream));
    MM_TRY(mm_timer_await(timer, iters));
    for (int i = 0; i < iters; i++)
        MM_TRY(mm_timer_elapsed_us(timer, i, i + 1, &us[i]));
    return MM_OK;
}

enum mm_status mm_cost_time(const struct mm_lab *lab, enum mm_status (*enqueue)(void *),
                            void *context, int warmup, int iters, struct mm_summary *us)
{
    warmup = lab->options->warmup >= 0 ? lab->options->warmup : warmup;
    iters = lab->options->iters > 0 ? lab->options->iters : iters;
    struct mm_timer timer = {0};
    double *samples;
    MM_TRY(mm_cpu_alloc((size_t)iters * sizeof *samples, (void **)&samples));
    enum mm_status status = mm_timer_create(lab->me.device, iters + 1, &timer);
    if (status == MM_OK)
        status = time_runs(lab, enqueue, context, warmup, &timer, samples);
    *us = mm_summarize(samples, (size_t)iters);
    mm_timer_destroy(&timer);
    free(samples);
    return status;
}
