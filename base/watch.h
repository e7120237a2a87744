/* Deadlines. Every wait of a rank shares one watch, and the first to fail ends all the others. */
#ifndef MM_BASE_WATCH_H
#define MM_BASE_WATCH_H

#include "base/atomics.h"
#include "base/clock.h"
#include "base/device.h"
#include "base/lanes.h"

#include <sched.h>

MM_BEGIN_C

enum mm_phase {
    MM_PHASE_COUNTS,
    MM_PHASE_DISPATCH,
    MM_PHASE_EXPERTS,
    MM_PHASE_COMBINE,
    MM_PHASE_FLUSH,
    MM_PHASE_BENCHMARK,
};

enum { MM_NO_PEER = -1 };

/* Where a message goes or is awaited from. A channel is one ordered queue to the peer. */
struct mm_path {
    int32_t peer;
    int32_t channel;
    enum mm_phase phase;
};

enum mm_cause {
    MM_CAUSE_NONE,
    MM_CAUSE_ABORTED,       /* told to stop from outside */
    MM_CAUSE_NO_SIGNAL,     /* the deadline passed awaiting a peer's signal */
    MM_CAUSE_NO_ROOM,       /* ... awaiting room in a queue */
    MM_CAUSE_NO_COMPLETION, /* ... awaiting a completion */
    MM_CAUSE_NO_PROGRESS,   /* ... awaiting another worker of this rank */
    MM_CAUSE_NIC_ERROR,     /* an error completion; the transport decodes `detail` */
    MM_CAUSE_BAD_MESSAGE,   /* a peer's counts make no sense */
    MM_CAUSE_BAD_EXPERT,    /* the given routing names no expert; `detail` is the token */
};

struct mm_fault {
    uint32_t cause; /* enum mm_cause, written last */
    struct mm_path path;
    uint64_t detail;
};

/* In host memory that the device can reach. Each side has its own record, so they never race. */
struct mm_faults {
    struct mm_fault of_host; /* first, so that a wait needs no registers for its address */
    struct mm_fault of_device;
    uint32_t host_claimed;
};

/* The words of a watch in device memory. */
enum { MM_ABORT_WORD, MM_HOST_READ_WORD, MM_WATCH_WORDS };

struct mm_watch {
    uint32_t *stopped; /* those words */
    struct mm_faults *faults;
    uint64_t timeout_ns;
};

enum mm_status mm_watch_create(struct mm_device device, double timeout_s, struct mm_watch *watch);
void mm_watch_destroy(struct mm_device device, struct mm_watch *watch);

/* For host threads, whatever the device: stops the rank, and tells whether it is stopped. */
void mm_watch_raise_from_host(const struct mm_watch *watch, enum mm_cause cause,
                              struct mm_path path, uint64_t detail);
const struct mm_fault *mm_watch_fault(const struct mm_watch *watch); /* NULL while all is well */

/* MM_OK, or the fault in words that name rank, peer, queue and phase. */
enum mm_status mm_watch_status(const struct mm_watch *watch, int rank);

MM_END_C

MM_WORKER bool mm_stopped(const struct mm_watch *watch)
{
    return mm_load_relaxed32(watch->stopped, MM_SCOPE_DEVICE) != 0;
}

/* For workers: stops the rank. Any lane may call it alone. */
MM_WORKER void mm_raise(const struct mm_watch *watch, enum mm_cause cause, struct mm_path path,
                        uint64_t detail)
{
    if (mm_compare_swap32(watch->stopped, 0, 1, MM_SCOPE_DEVICE) != 0)
        return;
    struct mm_fault *fault = &watch->faults->of_device;
    fault->path = path;
    fault->detail = detail;
    /* Orders the record before its cause, for the host. */
    mm_store_release32(&fault->cause, cause, MM_SCOPE_SYSTEM);
}

/* The state of one wait. Start it at zero. */
struct mm_wait {
    uint32_t polls;
    uint32_t began; /* in ticks */
};

enum {
    MM_TICK_SHIFT = 16,     /* 66 us a tick, so 32 bits span three days */
    MM_EAGER_POLLS = 64,    /* before the first look at the clock */
    MM_POLLS_A_CHECK = 64,  /* between looks at the clock and the abort word */
    MM_PATIENT_TICKS = 128, /* after which a wait also looks at the host's record */
    MM_TICKS_A_HOST_READ = 16,
};

