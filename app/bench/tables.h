/* Each table has a call that makes a shape's runs, and one that reports its rows. */
#ifndef MM_APP_BENCH_TABLES_H
#define MM_APP_BENCH_TABLES_H

#include "app/bench/runs.h"

/* One rank's whole layer, against the floor and the baselines. */
extern const struct mm_column mm_layer_columns[];
enum mm_status mm_layer_table_run(struct mm_bench *bench, const struct mm_shape *shape);
enum mm_status mm_layer_table_report(struct mm_bench *bench, const struct mm_shape *shape);

/* The same work over several ranks, at the shape's fewest and most tokens. */
enum mm_status mm_communication_table_run(struct mm_bench *bench, const struct mm_shape *shape);
enum mm_status mm_communication_table_report(struct mm_bench *bench, const struct mm_shape *shape);

#endif
