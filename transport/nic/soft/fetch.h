/* Takes work requests from a queue, a block to each lane, as far as the doorbell says. */
#ifndef MM_TRANSPORT_NIC_SOFT_FETCH_H
#define MM_TRANSPORT_NIC_SOFT_FETCH_H

#include "base/hash.h"
#include "transport/nic/soft/decode.h"

/* A doorbell names the next free block, or else the last request, with its length. */
MM_WORKER uint32_t mm_soft_blocks_rung(uint64_t doorbell, uint32_t fetched)
{
    const struct mm_soft_control_word control = mm_soft_split(doorbell);
    return (uint16_t)(control.index + mm_wqe_blocks(control.segments) - fetched);
}

/* Whether the queue has work. Each lane may look at a queue of its own. */
MM_WORKER bool mm_soft_look(const struct mm_soft_engine *nic, int queue, uint64_t *doorbell)
{
    const uint32_t fetched = nic->queues[queue].fetched;
    /* Orders the doorbell before the reads of the record, the requests and their payloads. */
    *doorbell = mm_load_acquire64(&nic->doorbells[queue], MM_SCOPE_SYSTEM);
    return mm_soft_blocks_rung(*doorbell, fetched) != 0 && nic->injection.kind != MM_INJECT_STALL;
}

MM_WORKER bool mm_soft_has_room(const struct mm_soft_pipe *pipe)
{
    return mm_all_lanes(pipe->fetched - mm_soft_take(&pipe->retired) <= MM_SOFT_PIPE - MM_LANES);
}

/* Chaos holds each queue for three in four spans of 16 us, and cuts its rounds short. */
MM_WORKER uint32_t mm_soft_blocks_allowed(const struct mm_soft_engine *nic, int queue,
                                          uint32_t fetched)
{
    if (!nic->chaos)
        return MM_LANES;
    const uint64_t span = mm_from_lane64(mm_now_ns() >> 14, 0);
    const uint64_t draw = mm_hash(mm_hash(nic->chaos_seed + (uint64_t)queue, span), fetched / 8);
    return draw % 4 != 0 ? 0 : 1 + (uint32_t)(draw >> 8) % MM_LANES;
}

/* The lanes at which a request starts, among the first `lanes`, and the blocks that those take. */
MM_WORKER uint32_t mm_soft_find_starts(uint32_t my_blocks, uint32_t lanes, uint32_t *blocks)
{
    const bool inside = (uint32_t)mm_lane() < lanes;
    *blocks = lanes;
    if (mm_all_lanes(!inside || my_blocks == 1))
        return mm_ballot(inside);
    uint32_t starts = 0;
    for (*blocks = 0; *blocks < lanes; *blocks += mm_from_lane(my_blocks, (int)*blocks))
        starts |= 1U << *blocks;
    return starts;
}

/* Takes a link for `duration` from when it is next free, and returns when that ends. */
MM_WORKER uint64_t mm_soft_book(uint64_t *free_at, uint64_t now, uint64_t duration)
{
    uint64_t seen = mm_load_relaxed64(free_at, MM_SCOPE_SYSTEM), found;
    while (seen < now && (found = mm_compare_swap64(free_at, seen, now, MM_SCOPE_SYSTEM)) != seen)
        seen = found;
    return mm_add_relaxed64(free_at, duration, MM_SCOPE_SYSTEM) + duration;
}

MM_WORKER uint64_t mm_soft_due_ns(const struct mm_soft_engine *nic, int peer, uint32_t bytes)
{
    if (nic->ns_a_byte == 0)
        return nic->latency_ns == 0 ? 0 : mm_now_ns() + nic->latency_ns;
    const uint64_t now = mm_now_ns(), duration = (uint64_t)((float)bytes * nic->ns_a_byte) + 1;
    uint64_t *incoming = nic->regions[peer].link_free_at;
    const uint64_t sent = mm_soft_book(&nic->control->link_free_at, now, duration);
    const uint64_t received = incoming ? mm_soft_book(incoming, now, duration) : 0;
    return MM_MAX(sent, received) + nic->latency_ns;
}