/* A wait that only follows from another gets longer, so that the root cause reports first. */
MM_WORKER uint64_t mm_grace_ns(enum mm_cause cause, struct mm_path path)
{
    if (cause == MM_CAUSE_NO_PROGRESS)
        return 500000000;
    if (cause != MM_CAUSE_NO_SIGNAL)
        return 0;
    return path.phase == MM_PHASE_COMBINE    ? 250000000
           : path.phase == MM_PHASE_DISPATCH ? 125000000
                                             : 0;
}

MM_WORKER bool mm_host_has_raised(const struct mm_watch *watch)
{
    return mm_load_relaxed32(&watch->faults->of_host.cause, MM_SCOPE_SYSTEM) != MM_CAUSE_NONE;
}

/*
 * The first waiters of each millisecond read the host's record, for all. Each read crosses PCIe,
 * and those of a thousand warps would hold up the very doorbells and CQEs that they wait for. With
 * an atomic here, the compiler would doubt that a warp leaves its wait whole.
 */
MM_WORKER bool mm_reads_host(const struct mm_watch *watch, uint32_t tick)
{
    uint32_t *words = watch->stopped;
    MM_FROM_HERE64(words);
    if (mm_load_relaxed32(&words[MM_HOST_READ_WORD], MM_SCOPE_DEVICE) ==
        tick / MM_TICKS_A_HOST_READ)
        return false;
    words = watch->stopped; /* rather than hold it in registers */
    MM_FROM_HERE64(words);
    mm_store_relaxed32(&words[MM_HOST_READ_WORD], tick / MM_TICKS_A_HOST_READ, MM_SCOPE_DEVICE);
    return true;
}

MM_WORKER bool mm_may_wait(const struct mm_watch *watch, struct mm_wait *wait, uint64_t grace_ns)
{
    wait->polls++;
#ifndef __CUDACC__
    if (wait->polls >= MM_EAGER_POLLS)
        sched_yield(); /* whoever is awaited may need this core */
#endif
    if (wait->polls % MM_POLLS_A_CHECK != 0)
        return true;
    const uint32_t now = (uint32_t)(mm_now_ns() >> MM_TICK_SHIFT);
    if (wait->polls == MM_EAGER_POLLS)
        wait->began = now;
    const uint32_t waited = now - wait->began;
    if (waited >= MM_PATIENT_TICKS) {
        if (waited > (uint32_t)((watch->timeout_ns + grace_ns) >> MM_TICK_SHIFT) ||
            (mm_reads_host(watch, now) && mm_host_has_raised(watch)))
            return false;
        mm_sleep_ns(50000);
    }
    return !mm_stopped(watch);
}

/* The report comes last, on the way out of the caller's loop, where it costs no registers. */
MM_WORKER bool mm_give_up(enum mm_coop coop, bool report, const struct mm_watch *watch,
                          enum mm_cause cause, struct mm_path path)
{
    if (report && !mm_stopped(watch)) {
        if (mm_host_has_raised(watch))
            mm_store_relaxed32(watch->stopped, 1, MM_SCOPE_DEVICE);
        else
            mm_raise(watch, cause, path, 0);
    }
    mm_coop_sync(coop); /* so that every lane finds the rank stopped */
    return false;
}

/*
 * Call after each poll that failed. False once the deadline has passed or the rank has stopped, and
 * then one of the lanes that `report` gives its own path as the fault's.
 */
MM_WORKER bool mm_keep_waiting_for(enum mm_coop coop, bool report, const struct mm_watch *watch,
                                   struct mm_wait *wait, enum mm_cause cause, struct mm_path path)
{
    return mm_coop_agrees(coop, mm_may_wait(watch, wait, mm_grace_ns(cause, path))) ||
           mm_give_up(coop, report, watch, cause, path);
}

/* The first lane reports. It is found only then, so that no register holds it during the wait. */
MM_WORKER bool mm_keep_waiting_as(enum mm_coop coop, const struct mm_watch *watch,
                                  struct mm_wait *wait, enum mm_cause cause, struct mm_path path)
{
    return mm_coop_agrees(coop, mm_may_wait(watch, wait, mm_grace_ns(cause, path))) ||
           mm_give_up(coop, mm_coop_lane(coop) == 0, watch, cause, path);
}

MM_WORKER bool mm_keep_waiting(const struct mm_watch *watch, struct mm_wait *wait,
                               enum mm_cause cause, struct mm_path path)
{
    return mm_keep_waiting_as(MM_COOP_THREAD, watch, wait, cause, path);
}

#endif
