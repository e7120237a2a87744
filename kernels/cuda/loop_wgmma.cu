/* Hopper's bfloat16 main loop. */
#ifndef X_ROWS
#define X_ROWS 160
#endif
enum { TILE_ROWS = X_ROWS, STAGES = 4, VALUE_BYTES = 2 };

#include "kernels/cuda/hopper.cuh"

template <int WIDTH>
MM_WORKER void multiply_width(struct pipeline *pipe, struct ring_place *place, uint32_t steps,
                              uint32_t warp, float sums[2][ACCUMULATORS])
{
    MM_NO_UNROLL
    for (uint32_t step = 0; step < steps; step++) {
        const struct descriptors at = await_stage(pipe, *place, warp);
        wgmma_begin();
        MM_UNROLL
        for (uint32_t slice = 0; slice < 4; slice++) {
            MM_UNROLL
            for (uint32_t half = 0; half < 2; half++)
                wgmma<WIDTH, VALUE_BYTES>(sums[half], at.weights[half] + 2 * slice,
                                          at.tokens + 2 * slice, step + slice);
        }
        wgmma_commit();
        wgmma_wait<0>(); /* the other warpgroup keeps the tensor cores busy meanwhile */
        release_stage(pipe, *place);
        ring_advance(place, STAGES);
    }
    wgmma_settle<WIDTH / 2>(sums[0]);
    wgmma_settle<WIDTH / 2>(sums[1]);
}

#define MM_EXPERT_OPS mm_wgmma_experts
#define MM_MAIN_LOOP "wgmma"
#include "kernels/cuda/launch.cuh"
