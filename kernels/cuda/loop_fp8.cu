/*
 * Hopper's FP8 main loop. The tensor cores sum one group of 128 channels at a time; that partial
 * sum is scaled and added in float32, while the other warpgroup has the tensor cores.
 */
#ifndef X_ROWS
#define X_ROWS 112
#endif
enum { TILE_ROWS = X_ROWS, STAGES = 4, VALUE_BYTES = 1 };

#ifndef X_MATH
#define X_MATH 208
#define X_LOAD 40
#endif
#include "kernels/cuda/hopper.cuh"

template <int WIDTH> MM_WORKER void start_group(float *partial, uint64_t weights, uint64_t tokens)
{
    wgmma_begin();
    MM_UNROLL
    for (uint32_t slice = 0; slice < 4; slice++)
        wgmma<WIDTH, VALUE_BYTES>(partial, weights + 2 * slice, tokens + 2 * slice, slice);
    wgmma_commit();
}

#ifndef X_PROMOTED
#define X_PROMOTED WIDTH
#endif
#ifndef X_PRE
#define X_PRE 1
#endif
/* Waits until only PENDING multiplies run. The first scales are fetched meanwhile. */
template <int WIDTH, int PENDING>
MM_WORKER void add_group(float *sums, float *partial, const struct scales *scales,
                         float weight_scale, struct pipeline *pipe, const struct ring_place *done)
{
    const float4 *token_scales = (const float4 *)scales->tokens + mm_lane() % 4;
    float4 early[X_PRE + 1];
    MM_UNROLL
    for (int index = 0; index < X_PRE; index++)
        early[index] = token_scales[4 * index];
    wgmma_wait<PENDING>();
    if (done)
        release_stage(pipe, *done);
    wgmma_settle<WIDTH / 2>(partial);
    MM_UNROLL
    for (int first = 0; first < X_PROMOTED; first += 16) {
        const float4 four = first / 16 < X_PRE ? early[first / 16] : token_scales[first / 4];
        const float factors[] = {four.x * weight_scale, four.y * weight_scale,
                                 four.z * weight_scale, four.w * weight_scale};
        MM_UNROLL
        for (int index = 0; index < 8; index++) {
            const int at = first / 2 + index;
            if (at < WIDTH / 2)
                sums[at] = fmaf(partial[at], factors[index / 4 * 2 + index % 2], sums[at]);
        }
    }
    wgmma_settle<WIDTH / 2>(sums); /* before the next multiply takes `partial` over */
}

template <int WIDTH>
MM_WORKER void multiply_width(struct pipeline *pipe, struct ring_place *place, uint32_t steps,
                              uint32_t warp, float sums[2][ACCUMULATORS])
{
    constexpr bool ROOM_FOR_TWO = 2 * WIDTH + 32 <= MATH_REGISTERS;
    float partial[2][WIDTH / 2];
    MM_UNROLL
    for (uint32_t index = 0; index < WIDTH / 2; index++)
        sums[0][index] = sums[1][index] = 0;
    MM_NO_UNROLL
    for (uint32_t step = 0; step < steps; step++) {
        const struct scales *scales = &pipe->scales[place->lap][place->slot];
#ifdef X_EARLY
        const struct descriptors at = await_stage(pipe, *place, warp, ROOM_FOR_TWO || step == 0);
#else
        const struct descriptors at = await_stage(pipe, *place, warp);
#endif
        start_group<WIDTH>(partial[0], at.weights[0], at.tokens);
        if (ROOM_FOR_TWO)
            start_group<WIDTH>(partial[1], at.weights[1], at.tokens);
        const float2 weight_scales = *(const float2 *)&scales->weights.of_run[warp / 4 * 2];
        add_group<WIDTH, ROOM_FOR_TWO>(sums[0], partial[0], scales, weight_scales.x, pipe, NULL);
        if (!ROOM_FOR_TWO)
            start_group<WIDTH>(partial[0], at.weights[1], at.tokens);
#ifdef X_EARLY
        if (!ROOM_FOR_TWO && step + 1 < steps) {
            struct ring_place next = *place;
            ring_advance(&next, STAGES);
            await_stage(pipe, next, warp);
        }
#endif
        add_group<WIDTH, 0>(sums[1], partial[ROOM_FOR_TWO], scales, weight_scales.y, pipe, place);
        ring_advance(place, STAGES);
    }
}

#define MM_EXPERT_OPS mm_fp8_experts
#define MM_MAIN_LOOP "wgmma"
#include "kernels/cuda/launch.cuh"
