/*
 * The fused kernel's roles on several CPU threads a rank, with more waves than the pool holds and
 * an unkind NIC. Under ThreadSanitizer this finds races in the code that the GPU runs too.
 */
#include "tests/layer/cases.h"

#include <sched.h>

enum { WAVES = 5, TOKENS = WAVES * 32 };

struct scene {
    const char *transport, *setting;
    int ranks, sms, communication_sms;
    minimoe_kernel kernel;
    minimoe_mode mode;
    minimoe_dtype dtype, dispatch_dtype;
    enum rig_routing routing;
    bool lacks_shared_expert;
};

static struct rig rig_for(const struct scene *scene)
{
    struct rig rig = rig_default((struct mm_device){MM_DEVICE_CPU, 0}, scene->ranks, TOKENS);
    rig.config.hidden = 144; /* two jobs a tile in each projection */
    rig.config.intermediate = scene->lacks_shared_expert ? 528 : 144; /* then not all passes lead */
    rig.config.shared_intermediate = scene->lacks_shared_expert ? 0 : 48;
    rig.config.kernel = scene->kernel;
    rig.config.mode = scene->mode;
    rig.config.dtype = scene->dtype;
    rig.config.dispatch_dtype = scene->dispatch_dtype;
    rig.routing = scene->routing;
    rig.tokens[0] -= scene->ranks > 1 ? 40 : 0; /* so that ranks drift apart */
    return rig;
}

static void gives_the_bits_of_one_thread_and_one_wave(void **state)
{
    const struct scene *scene = *state;
    struct rig many = rig_for(scene), one = many;
    many.config.transport = scene->transport;
    many.config.sms = scene->sms;
    many.config.communication_sms = scene->communication_sms;
    many.config.waves = WAVES;
    if (strcmp(scene->transport, "gda") == 0 || strcmp(scene->transport, "proxy") == 0) {
        many.settings[0] = "chaos=7";
        many.settings[1] = "queue-depth=16";
        many.settings[2] = scene->setting;
    }
    one.config.sms = one.config.waves = one.calls = 1;
    rig_fill(&many);
    rig_fill(&one);
    expect_right(&many);
    expect_ok(rig_run(&one));
    assert_memory_equal(many.output, one.output, many.total * many.config.hidden * sizeof(mm_bf16));
    assert_int_equal(rig_total(&many, "sms"), many.ranks * scene->sms);
    if (scene->kernel == MINIMOE_KERNEL_FUSED)
        assert_int_equal(rig_total(&many, "waves"), many.ranks * WAVES);
    rig_free(&many);
    rig_free(&one);
}

static long long default_threads(int ranks)
{
    struct rig rig = rig_default((struct mm_device){MM_DEVICE_CPU, 0}, ranks, 1);
    rig.calls = 1;
    rig_fill(&rig);
    expect_ok(rig_run(&rig));
    rig_free(&rig);
    return rig_total(&rig, "sms");
}

static void threads_follow_the_cores_that_ranks_may_use(void **unused)
{
    (void)unused;
    cpu_set_t allowed, some;
    assert_int_equal(sched_getaffinity(0, sizeof allowed, &allowed), 0);
    CPU_ZERO(&some);
    for (int cpu = 0; cpu < CPU_SETSIZE && CPU_COUNT(&some) < 3; cpu++) {
        if (!CPU_ISSET(cpu, &allowed))
            continue;
        CPU_SET(cpu, &some);
        assert_int_equal(sched_setaffinity(0, sizeof some, &some), 0);
        assert_int_equal(default_threads(1), CPU_COUNT(&some));
        assert_int_equal(default_threads(2), 2);
    }
    assert_int_equal(sched_setaffinity(0, sizeof allowed, &allowed), 0);
}

#define SCENE(title, ...)                                                       \
    {                                                                           \
        .name = #title, .test_func = gives_the_bits_of_one_thread_and_one_wave, \
        .initial_state = &(struct scene)                                        \
        {                                                                       \
            __VA_ARGS__                                                         \
        }                                                                       \
    }

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCENE(gda_side_by_side, "gda", "channels=2", .ranks = 2, .sms = 5, .communication_sms = 2,
              .mode = MINIMOE_MODE_THROUGHPUT),
        SCENE(gda_in_turn, "gda", .ranks = 3, .sms = 3, .mode = MINIMOE_MODE_LATENCY,
              .dtype = MINIMOE_DTYPE_FP8, .routing = RIG_MESSY),
        SCENE(gda_forwarding, "gda", "ranks-per-node=2", .ranks = 4, .sms = 4,
              .communication_sms = 2, .mode = MINIMOE_MODE_THROUGHPUT,
              .dispatch_dtype = MINIMOE_DTYPE_FP8),
        SCENE(proxy_side_by_side, "proxy", .ranks = 2, .sms = 4, .communication_sms = 2,
              .mode = MINIMOE_MODE_LATENCY, .dispatch_dtype = MINIMOE_DTYPE_FP8),
        SCENE(proxy_in_turn, "proxy", "channels=3", .ranks = 2, .sms = 3,
              .mode = MINIMOE_MODE_THROUGHPUT, .routing = RIG_MESSY),
        SCENE(p2p_one_hot_expert, "p2p", .ranks = 4, .sms = 3, .communication_sms = 1,
              .mode = MINIMOE_MODE_THROUGHPUT, .routing = RIG_ONE_HOT),
        SCENE(p2p_with_leading_passes, "p2p", .ranks = 2, .sms = 5, .communication_sms = 2,
              .mode = MINIMOE_MODE_THROUGHPUT, .lacks_shared_expert = true),
        SCENE(p2p_with_merged_leading_passes, "p2p", .ranks = 2, .sms = 3,
              .mode = MINIMOE_MODE_THROUGHPUT, .lacks_shared_expert = true),
        SCENE(one_rank, "p2p", .ranks = 1, .sms = 4, .communication_sms = 1,
              .mode = MINIMOE_MODE_LATENCY),
        SCENE(one_rank_whose_shared_expert_goes_first, "p2p", .ranks = 1, .sms = 4,
              .communication_sms = 2, .routing = RIG_MESSY),
        SCENE(one_rank_with_no_shared_expert, "p2p", .ranks = 1, .sms = 4, .communication_sms = 2,
              .routing = RIG_MESSY, .lacks_shared_expert = true),
        SCENE(gda_split, "gda", .ranks = 2, .sms = 3, .kernel = MINIMOE_KERNEL_SPLIT,
              .mode = MINIMOE_MODE_THROUGHPUT),
        SCENE(mpi_split, "mpi", .ranks = 2, .sms = 3, .kernel = MINIMOE_KERNEL_SPLIT,
              .mode = MINIMOE_MODE_LATENCY),
        cmocka_unit_test(threads_follow_the_cores_that_ranks_may_use),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
