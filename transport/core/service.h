/* A host thread that polls: a proxy worker, a doorbell forwarder or the CPU's software NIC. */
#ifndef MM_TRANSPORT_CORE_SERVICE_H
#define MM_TRANSPORT_CORE_SERVICE_H

#include "transport/core/peers.h"

#include <pthread.h>

enum { MM_UNPINNED = -1 };

struct mm_service {
    bool (*step)(void *context); /* never blocks, and tells whether it found work */
    void *context;
    enum mm_device_kind device;

    int cpu; /* the system's number for it, or MM_UNPINNED */
    bool running;
    uint32_t core_place; /* cpu + 1 once it is pinned, for its own thread */
    unsigned shuffles;   /* that its thread has followed */
    uint32_t stopping;
    pthread_t thread;
};

/* Fill in the first three fields. It spins while there is work, and naps more the longer there is
 * none. */
enum mm_status mm_service_start(struct mm_service *service);

/* Counted from the share's last. A core is one rank's, whatever threads its transports have. */
static inline int mm_service_core(struct mm_core_share share, int index)
{
    return index * share.count + share.index;
}

/*
 * Gives thread `index` of a rank's `threads` a core of its own, if the share has enough for those
 * and for the ranks themselves.
 */
void mm_service_pin(struct mm_service *service, struct mm_core_share share, int index, int threads);

/*
 * Keeps the calling thread off the cores of pinned services, and gives the CPUs that it had. A
 * service that naps leaves its core idle, so a thread that wakes may land there and spin in its
 * way.
 */
cpu_set_t mm_services_keep_off(void);

/*
 * Sends each unpinned service of the process, when it is next idle, to a CPU drawn at random. Left
 * alone, one can stay on a busy core for seconds. No service may be starting meanwhile.
 */
void mm_services_shuffle(void);

/* Safe on a zeroed service. */
void mm_service_stop(struct mm_service *service);

#endif
