/*
 * The order of a call's GEMM jobs. A job is one column block of one projection of one tile. Workers
 * claim jobs from one list, and a job waits only for jobs before it, so the list always drains:
 *
 *     shared up | wave 0 | shared down | wave 1 | wave 2 ...
 *
 * The shared expert needs nothing from other ranks, so it fills the wait for the first tokens. A
 * lone rank may put the shared down jobs before wave 0, as it can sum no token without them.
 */
#ifndef MM_DISPATCH_SCHEDULE_H
#define MM_DISPATCH_SCHEDULE_H

#include "dispatch/receive.h"

struct mm_job {
    enum mm_projection projection;
    bool is_shared;
    bool weights_reused; /* another tile's job reads the same weights about now */
    uint32_t wave;
    uint32_t slot;
    uint32_t column;
    uint32_t first_row; /* in the wave; for the shared expert, the first token */
    uint32_t rows;
    uint32_t *done; /* the tile's counters */
};

/* A claimant's place in the list. Start it at zero. */
struct mm_schedule {
    uint32_t part;
    uint32_t first_job; /* of that part */
    uint32_t tiles;     /* of that part, once it is open */
    uint32_t last_wave; /* known once the first wave is open */
    bool is_open;
};

/* The parts between these two are wave 0 and the shared down jobs, in the plan's order. */
enum { MM_PART_SHARED_UP, MM_PART_SECOND_WAVE = 3 };

MM_WORKER uint32_t mm_shared_tiles(const struct mm_work *work)
{
    return work->shape.shared.columns[MM_UP] ? MM_CEIL_DIV(work->args.tokens, work->plan.tile_rows)
                                             : 0;
}

MM_WORKER void mm_shared_job(const struct mm_work *work, enum mm_projection projection,
                             uint32_t index, struct mm_job *job)
{
    const uint32_t tiles = mm_shared_tiles(work), columns = work->shape.shared.columns[projection];
    const uint32_t band_first = index / columns / work->plan.band_tiles * work->plan.band_tiles;
    const uint32_t band_tiles = MM_MIN(work->plan.band_tiles, tiles - band_first);
    const uint32_t in_band = index - band_first * columns, tile = band_first + in_band % band_tiles;
    const uint32_t size = mm_even_tile_rows(work, work->args.tokens);
    job->projection = projection;
    job->is_shared = true;
    job->weights_reused = tiles > 1;
    job->wave = job->slot = 0;
    job->column = in_band / band_tiles;
    job->first_row = tile * size;
    job->rows = MM_MIN(size, work->args.tokens - tile * size);
    job->done = work->buffers.shared_tiles[tile].done;
}

/*
 * A wave runs in rounds of `round_tiles` tiles, and each round's down jobs follow the next round's
 * up jobs: up 0, up 1, down 0, up 2, down 1 ... So results leave early, and a down job rarely
 * waits. Turns `index` into one among the jobs of its projection.
 */
MM_WORKER enum mm_projection mm_interleave(const struct mm_work *work, uint32_t tiles,
                                           uint32_t *index)
{
    const uint32_t ups = work->shape.routed.columns[MM_UP],
                   downs = work->shape.routed.columns[MM_DOWN];
    const uint32_t size = work->plan.round_tiles;
    if (*index < MM_MIN(size, tiles) * ups)
        return MM_UP;
    const uint32_t rounds = MM_CEIL_DIV(tiles, size);
    const uint32_t round =
        rounds == 1 ? 0 : MM_MIN((*index - size * ups) / (size * (ups + downs)), rounds - 2);
    const uint32_t ups_through_next = MM_MIN((round + 2) * size, tiles) * ups;
    const uint32_t downs_before = round * size * downs;
    if (*index < ups_through_next + downs_before) {
        *index -= downs_before;
        return MM_UP;
    }
    *index -= ups_through_next;
    return MM_DOWN;
}

