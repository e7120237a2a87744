/* Dispatch, as the sender sees it: all manifests first, then each token once to each rank. */
#ifndef MM_DISPATCH_SEND_H
#define MM_DISPATCH_SEND_H

#include "dispatch/lone_plan.h"
#include "dispatch/passes.h"
#include "dispatch/results.h"
#include "transport/send.h"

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
    for (uint32_t choice = 0; token < work->args.tokens && choice < work->shape.top_k; choice++) {
        const struct mm_home home =
            work->buffers.routes[(size_t)token * work->shape.top_k + choice].home;
        const bool wants = home.rank - first < count;
        ranks |= wants ? 1U << (home.rank - first) : 0;
        slot = MM_MIN(slot, wants ? home.slot : MM_NO_ROW);
    }
    const uint32_t needed = mm_slot_pass(work, slot);
    const uint32_t pass = needed < work->plan.merged_passes ? 0 : needed;
    const struct mm_demand demand = {ranks, ranks ? pass : (uint32_t)MM_MAX_PASSES};
    return demand;
}

MM_WORKER bool mm_on_other_node(const struct mm_work *work, uint32_t peer)
{
    return work->plan.node_ranks &&
           peer / work->plan.node_ranks != work->shape.rank / work->plan.node_ranks;
}

/* Ranks at the same place in different nodes are each other's gateways. */
MM_WORKER bool mm_is_gateway(const struct mm_work *work, uint32_t peer)
{
    return mm_on_other_node(work, peer) &&
           peer % work->plan.node_ranks == work->shape.rank % work->plan.node_ranks;
}

/* What sending the token to `peer` would serve: that rank, or a gateway's whole node. */
MM_WORKER struct mm_demand mm_demand_through(const struct mm_work *work, uint32_t token,
                                             uint32_t peer)
{
    const bool is_gateway = mm_is_gateway(work, peer);
    return mm_demand_of(work, token, is_gateway ? peer - peer % work->plan.node_ranks : peer,
                        is_gateway ? work->plan.node_ranks : !mm_on_other_node(work, peer));
}

MM_WORKER uint32_t mm_choices_on(const struct mm_work *work, uint32_t token, uint32_t peer)
{
    uint32_t choices = 0;
    for (uint32_t choice = 0; token < work->args.tokens && choice < work->shape.top_k; choice++)
        choices |=
            (uint32_t)(work->buffers.routes[(size_t)token * work->shape.top_k + choice].home.rank ==
                       peer)
            << choice;
    return choices;
}

/* A token's entries are consecutive, and the one that returns their sum comes last. */
MM_WORKER void mm_write_entries(const struct mm_work *work, uint32_t token, uint32_t peer,
                                uint32_t choices, struct mm_entry *entries)
{
    const uint32_t count = (uint32_t)mm_count_bits(choices);
    const bool summed = work->plan.sums_results && peer != work->shape.rank;
    for (uint32_t written = 0; choices; choices &= choices - 1) {
        const uint32_t choice = (uint32_t)mm_lowest_bit(choices);
        const struct mm_route route =
            work->buffers.routes[(size_t)token * work->shape.top_k + choice];
        const bool carries_sum =
            summed &&
            work->buffers.terms[(size_t)token * work->shape.token_terms + choice].row != MM_NO_ROW;
        const uint32_t group = carries_sum ? count : !summed && peer != work->shape.rank;
        const struct mm_entry entry = {route.home.slot, token % MM_CHUNK_TOKENS, choice, group,
                                       route.weight};
        entries[carries_sum ? count - 1 : written++] = entry;
    }
}

MM_WORKER uint32_t mm_write_manifest(const struct mm_work *work, uint32_t chunk, uint32_t peer,
                                     uint64_t offset)
{
    uint32_t entries = 0;
    for (uint32_t held = 0; held < MM_LANE_TOKENS; held++) {
        const uint32_t place = held + mm_lane(), token = chunk * MM_CHUNK_TOKENS + place;
        const uint32_t choices = mm_choices_on(work, token, peer);
        const uint32_t count = (uint32_t)mm_count_bits(choices);
        const uint32_t through = mm_sum_through_lane(count);
        mm_write_entries(work, token, peer, choices,
                         mm_entries_at(work, offset) + entries + through - count);
        entries += mm_from_lane(through, MM_LANES - 1);
        if (mm_is_gateway(work, peer)) {
            struct mm_forwarding *forwarding =
                (struct mm_forwarding *)(work->buffers.window + offset);
            const struct mm_demand demand = mm_demand_through(work, token, peer);
            forwarding->wanted_by[place] = demand.ranks;
            forwarding->pass[place] = (uint8_t)demand.pass;
        }
    }
    return entries;
}

