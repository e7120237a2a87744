/* Plain host memory and tables for the device, as the transports' set-up needs them. */
#ifndef MM_TRANSPORT_MEMORY_H
#define MM_TRANSPORT_MEMORY_H

#include "base/device.h"

/* Zeroed. Release it with free. */
static inline enum mm_status mm_cpu_alloc(size_t bytes, void **memory)
{
    const struct mm_device cpu = {MM_DEVICE_CPU, 0};
    return mm_device_alloc(cpu, bytes, memory);
}

/* A copy of `table` in the device's memory. Release it with mm_device_free. */
static inline enum mm_status mm_device_table(struct mm_device device, const void *table,
                                             size_t bytes, void **copy)
{
    MM_TRY(mm_device_alloc(device, bytes, copy));
    return mm_device_copy(device, *copy, table, bytes);
}

#endif
