/*
 * A worker's side of a transport, for warps and CPU threads.
 *
 * All lanes of a worker call together, with the same path and signal. Any number of workers may
 * share a path. `kind` is link->kind, as a constant in a kernel so that it carries one transport.
 * A call returns false, in all lanes, once the rank has stopped. The peer is never the rank itself.
 */
#ifndef MM_TRANSPORT_LINK_H
#define MM_TRANSPORT_LINK_H

#include "base/lanes.h"
#include "base/watch.h"

enum mm_link_kind { MM_LINK_P2P, MM_LINK_GDA, MM_LINK_PROXY, MM_LINK_COLLECTIVE };

struct mm_link {
    enum mm_link_kind kind;
    int rank;
    int ranks;
    int channels;
    char *window;
    struct mm_watch watch;
};

/* One lane's write, between offsets in the two windows. All are multiples of 16; 0 bytes is none.
 */
struct mm_put {
    uint64_t to;
    uint64_t from;
    uint32_t bytes;
};

/* An 8-byte store to the peer's window. */
struct mm_signal {
    uint64_t to;
    uint64_t value;
};

/*
 * Sends each lane's put. It carries all that happened before the call in any lane, so the caller
 * needs no fence. The source stays in use until a flush.
 */
MM_WORKER bool mm_put(enum mm_link_kind kind, const struct mm_link *link, struct mm_path path,
                      struct mm_put put);

/*
 * Sends one signal. It lands after every put on this path that happened before the call, another
 * worker's included, and says nothing of other paths.
 */
MM_WORKER bool mm_signal(enum mm_link_kind kind, const struct mm_link *link, struct mm_path path,
                         struct mm_signal signal);

/* Both, behind one doorbell. */
MM_WORKER bool mm_put_signal(enum mm_link_kind kind, const struct mm_link *link,
                             struct mm_path path, struct mm_put put, struct mm_signal signal);

/* Waits until all that was sent on this path before the call has completed. Cheap if idle. */
MM_WORKER bool mm_flush(enum mm_link_kind kind, const struct mm_link *link, struct mm_path path);

/* The same for every path, `part` of `parts` of them, with the lanes working side by side. */
MM_WORKER bool mm_flush_all(enum mm_link_kind kind, const struct mm_link *link, int part,
                            int parts);

/* One thread of a kernel calls this once, stopped or not, when no worker will send or flush again.
 */
MM_WORKER void mm_link_leave(enum mm_link_kind kind, const struct mm_link *link);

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
