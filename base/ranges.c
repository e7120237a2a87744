#include "base/ranges.h"

#if MM_WITH_CUDA
#include <nvtx3/nvToolsExt.h>
#else
#define nvtxRangePushA(name) (void)(name)
#define nvtxRangePop() (void)0
#endif

void mm_range_begin(const char *name)
{
    nvtxRangePushA(name);
}

enum mm_status mm_range_end(enum mm_status status)
{
    nvtxRangePop();
    return status;
}
