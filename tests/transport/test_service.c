/* Which cores the polling threads run on, and how they share one. */
#include "tests/transport/expect.h"
#include "transport/core/service.h"
#include "transport/core/topology.h"

#include <stdatomic.h>
#include <sys/resource.h>

struct poller {
    struct mm_service service;
    atomic_bool has_work;
    atomic_long polls, naps;
    atomic_int cpu, allowed_cpus;
};

static bool take_work(void *context)
{
    struct poller *poller = context;
    struct rusage usage;
    getrusage(RUSAGE_THREAD, &usage);
    poller->naps = usage.ru_nvcsw;
    cpu_set_t allowed;
    sched_getaffinity(0, sizeof allowed, &allowed);
    poller->allowed_cpus = CPU_COUNT(&allowed);
    poller->cpu = sched_getcpu();
    poller->polls++;
    return atomic_exchange(&poller->has_work, false);
}

static void start(struct poller *poller)
{
    poller->service =
        (struct mm_service){.step = take_work, .context = poller, .device = MM_DEVICE_CUDA};
    expect_status(mm_service_start(&poller->service), MM_OK, NULL);
}

static void start_pinned(struct poller *poller)
{
    struct mm_core_share share = {.count = 1};
    sched_getaffinity(0, sizeof share.cpus, &share.cpus);
    start(poller);
    mm_service_pin(&poller->service, share, 0, 1);
}

/* Returns once the poller has come back for more. */
static void give_work(struct poller *poller)
{
    for (poller->has_work = true; poller->has_work;)
        mm_sleep_ns(10000);
    for (const long polls = poller->polls; poller->polls == polls;)
        mm_sleep_ns(10000);
}

/* It tries again, as a poller that a busy machine holds up for long goes cold. */
static bool spins_after_work(struct poller *poller)
{
    for (int attempt = 0; attempt < 20; attempt++) {
        give_work(poller);
        const long polls = poller->polls, naps = poller->naps;
        while (poller->polls - polls < 1000 && poller->naps - naps < 20)
            mm_sleep_ns(10000);
        if (poller->naps - naps < 20)
            return true;
    }
    return false;
}

static void only_the_last_to_have_work_spins(void **unused)
{
    (void)unused;
    static struct poller pollers[2];
    long polls[2];
    int spinners = 0;
    for (int i = 0; i < 2; i++)
        start_pinned(&pollers[i]);
    const bool share_a_core = pollers[0].service.cpu != MM_UNPINNED;
    for (int turn = 0; turn < 2; turn++) {
        struct poller *earlier = &pollers[turn], *later = &pollers[!turn];
        give_work(earlier);
        give_work(later);
        const long before = earlier->polls;
        for (int i = 0; i < 20; i++, mm_sleep_ns(1000000))
            give_work(later);
        polls[turn] = earlier->polls - before;
        spinners += spins_after_work(later);
    }
    for (int i = 0; i < 2; i++)
        mm_service_stop(&pollers[i].service);
    if (!share_a_core)
        skip();
    /* One time slice of spinning is many thousands of polls, and 2000 naps are 4 s. */
    assert_in_range(MM_MAX(polls[0], polls[1]), 0, 2000);
    assert_int_equal(spinners, 2);
}

static void a_rank_keeps_off_the_core_of_a_pinned_service(void **unused)
{
    (void)unused;
    static struct poller poller;
    cpu_set_t all, kept;
    sched_getaffinity(0, sizeof all, &all);
    start_pinned(&poller);
    const cpu_set_t before = mm_services_keep_off();
    sched_getaffinity(0, sizeof kept, &kept);
    sched_setaffinity(0, sizeof all, &all);
    mm_service_stop(&poller.service);

    assert_true(CPU_EQUAL(&before, &all));
    if (poller.service.cpu == MM_UNPINNED)
        skip();
    assert_false(CPU_ISSET(poller.service.cpu, &kept));
    assert_int_equal(mm_cpus_count_cores(&kept), mm_cpus_count_cores(&all) - 1);
}

/* Gives how many of the shuffles left it on another CPU than before. */
static int moves_in(struct poller *poller, int shuffles)
{
    int moves = 0;
    for (int i = 0; i < shuffles; i++) {
        const int cpu = poller->cpu;
        mm_services_shuffle();
        for (const long polls = poller->polls; poller->polls < polls + 2;)
            mm_sleep_ns(10000);
        moves += poller->cpu != cpu;
    }
    return moves;
}

static void a_shuffle_moves_only_the_unpinned(void **unused)
{
    (void)unused;
    enum { SHUFFLES = 200 };
    static struct poller loose, pinned;
    start(&loose);
    give_work(&loose);
    const int allowed = loose.allowed_cpus, moves = moves_in(&loose, SHUFFLES);
    mm_service_stop(&loose.service);
    start_pinned(&pinned);
    give_work(&pinned);
    const int kept = pinned.allowed_cpus;
    moves_in(&pinned, SHUFFLES);
    mm_service_stop(&pinned.service);

    assert_int_equal(loose.allowed_cpus, allowed);
    assert_int_equal(pinned.allowed_cpus, kept);
    if (allowed < 2)
        skip();
    assert_in_range(moves, SHUFFLES / 10, SHUFFLES); /* half of them, or more, on average */
}

static void no_two_ranks_or_threads_get_one_core(void **unused)
{
    (void)unused;
    enum { RANKS = 3, THREADS = 4 };
    int takers[RANKS * THREADS] = {0};
    for (int rank = 0; rank < RANKS; rank++)
        for (int thread = 0; thread < THREADS; thread++) {
            const int core =
                mm_service_core((struct mm_core_share){.index = rank, .count = RANKS}, thread);
            assert_in_range(core, 0, RANKS * (thread + 1) - 1); /* if it is the rank's last */
            assert_int_equal(takers[core]++, 0);
        }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_the_last_to_have_work_spins),
        cmocka_unit_test(a_rank_keeps_off_the_core_of_a_pinned_service),
        cmocka_unit_test(a_shuffle_moves_only_the_unpinned),
        cmocka_unit_test(no_two_ranks_or_threads_get_one_core),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
