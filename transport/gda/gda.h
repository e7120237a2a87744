/* The host's side of gda: hands a NIC's queues to the workers, and reads their errors. */
#ifndef MM_TRANSPORT_GDA_GDA_H
#define MM_TRANSPORT_GDA_GDA_H

#include "transport/nic/nic.h"
#include "transport/service.h"

struct mm_gda {
    struct mm_gda_link link;
    struct mm_device device;
    int ranks;
    struct mm_gda_queue *queues; /* the host's copies, as the NIC gave them */
    struct mm_gda_target *targets;
    /* With doorbell=cpu: the index that workers ask to ring on each queue, and the last rung. */
    uint64_t *asked;
    uint64_t *rung;
    struct mm_service forwarder;
};

/* `gda` starts zeroed. Destroy it whatever the status. */
enum mm_status mm_gda_create(const struct mm_nic_config *config, struct mm_nic *nic,
                             struct mm_gda *gda);
void mm_gda_destroy(struct mm_gda *gda);

/* Where a ring that the host can read holds an error other than a flush; `entries` if nowhere. */
uint32_t mm_gda_find_cause(struct mm_completion_queue queue);

/* Finds the error completion that broke a queue, even one that no worker has polled. */
bool mm_gda_find_error(const struct mm_gda *gda, struct mm_path *path, uint32_t *syndrome);

/* A DC queue serves all peers in order. Gives its path the peer of its first unfinished request. */
void mm_gda_name_awaited_peer(const struct mm_gda *gda, struct mm_path *path);

#endif
