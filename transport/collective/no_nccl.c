/* Takes the place of nccl.c in a build without NCCL. */
#include "transport/collective/nccl.h"

static enum mm_status left_out(void)
{
    return mm_fail(MM_UNAVAILABLE, "this build has no NCCL; rebuild with CUDA and with NCCL_ROOT "
                                   "set to NCCL's folder, or use the mpi transport");
}

int mm_nccl_version(void)
{
    return 0;
}

enum mm_status mm_nccl_check(const struct mm_peers *peers)
{
    (void)peers;
    return left_out();
}

enum mm_status mm_nccl_create(const struct mm_group *group, const struct mm_peers *peers,
                              const struct mm_watch *watch, struct mm_nccl **nccl)
{
    (void)group, (void)peers, (void)watch, (void)nccl;
    return left_out();
}

void mm_nccl_destroy(struct mm_nccl *nccl)
{
    (void)nccl;
}

enum mm_status mm_nccl_all_to_all(struct mm_nccl *nccl, const struct mm_blocks *blocks,
                                  mm_stream stream)
{
    (void)nccl, (void)blocks, (void)stream;
    return left_out();
}
