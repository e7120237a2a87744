/* One rank of a test: a transport, and workers to run on it as CPU threads or as warps. */
#ifndef MM_TESTS_TRANSPORT_RIG_H
#define MM_TESTS_TRANSPORT_RIG_H

#include "tests/transport/requests.h"
#include "tests/transport/traffic.h"
#include "transport/transport.h"

MM_BEGIN_C

struct plan {
    const char *transport;
    const char *settings[8];
    struct mm_device device;
    uint64_t first_index;
    double timeout_s;     /* 0 is ample */
    int launches;         /* 0 is one; a GPU replays the later ones from a graph */
    enum request request; /* sent in place of the traffic */
    struct traffic traffic;
    bool receiving; /* set by the rig: which half of a round this launch runs, under nccl or mpi */
};

struct rig {
    const struct plan *plan;
    const struct mm_group *group;
    struct mm_watch watch;
    struct mm_transport *transport;
    mm_stream stream;
};

/* All collective. Close the rig whatever the status. */
enum mm_status rig_open(struct rig *rig, const struct plan *plan, const struct mm_group *group);
/* MM_WRONG_RESULT if a row arrived wrong. Every rank's workers have ended on return. */
enum mm_status rig_run(struct rig *rig);
void rig_close(struct rig *rig);

/* All three, as the body of a rank. */
enum mm_status run_plan(const struct mm_group *group, void *plan);

/* Each takes the link and the plan. */
const void *rig_kernel(enum mm_link_kind kind);

MM_END_C

MM_WORKER void run_worker(enum mm_link_kind kind, const struct mm_link *link,
                          const struct plan *plan, int worker)
{
    if (kind == MM_LINK_COLLECTIVE)
        run_half_round(link, &plan->traffic, worker, plan->receiving);
    else if (kind == MM_LINK_GDA && plan->request != NO_REQUEST)
        run_request(link, plan->request);
    else
        run_traffic(kind, link, &plan->traffic, worker);
}

#endif
