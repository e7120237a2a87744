/* What a worker's lanes do together to whole rows: round, fill and checksum. */
#ifndef MM_DISPATCH_ROWS_H
#define MM_DISPATCH_ROWS_H

#include "base/hash.h"
#include "dispatch/work.h"

/* Eight bfloat16 values: one 16-byte access. */
struct __attribute__((may_alias)) mm_vector {
    alignas(16) uint32_t pairs[4];
};

/* Half of one. */
struct __attribute__((may_alias)) mm_quad {
    alignas(8) uint32_t pairs[2];
};

MM_WORKER float mm_pair_first(uint32_t pair)
{
    return mm_float_from_bits(pair << 16);
}

MM_WORKER float mm_pair_second(uint32_t pair)
{
    return mm_float_from_bits(pair & 0xffff0000U);
}

MM_WORKER struct mm_vector mm_round_vector(const float values[8])
{
    struct mm_vector rounded;
    MM_UNROLL
    for (size_t pair = 0; pair < 4; pair++)
        rounded.pairs[pair] = mm_bf16_pair(values[2 * pair], values[2 * pair + 1]);
    return rounded;
}

MM_WORKER void mm_fill(struct mm_team team, void *buffer, uint64_t bytes, uint32_t word)
{
    const struct mm_vector filling = {{word, word, word, word}};
    for (uint64_t vector = team.worker * MM_LANES + mm_lane(); vector < bytes / sizeof filling;
         vector += (uint64_t)team.workers * MM_LANES)
        ((struct mm_vector *)buffer)[vector] = filling;
}

/* Adds a checksum of a row and its `name` to `*total`. The order of rows does not matter. */
MM_WORKER void mm_checksum_row(uint64_t *total, uint64_t name, const void *row, uint32_t bytes)
{
    uint64_t sum = 0;
    MM_NO_UNROLL
    for (uint32_t vector = mm_lane(); vector < bytes / sizeof(struct mm_vector);
         vector += MM_LANES) {
        const struct mm_vector data = ((const struct mm_vector *)row)[vector];
        const uint64_t low = (uint64_t)data.pairs[1] << 32 | data.pairs[0];
        const uint64_t high = (uint64_t)data.pairs[3] << 32 | data.pairs[2];
        sum += mm_mix(mm_mix(mm_hash(name, vector) ^ low) ^ high);
    }
    for (int distance = MM_LANES / 2; distance > 0; distance /= 2)
        sum += mm_from_lane64(sum, mm_lane() ^ distance);
    mm_count_traffic(total, sum);
}

#endif
