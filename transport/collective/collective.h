/* The nccl and mpi transports: seal the parcels, exchange their sizes, then them, and unpack. */
#ifndef MM_TRANSPORT_COLLECTIVE_COLLECTIVE_H
#define MM_TRANSPORT_COLLECTIVE_COLLECTIVE_H

#include "transport/collective/parcel.h"
#include "transport/peers.h"

/* Safe to destroy when zeroed. */
struct mm_collective {
    const struct mm_group *group;
    struct mm_link *link;
    struct mm_device device;
    bool staged; /* parcels are packed straight into host memory, for an MPI that needs that */
    struct mm_inbox inbox;
    /* Tallies by peer: those sent, then those received. With MPI the two arrays are one. */
    uint64_t *tallies, *device_tallies;
    struct mm_nccl *nccl; /* NULL with MPI */
};

/* A rank's memory. MM_BAD_INPUT if a parcel cannot be that large. */
enum mm_status mm_collective_bytes(const struct mm_transport_config *config, int ranks,
                                   uint64_t *bytes);

/* Collective, and fails on all ranks alike. Fills in link->outbox. Destroy it whatever the status.
 */
enum mm_status mm_collective_create(const struct mm_transport_config *config, bool over_nccl,
                                    const struct mm_group *group, const struct mm_peers *peers,
                                    struct mm_link *link, struct mm_collective *collective);
void mm_collective_destroy(struct mm_collective *collective);

enum mm_status mm_collective_exchange(struct mm_collective *collective, mm_stream stream);

/* mm_watch_status, in this transport's words. */
enum mm_status mm_collective_status(const struct mm_collective *collective);
/* Adds to the record and to its "warnings". */
void mm_collective_describe(const struct mm_collective *collective, const struct mm_peers *peers,
                            json_t *record);

#endif
