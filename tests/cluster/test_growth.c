/* A rank's set-up takes the same collectives at any size, and memory in step with the ranks. */
#include "layer/minimoe.h"
#include "tests/support/ranks.h"
#include "tests/transport/expect.h"

struct cost {
    const char *transport;
    const struct mm_group *group;
    uint64_t gathers, offered_bytes, buffer_bytes;
};

static int counting_gather(void *context, const void *mine, void *all, size_t bytes)
{
    struct cost *cost = context;
    cost->gathers++;
    cost->offered_bytes += bytes;
    return cost->group->all_gather(cost->group->context, mine, all, bytes);
}

static enum mm_status set_up(const struct mm_group *group, void *of_rank_0)
{
    struct cost cost = {.transport = ((struct cost *)of_rank_0)->transport, .group = group};
    const minimoe_group counting = {
        sizeof counting, group->rank, group->size, &cost, counting_gather, group->all_to_all, 0};
    const minimoe_config config = {.size = sizeof config,
                                   .hidden = 64,
                                   .intermediate = 32,
                                   .experts = 2 * group->size,
                                   .top_k = 2,
                                   .max_tokens = 8,
                                   .kernel = MINIMOE_KERNEL_SPLIT,
                                   .transport = cost.transport,
                                   .transport_settings =
                                       (const char *const[]){"nic=soft", "queue-depth=16", NULL}};
    minimoe_layer *layer;
    uint64_t weight_bytes;
    MM_TRY((enum mm_status)minimoe_memory_needed(&config, group->rank, group->size,
                                                 &cost.buffer_bytes, &weight_bytes));
    MM_TRY((enum mm_status)minimoe_create(&config, &counting, &layer));
    minimoe_destroy(layer);
    if (group->rank == 0)
        *(struct cost *)of_rank_0 = cost;
    return MM_OK;
}

static void costs_grow_no_faster_than_the_ranks(void **state)
{
    struct cost few = {.transport = *state}, many = few;
    expect_status(test_run_ranks(8, set_up, &few), MM_OK, NULL);
    expect_status(test_run_ranks(64, set_up, &many), MM_OK, NULL);
    assert_true(few.gathers > 0);
    assert_int_equal(many.gathers, few.gathers);
    assert_int_equal(many.offered_bytes, few.offered_bytes);
    assert_in_range(many.buffer_bytes, few.buffer_bytes, 8 * few.buffer_bytes);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_prestate(costs_grow_no_faster_than_the_ranks, "gda"),
        cmocka_unit_test_prestate(costs_grow_no_faster_than_the_ranks, "proxy"),
        cmocka_unit_test_prestate(costs_grow_no_faster_than_the_ranks, "p2p"),
        cmocka_unit_test_prestate(costs_grow_no_faster_than_the_ranks, "mpi"),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