MM_WORKER bool mm_send_manifest(const struct mm_link *link, const struct mm_work *work,
                                uint64_t call, uint32_t chunk, uint32_t peer)
{
    const uint64_t to = mm_manifest_offset(work, call, work->shape.rank, chunk);
    const uint64_t from =
        peer == work->shape.rank
            ? to
            : work->buffers.at.manifests_out +
                  ((uint64_t)peer * work->buffers.chunks + chunk) * work->buffers.manifest_bytes;
    const uint32_t entries = mm_write_manifest(work, chunk, peer, from);
    const struct mm_signal signal = {
        mm_manifest_signal_offset(work, call, work->shape.rank, chunk),
        mm_manifest_signal(call, mm_is_gateway(work, peer), work->args.tokens, entries)};
    mm_count_traffic(&work->buffers.traffic[peer].routed_rows, entries);
    if (peer == work->shape.rank) {
        mm_sync_lanes();
        /* Orders every lane's entries before the signal, for this rank's planners. */
        if (mm_lane() == 0)
            mm_store_release64((uint64_t *)(work->buffers.window + signal.to), signal.value,
                               MM_SCOPE_DEVICE);
        return true;
    }
    const uint32_t header = sizeof(struct mm_forwarding);
    const uint32_t skipped = mm_is_gateway(work, peer) ? 0 : header;
    const uint32_t bytes =
        header - skipped + MM_ROUND_UP(entries * (uint32_t)sizeof(struct mm_entry), 16U);
    const struct mm_put put = {to + skipped, from + skipped, mm_lane() == 0 ? bytes : 0};
    mm_count_traffic(&work->buffers.traffic[peer].control_bytes, bytes + sizeof signal.value);
    return mm_put_signal(link, mm_path_to(peer, chunk % work->shape.channels, MM_PHASE_COUNTS), put,
                         signal);
}

MM_WORKER bool mm_send_own_pass(const struct mm_link *link, const struct mm_work *work,
                                uint64_t call, uint32_t task, uint32_t pass)
{
    const uint32_t others = MM_MAX(work->shape.ranks - 1, 1U),
                   first = task / others * work->shape.packet_tokens;
    /* NOLINTNEXTLINE(clang-analyzer-core.DivideZero): a job has at least one rank */
    const uint32_t peer = (work->shape.rank + 1 + task % others) % work->shape.ranks;
    uint32_t passes[MM_LANE_TOKENS];
    for (uint32_t held = 0; held < MM_LANE_TOKENS; held++) {
        const uint32_t place = held + mm_lane();
        passes[held] = place < work->shape.packet_tokens
                           ? mm_demand_through(work, first + place, peer).pass
                           : (uint32_t)MM_MAX_PASSES;
    }
    const struct mm_pass sent = mm_pass_of(passes, pass);
    if (!sent.tokens)
        return true;
    const struct mm_path path = mm_path_to(peer, mm_packet_channel(work, first), MM_PHASE_DISPATCH);
    mm_count_pass(work, sent, peer);
    bool running = true;
    for (uint32_t place = 0; running && place < MM_CHUNK_TOKENS && sent.tokens >> place;
         place += MM_LANES)
        running = mm_send(link, path,
                          mm_pass_message(work, call, work->shape.rank, first, sent, peer, place));
    return running;
}

/* Queues keep their order, so a sender that ran ahead would put late tokens before early ones. */
MM_WORKER bool mm_keep_in_step(const struct mm_link *link, const struct mm_work *work,
                               uint32_t passes_sent, uint32_t workers)
{
    if (!mm_uses_queues(link) || work->plan.merged_passes == work->shape.passes)
        return true;
    mm_report(&work->buffers.progress->passes_sent, 1);
    return mm_await_count(&link->watch, &work->buffers.progress->passes_sent, passes_sent * workers,
                          MM_PHASE_DISPATCH);
}

MM_WORKER uint32_t mm_call_manifests(const struct mm_work *work)
{
    return MM_MAX(MM_CEIL_DIV(work->args.tokens, (uint32_t)MM_CHUNK_TOKENS), 1U) *
           work->shape.ranks;
}

/* A manifest issued behind many tokens would wait for them, and the peer's whole plan for it. */
MM_WORKER bool mm_manifests_lead(const struct mm_link *link, const struct mm_work *work)
{
    enum { BYTES_THAT_DELAY = 32 << 10 };
    return mm_uses_queues(link) &&
           (uint64_t)work->args.tokens * work->shape.token_bytes >= BYTES_THAT_DELAY;
}

/* Waits only for room in the queues. Each rank starts with its neighbour. */
MM_WORKER bool mm_send_manifests(const struct mm_link *link, const struct mm_work *work,
                                 uint64_t call, struct mm_team team)
{
    const uint64_t began = mm_stamp(work);
    uint32_t sent = 0;
    for (uint32_t task = team.worker; task < mm_call_manifests(work); task += team.workers, sent++)
        if (!mm_send_manifest(link, work, call, task / work->shape.ranks,
                              (work->shape.rank + 1 + task) % work->shape.ranks))
            return false;
    if (sent == 0)
        return true;
    if (mm_manifests_lead(link, work))
        mm_report(&work->buffers.progress->manifests_sent, sent);
    mm_stamp_span(work, MM_SENDING, began);
    return true;
}

/*
 * Waits until the wave's rows of the ring are free at every peer. Results are the credit: a peer
 * returns one only when it has done with the token, and a gateway has by then passed that on.
 */
