/* Which transport or kernel is faster at each size, how surely, and at what cost. */
#ifndef MM_APP_RUN_VERDICT_H
#define MM_APP_RUN_VERDICT_H

#include "app/run/runner.h"

/* On the first process, once every result is in. Without variants that took turns, does nothing. */
void mm_verdict_report(struct mm_run *run);

#endif
