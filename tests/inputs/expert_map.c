#include "app/inputs/expert_map.h"
#include "base/hash.h"
#include "tests/inputs/fixtures.h"

TEST(plain_policies_give_the_first_ranks_the_remainder)
{
    const int32_t first[] = {0, 2, 4, 5}, slots[2][5] = {{0, 1, 2, 3, 4}, {0, 3, 1, 4, 2}};
    for (enum mm_map_policy policy = MM_MAP_CONTIGUOUS; policy <= MM_MAP_ROUND_ROBIN; policy++) {
        struct mm_expert_map map;
        assert_ok(mm_expert_map_create(policy, 5, 3, NULL, 0, &map));
        assert_memory_equal(map.rank_first_slot, first, sizeof first);
        assert_memory_equal(map.slot_expert, slots[policy], sizeof slots[0]);
        mm_expert_map_destroy(&map);
    }
}

TEST(balanced_maps_hold_every_expert_and_none_twice_on_a_rank)
{
    for (uint64_t seed = 0; seed < 500; seed++) {
        const int experts = 1 + (int)(mm_hash(seed, 0) % 40),
                  ranks = 1 + (int)(mm_hash(seed, 1) % 12);
        const int redundant =
            (int)(mm_hash(seed, 2) % (uint64_t)(experts * (ranks - 1) + 1)) >> seed % 6;
        double load[40];
        int copies[40] = {0};
        for (int expert = 0; expert < experts; expert++)
            load[expert] = pow((double)(mm_hash(seed, 3 + (uint64_t)expert) % 9), 3);
        struct mm_expert_map map;
        assert_ok(mm_expert_map_create(MM_MAP_BALANCED, experts, ranks, load, redundant, &map));
        assert_int_equal(map.rank_first_slot[ranks], experts + redundant);
        for (int rank = 0; rank < ranks; rank++)
            for (int slot = map.rank_first_slot[rank]; slot < map.rank_first_slot[rank + 1];
                 slot++) {
                copies[map.slot_expert[slot]]++;
                if (slot > map.rank_first_slot[rank])
                    assert_true(map.slot_expert[slot] > map.slot_expert[slot - 1]);
            }
        for (int expert = 0; expert < experts; expert++)
            assert_true(copies[expert] > 0);
        mm_expert_map_destroy(&map);
    }
}

static double imbalance(enum mm_map_policy policy, const double *load, int redundant)
{
    struct mm_expert_map map;
    assert_ok(mm_expert_map_create(policy, 4, 2, load, redundant, &map));
    const struct mm_imbalance found = mm_expert_map_imbalance(&map, load);
    mm_expert_map_destroy(&map);
    assert_near(found.by_expert, 2.4, 1e-6);
    return found.by_rank;
}

TEST(balancing_and_copies_even_out_a_load)
{
    const struct mm_model model = small_model(4, 2);
    const int32_t choices[] = {0, 0, 0, 1, 0, 1, 0, 2, 0, -1, 0, 3, -1, -1};
    double load[4] = {0};
    mm_load_add(&model, MM_LENGTH(choices) / 2, choices, load);
    assert_near(imbalance(MM_MAP_CONTIGUOUS, load, 0), 1.6, 1e-6);
    assert_near(imbalance(MM_MAP_BALANCED, load, 0), 1.4, 1e-6);
    assert_near(imbalance(MM_MAP_BALANCED, load, 2), 1, 1e-6);
}

TEST(impossible_requests_are_refused)
{
    const double load[4] = {0};
    struct mm_expert_map map;
    enum mm_map_policy policy;
    assert_refused(mm_expert_map_create(MM_MAP_BALANCED, 4, 2, load, 5, &map), "use 0 to 4");
    assert_refused(mm_expert_map_create(MM_MAP_CONTIGUOUS, 4, 2, load, 1, &map), "use balanced");
    assert_refused(mm_map_policy_parse("best", &policy), "round-robin");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(plain_policies_give_the_first_ranks_the_remainder),
        cmocka_unit_test(balanced_maps_hold_every_expert_and_none_twice_on_a_rank),
        cmocka_unit_test(balancing_and_copies_even_out_a_load),
        cmocka_unit_test(impossible_requests_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
