/*
 * A queue that any number of workers share, in steps: reserve, await room, build, publish,
 * complete.
 *
 * A batch is what one worker publishes with one doorbell. Only its last request is signalled, so
 * batch n completes in entry n, and whoever awaits it looks there and nowhere else.
 */
#ifndef MM_TRANSPORT_GDA_QUEUE_H
#define MM_TRANSPORT_GDA_QUEUE_H

#include "base/lanes.h"
#include "base/watch.h"
#include "transport/gda/cqe.h"

/* In device memory. A NIC fills in the first four, with addresses that workers can reach. */
struct mm_gda_queue {
    alignas(128) struct mm_send_queue send;
    struct mm_completion_queue completions;
    uint32_t *record; /* the send word */
    uint64_t *doorbell;

    uint64_t reserved;  /* a block index */
    uint64_t published; /* a mark; whoever's batch starts at it has the turn */
    uint64_t completed; /* a mark, which may fall short by part of one request */
};

/* How a rank's doorbells are rung. */
struct mm_gda_route {
    enum mm_scope scope; /* the system's if the queues or the one who rings are on the host */
    bool forwarded;      /* `doorbell` is a word in which a host thread awaits the next index */
};

/* A mark holds a block index above a count of batches. Both wrap, so marks compare by difference.
 */
MM_ANYWHERE uint64_t mm_mark(uint64_t index, uint32_t batches)
{
    return index << 16 | (uint16_t)batches;
}

MM_ANYWHERE int64_t mm_mark_blocks_past(uint64_t mark, uint64_t index)
{
    return (int64_t)(mark - (index << 16)) >> 16;
}

MM_WORKER uint64_t mm_gda_reserve(struct mm_gda_queue *queue, uint32_t blocks)
{
    uint64_t first = 0;
    if (mm_lane() == 0)
        first = mm_add_relaxed64(&queue->reserved, blocks, MM_SCOPE_DEVICE);
    return mm_from_lane64(first, 0);
}

/* Moves `completed` over the entries that have arrived, one a lane. */
MM_WORKER void mm_gda_reap(struct mm_gda_queue *queue, uint64_t completed,
                           const struct mm_watch *watch, struct mm_path path)
{
    const uint32_t position = (uint32_t)completed + (uint32_t)mm_lane();
    const uint64_t last = mm_cqe_load(queue->completions, position);
    const bool arrived = mm_cqe_arrived(queue->completions, position, last);
    const uint32_t done = mm_ballot(arrived && mm_cqe_opcode(last) == MM_CQE_DONE);
    const int count = mm_count_bits(done & ~(done + 1));
    if (arrived && mm_lane() == count)
        mm_raise(watch, MM_CAUSE_NIC_ERROR, path, 0);
    if (mm_lane() == count - 1) {
        const uint64_t index = completed >> 16;
        const uint16_t step = (uint16_t)(mm_cqe_index(last) + 1 - index);
        mm_compare_swap64(&queue->completed, completed, mm_mark(index + step, position + 1),
                          MM_SCOPE_DEVICE);
    }
}

/* Waits until the blocks before `end` are free to write. */
MM_WORKER bool mm_gda_await_room(struct mm_gda_queue *queue, uint64_t end,
                                 const struct mm_watch *watch, struct mm_path path)
{
    struct mm_wait wait = {0, 0};
    for (;;) {
        /* Orders the NIC's reads of these blocks before this lane's writes. */
        const uint64_t completed = mm_load_acquire64(&queue->completed, MM_SCOPE_DEVICE);
        if (mm_all_lanes(mm_mark_blocks_past(completed, end - queue->send.blocks) >= 0))
            return true;
        mm_gda_reap(queue, mm_from_lane64(completed, 0), watch, path);
        if (!mm_all_lanes(mm_keep_waiting(watch, &wait, MM_CAUSE_NO_ROOM, path)))
            return false;
    }
}

MM_WORKER void mm_gda_ring(const struct mm_gda_queue *queue, struct mm_gda_route route,
                           uint64_t end)
{
    if (route.forwarded)
        mm_publish64(queue->doorbell, end);
    else
        mm_ring_doorbell(queue->record, queue->doorbell, queue->send.number, (uint32_t)end,
                         route.scope);
}

/* Rings for the blocks from `first` to `end` once all earlier ones are rung. For one lane. */
MM_WORKER bool mm_gda_ring_in_turn(struct mm_gda_queue *queue, struct mm_gda_route route,
                                   uint64_t first, uint64_t end, const struct mm_watch *watch,
                                   struct mm_path path)
{
    struct mm_wait wait = {0, 0};
    uint64_t turn;
    while (mm_mark_blocks_past(turn = mm_load_acquire64(&queue->published, MM_SCOPE_DEVICE),
                               first) != 0)
        if (!mm_keep_waiting(watch, &wait, MM_CAUSE_NO_PROGRESS, path))
            return false;
    mm_gda_ring(queue, route, end);
    /* Orders this record and doorbell before the next batch's, so that neither goes backwards. */
    mm_order(route.scope);
    mm_publish64(&queue->published, mm_mark(end, (uint32_t)turn + 1));
    return true;
}

MM_WORKER bool mm_gda_publish(struct mm_gda_queue *queue, struct mm_gda_route route, uint64_t first,
                              uint64_t end, const struct mm_watch *watch, struct mm_path path)
{
    bool rung = true;
    mm_sync_lanes();
    if (mm_lane() == 0) {
        /* Orders every lane's payload and requests before the record, for the NIC. */
        mm_order(route.scope);
        rung = mm_gda_ring_in_turn(queue, route, first, end, watch, path);
    }
    mm_sync_lanes();
    return mm_all_lanes(rung);
}

/* Waits for all that is published. Any lane may call it alone. */
MM_WORKER bool mm_gda_complete(struct mm_gda_queue *queue, const struct mm_watch *watch,
                               struct mm_path path)
{
    const uint64_t goal = mm_load_relaxed64(&queue->published, MM_SCOPE_DEVICE);
    const uint32_t position = (uint32_t)goal - 1;
    struct mm_wait wait = {0, 0};
    do {
        /* The entry is overwritten only after this mark has passed it. */
        const uint64_t completed = mm_load_acquire64(&queue->completed, MM_SCOPE_DEVICE);
        if ((uint16_t)completed == (uint16_t)goal || (int64_t)(completed - goal) > 0)
            return true;
        const uint64_t last = mm_cqe_load(queue->completions, position);
        if (!mm_cqe_arrived(queue->completions, position, last))
            continue;
        if (mm_cqe_opcode(last) != MM_CQE_DONE) {
            mm_raise(watch, MM_CAUSE_NIC_ERROR, path, 0);
            return false;
        }
        if (mm_compare_swap64(&queue->completed, completed, goal, MM_SCOPE_DEVICE) == completed)
            return true;
    } while (mm_keep_waiting(watch, &wait, MM_CAUSE_NO_COMPLETION, path));
    return false;
}

#endif
