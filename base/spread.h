/*
 * Two records of 64 bytes, spread over a worker's lanes. A warp reads both with one load and holds
 * them in one register, so it can ask early for what it needs late. All lanes call together.
 */
#ifndef MM_BASE_SPREAD_H
#define MM_BASE_SPREAD_H

#include "base/lanes.h"

#include <string.h>

enum { MM_SPREAD_SECOND = 64 }; /* the offset of the second record */

#ifdef __CUDACC__

struct mm_spread {
    uint32_t word;
};

/* Only words that do not change during the kernel may be taken from it. */
MM_WORKER struct mm_spread mm_spread_of(const void *first, const void *second)
{
    const uint32_t lane = (uint32_t)mm_lane_afresh(), half = MM_LANES / 2;
    const uint32_t *word = (const uint32_t *)(lane < half ? first : second) + lane % half;
    return {mm_load_relaxed32(word, MM_SCOPE_DEVICE)}; /* a plain load would sink to its use */
}

MM_WORKER uint32_t mm_spread32(struct mm_spread spread, uint32_t offset)
{
    return mm_from_lane(spread.word, (int)(offset / sizeof spread.word));
}

#else

struct mm_spread {
    const char *records[2];
};

MM_WORKER struct mm_spread mm_spread_of(const void *first, const void *second)
{
    return (struct mm_spread){{first, second}};
}

MM_WORKER uint32_t mm_spread32(struct mm_spread spread, uint32_t offset)
{
    uint32_t word;
    memcpy(&word, spread.records[offset / MM_SPREAD_SECOND] + offset % MM_SPREAD_SECOND,
           sizeof word);
    return word;
}

#endif

MM_WORKER uint64_t mm_spread64(struct mm_spread spread, uint32_t offset)
{
    return (uint64_t)mm_spread32(spread, offset + 4) << 32 | mm_spread32(spread, offset);
}

MM_WORKER void *mm_spread_address(struct mm_spread spread, uint32_t offset)
{
    return (void *)(uintptr_t)mm_spread64(spread, offset); // NOLINT(performance-no-int-to-ptr)
}

#endif
