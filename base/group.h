/* The ranks of a job, as the library sees them: a rank, a size and the caller's collectives. */
#ifndef MM_BASE_GROUP_H
#define MM_BASE_GROUP_H

#include "base/error.h"

MM_BEGIN_C

/* Callbacks return 0, or the status to fail with. */
struct mm_group {
    int rank;
    int size;
    void *context;
    /* Gathers `bytes` from each rank into `all`, in rank order. */
    int (*all_gather)(void *context, const void *mine, void *all, size_t bytes);
    /*
     * Optional, for the mpi transport. Block r of each buffer starts at r * stride and belongs to
     * rank r. The buffers are in host memory unless `all_to_all_on_gpu` allows GPU memory.
     */
    int (*all_to_all)(void *context, const void *send, const uint64_t *send_bytes, void *receive,
                      const uint64_t *receive_bytes, uint64_t stride);
    bool all_to_all_on_gpu;
};

/* Every rank calls these, in the same order. */
enum mm_status mm_group_gather(const struct mm_group *group, const void *mine, void *all,
                               size_t bytes);
enum mm_status mm_group_barrier(const struct mm_group *group);

/* Gives all ranks the status and message of the lowest rank that failed, so none is left waiting.
 */
enum mm_status mm_group_agree(const struct mm_group *group, enum mm_status mine);

MM_END_C

#endif
