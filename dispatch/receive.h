/* Token rows, as their receiver sees them: awaited, passed on within a node, expanded or packed. */
#ifndef MM_DISPATCH_RECEIVE_H
#define MM_DISPATCH_RECEIVE_H

#include "dispatch/lone_plan.h"
#include "dispatch/passes.h"
#include "dispatch/quantize.h"
#include "transport/core/direct.h"

/* Counts the ranks but this one. */
MM_WORKER uint32_t mm_other_rank(const struct mm_work *work, uint32_t other)
{
    return other + (other >= work->shape.rank);
}

/* Waits for each lane's token, which is needed by `pass` at the latest. Row 0 needs no wait. */
MM_WORKER bool mm_await_token(const struct mm_link *link, const struct mm_work *work, uint64_t call,
                              uint32_t wave, uint32_t token_row, uint32_t pass)
{
    const bool is_remote = token_row >= work->buffers.token_stride;
    if (mm_all_lanes(!is_remote))
        return true;
    const uint32_t received = token_row - work->buffers.token_stride;
    /* NOLINTNEXTLINE(clang-analyzer-core.DivideZero): a lone rank has no remote rows */
    const uint32_t other = received / work->buffers.ring_tokens % (work->shape.ranks - 1);
    const struct mm_path path = mm_path_to(mm_other_rank(work, other),
                                           mm_packet_channel(work, received), MM_PHASE_DISPATCH);
    uint64_t signal;
    return mm_await_peer(link, work, is_remote, path, mm_packet_signal_offset(work, token_row),
                         work->shape.node_ranks ? mm_forwarded_signal_distance(work) : 0,
                         mm_packet_signal(~0ULL, ~0U, 1U << pass),
                         mm_packet_signal(call, wave, 1U << pass), &signal);
}

MM_WORKER bool mm_forward_pass(const struct mm_link *link, const struct mm_work *work,
                               uint64_t call, uint32_t source, uint32_t first, uint32_t pass)
{
    struct mm_manifest manifest;
    if (!mm_await_manifest(link, work, call, source, first / MM_CHUNK_TOKENS, &manifest))
        return false;
    const struct mm_forwarding *forwarding =
        (const struct mm_forwarding *)(work->buffers.window + manifest.offset);
    for (uint32_t mate = 0; manifest.forwards && mate < work->shape.node_ranks; mate++) {
        const uint32_t peer = work->shape.rank - work->shape.rank % work->shape.node_ranks + mate;
        uint32_t passes[MM_LANE_TOKENS];
        for (uint32_t held = 0; held < MM_LANE_TOKENS; held++) {
            const uint32_t place = held + mm_lane(), token = first % MM_CHUNK_TOKENS + place;
            const bool wanted =
                place < work->shape.packet_tokens && forwarding->wanted_by[token] >> mate & 1;
            passes[held] = wanted ? forwarding->pass[token] : (uint32_t)MM_MAX_PASSES;
        }
        const struct mm_pass sent = mm_pass_of(passes, pass);
        if (!sent.tokens || peer == work->shape.rank)
            continue;
        const uint32_t row = mm_token_row(work, call, work->shape.rank, source, first);
        if (!mm_await_token(link, work, call, first / mm_wave_tokens(work), row, pass))
            return false;
        mm_count_pass(work, sent, peer);
        for (uint32_t place = 0; place < MM_CHUNK_TOKENS && sent.tokens >> place;
             place += MM_LANES) {
            struct mm_message message =
                mm_pass_message(work, call, source, first, sent, peer, place);
            message.signal.to += mm_forwarded_signal_distance(work);
            mm_send_directly(link->direct_windows[peer], link->window, message, &link->injection);
        }
    }
    return true;
}

