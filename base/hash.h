/* A 64-bit mixer, for checksums and for random numbers that depend on a seed and an index alone. */
#ifndef MM_BASE_HASH_H
#define MM_BASE_HASH_H

#include "base/portable.h"

#include <string.h>

/* The SplitMix64 finaliser: a bijection in which each input bit reaches every output bit. */
MM_ANYWHERE uint64_t mm_mix(uint64_t value)
{
    value = (value ^ value >> 30) * 0xbf58476d1ce4e5b9U;
    value = (value ^ value >> 27) * 0x94d049bb133111ebU;
    return value ^ value >> 31;
}

MM_ANYWHERE uint64_t mm_hash(uint64_t seed, uint64_t index)
{
    return mm_mix(mm_mix(seed) + (index + 1) * 0x9e3779b97f4a7c15U);
}

/* On the host. */
static inline uint64_t mm_hash_bytes(uint64_t seed, const void *bytes, size_t count)
{
    uint64_t hash = mm_hash(seed, count);
    for (size_t at = 0; at < count; at += sizeof hash) {
        uint64_t word = 0;
        memcpy(&word, (const char *)bytes + at, MM_MIN(sizeof word, count - at));
        hash = mm_mix(hash + word);
    }
    return hash;
}

#endif
