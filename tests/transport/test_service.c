/* Polling threads that are pinned to one core. */
#include "tests/transport/expect.h"
#include "transport/service.h"

#include <stdatomic.h>

struct poller {
    struct mm_service service;
    atomic_bool has_work;
    atomic_long polls;
};

static bool take_work(void *context)
{
    struct poller *poller = context;
    poller->polls++;
    return atomic_exchange(&poller->has_work, false);
}

static void start_pinned(struct poller *poller)
{
    struct mm_core_share share = {.count = 1};
    sched_getaffinity(0, sizeof share.cpus, &share.cpus);
    poller->service =
        (struct mm_service){.step = take_work, .context = poller, .device = MM_DEVICE_CUDA};
    expect_status(mm_service_start(&poller->service), MM_OK, NULL);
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

static void only_the_last_to_have_work_spins(void **unused)
{
    (void)unused;
    static struct poller pollers[2];
    long polls[2];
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
    }
    for (int i = 0; i < 2; i++)
        mm_service_stop(&pollers[i].service);
    if (!share_a_core)
        skip();
    /* One time slice of spinning is tens of thousands of polls, and 2000 naps are 4 s. */
    assert_in_range(MM_MAX(polls[0], polls[1]), 0, 2000);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(only_the_last_to_have_work_spins)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
