/*
 * The host's side of a transport: one registered window on each rank, all of one size, and
 * `channels` ordered queues to each peer. Workers use it through transport/link.h.
 */
#ifndef MM_TRANSPORT_TRANSPORT_H
#define MM_TRANSPORT_TRANSPORT_H

#include "base/group.h"
#include "base/watch.h"

#include <jansson.h>

MM_BEGIN_C

/* What a user can set, as "name=value". The program makes a flag of each row. */
struct mm_transport_setting {
    const char *name;
    char short_flag; /* or 0 */
    const char *value_name;
    const char *default_value;
    const char *help;
};

/* Ended by a row with no name. */
const struct mm_transport_setting *mm_transport_settings(void);

struct mm_transport_config {
    const char *name;            /* gda, proxy, p2p, nccl or mpi */
    const char *const *settings; /* ended by NULL, or NULL; a later one beats an earlier one */
    struct mm_device device;
    uint64_t window_bytes;
    uint64_t exchange_bytes;    /* nccl and mpi: the most that one peer is put between exchanges, */
    uint64_t exchange_messages; /* and in how many puts and signals */
    uint64_t inject_from_offset; /* inject=corrupt spares puts that land below this */
    uint64_t first_index; /* where rings and the software NIC's queues start, to test wraps */
};

/* What follows from the config alone. */
struct mm_transport_needs {
    int channels;
    bool by_exchange;    /* nothing moves until mm_transport_exchange */
    bool by_copy;        /* every put is a copy by the worker, so that small puts spread best */
    bool drops_a_signal; /* on some rank, to show that this is caught */
    uint64_t bytes;      /* queues, rings and staging, the window aside */
};

/* Checks the name and settings (MM_BAD_INPUT). Touches no device. */
enum mm_status mm_transport_needs(const struct mm_transport_config *config, int ranks,
                                  struct mm_transport_needs *needs);

struct mm_transport;
struct mm_link;

/* Collective; a failure on one rank fails all. The window starts zeroed. Group and watch outlive
 * it. */
enum mm_status mm_transport_create(const struct mm_transport_config *config,
                                   const struct mm_group *group, const struct mm_watch *watch,
                                   struct mm_transport **transport);
/* Collective, unless the watch holds a fault. */
void mm_transport_destroy(struct mm_transport *transport);

/* The handle for workers, which a kernel takes by value. */
const struct mm_link *mm_transport_link(const struct mm_transport *transport);

struct mm_transport_place {
    int gpu_ranks;         /* ranks on this rank's GPU, itself included */
    int gpu_process_ranks; /* those of them in this process */
    int nic_sms;           /* SMs that this rank's software NIC takes while a kernel communicates */
    bool any_gpu_shared_in_process; /* on any rank */
};
struct mm_transport_place mm_transport_place(const struct mm_transport *transport);

/* Whether puts to `peer` pass through a NIC, or through NCCL or MPI. */
bool mm_transport_is_wire(const struct mm_transport *transport, int peer);

struct mm_launch {
    const void *kernel;
    int blocks;
    int threads;
    size_t shared_bytes;
    void **arguments;
    bool in_pairs; /* as clusters of two blocks, from sm_90 on */
};

/*
 * Launches a kernel that sends, with the software NIC's kernel beside it where there is one. The
 * kernel flushes what it sent, then calls mm_link_leave. A graph can capture this.
 */
enum mm_status mm_transport_launch(struct mm_transport *transport, const struct mm_launch *launch,
                                   mm_stream stream);

/* Collective. Delivers, in `stream`, what was put before it. Does nothing unless `by_exchange`. */
enum mm_status mm_transport_exchange(struct mm_transport *transport, mm_stream stream);

/* mm_watch_status, with an error completion decoded. */
enum mm_status mm_transport_status(const struct mm_transport *transport);

/*
 * Adds what really runs to `record`: "transport", "nic", the settings in force, "nic_bytes"
 * (payload that the NIC has moved so far; null if nobody counts it), "port_bytes" (what the port's
 * counter has gained, if all ranks can read theirs; 0 unless this is the port's first rank) and
 * "warnings" (an array of sentences).
 */
enum mm_status mm_transport_describe(const struct mm_transport *transport, json_t *record);

MM_END_C

#endif
