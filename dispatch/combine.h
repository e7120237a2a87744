/* Results return to their tokens' ranks as their tiles finish. */
#ifndef MM_DISPATCH_COMBINE_H
#define MM_DISPATCH_COMBINE_H

#include "dispatch/audit.h"
#include "dispatch/results.h"
#include "dispatch/schedule.h"
#include "dispatch/sums.h"
#include "transport/send.h"

/* What one row sends back, if anything. */
struct mm_return {
    uint32_t group; /* 0 for nothing; else the entries that it adds up */
    uint32_t last_entry;
    uint32_t peer;
    uint32_t from_row;
    uint32_t to_row;
};

MM_WORKER struct mm_return mm_row_return(const struct mm_work *work, uint64_t call,
                                         struct mm_row row)
{
    const uint32_t manifest = row.entry / work->buffers.manifest_entries;
    const uint32_t peer = manifest / work->buffers.chunks, chunk = manifest % work->buffers.chunks;
    const struct mm_entry entry =
        mm_entries_at(work, mm_manifest_offset(work, call, peer,
                                               chunk))[row.entry % work->buffers.manifest_entries];
    const uint32_t token = chunk * MM_CHUNK_TOKENS + entry.token;
    const struct mm_return result = {entry.group, row.entry, peer, row.result_row,
                                     token * work->shape.token_terms + entry.choice};
    return result;
}

/*
 * Waits for a wave's tiles before `end`, of which the first `*computed` are known to be done. Tiles
 * finish about in order, and a sum's other terms lie in tiles before that of its last.
 */
MM_WORKER bool mm_await_tiles(const struct mm_link *link, const struct mm_work *work, uint32_t wave,
                              uint32_t end, uint32_t *computed)
{
    const struct mm_tile *tiles = work->buffers.tiles + (size_t)wave * work->buffers.wave_tiles;
    for (; *computed < end; *computed = MM_MIN(*computed + MM_LANES, end)) {
        const uint32_t tile = *computed + mm_lane();
        if (!mm_await_count(&link->watch, tile < end ? &tiles[tile].done[MM_DOWN] : NULL,
                            mm_tile_reports(work, &work->shape.routed, MM_DOWN), MM_PHASE_EXPERTS))
            return false;
    }
    mm_sync_lanes(); /* passes what each lane acquired on to the others */
    return true;
}

/* Whether the row that returns is not simply the one that an expert wrote. */
MM_WORKER bool mm_is_remade(const struct mm_work *work, uint32_t group)
{
    return group > !mm_is_quantised(work->shape.formats.results);
}

MM_WORKER bool mm_sums_at_peer(const struct mm_link *link, const struct mm_work *work,
                               uint32_t group, uint32_t peer)
{
    return mm_is_remade(work, group) && link->direct_windows && link->direct_windows[peer];
}

/* The sum of the lowest of `lanes`; with none, of no terms. */
MM_WORKER struct mm_sum mm_group_sum(const struct mm_work *work, struct mm_return result,
                                     uint32_t lanes)
{
    const int lane = lanes ? mm_lowest_bit(lanes) : 0;
    const uint32_t group = mm_from_lane(lanes ? result.group : 0, lane);
    const struct mm_sum sum = {work->buffers.entry_terms + mm_from_lane(result.last_entry, lane) +
                                   1 - group,
                               group, false, NULL};
    return sum;
}

/*
 * Adds up each lane's group: straight into its place if the peer's window is mapped, else in the
 * pool.
 */
