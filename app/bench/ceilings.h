/* The most that the first GPU reads and multiplies, on random data. */
#ifndef MM_APP_BENCH_CEILINGS_H
#define MM_APP_BENCH_CEILINGS_H

#include "base/device.h"

MM_BEGIN_C

enum { MM_CEILING_SIDE = 8192 }; /* of the matrices */

struct mm_ceilings {
    double bytes_per_s;
    double flops[2]; /* by minimoe_dtype; 0 if not measured */
};

/* Each is from the median of `iters` replays, after a rest. */
enum mm_status mm_ceilings_measure(bool with_fp8, int iters, double rest_s,
                                   struct mm_ceilings *ceilings);

enum { MM_READ_UNIT = 1 << 20 };

/* Reads whole units, and may write one word to `sink`. */
enum mm_status mm_enqueue_read(const void *memory, size_t bytes, uint32_t *sink, mm_stream stream);

MM_END_C

#endif
