/* The options that say how many ranks run, and on what. Every command that starts ranks has them.
 */
#ifndef MM_APP_LAUNCH_LAUNCH_H
#define MM_APP_LAUNCH_LAUNCH_H

#include "app/options.h"
#include "base/device.h"

/* Each holds tables of all ranks, and more could fill the host before its memory is checked. */
enum { MM_MOST_RANKS_A_PROCESS = 256 };

struct mm_launch_options {
    int ranks;
    int device_choice;
    double timeout_s;
    enum mm_device_kind device; /* once resolved */
};

extern const struct mm_option mm_launch_options[];

/*
 * Every process calls this. It settles the device and the number of ranks. With `on_paper`, no
 * rank will run, so a GPU that was asked for need not exist.
 */
enum mm_status mm_launch_resolve(struct mm_launch_options *launch, bool on_paper);

const char *mm_device_name(enum mm_device_kind kind);

#endif
