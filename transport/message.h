/* What a worker sends. */
#ifndef MM_TRANSPORT_MESSAGE_H
#define MM_TRANSPORT_MESSAGE_H

#include "base/portable.h"

/*
 * One lane's write, between offsets in the two windows. All are multiples of 16; 0 bytes is none,
 * and 1 GiB the most.
 */
struct mm_put {
    uint64_t to;
    uint64_t from;
    uint32_t bytes;
};

/* An 8-byte store to the peer's window. */
struct mm_signal {
    uint64_t to;
    uint64_t value;
};

/* Each lane's put, then one signal for all lanes if `signalled`. */
struct mm_message {
    struct mm_put put;
    struct mm_signal signal;
    bool signalled;
};

#endif
