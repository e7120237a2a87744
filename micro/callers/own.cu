/* Callers with no communication code, and with the layer's own for a peer behind the NIC. */
#include "micro/callers/callers.cuh"

struct no_code {
    typedef struct mm_link handle;

    MM_WORKER void send(const struct mm_caller_task &, const handle &)
    {
    }

    MM_WORKER void finish(const struct mm_caller_task &, const handle &)
    {
    }
};

template <enum mm_link_kind KIND> struct own_code {
    typedef struct mm_link handle;

    MM_WORKER void send(const struct mm_caller_task &call, const handle &link)
    {
        const struct mm_path path = {call.peer, (int)(blockIdx.x % link.channels),
                                     MM_PHASE_BENCHMARK};
        const struct mm_message message = {caller_put(call), {0, 0}, false};
        if (mm_send_by_nic(KIND, &link, path, message) && call.waits)
            mm_flush(KIND, &link, path);
    }

    MM_WORKER void finish(const struct mm_caller_task &call, const handle &link)
    {
        /* Orders each block's puts before the last one's flush. */
        if (mm_report(call.blocks_done, 1) % call.blocks != 0)
            return;
        mm_flush_all(KIND, &link);
        if (mm_lane_afresh() == 0)
            mm_link_leave(KIND, &link);
    }
};

const void *mm_caller_without_code(enum mm_caller caller, int live)
{
    return caller_kernel<no_code>(caller, live);
}

const void *mm_caller_with_gda(enum mm_caller caller, int live)
{
    return caller_kernel<own_code<MM_LINK_GDA>>(caller, live);
}

const void *mm_caller_with_proxy(enum mm_caller caller, int live)
{
    return caller_kernel<own_code<MM_LINK_PROXY>>(caller, live);
}
