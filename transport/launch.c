#include "transport/launch.h"

#if MM_WITH_CUDA
#include "base/cuda_check.h"

enum mm_status mm_launch_kernel(const struct mm_launch *launch, mm_stream stream, bool early)
{
    cudaLaunchAttribute overlap = {.id = cudaLaunchAttributeProgrammaticStreamSerialization,
                                   .val.programmaticStreamSerializationAllowed = 1};
    const cudaLaunchConfig_t config = {.gridDim = {(unsigned)launch->blocks, 1, 1},
                                       .blockDim = {(unsigned)launch->threads, 1, 1},
                                       .dynamicSmemBytes = launch->shared_bytes,
                                       .stream = stream,
                                       .attrs = &overlap,
                                       .numAttrs = early};
    return mm_cuda_status(cudaLaunchKernelExC(&config, launch->kernel, launch->arguments),
                          "a kernel's launch");
}

#else

enum mm_status mm_launch_kernel(const struct mm_launch *launch, mm_stream stream, bool early)
{
    (void)launch, (void)stream, (void)early;
    int gpus;
    return mm_gpu_count(&gpus);
}

#endif
