#include "micro/outliers.h"

#include "base/stats.h"

#include <string.h>

/* Gives each rank's median along its row, or down its column, as a share of the usual. */
static void compare(int ranks, const double *matrix, bool by_column, double *shares)
{
    double values[ranks];
    for (int rank = 0; rank < ranks; rank++) {
        for (int step = 1; step < ranks; step++) {
            const int peer = (rank + step) % ranks;
            values[step - 1] = matrix[by_column ? peer * ranks + rank : rank * ranks + peer];
        }
        shares[rank] = mm_summarize(values, (size_t)ranks - 1).p50;
    }
    memcpy(values, shares, sizeof values);
    const double usual = mm_summarize(values, (size_t)ranks).p50;
    for (int rank = 0; rank < ranks; rank++)
        shares[rank] /= usual;
}

void mm_judge_ranks(int ranks, const double *trip_us, const double *gb_per_s,
                    struct mm_standing *standings)
{
    double sending[ranks], receiving[ranks], trip[ranks];
    compare(ranks, gb_per_s, false, sending);
    compare(ranks, gb_per_s, true, receiving);
    compare(ranks, trip_us, false, trip);
    for (int rank = 0; rank < ranks; rank++)
        standings[rank] =
            (struct mm_standing){sending[rank], receiving[rank], trip[rank],
                                 sending[rank] < 0.8 || receiving[rank] < 0.8 || trip[rank] > 1.5};
}