/* Within a band, the tiles take each column block together, so its weights are read once. */
MM_WORKER void mm_routed_job(const struct mm_work *work, uint32_t wave, uint32_t wave_tiles,
                             uint32_t index, struct mm_job *job)
{
    struct mm_tile *tiles = work->buffers.tiles + (size_t)wave * work->buffers.wave_tiles;
    job->projection = mm_interleave(work, wave_tiles, &index);
    const uint32_t columns = work->shape.routed.columns[job->projection];
    const uint32_t band_first = tiles[index / columns].band_first;
    const uint32_t band_tiles = tiles[index / columns].band_tiles;
    const uint32_t in_band = index - band_first * columns;
    /* NOLINTNEXTLINE(clang-analyzer-core.DivideZero): a band has at least one tile */
    struct mm_tile *tile = &tiles[band_first + in_band % band_tiles];
    job->is_shared = false;
    job->weights_reused = band_tiles > 1;
    job->wave = wave;
    job->slot = tile->slot;
    job->column = in_band / band_tiles;
    job->first_row = tile->first_row;
    job->rows = tile->rows;
    job->done = tile->done;
}

MM_WORKER bool mm_await_wave_computed(const struct mm_link *link, const struct mm_work *work,
                                      uint32_t wave)
{
    const struct mm_wave *state = &work->buffers.wave_state[wave];
    return mm_await_plan(link, work, wave) &&
           mm_await_count(&link->watch, &state->down_jobs_done,
                          state->tiles * mm_tile_reports(work, &work->shape.routed, MM_DOWN),
                          MM_PHASE_EXPERTS);
}

/*
 * Waits until earlier waves have no more use for this one's rows of the pool. A claimant calls it
 * for every wave in turn, so those before the last `pool_waves` need no look.
 */
MM_WORKER bool mm_await_pool(const struct mm_link *link, const struct mm_work *work, uint32_t wave)
{
    MM_NO_UNROLL
    for (uint32_t back = MM_MIN(wave, work->buffers.pool_waves); back > 0; back--) {
        const struct mm_wave *before = &work->buffers.wave_state[wave - back];
        if (mm_all_lanes(back < work->buffers.pool_waves && !mm_takes_pool(work, wave) &&
                         !mm_takes_pool(work, wave - back)))
            continue;
        if (!mm_await_wave_computed(link, work, wave - back) ||
            (work->shape.ranks > 1 && mm_all_lanes(before->rows != 0) &&
             !mm_await_count(&link->watch, &before->retired, 1, MM_PHASE_COMBINE)))
            return false;
    }
    return true;
}

/* Claims the next job. False when none is left, or the rank has stopped. */
MM_WORKER bool mm_next_job(const struct mm_link *link, const struct mm_work *work,
                           struct mm_schedule *schedule, struct mm_job *job)
{
    const uint32_t claimed = mm_claim(MM_COOP_WARP, &work->buffers.progress->next_job, 1);
    const uint32_t shared_down_part = work->plan.shared_goes_first ? 1 : 2;
    for (; schedule->part < MM_PART_SECOND_WAVE + schedule->last_wave;
         schedule->part++, schedule->is_open = false) {
        const uint32_t part = schedule->part, index = claimed - schedule->first_job;
        uint32_t jobs;
        if (part == MM_PART_SHARED_UP || part == shared_down_part) {
            const enum mm_projection projection = part == MM_PART_SHARED_UP ? MM_UP : MM_DOWN;
            jobs = mm_shared_tiles(work) * work->shape.shared.columns[projection];
            if (index < jobs)
                mm_shared_job(work, projection, index, job);
        } else {
            const uint32_t wave = part < MM_PART_SECOND_WAVE ? 0 : part - MM_PART_SECOND_WAVE + 1;
            if (!schedule->is_open) {
                if (!mm_await_plan(link, work, wave) || !mm_await_pool(link, work, wave))
                    return false;
                schedule->tiles = work->buffers.wave_state[wave].tiles;
                schedule->last_wave = wave + work->buffers.wave_state[wave].later_waves;
                schedule->is_open = true;
            }
            jobs = schedule->tiles *
                   (work->shape.routed.columns[MM_UP] + work->shape.routed.columns[MM_DOWN]);
            if (index < jobs)
                mm_routed_job(work, wave, schedule->tiles, index, job);
        }
        if (index < jobs)
            return true;
        schedule->first_job += jobs;
    }
    return false;
}

MM_WORKER const struct mm_ffn *mm_job_ffn(const struct mm_work *work, const struct mm_job *job)
{
    return job->is_shared ? &work->shape.shared : &work->shape.routed;
}

