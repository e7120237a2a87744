/* What is worked out before anything runs: memory, and the order of jobs. */
#include "base/hash.h"
#include "dispatch/call_plan.h"
#include "dispatch/layout.h"
#include "dispatch/schedule.h"
#include "tests/layer/cases.h"

#include <stdlib.h>

static minimoe_config deepseek_v3(int tokens)
{
    return (minimoe_config){.size = sizeof(minimoe_config),
                            .hidden = 7168,
                            .intermediate = 2048,
                            .experts = 256,
                            .top_k = 8,
                            .shared_intermediate = 2048,
                            .max_tokens = tokens,
                            .transport = "gda"};
}

static uint64_t buffer_bytes(minimoe_config config, int ranks)
{
    uint64_t buffers, weights;
    assert_int_equal(minimoe_memory_needed(&config, 0, ranks, &buffers, &weights), MINIMOE_OK);
    return buffers;
}

static void deepseek_v3_decodes_on_64_ranks_in_a_gibibyte(void **unused)
{
    (void)unused;
    for (int variant = 0; variant < 3; variant++) {
        minimoe_config config = deepseek_v3(128);
        config.dispatch_dtype = (minimoe_dtype)(variant > 0);
        config.dtype = (minimoe_dtype)(variant > 1);
        assert_true(buffer_bytes(config, 64) < 1ULL << 30);
    }
}

static void deepseek_v3_prefills_on_up_to_512_ranks_in_4_gibibytes(void **unused)
{
    (void)unused;
    for (int ranks = 2; ranks <= 512; ranks += MM_MAX(ranks / 4, 1))
        for (int variant = 0; variant < 12; variant++) {
            minimoe_config config = deepseek_v3(4096);
            config.dispatch_dtype = (minimoe_dtype)(variant % 3 > 0);
            config.dtype = (minimoe_dtype)(variant % 3 > 1);
            config.transport = (const char *[]){"gda", "proxy", "gda", "mpi"}[variant / 3];
            if (variant >= 6) {
                config.kernel = MINIMOE_KERNEL_SPLIT;
                config.buffer_budget_gib = 3;
            }
            assert_in_range(buffer_bytes(config, ranks), 1, 4ULL << 30);
        }
}

static void memory_grows_with_tokens_and_not_with_experts(void **unused)
{
    (void)unused;
    for (int tokens = 32; tokens <= 4096; tokens *= 2)
        for (int ranks = 1; ranks <= 64; ranks *= 4)
            assert_true(buffer_bytes(deepseek_v3(10 * tokens), ranks) <=
                        11 * buffer_bytes(deepseek_v3(tokens), ranks));
    minimoe_config wider = deepseek_v3(128);
    wider.experts *= 8;
    assert_true(buffer_bytes(wider, 16) < buffer_bytes(deepseek_v3(128), 16) * 102 / 100);
}

static uint32_t draw(uint64_t *state, uint32_t most)
{
    *state = mm_hash(*state, 0);
    return 1 + (uint32_t)(*state % most);
}

enum { MOST_SLOTS = 6, MOST_SLOT_TILES = 30, MOST_TILES = MOST_SLOTS * MOST_SLOT_TILES };

static uint32_t cut_random_tiles(uint64_t *state, const struct mm_work *work)
{
    uint32_t tiles = 0, rows = 0;
    for (uint32_t slot = 0, slots = draw(state, MOST_SLOTS); slot < slots; slot++) {
        const uint32_t slot_rows = draw(state, MOST_SLOT_TILES * work->plan.tile_rows);
        mm_cut_tiles(work, work->buffers.tiles, tiles, slot, rows, slot_rows);
        tiles += MM_CEIL_DIV(slot_rows, work->plan.tile_rows);
        rows += slot_rows;
    }
    uint32_t covered = 0;
    for (uint32_t tile = 0; tile < tiles; covered += work->buffers.tiles[tile++].rows) {
        assert_int_equal(work->buffers.tiles[tile].first_row, covered);
        assert_in_range(work->buffers.tiles[tile].rows, 1, work->plan.tile_rows);
    }
    assert_int_equal(covered, rows);
    return tiles;
}

/* A job that waited for a later one would hang a rank with few blocks. */
static void each_job_comes_once_and_after_those_it_reads(void **unused)
{
    (void)unused;
    for (uint64_t seed = 0; seed < 2000; seed++) {
        uint64_t state = seed;
        struct mm_tile tiles[MOST_TILES];
        struct mm_work work = {.shape = {.ranks = draw(&state, 2),
                                         .top_k = 1,
                                         .all_slots = 1,
                                         .row_bytes = 1U << draw(&state, 30),
                                         .sums_early = true,
                                         .block_rows = 8 * draw(&state, 20),
                                         .row_unit = 8,
                                         .routed.columns = {draw(&state, 31), draw(&state, 31)}},
                               .buffers = {.wave_chunks = 1, .tiles = tiles},
                               .args.tokens = 1};
        const uint32_t claimants = draw(&state, 66);
        const struct mm_pairing pairing = {draw(&state, 2) == 2 ? 2 * claimants : 0, 0};
        work.plan = mm_plan_call(&work, claimants, pairing);
        const uint32_t count = cut_random_tiles(&state, &work),
                       *columns = work.shape.routed.columns;
        for (uint32_t index = 0; index < count * (columns[MM_UP] + columns[MM_DOWN]); index++) {
            struct mm_job job;
            mm_routed_job(&work, 0, count, index, &job);
            assert_true(job.column < columns[job.projection]);
            assert_false(job.done[job.projection] >> job.column & 1);
            if (job.projection == MM_DOWN)
                assert_int_equal(job.done[MM_UP], (1U << columns[MM_UP]) - 1);
            job.done[job.projection] |= 1U << job.column;
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(deepseek_v3_decodes_on_64_ranks_in_a_gibibyte),
        cmocka_unit_test(deepseek_v3_prefills_on_up_to_512_ranks_in_4_gibibytes),
        cmocka_unit_test(memory_grows_with_tokens_and_not_with_experts),
        cmocka_unit_test(each_job_comes_once_and_after_those_it_reads),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
