#include "tests/support/ranks.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct rank {
    struct mm_group group;
    struct rank *all;
    pthread_barrier_t *barrier;
    pthread_t thread;
    const char *offered;
    test_rank_body body;
    void *argument;
    enum mm_status status;
    char message[MM_MESSAGE_BYTES];
};

static int all_gather(void *context, const void *mine, void *all, size_t bytes)
{
    struct rank *self = context;
    self->offered = mine;
    pthread_barrier_wait(self->barrier);
    for (int rank = 0; rank < self->group.size; rank++)
        memcpy((char *)all + rank * bytes, self->all[rank].offered, bytes);
    pthread_barrier_wait(self->barrier);
    return 0;
}

static int all_to_all(void *context, const void *send, const uint64_t *send_bytes, void *receive,
                      const uint64_t *receive_bytes, uint64_t stride)
{
    (void)send_bytes;
    struct rank *self = context;
    self->offered = send;
    pthread_barrier_wait(self->barrier);
    for (int rank = 0; rank < self->group.size; rank++)
        memcpy((char *)receive + rank * stride, self->all[rank].offered + self->group.rank * stride,
               receive_bytes[rank]);
    pthread_barrier_wait(self->barrier);
    return 0;
}

static void *run_rank(void *context)
{
    struct rank *self = context;
    self->status = self->body(&self->group, self->argument);
    snprintf(self->message, sizeof self->message, "%s", mm_error_message());
    return NULL;
}

enum mm_status test_run_ranks(int ranks, test_rank_body body, void *argument)
{
    struct rank *all = calloc((size_t)ranks, sizeof *all);
    pthread_barrier_t barrier;
    if (!all || pthread_barrier_init(&barrier, NULL, (unsigned)ranks) != 0)
        abort();
    for (int rank = 0; rank < ranks; rank++)
        all[rank] = (struct rank){.group = {rank, ranks, &all[rank], all_gather, all_to_all, false},
                                  .all = all,
                                  .barrier = &barrier,
                                  .body = body,
                                  .argument = argument};
    for (int rank = 0; rank < ranks; rank++)
        if (pthread_create(&all[rank].thread, NULL, run_rank, &all[rank]) != 0)
            abort();

    enum mm_status status = MM_OK;
    for (int rank = 0; rank < ranks; rank++) {
        pthread_join(all[rank].thread, NULL);
        if (status == MM_OK && all[rank].status != MM_OK)
            status = mm_fail(all[rank].status, "%s", all[rank].message);
    }
    pthread_barrier_destroy(&barrier);
    free(all);
    return status;
}

struct mm_device test_device(int argc, char **argv)
{
    setenv("NCCL_IB_HCA", "=none", 1); /* so that auto is the software NIC on any host */
    if (argc < 2 || strcmp(argv[1], "cuda") != 0)
        return (struct mm_device){MM_DEVICE_CPU, 0};
    int gpus;
    setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 1);
    if (mm_gpu_count(&gpus) != MM_OK) {
        printf("skipped: %s\n", mm_error_message());
        exit(77);
    }
    return (struct mm_device){MM_DEVICE_CUDA, 0};
}
