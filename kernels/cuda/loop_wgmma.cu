/*
 * Hopper's bfloat16 main loop. Weights are the multiply's 64-row side and tokens its width, so a
 * tile is as wide as its expert has rows, to the next 8.
 */
enum { TILE_ROWS = 160, STAGES = 4 };

#include "kernels/cuda/hopper.cuh"
#include "kernels/cuda/wgmma.cuh"

template <int WIDTH>
MM_WORKER void multiply_width(struct pipeline *pipe, struct ring_place *place, uint32_t steps,
                              uint32_t warp, float sums[2][ACCUMULATORS])
{
    constexpr uint32_t HALF = 64 * MM_LINE_BYTES;
    MM_NO_UNROLL
    for (uint32_t step = 0; step < steps; step++) {
        const struct stage *stage = &pipe->stages[place->slot];
        const uint64_t weights =
            wgmma_descriptor(shared_address(stage->weights) + warp / 4 * 2 * HALF);
        const uint64_t tokens = wgmma_descriptor(shared_address(stage->tokens));
        barrier_wait(&pipe->stage_full[place->slot], place->lap);
        fence_async_proxy(); /* the loaders' token copies, before wgmma reads them */
        wgmma_begin();
        MM_UNROLL
        for (uint32_t slice = 0; slice < 4; slice++) {
            wgmma_bf16<WIDTH>(sums[0], weights + 2 * slice, tokens + 2 * slice, step + slice);
            wgmma_bf16<WIDTH>(sums[1], weights + HALF / 16 + 2 * slice, tokens + 2 * slice,
                              step + slice);
        }
        wgmma_commit();
        wgmma_wait<0>(); /* the other warpgroup keeps the tensor cores busy meanwhile */
        barrier_arrive_as_warp(&pipe->stage_empty[place->slot]);
        ring_advance(place, STAGES);
    }
    wgmma_settle<WIDTH / 2>(sums[0]);
    wgmma_settle<WIDTH / 2>(sums[1]);
}

MM_WORKER void multiply(struct pipeline *pipe, struct ring_place *place, uint32_t steps,
                        uint32_t rows, uint32_t warp, float sums[2][ACCUMULATORS])
{
    switch (MM_CEIL_DIV(rows, MM_TILE_ROW_UNIT)) {
#define MM_WIDTH_CASE(width)                                   \
    case (width) / MM_TILE_ROW_UNIT:                           \
        multiply_width<width>(pipe, place, steps, warp, sums); \
        break;
        MM_FOR_EACH_WIDTH(MM_WIDTH_CASE)
    }
}

#define MM_EXPERT_OPS mm_wgmma_experts
#define MM_MAIN_LOOP "wgmma"
#include "kernels/cuda/launch.cuh"
