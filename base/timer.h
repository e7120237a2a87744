/* Timing work in a stream, and replaying it without the host. */
#ifndef MM_BASE_TIMER_H
#define MM_BASE_TIMER_H

#include "base/device.h"

MM_BEGIN_C

/* Numbered marks in a stream: CUDA events, or readings of the clock. */
struct mm_timer {
    struct mm_device device;
    int count;
    union mm_mark *marks;
};

enum mm_status mm_timer_create(struct mm_device device, int marks, struct mm_timer *timer);
void mm_timer_destroy(struct mm_timer *timer);
enum mm_status mm_timer_mark(struct mm_timer *timer, int mark, mm_stream stream);
/* Waits until the stream has reached the mark. */
enum mm_status mm_timer_await(const struct mm_timer *timer, int mark);
/* Between two marks that the stream has reached. */
enum mm_status mm_timer_elapsed_us(const struct mm_timer *timer, int from, int to, double *us);

/* Work that is enqueued many times: by calling `enqueue`, or once captured, as a CUDA graph. */
struct mm_replay {
    enum mm_status (*enqueue)(void *argument);
    void *argument;
    mm_stream stream;
    void *graph;
};

/*
 * Runs nothing, and does nothing on the CPU. Other threads may go on using CUDA meanwhile, but
 * capturing and releasing may wait for running kernels, so do neither while one spins.
 */
enum mm_status mm_replay_capture(struct mm_device device, struct mm_replay *replay);
void mm_replay_release(struct mm_replay *replay);
enum mm_status mm_replay_run(const struct mm_replay *replay);

MM_END_C

#endif
