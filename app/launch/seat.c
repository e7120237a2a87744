#include "app/launch/seat.h"

#include "app/launch/host.h"

#include <string.h>
#include <unistd.h>

#define GIB 1073741824.0

static bool share_host(const struct mm_seat *a, const struct mm_seat *b)
{
    return strcmp(a->host, b->host) == 0;
}

static enum mm_status take_gpu(const struct mm_seat *seats, int rank, struct mm_seat *seat)
{
    int gpus, earlier = 0;
    MM_TRY(mm_gpu_count(&gpus));
    for (int other = 0; other < rank; other++)
        earlier += share_host(&seats[other], seat);
    seat->device.ordinal = earlier % gpus;
    return mm_gpu_describe(seat->device.ordinal, &seat->gpu);
}

enum mm_status mm_seat_take(const struct mm_group *group, enum mm_device_kind kind,
                            struct mm_seat *seats, mm_stream *stream)
{
    struct mm_seat seat = {
        .pid = getpid(), .host_free_bytes = mm_host_available_bytes(), .device = {kind, 0}};
    gethostname(seat.host, sizeof seat.host - 1);
    seat.cpu_count = mm_host_cpus(seat.cpus, sizeof seat.cpus);
    if (kind == MM_DEVICE_CUDA) {
        MM_TRY(mm_group_gather(group, &seat, seats, sizeof seat));
        MM_TRY(take_gpu(seats, group->rank, &seat));
    }
    MM_TRY(mm_device_use(seat.device));
    /* These are the first streams, so each gets a hardware queue to itself. */
    MM_TRY(mm_stream_create(seat.device, stream));
    return mm_group_gather(group, &seat, seats, sizeof seat);
}

static enum mm_status check_fit(const struct mm_seat *seat, int rank, const char *kind,
                                double needed, uint64_t available)
{
    if (needed <= (double)available)
        return MM_OK;
    return mm_fail(MM_UNAVAILABLE,
                   "rank %d and those beside it on %s need %.2f GiB of %s, and %.2f GiB is "
                   "available; use fewer tokens, a smaller model or more hardware",
                   rank, seat->host, needed / GIB, kind, (double)available / GIB);
}

enum mm_status mm_seat_check_memory(const struct mm_group *group, const struct mm_seat *seats,
                                    struct mm_memory_need need)
{
    struct mm_memory_need needs[group->size];
    MM_TRY(mm_group_gather(group, &need, needs, sizeof need));

    const struct mm_seat *seat = &seats[group->rank];
    double on_host = 0, on_gpu = 0;
    for (int rank = 0; rank < group->size; rank++) {
        if (!share_host(&seats[rank], seat))
            continue;
        on_host += (double)needs[rank].host_bytes;
        if (seat->device.kind == MM_DEVICE_CPU)
            on_host += (double)needs[rank].device_bytes;
        else if (memcmp(seats[rank].gpu.uuid, seat->gpu.uuid, sizeof seat->gpu.uuid) == 0)
            on_gpu += (double)needs[rank].device_bytes;
    }
    enum mm_status status =
        check_fit(seat, group->rank, "GPU memory", on_gpu, seat->gpu.free_bytes);
    if (status == MM_OK)
        status = check_fit(seat, group->rank, "memory", on_host, seat->host_free_bytes);
    return mm_group_agree(group, status);
}
