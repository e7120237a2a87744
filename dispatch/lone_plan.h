/*
 * The plan of a rank that has no peers. It awaits no manifest, so its routes are counted as they
 * are made, and a launch of its own places them with a lane for each. Every worker lays out the
 * experts for itself, which is quicker than waiting for one to do it.
 *
 * A rank that sums early sorts its tokens too, by their last expert, as that is the order in which
 * they can be summed. A count has an expert's rows in its low half, and the tokens that end there
 * in its high half.
 */
#ifndef MM_DISPATCH_LONE_PLAN_H
#define MM_DISPATCH_LONE_PLAN_H

#include "dispatch/plan.h"

enum { MM_LONE_SLOT_BATCH = 8 }; /* counts that a lane has in flight */

/* A chunk's routes then stand for the entries of its manifest. */
MM_ANYWHERE bool mm_plans_alone(const struct mm_work *work)
{
    return work->shape.ranks == 1 && !work->args.packs_rows &&
           work->shape.top_k <= work->shape.slots && work->shape.slots <= MM_MAX_EXPERTS;
}

MM_WORKER uint64_t *mm_lone_count(const struct mm_work *work, uint32_t wave, uint32_t slot)
{
    return work->buffers.lone_counts +
           ((size_t)wave * work->shape.slots + slot) * (MM_COUNTER_STRIDE / 2);
}

/* Gives each of a token's routes its place. A token that has none ends at the first expert. */
MM_WORKER void mm_count_routes(const struct mm_work *work, uint32_t token,
                               const struct mm_route *routes)
{
    const uint32_t wave = work->buffers.waves == 1 ? 0 : token / mm_wave_tokens(work);
    uint32_t end = 0;
    MM_NO_UNROLL
    for (uint32_t choice = mm_lane(); choice < work->shape.top_k; choice += MM_LANES)
        if (routes[choice].home.rank != MM_NO_RANK)
            end = MM_MAX(end, routes[choice].home.slot + 1U);
    end = mm_max_of_lanes32(end);
    MM_NO_UNROLL
    for (uint32_t choice = mm_lane(); choice < work->shape.top_k; choice += MM_LANES) {
        const struct mm_home home = routes[choice].home;
        const bool is_used = home.rank != MM_NO_RANK;
        const bool is_last =
            work->shape.sums_early && (is_used ? home.slot + 1U == end : end == 0 && choice == 0);
        uint64_t places = 0;
        if (is_used || is_last)
            places = mm_add_relaxed64(mm_lone_count(work, wave, home.slot),
                                      (uint64_t)is_last << 32 | is_used, MM_SCOPE_DEVICE);
        work->buffers.lone_places[token * work->shape.top_k + choice] =
            is_last ? places : places | (uint64_t)MM_NO_ROW << 32;
    }
}

/* In a later launch than the plan's. The router's is too late, as it counts while it resets. */
MM_WORKER void mm_reset_lone_counts(const struct mm_work *work, uint32_t waves, struct mm_team team)
{
    MM_NO_UNROLL
    for (uint32_t at = team.worker * MM_LANES + mm_lane(); at < waves * work->shape.slots;
         at += team.workers * MM_LANES)
        *mm_lone_count(work, 0, at) = 0;
}

/* Where an expert begins in each order. A worker keeps one for each slot, and one for the end. */
struct mm_slot_start {
    uint32_t row, tile, token;
};

MM_WORKER void mm_find_starts(const struct mm_work *work, uint32_t wave,
                              struct mm_slot_start *starts)
{
    struct mm_slot_start next = {0, 0, wave * mm_wave_tokens(work)};
    MM_NO_UNROLL
    for (uint32_t base = 0; base < work->shape.slots; base += MM_LONE_SLOT_BATCH * MM_LANES) {
        /* A lane takes neighbouring slots, so that one sum over the lanes serves the batch. */
        const uint32_t first = base + mm_lane() * MM_LONE_SLOT_BATCH;
        uint64_t counts[MM_LONE_SLOT_BATCH] = {0};
        uint32_t tiles[MM_LONE_SLOT_BATCH];
        struct mm_slot_start own = {0, 0, 0};
        MM_UNROLL
        for (uint32_t step = 0; step < MM_LONE_SLOT_BATCH; step++)
            if (first + step < work->shape.slots)
                counts[step] = mm_lone_count(work, wave, first)[step * (MM_COUNTER_STRIDE / 2UL)];
        MM_UNROLL
        for (uint32_t step = 0; step < MM_LONE_SLOT_BATCH; step++) {
            tiles[step] = MM_CEIL_DIV((uint32_t)counts[step], work->plan.tile_rows);
            own.row += (uint32_t)counts[step];
            own.token += (uint32_t)(counts[step] >> 32);
            own.tile += tiles[step];
        }
        next.row += mm_sum_through_lane(own.row) - own.row;
        next.tile += mm_sum_through_lane(own.tile) - own.tile;
        next.token += mm_sum_through_lane(own.token) - own.token;
        MM_UNROLL
        for (uint32_t step = 0; step < MM_LONE_SLOT_BATCH; step++) {
            if (first + step < work->shape.slots)
                starts[first + step] = next;
            next.row += (uint32_t)counts[step];
            next.token += (uint32_t)(counts[step] >> 32);
            next.tile += tiles[step];
        }
        next.row = mm_from_lane(next.row, MM_LANES - 1);
        next.tile = mm_from_lane(next.tile, MM_LANES - 1);
        next.token = mm_from_lane(next.token, MM_LANES - 1);
    }
    if (mm_lane() == 0)
        starts[work->shape.slots] = next;
    mm_sync_lanes();
}

