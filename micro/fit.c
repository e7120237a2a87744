#include "micro/fit.h"

#include <math.h>

enum { KNEE_CANDIDATES = 512 };

#define LEAST_LOSS 0.15
#define LEAST_F_RATIO 15.0

struct mm_line mm_fit_line(const struct mm_point *points, int count)
{
    double mean_x = 0, mean_y = 0, xx = 0, xy = 0, yy = 0;
    for (int i = 0; i < count; i++) {
        mean_x += points[i].x / count;
        mean_y += points[i].y / count;
    }
    for (int i = 0; i < count; i++) {
        const double x = points[i].x - mean_x, y = points[i].y - mean_y;
        xx += x * x;
        xy += x * y;
        yy += y * y;
    }
    const double slope = xx > 0 ? xy / xx : 0;
    return (struct mm_line){slope, mean_y - slope * mean_x, fmax(yy - slope * xy, 0)};
}

/* For a given knee, log y is a line in the distance past it. */
static struct mm_line fit_past(const struct mm_point *points, int count, double log_knee)
{
    struct mm_point past[count];
    for (int i = 0; i < count; i++)
        past[i] = (struct mm_point){fmax(log(points[i].x) - log_knee, 0), log(points[i].y)};
    return mm_fit_line(past, count);
}

bool mm_fit_knee(const struct mm_point *points, int count, struct mm_knee *knee)
{
    if (count < MM_FEWEST_KNEE_POINTS)
        return false;
    const double first = log(points[0].x), last = log(points[count - 1].x);
    const struct mm_line flat = fit_past(points, count, last);
    struct mm_line best = flat;
    double at = last;
    for (int i = 0; i < KNEE_CANDIDATES; i++) {
        const double candidate = first + (last - first) * i / KNEE_CANDIDATES;
        const struct mm_line line = fit_past(points, count, candidate);
        if (line.squared_error < best.squared_error) {
            best = line;
            at = candidate;
        }
    }
    *knee = (struct mm_knee){exp(at), exp(best.intercept), best.slope};
    /* The knee and the exponent are two parameters more than a plateau's one. */
    const double explained = (flat.squared_error - best.squared_error) / 2;
    return knee->at >= points[1].x && knee->at < points[count - 2].x &&
           exp(best.slope * (last - at)) <= 1 - LEAST_LOSS &&
           explained > LEAST_F_RATIO * best.squared_error / (count - 3);
}
