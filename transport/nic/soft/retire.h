/*
 * Finishes a pipe's oldest operations, one to a lane. An inline write or an add lands after every
 * earlier copy, and after every earlier operation on its own address.
 */
#ifndef MM_TRANSPORT_NIC_SOFT_RETIRE_H
#define MM_TRANSPORT_NIC_SOFT_RETIRE_H

#include "transport/nic/soft/engine.h"

#include <string.h>

MM_WORKER void mm_soft_copy(const struct mm_soft_engine *nic, const struct mm_soft_op *op)
{
    if (op->action == MM_SOFT_COPY) {
        if (MM_LANES > 1 && ((uintptr_t)op->to | (uintptr_t)op->local | op->bytes) % 8 == 0)
            for (uint32_t i = 0; i < op->bytes / 8; i++)
                ((uint64_t *)op->to)[i] = ((const uint64_t *)op->local)[i];
        else
            memcpy(op->to, op->local, op->bytes);
    }
    if (op->bytes > 1)
        mm_inject_corruption(&nic->injection, op->to, op->value);
}

MM_WORKER void mm_soft_store(const struct mm_soft_engine *nic, const struct mm_soft_op *op)
{
    if (op->action == MM_SOFT_WORD) {
        mm_publish64((uint64_t *)op->to, op->value);
    } else if (op->action == MM_SOFT_ADD) {
        const uint64_t old = mm_add_acq_rel64((uint64_t *)op->to, op->value, MM_SCOPE_SYSTEM);
        memcpy(op->local, &old, sizeof old);
    } else {
        const struct mm_send_queue send = mm_soft_send_queue(nic, op->queue);
        for (uint32_t at = 4; at < 4 + op->bytes; at++) {
            const uint32_t segment = (uint32_t)op->value + at / 16;
            op->to[at - 4] = ((const char *)mm_wqe_segment(send, op->index, segment))[at % 16];
        }
    }
}

MM_WORKER void mm_soft_complete(const struct mm_soft_engine *nic, const struct mm_soft_op *op)
{
    const struct mm_completion_queue queue = mm_soft_completion_queue(nic, op->queue);
    const uint32_t number = MM_SOFT_FIRST_QUEUE + (uint32_t)op->queue;
    const uint32_t outcome = op->syndrome != MM_SYNDROME_NONE ? MM_CQE_ERROR : MM_CQE_DONE;
    const uint32_t last =
        (uint32_t)op->index << 16 | outcome << 4 | mm_cqe_owner(queue, op->completion);
    const struct mm_segment tail = {
        (uint64_t)op->syndrome << 56,
        mm_join(mm_swap32((uint32_t)op->opcode << 24 | number), mm_swap32(last))};
    mm_publish128(&mm_cqe_at(queue, op->completion)->tail, tail);
}

/* False if none was ready. */
MM_WORKER bool mm_soft_retire(const struct mm_soft_engine *nic, struct mm_soft_pipe *pipe)
{
    const uint32_t lane = (uint32_t)mm_lane(), first = pipe->retired;
    const struct mm_soft_op *op = &pipe->ops[(first + lane) % MM_SOFT_PIPE];
    const uint32_t ready = mm_ballot(lane < mm_soft_take(&pipe->fetched) - first &&
                                     mm_soft_take(&op->pieces_left) == 0 &&
                                     (op->due_ns == 0 || op->due_ns <= mm_now_ns()));
    const uint32_t count = (uint32_t)mm_count_bits(ready & ~(ready + 1));
    if (count == 0)
        return false;

    const uint32_t action = lane < count ? op->action : (uint32_t)MM_SOFT_NOTHING;
    if (action == MM_SOFT_COPY || action == MM_SOFT_BULK_COPY)
        mm_soft_copy(nic, op);
    mm_sync_lanes();
    /* Orders the copies before the signals, for the peer, and before the completions. */
    mm_order(MM_SCOPE_SYSTEM);
    for (uint32_t left = mm_ballot(action >= MM_SOFT_WORD); left != 0; left &= left - 1) {
        if (mm_lane() == mm_lowest_bit(left))
            mm_soft_store(nic, op);
        mm_sync_lanes();
    }
    /* Orders an add's result, and the reads of an inline payload, before the completions. */
    if (mm_ballot(action > MM_SOFT_WORD) != 0)
        mm_order(MM_SCOPE_SYSTEM);
    if (lane < count && op->completes)
        mm_soft_complete(nic, op);
    mm_soft_give(&pipe->retired, first + count);
    return true;
}

#endif