MM_WORKER bool mm_await_credit(const struct mm_link *link, const struct mm_work *work,
                               uint64_t call, uint32_t wave, struct mm_team team)
{
    struct mm_wave *state = work->buffers.wave_state;
    /* A peer poisons its ring after a checked call, and only then sends its next manifests. */
    const uint32_t *counter = &state->placed;
    uint32_t wanted = MM_WAVE_PLACED;
    if (wave >= work->buffers.ring_waves) {
        const uint32_t freed = wave - work->buffers.ring_waves;
        MM_NO_UNROLL
        for (uint32_t place = team.worker; place < mm_wave_tokens(work); place += team.workers)
            if (!mm_await_results(link, work, call, freed, freed * mm_wave_tokens(work) + place))
                return false;
        mm_report(&state[freed].senders_credited, 1);
        counter = &state[freed].senders_credited;
        wanted = team.workers;
    } else if (mm_all_lanes(!mm_has_ring(work) || wave > 0 || !work->buffers.call->checking)) {
        return true;
    }
    return mm_await_count(&link->watch, counter, wanted, MM_PHASE_DISPATCH);
}

MM_WORKER uint32_t mm_call_packets(const struct mm_work *work)
{
    return MM_CEIL_DIV(work->args.tokens, work->shape.packet_tokens) * (work->shape.ranks - 1);
}

/*
 * Two teams may share a call's tokens: one that `leads` sends the first wave's `leading_passes`,
 * and the other all the rest. They wait for room in the queues and for each other, and for peers
 * only where their rings are full.
 */
MM_WORKER bool mm_send_packets(const struct mm_link *link, const struct mm_work *work,
                               uint64_t call, struct mm_team team, uint32_t leading_passes,
                               bool leads)
{
    struct mm_progress *progress = work->buffers.progress;
    const uint32_t packets = mm_call_packets(work);
    const uint32_t wave_packets = mm_wave_packets(work) * (work->shape.ranks - 1);
    const uint32_t first_packets = MM_MIN(packets, wave_packets);
    const uint64_t began = mm_stamp(work);
    const bool follows = leading_passes != 0 && !leads;
    const bool leaves_none = leading_passes == work->shape.passes && packets == first_packets;
    if (leads ? team.worker >= first_packets : leaves_none)
        return true;
    /* A packet's later signal replaces the earlier one, so it must also come later. */
    if (team.worker < packets && (follows || mm_manifests_lead(link, work)) &&
        !mm_await_count(&link->watch, follows ? &progress->packets_led : &progress->manifests_sent,
                        follows ? first_packets : mm_call_manifests(work), MM_PHASE_DISPATCH))
        return false;
    uint32_t task = team.worker, steps = 0;
    for (uint32_t wave = 0; wave * wave_packets < (leads ? first_packets : packets); wave++) {
        if (!mm_await_credit(link, work, call, wave, team))
            return false;
        const uint32_t first = task, end = MM_MIN((wave + 1) * wave_packets, packets);
        const uint32_t led = wave == 0 ? leading_passes : 0;
        for (uint32_t pass = leads ? 0 : led; pass < (leads ? led : work->shape.passes);
             pass = MM_MAX(pass + 1, work->plan.merged_passes)) {
            for (task = first; task < end; task += team.workers)
                if (!mm_send_own_pass(link, work, call, task, pass))
                    return false;
            if (!leads && !mm_keep_in_step(link, work, ++steps, team.workers))
                return false;
        }
        while (task < end) /* if the leaders took all of this wave */
            task += team.workers;
    }
    if (leads)
        mm_report(&progress->packets_led, (task - team.worker) / team.workers);
    if (team.worker < packets)
        mm_stamp_span(work, MM_SENDING, began);
    return true;
}

/* The first packets go to the workers that have the fewest manifests. */
MM_WORKER struct mm_team mm_after_manifests(const struct mm_work *work, struct mm_team team)
{
    team.worker =
        (team.worker + team.workers - mm_call_manifests(work) % team.workers) % team.workers;
    return team;
}

/* The manifests, and then all tokens or, by a team that `leads`, only the leading passes. */
MM_WORKER bool mm_send_tokens(const struct mm_link *link, const struct mm_work *work, uint64_t call,
                              struct mm_team team, bool leads)
{
    const uint32_t leading = leads ? work->plan.leading_passes : 0;
    return mm_plans_alone(work) ||
           (mm_send_manifests(link, work, call, team) &&
            ((leads && leading == 0) ||
             mm_send_packets(link, work, call, mm_after_manifests(work, team), leading, leads)));
}

/* Each worker of a launch calls this once, stopped or not. The last one frees the send buffers. */
MM_WORKER void mm_finish_sending(const struct mm_link *link, const struct mm_work *work,
                                 enum mm_leg leg, uint32_t workers)
{
    if (work->shape.ranks == 1 ||
        mm_report(&work->buffers.progress->workers_finished[leg], 1) != workers)
        return;
    mm_flush_all(link);
    if (mm_lane() == 0)
        mm_link_leave(link);
}

#endif
