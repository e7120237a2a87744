#include "transport/core/service.h"

#include "base/hash.h"
#include "transport/core/topology.h"

#include <errno.h>
#include <stdatomic.h>

enum {
    SPINS_A_LOOK = 64,
    /* A GPU's calls leave long gaps, and on the CPU the ranks need the cores. */
    GPU_HOT_NS = 50000000,
    CPU_HOT_NS = 200000,
    LONGEST_NAP_NS = 2000000,
};

/* Every open transport of a rank pins to the same cores. Each has the last service with work. */
static uint64_t holders[CPU_SETSIZE];

/* Whether any rank of this host may have pinned a service to it. */
static atomic_bool is_for_services[CPU_SETSIZE];

static atomic_uint shuffles;

/* NULL until the service is pinned. */
static uint64_t *holder_of(const struct mm_service *service)
{
    const uint32_t place = mm_load_relaxed32(&service->core_place, MM_SCOPE_SYSTEM);
    return place ? &holders[place - 1] : NULL;
}

static void hold_core(const struct mm_service *service)
{
    uint64_t *holder = holder_of(service);
    if (holder && mm_load_relaxed64(holder, MM_SCOPE_SYSTEM) != (uintptr_t)service)
        mm_store_relaxed64(holder, (uintptr_t)service, MM_SCOPE_SYSTEM);
}

/* No nap is longer than the idle time before it, which bounds what it adds to any gap. */
static void rest(const struct mm_service *service, uint64_t idle_ns)
{
    const bool for_gpu = service->device == MM_DEVICE_CUDA;
    const uint64_t *holder = holder_of(service);
    const uint64_t held_by = holder ? mm_load_relaxed64(holder, MM_SCOPE_SYSTEM) : 0;
    if (held_by && held_by != (uintptr_t)service) /* spinning would take its time slices */
        mm_sleep_ns(MM_MIN(idle_ns, LONGEST_NAP_NS));
    else if (idle_ns >= (for_gpu ? GPU_HOT_NS : CPU_HOT_NS))
        mm_sleep_ns(MM_MIN(idle_ns / 16, LONGEST_NAP_NS));
    else if (!for_gpu || !holder)
        sched_yield(); /* a system call, and so a microsecond on any message that comes now */
}

/* It stays there until the scheduler has a reason to move it. */
static void move_to_cpu(uint64_t draw)
{
    cpu_set_t allowed, one;
    if (sched_getaffinity(0, sizeof allowed, &allowed) != 0)
        return;
    int cpu = -1;
    for (uint64_t left = 1 + draw % (uint64_t)CPU_COUNT(&allowed); left > 0;)
        left -= CPU_ISSET(++cpu, &allowed) != 0;
    CPU_ZERO(&one);
    CPU_SET(cpu, &one);
    sched_setaffinity(0, sizeof one, &one);
    sched_setaffinity(0, sizeof allowed, &allowed);
}

static void *serve(void *context)
{
    struct mm_service *service = context;
    uint64_t misses = 0, idle_since = 0;
    while (!mm_load_relaxed32(&service->stopping, MM_SCOPE_SYSTEM)) {
        if (service->step(service->context)) {
            misses = 0;
            hold_core(service);
        } else if (++misses == SPINS_A_LOOK) {
            idle_since = mm_now_ns();
        } else if (misses > SPINS_A_LOOK && service->shuffles != shuffles && !holder_of(service)) {
            service->shuffles = shuffles;
            move_to_cpu(mm_hash(service->shuffles, (uintptr_t)service));
        } else if (misses > SPINS_A_LOOK) {
            rest(service, mm_now_ns() - idle_since);
        }
    }
    return NULL;
}

enum mm_status mm_service_start(struct mm_service *service)
{
    service->cpu = MM_UNPINNED;
    service->shuffles = shuffles;
    errno = pthread_create(&service->thread, NULL, serve, service);
    if (errno != 0)
        return mm_fail(MM_UNAVAILABLE, "a thread could not be started (%m); use fewer ranks");
    service->running = true;
    return MM_OK;
}

static cpu_set_t core_of(struct mm_core_share share, int index)
{
    mm_cpus_keep_core(mm_service_core(share, index), &share.cpus);
    return share.cpus;
}

/* The other ranks of the share may be in other processes. */
static void note_cores(struct mm_core_share share, int index)
{
    for (share.index = 0; share.index < share.count; share.index++) {
        const cpu_set_t core = core_of(share, index);
        for (int cpu = 0; cpu < CPU_SETSIZE; cpu++)
            if (CPU_ISSET(cpu, &core))
                is_for_services[cpu] = true;
    }
}

void mm_service_pin(struct mm_service *service, struct mm_core_share share, int index, int threads)
{
    if (mm_cpus_count_cores(&share.cpus) < share.count * (threads + 1))
        return;
    const cpu_set_t core = core_of(share, index);
    if (pthread_setaffinity_np(service->thread, sizeof core, &core) != 0)
        return;
    note_cores(share, index);
    service->cpu = 0;
    while (!CPU_ISSET(service->cpu, &core))
        service->cpu++;
    mm_store_relaxed32(&service->core_place, (uint32_t)service->cpu + 1, MM_SCOPE_SYSTEM);
}

cpu_set_t mm_services_keep_off(void)
{
    cpu_set_t before;
    CPU_ZERO(&before);
    sched_getaffinity(0, sizeof before, &before);
    cpu_set_t others = before;
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++)
        if (is_for_services[cpu])
            CPU_CLR(cpu, &others);
    sched_setaffinity(0, sizeof others, &others); /* which refuses an empty set */
    return before;
}

void mm_services_shuffle(void)
{
    shuffles++;
}

void mm_service_stop(struct mm_service *service)
{
    if (!service->running)
        return;
    mm_store_relaxed32(&service->stopping, 1, MM_SCOPE_SYSTEM);
    pthread_join(service->thread, NULL);
    service->running = false;
    if (holder_of(service))
        mm_compare_swap64(holder_of(service), (uintptr_t)service, 0, MM_SCOPE_SYSTEM);
}
