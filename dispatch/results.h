/* Waiting for a token's results. Its sum needs them, and they free its rows at the peers. */
#ifndef MM_DISPATCH_RESULTS_H
#define MM_DISPATCH_RESULTS_H

#include "dispatch/waits.h"

/*
 * A result signal is the call's number. A sender that goes chunk by chunk (unpack.h) also sets a
 * top bit for each of the last chunks that is still to come. The highest stands for all earlier
 * ones too.
 */
enum { MM_RESULT_STAGES = 16, MM_RESULT_CALL_BITS = 64 - MM_RESULT_STAGES };

/* After that of `token`, among `tokens`. */
MM_WORKER uint32_t mm_later_chunks(uint32_t tokens, uint32_t token)
{
    return (tokens - 1) / MM_CHUNK_TOKENS - token / MM_CHUNK_TOKENS;
}

MM_WORKER uint64_t mm_chunk_bit(uint32_t later_chunks)
{
    return 1ULL << (MM_RESULT_CALL_BITS + MM_MIN(later_chunks, MM_RESULT_STAGES - 1U));
}

MM_WORKER uint64_t mm_outstanding_chunks(uint32_t later_chunks)
{
    return mm_chunk_bit(later_chunks) - mm_chunk_bit(0);
}

/* For each lane's `channel` and `peer`, which may be this rank or MM_NO_RANK. */
MM_WORKER bool mm_await_results_from(const struct mm_link *link, const struct mm_work *work,
                                     uint64_t call, uint32_t wave, uint32_t token, uint32_t peer,
                                     uint32_t channel)
{
    const bool is_remote = peer != MM_NO_RANK && peer != work->shape.rank;
    const uint64_t mask =
        mm_chunk_bit(mm_later_chunks(work->args.tokens, token)) | (mm_chunk_bit(0) - 1);
    uint64_t signal;
    return mm_await_peer(link, work, is_remote, mm_path_to(peer, channel, MM_PHASE_COMBINE),
                         mm_result_signal_offset(work, wave, peer, channel), 0, mask, call,
                         &signal);
}

/* From all other ranks that the token went to. Each lane acquires only some of them. */
MM_WORKER bool mm_await_results(const struct mm_link *link, const struct mm_work *work,
                                uint64_t call, uint32_t wave, uint32_t token)
{
    bool ready = true;
    const uint32_t top_k = work->shape.top_k, signals = top_k * work->shape.channels;
    for (uint32_t first = 0; ready && work->shape.ranks > 1 && first < signals; first += MM_LANES) {
        const uint32_t signal = MM_MIN(first + mm_lane(), signals - 1);
        ready = mm_await_results_from(
            link, work, call, wave, token,
            work->buffers.routes[(size_t)token * top_k + signal % top_k].home.rank, signal / top_k);
    }
    return ready;
}

#endif
