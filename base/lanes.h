/* The lanes of a worker: 32 in a warp, 1 in a CPU thread. All lanes call these together. */
#ifndef MM_BASE_LANES_H
#define MM_BASE_LANES_H

#include "base/portable.h"

#ifdef __CUDACC__

enum { MM_LANES = 32 };
#define MM_ALL_LANES 0xffffffffU

MM_WORKER int mm_lane(void)
{
    return (int)(threadIdx.x % MM_LANES);
}

/* Also orders each lane's earlier memory accesses before the other lanes' later ones. */
MM_WORKER void mm_sync_lanes(void)
{
    __syncwarp();
}

MM_WORKER uint32_t mm_ballot(bool vote)
{
    return __ballot_sync(MM_ALL_LANES, vote);
}

MM_WORKER uint32_t mm_from_lane(uint32_t value, int lane)
{
    return __shfl_sync(MM_ALL_LANES, value, lane);
}

MM_WORKER int mm_count_bits(uint32_t bits)
{
    return __popc(bits);
}

MM_WORKER int mm_lowest_bit(uint32_t bits)
{
    return __ffs((int)bits) - 1;
}

MM_WORKER uint32_t mm_max_of_lanes32(uint32_t value)
{
    return __reduce_max_sync(MM_ALL_LANES, value);
}

MM_WORKER uint32_t mm_sum_through_lane(uint32_t value)
{
    for (int distance = 1; distance < MM_LANES; distance *= 2) {
        const uint32_t lower = __shfl_up_sync(MM_ALL_LANES, value, distance);
        if (mm_lane() >= distance)
            value += lower;
    }
    return value;
}

#else

enum { MM_LANES = 1 };

MM_WORKER int mm_lane(void)
{
    return 0;
}

MM_WORKER void mm_sync_lanes(void)
{
}

MM_WORKER uint32_t mm_ballot(bool vote)
{
    return vote;
}

MM_WORKER uint32_t mm_from_lane(uint32_t value, int lane)
{
    (void)lane;
    return value;
}

MM_WORKER int mm_count_bits(uint32_t bits)
{
    return __builtin_popcount(bits);
}

MM_WORKER int mm_lowest_bit(uint32_t bits)
{
    return __builtin_ffs((int)bits) - 1;
}

MM_WORKER uint32_t mm_max_of_lanes32(uint32_t value)
{
    return value;
}

MM_WORKER uint32_t mm_sum_through_lane(uint32_t value)
{
    return value;
}

#endif

MM_WORKER bool mm_all_lanes(bool vote)
{
    return mm_ballot(!vote) == 0;
}

MM_WORKER uint64_t mm_from_lane64(uint64_t value, int lane)
{
    return (uint64_t)mm_from_lane((uint32_t)(value >> 32), lane) << 32 |
           mm_from_lane((uint32_t)value, lane);
}

/* How many lanes below this one are in `lanes`. */
MM_WORKER int mm_lanes_below(uint32_t lanes)
{
    return mm_count_bits(lanes & ((1U << mm_lane()) - 1));
}

#endif
