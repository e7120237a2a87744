/* A copy that the lanes of a worker share. */
#ifndef MM_TRANSPORT_CORE_COPY_H
#define MM_TRANSPORT_CORE_COPY_H

#include "base/lanes.h"

#include <string.h>

#ifdef __CUDACC__

/* Addresses and size are multiples of 16. Each of the LOADS in flight costs four registers. */
template <int LOADS> MM_WORKER void mm_copy_vectors(char *to, const char *from, uint32_t bytes)
{
    constexpr int ROW = MM_LANES * sizeof(uint4);
    const int mine = mm_lane() * (int)sizeof(uint4);
    to += mine;
    from += mine;
    /* All lanes leave together, or the compiler would doubt from here on that the warp is whole. */
    MM_NO_UNROLL
    for (int left = (int)bytes - mine; mm_ballot(left > 0) != 0; left -= LOADS * ROW) {
        /* Left unset, they would hold their registers far outside the loop. */
        uint4 held[LOADS] = {};
        MM_UNROLL
        for (int i = 0; i < LOADS; i++)
            if (i * ROW < left)
                held[i] = __ldcg((const uint4 *)(from + i * ROW));
        MM_UNROLL
        for (int i = 0; i < LOADS; i++)
            if (i * ROW < left)
                __stcg((uint4 *)(to + i * ROW), held[i]);
        to += LOADS * ROW;
        from += LOADS * ROW;
    }
}

MM_WORKER void mm_copy_together(char *to, const char *from, uint32_t bytes)
{
    mm_copy_vectors<4>(to, from, bytes);
}

#else

MM_WORKER void mm_copy_together(char *to, const char *from, uint32_t bytes)
{
    memcpy(to, from, bytes);
}

#endif

#endif
