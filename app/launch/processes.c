#include "app/launch/processes.h"

#include <mpi.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifdef OPEN_MPI
#include <mpi-ext.h>
#endif

enum { TAG_TRANSFER, TAG_NOTICE };
enum { LARGEST_MESSAGE = 1 << 30 }; /* MPI counts in ints */

static struct mm_processes processes = {.count = 1};
static pthread_mutex_t mpi_lock = PTHREAD_MUTEX_INITIALIZER;

#define SERIALIZED(call)                 \
    do {                                 \
        pthread_mutex_lock(&mpi_lock);   \
        call;                            \
        pthread_mutex_unlock(&mpi_lock); \
    } while (0)

static int number_in(const char *variable)
{
    const char *text = getenv(variable);
    return text ? (int)strtol(text, NULL, 10) : 0;
}

static void detect_launcher(void)
{
    static const char *const sizes[] = {"OMPI_COMM_WORLD_SIZE", "MV2_COMM_WORLD_SIZE", "PMI_SIZE"};
    for (size_t i = 0; i < MM_LENGTH(sizes) && !processes.launcher_count; i++)
        processes.launcher_count = number_in(sizes[i]);
    /* A Slurm step of one task may be just an interactive shell. */
    if (!processes.launcher_count && number_in("SLURM_STEP_NUM_TASKS") > 1)
        processes.launcher_count = number_in("SLURM_STEP_NUM_TASKS");
    processes.launched = processes.launcher_count > 0 || getenv("PMIX_RANK") || getenv("PMI_RANK");
}

static bool takes_gpu_memory(void)
{
#ifdef MPIX_CUDA_AWARE_SUPPORT
    return MPIX_Query_cuda_support();
#else
    return number_in("MPICH_GPU_SUPPORT_ENABLED") || number_in("MV2_USE_CUDA");
#endif
}

enum mm_status mm_processes_join(void)
{
    char library[MPI_MAX_LIBRARY_VERSION_STRING];
    int length, level;
    MPI_Get_library_version(library, &length);
    snprintf(processes.library, sizeof processes.library, "%.*s", (int)strcspn(library, ",\n"),
             library);
    detect_launcher();
    if (!processes.launched)
        return MM_OK;

    MPI_Init_thread(NULL, NULL, MPI_THREAD_SERIALIZED, &level);
    MPI_Comm_rank(MPI_COMM_WORLD, &processes.index);
    MPI_Comm_size(MPI_COMM_WORLD, &processes.count);
    processes.takes_gpu_memory = takes_gpu_memory();
    if (level < MPI_THREAD_SERIALIZED)
        return mm_fail(MM_UNAVAILABLE, "%s does not allow threads; build with an MPI that does",
                       processes.library);
    return MM_OK;
}

void mm_processes_leave(void)
{
    if (processes.launched)
        SERIALIZED(MPI_Finalize());
}

const struct mm_processes *mm_processes(void)
{
    return &processes;
}

void mm_processes_abort(int status)
{
    MPI_Abort(MPI_COMM_WORLD, status);
}

static MPI_Request *next_request(struct mm_transfer *transfer)
{
    if (transfer->count == transfer->capacity) {
        const int capacity = 2 * transfer->capacity + 16;
        void *larger = reallocarray(transfer->requests, (size_t)capacity, sizeof(MPI_Request));
        if (!larger) {
            transfer->out_of_memory = true;
            return NULL;
        }
        transfer->requests = larger;
        transfer->capacity = capacity;
    }
    return (MPI_Request *)transfer->requests + transfer->count++;
}

void mm_transfer_send(struct mm_transfer *transfer, int process, const void *data, uint64_t bytes)
{
    MPI_Request *request;
    for (uint64_t at = 0; at < bytes && (request = next_request(transfer)); at += LARGEST_MESSAGE)
        SERIALIZED(MPI_Isend((const char *)data + at, (int)MM_MIN(bytes - at, LARGEST_MESSAGE),
                             MPI_BYTE, process, TAG_TRANSFER, MPI_COMM_WORLD, request));
}

void mm_transfer_receive(struct mm_transfer *transfer, int process, void *data, uint64_t bytes)
{
    MPI_Request *request;
    for (uint64_t at = 0; at < bytes && (request = next_request(transfer)); at += LARGEST_MESSAGE)
        SERIALIZED(MPI_Irecv((char *)data + at, (int)MM_MIN(bytes - at, LARGEST_MESSAGE), MPI_BYTE,
                             process, TAG_TRANSFER, MPI_COMM_WORLD, request));
}

void mm_transfer_gather(struct mm_transfer *transfer, void *items, size_t item_bytes,
                        const int *firsts, const int *counts)
{
    MPI_Request *request = next_request(transfer);
    if (!request)
        return;
    MPI_Datatype item;
    pthread_mutex_lock(&mpi_lock);
    MPI_Type_contiguous((int)item_bytes, MPI_BYTE, &item);
    MPI_Type_commit(&item);
    MPI_Iallgatherv(MPI_IN_PLACE, 0, item, items, counts, firsts, item, MPI_COMM_WORLD, request);
    MPI_Type_free(&item);
    pthread_mutex_unlock(&mpi_lock);
}

void mm_transfer_all_to_all(struct mm_transfer *transfer, const void *send, const int *send_bytes,
                            void *receive, const int *receive_bytes, const int *places)
{
    MPI_Request *request = next_request(transfer);
    if (request)
        SERIALIZED(MPI_Ialltoallv(send, send_bytes, places, MPI_BYTE, receive, receive_bytes,
                                  places, MPI_BYTE, MPI_COMM_WORLD, request));
}

bool mm_transfer_done(struct mm_transfer *transfer)
{
    int done = 1;
    if (transfer->count > 0)
        SERIALIZED(MPI_Testall(transfer->count, transfer->requests, &done, MPI_STATUSES_IGNORE));
    if (done)
        transfer->count = 0;
    return done;
}

void mm_transfer_free(struct mm_transfer *transfer)
{
    free(transfer->requests);
    *transfer = (struct mm_transfer){0};
}

void mm_notice_send(int process, const void *notice, size_t bytes)
{
    MPI_Request request;
    pthread_mutex_lock(&mpi_lock);
    MPI_Isend(notice, (int)bytes, MPI_BYTE, process, TAG_NOTICE, MPI_COMM_WORLD, &request);
    MPI_Request_free(&request);
    pthread_mutex_unlock(&mpi_lock);
}

bool mm_notice_receive(void *notice, size_t most_bytes)
{
    int arrived = 0;
    MPI_Message message;
    if (processes.count == 1)
        return false;
    pthread_mutex_lock(&mpi_lock);
    /* A probe that finds nothing may itself take in what the next one finds. */
    for (int probes = 0; probes < 2 && !arrived; probes++)
        MPI_Improbe(MPI_ANY_SOURCE, TAG_NOTICE, MPI_COMM_WORLD, &arrived, &message,
                    MPI_STATUS_IGNORE);
    if (arrived)
        MPI_Mrecv(notice, (int)most_bytes, MPI_BYTE, &message, MPI_STATUS_IGNORE);
    pthread_mutex_unlock(&mpi_lock);
    return arrived;
}
