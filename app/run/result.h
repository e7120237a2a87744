/* The results of one size: layers that are checked, timed in turns, checked again and soaked. */
#ifndef MM_APP_RUN_RESULT_H
#define MM_APP_RUN_RESULT_H

#include "app/run/runner.h"

/* Collective. */
enum mm_status mm_results_measure(struct mm_runner *runner, int size);

#endif
