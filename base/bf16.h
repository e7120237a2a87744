/* bfloat16, held as its bits. */
#ifndef MM_BASE_BF16_H
#define MM_BASE_BF16_H

#include "base/portable.h"

#include <string.h>

typedef uint16_t mm_bf16;

MM_ANYWHERE float mm_float_from_bits(uint32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

MM_ANYWHERE uint32_t mm_float_bits(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

MM_ANYWHERE float mm_bf16_to_float(mm_bf16 value)
{
    return mm_float_from_bits((uint32_t)value << 16);
}

/* Rounds to nearest, ties to even. */
MM_ANYWHERE mm_bf16 mm_bf16_from_float(float value)
{
    const uint32_t bits = mm_float_bits(value);
    const bool is_nan = (bits & 0x7fffffffU) > 0x7f800000U;
    return (mm_bf16)(is_nan ? 0x7fffU : (bits + 0x7fffU + (bits >> 16 & 1)) >> 16);
}

/* Two values as they lie in memory. */
MM_ANYWHERE uint32_t mm_bf16_pair(float first, float second)
{
#ifdef __CUDA_ARCH__
    uint32_t pair;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
    return pair;
#else
    return (uint32_t)mm_bf16_from_float(second) << 16 | mm_bf16_from_float(first);
#endif
}

#endif
