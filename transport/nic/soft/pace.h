/* When an operation may land, on a link of the stated rate and latency. */
#ifndef MM_TRANSPORT_NIC_SOFT_PACE_H
#define MM_TRANSPORT_NIC_SOFT_PACE_H

#include "transport/nic/soft/engine.h"

/* Takes a link for `duration` from when it is next free, and returns when that begins. */
MM_WORKER uint64_t mm_soft_book(uint64_t *free_at, uint64_t now, uint64_t duration)
{
#ifdef __CUDACC__
    atomicMax((unsigned long long *)free_at, now);
#else
    uint64_t seen = mm_load_relaxed64(free_at, MM_SCOPE_DEVICE), found;
    while (seen < now && (found = mm_compare_swap64(free_at, seen, now, MM_SCOPE_DEVICE)) != seen)
        seen = found;
#endif
    return mm_add_relaxed64(free_at, duration, MM_SCOPE_DEVICE);
}

/* In two halves, as the lanes' messages together can pass 32 bits. */
MM_WORKER uint64_t mm_soft_bytes_through_lane(uint32_t bytes)
{
    return ((uint64_t)mm_sum_through_lane(bytes >> 16) << 16) + mm_sum_through_lane(bytes & 0xffff);
}

/* For all lanes, each with an operation that `moves`, or none. Those to one peer book together. */
MM_WORKER uint64_t mm_soft_due_ns(const struct mm_soft_engine *nic,
                                  const struct mm_soft_region *regions, bool moves, int peer,
                                  uint32_t bytes)
{
    if (nic->ns_a_byte == 0 && nic->latency_ns == 0)
        return 0;
    const uint64_t now = mm_now_ns();
    uint64_t due = now;
    for (uint32_t left = mm_ballot(moves && nic->ns_a_byte != 0); left != 0;) {
        const int next = (int)mm_from_lane((uint32_t)peer, mm_lowest_bit(left));
        const bool goes = moves && peer == next;
        const uint64_t through =
            (uint64_t)((float)mm_soft_bytes_through_lane(goes ? bytes : 0) * nic->ns_a_byte) + 1;
        uint64_t begins = 0;
        if (mm_lane() == MM_LANES - 1) {
            uint64_t *incoming = regions[next].link_free_at;
            const uint64_t sent = mm_soft_book(&nic->control->link_free_at, now, through);
            const uint64_t received = incoming ? mm_soft_book(incoming, now, through) : 0;
            begins = MM_MAX(sent, received);
        }
        begins = mm_from_lane64(begins, MM_LANES - 1);
        due = goes ? begins + through : due;
        left &= ~mm_ballot(goes);
    }
    return moves ? due + nic->latency_ns : 0;
}

#endif
