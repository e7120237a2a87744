/*
 * After a checked call: checksum what travelled, then poison it. No barrier is needed. A peer may
 * be one call ahead, but then writes only tokens of the other parity: its results, and its tokens
 * of this parity, wait for this rank's next manifests.
 */
#ifndef MM_DISPATCH_AUDIT_H
#define MM_DISPATCH_AUDIT_H

#include "dispatch/receive.h"

MM_WORKER void mm_audit_own_token(const struct mm_work *work, uint64_t call, uint32_t token)
{
    const struct mm_route *routes = work->routes + (size_t)token * work->top_k;
    for (uint32_t choice = 0; choice < work->top_k; choice++) {
        const uint32_t peer = routes[choice].home.rank;
        if (peer == MM_NO_RANK || peer == work->rank)
            continue;
        bool is_first = true;
        for (uint32_t earlier = 0; earlier < choice; earlier++)
            is_first = is_first && routes[earlier].home.rank != peer;
        if (is_first)
            mm_checksum_row(&work->checksums[peer].sent[MM_LEG_DISPATCH], mm_hash(call, token),
                            work->window + mm_token_offset(work, token), work->token_bytes);
        const uint32_t row = work->terms[(size_t)token * work->token_terms + choice].row;
        if (row != MM_NO_ROW)
            mm_checksum_row(&work->checksums[peer].received[MM_LEG_COMBINE], mm_hash(call, row),
                            work->window + mm_result_offset(work, row), work->row_bytes);
    }
}

MM_WORKER void mm_audit_received_token(const struct mm_link *link, const struct mm_work *work,
                                       uint64_t call, uint32_t source, uint32_t token)
{
    uint32_t listed;
    const uint32_t row = mm_token_row(work, call, work->rank, source, token);
    if (mm_await_listing(link, work, call, source, token, 1, &listed) && listed)
        mm_checksum_row(&work->checksums[source].received[MM_LEG_DISPATCH], mm_hash(call, token),
                        work->window + mm_token_offset(work, row), work->token_bytes);
}

MM_WORKER void mm_audit_call(const struct mm_link *link, const struct mm_work *work,
                             struct mm_team team, uint64_t *digest)
{
    const uint64_t call = work->call->number;
    if (mm_ballot(mm_stopped(&link->watch)))
        return;
    for (uint32_t task = team.worker; task < work->ranks * work->token_stride;
         task += team.workers) {
        const uint32_t source = task % work->ranks, token = task / work->ranks;
        if (source != work->rank) {
            mm_audit_received_token(link, work, call, source, token);
        } else if (token < work->tokens) {
            mm_audit_own_token(work, call, token);
            if (digest)
                mm_checksum_row(digest, token, work->output + (size_t)token * work->hidden,
                                work->row_bytes);
        }
    }
}

/* All ones read as NaN in every format. */
MM_WORKER void mm_poison(struct mm_team team, void *buffer, uint64_t bytes)
{
    mm_fill(team, buffer, bytes, ~0U);
}

/* All that the last call wrote, the output aside; with `both`, the other parity's tokens too. */
MM_WORKER void mm_poison_buffers(const struct mm_work *work, struct mm_team team, bool both)
{
    const uint64_t parity_bytes =
        (uint64_t)(work->ranks - 1) * work->token_stride * work->token_pitch;
    const uint64_t pool_rows = (uint64_t)work->pool_waves * work->wave_rows;
    char *received = work->window + mm_token_offset(work, work->token_stride);
    mm_poison(team, received + (both ? 0 : mm_parity(work->call->number) * parity_bytes),
              (both ? 2 : 1) * parity_bytes);
    mm_poison(team, work->window + work->at.result_rows, work->at.end - work->at.result_rows);
    if (work->fp8_tokens)
        mm_poison(team, work->window + work->at.token_rows,
                  (uint64_t)work->token_stride * work->token_pitch);
    if (mm_expands(work))
        mm_poison(team, work->expanded,
                  (uint64_t)work->ranks * work->token_stride * work->row_bytes);
    mm_poison(team, work->routed.activations, pool_rows * work->routed.activation_bytes);
    mm_poison(team, work->shared.activations,
              (uint64_t)work->token_stride * work->shared.activation_bytes);
}

#endif
