/*
 * Weighted sums of result rows, in order and in float32.
 *
 * A result that travels as FP8 is a run of blocks, each of four scales and then up to 512 values.
 * So it can replace the bfloat16 row that it is made from, as that is read.
 */
#ifndef MM_DISPATCH_SUMS_H
#define MM_DISPATCH_SUMS_H

#include "base/fp8.h"
#include "dispatch/rows.h"

enum {
    MM_GROUP_VECTORS = MM_FP8_GROUP / 8,
    MM_BLOCK_VECTORS = 4 * MM_GROUP_VECTORS,
    MM_BLOCK_SCALE_BYTES = 4 * sizeof(float),
    /* A lane's vectors in one step of a sum, and how many of them share a scale. */
    MM_SUM_VECTORS = MM_LANES > 1 ? 2 : MM_GROUP_VECTORS,
    MM_LANE_GROUP_VECTORS = MM_CEIL_DIV(MM_GROUP_VECTORS, MM_LANES),
    MM_SUM_TERMS = 8, /* the most that a step has in flight */
    MM_FEW_TERMS = 4,
    MM_FEW_VECTORS = 4,
};

/* Marks the row of a term that is in FP8. */
#define MM_ROW_IN_FP8 0x80000000U

/* Either a token's output, or what a rank returns for one. */
struct mm_sum {
    const struct mm_term *terms;
    uint32_t count;
    bool is_output;                /* a constant */
    const struct mm_route *routes; /* of an output's token */
};

/* The term `first` + lane. A lone result returns as it is, and its token's rank weighs it. */
MM_WORKER struct mm_term mm_lane_term(const struct mm_work *work, struct mm_sum sum, uint32_t first)
{
    const uint32_t index = first + mm_lane();
    struct mm_term term = {MM_NO_ROW, 0};
    if (index < sum.count)
        term = sum.terms[index];
    if (!sum.is_output) {
        term.weight = sum.count == 1 ? 1 : term.weight;
    } else if (mm_is_quantised(work->shape.formats.results) && index < work->shape.top_k) {
        const uint32_t rank = sum.routes[index].home.rank;
        term.row |= rank != MM_NO_RANK && rank != work->shape.rank ? MM_ROW_IN_FP8 : 0;
    }
    return term;
}

MM_WORKER uint32_t mm_fp8_scale_offset(uint32_t vector)
{
    return vector / MM_BLOCK_VECTORS * (MM_BLOCK_SCALE_BYTES + 8 * MM_BLOCK_VECTORS) +
           vector % MM_BLOCK_VECTORS / MM_GROUP_VECTORS * (uint32_t)sizeof(float);
}

MM_WORKER uint32_t mm_fp8_values_offset(uint32_t vector)
{
    return (vector / MM_BLOCK_VECTORS + 1) * MM_BLOCK_SCALE_BYTES + 8 * vector;
}

/* The terms that a worker's lanes hold, in order from the first lane. */
struct mm_held_terms {
    struct mm_term term;
    uint32_t count;
};

/* Closes the gaps that unused terms leave, so that a sum's steps need not look for them. */
MM_WORKER struct mm_held_terms mm_hold_terms(struct mm_term term)
{
    const uint32_t used = mm_ballot(term.row != MM_NO_ROW);
    struct mm_held_terms held = {term, (uint32_t)mm_count_bits(used)};
    if ((used & (used + 1)) == 0)
        return held;
    uint32_t later = used;
    MM_NO_UNROLL
    for (uint32_t index = 1; index < held.count; index++)
        later &= index <= (uint32_t)mm_lane() ? later - 1 : later;
    held.term.row = mm_from_lane(term.row, mm_lowest_bit(later));
    held.term.weight =
        mm_float_from_bits(mm_from_lane(mm_float_bits(term.weight), mm_lowest_bit(later)));
    return held;
}

/* A result is read once, so it should be the first to leave L2. */
MM_WORKER struct mm_vector mm_load_vector(const char *at)
{
#ifdef __CUDACC__
    return __builtin_bit_cast(struct mm_vector, __ldcs((const uint4 *)at));
#else
    return *(const struct mm_vector *)at;
#endif
}

