/* The state of a run: what the ranks of a process share, and what each has to itself. */
#ifndef MM_APP_RUN_RUNNER_H
#define MM_APP_RUN_RUNNER_H

#include "app/launch/seat.h"
#include "app/run/loop.h"
#include "app/run/trace_file.h"
#include "app/run/verifier.h"

/* "fused" and "split" read weights in one layout, "cublas" in another. */
enum { MM_WEIGHT_LAYOUTS = 2 };

struct mm_run {
    struct mm_run_plan plan;
    struct mm_report report;       /* rank 0's */
    struct mm_trace_file timeline; /* rank 0's */
    struct mm_verifier verifier;
    struct mm_runner *runners;
    double *round_us; /* rank 0's: the median of each round, of each variant, of each size */
};

struct mm_runner {
    struct mm_run *run;
    struct mm_rank *rank;
    const struct mm_group *group;
    struct mm_report *report; /* NULL on every rank but 0 */
    struct mm_seat seat;
    mm_stream stream;
    struct mm_payloads payloads;
    minimoe_weights *weights[MM_WEIGHT_LAYOUTS];
    struct mm_loop side_loop; /* of a layer that gives no result of its own */
};

static inline int mm_weight_layout(const struct mm_variant *variant)
{
    return variant->kernel == MINIMOE_KERNEL_CUBLAS;
}

static inline double *mm_run_round_us(const struct mm_run *run, int size, int variant)
{
    const size_t result = (size_t)size * run->plan.variant_count + variant;
    return &run->round_us[result * run->plan.options.rounds];
}

static inline enum mm_status mm_runner_open_loop(struct mm_runner *runner,
                                                 const minimoe_config *config,
                                                 const minimoe_weights *weights,
                                                 struct mm_loop *loop)
{
    *loop = (struct mm_loop){.rank = runner->rank,
                             .stream = runner->stream,
                             .payloads = &runner->payloads,
                             .weights = weights};
    return mm_loop_open(loop, config);
}

#endif
