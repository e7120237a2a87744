/*
 * The software NIC as a kernel. Each block has a few engines, a warp to fetch and a warp to retire
 * for each, and a pool of movers that share all their bulk copies: so one busy queue gets the whole
 * SM. A block's threads take all of an SM's registers, so it has that SM to itself.
 */
#include "transport/nic/soft/fetch.h"
#include "transport/nic/soft/gpu.h"
#include "transport/nic/soft/retire.h"
#include "transport/p2p/copy.h"

enum {
    ENGINES = 4,
    LOADS = 8,
    PIECE_BYTES = LOADS * MM_LANES * 16,
    MOST_PIECES = 32,
    JOBS = 1024,
    ROUNDS_A_VISIT = 4,
    PAUSE_NS = 40, /* keeps idle warps out of the busy ones' way */
};

struct block {
    struct mm_soft_pipe pipes[ENGINES];
    uint32_t jobs[JOBS]; /* 0, or 1 + (engine * MM_SOFT_PIPE + slot) * MOST_PIECES + piece */
    uint32_t offered;
    uint32_t claimed;
    uint32_t stopping;
};

MM_WORKER bool running(const struct block *block)
{
    return *(const volatile uint32_t *)&block->stopping == 0;
}

/* For all lanes together, after a poll that failed. */
MM_WORKER bool pause(const struct block *block)
{
    __nanosleep(PAUSE_NS);
    return mm_all_lanes(running(block));
}

MM_WORKER uint32_t piece_bytes(uint32_t bytes)
{
    return MM_CEIL_DIV(bytes, PIECE_BYTES * MOST_PIECES) * PIECE_BYTES;
}

/* Passes `count` new operations to the warp that retires, and their bulk copies to the movers. */
MM_WORKER void hand_over(struct block *block, int engine, uint32_t count)
{
    struct mm_soft_pipe *pipe = &block->pipes[engine];
    const uint32_t slot = (pipe->fetched + mm_lane()) % MM_SOFT_PIPE;
    struct mm_soft_op *op = &pipe->ops[slot];
    uint32_t pieces = 0;
    if (mm_lane() < count && op->action == MM_SOFT_BULK_COPY)
        op->pieces_left = pieces = MM_CEIL_DIV(op->bytes, piece_bytes(op->bytes));
    mm_soft_give(&pipe->fetched, pipe->fetched + count);
    if (mm_ballot(pieces != 0) == 0)
        return;

    const uint32_t through = mm_sum_through_lane(pieces);
    uint32_t first = 0;
    if (mm_lane() == MM_LANES - 1)
        first = atomicAdd(&block->offered, through);
    first = mm_from_lane(first, MM_LANES - 1) + through - pieces;
    __threadfence_block(); /* orders the operation before its jobs, for the movers */
    const uint32_t job = 1 + (engine * MM_SOFT_PIPE + slot) * MOST_PIECES;
    for (uint32_t piece = 0; piece < pieces && running(block);)
        piece += atomicCAS(&block->jobs[(first + piece) % JOBS], 0, job + piece) == 0;
    mm_sync_lanes();
}

MM_WORKER void visit(const struct mm_soft_engine *nic, struct block *block, int engine, int queue,
                     uint64_t doorbell)
{
    MM_NO_UNROLL
    for (int round = 0; round < ROUNDS_A_VISIT; round++) {
        while (!mm_soft_has_room(&block->pipes[engine]))
            if (!pause(block))
                return;
        const uint32_t count = mm_soft_fetch(nic, &block->pipes[engine], queue, doorbell);
        if (count == 0)
            return;
        hand_over(block, engine, count);
        if (mm_lane() == 0)
            atomicAdd(&nic->control->fetches, 1);
        if (count < MM_LANES / 2)
            return;
    }
}

