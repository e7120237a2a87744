/*
 * A counting sort of a wave's entries by expert: count, lay out rows and tiles, place. It needs
 * only the manifests, so it runs while the tokens are in flight. The order of an expert's rows may
 * vary from call to call on a GPU; no arithmetic depends on it.
 */
#ifndef MM_DISPATCH_PLAN_H
#define MM_DISPATCH_PLAN_H

#include "dispatch/manifest.h"

/* Entries that a lane has in flight. Placing one holds three times the registers. */
enum { MM_COUNT_BATCH = 4, MM_PLACE_BATCH = 2 };

/* That different workers plan: one for each block, but none of less than a warp's worth. */
MM_WORKER uint32_t mm_manifest_parts(const struct mm_work *work, struct mm_extent extent,
                                     uint32_t manifests)
{
    const uint32_t entries = MM_MIN(extent.tokens, (uint32_t)MM_CHUNK_TOKENS) *
                             MM_MIN(work->shape.top_k, work->shape.most_slots);
    return MM_MAX(
        /* NOLINTNEXTLINE(clang-analyzer-core.DivideZero): an extent has at least one token */
        MM_MIN(work->plan.blocks / manifests, MM_CEIL_DIV(entries, (uint32_t)MM_CHUNK_TOKENS)), 1U);
}

MM_WORKER bool mm_await_plan(const struct mm_link *link, const struct mm_work *work, uint32_t wave)
{
    return mm_await_count(&link->watch, &work->buffers.wave_state[wave].placed, MM_WAVE_PLACED,
                          MM_PHASE_COUNTS);
}

MM_WORKER uint32_t *mm_slot_count(const struct mm_work *work, uint32_t wave, uint32_t slot)
{
    return work->buffers.slot_counts +
           ((size_t)wave * work->shape.slots + slot) * MM_COUNTER_STRIDE;
}

MM_WORKER uint32_t mm_slot_rows(const struct mm_work *work, uint32_t wave, uint32_t slot)
{
    return slot < work->shape.slots ? *mm_slot_count(work, wave, slot) : 0;
}

MM_WORKER uint32_t mm_first_entry(const struct mm_work *work, uint32_t source, uint32_t chunk)
{
    return (source * work->buffers.chunks + chunk) * work->buffers.manifest_entries;
}

/* The entries of a manifest that one worker plans. */
struct mm_part {
    uint32_t source, chunk;
    uint32_t first, end;
    struct mm_manifest manifest;
};

MM_WORKER bool mm_await_part(const struct mm_link *link, const struct mm_work *work, uint64_t call,
                             uint32_t wave, uint32_t manifest_parts, uint32_t task,
                             struct mm_part *part)
{
    const uint32_t manifest = task / manifest_parts;
    /* NOLINTNEXTLINE(clang-analyzer-core.DivideZero): a job has at least one rank */
    part->source = manifest % work->shape.ranks;
    part->chunk = wave * work->buffers.wave_chunks + manifest / work->shape.ranks;
    if (!mm_await_manifest(link, work, call, part->source, part->chunk, &part->manifest))
        return false;
    const uint32_t size = MM_CEIL_DIV(part->manifest.entries, manifest_parts);
    part->first = task % manifest_parts * size;
    part->end = MM_MIN(part->first + size, part->manifest.entries);
    return true;
}

/* Past the end, the last entry again. */
MM_WORKER struct mm_entry mm_load_entry(const struct mm_work *work, const struct mm_part *part,
                                        uint32_t index)
{
    return mm_entries_at(work, part->manifest.offset)[MM_MIN(index, part->end - 1)];
}

/* Gives each entry its place among its expert's rows, and notes the results owed for them. */
MM_WORKER bool mm_count_part(const struct mm_link *link, const struct mm_work *work, uint32_t wave,
                             const struct mm_part *part)
{
    const struct mm_manifest manifest = part->manifest;
    const uint32_t source = part->source, chunk = part->chunk;
    struct mm_term *terms = work->buffers.entry_terms + mm_first_entry(work, source, chunk);
    bool sound = manifest.entries <= work->buffers.manifest_entries;
    uint32_t owed = 0;
    for (uint32_t first = part->first + mm_lane(); mm_ballot(sound && first < part->end);
         first += MM_COUNT_BATCH * MM_LANES) {
        struct mm_entry entries[MM_COUNT_BATCH];
        uint32_t places[MM_COUNT_BATCH] = {0};
        MM_UNROLL
        for (uint32_t step = 0; step < MM_COUNT_BATCH; step++)
            entries[step] = mm_load_entry(work, part, first + step * MM_LANES);
        MM_UNROLL
        for (uint32_t step = 0; step < MM_COUNT_BATCH; step++) {
            const struct mm_entry entry = entries[step];
            const uint32_t index = first + step * MM_LANES;
            sound = sound && entry.slot < work->shape.slots && entry.choice < work->shape.top_k &&
                    entry.token < manifest.tokens && entry.group <= index + 1;
            if (sound && index < part->end) {
                places[step] =
                    mm_add_relaxed32(mm_slot_count(work, wave, entry.slot), 1, MM_SCOPE_DEVICE);
                owed += entry.group != 0;
            }
        }
        MM_UNROLL
        for (uint32_t step = 0; step < MM_COUNT_BATCH; step++)
            if (first + step * MM_LANES < part->end)
                terms[first + step * MM_LANES].row = places[step];
    }
    if (!sound)
        mm_raise(&link->watch, MM_CAUSE_BAD_MESSAGE,
                 mm_path_to(source, chunk % work->shape.channels, MM_PHASE_COUNTS), 0);
    owed = mm_sum_through_lane(owed);
    if (owed && mm_lane() == MM_LANES - 1)
        mm_add_relaxed32(&work->buffers.results_owed[wave * work->shape.ranks + source], owed,
                         MM_SCOPE_DEVICE);
    return mm_all_lanes(sound);
}

