/* FP8 as DeepSeek uses it: E4M3, held as its bits, with one float scale for each group. */
#ifndef MM_BASE_FP8_H
#define MM_BASE_FP8_H

#include "base/bf16.h"

/* Its two instructions are written out, as cuda_fp8.h would add a second to every compile. */
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 890
#define MM_CONVERTS_FP8 1
#else
#define MM_CONVERTS_FP8 0
#endif

typedef uint8_t mm_fp8;

enum { MM_FP8_GROUP = 128 };
#define MM_FP8_LARGEST 448.0F
#define MM_FP8_LEAST_PEAK 1e-30F /* keeps the scale of a group of zeros finite and above zero */

MM_ANYWHERE float mm_fp8_to_float(mm_fp8 value)
{
    const uint32_t size = value & 0x7fU, sign = (uint32_t)(value & 0x80U) << 24;
    const float plain =
        size < 8 ? (float)size / 512 : mm_float_from_bits((size << 20) + (120U << 23));
    return mm_float_from_bits(sign | (size == 0x7f ? 0x7fc00000U : mm_float_bits(plain)));
}

/* The two values in the low 16 bits. */
MM_ANYWHERE void mm_fp8_pair_to_floats(uint32_t pair, float values[2])
{
#if MM_CONVERTS_FP8
    asm("{ .reg .b32 both; .reg .b16 low, high; cvt.rn.f16x2.e4m3x2 both, %2;\n"
        "mov.b32 {low, high}, both; cvt.f32.f16 %0, low; cvt.f32.f16 %1, high; }"
        : "=f"(values[0]), "=f"(values[1])
        : "h"((uint16_t)pair));
#else
    values[0] = mm_fp8_to_float((mm_fp8)pair);
    values[1] = mm_fp8_to_float((mm_fp8)(pair >> 8));
#endif
}

/* Rounds to nearest, ties to even, and saturates. */
MM_ANYWHERE mm_fp8 mm_fp8_from_float(float value)
{
    const uint32_t sign = mm_float_bits(value) >> 24 & 0x80U;
    const uint32_t bits = mm_float_bits(value) & 0x7fffffffU;
    const float size = mm_float_from_bits(bits);
    /* A float near 2^14 has steps of 2^-9, which is the step of E4M3's subnormals. */
    const uint32_t subnormal = mm_float_bits(size + 16384.0F) & 0xfU;
    const uint32_t normal = (bits - (120U << 23) + 0x7ffffU + (bits >> 20 & 1)) >> 20;
    const uint32_t finite = bits < 121U << 23 ? subnormal : MM_MIN(normal, 0x7eU);
    return (mm_fp8)(sign | (bits > 0x7f800000U ? 0x7fU : finite));
}

/* Two values as they lie in memory. */
MM_ANYWHERE uint32_t mm_fp8_pair(float first, float second)
{
#if MM_CONVERTS_FP8
    uint16_t pair;
    asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(second), "f"(first));
    return pair;
#else
    return (uint32_t)mm_fp8_from_float(second) << 8 | mm_fp8_from_float(first);
#endif
}

/* The bits of |value|. They order as sizes do, with NaN highest. */
MM_ANYWHERE uint32_t mm_size_bits(float value)
{
    return mm_float_bits(value) & 0x7fffffffU;
}

MM_ANYWHERE float mm_fp8_peak(uint32_t largest_size_bits)
{
    return mm_float_from_bits(MM_MAX(largest_size_bits, mm_float_bits(MM_FP8_LEAST_PEAK)));
}

static inline mm_fp8 mm_fp8_in_group(float value, float peak)
{
    return mm_fp8_from_float(value * (MM_FP8_LARGEST / peak));
}

MM_ANYWHERE float mm_fp8_scale(float peak)
{
    return peak * (1 / MM_FP8_LARGEST);
}

#endif