/* As a gateway, passes on the tokens that came from other nodes for the ranks of this one. */
MM_WORKER bool mm_forward_wave(const struct mm_link *link, const struct mm_work *work,
                               uint64_t call, struct mm_extent extent, uint32_t wave,
                               struct mm_team team)
{
    if (!extent.forwards || !work->shape.node_ranks)
        return true;
    const uint32_t other_nodes = work->shape.ranks / work->shape.node_ranks - 1;
    const uint32_t packets = MM_CEIL_DIV(extent.tokens, work->shape.packet_tokens) * other_nodes;
    const uint32_t begin = wave * mm_wave_packets(work) * other_nodes;
    const uint32_t end = MM_MIN(begin + mm_wave_packets(work) * other_nodes, packets);
    /* Workers take turns across the waves, which may have fewer packets than there are workers. */
    const uint32_t first =
        begin + (team.worker + team.workers - begin % team.workers) % team.workers;
    for (uint32_t pass = 0; pass < work->shape.passes; pass++)
        for (uint32_t task = first; task < end; task += team.workers) {
            const uint32_t source =
                (work->shape.rank + (1 + task % other_nodes) * work->shape.node_ranks) %
                work->shape.ranks;
            if (!mm_forward_pass(link, work, call, source,
                                 task / other_nodes * work->shape.packet_tokens, pass))
                return false;
        }
    return true;
}

/* Expands the token rows from `row` on that are `listed`, behind one wait and one fence. */
MM_WORKER bool mm_expand_run(const struct mm_link *link, const struct mm_work *work, uint64_t call,
                             uint32_t wave, uint32_t row, uint32_t listed, uint32_t pass)
{
    for (uint32_t held = 0; held < MM_LANE_TOKENS; held++) {
        const uint32_t place = held + mm_lane();
        if (!mm_await_token(link, work, call, wave, listed >> place & 1 ? row + place : 0, pass))
            return false;
    }
    mm_sync_lanes(); /* orders each lane's signal before the other lanes' reads */
    const uint32_t expanded = mm_expanded_row(work, row);
    for (uint32_t left = listed; left; left &= left - 1) {
        const uint32_t place = (uint32_t)mm_lowest_bit(left);
        mm_expand_token(work, row + place,
                        work->buffers.expanded +
                            (uint64_t)(expanded + place) * work->shape.row_bytes);
    }
    mm_sync_lanes();
    /* Orders every lane's stores before the marks, for the jobs that read these rows. */
    for (uint32_t place = mm_lane(); place < MM_CHUNK_TOKENS; place += MM_LANES)
        if (listed >> place & 1)
            mm_store_release32(&work->buffers.is_expanded[expanded + place], wave + 1,
                               MM_SCOPE_DEVICE);
    return true;
}

/* A lane notes the first pass of its token of several runs in one word, so many bits for each. */
enum { MM_PASS_BITS = 4, MM_NOTED_RUNS = 32 / MM_PASS_BITS };

/* Adds MM_MAX_PASSES less the first pass that needs each of `count` tokens, shifted, to `notes`. */
MM_WORKER void mm_note_passes(const struct mm_work *work, struct mm_manifest manifest,
                              uint32_t first, uint32_t count, uint32_t shift,
                              uint32_t notes[MM_LANE_TOKENS])
{
    uint32_t needed_by[MM_MAX_PASSES] = {0}; /* a bit for each token */
    for (uint32_t index = mm_lane(); index < manifest.entries; index += MM_LANES) {
        const struct mm_entry entry = mm_entries_at(work, manifest.offset)[index];
        const uint32_t place = entry.token - first % MM_CHUNK_TOKENS;
        MM_UNROLL
        for (uint32_t pass = 0; pass < MM_MAX_PASSES; pass++)
            needed_by[pass] |=
                place < count && entry.slot < work->shape.pass_ends[pass] ? 1U << place : 0;
    }
    MM_UNROLL
    for (uint32_t pass = 0; pass < MM_MAX_PASSES; pass++) {
        const uint32_t tokens = mm_or_of_lanes32(needed_by[pass]);
        for (uint32_t held = 0; held < MM_LANE_TOKENS; held++)
            notes[held] += (tokens >> (held + mm_lane()) & 1) << shift;
    }
}

/*
 * Other ranks' tokens, each once however many experts here take it, in the order in which they
 * arrive and are needed. A rank's own are expanded as they are quantised.
 */
