/*
 * The worker stores descriptors into a ring in host memory, in steps: reserve, await room, enqueue.
 * A slot is free once its request has completed, so one counter serves both room and flush.
 */
#ifndef MM_TRANSPORT_PROXY_SEND_H
#define MM_TRANSPORT_PROXY_SEND_H

#include "transport/proxy/descriptor.h"

/* In device memory. */
struct mm_proxy_ring {
    alignas(128) uint64_t reserved;
    uint64_t known_completed; /* spares most reads over PCIe */
};

/* Where the proxy can write it: in host memory, or with GDRCopy in the GPU's. */
struct mm_proxy_progress {
    alignas(128) uint64_t completed;
};

struct mm_proxy_link {
    struct mm_proxy_ring *rings;
    struct mm_proxy_progress *progress;
    struct mm_segment *slots; /* `depth` for each ring, in host memory */
    uint32_t depth;
    int ring_count;
    int channels;
};

MM_ANYWHERE int mm_proxy_queue_of(const struct mm_proxy_link *proxy, struct mm_path path)
{
    return path.peer * proxy->channels + path.channel;
}

MM_ANYWHERE int mm_proxy_ring_of(const struct mm_proxy_link *proxy, struct mm_path path)
{
    return (int)((uint32_t)mm_proxy_queue_of(proxy, path) % (uint32_t)proxy->ring_count);
}

MM_ANYWHERE struct mm_segment *mm_proxy_slot(const struct mm_proxy_link *proxy, int ring,
                                             uint64_t position)
{
    return &proxy->slots[(uint32_t)ring * proxy->depth + ((uint32_t)position & (proxy->depth - 1))];
}

/* Waits until all before `goal` has completed. Any lane may call it alone. */
MM_WORKER bool mm_proxy_await(const struct mm_proxy_link *proxy, int ring, uint64_t goal,
                              const struct mm_watch *watch, enum mm_cause cause,
                              struct mm_path path)
{
    uint64_t *known = &proxy->rings[ring].known_completed, completed;
    struct mm_wait wait = {0, 0};
    /* Each acquire orders the reads of a slot and of its payload before their reuse. */
    if ((int64_t)(mm_load_acquire64(known, MM_SCOPE_DEVICE) - goal) >= 0)
        return true;
    while ((int64_t)((completed =
                          mm_load_acquire64(&proxy->progress[ring].completed, MM_SCOPE_SYSTEM)) -
                     goal) < 0)
        if (!mm_keep_waiting(watch, &wait, cause, path))
            return false;
    /* Passes that order on. A racing older value only costs someone another read. */
    mm_store_release64(known, completed, MM_SCOPE_DEVICE);
    return true;
}

MM_WORKER bool mm_proxy_complete(const struct mm_proxy_link *proxy, int ring,
                                 const struct mm_watch *watch, struct mm_path path)
{
    const uint64_t goal = mm_load_relaxed64(&proxy->rings[ring].reserved, MM_SCOPE_DEVICE);
    return mm_proxy_await(proxy, ring, goal, watch, MM_CAUSE_NO_COMPLETION, path);
}

/* Gives all lanes the first of `count` free positions. */
MM_WORKER bool mm_proxy_reserve(const struct mm_proxy_link *proxy, int ring, uint32_t count,
                                const struct mm_watch *watch, struct mm_path path, uint64_t *first)
{
    bool room = true;
    *first = 0;
    if (mm_lane() == 0) {
        *first = mm_add_relaxed64(&proxy->rings[ring].reserved, count, MM_SCOPE_DEVICE);
        room = mm_proxy_await(proxy, ring, *first + count - proxy->depth, watch, MM_CAUSE_NO_ROOM,
                              path);
    }
    mm_sync_lanes();
    *first = mm_from_lane64(*first, 0);
    return mm_all_lanes(room);
}

MM_WORKER void mm_proxy_enqueue(const struct mm_proxy_link *proxy, int ring, uint64_t position,
                                struct mm_segment descriptor)
{
    descriptor.high |= mm_descriptor_lap(position, proxy->depth);
    mm_publish128(mm_proxy_slot(proxy, ring, position), descriptor);
}

MM_WORKER bool mm_proxy_send(const struct mm_proxy_link *proxy, const struct mm_watch *watch,
                             struct mm_path path, struct mm_message message)
{
    const int queue = mm_proxy_queue_of(proxy, path), ring = mm_proxy_ring_of(proxy, path);
    const uint32_t most = proxy->depth / 2;
    mm_sync_lanes();
    /* Orders every lane's payload before the descriptors, for the proxy and its NIC. */
    mm_order(MM_SCOPE_SYSTEM);
    MM_NO_UNROLL
    for (uint32_t sent = 0; sent < mm_message_slots(message); sent += most) {
        const struct mm_batch batch = mm_message_batch(message, sent, most);
        uint64_t first;
        if (!mm_proxy_reserve(proxy, ring, batch.count, watch, path, &first))
            return false;
        if (batch.has_put)
            mm_proxy_enqueue(proxy, ring, first + batch.put_slot,
                             mm_describe_put(queue, path.phase, message.put));
        if (batch.has_signal)
            mm_proxy_enqueue(proxy, ring, first + batch.count - 1,
                             mm_describe_signal(queue, path.phase, message.signal));
    }
    return true;
}

#endif
