/*
 * A queue that any number of workers share, in steps: reserve, build, publish, complete.
 *
 * A batch is what one worker publishes at once. Only its last WQE is signalled, so
 * batch n completes in CQE n, and whoever awaits it looks there and nowhere else.
 */
#ifndef MM_TRANSPORT_GDA_QUEUE_H
#define MM_TRANSPORT_GDA_QUEUE_H

#include "base/spread.h"
#include "base/watch.h"
#include "transport/mlx5/cqe.h"

/* In device memory. The first five are the NIC's, with addresses that workers can reach. */
struct mm_gda_queue {
    alignas(128) struct mm_send_queue send;
    struct mm_completion_queue completions;
    uint32_t *dbrec; /* the doorbell record's send counter */
    uint64_t *doorbell;
    uint32_t local_key; /* of the window */

    uint32_t reserved;  /* the next WQEBB to reserve */
    uint32_t locked;    /* see owner.h */
    uint64_t published; /* producer index; whoever's batch starts at it has the turn */
    uint64_t completed; /* consumer index, which may fall short by part of one WQE */
};

/* How a rank's doorbells are rung. */
struct mm_doorbell_mode {
    enum mm_scope scope; /* the system's if queues, window or whoever rings are on the host */
    bool cpu_assisted;   /* `doorbell` is a word in which a host thread awaits the next index */
};

/* A producer or consumer index: WQEBBs above batches. Both wrap, so compare by difference. */
MM_ANYWHERE uint64_t mm_index_of(uint32_t index, uint32_t batches)
{
    return mm_join(batches, index);
}

MM_ANYWHERE uint32_t mm_index_wqebb(uint64_t queue_index)
{
    return (uint32_t)(queue_index >> 32);
}

MM_ANYWHERE int32_t mm_index_wqebbs_past(uint64_t queue_index, uint32_t index)
{
    return (int32_t)(mm_index_wqebb(queue_index) - index);
}

/* The consumer index after CQE `position`, which has arrived and lies at or past `completed`. */
MM_ANYWHERE uint64_t mm_index_after(uint64_t completed, uint32_t position, uint64_t last)
{
    const uint32_t index = mm_index_wqebb(completed);
    return mm_index_of(index + (uint16_t)(mm_cqe_index(last) + 1 - index), position + 1);
}

/* Moves `completed` over the CQEs that have arrived, one a lane. False at an error. */
MM_WORKER bool mm_gda_poll_cq(enum mm_coop coop, struct mm_gda_queue *queue, uint64_t completed)
{
    const uint32_t position = (uint32_t)completed + mm_coop_lane(coop);
    const uint64_t last = mm_cqe_load(queue->completions, position);
    const bool arrived = mm_cqe_arrived(queue->completions, position, last);
    const uint32_t done = mm_coop_ballot(coop, arrived && mm_cqe_opcode(last) == MM_CQE_DONE);
    const uint32_t count = (uint32_t)mm_count_bits(done & ~(done + 1)), lane = mm_coop_lane(coop);
    completed =
        mm_index_of(mm_index_wqebb(completed), position - lane); /* as it was, but not held */
    if (count != 0 && lane == count - 1)
        mm_compare_swap64(&queue->completed, completed, mm_index_after(completed, position, last),
                          MM_SCOPE_DEVICE);
    return !arrived || lane != count;
}

/* Takes the `wqebbs` before `*end`, and waits until they are free to write. */
MM_WORKER bool mm_gda_reserve(enum mm_coop coop, struct mm_gda_queue *queue, uint32_t wqebbs,
                              const struct mm_watch *watch, struct mm_path path, uint32_t *end)
{
    struct mm_wait wait = {0, 0};
    uint32_t first = 0;
    if (mm_coop_lane(coop) == 0)
        first = mm_add_relaxed32(&queue->reserved, wqebbs, MM_SCOPE_DEVICE);
    /* Orders the NIC's reads of the WQEBBs before this lane's writes. It overlaps the add. */
    int32_t depth = (int32_t)queue->send.wqebbs;
    uint64_t completed = mm_load_acquire64(&queue->completed, MM_SCOPE_DEVICE);
    *end = (uint32_t)mm_coop_first(coop, first) + wqebbs;
    while (!mm_coop_agrees(coop, mm_index_wqebbs_past(completed, *end) >= -depth)) {
        /* Whoever is more than a lap behind leaves the completions to those ahead. */
        if (mm_coop_agrees(coop, mm_index_wqebbs_past(completed, *end) >= -2 * depth) &&
            !mm_coop_agrees(coop, mm_gda_poll_cq(coop, queue, mm_coop_first(coop, completed)))) {
            mm_raise(watch, MM_CAUSE_NIC_ERROR, path, 0);
            mm_coop_sync(coop);
            return false;
        }
        if (!mm_keep_waiting_as(coop, watch, &wait, MM_CAUSE_NO_ROOM, path))
            return false;
        depth = (int32_t)queue->send.wqebbs; /* rather than hold it in a register */
        completed = mm_load_acquire64(&queue->completed, MM_SCOPE_DEVICE);
    }
    return true;
}

/* What ringing needs of a queue. */
struct mm_doorbell {
    uint32_t *dbrec;
    uint64_t *doorbell;
    uint32_t qpn;
};

MM_WORKER struct mm_doorbell mm_doorbell_of(const struct mm_gda_queue *queue)
{
    const struct mm_doorbell doorbell = {queue->dbrec, queue->doorbell, queue->send.qpn};
    return doorbell;
}

MM_WORKER void mm_gda_ring(enum mm_ordering ordering, struct mm_doorbell doorbell,
                           struct mm_doorbell_mode mode, uint32_t end)
{
    if (mode.cpu_assisted)
        mm_publish64(doorbell.doorbell, end);
    else
        mm_ring_ordered(ordering, doorbell.dbrec, doorbell.doorbell, doorbell.qpn, end, mode.scope);
}

