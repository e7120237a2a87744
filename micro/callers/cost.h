/* What `occupancy` measures of one kernel, for each kind of caller. */
#ifndef MM_MICRO_CALLERS_COST_H
#define MM_MICRO_CALLERS_COST_H

#include "base/stats.h"
#include "micro/lab.h"

struct mm_cost {
    int registers;
    int spill_bytes; /* a thread's local memory */
    int resident_blocks;
    double work; /* operations or bytes, of one launch */
    struct mm_summary us;
};

/* Adds it to the row, and ends that. The first cost of a series is `absent`, and sets it. */
enum mm_status mm_cost_report(struct mm_lab *lab, const struct mm_cost *cost, const char *unit,
                              double *absent_throughput);

/* Every arm of the FMA or streaming caller, and of the layer's own kernel. Rank 0's GPU runs them.
 */
enum mm_status mm_cost_of_synthetic_caller(struct mm_lab *lab, int caller);
enum mm_status mm_cost_of_expert_gemm(struct mm_lab *lab);

/* Runs `enqueue` in the rank's stream, and times each run. The user's counts beat these two. */
enum mm_status mm_cost_time(const struct mm_lab *lab, enum mm_status (*enqueue)(void *),
                            void *context, int warmup, int iters, struct mm_summary *us);

#endif
