/* Which ranks are slow, from figures for each two of them. */
#ifndef MM_MICRO_OUTLIERS_H
#define MM_MICRO_OUTLIERS_H

#include "base/portable.h"

/* With fewer, a slow rank is in most of the pairs. */
enum { MM_FEWEST_RANKS_TO_JUDGE = 4 };

/* A rank's median over its peers, divided by the median of all ranks' medians. */
struct mm_standing {
    double sending, receiving, round_trip;
    bool is_slow; /* under 80% of the usual bandwidth, or over 150% of the usual round trip */
};

/* Each matrix is by sender and then receiver. Its diagonal is not read. */
void mm_judge_ranks(int ranks, const double *trip_us, const double *gb_per_s,
                    struct mm_standing *standings);

#endif
