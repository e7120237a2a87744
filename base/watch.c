#include "base/watch.h"

#include <stdio.h>

#define LONGEST_TIMEOUT_S 86400.0

enum mm_status mm_watch_create(struct mm_device device, double timeout_s, struct mm_watch *watch)
{
    *watch = (struct mm_watch){0};
    if (!(timeout_s > 0 && timeout_s <= LONGEST_TIMEOUT_S))
        return mm_fail(MM_BAD_INPUT, "the timeout is %g s; give more than 0 and at most %g",
                       timeout_s, LONGEST_TIMEOUT_S);
    watch->timeout_ns = (uint64_t)(timeout_s * 1e9);
    MM_TRY(
        mm_device_alloc(device, MM_WATCH_WORDS * sizeof *watch->stopped, (void **)&watch->stopped));
    return mm_host_alloc(device, sizeof *watch->faults, (void **)&watch->faults);
}

void mm_watch_destroy(struct mm_device device, struct mm_watch *watch)
{
    mm_device_free(device, watch->stopped);
    mm_host_free(device, watch->faults);
    *watch = (struct mm_watch){0};
}

void mm_watch_raise_from_host(const struct mm_watch *watch, enum mm_cause cause,
                              struct mm_path path, uint64_t detail)
{
    if (mm_compare_swap32(&watch->faults->host_claimed, 0, 1, MM_SCOPE_SYSTEM) != 0)
        return;
    struct mm_fault *fault = &watch->faults->of_host;
    fault->path = path;
    fault->detail = detail;
    /* Orders the record before its cause, for the thread that reports it. */
    mm_store_release32(&fault->cause, cause, MM_SCOPE_SYSTEM);
}

const struct mm_fault *mm_watch_fault(const struct mm_watch *watch)
{
    const struct mm_fault *host = &watch->faults->of_host, *device = &watch->faults->of_device;
    const uint32_t host_cause = mm_load_acquire32(&host->cause, MM_SCOPE_SYSTEM);
    const uint32_t device_cause = mm_load_acquire32(&device->cause, MM_SCOPE_SYSTEM);
    /* An error completion explains a timeout, and anything explains more than an abort. */
    if (device_cause != MM_CAUSE_NONE && host_cause != MM_CAUSE_NIC_ERROR)
        return device;
    return host_cause != MM_CAUSE_NONE ? host : NULL;
}

enum mm_status mm_watch_status(const struct mm_watch *watch, int rank)
{
    static const char *const phases[] = {"count exchange", "dispatch", "experts",
                                         "combine",        "flush",    "benchmark"};
    static const char *const awaited[] = {
        [MM_CAUSE_NO_SIGNAL] = "a signal",
        [MM_CAUSE_NO_ROOM] = "room to send",
        [MM_CAUSE_NO_COMPLETION] = "a completion",
        [MM_CAUSE_NO_PROGRESS] = "its own workers",
    };
    const struct mm_fault *fault = mm_watch_fault(watch);
    if (!fault)
        return MM_OK;

    char where[96];
    if (fault->path.peer == MM_NO_PEER)
        snprintf(where, sizeof where, "phase %s", phases[fault->path.phase]);
    else
        snprintf(where, sizeof where, "peer %d, queue %d, phase %s", fault->path.peer,
                 fault->path.channel, phases[fault->path.phase]);

    switch (fault->cause) {
    case MM_CAUSE_ABORTED:
        return mm_fail(MM_COMM_FAILED, "rank %d was told to stop", rank);
    case MM_CAUSE_NIC_ERROR:
        return mm_fail(MM_COMM_FAILED, "rank %d got an error completion (%s)", rank, where);
    case MM_CAUSE_BAD_MESSAGE:
        return mm_fail(MM_WRONG_RESULT, "rank %d received damaged counts (%s); check that link",
                       rank, where);
    case MM_CAUSE_BAD_EXPERT:
        return mm_fail(MM_BAD_INPUT,
                       "token %llu of rank %d is routed to an expert that does not exist; use -1 "
                       "for an unused choice",
                       (unsigned long long)fault->detail, rank);
    default:
        return mm_fail(MM_COMM_FAILED,
                       "rank %d timed out after %g s waiting for %s (%s); check the peer and its "
                       "link, or raise the timeout",
                       rank, (double)watch->timeout_ns / 1e9, awaited[fault->cause], where);
    }
}
