/*
 * Copies each token to its rows among the experts', for experts that read their rows in place. The
 * order in which packets arrive is the NICs', so a worker watches several at once, one a lane, and
 * takes whichever has come. Few rows are then left when the last one does.
 */
#ifndef MM_DISPATCH_PACK_H
#define MM_DISPATCH_PACK_H

#include "dispatch/receive.h"

/* A lane's way through a manifest's entries, and the one that it has reached. */
struct mm_packing {
    uint32_t source, chunk;
    uint32_t index, entries;
    uint32_t token, result_row;
};

MM_WORKER void mm_read_entry(const struct mm_work *work, uint64_t call, struct mm_packing *mine)
{
    if (mine->index >= mine->entries)
        return;
    const uint64_t manifest = mm_manifest_offset(work, call, mine->source, mine->chunk);
    mine->token = mine->chunk * MM_CHUNK_TOKENS + mm_entries_at(work, manifest)[mine->index].token;
    mine->result_row =
        work->buffers.entry_terms[mm_first_entry(work, mine->source, mine->chunk) + mine->index]
            .row;
}

/* Gives the lanes whose tokens have arrived, as soon as there is one, or 0 if the rank stops. */
MM_WORKER uint32_t mm_await_any_token(const struct mm_link *link, const struct mm_work *work,
                                      uint64_t call, const struct mm_packing *mine,
                                      uint32_t token_row)
{
    const struct mm_path path =
        mm_path_to(mine->source, mm_packet_channel(work, mine->token), MM_PHASE_DISPATCH);
    const uint64_t offset = mm_packet_signal_offset(work, token_row);
    const uint32_t last_pass = 1U << (work->shape.passes - 1);
    const bool waiting = mine->index < mine->entries;
    uint64_t signal;
    for (struct mm_wait wait = {0, 0};;) {
        const uint32_t arrived = mm_ballot(
            waiting &&
            (mine->source == work->shape.rank ||
             mm_has_signalled(link, work, wait.polls != 0, path, offset,
                              work->shape.node_ranks ? mm_forwarded_signal_distance(work) : 0,
                              mm_packet_signal(~0ULL, ~0U, last_pass),
                              mm_packet_signal(call, 0, last_pass), &signal)));
        if (arrived || !mm_keep_waiting_for(MM_COOP_WARP, waiting, &link->watch, &wait,
                                            MM_CAUSE_NO_SIGNAL, path))
            return arrived;
    }
}

/* Each lane's entry, and every `step`th after it. */
MM_WORKER bool mm_pack_entries(const struct mm_link *link, const struct mm_work *work,
                               uint64_t call, struct mm_packing mine, uint32_t step)
{
    for (mm_read_entry(work, call, &mine); mm_ballot(mine.index < mine.entries);) {
        const uint32_t token_row =
            mm_token_row(work, call, work->shape.rank, mine.source, mine.token);
        const uint32_t arrived = mm_await_any_token(link, work, call, &mine, token_row);
        if (!arrived)
            return false;
        mm_sync_lanes(); /* orders each lane's signal before the other lanes' reads */
        const int lane = mm_lowest_bit(arrived);
        const uint32_t from = mm_from_lane(token_row, lane);
        char *to =
            work->buffers.window + mm_result_offset(work, mm_from_lane(mine.result_row, lane));
        if (mm_lane() == lane) {
            mine.index += step;
            mm_read_entry(work, call, &mine);
        }
        if (mm_is_quantised(work->shape.formats.tokens))
            mm_expand_token(work, from, to);
        else
            mm_copy_together(to, work->buffers.window + mm_token_offset(work, from),
                             work->shape.row_bytes);
        mm_sync_lanes(); /* or the compiler would doubt that this loop keeps the warp whole */
    }
    return true;
}

/* Early chunks come first, as they are sent first. The call has one wave. */
MM_WORKER bool mm_pack_rows(const struct mm_link *link, const struct mm_work *work, uint64_t call,
                            struct mm_team team)
{
    struct mm_extent extent;
    bool running = mm_await_extent(link, work, call, &extent) && mm_await_plan(link, work, 0);
    const uint32_t manifests = mm_extent_chunks(extent) * work->shape.ranks;
    /* NOLINTNEXTLINE(clang-analyzer-core.DivideZero): an extent has at least one token */
    const uint32_t parts = MM_MIN(MM_MAX(team.workers / manifests, (uint32_t)MM_LANES),
                                  work->buffers.manifest_entries);
    const uint32_t tasks = manifests * parts;
    for (uint32_t first = team.worker; running && first < tasks; first += team.workers * MM_LANES) {
        const uint32_t task = first + mm_lane() * team.workers, manifest = task / parts;
        struct mm_packing mine = {
            manifest % work->shape.ranks, manifest / work->shape.ranks, task % parts, 0, 0, 0};
        if (task < tasks)
            mine.entries = mm_planned_entries(work, call, mine.source, mine.chunk);
        running = mm_pack_entries(link, work, call, mine, parts);
    }
    return running;
}

#endif
