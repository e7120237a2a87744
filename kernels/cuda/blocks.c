#include "kernels/cuda/blocks.h"

#include "base/parallel.h"

#include <stdlib.h>

enum { LINE_VALUES = MM_LINE_BYTES / sizeof(mm_bf16), PIECE_VALUES = 8, BLOCKS_A_TASK = 64 };

struct packing {
    enum mm_projection projection;
    const mm_bf16 *matrices[2]; /* of the two accumulators */
    size_t features, depth;
    char *blocks;
};

static size_t job_features(enum mm_projection projection)
{
    return projection == MM_UP ? MM_UP_FEATURES : MM_DOWN_FEATURES;
}

static size_t block_count(enum mm_projection projection, size_t features, size_t depth)
{
    return MM_CEIL_DIV(features, job_features(projection)) * MM_CEIL_DIV(depth, LINE_VALUES);
}

uint64_t mm_blocks_bytes(enum mm_projection projection, int hidden, int intermediate)
{
    const size_t blocks = projection == MM_UP ? block_count(MM_UP, intermediate, hidden)
                                              : block_count(MM_DOWN, hidden, intermediate);
    return blocks * MM_BLOCK_BYTES;
}

static void pack_block(const struct packing *packing, size_t index)
{
    const size_t steps = MM_CEIL_DIV(packing->depth, LINE_VALUES);
    const size_t first_feature = index / steps * job_features(packing->projection);
    const size_t first_value = index % steps * LINE_VALUES;
    const size_t pieces = MM_MIN(packing->depth - first_value, LINE_VALUES) / PIECE_VALUES;
    char *block = packing->blocks + index * MM_BLOCK_BYTES;
    for (uint32_t line = 0; line < MM_BLOCK_LINES; line++) {
        const uint32_t warp = line / 128 * 4 + line / 16 % 4, accumulator = line / 64 % 2;
        const size_t feature = first_feature +
                               mm_thread_feature(packing->projection, warp, line % 8) +
                               line / 8 % 2 + (packing->projection == MM_UP ? 0 : 2 * accumulator);
        if (feature >= packing->features)
            continue;
        const mm_bf16 *from =
            packing->matrices[accumulator] + feature * packing->depth + first_value;
        for (uint32_t piece = 0; piece < pieces; piece++)
            memcpy(block + mm_swizzled(line, piece), from + (size_t)piece * PIECE_VALUES,
                   PIECE_VALUES * sizeof *from);
    }
}

static void pack_blocks(void *packing, size_t begin, size_t end)
{
    for (size_t index = begin; index < end; index++)
        pack_block(packing, index);
}

static enum mm_status upload(struct packing packing, void *to)
{
    const size_t blocks = block_count(packing.projection, packing.features, packing.depth);
    packing.blocks = calloc(blocks, MM_BLOCK_BYTES);
    if (!packing.blocks)
        return mm_fail(MM_UNAVAILABLE, "there are not %zu bytes of memory to lay out an expert in",
                       blocks * MM_BLOCK_BYTES);
    mm_parallel_for(blocks, BLOCKS_A_TASK, pack_blocks, &packing);
    const enum mm_status status = mm_device_copy((struct mm_device){MM_DEVICE_CUDA, 0}, to,
                                                 packing.blocks, blocks * MM_BLOCK_BYTES);
    free(packing.blocks);
    return status;
}

enum mm_status mm_blocks_store(const struct mm_expert_source *source, void *up, void *down)
{
    const size_t hidden = source->hidden, intermediate = source->intermediate;
    MM_TRY(upload((struct packing){MM_UP, {source->gate, source->up}, intermediate, hidden, NULL},
                  up));
    return upload(
        (struct packing){MM_DOWN, {source->down, source->down}, hidden, intermediate, NULL}, down);
}