MM_WORKER void fetch(const struct mm_soft_engine *nic, struct block *block, int engine)
{
    const int engines = gridDim.x * ENGINES, lowest = engine * gridDim.x + blockIdx.x;
    while (lowest < nic->queue_count && mm_all_lanes(running(block)))
        for (int base = lowest; base < nic->queue_count; base += engines * MM_LANES) {
            const int mine = base + mm_lane() * engines;
            uint64_t doorbell = 0;
            uint32_t busy =
                mm_ballot(mine < nic->queue_count && mm_soft_look(nic, mine, &doorbell));
            mm_sync_lanes(); /* orders each lane's doorbell before the other lanes' reads */
            for (; busy != 0; busy &= busy - 1) {
                const int lane = mm_lowest_bit(busy);
                visit(nic, block, engine, base + lane * engines, mm_from_lane64(doorbell, lane));
            }
        }
}

/* 0 once the block is stopping. */
MM_WORKER uint32_t claim_job(struct block *block)
{
    uint32_t job = 0;
    if (mm_lane() == 0) {
        uint32_t *slot = &block->jobs[atomicAdd(&block->claimed, 1) % JOBS];
        while ((job = atomicExch(slot, 0)) == 0 && running(block))
            __nanosleep(PAUSE_NS);
        __threadfence_block(); /* orders the job before the reads of its operation and payload */
    }
    mm_sync_lanes();
    return mm_from_lane(job, 0);
}

MM_WORKER void move(struct block *block)
{
    for (uint32_t job; (job = claim_job(block)) != 0;) {
        const uint32_t slot = (job - 1) / MOST_PIECES;
        struct mm_soft_op *op = &block->pipes[slot / MM_SOFT_PIPE].ops[slot % MM_SOFT_PIPE];
        const uint32_t size = piece_bytes(op->bytes), at = (job - 1) % MOST_PIECES * size;
        mm_copy_vectors<LOADS>(op->to + at, op->local + at, MM_MIN(size, op->bytes - at));
        mm_sync_lanes();
        if (mm_lane() == 0) {
            __threadfence_block(); /* orders the copy before the count, for the warp that retires */
            atomicSub(&op->pieces_left, 1);
        }
    }
}

/* Returns when the caller's kernel leaves, the rank stops, or nothing has happened for too long. */
MM_WORKER void supervise(const struct mm_soft_engine *nic)
{
    struct mm_soft_control *control = nic->control;
    const struct mm_path path = {MM_NO_PEER, 0, MM_PHASE_FLUSH};
    const uint32_t launch = control->launches[blockIdx.x]++;
    struct mm_wait wait = {0, 0};
    uint32_t fetches = 0;
    while (mm_load_relaxed32(&control->leaves, MM_SCOPE_DEVICE) == launch &&
           mm_keep_waiting(&nic->watch, &wait, MM_CAUSE_NO_PROGRESS, path)) {
        if (wait.polls % MM_POLLS_A_CHECK != 0)
            continue;
        const uint32_t now = mm_load_relaxed32(&control->fetches, MM_SCOPE_DEVICE);
        if (now != fetches)
            wait.polls = 0;
        fetches = now;
    }
}

static __global__ void __launch_bounds__(MM_SOFT_THREADS, 1)
    soft_nic(const __grid_constant__ struct mm_soft_engine nic)
{
    __shared__ struct block block;
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;");
#endif
    block.jobs[threadIdx.x] = 0;
    static_assert(JOBS == +MM_SOFT_THREADS, "each thread clears one job");
    if (threadIdx.x < ENGINES)
        block.pipes[threadIdx.x].fetched = block.pipes[threadIdx.x].retired = 0;
    if (threadIdx.x == 0)
        block.offered = block.claimed = block.stopping = 0;
    __syncthreads();

    const int warp = threadIdx.x / MM_LANES;
    if (warp < ENGINES) {
        fetch(&nic, &block, warp);
    } else if (warp < 2 * ENGINES) {
        while (mm_soft_retire(&nic, &block.pipes[warp - ENGINES]) || pause(&block))
            continue;
    } else if (warp > 2 * ENGINES) {
        move(&block);
    } else if (mm_lane() == 0) {
        supervise(&nic);
        atomicExch(&block.stopping, 1);
    }
}

const void *mm_soft_kernel(void)
{
    return (const void *)soft_nic;
}
