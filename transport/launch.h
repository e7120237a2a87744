/* Launches a caller's kernel. */
#ifndef MM_TRANSPORT_LAUNCH_H
#define MM_TRANSPORT_LAUNCH_H

#include "transport/transport.h"

MM_BEGIN_C

/* With `early`, it starts as soon as the stream's previous kernel allows, and runs beside it. */
enum mm_status mm_launch_kernel(const struct mm_launch *launch, mm_stream stream, bool early);

/* How many pairs of its blocks the current GPU holds at once. Only in a build with CUDA. */
enum mm_status mm_launch_most_pairs(const struct mm_launch *launch, int *pairs);

MM_END_C

#endif
