#include "app/launch/launch.h"

#include "app/launch/host.h"
#include "app/launch/job.h"
#include "app/launch/together.h"

enum { CHOICE_AUTO, CHOICE_CUDA, CHOICE_CPU };
enum { RANKS_ON_ONE_GPU = 4, RANKS_ON_CPU = 2 };

#define FIELD(name) offsetof(struct mm_launch_options, name)

const struct mm_option mm_launch_options[] = {
    {"ranks", 0, "N", NULL,
     "Ranks in all, spread over the processes (default: one a process under a launcher; else one "
     "a GPU, 4 on a lone GPU, or 2 on the CPU)",
     MM_OPTION_COUNT, FIELD(ranks), .least = 1, .most = MM_MAX_RANKS},
    {"device", 0, "auto|cuda|cpu", "auto", "Where ranks run; auto takes a GPU if there is one",
     MM_OPTION_CHOICE, .offset = FIELD(device_choice)},
    {"timeout", 'T', "SECONDS", "10", "The deadline of each wait", MM_OPTION_REAL, FIELD(timeout_s),
     .least = 0.001, .most = 86400},
    {0},
};

const char *mm_device_name(enum mm_device_kind kind)
{
    return kind == MM_DEVICE_CUDA ? "cuda" : "cpu";
}

static int default_ranks(enum mm_device_kind device, int gpus)
{
    if (mm_processes()->launched)
        return mm_processes()->count;
    if (device == MM_DEVICE_CPU)
        return RANKS_ON_CPU;
    return gpus > 1 ? gpus : RANKS_ON_ONE_GPU;
}

enum mm_status mm_launch_resolve(struct mm_launch_options *launch, bool on_paper)
{
    int gpus = 0;
    if (launch->device_choice != CHOICE_CPU && mm_gpu_count(&gpus) != MM_OK &&
        launch->device_choice == CHOICE_CUDA && !on_paper)
        return MM_UNAVAILABLE;
    launch->device =
        gpus > 0 || launch->device_choice == CHOICE_CUDA ? MM_DEVICE_CUDA : MM_DEVICE_CPU;
    mm_host_widen_default_binding(gpus > 0);
    MM_TRY(mm_require_same("having a GPU", &launch->device, sizeof launch->device));

    const int processes = mm_processes()->count;
    if (launch->ranks == MM_NOT_GIVEN)
        launch->ranks = default_ranks(launch->device, gpus);
    if (launch->ranks < processes || launch->ranks > MM_MAX_RANKS)
        return mm_fail(MM_BAD_INPUT,
                       "%d ranks cannot run in %d processes; each process needs a rank, and the "
                       "most is %d",
                       launch->ranks, processes, MM_MAX_RANKS);
    if (!on_paper && launch->ranks > processes * MM_MOST_RANKS_A_PROCESS)
        return mm_fail(MM_BAD_INPUT,
                       "a process would hold %d ranks and the limit is %d; start more processes "
                       "with mpirun or srun",
                       MM_CEIL_DIV(launch->ranks, processes), MM_MOST_RANKS_A_PROCESS);
    mm_job_set_ranks(launch->ranks, launch->timeout_s);
    return MM_OK;
}
