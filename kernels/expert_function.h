/* What follows an expert's GEMMs, for warps and CPU threads. */
#ifndef MM_KERNELS_EXPERT_FUNCTION_H
#define MM_KERNELS_EXPERT_FUNCTION_H

#include "dispatch/schedule.h"
#include "kernels/engine.h"

#include <math.h>

#ifndef __CUDACC__
/* Unlike expf, compilers vectorise it. 2^power, by Taylor's series on its fraction. It is infinite
 * from 127.5 on, and never subnormal.
 */
static inline float mm_two_to_the(float power)
{
    const float rounder = 0x1.8p23F; /* a sum with this has the nearest integer in its low bits */
    power = MM_MAX(MM_MIN(power, 128.0F), -125.0F);
    const float rounded = power + rounder, x = (power - (rounded - rounder)) * (float)M_LN2;
    const float tail = 1.0F / 6 + x * (1.0F / 24 + x * (1.0F / 120 + x * (1.0F / 720)));
    return (1 + x * (1 + x * (0.5F + x * tail))) *
           mm_float_from_bits((mm_float_bits(rounded) + 127) << 23);
}

#endif

/* gate * sigmoid(gate) * up. */
MM_WORKER float mm_swiglu(float gate, float up)
{
#ifdef __CUDACC__
    const float half = 0.5F * gate;
    float tanh; /* this form takes one special-function step rather than two */
    asm("tanh.approx.f32 %0, %1;" : "=f"(tanh) : "f"(half));
    return fmaf(half, tanh, half) * up;
#else
    return gate * (up / (1 + mm_two_to_the(gate * (float)-M_LOG2E)));
#endif
}

/* Unlike fminf and fmaxf, these two keep a NaN. */
MM_WORKER float mm_at_most(float value, float limit)
{
#ifdef __CUDACC__
    asm("min.NaN.f32 %0, %0, %1;" : "+f"(value) : "f"(limit));
    return value;
#else
    return value > limit ? limit : value;
#endif
}

MM_WORKER float mm_at_least(float value, float limit)
{
#ifdef __CUDACC__
    asm("max.NaN.f32 %0, %0, %1;" : "+f"(value) : "f"(limit));
    return value;
#else
    return value < limit ? limit : value;
#endif
}

MM_WORKER float mm_relu2(float up)
{
    const float positive = mm_at_least(up, 0);
    return positive * positive;
}

/*
 * These two give mm_swiglu its arguments. A routing weight on the input need only scale the gate:
 * up is linear, so its share is the weight that every result gets in its token's sum.
 */
MM_WORKER float mm_adjust_gate(struct mm_gating gating, float sum, float weight, float bias)
{
    return mm_at_most(mm_add_product(bias, sum, weight), gating.gate_limit) * gating.gate_gain;
}

MM_WORKER float mm_adjust_up(struct mm_gating gating, float sum, float bias)
{
    const float clamped = mm_at_least(mm_at_most(sum + bias, gating.up_limit), -gating.up_limit);
    return mm_add_product(gating.up_shift, clamped, gating.up_gain);
}

/* The biases of a job's expert and projection, or NULL. With a gate, up's follow the gate's. */
MM_WORKER const float *mm_job_bias(const struct mm_work *work, const struct mm_weights *weights,
                                   const struct mm_job *job)
{
    const float *all =
        (job->is_shared ? weights->shared_bias : weights->routed_bias)[job->projection];
    const uint32_t each = job->projection == MM_DOWN
                              ? work->shape.hidden
                              : mm_job_ffn(work, job)->intermediate * (1 + work->shape.has_gate);
    return all ? all + (size_t)job->slot * each : NULL;
}

#endif