MM_WORKER void mm_prepare_returns(const struct mm_link *link, const struct mm_work *work,
                                  uint64_t call, bool checking, struct mm_return result,
                                  uint32_t sum_terms)
{
    uint32_t lanes = mm_ballot(checking ? result.group != 0 : mm_is_remade(work, result.group));
    struct mm_term next = mm_lane_term(work, mm_group_sum(work, result, lanes), 0);
    while (lanes) {
        const int lane = mm_lowest_bit(lanes);
        const struct mm_sum sum = mm_group_sum(work, result, lanes);
        const struct mm_term term = next;
        lanes &= lanes - 1;
        next = mm_lane_term(work, mm_group_sum(work, result, lanes), 0);
        const uint32_t peer = mm_from_lane(result.peer, lane);
        const uint32_t to_row = mm_from_lane(result.to_row, lane);
        const uint32_t from_row = mm_from_lane(result.from_row, lane);
        char *row = mm_sums_at_peer(link, work, sum.count, peer)
                        ? link->direct_windows[peer] + mm_result_offset(work, to_row)
                        : work->buffers.window + mm_result_offset(work, from_row);
        if (mm_all_lanes(mm_is_remade(work, sum.count)))
            mm_sum_group(work, sum, term, sum_terms, row);
        if (!checking)
            continue;
        mm_sync_lanes(); /* in FP8, a lane checksums what others stored */
        mm_checksum_return(work, call, peer, to_row, row);
    }
}

/* Whether these were the last results that the wave owed the peer. */
MM_WORKER bool mm_settle_returns(const struct mm_work *work, uint32_t wave, uint32_t peer,
                                 uint32_t sent)
{
    return mm_all_lanes(
        mm_report(&work->buffers.results_owed[wave * work->shape.ranks + peer], 0 - sent) == 0);
}

/* Of some consecutive rows, at most one a lane, those of the peers in one of `shares`. */
struct mm_return_task {
    uint32_t first, count;
    uint32_t share, shares;
    uint32_t channel;
    /*
     * The rows are all that the wave has. Then the first channel's task sends each signal with its
     * results, and those of the other channels have only to signal, which they do at once.
     */
    bool is_whole;
};

/* Whoever sends a peer the last of its results signals behind them, on every queue. */
MM_WORKER bool mm_send_to_peer(const struct mm_link *link, const struct mm_work *work,
                               uint64_t call, uint32_t wave, struct mm_return_task task,
                               uint32_t peer, struct mm_put put, uint32_t sent)
{
    /* One loop for both, as each mm_send is a large copy. */
    MM_NO_UNROLL
    for (uint32_t signals = 0; signals <= work->shape.channels; signals++, put.bytes = 0) {
        const uint32_t channel = signals ? signals - 1 : task.channel;
        const struct mm_message message = {
            put,
            {mm_result_signal_offset(work, wave, work->shape.rank, channel), call},
            signals || task.is_whole};
        if (!mm_send(link, mm_path_to(peer, channel, MM_PHASE_COMBINE), message))
            return false;
        if (message.signalled)
            mm_count_traffic(&work->buffers.traffic[peer].control_bytes, sizeof call);
        if (signals == 0 && (task.is_whole || !mm_settle_returns(work, wave, peer, sent)))
            break;
    }
    return true;
}

MM_WORKER bool mm_send_returns(const struct mm_link *link, const struct mm_work *work,
                               uint64_t call, uint32_t wave, struct mm_return_task task,
                               struct mm_return result, uint32_t waiting)
{
    while (waiting) {
        /* Unlike a shuffle, this shows the compiler that all lanes have the same peer. */
        const uint32_t peer =
            mm_max_of_lanes32(mm_lane() == mm_lowest_bit(waiting) ? result.peer : 0);
        const bool sends = result.group != 0 && result.peer == peer;
        const uint32_t sent = (uint32_t)mm_count_bits(mm_ballot(sends));
        const bool puts = sends && !mm_sums_at_peer(link, work, result.group, peer);
        const struct mm_put put = {mm_result_offset(work, result.to_row),
                                   mm_result_offset(work, result.from_row),
                                   puts ? work->shape.result_bytes : 0};
        mm_count_traffic(&work->buffers.traffic[peer].row_bytes[MM_LEG_COMBINE],
                         (uint64_t)sent * work->shape.result_bytes);
        if (!mm_send_to_peer(link, work, call, wave, task, peer, put, sent))
            return false;
        waiting &= ~mm_ballot(result.peer == peer);
    }
    return true;
}