MM_WORKER bool mm_expand_wave(const struct mm_link *link, const struct mm_work *work, uint64_t call,
                              struct mm_extent extent, uint32_t wave, struct mm_team team)
{
    const uint32_t begin = wave * mm_wave_tokens(work);
    const uint32_t others = work->shape.ranks - 1;
    const uint32_t tokens = others * MM_MIN(mm_wave_chunks(work, extent, wave) * MM_CHUNK_TOKENS,
                                            extent.tokens - begin);
    uint32_t run = 1; /* as long as leaves one to every worker */
    while (run < MM_CHUNK_TOKENS && 2 * run * team.workers <= tokens)
        run *= 2;
    const uint32_t tasks = others ? others * MM_CEIL_DIV(tokens / others, run) : 0;
    for (uint32_t batch = team.worker; batch < tasks; batch += MM_NOTED_RUNS * team.workers) {
        const uint32_t runs =
            MM_MIN(MM_CEIL_DIV(tasks - batch, team.workers), (uint32_t)MM_NOTED_RUNS);
        uint32_t notes[MM_LANE_TOKENS] = {0};
        MM_NO_UNROLL
        for (uint32_t index = 0; index < runs; index++) {
            const uint32_t task = batch + index * team.workers, first = begin + task / others * run;
            struct mm_manifest manifest;
            if (!mm_await_manifest(link, work, call, mm_other_rank(work, task % others),
                                   first / MM_CHUNK_TOKENS, &manifest))
                return false;
            mm_note_passes(work, manifest, first, run, index * MM_PASS_BITS, notes);
        }
        MM_NO_UNROLL
        for (uint32_t pass = 0; pass < work->shape.passes; pass++) {
            MM_NO_UNROLL
            for (uint32_t index = 0; index < runs; index++) {
                uint32_t listed = 0;
                for (uint32_t held = 0; held < MM_LANE_TOKENS; held++)
                    listed |=
                        mm_ballot((notes[held] >> index * MM_PASS_BITS) % (1U << MM_PASS_BITS) ==
                                  MM_MAX_PASSES - pass)
                        << held;
                const uint32_t task = batch + index * team.workers;
                if (listed && !mm_expand_run(link, work, call, wave,
                                             mm_token_row(work, call, work->shape.rank,
                                                          mm_other_rank(work, task % others),
                                                          begin + task / others * run),
                                             listed, pass))
                    return false;
            }
        }
    }
    return true;
}

/* Not for a ring, whose signals change as soon as other workers have returned the results. */
MM_WORKER bool mm_await_all_tokens(const struct mm_link *link, const struct mm_work *work,
                                   uint64_t call, struct mm_team team)
{
    for (uint32_t wave = 0; mm_await_plan(link, work, wave); wave++) {
        const struct mm_row *rows = work->buffers.rows + (size_t)wave * work->buffers.wave_rows;
        const struct mm_wave *state = &work->buffers.wave_state[wave];
        const uint32_t count = mm_from_lane(state->rows, 0);
        for (uint32_t first = team.worker * MM_LANES; first < count;
             first += team.workers * MM_LANES)
            if (!mm_await_token(link, work, call, wave,
                                rows[MM_MIN(first + mm_lane(), count - 1)].token_row,
                                work->shape.passes - 1))
                return false;
        if (mm_all_lanes(state->later_waves == 0))
            return true;
    }
    return false;
}

/*
 * A worker's share of what every call's receiver does. A wave is expanded before the next is
 * planned, unless its tokens wait for a gateway or for credit. Credit comes from results, so where
 * the call outruns the ring, every other worker leaves after planning, to return them.
 */
MM_WORKER bool mm_receive_tokens(const struct mm_link *link, const struct mm_work *work,
                                 uint64_t call, bool expands, struct mm_team team)
{
    struct mm_extent extent;
    if (!mm_await_extent(link, work, call, &extent))
        return false;
    const uint32_t waves = MM_CEIL_DIV(mm_extent_chunks(extent), work->buffers.wave_chunks);
    if (mm_plans_alone(work))
        mm_reset_lone_counts(work, waves, team);
    const bool streams = waves > work->buffers.ring_waves;
    for (uint32_t planned = 0, wave = 0; planned < waves;) {
        if (!mm_plans_alone(work) && !mm_plan_wave(link, work, call, extent, planned, team))
            return false;
        if (++planned < waves && (streams || extent.forwards))
            continue;
        if (streams) {
            if (team.worker % 2)
                break;
            team.worker /= 2;
            team.workers = MM_CEIL_DIV(team.workers, 2U);
        }
        for (; wave < planned; wave++)
            if (!mm_forward_wave(link, work, call, extent, wave, team) ||
                (expands && !mm_expand_wave(link, work, call, extent, wave, team)))
                return false;
    }
    return true;
}

#endif
