/* minimoe micro issue --fit: time = C / f + B, from runs that were saved at several SM clocks f. */
#ifndef MM_APP_MICRO_CLOCK_FIT_H
#define MM_APP_MICRO_CLOCK_FIT_H

#include "app/report.h"

/* `files` has commas between its paths. */
enum mm_status mm_clock_fit_command(const char *files, struct mm_report_options paths);

#endif