/* Eight values of a term in FP8, as two words and then their scale. */
MM_WORKER struct mm_vector mm_load_fp8_addend(const char *row, uint32_t vector)
{
    const struct mm_quad values = *(const struct mm_quad *)(row + mm_fp8_values_offset(vector));
    const uint32_t scale = *(const uint32_t *)(row + mm_fp8_scale_offset(vector));
    const struct mm_vector addend = {{values.pairs[0], values.pairs[1], scale, 0}};
    return addend;
}

MM_WORKER void mm_accumulate(float sums[8], struct mm_vector addend, float weight)
{
#ifdef __CUDACC__
    MM_UNROLL
    for (size_t pair = 0; pair < 4; pair++) {
        sums[2 * pair] = mm_add_product(sums[2 * pair], weight, mm_pair_first(addend.pairs[pair]));
        sums[2 * pair + 1] =
            mm_add_product(sums[2 * pair + 1], weight, mm_pair_second(addend.pairs[pair]));
    }
#else
    mm_bf16 values[8]; /* in a form that the host's compiler vectorises */
    memcpy(values, &addend, sizeof values);
    for (size_t index = 0; index < 8; index++)
        sums[index] += weight * mm_bf16_to_float(values[index]);
#endif
}

MM_WORKER void mm_accumulate_fp8(float sums[8], struct mm_vector addend, float weight)
{
    const float factor = weight * mm_float_from_bits(addend.pairs[2]);
    MM_UNROLL
    for (size_t pair = 0; pair < 4; pair++) {
        float values[2];
        mm_fp8_pair_to_floats(addend.pairs[pair / 2] >> pair % 2 * 16, values);
        sums[2 * pair] = mm_add_product(sums[2 * pair], factor, values[0]);
        sums[2 * pair + 1] = mm_add_product(sums[2 * pair + 1], factor, values[1]);
    }
}

/*
 * Adds the terms to the sums of a lane's vectors, which start at `vector`. Past `end`, it takes the
 * last one again. The loads of `batch` terms, a constant that suits the caller's registers, are in
 * flight together. One warp runs so few instructions a microsecond that they bound a sum, so
 * `any_in_fp8` is a constant too.
 */
MM_WORKER void mm_add_terms(const struct mm_work *work, struct mm_held_terms held, bool any_in_fp8,
                            uint32_t batch, uint32_t vector, uint32_t end,
                            float sums[MM_SUM_VECTORS][8])
{
    batch = MM_MIN(batch, (uint32_t)MM_LANES);
    const char *first_row = work->buffers.window + mm_result_offset(work, 0);
    uint32_t vectors[MM_SUM_VECTORS];
    const char *in_first_row[MM_SUM_VECTORS];
    MM_UNROLL
    for (uint32_t part = 0; part < MM_SUM_VECTORS; part++) {
        vectors[part] = MM_MIN(vector + part * MM_LANES, end - 1);
        in_first_row[part] = first_row + vectors[part] * sizeof(struct mm_vector);
        MM_FROM_HERE64(in_first_row[part]);
    }
    MM_NO_UNROLL
    for (uint32_t done = 0; done < held.count; done += batch) {
        uint32_t rows[MM_SUM_TERMS];
        struct mm_vector addends[MM_SUM_TERMS][MM_SUM_VECTORS];
        /* The last term fills the batch, with no weight: a branch would hold back its loads. */
        MM_UNROLL
        for (uint32_t index = 0; index < batch; index++)
            rows[index] = mm_from_lane(held.term.row, (int)MM_MIN(done + index, held.count - 1));
        MM_UNROLL
        for (uint32_t index = 0; index < batch; index++) {
            const uint32_t row = any_in_fp8 ? rows[index] & ~MM_ROW_IN_FP8 : rows[index];
            const uint64_t offset = (uint64_t)row * work->shape.row_bytes;
            MM_UNROLL
            for (uint32_t part = 0; part < MM_SUM_VECTORS; part++)
                addends[index][part] = row != rows[index]
                                           ? mm_load_fp8_addend(first_row + offset, vectors[part])
                                           : mm_load_vector(in_first_row[part] + offset);
        }
        float weights[MM_SUM_TERMS];
        MM_UNROLL
        for (uint32_t index = 0; index < batch; index++) {
            const uint32_t weight =
                mm_from_lane(mm_float_bits(held.term.weight), (int)(done + index));
            weights[index] = done + index < held.count ? mm_float_from_bits(weight) : 0;
        }
        /* Short of registers, ptxas would add one term before it loads the next. This adds 0. */
        uint32_t after_loads = work->shape.row_bytes % 2;
        MM_UNROLL
        for (uint32_t index = 0; index < batch * MM_SUM_VECTORS; index++)
            after_loads &= addends[index / MM_SUM_VECTORS][index % MM_SUM_VECTORS].pairs[0];
        weights[0] = mm_float_from_bits(mm_float_bits(weights[0]) + after_loads);
        MM_UNROLL
        for (uint32_t index = 0; index < batch; index++) {
            if (any_in_fp8 && rows[index] & MM_ROW_IN_FP8) {
                MM_UNROLL
                for (uint32_t part = 0; part < MM_SUM_VECTORS; part++)
                    mm_accumulate_fp8(sums[part], addends[index][part], weights[index]);
                continue;
            }
            MM_UNROLL
            for (uint32_t part = 0; part < MM_SUM_VECTORS; part++)
                mm_accumulate(sums[part], addends[index][part], weights[index]);
        }
    }
}

