/* The end of a call: each token's results are added in a fixed order, once they are there. */
#ifndef MM_DISPATCH_OUTPUTS_H
#define MM_DISPATCH_OUTPUTS_H

#include "dispatch/results.h"
#include "dispatch/schedule.h"
#include "dispatch/sums.h"

/* Waits for the ranks that the token went to, and for its row of the shared expert. */
MM_WORKER bool mm_await_terms(const struct mm_link *link, const struct mm_work *work, uint64_t call,
                              uint32_t wave, uint32_t token)
{
    bool ready = mm_await_results(link, work, call, wave, token);
    if (ready && !work->args.packs_rows && mm_shared_tiles(work)) {
        const uint32_t tile = token / mm_even_tile_rows(work, work->args.tokens);
        ready =
            mm_await_count(&link->watch, &work->buffers.shared_tiles[tile].done[MM_DOWN],
                           mm_tile_reports(work, &work->shape.shared, MM_DOWN), MM_PHASE_EXPERTS);
    }
    mm_sync_lanes(); /* passes what each lane acquired on to the others */
    return ready;
}

/* Waits for a lone rank's tiles that hold the token. Each lane acquires only some of them. */
MM_WORKER bool mm_await_own_tiles(const struct mm_link *link, const struct mm_work *work,
                                  uint32_t wave, uint32_t token)
{
    const struct mm_tile *tiles = work->buffers.tiles + (size_t)wave * work->buffers.wave_tiles;
    bool ready = true;
    for (uint32_t first = 0; ready && first < work->shape.top_k; first += MM_LANES) {
        const uint32_t choice = MM_MIN(first + mm_lane(), work->shape.top_k - 1);
        const uint32_t tile = work->buffers.route_tiles[token * work->shape.top_k + choice];
        ready =
            mm_await_count(&link->watch, tile != MM_NO_ROW ? &tiles[tile].done[MM_DOWN] : NULL,
                           mm_tile_reports(work, &work->shape.routed, MM_DOWN), MM_PHASE_EXPERTS);
    }
    return ready;
}

/*
 * Writes the output. Few or long tokens are cut into pieces, so that all workers end together. A
 * lone rank has warps to spare, which take the tokens in the order in which the GEMMs finish them.
 */
MM_WORKER bool mm_sum_outputs(const struct mm_link *link, const struct mm_work *work, uint64_t call,
                              uint32_t workers, uint32_t sum_terms)
{
    if (work->args.tokens == 0)
        return true;
    const uint32_t vectors = work->shape.row_bytes / sizeof(struct mm_vector);
    const uint32_t wanted_pieces = MM_CEIL_DIV(MM_SUM_TASKS_A_WORKER * workers, work->args.tokens);
    const uint32_t piece_vectors =
        MM_ROUND_UP(MM_MIN(MM_CEIL_DIV(vectors, wanted_pieces),
                           (uint32_t)(MM_MOST_PIECE_BYTES / sizeof(struct mm_vector))),
                    (uint32_t)MM_SUM_VECTORS * MM_LANES);
    const uint32_t pieces = MM_CEIL_DIV(vectors, piece_vectors);
    const bool early = work->shape.sums_early && mm_plans_alone(work);
    uint32_t computed_wave = MM_NO_ROW;
    for (uint32_t task; (task = mm_claim(MM_COOP_WARP, &work->buffers.progress->next_sum, 1)) <
                        work->args.tokens * pieces;) {
        const uint32_t token =
            early ? mm_from_lane(work->buffers.sum_order[task / pieces], 0) : task / pieces;
        const uint32_t first = task % pieces * piece_vectors;
        const uint32_t wave = token / MM_CHUNK_TOKENS / work->buffers.wave_chunks;
        const struct mm_sum sum = {work->buffers.terms + (size_t)token * work->shape.token_terms,
                                   work->shape.token_terms, true,
                                   work->buffers.routes + (size_t)token * work->shape.top_k};
        if (!work->args.packs_rows && !early && wave != computed_wave &&
            !mm_await_wave_computed(link, work, wave))
            return false;
        computed_wave = wave;
        const struct mm_term term = mm_lane_term(work, sum, 0);
        if ((early && !mm_await_own_tiles(link, work, wave, token)) ||
            !mm_await_terms(link, work, call, wave, token))
            return false;
        const uint64_t began = mm_stamp(work);
        mm_sum_rows(work, sum, term, sum_terms, first, MM_MIN(first + piece_vectors, vectors),
                    (char *)(work->buffers.output + (size_t)token * work->shape.hidden));
        mm_stamp_span(work, MM_SUMMING, began);
    }
    return true;
}

#endif
