/* Ranks in several processes of one host. Only the children start CUDA. */
#include "tests/support/ranks.h"
#include "tests/transport/expect.h"
#include "tests/transport/rig.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum { PROCESSES = 2, THREADS = 2, RANKS = PROCESSES * THREADS, SKIPPED = 77 };

struct meeting {
    pthread_barrier_t barrier;
    char offers[RANKS][MM_MESSAGE_BYTES];
};

static struct meeting *meeting;
static int process, argument_count;
static char **arguments;

static int all_gather(void *context, const void *mine, void *all, size_t bytes)
{
    memcpy(meeting->offers[*(const int *)context], mine, bytes);
    pthread_barrier_wait(&meeting->barrier);
    for (int rank = 0; rank < RANKS; rank++)
        memcpy((char *)all + rank * bytes, meeting->offers[rank], bytes);
    pthread_barrier_wait(&meeting->barrier);
    return 0;
}

static enum mm_status run_rank(const struct mm_group *threads, void *plan)
{
    int rank = process * THREADS + threads->rank;
    const struct mm_group group = {rank, RANKS, &rank, all_gather, NULL, false};
    return run_plan(&group, plan);
}

static int run_process(const char *transport)
{
    struct plan plan = {
        .transport = transport,
        .device = test_device(argument_count, arguments),
        .timeout_s = 10,
        .launches = 2,
        .traffic = {2, 3, 8, 512, MM_ROUND_UP(sizeof(struct ledger), 256), false, false}};
    const enum mm_status status = test_run_ranks(THREADS, run_rank, &plan);
    if (status != MM_OK)
        fprintf(stderr, "%s\n", mm_error_message());
    return (int)status;
}

static void rows_cross_processes(void **state)
{
    pid_t children[PROCESSES];
    int statuses[PROCESSES];
    fflush(NULL);
    for (process = 0; process < PROCESSES; process++) {
        children[process] = fork();
        assert_true(children[process] >= 0);
        if (children[process] == 0)
            _exit(run_process(*state));
    }
    for (int i = 0; i < PROCESSES; i++)
        assert_int_equal(waitpid(children[i], &statuses[i], 0), children[i]);
    if (WIFEXITED(statuses[0]) && WEXITSTATUS(statuses[0]) == SKIPPED)
        exit(SKIPPED);
    for (int i = 0; i < PROCESSES; i++)
        assert_int_equal(statuses[i], 0);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_prestate(rows_cross_processes, "p2p"),
        cmocka_unit_test_prestate(rows_cross_processes, "gda"),
        cmocka_unit_test_prestate(rows_cross_processes, "proxy"),
    };
    pthread_barrierattr_t shared;
    argument_count = argc;
    arguments = argv;
    meeting =
        mmap(NULL, sizeof *meeting, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (meeting == MAP_FAILED || pthread_barrierattr_init(&shared) != 0 ||
        pthread_barrierattr_setpshared(&shared, PTHREAD_PROCESS_SHARED) != 0 ||
        pthread_barrier_init(&meeting->barrier, &shared, RANKS) != 0)
        return 1;
    return cmocka_run_group_tests(tests, NULL, NULL);
}
