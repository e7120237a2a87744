/* Token rows, as their receiver sees them: awaited, passed on within a node, or packed. */
#ifndef MM_DISPATCH_RECEIVE_H
#define MM_DISPATCH_RECEIVE_H

#include "dispatch/plan.h"
#include "dispatch/rows.h"
#include "dispatch/send.h"

/* Any lane may call it alone. */
MM_WORKER bool mm_await_token(const struct mm_link *link, const struct mm_work *work, uint64_t call,
                              uint32_t token_row)
{
    if (token_row < work->token_stride)
        return true;
    const uint32_t other = (token_row / work->token_stride - 1) % (work->ranks - 1);
    const struct mm_path path =
        mm_path_to(other + (other >= work->rank),
                   mm_packet_channel(work, token_row % work->token_stride), MM_PHASE_DISPATCH);
    uint64_t signal;
    return mm_await_signal(link, path, mm_packet_signal_offset(work, token_row), ~0ULL, call,
                           &signal);
}

MM_WORKER bool mm_forward_packet(const struct mm_link *link, const struct mm_work *work,
                                 uint64_t call, uint32_t source, uint32_t first)
{
    struct mm_manifest manifest;
    if (!mm_await_manifest(link, work, call, source, first / MM_CHUNK_TOKENS, &manifest))
        return false;
    const uint32_t *wanted_by =
        ((const struct mm_forwarding *)(work->window + manifest.offset))->wanted_by +
        first % MM_CHUNK_TOKENS;
    for (uint32_t mate = 0; manifest.tokens && mate < work->node_ranks; mate++) {
        const uint32_t peer = work->rank - work->rank % work->node_ranks + mate;
        uint32_t tokens = 0;
        for (uint32_t base = 0; base < work->packet_tokens; base += MM_LANES) {
            const uint32_t place = base + mm_lane();
            tokens |= mm_ballot(place < work->packet_tokens && wanted_by[place] >> mate & 1)
                      << base;
        }
        if (!tokens || peer == work->rank)
            continue;
        const uint32_t row = mm_token_row(work, call, work->rank, source, first);
        if (!mm_all_lanes(mm_await_token(link, work, call, row)) ||
            !mm_send_packet(MM_LINK_P2P, link, work, call, source, first, tokens, peer))
            return false;
    }
    return true;
}

/* As a gateway, passes on the tokens that came from other nodes for the ranks of this one. */
MM_WORKER bool mm_forward_tokens(const struct mm_link *link, const struct mm_work *work,
                                 uint64_t call, struct mm_team team)
{
    if (!work->node_ranks)
        return true;
    const uint32_t other_nodes = work->ranks / work->node_ranks - 1;
    const uint32_t packets = work->token_stride / work->packet_tokens * other_nodes;
    for (uint32_t task = team.worker; task < packets; task += team.workers) {
        const uint32_t source =
            (work->rank + (1 + task % other_nodes) * work->node_ranks) % work->ranks;
        if (!mm_forward_packet(link, work, call, source, task / other_nodes * work->packet_tokens))
            return false;
    }
    return true;
}

/* A worker's share of what every call's receiver does. Manifests come first, so plans do too. */
MM_WORKER bool mm_plan_and_forward(const struct mm_link *link, const struct mm_work *work,
                                   uint64_t call, struct mm_team team)
{
    for (uint32_t wave = 0; wave < work->waves; wave++)
        if (!mm_plan_wave(link, work, call, wave, team))
            return false;
    return mm_forward_tokens(link, work, call, team);
}

/* Ends a dispatch that runs by itself, which has one wave: every row is here, packed if asked. */
MM_WORKER bool mm_receive_rows(const struct mm_link *link, const struct mm_work *work,
                               uint64_t call, struct mm_team team)
{
    if (!mm_await_plan(link, work, 0))
        return false;
    const uint32_t rows = work->wave_state[0].rows;
    if (!work->packs_rows) {
        bool arrived = true;
        for (uint32_t row = team.worker * MM_LANES + mm_lane(); arrived && row < rows;
             row += team.workers * MM_LANES)
            arrived = mm_await_token(link, work, call, work->rows[row].token_row);
        return mm_all_lanes(arrived);
    }
    for (uint32_t index = team.worker; index < rows; index += team.workers) {
        const struct mm_row row = work->rows[index];
        if (!mm_all_lanes(mm_await_token(link, work, call, row.token_row)))
            return false;
        mm_copy_together(work->window + mm_result_offset(work, row.result_row),
                         work->window + mm_token_offset(work, row.token_row), work->row_bytes);
    }
    return true;
}

#endif