MM_WORKER void mm_cut_tiles(const struct mm_work *work, struct mm_tile *tiles, uint32_t first_tile,
                            uint32_t slot, uint32_t first_row, uint32_t rows)
{
    const uint32_t count = MM_CEIL_DIV(rows, work->plan.tile_rows),
                   size = mm_even_tile_rows(work, rows);
    const uint32_t bands = MM_MAX(MM_CEIL_DIV(count, work->plan.band_tiles), 1U);
    const uint32_t band_tiles = MM_CEIL_DIV(count, bands);
    for (uint32_t index = 0; index < count; index++) {
        const uint32_t band_first = index - index % band_tiles;
        const struct mm_tile tile = {slot,
                                     first_row + index * size,
                                     MM_MIN(size, rows - index * size),
                                     first_tile + band_first,
                                     MM_MIN(band_tiles, count - band_first),
                                     {0, 0}};
        tiles[first_tile + index] = tile;
    }
}

/* Equal shares make all experts one batched GEMM, which does not pay if many are idle or one is
 * hot. */
MM_WORKER uint32_t mm_choose_slot_stride(const struct mm_work *work, uint32_t wave, uint32_t rows)
{
    uint32_t busiest = 0, idle = 0;
    for (uint32_t base = 0; base < work->shape.slots; base += MM_LANES) {
        const bool exists = base + mm_lane() < work->shape.slots;
        const uint32_t count = mm_slot_rows(work, wave, base + mm_lane());
        busiest = MM_MAX(busiest, count);
        idle += mm_count_bits(mm_ballot(exists && count == 0));
    }
    const uint64_t stride = MM_ROUND_UP((uint64_t)mm_max_of_lanes32(busiest), MM_PADDED_ROW_UNIT);
    const bool pays = idle <= work->shape.slots / 4 &&
                      stride * work->shape.slots <= mm_padded_rows_limit(rows, work->shape.slots);
    return pays ? (uint32_t)stride : 0;
}

MM_WORKER void mm_lay_out_wave(const struct mm_work *work, struct mm_extent extent, uint32_t wave)
{
    uint32_t *first_rows = work->buffers.slot_first_row + (size_t)wave * (work->shape.slots + 1);
    uint32_t total_rows = 0, total_tiles = 0;
    uint32_t next_rows = mm_slot_rows(work, wave, mm_lane());
    for (uint32_t base = 0; base < work->shape.slots; base += MM_LANES) {
        const uint32_t slot = base + mm_lane(), rows = next_rows;
        next_rows = mm_slot_rows(work, wave, slot + MM_LANES);
        const uint32_t tiles = MM_CEIL_DIV(rows, work->plan.tile_rows);
        const uint32_t row_end = total_rows + mm_sum_through_lane(rows);
        const uint32_t tile_end = total_tiles + mm_sum_through_lane(tiles);
        if (slot < work->shape.slots) {
            first_rows[slot] = row_end - rows;
            work->buffers.slot_first_tile[(size_t)wave * work->shape.slots + slot] =
                tile_end - tiles;
            mm_cut_tiles(work, work->buffers.tiles + (size_t)wave * work->buffers.wave_tiles,
                         tile_end - tiles, slot, row_end - rows, rows);
        }
        total_rows = mm_from_lane(row_end, MM_LANES - 1);
        total_tiles = mm_from_lane(tile_end, MM_LANES - 1);
    }
    struct mm_wave *state = &work->buffers.wave_state[wave];
    const uint32_t stride =
        work->args.pads_slots ? mm_choose_slot_stride(work, wave, total_rows) : 0;
    if (mm_lane() == 0) {
        state->slot_stride = stride;
        first_rows[work->shape.slots] = state->rows = total_rows;
        state->tiles = total_tiles;
        state->later_waves = (mm_extent_chunks(extent) - 1) / work->buffers.wave_chunks - wave;
    }
    mm_report(&state->laid_out, 1);
}

