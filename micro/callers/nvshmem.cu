/* Callers with NVSHMEM, linked to its device library as its manual says. */
#include "micro/callers/callers.cuh"

#include <nvshmem.h>

struct nvshmem_code {
    struct handle {
        char *window;
    };

    MM_WORKER void send(const struct mm_caller_task &call, const handle &heap)
    {
        const struct mm_put put = caller_put(call);
        if (put.bytes != 0)
            nvshmem_putmem_nbi(heap.window + put.to, heap.window + put.from, put.bytes, call.peer);
        if (put.bytes != 0 && call.waits)
            nvshmem_quiet();
    }

    MM_WORKER void finish(const struct mm_caller_task &, const handle &)
    {
    }
};

const void *mm_caller_with_nvshmem(enum mm_caller caller, int live)
{
    return caller_kernel<nvshmem_code>(caller, live);
}
