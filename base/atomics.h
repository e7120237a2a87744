/*
 * Atomics and fences for warps and CPU threads. Each operation exists for 32 and for 64 bits:
 *
 *     mm_load_relaxed32   mm_store_relaxed32   mm_add_relaxed32
 *     mm_load_acquire32   mm_store_release32   mm_add_acq_rel32   mm_compare_swap32 (acq_rel)
 *
 * The read-modify-writes return the old value. ThreadSanitizer does not follow a fence, so code
 * that CPU threads run should order through acquire and release.
 */
#ifndef MM_BASE_ATOMICS_H
#define MM_BASE_ATOMICS_H

#include "base/portable.h"

/* Who must observe the order: this GPU's threads, or also hosts, NICs and other GPUs. */
enum mm_scope { MM_SCOPE_DEVICE, MM_SCOPE_SYSTEM };

#ifdef __CUDACC__

#define MM_SCOPED_PTX(scope, before, after, ...)                  \
    if ((scope) == MM_SCOPE_SYSTEM)                               \
        asm volatile(before ".sys" after:__VA_ARGS__ : "memory"); \
    else                                                          \
        asm volatile(before ".gpu" after:__VA_ARGS__ : "memory")

#define MM_DEFINE_LOAD(order, bits, reg)                                                  \
    MM_WORKER uint##bits##_t mm_load_##order##bits(const uint##bits##_t *word,            \
                                                   enum mm_scope scope)                   \
    {                                                                                     \
        uint##bits##_t value;                                                             \
        MM_SCOPED_PTX(scope, "ld." #order, ".global.u" #bits " %0, [%1];", "=" reg(value) \
                      : "l"(word));                                                       \
        return value;                                                                     \
    }

#define MM_DEFINE_STORE(order, bits, reg)                                             \
    MM_WORKER void mm_store_##order##bits(uint##bits##_t *word, uint##bits##_t value, \
                                          enum mm_scope scope)                        \
    {                                                                                 \
        MM_SCOPED_PTX(scope, "st." #order, ".global.u" #bits " [%0], %1;",            \
                      : "l"(word), reg(value));                                       \
    }

#define MM_DEFINE_ADD(order, bits, reg)                                                           \
    MM_WORKER uint##bits##_t mm_add_##order##bits(uint##bits##_t *word, uint##bits##_t step,      \
                                                  enum mm_scope scope)                            \
    {                                                                                             \
        uint##bits##_t old;                                                                       \
        MM_SCOPED_PTX(scope, "atom." #order, ".global.add.u" #bits " %0, [%1], %2;", "=" reg(old) \
                      : "l"(word), reg(step));                                                    \
        return old;                                                                               \
    }

#define MM_DEFINE_COMPARE_SWAP(bits, reg)                                                         \
    MM_WORKER uint##bits##_t mm_compare_swap##bits(uint##bits##_t *word, uint##bits##_t expected, \
                                                   uint##bits##_t value, enum mm_scope scope)     \
    {                                                                                             \
        uint##bits##_t old;                                                                       \
        MM_SCOPED_PTX(scope, "atom.acq_rel", ".global.cas.b" #bits " %0, [%1], %2, %3;",          \
                      "=" reg(old)                                                                \
                      : "l"(word), reg(expected), reg(value));                                    \
        return old;                                                                               \
    }

MM_WORKER void mm_fence(enum mm_scope scope)
{
    MM_SCOPED_PTX(scope, "fence.acq_rel", ";", :);
}

#else

#define MM_ORDER_relaxed __ATOMIC_RELAXED
#define MM_ORDER_acquire __ATOMIC_ACQUIRE
#define MM_ORDER_release __ATOMIC_RELEASE
#define MM_ORDER_acq_rel __ATOMIC_ACQ_REL

#define MM_DEFINE_LOAD(order, bits, reg)                                       \
    MM_WORKER uint##bits##_t mm_load_##order##bits(const uint##bits##_t *word, \
                                                   enum mm_scope scope)        \
    {                                                                          \
        (void)scope;                                                           \
        return __atomic_load_n(word, MM_ORDER_##order);                        \
    }

#define MM_DEFINE_STORE(order, bits, reg)                                             \
    MM_WORKER void mm_store_##order##bits(uint##bits##_t *word, uint##bits##_t value, \
                                          enum mm_scope scope)                        \
    {                                                                                 \
        (void)scope;                                                                  \
        __atomic_store_n(word, value, MM_ORDER_##order);                              \
    }

#define MM_DEFINE_ADD(order, bits, reg)                                                      \
    MM_WORKER uint##bits##_t mm_add_##order##bits(uint##bits##_t *word, uint##bits##_t step, \
                                                  enum mm_scope scope)                       \
    {                                                                                        \
        (void)scope;                                                                         \
        return __atomic_fetch_add(word, step, MM_ORDER_##order);                             \
    }

#define MM_DEFINE_COMPARE_SWAP(bits, reg)                                                         \
    MM_WORKER uint##bits##_t mm_compare_swap##bits(uint##bits##_t *word, uint##bits##_t expected, \
                                                   uint##bits##_t value, enum mm_scope scope)     \
    {                                                                                             \
        (void)scope;                                                                              \
        __atomic_compare_exchange_n(word, &expected, value, false, __ATOMIC_ACQ_REL,              \
                                    __ATOMIC_ACQUIRE);                                            \
        return expected;                                                                          \
    }

MM_WORKER void mm_fence(enum mm_scope scope)
{
    (void)scope;
    __atomic_thread_fence(__ATOMIC_ACQ_REL);
}

#endif

#define MM_DEFINE_ATOMICS(bits, reg)    \
    MM_DEFINE_LOAD(relaxed, bits, reg)  \
    MM_DEFINE_LOAD(acquire, bits, reg)  \
    MM_DEFINE_STORE(relaxed, bits, reg) \
    MM_DEFINE_STORE(release, bits, reg) \
    MM_DEFINE_ADD(relaxed, bits, reg)   \
    MM_DEFINE_ADD(acq_rel, bits, reg)   \
    MM_DEFINE_COMPARE_SWAP(bits, reg)

MM_DEFINE_ATOMICS(32, "r")
MM_DEFINE_ATOMICS(64, "l")

#endif
