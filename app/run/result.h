/* One result: a layer that is checked, timed, checked again and soaked. */
#ifndef MM_APP_RUN_RESULT_H
#define MM_APP_RUN_RESULT_H

#include "app/run/runner.h"

/* Collective. The runner's payloads are those of `size`, and are again on return. */
enum mm_status mm_result_measure(struct mm_runner *runner, int size,
                                 const struct mm_variant *variant);

#endif
