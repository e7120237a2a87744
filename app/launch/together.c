#include "app/launch/together.h"

#include "app/launch/job.h"
#include "base/clock.h"
#include "base/hash.h"

#include <sched.h>

enum { EAGER_NS = 1000000, NAP_NS = 200000 };

void mm_await_transfer(struct mm_transfer *transfer, double seconds, bool spin)
{
    const int rank = mm_job_first_rank(mm_processes()->index);
    const uint64_t began = mm_now_ns();
    if (transfer->out_of_memory)
        mm_job_fail(mm_fail(MM_UNAVAILABLE, "rank %d is out of memory; use fewer ranks", rank));
    seconds += 0.5; /* so that a lost heartbeat, which names the rank, is noticed first */
    for (mm_job_halt_if_failed(); !mm_transfer_done(transfer); mm_job_halt_if_failed()) {
        const uint64_t waited = mm_now_ns() - began;
        if ((double)waited > seconds * 1e9)
            mm_job_fail(mm_fail(MM_COMM_FAILED,
                                "rank %d timed out after %g s waiting in MPI for the other "
                                "processes; check them, or raise the timeout",
                                rank, seconds));
        if (spin || waited < EAGER_NS)
            sched_yield();
        else
            mm_sleep_ns(NAP_NS);
    }
}

enum mm_status mm_require_same(const char *what, const void *bytes, size_t count)
{
    const struct mm_processes *processes = mm_processes();
    if (processes->count == 1)
        return MM_OK;
    uint64_t hashes[processes->count];
    int firsts[processes->count], ones[processes->count];
    for (int process = 0; process < processes->count; process++) {
        firsts[process] = process;
        ones[process] = 1;
    }
    hashes[processes->index] = mm_hash_bytes(0, bytes, count);

    struct mm_transfer transfer = {0};
    mm_transfer_gather(&transfer, hashes, sizeof *hashes, firsts, ones);
    mm_await_transfer(&transfer, MM_SET_UP_ALLOWANCE_S, false);
    mm_transfer_free(&transfer);
    for (int process = 1; process < processes->count; process++)
        if (hashes[process] != hashes[0])
            return mm_fail(MM_BAD_INPUT,
                           "rank %d and rank 0 differ in %s; give every rank the same options, "
                           "files and kind of device",
                           mm_job_first_rank(process), what);
    return MM_OK;
}
