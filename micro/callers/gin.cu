/* Callers with NCCL's GPU-initiated networking, built for its GDAKI back end alone. */
#include "micro/callers/callers.cuh"

#define NCCL_GIN_PROXY_ENABLE 0
#include <nccl_device.h>

struct gin_code {
    struct handle {
        ncclDevComm comm;
        ncclWindow_t window;
    };

    MM_WORKER void send(const struct mm_caller_task &call, const handle &nccl)
    {
        const ncclGin gin(nccl.comm, blockIdx.x);
        const struct mm_put put = caller_put(call);
        if (put.bytes != 0)
            gin.put(ncclTeamWorld(nccl.comm), call.peer, nccl.window, put.to, nccl.window, put.from,
                    put.bytes);
        if (call.waits)
            gin.flush(ncclCoopWarp());
    }

    MM_WORKER void finish(const struct mm_caller_task &, const handle &)
    {
    }
};

const void *mm_caller_with_gin(enum mm_caller caller, int live)
{
    return caller_kernel<gin_code>(caller, live);
}
