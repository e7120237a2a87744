/* Dispatch, as the sender sees it: all manifests first, then each token once to each rank. */
#ifndef MM_DISPATCH_SEND_H
#define MM_DISPATCH_SEND_H

#include "dispatch/manifest.h"
#include "dispatch/stamps.h"

/* Who wants a token, of some ranks: a bit for each, and the first pass that any of them needs it
 * in. */
struct mm_demand {
    uint32_t ranks;
    uint32_t pass; /* MM_MAX_PASSES if nobody does */
};

MM_WORKER struct mm_demand mm_demand_of(const struct mm_work *work, uint32_t token, uint32_t first,
                                        uint32_t count)
{
    uint32_t ranks = 0, slot = MM_NO_ROW;
    for (uint32_t choice = 0; token < work->tokens && choice < work->top_k; choice++) {
        const struct mm_home home = work->routes[(size_t)token * work->top_k + choice].home;
        const bool wants = home.rank - first < count;
        ranks |= wants ? 1U << (home.rank - first) : 0;
        slot = MM_MIN(slot, wants ? home.slot : MM_NO_ROW);
    }
    const struct mm_demand demand = {ranks,
                                     ranks ? mm_slot_pass(work, slot) : (uint32_t)MM_MAX_PASSES};
    return demand;
}

MM_WORKER bool mm_on_other_node(const struct mm_work *work, uint32_t peer)
{
    return work->node_ranks && peer / work->node_ranks != work->rank / work->node_ranks;
}

/* Ranks at the same place in different nodes are each other's gateways. */
MM_WORKER bool mm_is_gateway(const struct mm_work *work, uint32_t peer)
{
    return mm_on_other_node(work, peer) && peer % work->node_ranks == work->rank % work->node_ranks;
}

/* What sending the token to `peer` would serve: that rank, or a gateway's whole node. */
MM_WORKER struct mm_demand mm_demand_through(const struct mm_work *work, uint32_t token,
                                             uint32_t peer)
{
    const bool is_gateway = mm_is_gateway(work, peer);
    return mm_demand_of(work, token, is_gateway ? peer - peer % work->node_ranks : peer,
                        is_gateway ? work->node_ranks : !mm_on_other_node(work, peer));
}

MM_WORKER uint32_t mm_choices_on(const struct mm_work *work, uint32_t token, uint32_t peer)
{
    uint32_t choices = 0;
    for (uint32_t choice = 0; token < work->tokens && choice < work->top_k; choice++)
        choices |= (uint32_t)(work->routes[(size_t)token * work->top_k + choice].home.rank == peer)
                   << choice;
    return choices;
}

/* A token's entries are consecutive, and the one that returns their sum comes last. */
MM_WORKER void mm_write_entries(const struct mm_work *work, uint32_t token, uint32_t peer,
                                uint32_t choices, struct mm_entry *entries)
{
    const uint32_t count = (uint32_t)mm_count_bits(choices);
    const bool summed = work->sums_results && peer != work->rank;
    for (uint32_t written = 0; choices; choices &= choices - 1) {
        const uint32_t choice = (uint32_t)mm_lowest_bit(choices);
        const struct mm_route route = work->routes[(size_t)token * work->top_k + choice];
        const bool carries_sum =
            summed && work->terms[(size_t)token * work->token_terms + choice].row != MM_NO_ROW;
        const uint32_t group = carries_sum ? count : !summed && peer != work->rank;
        const struct mm_entry entry = {route.home.slot, token % MM_CHUNK_TOKENS, choice, group,
                                       route.weight};
        entries[carries_sum ? count - 1 : written++] = entry;
    }
}

MM_WORKER uint32_t mm_write_manifest(const struct mm_work *work, uint32_t chunk, uint32_t peer,
                                     uint64_t offset)
{
    uint32_t entries = 0;
    for (uint32_t place = mm_lane(); place < MM_CHUNK_TOKENS; place += MM_LANES) {
        const uint32_t token = chunk * MM_CHUNK_TOKENS + place;
        const uint32_t choices = mm_choices_on(work, token, peer);
        const uint32_t count = (uint32_t)mm_count_bits(choices);
        const uint32_t through = mm_sum_through_lane(count);
        mm_write_entries(work, token, peer, choices,
                         mm_entries_at(work, offset) + entries + through - count);
        entries += mm_from_lane(through, MM_LANES - 1);
        if (mm_is_gateway(work, peer)) {
            struct mm_forwarding *forwarding = (struct mm_forwarding *)(work->window + offset);
            const struct mm_demand demand = mm_demand_through(work, token, peer);
            forwarding->wanted_by[place] = demand.ranks;
            forwarding->pass[place] = (uint8_t)demand.pass;
        }
    }
    return entries;
}

