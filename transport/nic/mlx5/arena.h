/* Zeroed, aligned pieces of a few large allocations, which are all freed together. */
#ifndef MM_TRANSPORT_NIC_MLX5_ARENA_H
#define MM_TRANSPORT_NIC_MLX5_ARENA_H

#include "base/device.h"

/* Set the first two, and leave the rest zeroed. */
struct mm_arena {
    struct mm_device device;
    bool on_gpu; /* else in host memory that the device can reach */
    struct mm_arena_chunk *chunks;
    uintptr_t next;
    uintptr_t end;
};

/* The piece fills whole units of `alignment`. */
enum mm_status mm_arena_take(struct mm_arena *arena, size_t bytes, size_t alignment, void **piece);
void mm_arena_free(struct mm_arena *arena);

#endif
