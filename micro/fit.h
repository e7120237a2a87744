/* Least-squares fits of what the experiments measure. */
#ifndef MM_MICRO_FIT_H
#define MM_MICRO_FIT_H

#include "base/portable.h"

struct mm_point {
    double x, y;
};

struct mm_line {
    double slope, intercept;
    double squared_error;
};

/* With no spread in x, the slope is 0. */
struct mm_line mm_fit_line(const struct mm_point *points, int count);

/* y is `plateau` up to x = `at`, and plateau * (x / at)^exponent beyond. */
struct mm_knee {
    double at, plateau, exponent;
};

enum { MM_FEWEST_KNEE_POINTS = 5 };

/*
 * In log space, for positive points in ascending x. False unless the knee has two points on each
 * side, loses 15% by the last, and explains much more than noise would.
 */
bool mm_fit_knee(const struct mm_point *points, int count, struct mm_knee *knee);

#endif
