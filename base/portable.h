/* What lets one header compile as C11 for CPU threads and as CUDA for warps. */
#ifndef MM_BASE_PORTABLE_H
#define MM_BASE_PORTABLE_H

#include <assert.h>
#include <stdalign.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
#define MM_BEGIN_C extern "C" {
#define MM_END_C }
#define MM_CONSTEXPR constexpr
#else
#define MM_BEGIN_C
#define MM_END_C
#define MM_CONSTEXPR
#endif

/* MM_WORKER code runs on a warp or on a CPU thread; MM_ANYWHERE code also runs in a launcher. */
#ifdef __CUDACC__
#define MM_WORKER static __device__ __forceinline__
#define MM_ANYWHERE static __host__ __device__ __forceinline__
#define MM_UNROLL _Pragma("unroll")
#define MM_NO_UNROLL _Pragma("unroll 1")
#else
#define MM_WORKER static inline
#define MM_ANYWHERE static inline
#define MM_UNROLL
#define MM_NO_UNROLL
#endif

/*
 * Has all that follows from a 32- or 64-bit variable computed here. The compiler would otherwise do
 * it before the loops around, and hold each result in registers throughout.
 */
#ifdef __CUDACC__
#define MM_FROM_HERE32(variable) asm volatile("" : "+r"(variable))
#define MM_FROM_HERE64(variable) asm volatile("" : "+l"(variable))
#else
#define MM_FROM_HERE32(variable) (void)(variable)
#define MM_FROM_HERE64(variable) (void)(variable)
#endif

/*
 * The layer's CUDA is compiled without contraction, which could round two copies of one sum
 * differently. This asks for it, where it costs nothing.
 */
MM_WORKER float mm_add_product(float sum, float left, float right)
{
#ifdef __CUDACC__
    return fmaf(left, right, sum);
#else
    return sum + left * right;
#endif
}

#define MM_LENGTH(array) (sizeof(array) / sizeof((array)[0]))
#define MM_MIN(a, b) ((a) < (b) ? (a) : (b))
#define MM_MAX(a, b) ((a) > (b) ? (a) : (b))
#define MM_CEIL_DIV(value, unit) (((value) + (unit)-1) / (unit))
#define MM_ROUND_UP(value, unit) (MM_CEIL_DIV(value, unit) * (unit))

#endif