MM_WORKER bool mm_send_manifest(enum mm_link_kind kind, const struct mm_link *link,
                                const struct mm_work *work, uint64_t call, uint32_t chunk,
                                uint32_t peer)
{
    const uint64_t to = mm_manifest_offset(work, call, work->rank, chunk);
    const uint64_t from = peer == work->rank
                              ? to
                              : work->at.manifests_out +
                                    ((uint64_t)peer * work->chunks + chunk) * work->manifest_bytes;
    const uint32_t entries = mm_write_manifest(work, chunk, peer, from);
    const struct mm_signal signal = {mm_manifest_signal_offset(work, call, work->rank, chunk),
                                     mm_manifest_signal(call, work->tokens, entries)};
    mm_count_traffic(&work->traffic[peer].routed_rows, entries);
    if (peer == work->rank) {
        mm_sync_lanes();
        /* Orders every lane's entries before the signal, for this rank's planners. */
        if (mm_lane() == 0)
            mm_store_release64((uint64_t *)(work->window + signal.to), signal.value,
                               MM_SCOPE_DEVICE);
        return true;
    }
    const uint32_t header = sizeof(struct mm_forwarding);
    const uint32_t skipped = mm_is_gateway(work, peer) ? 0 : header;
    const uint32_t bytes =
        header - skipped + MM_ROUND_UP(entries * (uint32_t)sizeof(struct mm_entry), 16U);
    const struct mm_put put = {to + skipped, from + skipped, mm_lane() == 0 ? bytes : 0};
    mm_count_traffic(&work->traffic[peer].control_bytes, bytes + sizeof signal.value);
    return mm_put_signal(kind, link, mm_path_to(peer, chunk % work->channels, MM_PHASE_COUNTS), put,
                         signal);
}

enum { MM_LANE_TOKENS = MM_CHUNK_TOKENS / MM_LANES };

/* One pass of a packet. */
struct mm_pass {
    uint32_t tokens;  /* a bit for each, from the packet's first */
    uint32_t covered; /* a bit for each pass before the next that has tokens */
};

/* `passes` has the pass of each of a lane's tokens in the packet. */
MM_WORKER struct mm_pass mm_pass_of(const uint32_t passes[MM_LANE_TOKENS], uint32_t pass)
{
    uint32_t tokens = 0, next = MM_MAX_PASSES;
    for (uint32_t held = 0; held < MM_LANE_TOKENS; held++) {
        tokens |= mm_ballot(passes[held] == pass) << held;
        next = passes[held] > pass ? MM_MIN(next, passes[held]) : next;
    }
    const struct mm_pass sent = {tokens, (1U << mm_min_of_lanes32(next)) - 1};
    return sent;
}

/* Sends one pass of the tokens of `source`, and its signal. One worker sends all of a packet's. */
MM_WORKER bool mm_send_pass(enum mm_link_kind kind, const struct mm_link *link,
                            const struct mm_work *work, uint64_t call, uint32_t source,
                            uint32_t first, struct mm_pass sent, uint32_t peer)
{
    const uint32_t tokens = sent.tokens;
    if (!tokens)
        return true;
    const uint32_t here = mm_token_row(work, call, work->rank, source, first);
    const uint32_t there = mm_token_row(work, call, peer, source, first);
    const struct mm_path path = mm_path_to(peer, mm_packet_channel(work, first), MM_PHASE_DISPATCH);
    const struct mm_signal signal = {mm_packet_signal_offset(work, there),
                                     mm_packet_signal(call, sent.covered)};
    mm_count_traffic(&work->traffic[peer].row_bytes[MM_LEG_DISPATCH],
                     (uint64_t)mm_count_bits(tokens) * work->token_bytes);
    mm_count_traffic(&work->traffic[peer].control_bytes, sizeof signal.value);
    for (uint32_t place = mm_lane();; place += MM_LANES) {
        const struct mm_put put = {mm_token_offset(work, there + place),
                                   mm_token_offset(work, here + place),
                                   tokens >> place & 1 ? work->token_bytes : 0};
        if (MM_LANES > 1 || tokens >> place == 1)
            return mm_put_signal(kind, link, path, put, signal);
        if (put.bytes && !mm_put(kind, link, path, put))
            return false;
    }
}

