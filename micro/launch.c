#include "micro/launch.h"

#include "transport/core/service.h"

#include <errno.h>
#include <pthread.h>

enum { MOST_CPU_WORKERS = 32, BLOCKS_AN_SM = 2, WARP = 32 };

bool mm_workers_fit(struct mm_lab *lab, int blocks, int threads, int launchers)
{
    if (!lab->on_gpu) {
        if (blocks * threads <= MOST_CPU_WORKERS)
            return true;
        mm_lab_skip(lab, "%d threads, which need a GPU: a rank on the CPU runs %d at most",
                    blocks * threads, MOST_CPU_WORKERS);
        return false;
    }
    /* A NIC needs whole SMs, even if the other ranks' blocks came first and took one each. */
    const int sharing = MM_MIN(launchers, lab->me.gpu_ranks);
    const int left = lab->me.sms - sharing * mm_transport_place(lab->transport).nic_sms;
    if ((sharing - 1) * blocks <= left && sharing * blocks <= BLOCKS_AN_SM * left)
        return true;
    mm_lab_skip(lab,
                "%d blocks, which do not fit %d times on %d SMs beside the NICs; use fewer "
                "blocks, NIC SMs or ranks a GPU",
                blocks, sharing, lab->me.sms);
    return false;
}

/* The host's half of a bare round trip. */
static void echo(const struct mm_lab *lab, const struct mm_ping *ping)
{
    for (uint32_t round = 1; ping->takes_part && ping->echo && round <= ping->rounds; round++) {
        uint64_t began = 0;
        for (uint32_t polls = 1; mm_load_acquire64(ping->echo, MM_SCOPE_SYSTEM) != round; polls++) {
            if (lab->on_gpu && polls % 65536 != 0)
                continue;
            began = began ? began : mm_now_ns();
            /* The worker's own deadline then reports it. */
            if (mm_now_ns() - began > lab->me.watch->timeout_ns || sched_yield() != 0)
                return;
        }
        mm_publish64(ping->echo + MM_ECHO_REPLY, round);
    }
}

struct worker {
    const struct mm_link *link;
    const struct mm_trial *trial;
    int block, thread;
    uint32_t count;
    pthread_t id;
};

static void *run_worker(void *context)
{
    const struct worker *worker = context;
    mm_trial_work(worker->trial->method, worker->link, worker->trial, worker->block, worker->thread,
                  worker->count);
    return NULL;
}

static enum mm_status run_threads(const struct mm_lab *lab, const struct mm_trial *trial)
{
    const int threads = MM_MAX(trial->flood.threads, 1);
    const int count = mm_trial_flood_blocks(trial) * threads + trial->ping.takes_part;
    struct worker workers[MOST_CPU_WORKERS];
    int started = 0, error = 0;
    MM_TRY(mm_group_barrier(lab->me.group));
    for (; started < count && error == 0; started += error == 0) {
        workers[started] = (struct worker){lab->link, trial, started / threads, started % threads,
                                           .count = (uint32_t)count};
        error = pthread_create(&workers[started].id, NULL, run_worker, &workers[started]);
    }
    if (error != 0)
        mm_watch_raise_from_host(lab->me.watch, MM_CAUSE_ABORTED,
                                 (struct mm_path){MM_NO_PEER, 0, MM_PHASE_BENCHMARK}, 0);
    else
        echo(lab, &trial->ping);
    while (started > 0)
        pthread_join(workers[--started].id, NULL);
    errno = error;
    return error ? mm_fail(MM_UNAVAILABLE, "a worker could not be started (%m); use fewer threads")
                 : MM_OK;
}

#if MM_WITH_CUDA
static enum mm_status run_kernel(const struct mm_lab *lab, const struct mm_trial *trial)
{
    void *arguments[] = {(void *)lab->link, (void *)trial};
    const void *kernel;
    MM_TRY(mm_instance_load(mm_trial_instances, lab->link->transport, trial->method, &kernel));
    const struct mm_launch launch = {kernel, mm_trial_flood_blocks(trial) + trial->ping.takes_part,
                                     MM_ROUND_UP(MM_MAX(trial->flood.threads, 1), WARP), 0,
                                     .arguments = arguments};
    MM_TRY(mm_group_barrier(lab->me.group));
    if (launch.blocks == 0)
        return MM_OK;
    MM_TRY(mm_transport_launch(lab->transport, &launch, lab->me.stream));
    echo(lab, &trial->ping);
    return mm_stream_wait(lab->me.device, lab->me.stream);
}
#endif

enum mm_status mm_workers_launch(const struct mm_lab *lab, const struct mm_trial *trial)
{
#if MM_WITH_CUDA
    if (lab->on_gpu) {
        const cpu_set_t cpus = mm_services_keep_off();
        const enum mm_status status = run_kernel(lab, trial);
        sched_setaffinity(0, sizeof cpus, &cpus);
        return status;
    }
#endif
    return run_threads(lab, trial);
}
