#include "base/stats.h"

#include <stdlib.h>

static int ascending(const void *left, const void *right)
{
    const double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

static double percentile(const double *sorted, size_t count, double fraction)
{
    const double place = fraction * (double)(count - 1);
    const size_t below = (size_t)place, above = MM_MIN(below + 1, count - 1);
    return sorted[below] + (sorted[above] - sorted[below]) * (place - (double)below);
}

struct mm_summary mm_summarize(double *samples, size_t count)
{
    qsort(samples, count, sizeof *samples, ascending);
    double sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += samples[i];
    return (struct mm_summary){.min = samples[0],
                               .p50 = percentile(samples, count, 0.5),
                               .p99 = percentile(samples, count, 0.99),
                               .max = samples[count - 1],
                               .mean = sum / (double)count};
}

json_t *mm_summary_json(const struct mm_summary *summary)
{
    return json_pack("{sf sf sf sf sf}", "p50", summary->p50, "p99", summary->p99, "min",
                     summary->min, "max", summary->max, "mean", summary->mean);
}
