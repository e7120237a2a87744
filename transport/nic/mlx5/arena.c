#include "transport/nic/mlx5/arena.h"

#include <stdlib.h>

/* CUDA packs smaller allocations together, and a NIC pins whole pages. */
#define CHUNK_BYTES ((size_t)2 << 20)

struct mm_arena_chunk {
    struct mm_arena_chunk *older;
    void *memory;
};

static enum mm_status grow(struct mm_arena *arena, size_t bytes)
{
    struct mm_arena_chunk *chunk;
    MM_TRY(mm_cpu_alloc(sizeof *chunk, (void **)&chunk));
    chunk->older = arena->chunks;
    arena->chunks = chunk;
    MM_TRY((arena->on_gpu ? mm_device_alloc : mm_host_alloc)(arena->device, bytes, &chunk->memory));
    arena->next = (uintptr_t)chunk->memory;
    arena->end = arena->next + bytes;
    return MM_OK;
}

enum mm_status mm_arena_take(struct mm_arena *arena, size_t bytes, size_t alignment, void **piece)
{
    bytes = MM_ROUND_UP(bytes, alignment);
    if (MM_ROUND_UP(arena->next, alignment) + bytes > arena->end)
        MM_TRY(grow(arena, MM_ROUND_UP(bytes + alignment, CHUNK_BYTES)));
    const uintptr_t start = MM_ROUND_UP(arena->next, alignment);
    arena->next = start + bytes;
    *piece = (void *)start;
    return MM_OK;
}

void mm_arena_free(struct mm_arena *arena)
{
    while (arena->chunks) {
        struct mm_arena_chunk *chunk = arena->chunks;
        arena->chunks = chunk->older;
        (arena->on_gpu ? mm_device_free : mm_host_free)(arena->device, chunk->memory);
        free(chunk);
    }
}