/* `computed` is as for mm_await_tiles. Packed rows are all computed already. */
MM_WORKER bool mm_return_rows(const struct mm_link *link, const struct mm_work *work, uint64_t call,
                              uint32_t wave, struct mm_return_task task, uint32_t *computed,
                              uint32_t sum_terms)
{
    struct mm_wave *state = &work->buffers.wave_state[wave];
    const bool checking = mm_all_lanes(work->buffers.call->checking);
    const bool retires =
        mm_all_lanes(state->later_waves >= (mm_shares_pool(work) ? 1 : work->buffers.pool_waves));
    const struct mm_row row =
        work->buffers.rows[(size_t)wave * work->buffers.wave_rows + task.first +
                           MM_MIN((uint32_t)mm_lane(), task.count - 1)];
    struct mm_return result = mm_row_return(work, call, row);
    const bool is_taken =
        (uint32_t)mm_lane() < task.count &&
        (result.peer - (result.peer > work->shape.rank)) % task.shares == task.share;
    const bool only_signals = task.is_whole && task.channel != 0;
    const uint32_t returning = mm_ballot(is_taken && result.group != 0);
    const uint32_t taken = only_signals ? 0 : (uint32_t)mm_count_bits(mm_ballot(is_taken));
    result.group = is_taken && !only_signals ? result.group : 0;
    if (returning) {
        const uint32_t tiles = mm_max_of_lanes32(result.group != 0 ? row.tile + 1 : 0);
        if (!work->args.packs_rows && !mm_await_tiles(link, work, wave, tiles, computed))
            return false;
        const uint64_t began = mm_stamp(work);
        mm_prepare_returns(link, work, call, checking, result, sum_terms);
        if (!mm_send_returns(link, work, call, wave, task, result, returning))
            return false;
        if (!only_signals)
            mm_stamp_span(work, MM_RETURNING, began);
    }
    if (!retires || taken == 0 ||
        mm_all_lanes(mm_report(&state->rows_returned, taken) != state->rows))
        return true;
    if (!mm_flush_all(link))
        return false;
    mm_report(&state->retired, 1);
    return true;
}

/* Where a run of rows starts, if the first `long_runs` are of the usual length. */
MM_WORKER uint32_t mm_run_start(const struct mm_work *work, uint32_t run, uint32_t long_runs)
{
    const uint32_t long_before = MM_MIN(run, long_runs);
    return long_before * MM_MIN(work->plan.return_rows, (uint32_t)MM_LANES) +
           (run - long_before) * MM_MIN(work->plan.last_return_rows, (uint32_t)MM_LANES);
}

/* `sum_terms` is the batch for mm_sum_rows. */
MM_WORKER bool mm_return_results(const struct mm_link *link, const struct mm_work *work,
                                 uint64_t call, uint32_t sum_terms)
{
    const uint32_t batch = MM_MIN(work->plan.return_rows, (uint32_t)MM_LANES);
    const uint32_t shares = work->plan.return_shares;
    for (uint32_t wave = 0; work->shape.ranks > 1; wave++) {
        struct mm_wave *state = &work->buffers.wave_state[wave];
        if (!mm_await_plan(link, work, wave))
            return false;
        const uint32_t rows = mm_from_lane(state->rows, 0);
        const bool is_whole = rows != 0 && rows <= batch;
        const uint32_t last_rows = mm_all_lanes(state->later_waves == 0) ? work->plan.last_rows : 0;
        const uint32_t long_runs = is_whole ? 1 : (rows - MM_MIN(rows, last_rows)) / batch;
        for (uint32_t computed = 0;;) {
            const uint32_t index = mm_claim(MM_COOP_WARP, &state->next_return, 1);
            const uint32_t run = index / shares, place = is_whole ? 0 : run;
            const uint32_t first = mm_run_start(work, place, long_runs);
            if (is_whole ? run >= work->shape.channels : first >= rows)
                break;
            const uint32_t end = MM_MIN(mm_run_start(work, place + 1, long_runs), rows);
            const struct mm_return_task task = {
                first, end - first, index % shares, shares, run % work->shape.channels, is_whole};
            if (!mm_return_rows(link, work, call, wave, task, &computed, sum_terms))
                return false;
        }
        if (mm_all_lanes(state->later_waves == 0))
            break;
    }
    return true;
}

#endif
