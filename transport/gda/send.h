/* The worker builds mlx5 work requests and rings the NIC. */
#ifndef MM_TRANSPORT_GDA_SEND_H
#define MM_TRANSPORT_GDA_SEND_H

#include "transport/gda/queue.h"
#include "transport/message.h"

/* From sm_90 on a GPU orders a NIC's writes itself, and its kernels do without the code. */
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
#define MM_GDA_CAN_FLUSH false
#else
#define MM_GDA_CAN_FLUSH true
#endif

/* A peer's window, as a request names it. */
struct mm_gda_target {
    struct mm_segment vector[MM_FULL_VECTOR];
    uint64_t address;
    uint32_t key;
};

struct mm_gda_link {
    struct mm_gda_queue *queues;
    const struct mm_gda_target *targets; /* by peer */
    uint64_t local_address;
    uint64_t scratch; /* where each window has two spare words, if signals must flush; else 0 */
    uint32_t local_key;
    /* These follow from the rest, but as constants they cost a kernel no registers. */
    uint32_t depth;        /* of every queue, in blocks */
    uint32_t write_blocks; /* of a write by pointer, or of one word */
    uint32_t
        most_slots; /* half a ring, so that the NIC works on one batch while the next is built */
    int queue_count;
    int peer_stride; /* between two peers' queues: 0 under DC, where all share the same */
    int vector_segments;
    struct mm_gda_route route;
};

MM_WORKER struct mm_gda_queue *mm_gda_queue_of(const struct mm_gda_link *gda, struct mm_path path)
{
    MM_FROM_HERE32(path.channel);
    return &gda->queues[path.peer * gda->peer_stride + path.channel];
}

MM_ANYWHERE struct mm_path mm_gda_path_of(const struct mm_gda_link *gda, int queue)
{
    const int stride = gda->peer_stride;
    const struct mm_path path = {stride ? queue / stride : MM_NO_PEER,
                                 stride ? queue % stride : queue, MM_PHASE_FLUSH};
    return path;
}

/* The start of a request to `offset` of the peer's window. */
MM_WORKER struct mm_wqe mm_gda_wqe(const struct mm_gda_link *gda, int peer, uint64_t offset,
                                   uint32_t index, bool signalled)
{
    const struct mm_gda_target *target = &gda->targets[peer];
    const struct mm_wqe wqe = {
        index,      signalled, gda->vector_segments, target->vector, target->address + offset,
        target->key};
    return wqe;
}

/* As mm_wqe_write, but each part is read or computed at its store, so few are held at once. */
MM_WORKER void mm_gda_build_put(const struct mm_gda_link *gda, struct mm_send_queue queue, int peer,
                                struct mm_put put, uint32_t index, bool signalled)
{
    MM_FROM_HERE32(peer);
    mm_wqe_store_control(queue, mm_gda_wqe(gda, peer, put.to, index, signalled), MM_WQE_WRITE, 1);
    struct mm_segment *operand =
        mm_wqe_store_remote(queue, mm_gda_wqe(gda, peer, put.to, index, signalled));
    MM_FROM_HERE64(put.from);
    const struct mm_wqe_data data = {gda->local_address + put.from, gda->local_key, put.bytes};
    *operand = mm_wqe_data_segment(data);
}

MM_WORKER void mm_gda_build(const struct mm_gda_link *gda, const struct mm_gda_queue *queue,
                            int peer, struct mm_message message, struct mm_batch batch,
                            uint32_t end)
{
    const struct mm_send_queue send = {queue->send.ring, gda->depth, queue->send.number};
    const uint32_t blocks = gda->write_blocks, behind = batch.count - batch.put_slot;
    if (batch.has_put)
        mm_gda_build_put(gda, send, peer, message.put, end - behind * blocks, behind == 1);
    if (batch.has_signal)
        mm_wqe_write_word(send, mm_gda_wqe(gda, peer, message.signal.to, end - blocks, true),
                          message.signal.value);
}

/*
 * For a GPU that could show a signal before the rows ahead of it. An add of 0 makes the peer's NIC
 * read that GPU, which pushes the rows in, and the signal's fence waits for the add's answer.
 */
MM_WORKER bool mm_gda_flush_and_signal(const struct mm_gda_link *gda, const struct mm_watch *watch,
                                       struct mm_path path, struct mm_signal signal)
{
    enum { FENCE = 0x80 }; /* in byte 11 */
    struct mm_gda_queue *queue = mm_gda_queue_of(gda, path);
    const uint32_t add_blocks = mm_wqe_blocks(4 + (uint32_t)gda->vector_segments);
    const uint32_t blocks = add_blocks + gda->write_blocks;
    const uint32_t first = mm_gda_reserve(queue, blocks);
    if (!mm_gda_await_room(queue, first + blocks, watch, path))
        return false;
    if (mm_lane() == 0) {
        const struct mm_wqe_data result = {gda->local_address + gda->scratch + 8, gda->local_key,
                                           8};
        const uint32_t last = first + add_blocks;
        mm_wqe_fetch_add(queue->send, mm_gda_wqe(gda, path.peer, gda->scratch, first, false), 0,
                         result);
        mm_wqe_write_word(queue->send, mm_gda_wqe(gda, path.peer, signal.to, last, true),
                          signal.value);
        mm_wqe_segment(queue->send, last, 0)->high = (uint64_t)(MM_WQE_SIGNALLED | FENCE) << 24;
    }
    return mm_gda_publish(queue, gda->route, first, first + blocks, watch, path);
}

MM_WORKER bool mm_gda_send(const struct mm_gda_link *gda, const struct mm_watch *watch,
                           struct mm_path path, struct mm_message message)
{
    const uint32_t blocks = gda->write_blocks;
    const uint32_t most = gda->most_slots;
    const bool flushes = MM_GDA_CAN_FLUSH && gda->scratch != 0 && message.signalled;
    message.signalled = message.signalled && !flushes;
    MM_NO_UNROLL
    for (uint32_t sent = 0; sent < mm_message_slots(message); sent += most) {
        struct mm_gda_queue *queue = mm_gda_queue_of(gda, path);
        const uint32_t length = mm_message_batch(message, sent, most).count * blocks;
        const uint32_t end = mm_gda_reserve(queue, length) + length;
        if (!mm_gda_await_room(queue, end, watch, path))
            return false;
        mm_gda_build(gda, queue, path.peer, message, mm_message_batch(message, sent, most), end);
        const uint32_t first = end - mm_message_batch(message, sent, most).count * blocks;
        if (!mm_gda_publish(mm_gda_queue_of(gda, path), gda->route, first, end, watch, path))
            return false;
    }
    return !flushes || mm_gda_flush_and_signal(gda, watch, path, message.signal);
}

#endif
