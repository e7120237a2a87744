/* What a worker's lanes do together to whole rows: add, copy, fill and checksum. */
#ifndef MM_DISPATCH_ROWS_H
#define MM_DISPATCH_ROWS_H

#include "base/hash.h"
#include "dispatch/work.h"

/* Eight bfloat16 values: one 16-byte access. */
struct __attribute__((may_alias)) mm_vector {
    alignas(16) uint32_t pairs[4];
};

enum { MM_SUM_VECTORS = 2, MM_SUM_TERMS = 4 }; /* a lane has their product of loads in flight */

enum { MM_SUM_AHEAD = 2 }; /* and asks L2 for what it will load this many steps later */

MM_WORKER void mm_prefetch(const void *address)
{
#ifdef __CUDACC__
    asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
#else
    (void)address; /* a CPU sees the stride by itself */
#endif
}

MM_WORKER float mm_pair_first(uint32_t pair)
{
    return mm_float_from_bits(pair << 16);
}

MM_WORKER float mm_pair_second(uint32_t pair)
{
    return mm_float_from_bits(pair & 0xffff0000U);
}

MM_WORKER void mm_accumulate(float sums[8], struct mm_vector addend, float weight)
{
    MM_UNROLL
    for (int pair = 0; pair < 4; pair++) {
        sums[2 * pair] += weight * mm_pair_first(addend.pairs[pair]);
        sums[2 * pair + 1] += weight * mm_pair_second(addend.pairs[pair]);
    }
}

MM_WORKER struct mm_vector mm_round_vector(const float values[8])
{
    struct mm_vector rounded;
    MM_UNROLL
    for (int pair = 0; pair < 4; pair++)
        rounded.pairs[pair] = mm_bf16_pair(values[2 * pair], values[2 * pair + 1]);
    return rounded;
}

/* A sum's terms. Each lane keeps one, which saves a trip to memory at every step along the row. */
struct mm_terms {
    const struct mm_term *all;
    uint32_t count;
    struct mm_term kept;
};

MM_WORKER struct mm_term mm_term_at(const struct mm_terms *terms, uint32_t index)
{
    const struct mm_term none = {MM_NO_ROW, 0};
    if (index >= MM_LANES)
        return index < terms->count ? terms->all[index] : none;
    const struct mm_term term = {
        mm_from_lane(terms->kept.row, (int)index),
        mm_float_from_bits(mm_from_lane(mm_float_bits(terms->kept.weight), (int)index))};
    return term;
}

/* Adds MM_SUM_TERMS terms from `first` to the sums of a lane's vectors, which start at `vector`. */
MM_WORKER void mm_add_terms(const struct mm_work *work, const struct mm_terms *terms,
                            uint32_t first, uint32_t vector, uint32_t end,
                            float sums[MM_SUM_VECTORS][8])
{
    struct mm_vector addends[MM_SUM_TERMS][MM_SUM_VECTORS];
    float weights[MM_SUM_TERMS];
    MM_UNROLL
    for (uint32_t index = 0; index < MM_SUM_TERMS; index++) {
        const struct mm_term term = mm_term_at(terms, first + index);
        const char *row =
            work->window + mm_result_offset(work, term.row == MM_NO_ROW ? 0 : term.row);
        const uint32_t ahead = vector + mm_lane() + MM_SUM_AHEAD * MM_SUM_VECTORS * MM_LANES;
        if (term.row != MM_NO_ROW && ahead < end)
            mm_prefetch((const struct mm_vector *)row + ahead);
        weights[index] = term.weight;
        MM_UNROLL
        for (uint32_t part = 0; part < MM_SUM_VECTORS; part++) {
            const uint32_t at = vector + part * MM_LANES;
            const struct mm_vector zero = {{0, 0, 0, 0}};
            addends[index][part] = zero;
            if (term.row != MM_NO_ROW && at < end)
                addends[index][part] = ((const struct mm_vector *)row)[at];
        }
    }
    MM_UNROLL
    for (uint32_t index = 0; index < MM_SUM_TERMS; index++) {
        MM_UNROLL
        for (uint32_t part = 0; part < MM_SUM_VECTORS; part++)
            mm_accumulate(sums[part], addends[index][part], weights[index]);
    }
}

/* Vectors `first` to `end` of the terms' weighted sum, in order, in float32. `sum` may be a term.
 */
MM_WORKER void mm_sum_rows(const struct mm_work *work, const struct mm_term *terms, uint32_t count,
                           uint32_t first, uint32_t end, void *sum)
{
    struct mm_terms list = {terms, count, {MM_NO_ROW, 0}};
    if ((uint32_t)mm_lane() < count)
        list.kept = terms[mm_lane()];
    for (uint32_t base = first; base < end; base += MM_SUM_VECTORS * MM_LANES) {
        const uint32_t vector = base + mm_lane();
        float sums[MM_SUM_VECTORS][8] = {{0}};
        MM_NO_UNROLL
        for (uint32_t done = 0; done < count; done += MM_SUM_TERMS)
            mm_add_terms(work, &list, done, vector, end, sums);
        MM_UNROLL
        for (uint32_t part = 0; part < MM_SUM_VECTORS; part++)
            if (vector + part * MM_LANES < end)
                ((struct mm_vector *)sum)[vector + part * MM_LANES] = mm_round_vector(sums[part]);
    }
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