MM_WORKER bool mm_soft_doorbell_is_sound(const struct mm_soft_engine *nic, int queue,
                                         uint64_t doorbell, uint32_t fetched)
{
    const uint32_t rung = mm_soft_blocks_rung(doorbell, fetched);
    const uint32_t record = mm_swap32(mm_load_relaxed32(&nic->records[queue], MM_SCOPE_SYSTEM));
    const uint32_t recorded = (uint16_t)(record - fetched);
    return mm_soft_split(doorbell).number == MM_SOFT_FIRST_QUEUE + (uint32_t)queue &&
           rung <= recorded && recorded <= nic->depth;
}

/* After a queue's first error, every request completes as flushed. */
MM_WORKER void mm_soft_settle(struct mm_soft_op *op, bool starts_here, struct mm_soft_queue *state)
{
    const uint32_t failures = mm_ballot(starts_here && op->syndrome != MM_SYNDROME_NONE);
    if (state->failed || mm_lanes_below(failures) != 0)
        op->syndrome = MM_SYNDROME_FLUSHED;
    if (op->syndrome != MM_SYNDROME_NONE) {
        op->action = MM_SOFT_NOTHING;
        op->completes = true;
    }
    const uint32_t completing = mm_ballot(starts_here && op->completes);
    op->completion = state->completions + (uint32_t)mm_lanes_below(completing);
    state->completions += (uint32_t)mm_count_bits(completing);
    state->failed |= failures;
}

/*
 * Writes operations after the end of the pipe, which has room, and returns how many. The caller
 * then moves `fetched` over them.
 */
MM_WORKER uint32_t mm_soft_fetch(const struct mm_soft_engine *nic, struct mm_soft_pipe *pipe,
                                 int queue, uint64_t doorbell)
{
    struct mm_soft_queue *kept = &nic->queues[queue];
    struct mm_soft_queue state = {kept->fetched, kept->completions, kept->failed, 0};
    const uint32_t lane = (uint32_t)mm_lane(), rung = mm_soft_blocks_rung(doorbell, state.fetched);
    const uint32_t allowed = mm_soft_blocks_allowed(nic, queue, state.fetched);
    /* Past the depth there are no requests, and flushing so many would overwrite the cause. */
    const uint32_t lanes = rung > nic->depth ? !state.failed : MM_MIN(rung, allowed);
    if (lanes == 0)
        return 0;

    const uint32_t block = MM_MIN(lane, lanes - 1);
    const struct mm_soft_request request = mm_soft_load(nic, queue, state.fetched + block);
    const bool sound = mm_soft_doorbell_is_sound(nic, queue, doorbell, state.fetched);
    const uint32_t length = mm_wqe_blocks(mm_soft_split(request.control.low).segments);
    uint32_t blocks;
    const uint32_t starts =
        mm_soft_find_starts(MM_MIN(MM_MAX(length, 1), rung - block), lanes, &blocks);
    const bool starts_here = starts >> lane & 1;

    struct mm_soft_op op = {NULL, NULL, 0, 0,    0, 0, 0, queue, (uint16_t)(state.fetched + lane),
                            0,    0,    0, false};
    if (starts_here)
        op.syndrome = (uint8_t)(sound ? mm_soft_decode(nic, request, rung - lane, &op)
                                      : MM_SYNDROME_BAD_REQUEST);
    mm_soft_settle(&op, starts_here, &state);
    if (op.action != MM_SOFT_NOTHING) {
        op.due_ns = mm_soft_due_ns(nic, request.peer, op.bytes);
        mm_add_relaxed64(&kept->bytes, op.bytes, MM_SCOPE_DEVICE);
    }
    if (starts_here)
        pipe->ops[(pipe->fetched + (uint32_t)mm_lanes_below(starts)) % MM_SOFT_PIPE] = op;
    mm_sync_lanes();
    if (lane == 0) {
        kept->fetched = state.fetched + blocks;
        kept->completions = state.completions;
        kept->failed = state.failed;
    }
    return (uint32_t)mm_count_bits(starts);
}

#endif
