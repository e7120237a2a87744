#include "transport/service.h"

#include "transport/topology.h"

#include <errno.h>

enum {
    SPINS_A_LOOK = 64,
    /* A GPU's calls leave long gaps, and on the CPU the ranks need the cores. */
    GPU_HOT_NS = 50000000,
    CPU_HOT_NS = 200000,
    LONGEST_NAP_NS = 2000000,
};

/* Naps for a sixteenth of the idle time, which bounds what a nap adds to any gap. */
static void rest(const struct mm_service *service, uint64_t idle_ns)
{
    const bool for_gpu = service->device == MM_DEVICE_CUDA;
    if (idle_ns >= (for_gpu ? GPU_HOT_NS : CPU_HOT_NS))
        mm_sleep_ns(MM_MIN(idle_ns / 16, LONGEST_NAP_NS));
    else if (!for_gpu || !mm_load_relaxed32(&service->has_core, MM_SCOPE_SYSTEM))
        sched_yield(); /* a system call, and so a microsecond on any message that comes now */
}

static void *serve(void *context)
{
    struct mm_service *service = context;
    uint64_t misses = 0, idle_since = 0;
    while (!mm_load_relaxed32(&service->stopping, MM_SCOPE_SYSTEM)) {
        if (service->step(service->context))
            misses = 0;
        else if (++misses == SPINS_A_LOOK)
            idle_since = mm_now_ns();
        else if (misses > SPINS_A_LOOK)
            rest(service, mm_now_ns() - idle_since);
    }
    return NULL;
}

enum mm_status mm_service_start(struct mm_service *service)
{
    service->cpu = MM_UNPINNED;
    errno = pthread_create(&service->thread, NULL, serve, service);
    if (errno != 0)
        return mm_fail(MM_UNAVAILABLE, "a thread could not be started (%m); use fewer ranks");
    service->running = true;
    return MM_OK;
}

void mm_service_pin(struct mm_service *service, struct mm_core_share share, int index, int threads)
{
    if (mm_cpus_count_cores(&share.cpus) < share.count * (threads + 1))
        return;
    mm_cpus_keep_core(share.index * threads + index, &share.cpus);
    if (pthread_setaffinity_np(service->thread, sizeof share.cpus, &share.cpus) != 0)
        return;
    service->cpu = 0;
    while (!CPU_ISSET(service->cpu, &share.cpus))
        service->cpu++;
    mm_store_relaxed32(&service->has_core, 1, MM_SCOPE_SYSTEM);
}

void mm_service_stop(struct mm_service *service)
{
    if (!service->running)
        return;
    mm_store_relaxed32(&service->stopping, 1, MM_SCOPE_SYSTEM);
    pthread_join(service->thread, NULL);
    service->running = false;
}
