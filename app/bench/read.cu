#include "app/bench/ceilings.h"
#include "base/cuda_check.h"

enum { THREADS = 256, LOADS = 8, BLOCK_BYTES = THREADS * LOADS * sizeof(uint4) };

static_assert(MM_READ_UNIT % BLOCK_BYTES == 0, "no block reads past the end");

static __global__ void __launch_bounds__(THREADS) read_all(const uint4 *memory, uint32_t *sink)
{
    const uint4 *mine = memory + (size_t)blockIdx.x * THREADS * LOADS + threadIdx.x;
    uint32_t folded = 0;
#pragma unroll
    for (int load = 0; load < LOADS; load++) {
        const uint4 value = __ldg(mine + load * THREADS);
        folded ^= value.x ^ value.y ^ value.z ^ value.w;
    }
    /* Hardly ever true, but it keeps every load alive. */
    if (folded == 1)
        *sink = blockIdx.x;
}

enum mm_status mm_enqueue_read(const void *memory, size_t bytes, uint32_t *sink, mm_stream stream)
{
    read_all<<<(unsigned)(bytes / BLOCK_BYTES), THREADS, 0, (cudaStream_t)stream>>>(
        (const uint4 *)memory, sink);
    return MM_CUDA(cudaGetLastError());
}