/* The two arrays of rows that a job goes between. */
struct mm_operands {
    const char *in;
    char *out;
    uint32_t in_bytes, out_bytes; /* from row to row */
    uint32_t depth, features;     /* values in a row of each */
};

MM_WORKER struct mm_operands mm_job_operands(const struct mm_work *work, const struct mm_job *job)
{
    const struct mm_ffn *ffn = mm_job_ffn(work, job);
    struct mm_operands up = {work->buffers.window + work->buffers.at.token_rows,
                             ffn->activations,
                             work->shape.token_pitch,
                             ffn->activation_bytes,
                             work->shape.hidden,
                             ffn->intermediate};
    if (mm_expands(work)) {
        up.in = job->is_shared ? (const char *)mm_input_row(work, 0) : work->buffers.expanded;
        up.in_bytes = work->shape.row_bytes;
    }
    const struct mm_operands down = {
        ffn->activations,      work->buffers.window + work->buffers.at.result_rows,
        ffn->activation_bytes, work->shape.row_bytes,
        ffn->intermediate,     work->shape.hidden};
    return job->projection == MM_UP ? up : down;
}

/* The rows that one row of a job reads and writes: token to activation, or activation to result. */
MM_WORKER void mm_job_row(const struct mm_work *work, const struct mm_job *job, uint32_t index,
                          uint32_t *reads, uint32_t *writes)
{
    const uint32_t row = job->first_row + index;
    uint32_t token_row = row, activation_row = row;
    uint32_t result_row = row * work->shape.token_terms + work->shape.top_k;
    if (!job->is_shared) {
        const struct mm_row planned =
            work->buffers.rows[(size_t)job->wave * work->buffers.wave_rows + row];
        token_row = mm_expands(work) ? mm_expanded_row(work, planned.token_row) : planned.token_row;
        activation_row = mm_pool_row(work, job->wave) + row;
        result_row = planned.result_row;
    }
    *reads = job->projection == MM_UP ? token_row : activation_row;
    *writes = job->projection == MM_UP ? activation_row : result_row;
}

/* The routing weight of one row of a routed expert's job. */
MM_WORKER float mm_job_row_weight(const struct mm_work *work, const struct mm_job *job,
                                  uint32_t index)
{
    const size_t row = (size_t)job->wave * work->buffers.wave_rows + job->first_row + index;
    return work->buffers.entry_terms[work->buffers.rows[row].entry].weight;
}

/* Waits for the job's own inputs alone. `reads` is from mm_job_row. */
MM_WORKER bool mm_await_job(const struct mm_link *link, const struct mm_work *work, uint64_t call,
                            const struct mm_job *job, const uint32_t *reads)
{
    if (job->projection == MM_DOWN)
        return mm_await_count(&link->watch, &job->done[MM_UP],
                              mm_tile_reports(work, mm_job_ffn(work, job), MM_UP),
                              MM_PHASE_EXPERTS);
    bool arrived = true;
    MM_NO_UNROLL
    for (uint32_t first = 0; arrived && mm_all_lanes(!job->is_shared && first < job->rows);
         first += MM_LANES) {
        const uint32_t row = reads[MM_MIN(first + mm_lane(), job->rows - 1)];
        const bool is_remote = row >= work->buffers.token_stride;
        arrived =
            mm_expands(work)
                ? mm_await_count(&link->watch, is_remote ? &work->buffers.is_expanded[row] : NULL,
                                 job->wave + 1, MM_PHASE_DISPATCH)
                : mm_await_token(link, work, call, job->wave, row, mm_slot_pass(work, job->slot));
    }
    return arrived;
}

/* One lane calls this, after the job's stores. */
MM_WORKER void mm_finish_job(const struct mm_work *work, const struct mm_job *job)
{
    /* Both order those stores before the count, for the jobs, senders and sums that read them. */
    mm_add_acq_rel32(&job->done[job->projection], 1, MM_SCOPE_DEVICE);
    if (job->projection == MM_DOWN && !job->is_shared)
        mm_add_acq_rel32(&work->buffers.wave_state[job->wave].down_jobs_done, 1, MM_SCOPE_DEVICE);
}

#endif
