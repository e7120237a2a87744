/* Names phases for a profiler, in builds with CUDA. */
#ifndef MM_BASE_RANGES_H
#define MM_BASE_RANGES_H

#include "base/error.h"

void mm_range_begin(const char *name);
/* Passes the status on. */
enum mm_status mm_range_end(enum mm_status status);

#define MM_IN_RANGE(name, call) (mm_range_begin(name), mm_range_end(call))

#endif