/* A lane's vectors of one group. Those past the end repeat the last, so they change no scale. */
MM_WORKER void mm_store_group(float sums[][8], uint32_t vector, uint32_t end, char *row)
{
    uint32_t largest = 0;
    MM_UNROLL
    for (uint32_t index = 0; index < 8 * MM_LANE_GROUP_VECTORS; index++)
        largest = MM_MAX(largest, mm_size_bits(sums[index / 8][index % 8]));
    MM_UNROLL
    for (int distance = MM_MIN((int)MM_LANES, (int)MM_GROUP_VECTORS) / 2; distance > 0;
         distance /= 2) {
        const uint32_t other = mm_from_lane(largest, mm_lane() ^ distance);
        largest = MM_MAX(largest, other);
    }
    const float peak = mm_fp8_peak(largest), gain = MM_FP8_LARGEST / peak;
    if (vector % MM_GROUP_VECTORS == 0 && vector < end)
        *(uint32_t *)(row + mm_fp8_scale_offset(vector)) = mm_float_bits(mm_fp8_scale(peak));
    MM_UNROLL
    for (uint32_t part = 0; part < MM_LANE_GROUP_VECTORS; part++) {
        struct mm_quad values = {{0, 0}};
        MM_UNROLL
        for (size_t pair = 0; pair < 4; pair++)
            values.pairs[pair / 2] |=
                mm_fp8_pair(sums[part][2 * pair] * gain, sums[part][2 * pair + 1] * gain)
                << pair % 2 * 16;
        if (vector + part < end)
            *(struct mm_quad *)(row + mm_fp8_values_offset(vector + part)) = values;
    }
}

/*
 * As mm_sum_rows, for whole bfloat16 rows and `count` terms in the first lanes. Beside the GEMMs a
 * load takes over a microsecond, so the rate follows the bytes in flight. With all terms loaded at
 * once no register holds a running sum, and a lane has room for more `vectors`. Both are constants.
 */
