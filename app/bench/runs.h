/* The state of a benchmark, and the runs that its tables are drawn from. */
#ifndef MM_APP_BENCH_RUNS_H
#define MM_APP_BENCH_RUNS_H

#include "app/bench/ceilings.h"
#include "app/bench/shapes.h"
#include "app/report.h"

#define MM_BENCH_COLUMNS "bf16|fp8|cublas"
enum { MM_COLUMN_BF16, MM_COLUMN_FP8, MM_COLUMN_CUBLAS, MM_BENCH_COLUMN_COUNT };

struct mm_bench_options {
    struct mm_names shapes, tables, columns;
    struct mm_counts tokens;
    const char *routing, *main_loop, *pytorch;
    int device, ranks, iters, waves, communication_sms;
    double rest_s, link_gbps;
    struct mm_report_options report;
    bool dry_run;
};

struct mm_bench {
    struct mm_bench_options options;
    bool columns[MM_BENCH_COLUMN_COUNT];
    bool rehearsing; /* runs only check their options */
    struct mm_ceilings ceilings;
    json_t *pytorch; /* the times that its script saved, or NULL */
    json_t *results; /* of all runs so far, each with its "shape" */
    struct mm_report report;
};

/*
 * One `minimoe run` of the shape, its tokens shared among the ranks, by the benchmark's method.
 * `words` are further options, ended by NULL.
 */
enum mm_status mm_bench_run(struct mm_bench *bench, const struct mm_shape *shape, int ranks,
                            const char *const *words);

/* The first of `objects` that has all the wanted members, or NULL. Takes over `wanted`. */
const json_t *mm_bench_find(const json_t *objects, json_t *wanted);

/* Of one rank; NULL if it was not run. */
const json_t *mm_bench_alone(const struct mm_bench *bench, const struct mm_shape *shape, int tokens,
                             int column);

/* The median, or NaN without one. */
double mm_bench_us(const json_t *timed);

/* Null unless it is finite, so that whatever follows from a missing figure is missing too. */
json_t *mm_bench_figure(double value);

/* Begins a row of the report. */
void mm_bench_begin_row(struct mm_bench *bench, const char *table, const struct mm_shape *shape,
                        int tokens);
enum mm_status mm_bench_end_row(struct mm_bench *bench);

#endif
