/* Ranks as threads of the test's process, and the device that the command line asks for. */
#ifndef MM_TESTS_SUPPORT_RANKS_H
#define MM_TESTS_SUPPORT_RANKS_H

#include "base/device.h"
#include "base/group.h"

MM_BEGIN_C

typedef enum mm_status (*test_rank_body)(const struct mm_group *group, void *argument);

/*
 * Runs `body` on each rank, and returns the status and message of the lowest that failed. cmocka
 * cannot assert off the main thread, so a body reports through mm_fail.
 */
enum mm_status test_run_ranks(int ranks, test_rank_body body, void *argument);

/* The GPU if the first argument is "cuda", else the CPU. Exits 77, a skip, if there is no GPU. */
struct mm_device test_device(int argc, char **argv);

MM_END_C

#endif
