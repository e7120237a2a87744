/* The GPU's main loops on tiles of every kind, with lone blocks and with pairs. */
#include "tests/layer/cases.h"

static struct mm_device device;

/* Each side of every width at which a tile is cut, shared or multiplied in another way. */
static const int expert_rows[] = {1,   16,  17,  33,  49,  64,  65,  128, 129,
                                  161, 256, 257, 321, 384, 385, 513, 1800};

/*
 * An up job has 10 steps in FP8 and a down job 9, so neither is short, and both end within a group
 * of scales and within a line. Both have an odd number of columns.
 */
static struct rig rig_of(minimoe_dtype dtype, minimoe_main_loop loop, int sms)
{
    int tokens = 0;
    for (size_t expert = 0; expert < MM_LENGTH(expert_rows); expert++)
        tokens += expert_rows[expert];
    struct rig rig = rig_default(device, 1, tokens);
    rig.config.experts = MM_LENGTH(expert_rows);
    rig.config.top_k = 1;
    rig.config.hidden = 1168;
    rig.config.intermediate = 1104;
    rig.config.dtype = dtype;
    rig.config.main_loop = loop;
    rig.config.sms = sms;
    rig.routing = RIG_ONE_HOT;
    rig_fill(&rig);
    for (int expert = 0, token = 0; expert < rig.config.experts; expert++)
        for (int row = 0; row < expert_rows[expert]; row++)
            rig.experts[token++] = expert;
    return rig;
}

static void check_loop(minimoe_dtype dtype, minimoe_main_loop loop)
{
    if (device.kind != MM_DEVICE_CUDA || (dtype == MINIMOE_DTYPE_FP8 && !has_fp8_experts(device)))
        skip();
    struct rig even = rig_of(dtype, loop, 6), odd = rig_of(dtype, loop, 5);
    expect_right(&even);
    expect_ok(rig_run(&odd));
    assert_memory_equal(even.output, odd.output, even.total * even.config.hidden * 2);
    assert_int_equal(rig_total(&even, "paired_blocks"),
                     strstr(even.description[0], "wgmma") != NULL);
    assert_int_equal(rig_total(&odd, "paired_blocks"), 0);
    rig_free(&even);
    rig_free(&odd);
}

static void bf16_is_right_on_any_tile(void **unused)
{
    (void)unused;
    check_loop(MINIMOE_DTYPE_BF16, MINIMOE_MAIN_LOOP_AUTO);
}

static void fp8_is_right_on_any_tile(void **unused)
{
    (void)unused;
    check_loop(MINIMOE_DTYPE_FP8, MINIMOE_MAIN_LOOP_AUTO);
}

static void mma_is_right_on_any_tile(void **unused)
{
    (void)unused;
    check_loop(MINIMOE_DTYPE_BF16, MINIMOE_MAIN_LOOP_MMA);
}

/* It goes first if its up jobs are enough for all SMs: for 6, but not for many. */
static void a_shared_expert_may_go_first_or_last(void **unused)
{
    (void)unused;
    for (int fp8 = 0; fp8 <= has_fp8_experts(device); fp8++) {
        struct rig first = rig_default(device, 1, 900);
        first.config.shared_intermediate = 144;
        first.config.dtype = fp8 ? MINIMOE_DTYPE_FP8 : MINIMOE_DTYPE_BF16;
        struct rig last = first;
        first.config.sms = 6;
        last.config.sms = device.kind == MM_DEVICE_CUDA ? 0 : 32;
        rig_fill(&first);
        rig_fill(&last);
        expect_right(&first);
        expect_ok(rig_run(&last));
        assert_memory_equal(first.output, last.output, first.total * first.config.hidden * 2);
        rig_free(&first);
        rig_free(&last);
    }
}

int main(int argc, char **argv)
{
    device = test_device(argc, argv);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(bf16_is_right_on_any_tile),
        cmocka_unit_test(fp8_is_right_on_any_tile),
        cmocka_unit_test(mma_is_right_on_any_tile),
        cmocka_unit_test(a_shared_expert_may_go_first_or_last),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
