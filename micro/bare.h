/* The floors under the transports. They use no queue's code, and reach no NIC. */
#ifndef MM_MICRO_BARE_H
#define MM_MICRO_BARE_H

#include "micro/ping.h"

/* In the window, as a ping's payload. The record and the doorbell have lines of their own. */
struct mm_bare_queue {
    struct mm_segment ring[64][4];
    alignas(128) uint32_t record;
    alignas(128) uint64_t doorbell;
};

enum { MM_ECHO_REPLY = 16 }; /* words after the request */

/* Three stores, a record and a doorbell, with one fence or two. */
MM_WORKER uint64_t mm_bare_issue(struct mm_bare_queue *queue, uint32_t round, bool fenced_record,
                                 enum mm_scope scope)
{
    const struct mm_segment segment = {round, round};
    struct mm_segment *request = queue->ring[round % MM_LENGTH(queue->ring)];
    const uint64_t began = mm_ticks();
    request[0] = request[1] = request[2] = segment;
    if (fenced_record)
        mm_order(scope);
    mm_publish32(&queue->record, round);
    mm_order(scope);
    mm_publish_mmio(&queue->doorbell, round);
    return mm_ticks() - began;
}

MM_WORKER void mm_bare_work(const struct mm_link *link, const struct mm_ping *ping,
                            struct mm_ping_sample *samples)
{
    const struct mm_path path = {MM_NO_PEER, 0, MM_PHASE_BENCHMARK};
    struct mm_bare_queue *queue = (struct mm_bare_queue *)(link->window + mm_ping_target(ping));
    for (uint32_t round = 1; round <= ping->rounds; round++) {
        if (!ping->echo) {
            samples[round - 1].issue = ping->ordering == MM_FENCED_RECORD
                                           ? mm_bare_issue(queue, round, true, MM_SCOPE_DEVICE)
                                           : mm_bare_issue(queue, round, false, MM_SCOPE_DEVICE);
            mm_spin_ns(2000); /* as a wait for the completion would, this lets the stores land */
            continue;
        }
        struct mm_wait wait = {0, 0};
        const uint64_t began = mm_ticks();
        mm_publish64(ping->echo, round);
        while (mm_load_acquire64(ping->echo + MM_ECHO_REPLY, MM_SCOPE_SYSTEM) != round)
            if (!mm_keep_waiting(&link->watch, &wait, MM_CAUSE_NO_SIGNAL, path))
                return;
        samples[round - 1].round_trip = mm_ticks() - began;
    }
}

#endif
