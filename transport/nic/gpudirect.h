/* What the CUDA driver must do so that a GPU and a NIC reach each other. The GPU is current. */
#ifndef MM_TRANSPORT_NIC_GPUDIRECT_H
#define MM_TRANSPORT_NIC_GPUDIRECT_H

#include "base/device.h"

/* A dma-buf for whole host pages of GPU memory. Close the file. */
enum mm_status mm_gpu_export(void *memory, size_t bytes, int *file);

/* Lets kernels store to a page of a NIC's registers. */
enum mm_status mm_gpu_map_registers(void *page, size_t bytes, void **mapped);
void mm_gpu_unmap_registers(void *page);

/* Whether a running kernel sees a NIC's writes in the order in which they arrived. */
enum mm_status mm_gpu_orders_writes(int ordinal, bool *orders);

#endif
