/* The protocol in pieces, for the kernels that do not fuse it with the experts. */
#ifndef MM_DISPATCH_STEPS_H
#define MM_DISPATCH_STEPS_H

#include "dispatch/outputs.h"
#include "dispatch/pack.h"
#include "dispatch/send.h"
#include "dispatch/unpack.h"

/* A dispatch that runs by itself ends when every row is here, packed if asked. */
MM_WORKER void mm_end_dispatch(const struct mm_link *link, const struct mm_work *work,
                               uint64_t call, struct mm_team team)
{
    const uint64_t began = mm_stamp(work);
    if (!mm_receive_tokens(link, work, call, mm_expands(work), team))
        return;
    if (work->args.packs_rows)
        mm_pack_rows(link, work, call, team);
    else
        mm_await_all_tokens(link, work, call, team);
    mm_stamp_span(work, MM_RECEIVING, began);
}

MM_WORKER bool mm_start_combine(const struct mm_link *link, const struct mm_work *work,
                                uint64_t call, struct mm_team team)
{
    return mm_only_issues_returns(link, work, call)
               ? mm_unpack_results(link, work, call, team)
               : mm_return_results(link, work, call, MM_SUM_TERMS / 2 - 1);
}

enum { MM_WORKERS_THAT_SPARE_ONE = 16 };

/*
 * The last worker to finish sending awaits the completions, while the others receive. Sums are
 * claimed, so any worker may be that one. Dispatch deals its tasks out, so it keeps one spare.
 */
MM_WORKER void mm_run_steps(const struct mm_link *link, const struct mm_work *work, enum mm_leg leg,
                            unsigned halves, struct mm_team team)
{
    const uint64_t call = work->buffers.call->number;
    const uint32_t workers = team.workers;
    const bool sends = halves & MM_HALF_SEND;
    const bool has_spare = leg == MM_LEG_DISPATCH && sends && work->shape.ranks > 1 &&
                           mm_uses_queues(link) && workers >= MM_WORKERS_THAT_SPARE_ONE;
    const bool finishes_first = leg == MM_LEG_COMBINE || has_spare;
    bool running = mm_all_lanes(!mm_stopped(&link->watch));
    team.workers -= has_spare;
    if (has_spare && team.worker == team.workers) {
        mm_await_count(&link->watch, &work->buffers.progress->workers_finished[leg], team.workers,
                       MM_PHASE_DISPATCH);
        running = false;
    }
    if (running && sends)
        running = leg == MM_LEG_DISPATCH ? mm_send_tokens(link, work, call, team, false)
                                         : mm_start_combine(link, work, call, team);
    if (sends && finishes_first)
        mm_finish_sending(link, work, leg, workers);
    if (running && halves & MM_HALF_RECEIVE) {
        if (leg == MM_LEG_COMBINE)
            mm_sum_outputs(link, work, call, team.workers, MM_SUM_TERMS / 2);
        else
            mm_end_dispatch(link, work, call, team);
    }
    if (sends && !finishes_first)
        mm_finish_sending(link, work, leg, workers);
}

#endif
