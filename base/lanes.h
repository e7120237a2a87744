/* The lanes of a worker: 32 in a warp, 1 in a CPU thread. All lanes call these together. */
#ifndef MM_BASE_LANES_H
#define MM_BASE_LANES_H

#include "base/atomics.h"

#ifdef __CUDACC__

enum { MM_LANES = 32 };
#define MM_ALL_LANES 0xffffffffU

MM_WORKER int mm_lane(void)
{
    return (int)(threadIdx.x % MM_LANES);
}

/* The same, and slower, but no register holds it between uses. */
MM_WORKER int mm_lane_afresh(void)
{
    uint32_t lane;
    asm volatile("mov.u32 %0, %%laneid;" : "=r"(lane));
    __builtin_assume(lane < MM_LANES);
    return (int)lane;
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

MM_WORKER uint32_t mm_or_of_lanes32(uint32_t value)
{
    return __reduce_or_sync(MM_ALL_LANES, value);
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

MM_WORKER int mm_lane_afresh(void)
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

MM_WORKER uint32_t mm_or_of_lanes32(uint32_t value)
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
    return mm_count_bits(lanes & ((1U << mm_lane_afresh()) - 1));
}

/*
 * A step's cooperation scope, as a constant: the whole warp, or each thread. Lanes that wait as
 * one leave a loop by a vote. The compiler then knows that the warp is whole, and keeps what its
 * lanes have in common out of their registers.
 */
enum mm_coop { MM_COOP_WARP, MM_COOP_THREAD };

MM_WORKER uint32_t mm_coop_lane(enum mm_coop coop)
{
    return coop == MM_COOP_WARP ? (uint32_t)mm_lane_afresh() : 0;
}

MM_WORKER uint32_t mm_coop_ballot(enum mm_coop coop, bool vote)
{
    return coop == MM_COOP_WARP ? mm_ballot(vote) : vote;
}

MM_WORKER bool mm_coop_agrees(enum mm_coop coop, bool vote)
{
    return mm_coop_ballot(coop, !vote) == 0;
}

MM_WORKER void mm_coop_sync(enum mm_coop coop)
{
    if (coop == MM_COOP_WARP)
        mm_sync_lanes();
}

MM_WORKER uint64_t mm_coop_first(enum mm_coop coop, uint64_t value)
{
    return coop == MM_COOP_WARP ? mm_from_lane64(value, 0) : value;
}

/* Takes the next `amount` items of a list that is shared, and gives all in the scope the first. */
MM_WORKER uint32_t mm_claim(enum mm_coop coop, uint32_t *cursor, uint32_t amount)
{
    uint32_t old = 0;
    if (mm_coop_lane(coop) == 0)
        old = mm_add_relaxed32(cursor, amount, MM_SCOPE_DEVICE);
    return coop == MM_COOP_WARP ? mm_from_lane(old, 0) : old;
}

/* Adds to a counter for the whole worker, and gives every lane the new total. */
MM_WORKER uint32_t mm_report(uint32_t *counter, uint32_t amount)
{
    uint32_t total = 0;
    mm_sync_lanes();
    /* Orders this worker's writes before the count, and earlier reporters' before its reads. */
    if (mm_lane_afresh() == 0)
        total = mm_add_acq_rel32(counter, amount, MM_SCOPE_DEVICE) + amount;
    mm_sync_lanes();
    return mm_from_lane(total, 0);
}

#endif
