/* Compiled to PTX alone, for fences.cmake to read. */
#define MM_FOLDER p2p /* what dispatch/ sends with */
#include "transport/gda/owner.h"
#include "transport/gda/send.h"
#include "transport/p2p/link.h"
#include "transport/proxy/link.h"

/* After the transport, as in any instance. */
#include "dispatch/steps.h"
#include "kernels/cuda/fused/scheduler.cuh"
#include "kernels/cuda/loops/mma_bf16.cuh"

#define SENDER(name, scope)                                                         \
    extern "C" __global__ void name(struct mm_gda_link gda, struct mm_watch watch,  \
                                    struct mm_path path, struct mm_message message) \
    {                                                                               \
        gda.mode = {scope, false};                                                  \
        mm_gda_send(&gda, &watch, path, message);                                   \
    }

SENDER(gda_gpu_queues, MM_SCOPE_DEVICE)
SENDER(gda_host_queues, MM_SCOPE_SYSTEM)

#define OWNER(name, ordering, scope)                         \
    extern "C" __global__ void name(struct mm_gda_queue own) \
    {                                                        \
        mm_gda_own_ring(ordering, &own, {scope, false});     \
    }

OWNER(owner_fenced_dbrec, MM_FENCED_DBREC, MM_SCOPE_DEVICE)
OWNER(owner_fenced_doorbell, MM_FENCED_DOORBELL, MM_SCOPE_SYSTEM)
OWNER(owner_sequential, MM_SEQUENTIAL_FENCE, MM_SCOPE_DEVICE)
OWNER(owner_released, MM_RELEASED_DOORBELL, MM_SCOPE_DEVICE)

#define PROXY(name, scope)                                                             \
    extern "C" __global__ void name(struct mm_proxy_link proxy, struct mm_watch watch, \
                                    struct mm_path path, struct mm_message message)    \
    {                                                                                  \
        proxy.payload_scope = scope;                                                   \
        mm_proxy_send_with(MM_PROGRESS_CACHED, &proxy, &watch, path, message);         \
    }

PROXY(proxy_gpu_window, MM_SCOPE_DEVICE)
PROXY(proxy_host_window, MM_SCOPE_SYSTEM)

extern "C" __global__ void p2p(struct mm_link link, struct mm_path path, struct mm_message message)
{
    mm_p2p_link_send(&link, path, message);
}

extern "C" __global__ void receiver(struct mm_link link, struct mm_path path, uint64_t *value)
{
    mm_await_signal(&link, path, 0, UINT64_MAX, 1, value);
}

#define STEP(name, call)                                                                     \
    extern "C" __global__ void name(const __grid_constant__ struct mm_link link,             \
                                    const __grid_constant__ struct mm_work work, uint32_t a, \
                                    uint32_t b, struct mm_extent extent, struct mm_job job)  \
    {                                                                                        \
        call;                                                                                \
    }

STEP(send_manifest, mm_send_manifest(&link, &work, a, b, work.shape.rank))
STEP(lay_out_wave, mm_lay_out_wave(&work, extent, a))
STEP(expand_run, mm_expand_run(&link, &work, 1, 0, a, b, 0))
STEP(finish_job, mm_finish_job(&work, &job))
STEP(await_count, mm_await_count(&link.watch, job.done, a, MM_PHASE_EXPERTS))
STEP(settle_returns, mm_settle_returns(&work, 0, a, b))
STEP(send_to_peer, mm_send_to_peer(&link, &work, 1, 0, {}, a, {0, 0, b}, b))
STEP(lead_packets, mm_send_packets(&link, &work, 1, {a, b}, 1, true))
STEP(await_own_tiles,
     mm_await_own_tiles(&link, &work, a, b) && mm_await_terms(&link, &work, 1, a, b))
STEP(await_terms, mm_await_terms(&link, &work, 1, a, b))
STEP(finish_sending, mm_finish_sending(&link, &work, MM_LEG_DISPATCH, a))

extern "C" __global__ void mma_stage(struct pipeline<mma_bf16> *pipe, struct ring_place place,
                                     uint32_t steps, float (*sums)[mma_bf16::ACCUMULATORS])
{
    mma_bf16::multiply_width<16>(pipe, &place, steps, 0, sums);
}

extern "C" __global__ void orders(const __grid_constant__ struct mm_work work,
                                  const __grid_constant__ struct mm_weights weights,
                                  struct mm_job job, struct order<mma_bf16> *order)
{
    write_orders(&work, &weights, &job, order);
}
