/* A monotonic clock for warps and CPU threads. The GPU's advances in steps of 32 ns or more. */
#ifndef MM_BASE_CLOCK_H
#define MM_BASE_CLOCK_H

#include "base/portable.h"

#include <time.h>

MM_ANYWHERE uint64_t mm_now_ns(void)
{
#ifdef __CUDA_ARCH__
    uint64_t now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    return now;
#else
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000U + (uint64_t)now.tv_nsec;
#endif
}

static inline struct timespec mm_timespec(uint64_t ns)
{
    const struct timespec span = {(time_t)(ns / 1000000000U), (long)(ns % 1000000000U)};
    return span;
}

MM_ANYWHERE void mm_sleep_ns(uint64_t duration)
{
#ifdef __CUDA_ARCH__
    __nanosleep((unsigned)duration);
#else
    const struct timespec span = mm_timespec(duration);
    nanosleep(&span, NULL);
#endif
}

#endif
