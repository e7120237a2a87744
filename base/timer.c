#include "base/timer.h"

#include "base/clock.h"

#include <stdlib.h>

#if MM_WITH_CUDA
#include "base/cuda_check.h"
#define ON_GPU(condition, ...) \
    do {                       \
        if (condition) {       \
            __VA_ARGS__;       \
        }                      \
    } while (0)
#else
#define ON_GPU(condition, ...) (void)(condition)
#endif

union mm_mark {
    struct CUevent_st *event;
    uint64_t ns;
};

static bool uses_events(const struct mm_timer *timer)
{
    return timer->device.kind == MM_DEVICE_CUDA;
}

enum mm_status mm_timer_create(struct mm_device device, int marks, struct mm_timer *timer)
{
    *timer = (struct mm_timer){device, 0, calloc((size_t)marks, sizeof *timer->marks)};
    if (!timer->marks)
        return mm_fail(MM_UNAVAILABLE, "there is no memory for %d timer marks", marks);
    for (; timer->count < marks; timer->count++)
        ON_GPU(uses_events(timer), MM_TRY_CUDA(cudaEventCreate(&timer->marks[timer->count].event)));
    return MM_OK;
}

void mm_timer_destroy(struct mm_timer *timer)
{
    for (int mark = 0; mark < timer->count; mark++)
        ON_GPU(uses_events(timer), (void)cudaEventDestroy(timer->marks[mark].event));
    free(timer->marks);
    *timer = (struct mm_timer){0};
}

enum mm_status mm_timer_mark(struct mm_timer *timer, int mark, mm_stream stream)
{
    (void)stream;
    ON_GPU(uses_events(timer), return MM_CUDA(cudaEventRecord(timer->marks[mark].event, stream)));
    timer->marks[mark].ns = mm_now_ns();
    return MM_OK;
}

enum mm_status mm_timer_await(const struct mm_timer *timer, int mark)
{
    (void)mark;
    ON_GPU(uses_events(timer), return MM_CUDA(cudaEventSynchronize(timer->marks[mark].event)));
    return MM_OK;
}

#if MM_WITH_CUDA

static enum mm_status us_between_events(cudaEvent_t from, cudaEvent_t to, double *us)
{
    float ms;
    MM_TRY_CUDA(cudaEventElapsedTime(&ms, from, to));
    *us = ms * 1e3;
    return MM_OK;
}

static enum mm_status capture(struct mm_replay *replay)
{
    cudaGraph_t graph = NULL;
    MM_TRY_CUDA(cudaStreamBeginCapture(replay->stream, cudaStreamCaptureModeThreadLocal));
    enum mm_status status = replay->enqueue(replay->argument);
    const cudaError_t ended = cudaStreamEndCapture(replay->stream, &graph);
    if (status == MM_OK)
        status = mm_cuda_status(ended, "cudaStreamEndCapture");
    if (status == MM_OK)
        status = MM_CUDA(cudaGraphInstantiate((cudaGraphExec_t *)&replay->graph, graph, 0));
    if (graph)
        (void)cudaGraphDestroy(graph);
    MM_TRY(status);
    /* Or the first launch would upload it, while other ranks already spin. */
    MM_TRY_CUDA(cudaGraphUpload(replay->graph, replay->stream));
    return MM_CUDA(cudaStreamSynchronize(replay->stream));
}

#endif

enum mm_status mm_timer_elapsed_us(const struct mm_timer *timer, int from, int to, double *us)
{
    const union mm_mark *marks = timer->marks;
    ON_GPU(uses_events(timer), return us_between_events(marks[from].event, marks[to].event, us));
    *us = (double)(marks[to].ns - marks[from].ns) / 1e3;
    return MM_OK;
}

enum mm_status mm_replay_capture(struct mm_device device, struct mm_replay *replay)
{
    replay->graph = NULL;
    ON_GPU(device.kind == MM_DEVICE_CUDA, return capture(replay));
    return MM_OK;
}

void mm_replay_release(struct mm_replay *replay)
{
    ON_GPU(replay->graph, (void)cudaGraphExecDestroy(replay->graph));
    replay->graph = NULL;
}

enum mm_status mm_replay_run(const struct mm_replay *replay)
{
    ON_GPU(replay->graph, return MM_CUDA(cudaGraphLaunch(replay->graph, replay->stream)));
    return replay->enqueue(replay->argument);
}
