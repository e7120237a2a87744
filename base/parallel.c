#include "base/parallel.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <unistd.h>

enum { MAX_HELPERS = 31 }; /* starting more costs what they would save */

struct loop {
    size_t count;
    size_t grain;
    mm_range_body body;
    void *context;
    atomic_size_t next;
};

static void *take_pieces(void *context)
{
    struct loop *loop = context;
    for (size_t begin; (begin = atomic_fetch_add(&loop->next, loop->grain)) < loop->count;)
        loop->body(loop->context, begin, MM_MIN(begin + loop->grain, loop->count));
    return NULL;
}

static size_t start_helpers(struct loop *loop, pthread_t *helpers)
{
    cpu_set_t cores;
    pthread_attr_t attributes;
    if (loop->count <= loop->grain || sched_getaffinity(getpid(), sizeof cores, &cores) != 0 ||
        pthread_attr_init(&attributes) != 0)
        return 0;
    pthread_attr_setaffinity_np(&attributes, sizeof cores, &cores);
    const size_t threads = MM_MIN((size_t)CPU_COUNT(&cores), MM_CEIL_DIV(loop->count, loop->grain));
    size_t started = 0;
    while (started + 1 < threads && started < MAX_HELPERS &&
           pthread_create(&helpers[started], &attributes, take_pieces, loop) == 0)
        started++;
    pthread_attr_destroy(&attributes);
    return started;
}

void mm_parallel_for(size_t count, size_t grain, mm_range_body body, void *context)
{
    struct loop loop = {count, grain, body, context, 0};
    pthread_t helpers[MAX_HELPERS];
    const size_t started = start_helpers(&loop, helpers);
    take_pieces(&loop);
    for (size_t helper = 0; helper < started; helper++)
        pthread_join(helpers[helper], NULL);
}
