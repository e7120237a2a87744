/* Time stamps of a traced call. Without `work->args.spans`, each of these is one untaken branch. */
#ifndef MM_DISPATCH_STAMPS_H
#define MM_DISPATCH_STAMPS_H

#include "dispatch/work.h"

#ifndef __CUDACC__
extern _Thread_local uint32_t mm_cpu_block; /* the block that this thread stands for */
#endif

MM_WORKER uint64_t mm_stamp(const struct mm_work *work)
{
    return work->args.spans ? mm_now_ns() : 0;
}

MM_WORKER void mm_stamp_call(const struct mm_work *work)
{
    if (work->args.spans && mm_lane() == 0)
        work->buffers.call->began_ns = mm_now_ns();
}

/* Records the time from `begin_ns` until now. */
MM_WORKER void mm_stamp_span(const struct mm_work *work, enum mm_activity activity,
                             uint64_t begin_ns)
{
    if (!work->args.spans)
        return;
#ifdef __CUDACC__
    const uint32_t block = blockIdx.x;
#else
    const uint32_t block = mm_cpu_block;
#endif
    const struct mm_span span = {begin_ns, mm_now_ns(), activity, block};
    const uint32_t index = mm_claim(MM_COOP_WARP, &work->buffers.progress->spans, 1);
    if (index < work->args.most_spans && mm_lane_afresh() == 0)
        work->args.spans[index] = span;
    mm_sync_lanes(); /* or the compiler would doubt that a loop around this keeps the warp whole */
}

#endif
