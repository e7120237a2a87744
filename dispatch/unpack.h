/*
 * Returns packed rows. All are computed by then, so they go in the order of their tokens, with a
 * signal behind each of the last chunks, and the peer adds up early tokens while late ones travel.
 */
#ifndef MM_DISPATCH_UNPACK_H
#define MM_DISPATCH_UNPACK_H

#include "dispatch/combine.h"

/* One worker serves each queue, which is too few to copy, add or quantise rows. */
MM_WORKER bool mm_only_issues_returns(const struct mm_link *link, const struct mm_work *work,
                                      uint64_t call)
{
    struct mm_extent extent;
    return work->args.packs_rows && work->buffers.slices == 1 && mm_has_queues(link) &&
           work->shape.issues && !link->direct_windows && !work->plan.sums_results &&
           !mm_is_quantised(work->shape.formats.results) &&
           mm_await_extent(link, work, call, &extent) &&
           extent.tokens < work->shape.sums_from_tokens;
}

/* The result of each lane's entry of a manifest, if it has one. */
MM_WORKER struct mm_return mm_entry_return(const struct mm_work *work, uint32_t peer,
                                           uint32_t chunk, struct mm_manifest manifest,
                                           uint32_t index)
{
    struct mm_return result = {0, mm_first_entry(work, peer, chunk) + index, peer, 0, 0};
    if (index < manifest.entries) {
        const struct mm_entry entry = mm_entries_at(work, manifest.offset)[index];
        result.group = entry.group;
        result.from_row = work->buffers.entry_terms[result.last_entry].row;
        result.to_row =
            (chunk * MM_CHUNK_TOKENS + entry.token) * work->shape.token_terms + entry.choice;
    }
    return result;
}

/* The path's share of a chunk's results, and then `signal` if `signalled`. */
MM_WORKER bool mm_return_chunk(const struct mm_link *link, const struct mm_work *work,
                               uint64_t call, struct mm_path path, uint32_t chunk,
                               struct mm_manifest manifest, struct mm_signal signal, bool signalled)
{
    const uint32_t peer = (uint32_t)path.peer, at_once = MM_LANES * work->shape.channels;
    for (uint32_t first = 0; first == 0 || first < manifest.entries; first += at_once) {
        const struct mm_return result = mm_entry_return(
            work, peer, chunk, manifest, first + mm_lane() * work->shape.channels + path.channel);
        mm_prepare_returns(link, work, call, mm_all_lanes(work->buffers.call->checking), result, 1);
        const struct mm_message message = {{mm_result_offset(work, result.to_row),
                                            mm_result_offset(work, result.from_row),
                                            result.group != 0 ? work->shape.row_bytes : 0},
                                           signal,
                                           signalled && first + at_once >= manifest.entries};
        if (!mm_send(link, path, message))
            return false;
        mm_count_traffic(&work->buffers.traffic[peer].row_bytes[MM_LEG_COMBINE],
                         (uint64_t)mm_count_bits(mm_ballot(result.group != 0)) *
                             work->shape.row_bytes);
    }
    if (signalled)
        mm_count_traffic(&work->buffers.traffic[peer].control_bytes, sizeof signal.value);
    return true;
}

MM_WORKER bool mm_return_on_path(const struct mm_link *link, const struct mm_work *work,
                                 uint64_t call, struct mm_path path)
{
    const uint32_t peer = (uint32_t)path.peer;
    const uint64_t began = mm_stamp(work);
    uint64_t first_signal = 0;
    if (!mm_await_manifest_signal(link, work, call, true, peer, 0, &first_signal))
        return false;
    const uint32_t tokens = mm_from_lane(mm_signalled_tokens(work, first_signal), 0);
    bool any = false, unsignalled = false;
    for (uint32_t chunk = 0; chunk * MM_CHUNK_TOKENS < tokens; chunk++) {
        const uint32_t later = mm_later_chunks(tokens, chunk * MM_CHUNK_TOKENS);
        const struct mm_manifest manifest = {
            mm_manifest_offset(work, call, peer, chunk),
            mm_from_lane(mm_planned_entries(work, call, peer, chunk), 0), 0, false};
        const struct mm_signal signal = {
            mm_result_signal_offset(work, 0, work->shape.rank, (uint32_t)path.channel),
            call | mm_outstanding_chunks(later)};
        any = any || manifest.entries != 0;
        unsignalled = unsignalled || manifest.entries != 0;
        const bool signalled = unsignalled && later < MM_RESULT_STAGES;
        if (unsignalled &&
            !mm_return_chunk(link, work, call, path, chunk, manifest, signal, signalled))
            return false;
        unsignalled = unsignalled && !signalled;
    }
    if (any)
        mm_stamp_span(work, MM_RETURNING, began);
    return true;
}

/* Each rank starts with its neighbour. */
MM_WORKER bool mm_unpack_results(const struct mm_link *link, const struct mm_work *work,
                                 uint64_t call, struct mm_team team)
{
    const uint32_t channels = work->shape.channels;
    for (uint32_t task = team.worker; task < (work->shape.ranks - 1) * channels;
         task += team.workers) {
        const uint32_t peer = (work->shape.rank + 1 + task / channels) % work->shape.ranks;
        if (!mm_return_on_path(link, work, call,
                               mm_path_to(peer, task % channels, MM_PHASE_COMBINE)))
            return false;
    }
    return true;
}

#endif
