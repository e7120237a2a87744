/*
 * A worker's side of a transport, for warps and CPU threads.
 *
 * All lanes of a worker call together, with the same path and signal. Any number of workers may
 * share a path. `kind` is link->kind, as a constant in a kernel so that it carries one transport.
 * A call returns false, in all lanes, once the rank has stopped. The peer is never the rank itself.
 * Under MM_LINK_COLLECTIVE nothing lands before mm_transport_exchange, and writes that one exchange
 * delivers must not overlap.
 */
#ifndef MM_TRANSPORT_LINK_H
#define MM_TRANSPORT_LINK_H

#include "base/lanes.h"
#include "base/watch.h"
#include "transport/collective/outbox.h"
#include "transport/gda/send.h"
#include "transport/p2p/send.h"
#include "transport/proxy/send.h"

enum mm_link_kind { MM_LINK_P2P, MM_LINK_GDA, MM_LINK_PROXY, MM_LINK_COLLECTIVE };

struct mm_link {
    enum mm_link_kind kind;
    int rank;
    int ranks;
    int channels;
    char *window;
    struct mm_watch watch;
    char *const *direct_windows; /* by peer; NULL, or NULL entries, for peers behind the NIC */
    struct mm_injection injection;
    struct mm_gda_link gda;
    struct mm_proxy_link proxy;
    struct mm_outbox outbox;
    uint32_t *leaves; /* counts mm_link_leave for the software NIC's kernel; NULL without one */
};

/* Without them a put is a copy by the worker, and nothing is left to flush. */
MM_ANYWHERE bool mm_has_queues(enum mm_link_kind kind)
{
    return kind == MM_LINK_GDA || kind == MM_LINK_PROXY;
}

/* The peer's window if the worker itself copies to it, else NULL. */
MM_WORKER char *mm_direct_window(enum mm_link_kind kind, const struct mm_link *link, int peer)
{
    if (kind == MM_LINK_COLLECTIVE)
        return NULL;
    return kind == MM_LINK_P2P || link->direct_windows ? link->direct_windows[peer] : NULL;
}

/* For a peer that is known to be behind the NIC. */
MM_WORKER bool mm_send_by_nic(enum mm_link_kind kind, const struct mm_link *link,
                              struct mm_path path, struct mm_message message)
{
    return kind == MM_LINK_GDA ? mm_gda_send(&link->gda, &link->watch, path, message)
                               : mm_proxy_send(&link->proxy, &link->watch, path, message);
}

/* What the three calls below share. Calling it with a run-time `signalled` saves a copy of it. */
MM_WORKER bool mm_send(enum mm_link_kind kind, const struct mm_link *link, struct mm_path path,
                       struct mm_message message)
{
    if (message.signalled && link->injection.kind == MM_INJECT_DROP)
        message.signalled = mm_all_lanes(mm_lane() != 0 || !mm_inject_claim(&link->injection));

    const bool running = !mm_stopped(&link->watch);
    if (kind == MM_LINK_COLLECTIVE)
        return mm_all_lanes(mm_outbox_send(&link->outbox, link->window, &link->watch, path, message,
                                           &link->injection) &&
                            running);
    char *direct = mm_direct_window(kind, link, path.peer);
    if (kind == MM_LINK_P2P || direct)
        mm_p2p_send(direct, link->window, message, &link->injection);
    else if (!mm_send_by_nic(kind, link, path, message))
        return false;
    return mm_all_lanes(running);
}

/*
 * Sends each lane's put. It carries all that happened before the call in any lane, so the caller
 * needs no fence. The source stays in use until a flush.
 */
MM_WORKER bool mm_put(enum mm_link_kind kind, const struct mm_link *link, struct mm_path path,
                      struct mm_put put)
{
    const struct mm_message message = {put, {0, 0}, false};
    return mm_send(kind, link, path, message);
}

/*
 * Sends one signal. It lands after every put on this path that happened before the call, another
 * worker's included, and says nothing of other paths.
 */
MM_WORKER bool mm_signal(enum mm_link_kind kind, const struct mm_link *link, struct mm_path path,
                         struct mm_signal signal)
{
    const struct mm_message message = {{0, 0, 0}, signal, true};
    return mm_send(kind, link, path, message);
}

/* Both, behind one doorbell. */
MM_WORKER bool mm_put_signal(enum mm_link_kind kind, const struct mm_link *link,
                             struct mm_path path, struct mm_put put, struct mm_signal signal)
{
    const struct mm_message message = {put, signal, true};
    return mm_send(kind, link, path, message);
}

/* Waits until all that was sent on this path before the call has completed. Cheap if idle. */
MM_WORKER bool mm_flush(enum mm_link_kind kind, const struct mm_link *link, struct mm_path path)
{
    bool running = !mm_stopped(&link->watch);
    if (mm_has_queues(kind) && mm_all_lanes(!mm_direct_window(kind, link, path.peer)))
        running &=
            kind == MM_LINK_GDA
                ? mm_gda_complete(MM_TOGETHER, mm_gda_queue_of(&link->gda, path), &link->watch,
                                  path)
                : mm_proxy_complete(MM_TOGETHER, &link->proxy, mm_proxy_ring_of(&link->proxy, path),
                                    &link->watch, path);
    mm_sync_lanes(); /* orders the completion before every lane's reuse of the source */
    return mm_all_lanes(running);
}

/* The same for every path, with the lanes working side by side. */
MM_WORKER bool mm_flush_all(enum mm_link_kind kind, const struct mm_link *link)
{
    const int count = kind == MM_LINK_GDA     ? link->gda.queue_count
                      : kind == MM_LINK_PROXY ? link->proxy.ring_count
                                              : 0;
    const struct mm_path any = {MM_NO_PEER, 0, MM_PHASE_FLUSH};
    bool running = !mm_stopped(&link->watch);
    MM_NO_UNROLL
    for (int i = mm_lane_afresh(); i < count; i += MM_LANES)
        running &= kind == MM_LINK_GDA
                       ? mm_gda_complete(MM_ALONE, &link->gda.queues[i], &link->watch,
                                         mm_gda_path_of(&link->gda, i))
                       : mm_proxy_complete(MM_ALONE, &link->proxy, i, &link->watch, any);
    mm_sync_lanes(); /* orders each lane's completions before the others' reuse of the sources */
    return mm_all_lanes(running);
}

/* One thread of a kernel calls this once, stopped or not, when no worker will send or flush again.
 */
MM_WORKER void mm_link_leave(enum mm_link_kind kind, const struct mm_link *link)
{
    if (!mm_has_queues(kind) || !link->leaves)
        return;
    mm_add_relaxed32(link->leaves, 1, MM_SCOPE_DEVICE);
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
    /* This kernel outlasts the NIC's, so the next launch cannot overlap that one. */
    asm volatile("griddepcontrol.wait;" : : : "memory");
#endif
}

/*
 * Waits until the signal at `offset` of this rank's window, masked, equals `wanted`, then acquires
 * at system scope and gives its value. Any lane may call it alone.
 */
MM_WORKER bool mm_await_signal(const struct mm_link *link, struct mm_path path, uint64_t offset,
                               uint64_t mask, uint64_t wanted, uint64_t *value)
{
    const uint64_t *word = (const uint64_t *)(link->window + offset);
    struct mm_wait wait = {0, 0};
    /* Orders the signal before this lane's reads of the rows that it covers. */
    while (((*value = mm_load_acquire64(word, MM_SCOPE_SYSTEM)) & mask) != wanted)
        if (!mm_keep_waiting(&link->watch, &wait, MM_CAUSE_NO_SIGNAL, path))
            return false;
    return true;
}

#endif
