/* Where manifests lie, and the signal that announces one. */
#ifndef MM_DISPATCH_MANIFEST_H
#define MM_DISPATCH_MANIFEST_H

#include "dispatch/stamps.h"

/* The signal: the call's number in the high half, then the sender's tokens, then the entries. */
enum { MM_MANIFEST_ENTRY_BITS = 11 };
static_assert(MM_CHUNK_TOKENS * MM_MAX_TOP_K < 1 << MM_MANIFEST_ENTRY_BITS, "entries fit");
static_assert(MM_MAX_RANK_TOKENS < 1 << (32 - MM_MANIFEST_ENTRY_BITS), "tokens fit");

MM_WORKER uint64_t mm_manifest_signal(uint64_t call, uint32_t tokens, uint32_t entries)
{
    return call << 32 | tokens << MM_MANIFEST_ENTRY_BITS | entries;
}

MM_WORKER uint64_t mm_manifest_index(const struct mm_work *work, uint64_t call, uint32_t source,
                                     uint32_t chunk)
{
    return ((uint64_t)mm_parity(call) * work->ranks + source) * work->chunks + chunk;
}

MM_WORKER uint64_t mm_manifest_offset(const struct mm_work *work, uint64_t call, uint32_t source,
                                      uint32_t chunk)
{
    return work->at.manifests_in +
           mm_manifest_index(work, call, source, chunk) * work->manifest_bytes;
}

MM_WORKER uint64_t mm_manifest_signal_offset(const struct mm_work *work, uint64_t call,
                                             uint32_t source, uint32_t chunk)
{
    return work->at.manifest_signals +
           mm_manifest_index(work, call, source, chunk) * sizeof(uint64_t);
}

MM_WORKER struct mm_entry *mm_entries_at(const struct mm_work *work, uint64_t manifest_offset)
{
    return (struct mm_entry *)(work->window + manifest_offset + sizeof(struct mm_forwarding));
}

/* A manifest as its receiver finds it. A chunk past the sender's tokens has none, and is empty. */
struct mm_manifest {
    uint64_t offset;
    uint32_t entries;
    uint32_t tokens; /* in the chunk */
};

MM_WORKER bool mm_await_manifest_signal(const struct mm_link *link, const struct mm_work *work,
                                        uint64_t call, uint32_t source, uint32_t chunk,
                                        uint32_t *counts)
{
    uint64_t signal;
    const bool arrived = mm_await_peer(
        link, work, mm_path_to(source, chunk % work->channels, MM_PHASE_COUNTS),
        mm_manifest_signal_offset(work, call, source, chunk), ~0ULL << 32, call << 32, &signal);
    *counts = (uint32_t)signal;
    return mm_all_lanes(arrived);
}

/* The first chunk's manifest is always sent, and tells which others will be. */
MM_WORKER bool mm_await_manifest(const struct mm_link *link, const struct mm_work *work,
                                 uint64_t call, uint32_t source, uint32_t chunk,
                                 struct mm_manifest *manifest)
{
    uint32_t counts;
    if (!mm_await_manifest_signal(link, work, call, source, 0, &counts))
        return false;
    const uint32_t tokens = counts >> MM_MANIFEST_ENTRY_BITS, first = chunk * MM_CHUNK_TOKENS;
    manifest->offset = mm_manifest_offset(work, call, source, chunk);
    manifest->entries = manifest->tokens = 0;
    if (first >= MM_MIN(tokens, work->token_stride))
        return true;
    if (chunk > 0 && !mm_await_manifest_signal(link, work, call, source, chunk, &counts))
        return false;
    manifest->entries = counts & ((1U << MM_MANIFEST_ENTRY_BITS) - 1);
    manifest->tokens = MM_MIN(tokens - first, (uint32_t)MM_CHUNK_TOKENS);
    return true;
}

#endif
