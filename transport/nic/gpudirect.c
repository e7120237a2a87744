#include "transport/nic/gpudirect.h"

#if MM_WITH_CUDA
#include "base/cuda_check.h"

#include <cuda.h>
#include <dlfcn.h>

enum mm_status mm_gpu_export(void *memory, size_t bytes, int *file)
{
    /* The runtime has loaded the driver, and has no such call of its own. */
    void *driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
    __typeof__(&cuMemGetHandleForAddressRange) export_range =
        driver ? dlsym(driver, "cuMemGetHandleForAddressRange") : NULL;
    const CUresult result = export_range ? export_range(file, (CUdeviceptr)memory, bytes,
                                                        CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD, 0)
                                         : CUDA_ERROR_NOT_SUPPORTED;
    if (driver)
        dlclose(driver);
    if (result != CUDA_SUCCESS)
        return mm_fail(MM_UNAVAILABLE, "the GPU's driver refused the export with CUDA error %d",
                       result);
    return MM_OK;
}

enum mm_status mm_gpu_map_registers(void *page, size_t bytes, void **mapped)
{
    const unsigned flags =
        cudaHostRegisterIoMemory | cudaHostRegisterMapped | cudaHostRegisterPortable;
    MM_TRY(mm_cuda_status(cudaHostRegister(page, bytes, flags), "cudaHostRegister"));
    const enum mm_status status =
        mm_cuda_status(cudaHostGetDevicePointer(mapped, page, 0), "cudaHostGetDevicePointer");
    if (status != MM_OK)
        mm_gpu_unmap_registers(page);
    return status;
}

void mm_gpu_unmap_registers(void *page)
{
    (void)cudaHostUnregister(page);
}

enum mm_status mm_gpu_orders_writes(int ordinal, bool *orders)
{
    int ordering;
    MM_TRY_CUDA(cudaDeviceGetAttribute(&ordering, cudaDevAttrGPUDirectRDMAWritesOrdering, ordinal));
    *orders = ordering >= cudaGPUDirectRDMAWritesOrderingOwner;
    return MM_OK;
}

#else

static enum mm_status no_gpu(void)
{
    int gpus;
    return mm_gpu_count(&gpus);
}

enum mm_status mm_gpu_export(void *memory, size_t bytes, int *file)
{
    (void)memory, (void)bytes, (void)file;
    return no_gpu();
}

enum mm_status mm_gpu_map_registers(void *page, size_t bytes, void **mapped)
{
    (void)page, (void)bytes, (void)mapped;
    return no_gpu();
}

void mm_gpu_unmap_registers(void *page)
{
    (void)page;
}

enum mm_status mm_gpu_orders_writes(int ordinal, bool *orders)
{
    (void)ordinal, (void)orders;
    return no_gpu();
}

#endif