MM_WORKER bool mm_send_own_pass(enum mm_link_kind kind, const struct mm_link *link,
                                const struct mm_work *work, uint64_t call, uint32_t task,
                                uint32_t pass)
{
    const uint32_t others = MM_MAX(work->ranks - 1, 1U),
                   first = task / others * work->packet_tokens;
    /* NOLINTNEXTLINE(clang-analyzer-core.DivideZero): a job has at least one rank */
    const uint32_t peer = (work->rank + 1 + task % others) % work->ranks;
    uint32_t passes[MM_LANE_TOKENS];
    for (uint32_t held = 0; held < MM_LANE_TOKENS; held++) {
        const uint32_t place = held + mm_lane();
        passes[held] = place < work->packet_tokens
                           ? mm_demand_through(work, first + place, peer).pass
                           : (uint32_t)MM_MAX_PASSES;
    }
    return mm_send_pass(kind, link, work, call, work->rank, first, mm_pass_of(passes, pass), peer);
}

MM_WORKER uint32_t mm_wave_packets(const struct mm_work *work)
{
    return work->wave_chunks * MM_CHUNK_TOKENS / work->packet_tokens;
}

/* Queues keep their order, so a sender that ran ahead would put late tokens before early ones. */
MM_WORKER bool mm_keep_in_step(enum mm_link_kind kind, const struct mm_link *link,
                               const struct mm_work *work, uint32_t passes_sent, uint32_t workers)
{
    if (kind == MM_LINK_P2P || work->passes == 1)
        return true;
    mm_report(&work->progress->passes_sent, 1);
    return mm_all_lanes(mm_await_count(&link->watch, &work->progress->passes_sent,
                                       passes_sent * workers, MM_PHASE_DISPATCH));
}

/* Waits for room in the queues and for other senders, never for a peer. Each rank starts with its
 * neighbour. */
MM_WORKER bool mm_send_tokens(enum mm_link_kind kind, const struct mm_link *link,
                              const struct mm_work *work, uint64_t call, struct mm_team team)
{
    const uint64_t chunks = MM_MAX(MM_CEIL_DIV(work->tokens, (uint32_t)MM_CHUNK_TOKENS), 1U);
    const uint32_t manifests = (uint32_t)chunks * work->ranks;
    const uint64_t began = mm_stamp(work);
    uint32_t task = team.worker;
    for (; task < manifests; task += team.workers)
        if (!mm_send_manifest(kind, link, work, call, task / work->ranks,
                              (work->rank + 1 + task) % work->ranks))
            return false;

    const uint32_t packets = MM_CEIL_DIV(work->tokens, work->packet_tokens) * (work->ranks - 1);
    const uint32_t wave_packets = mm_wave_packets(work) * (work->ranks - 1);
    task -= manifests;
    for (uint32_t wave = 0; wave * wave_packets < packets; wave++) {
        const uint32_t first = task, end = MM_MIN((wave + 1) * wave_packets, packets);
        for (uint32_t pass = 0; pass < work->passes; pass++) {
            for (task = first; task < end; task += team.workers)
                if (!mm_send_own_pass(kind, link, work, call, task, pass))
                    return false;
            if (!mm_keep_in_step(kind, link, work, wave * work->passes + pass + 1, team.workers))
                return false;
        }
    }
    if (team.worker < manifests + packets)
        mm_stamp_span(work, MM_SENDING, began);
    return true;
}

/* Each worker of a launch calls this once, stopped or not. The last one frees the send buffers. */
MM_WORKER void mm_finish_sending(enum mm_link_kind kind, const struct mm_link *link,
                                 const struct mm_work *work, enum mm_leg leg, uint32_t workers)
{
    if (work->ranks == 1 || mm_report(&work->progress->workers_finished[leg], 1) != workers)
        return;
    mm_flush_all(kind, link);
    if (mm_lane() == 0)
        mm_link_leave(kind, link);
}

#endif
