/* Places the experts on the ranks, and loads each rank's weights. */
#ifndef MM_APP_RUN_EXPERTS_H
#define MM_APP_RUN_EXPERTS_H

#include "app/run/runner.h"

/* What a rank needs for the whole run: weights, payloads, the open layers and the reference. */
enum mm_status mm_run_memory_need(const struct mm_run_plan *plan, int rank,
                                  struct mm_memory_need *need);

/* Collective. The load on each expert from all ranks' payload 0, whose routing is on the host. */
enum mm_status mm_experts_load(const struct mm_runner *runner, double *load);

/* Collective. A balanced placement follows the load that the largest token count makes. */
enum mm_status mm_experts_place(struct mm_runner *runner);

/* Reads each expert once, for every layout that the run uses. */
enum mm_status mm_experts_read_weights(struct mm_runner *runner);

#endif
