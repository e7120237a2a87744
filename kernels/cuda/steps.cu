/* The protocol's steps as kernels of their own, in which every warp is a worker. */
#include "base/cuda_check.h"
#include "dispatch/audit.h"
#include "dispatch/steps.h"
#include "kernels/cuda/logits.cuh"
#include "kernels/router.h"
#include "transport/launch.h"

enum {
    LEG_THREADS = 768,
    ROUTE_THREADS = 128,
    FEW_TOKENS = 16,
    MANY_TOKENS = 64,
    SPREAD_BLOCKS_AN_SM = 16,
};

MM_WORKER struct mm_team whole_grid(void)
{
    const uint32_t warps = blockDim.x / MM_LANES;
    /* Neighbouring workers are on different SMs, so that a short list of tasks spreads out. */
    const struct mm_team team = {threadIdx.x / MM_LANES * gridDim.x + blockIdx.x,
                                 warps * gridDim.x};
    return team;
}

static __global__ void route_tokens(const __grid_constant__ struct mm_routing_job job,
                                    const __grid_constant__ struct mm_work work)
{
    mm_route_tokens(&job, &work, whole_grid());
}

template <enum mm_link_kind KIND, enum mm_leg LEG>
static __global__ void __launch_bounds__(LEG_THREADS, 1)
    run_steps(const __grid_constant__ struct mm_link link,
              const __grid_constant__ struct mm_work work, unsigned halves)
{
    mm_run_steps(KIND, &link, &work, LEG, halves, whole_grid());
}

static __global__ void __launch_bounds__(LEG_THREADS, 1)
    audit_call(const __grid_constant__ struct mm_link link,
               const __grid_constant__ struct mm_work work, uint64_t *digest)
{
    mm_audit_call(&link, &work, whole_grid(), digest);
}

static __global__ void __launch_bounds__(LEG_THREADS, 1)
    poison_buffers(const __grid_constant__ struct mm_work work, bool both)
{
    mm_poison_buffers(&work, whole_grid(), both);
}

template <enum mm_leg LEG> static const void *leg_kernel(const struct mm_engine *engine)
{
    switch (mm_transport_link(engine->transport)->kind) {
    case MM_LINK_GDA:
        return (const void *)run_steps<MM_LINK_GDA, LEG>;
    case MM_LINK_PROXY:
        return (const void *)run_steps<MM_LINK_PROXY, LEG>;
    case MM_LINK_COLLECTIVE:
        return (const void *)run_steps<MM_LINK_COLLECTIVE, LEG>;
    default:
        return (const void *)run_steps<MM_LINK_P2P, LEG>;
    }
}

static enum mm_status open_steps(const struct mm_engine *engine)
{
    const void *const kernels[] = {(const void *)router_logits<FEW_TOKENS>,
                                   (const void *)router_logits<MANY_TOKENS>,
                                   (const void *)route_tokens,
                                   (const void *)audit_call,
                                   (const void *)poison_buffers,
                                   leg_kernel<MM_LEG_DISPATCH>(engine),
                                   leg_kernel<MM_LEG_COMBINE>(engine)};
    struct cudaFuncAttributes loaded;
    for (size_t index = 0; index < MM_LENGTH(kernels); index++)
        MM_TRY_CUDA(cudaFuncGetAttributes(&loaded, kernels[index]));
    return MM_OK;
}

static enum mm_status route(const struct mm_engine *engine, const struct mm_weights *weights,
                            bool by_model, mm_stream stream)
{
    const struct mm_work *work = &engine->work;
    if (by_model && work->tokens > 0) {
        const uint32_t across = MM_CEIL_DIV(work->experts, LOGIT_EXPERTS);
        const uint32_t large_blocks = MM_CEIL_DIV(work->tokens, MANY_TOKENS) * across;
        if (2 * large_blocks >= (uint32_t)engine->blocks)
            router_logits<MANY_TOKENS>
                <<<large_blocks, LOGIT_WARPS * MM_LANES, 0, (cudaStream_t)stream>>>(
                    *work, weights->router);
        else
            router_logits<FEW_TOKENS>
                <<<MM_CEIL_DIV(work->tokens, FEW_TOKENS) * across, LOGIT_WARPS * MM_LANES, 0,
                   (cudaStream_t)stream>>>(*work, weights->router);
    }
    const uint32_t tasks = MM_MAX(work->tokens * (1 + mm_token_pieces(work)),
                                  (uint32_t)(work->fresh_bytes / 4096 + 1));
    const uint32_t blocks = MM_MIN(MM_CEIL_DIV(tasks, ROUTE_THREADS / MM_LANES),
                                   (uint32_t)engine->blocks * SPREAD_BLOCKS_AN_SM);
    route_tokens<<<blocks, ROUTE_THREADS, 0, (cudaStream_t)stream>>>(
        mm_routing_job_for(engine, weights, by_model), *work);
    return MM_CUDA(cudaGetLastError());
}

static enum mm_status run_leg(const struct mm_engine *engine, enum mm_leg leg, unsigned halves,
                              mm_stream stream)
{
    void *arguments[] = {(void *)mm_transport_link(engine->transport), (void *)&engine->work,
                         &halves};
    const struct mm_launch launch = {leg == MM_LEG_DISPATCH ? leg_kernel<MM_LEG_DISPATCH>(engine)
                                                            : leg_kernel<MM_LEG_COMBINE>(engine),
                                     engine->blocks,
                                     LEG_THREADS,
                                     0,
                                     arguments,
                                     false};
    return halves & MM_HALF_SEND ? mm_transport_launch(engine->transport, &launch, stream)
                                 : mm_launch_kernel(&launch, stream, false);
}

static enum mm_status audit(const struct mm_engine *engine, uint64_t *digest, mm_stream stream)
{
    audit_call<<<engine->blocks, LEG_THREADS, 0, (cudaStream_t)stream>>>(
        *mm_transport_link(engine->transport), engine->work, digest);
    return MM_CUDA(cudaGetLastError());
}

static enum mm_status poison(const struct mm_engine *engine, bool both, mm_stream stream)
{
    poison_buffers<<<engine->blocks, LEG_THREADS, 0, (cudaStream_t)stream>>>(engine->work, both);
    return MM_CUDA(cudaGetLastError());
}

const struct mm_step_ops mm_cuda_steps = {open_steps, route, run_leg, audit, poison};