/* Where an entry falls among the wave's rows. */
struct mm_entry_place {
    uint32_t place;                          /* among its expert's */
    uint32_t first_row, end_row, first_tile; /* of that expert */
};

/* Gives its tile. */
MM_WORKER uint32_t mm_place_entry(const struct mm_work *work, uint64_t call, uint32_t wave,
                                  const struct mm_part *part, uint32_t index, struct mm_entry entry,
                                  struct mm_entry_place seat)
{
    const uint32_t source = part->source, chunk = part->chunk;
    const uint32_t entry_index = mm_first_entry(work, source, chunk) + index;
    const uint32_t place = seat.place, first_row = seat.first_row;
    const uint32_t tile =
        seat.first_tile + place / mm_even_tile_rows(work, seat.end_row - first_row);
    const uint32_t token = chunk * MM_CHUNK_TOKENS + entry.token;
    const uint32_t term = token * work->shape.token_terms + entry.choice;
    const uint32_t stride = work->args.pads_slots ? work->buffers.wave_state[wave].slot_stride : 0;
    const uint32_t pool_row = work->buffers.pool_first_row + mm_pool_row(work, wave) +
                              (stride ? entry.slot * stride : first_row) + place;

    /* The result for a token of this rank goes straight to where its sum reads it. */
    const bool is_own = source == work->shape.rank;
    const struct mm_row row = {mm_token_row(work, call, work->shape.rank, source, token),
                               is_own && !work->args.packs_rows ? term : pool_row, entry_index,
                               tile};
    const struct mm_term addend = {pool_row, entry.weight};
    work->buffers.rows[(size_t)wave * work->buffers.wave_rows + first_row + place] = row;
    work->buffers.entry_terms[entry_index] = addend;
    if (is_own && work->args.packs_rows)
        work->buffers.terms[term].row = pool_row;
    return tile;
}

MM_WORKER void mm_place_part(const struct mm_work *work, uint64_t call, uint32_t wave,
                             const struct mm_part *part)
{
    const struct mm_term *terms =
        work->buffers.entry_terms + mm_first_entry(work, part->source, part->chunk);
    const uint32_t *first_rows =
        work->buffers.slot_first_row + (size_t)wave * (work->shape.slots + 1);
    for (uint32_t first = part->first + mm_lane(); first < part->end;
         first += MM_PLACE_BATCH * MM_LANES) {
        struct mm_entry entries[MM_PLACE_BATCH];
        struct mm_entry_place seats[MM_PLACE_BATCH];
        MM_UNROLL
        for (uint32_t step = 0; step < MM_PLACE_BATCH; step++)
            entries[step] = mm_load_entry(work, part, first + step * MM_LANES);
        MM_UNROLL
        for (uint32_t step = 0; step < MM_PLACE_BATCH; step++) {
            const uint32_t slot = entries[step].slot, index = first + step * MM_LANES;
            const struct mm_entry_place seat = {
                terms[index < part->end ? index : first].row, first_rows[slot],
                first_rows[slot + 1],
                work->buffers.slot_first_tile[(size_t)wave * work->shape.slots + slot]};
            seats[step] = seat;
        }
        MM_UNROLL
        for (uint32_t step = 0; step < MM_PLACE_BATCH; step++)
            if (first + step * MM_LANES < part->end)
                mm_place_entry(work, call, wave, part, first + step * MM_LANES, entries[step],
                               seats[step]);
    }
}

MM_WORKER bool mm_plan_wave(const struct mm_link *link, const struct mm_work *work, uint64_t call,
                            struct mm_extent extent, uint32_t wave, struct mm_team team)
{
    struct mm_wave *state = &work->buffers.wave_state[wave];
    const uint32_t manifests = mm_wave_chunks(work, extent, wave) * work->shape.ranks;
    const uint32_t manifest_parts = mm_manifest_parts(work, extent, manifests);
    const uint32_t parts = manifests * manifest_parts;
    if (team.worker >= parts)
        return true;
    const uint32_t share = MM_CEIL_DIV(parts - team.worker, team.workers);
    struct mm_part part;

    for (uint32_t task = team.worker; task < parts; task += team.workers)
        if (!mm_await_part(link, work, call, wave, manifest_parts, task, &part) ||
            !mm_count_part(link, work, wave, &part))
            return false;
    if (mm_report(&state->parts_counted, share) == parts)
        mm_lay_out_wave(work, extent, wave);
    else if (!mm_await_count(&link->watch, &state->laid_out, 1, MM_PHASE_COUNTS))
        return false;

    for (uint32_t task = team.worker; task < parts; task += team.workers) {
        if (share > 1 && !mm_await_part(link, work, call, wave, manifest_parts, task, &part))
            return false;
        mm_place_part(work, call, wave, &part);
    }
    mm_report(&state->placed, share + (team.worker == 0 ? MM_WAVE_PLACED - parts : 0));
    return true;
}

#endif