MM_WORKER void mm_sum_few_rows(const struct mm_work *work, struct mm_term term, uint32_t count,
                               uint32_t vectors, char *row)
{
    const uint32_t end = work->shape.row_bytes / sizeof(struct mm_vector);
    MM_NO_UNROLL
    for (uint32_t first = 0; first < end; first += vectors * MM_LANES) {
        struct mm_vector addends[MM_FEW_TERMS][MM_FEW_VECTORS] = {{{{0}}}};
        const uint32_t vector = first + mm_lane_afresh();
        MM_UNROLL
        for (uint32_t index = 0; index < count; index++) {
            const char *from = work->buffers.window + vector * sizeof(struct mm_vector) +
                               mm_result_offset(work, mm_from_lane(term.row, (int)index));
            MM_UNROLL
            for (uint32_t part = 0; part < vectors; part++)
                if (vector + part * MM_LANES < end)
                    addends[index][part] =
                        mm_load_vector(from + (size_t)(part * MM_LANES) * sizeof(struct mm_vector));
        }
        float weights[MM_FEW_TERMS];
        MM_UNROLL
        for (uint32_t index = 0; index < count; index++)
            weights[index] =
                mm_float_from_bits(mm_from_lane(mm_float_bits(term.weight), (int)index));
        MM_UNROLL
        for (uint32_t part = 0; part < vectors; part++) {
            float sums[8] = {0};
            MM_UNROLL
            for (uint32_t index = 0; index < count; index++)
                mm_accumulate(sums, addends[index][part], weights[index]);
            if (vector + part * MM_LANES < end)
                ((struct mm_vector *)row)[vector + part * MM_LANES] = mm_round_vector(sums);
        }
    }
}

/*
 * Writes vectors `first` to `end` of the sum to `row`, which may be one of its terms. `term` is
 * from mm_lane_term, for the first lanes' worth.
 */
MM_WORKER void mm_sum_rows(const struct mm_work *work, struct mm_sum sum, struct mm_term term,
                           uint32_t batch, uint32_t first, uint32_t end, char *row)
{
    const bool travel_in_fp8 = mm_is_quantised(work->shape.formats.results);
    const bool outgrows_lanes =
        (sum.is_output || (int)MM_LANES < (int)MM_MAX_TOP_K) && sum.count > MM_LANES;
    struct mm_held_terms held = {term, sum.count};
    if (sum.is_output)
        held = mm_hold_terms(term);
    MM_NO_UNROLL
    for (; first < end; first += MM_SUM_VECTORS * MM_LANES) {
        const uint32_t vector = first + mm_lane();
        float sums[MM_SUM_VECTORS][8] = {{0}};
        uint32_t done = 0;
        MM_NO_UNROLL
        do {
            if (outgrows_lanes)
                held = mm_hold_terms(mm_lane_term(work, sum, done));
            if (travel_in_fp8 && sum.is_output)
                mm_add_terms(work, held, true, MM_CEIL_DIV(batch, 2), vector, end, sums);
            else
                mm_add_terms(work, held, false, batch, vector, end, sums);
        } while (outgrows_lanes && (done += MM_LANES) < sum.count);
        if (travel_in_fp8 && !sum.is_output) {
            mm_sync_lanes(); /* every lane has read the vectors that these stores overwrite */
            MM_UNROLL
            for (uint32_t part = 0; part < MM_SUM_VECTORS; part += MM_LANE_GROUP_VECTORS)
                mm_store_group(&sums[part], vector + part * MM_LANES, end, row);
            continue;
        }
        MM_UNROLL
        for (uint32_t part = 0; part < MM_SUM_VECTORS; part++)
            if (vector + part * MM_LANES < end)
                ((struct mm_vector *)row)[vector + part * MM_LANES] = mm_round_vector(sums[part]);
    }
}

/* What a rank returns for a token. Most have few terms. `batch` is as for mm_sum_rows. */
MM_WORKER void mm_sum_group(const struct mm_work *work, struct mm_sum sum, struct mm_term term,
                            uint32_t batch, char *row)
{
    const bool is_few = MM_LANES > 1 && batch > 1 && !mm_is_quantised(work->shape.formats.results);
    const bool is_roomy = batch > 2;
    if (mm_all_lanes(is_few && sum.count == 2))
        mm_sum_few_rows(work, term, 2, is_roomy ? 4 : 3, row);
    else if (mm_all_lanes(is_few && sum.count == 3))
        mm_sum_few_rows(work, term, 3, is_roomy ? 4 : 2, row);
    else if (mm_all_lanes(is_few && is_roomy && sum.count == 4))
        mm_sum_few_rows(work, term, 4, 3, row);
    else
        mm_sum_rows(work, sum, term, batch, 0, work->shape.row_bytes / sizeof(struct mm_vector),
                    row);
}

#endif
