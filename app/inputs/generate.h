/* Random numbers that depend on a seed and on global indices alone. */
#ifndef MM_APP_INPUTS_GENERATE_H
#define MM_APP_INPUTS_GENERATE_H

#include "base/bf16.h"
#include "base/hash.h"

enum mm_purpose {
    MM_FOR_TOKENS,
    MM_FOR_ROUTING,
    MM_FOR_ROUTER,
    MM_FOR_BIAS,
    MM_FOR_SHARED_GATE,
    MM_FOR_GATE,
    MM_FOR_UP,
    MM_FOR_DOWN,
};

static inline uint64_t mm_random_key(uint64_t seed, enum mm_purpose purpose, uint64_t number)
{
    return mm_hash(mm_hash(seed, purpose), number);
}

/* Rows of the key's endless matrix of bell-shaped values, whose mean is 0. */
void mm_generate_rows(uint64_t key, uint64_t first, uint64_t rows, int columns, float deviation,
                      mm_bf16 *values);

#endif
