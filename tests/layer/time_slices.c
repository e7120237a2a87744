/*
 * Processes that take turns on one GPU, each with ranks that wait long for a late one. If all
 * waiting warps read host memory, the late rank's kernels cannot start within a time slice.
 */
#include "base/watch.h"
#include "tests/layer/cases.h"

#include <sys/wait.h>
#include <unistd.h>

enum { OTHER_PROCESSES = 3, RANKS = 4 };

static struct mm_device device;

static enum mm_status take_turns_to_be_late(struct rig_rank *rank)
{
    const int calls = device.kind == MM_DEVICE_CUDA ? 8 * RANKS : RANKS;
    MM_TRY(mm_group_agree(rank->group, rig_upload(rank)));
    for (int call = 0; call < calls; call++) {
        if (call % RANKS == rank->group->rank)
            mm_sleep_ns(4ULL * MM_PATIENT_TICKS << MM_TICK_SHIFT);
        const int queued = minimoe_forward(rank->layer, rank->weights, rank->tokens,
                                           MINIMOE_ROUTE_GIVEN, rank->stream);
        MM_TRY(mm_group_agree(rank->group, rig_wait(rank, (enum mm_status)queued)));
    }
    return rig_download(rank);
}

static void every_warp_of_the_split_kernels_outwaits_a_late_rank(void **unused)
{
    (void)unused;
    struct rig rig = rig_default(device, RANKS, 16);
    rig.config.transport = "proxy";
    rig.config.kernel = MINIMOE_KERNEL_SPLIT;
    rig.body = take_turns_to_be_late;
    rig_fill(&rig);
    expect_right(&rig);
    rig_free(&rig);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_warp_of_the_split_kernels_outwaits_a_late_rank),
    };
    /* Before the first use of CUDA, which a child could not share. */
    pid_t child = 1;
    for (int other = 0; other < OTHER_PROCESSES && child > 0; other++)
        child = fork();
    device = test_device(argc, argv);
    int failed = child < 0 || cmocka_run_group_tests(tests, NULL, NULL) != 0;
    for (int status; wait(&status) > 0;)
        failed |= status != 0;
    return failed;
}
