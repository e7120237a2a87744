/*
 * A caller loads its live values, lets its first warp send, and then computes. The values are in
 * registers across the call, and nothing caps the registers.
 */
#ifndef MM_MICRO_CALLERS_CALLERS_CUH
#define MM_MICRO_CALLERS_CALLERS_CUH

#include "micro/callers/callers.h"

/* The vote tells the compiler that the warp stays whole, as the layer's kernel does. */
MM_WORKER bool sends(const struct mm_caller_task &call)
{
    return call.messages > 0 && mm_from_lane(threadIdx.x / MM_LANES, 0) == 0;
}

MM_WORKER struct mm_put caller_put(const struct mm_caller_task &call)
{
    const uint32_t from = (blockIdx.x * call.slots + threadIdx.x) * call.bytes;
    return {call.inbox + from, from, threadIdx.x < call.messages ? call.bytes : 0};
}

template <int LIVE>
MM_WORKER void multiply_add(const struct mm_caller_task &call, float (&values)[LIVE])
{
#pragma unroll(128 / LIVE) /* or the compiler chooses by what else the kernel holds */
    for (uint32_t step = 0; step < call.steps; step++) {
        MM_UNROLL
        for (int i = 0; i < LIVE; i++)
            values[i] = fmaf(values[(i + 1) % LIVE], call.scale, values[i]);
    }
}

/* Each block reads its own stretch of the input. */
template <int LIVE>
MM_WORKER void stream(const struct mm_caller_task &call, uint32_t thread, float (&values)[LIVE])
{
    enum { A_STEP = MM_CALLER_LOADS * MM_CALLER_THREADS };
    const float4 *next =
        (const float4 *)call.input +
        (thread / MM_CALLER_THREADS * call.steps * A_STEP + thread % MM_CALLER_THREADS);
    MM_NO_UNROLL
    for (uint32_t step = 0; step < call.steps; step++, next += A_STEP) {
        float loaded[4 * MM_CALLER_LOADS];
        MM_UNROLL
        for (int i = 0; i < MM_CALLER_LOADS; i++)
            ((float4 *)loaded)[i] = __ldcs(next + i * MM_CALLER_THREADS);
        MM_UNROLL
        for (int i = 0; i < MM_MAX(LIVE, 4 * MM_CALLER_LOADS); i++)
            values[i % LIVE] =
                fmaf(loaded[i % (4 * MM_CALLER_LOADS)], call.scale, values[i % LIVE]);
    }
}

template <typename Library, enum mm_caller CALLER, int LIVE>
static __global__ void caller(const __grid_constant__ struct mm_caller_task call,
                              const __grid_constant__ typename Library::handle handle)
{
    static_assert(sizeof handle <= MM_MOST_HANDLE_BYTES, "the host passes no more");
    const uint32_t threads = gridDim.x * MM_CALLER_THREADS;
    const uint32_t thread = blockIdx.x * MM_CALLER_THREADS + threadIdx.x;
    float values[LIVE], sum = 0;
    MM_UNROLL
    for (int i = 0; i < LIVE; i++)
        values[i] = __ldcg(&call.input[i * threads + thread]);

    const bool sender = sends(call);
    if (sender)
        Library::send(call, handle);
    if (call.waits)
        __syncthreads();

    if (CALLER == MM_CALLER_FMA)
        multiply_add(call, values);
    else
        stream(call, thread, values);
    MM_UNROLL
    for (int i = 0; i < LIVE; i++)
        sum += values[i];
    call.output[thread] = sum;

    if (sender)
        Library::finish(call, handle);
}

template <typename Library> static const void *caller_kernel(enum mm_caller which, int live)
{
#define RETURN_IF_LIVE(count)                                                               \
    if (live == count)                                                                      \
        return which == MM_CALLER_FMA ? (const void *)caller<Library, MM_CALLER_FMA, count> \
                                      : (const void *)caller<Library, MM_CALLER_STREAM, count>;
    MM_EACH_LIVE_COUNT(RETURN_IF_LIVE)
    return NULL;
}

#endif