/*
 * Waits for the turn of the WQEBBs from `first` to `end`, and gives its producer index. A warp
 * clears `*rings` if it had to wait, and another worker has reserved behind it in that quarter of
 * the ring. A thread alone has decided already.
 */
MM_WORKER bool mm_gda_await_turn(enum mm_coop coop, const struct mm_gda_queue *queue,
                                 struct mm_doorbell_mode mode, uint32_t first, uint32_t end,
                                 const struct mm_watch *watch, struct mm_path path, uint64_t *turn,
                                 bool *rings)
{
    mm_coop_sync(coop); /* so that the first lane's fence covers every lane's stores */
    *turn = mm_load_ahead64(&queue->published);
    /* Orders the payload and the WQEs, and the last turn's stores, before the doorbell record. */
    mm_order(mode.scope);
    if (mm_coop_agrees(coop, mm_index_wqebb(*turn) == first))
        return true;
    if (coop == MM_COOP_WARP)
        *rings =
            mm_coop_agrees(coop, (mm_load_relaxed32(&queue->reserved, MM_SCOPE_DEVICE) == end) |
                                     ((first ^ end) >= queue->send.wqebbs / 4));
    for (struct mm_wait wait = {0, 0};;) {
        *turn = mm_load_acquire64(&queue->published, MM_SCOPE_DEVICE);
        if (mm_coop_agrees(coop, mm_index_wqebb(*turn) == first))
            break;
        if (!mm_keep_waiting_as(coop, watch, &wait, MM_CAUSE_NO_PROGRESS, path))
            return false;
    }
    if (*rings)
        mm_order_stores(mode.scope); /* the WQEs of those who did not ring, before the record */
    return true;
}

/* For one lane. Unless it `rings`, a later turn's doorbell takes in all before `next`. */
MM_WORKER void mm_gda_pass_turn(struct mm_gda_queue *queue, struct mm_doorbell doorbell,
                                struct mm_doorbell_mode mode, uint64_t next, bool rings)
{
    if (rings) {
        mm_gda_ring(MM_FENCED_DBREC, doorbell, mode, mm_index_wqebb(next));
        /* Orders all this before the next holder's dbrec and doorbell, so neither goes back. Only
           this GPU's workers take turns, so its scope is enough wherever the queue lies. */
        mm_order_stores(MM_SCOPE_DEVICE);
    }
    mm_pass_on64(&queue->published, next);
}

#define MM_GDA_QUEUE_AT(member) offsetof(struct mm_gda_queue, member)

/*
 * Ringing holds the turn for two fences, so amid others a worker leaves it to the next, as
 * NVSHMEM's do. Whoever crosses a quarter of the ring does ring, so the next never lacks room for
 * want of it.
 *
 * `ends` starts with the queue. As a fence empties the L1 cache, a load would lengthen the turn.
 */
MM_WORKER bool mm_gda_publish(struct mm_gda_queue *queue, struct mm_spread ends,
                              struct mm_doorbell_mode mode, uint32_t first, uint32_t end,
                              const struct mm_watch *watch, struct mm_path path)
{
    uint64_t turn;
    bool rings = true;
    if (!mm_gda_await_turn(MM_COOP_WARP, queue, mode, first, end, watch, path, &turn, &rings))
        return false;
    const struct mm_doorbell doorbell = {
        (uint32_t *)mm_spread_address(ends, MM_GDA_QUEUE_AT(dbrec)),
        (uint64_t *)mm_spread_address(ends, MM_GDA_QUEUE_AT(doorbell)),
        mm_spread32(ends, MM_GDA_QUEUE_AT(send.qpn))};
    if (mm_lane_afresh() == 0)
        mm_gda_pass_turn(queue, doorbell, mode, mm_index_of(end, (uint32_t)turn + 1), rings);
    mm_sync_lanes(); /* orders the new index before any lane's flush */
    return true;
}

/* One look at whether all before the index `goal` has completed. */
MM_WORKER bool mm_gda_has_completed(struct mm_gda_queue *queue, uint64_t goal,
                                    const struct mm_watch *watch, struct mm_path path)
{
    const struct mm_completion_queue completions = queue->completions;
    const uint32_t position = (uint32_t)goal - 1;
    /* The CQE is overwritten only after this index has passed it. */
    const uint64_t completed = mm_load_acquire64(&queue->completed, MM_SCOPE_DEVICE);
    if ((int32_t)((uint32_t)completed - position) > 0)
        return true;
    const uint64_t last = mm_cqe_load(completions, position);
    if (!mm_cqe_arrived(completions, position, last))
        return false;
    if (mm_cqe_opcode(last) == MM_CQE_DONE)
        return mm_compare_swap64(&queue->completed, completed, goal, MM_SCOPE_DEVICE) == completed;
    mm_raise(watch, MM_CAUSE_NIC_ERROR, path, 0);
    return false;
}

/* Waits for all that is published. The order that it gives is the first lane's. */
MM_WORKER bool mm_gda_complete(enum mm_coop coop, struct mm_gda_queue *queue,
                               const struct mm_watch *watch, struct mm_path path)
{
    const uint64_t goal = mm_load_relaxed64(&queue->published, MM_SCOPE_DEVICE);
    struct mm_wait wait = {0, 0};
    while (!mm_coop_agrees(coop, mm_coop_lane(coop) != 0 ||
                                     mm_gda_has_completed(queue, goal, watch, path)))
        if (!mm_keep_waiting_as(coop, watch, &wait, MM_CAUSE_NO_COMPLETION, path))
            return false;
    return true;
}

#endif