/* The tiles and the totals. */
MM_WORKER void mm_publish_wave(const struct mm_work *work, uint32_t wave, uint32_t later_waves,
                               const struct mm_slot_start *starts, struct mm_team team)
{
    const uint32_t slots = work->shape.slots;
    MM_NO_UNROLL
    for (uint32_t slot = team.worker * MM_LANES + mm_lane(); slot < slots;
         slot += team.workers * MM_LANES)
        mm_cut_tiles(work, work->buffers.tiles + (size_t)wave * work->buffers.wave_tiles,
                     starts[slot].tile, slot, starts[slot].row,
                     starts[slot + 1].row - starts[slot].row);
    if (team.worker != 0 || mm_lane() != 0)
        return;
    struct mm_wave *state = &work->buffers.wave_state[wave];
    state->rows = starts[slots].row;
    work->buffers.traffic->routed_rows += state->rows;
    state->tiles = starts[slots].tile;
    state->later_waves = later_waves;
    state->placed = MM_WAVE_PLACED; /* the end of the launch orders the rest before it */
}

struct mm_counted_route {
    struct mm_route route;
    uint64_t places; /* as a count has them; the token's is MM_NO_ROW unless it ends here */
};

MM_WORKER struct mm_counted_route mm_load_counted(const struct mm_work *work, uint32_t index,
                                                  uint32_t end)
{
    struct mm_counted_route counted = {{{MM_NO_RANK, 0}, 0}, 0};
    if (index < end) {
        counted.route = work->buffers.routes[index];
        counted.places = work->buffers.lone_places[index];
    }
    return counted;
}

MM_WORKER void mm_place_route(const struct mm_work *work, uint32_t wave, uint32_t index,
                              struct mm_counted_route counted, const struct mm_slot_start *starts)
{
    const uint32_t token = index / work->shape.top_k, slot = counted.route.home.slot;
    const struct mm_part part = {work->shape.rank, token / MM_CHUNK_TOKENS, 0, 0, {0, 0, 0, false}};
    const struct mm_entry entry = {slot, token % MM_CHUNK_TOKENS, index % work->shape.top_k, 0,
                                   counted.route.weight};
    const struct mm_entry_place seat = {(uint32_t)counted.places, starts[slot].row,
                                        starts[slot + 1].row, starts[slot].tile};
    const uint32_t token_place = (uint32_t)(counted.places >> 32);
    if (token_place != MM_NO_ROW)
        work->buffers.sum_order[starts[slot].token + token_place] = token;
    work->buffers.route_tiles[index] =
        counted.route.home.rank == MM_NO_RANK
            ? MM_NO_ROW
            : mm_place_entry(work, 0, wave, &part,
                             index - mm_first_entry(work, part.source, part.chunk), entry, seat);
}

/*
 * `starts` is the worker's own. Not for a rank that an earlier call left stopped: it resets no
 * counts, so those of the calls that were queued behind grow past its room.
 */
MM_WORKER void mm_plan_alone(const struct mm_work *work, struct mm_slot_start *starts,
                             struct mm_team team)
{
    const uint64_t began = mm_stamp(work);
    const uint32_t wave_tokens = mm_wave_tokens(work);
    const uint32_t waves = MM_CEIL_DIV(MM_MAX(work->args.tokens, 1U), wave_tokens);
    /* From the other end, where workers have no routes. */
    const struct mm_team cutters = {team.workers - 1 - team.worker, team.workers};
    MM_NO_UNROLL
    for (uint32_t wave = 0; wave < waves; wave++) {
        const uint32_t end =
            MM_MIN((wave + 1) * wave_tokens, work->args.tokens) * work->shape.top_k;
        uint32_t index =
            wave * wave_tokens * work->shape.top_k + team.worker * MM_LANES + mm_lane();
        struct mm_counted_route next = mm_load_counted(work, index, end);
        mm_find_starts(work, wave, starts);
        mm_publish_wave(work, wave, waves - 1 - wave, starts, cutters);
        MM_NO_UNROLL
        for (; index < end; index += team.workers * MM_LANES) {
            const struct mm_counted_route counted = next;
            next = mm_load_counted(work, index + team.workers * MM_LANES, end);
            mm_place_route(work, wave, index, counted, starts);
        }
        mm_sync_lanes(); /* the starts are free for the next wave */
    }
    if (team.worker == 0)
        mm_stamp_span(work, MM_RECEIVING, began);
}

#endif
