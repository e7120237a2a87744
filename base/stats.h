/* What a set of timings comes to. */
#ifndef MM_BASE_STATS_H
#define MM_BASE_STATS_H

#include "base/portable.h"

#include <jansson.h>

MM_BEGIN_C

struct mm_summary {
    double min, p50, p99, max, mean;
};

/* Sorts the samples, of which there is at least one. Percentiles interpolate between neighbours. */
struct mm_summary mm_summarize(double *samples, size_t count);
json_t *mm_summary_json(const struct mm_summary *summary);

MM_END_C

#endif
