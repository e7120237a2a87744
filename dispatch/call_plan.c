#include "dispatch/call_plan.h"

enum {
    BAND_BLOCKS =
        8, /* of bfloat16: a band's rows should stay in L2 while its weights stream past */
    LED_WIDTH = 512,
    LAST_ROWS_A_BLOCK = 32,
    LAST_RUNS_IN_ONE = 4,
    LONG_SUM_BYTES = 32 << 20,
    SUMMED_TASK_BYTES = 64 << 10,
    SUMMED_TASKS_A_BLOCK = 16,
    MOST_RETURN_SHARES = 8, /* the workers of every share read the same rows' entries */
};

uint32_t mm_rows_in_task(uint32_t task_bytes, uint32_t row_bytes)
{
    uint32_t rows = 1;
    while (rows < MM_CHUNK_TOKENS && 2 * rows * row_bytes <= task_bytes)
        rows *= 2;
    return rows;
}

uint32_t mm_call_waves(const struct mm_work *work)
{
    return MM_CEIL_DIV(MM_MAX(work->args.tokens, 1), work->buffers.wave_chunks * MM_CHUNK_TOKENS);
}

/* Under even routing. */
static uint64_t expert_rows_in_wave(const struct mm_work *work)
{
    const struct mm_layer_shape *shape = &work->shape;
    return (uint64_t)work->args.tokens * shape->ranks * shape->top_k / shape->all_slots /
           mm_call_waves(work);
}

static uint64_t result_bytes(const struct mm_work *work)
{
    return (uint64_t)work->args.tokens * work->shape.top_k * work->shape.row_bytes;
}

/* A call ends with the sums of one task in turn, so few rows are shared out finely. */
static uint32_t summed_rows(const struct mm_work *work, uint32_t blocks)
{
    const uint64_t task_bytes = result_bytes(work) / blocks / SUMMED_TASKS_A_BLOCK;
    return mm_rows_in_task((uint32_t)MM_MIN(task_bytes, SUMMED_TASK_BYTES), work->shape.row_bytes);
}

/*
 * One warp of an SM copies tokens about as fast as the SM multiplies them by experts that are
 * 2 x LED_WIDTH wide. So the math warps copy the first passes before any job, and more of them
 * for narrower experts. A NIC needs no such help.
 */
static uint32_t leading_passes(const struct mm_layer_shape *shape)
{
    if (shape->passes <= 1 || shape->issues)
        return 0;
    return MM_MIN(MM_CEIL_DIV(shape->passes * LED_WIDTH, shape->routed.intermediate),
                  shape->passes);
}

/* The leading passes go as one, unless blocks of their own send all while the GEMMs start. */
static uint32_t merged_passes(const struct mm_layer_shape *shape, uint32_t leading)
{
    return shape->comm_blocks ? 1 : MM_MAX(leading, 1);
}

/*
 * Up jobs of a round. Counting its down jobs, even the shortest gives every claimant one. Short
 * rounds let results leave or be summed early, and long ones spare the down jobs a wait.
 */
static uint32_t round_jobs(const struct mm_work *work, const struct mm_call_plan *plan,
                           uint32_t claimants)
{
    if (work->shape.ranks > 1)
        return MM_CEIL_DIV(3 * claimants, 4);
    const bool sums_meanwhile =
        work->shape.sums_early && (work->shape.shared.intermediate == 0 || plan->shared_goes_first);
    return sums_meanwhile && result_bytes(work) >= LONG_SUM_BYTES ? claimants : 3 * claimants;
}

static void share_jobs(const struct mm_work *work, struct mm_call_plan *plan)
{
    const struct mm_layer_shape *shape = &work->shape;
    const uint32_t claimants = (plan->blocks - shape->comm_blocks) / plan->job_blocks;
    const uint32_t band_tiles =
        BAND_BLOCKS * 16 / mm_formats[shape->formats.multiply].value_bits / plan->job_blocks;
    plan->tile_rows = shape->block_rows * plan->job_blocks;
    /* With fewer up jobs, some claimants would begin by waiting for them. */
    const uint64_t shared_up_jobs =
        (uint64_t)MM_CEIL_DIV(work->args.tokens, plan->tile_rows) * shape->shared.columns[MM_UP];
    plan->shared_goes_first = shape->sums_early && shared_up_jobs >= claimants;
    /* A band longer than a round would wait for later jobs. */
    plan->round_tiles =
        MM_MAX(band_tiles / (shape->ranks > 1 ? 2 : 1),
               MM_CEIL_DIV(round_jobs(work, plan, claimants), shape->routed.columns[MM_UP]));
    plan->band_tiles = MM_MIN(band_tiles, plan->round_tiles);
}

struct mm_call_plan mm_plan_call(const struct mm_work *work, uint32_t blocks,
                                 struct mm_pairing pairing)
{
    const struct mm_layer_shape *shape = &work->shape;
    const bool sums = mm_call_tokens(work) >= shape->sums_from_tokens;
    const bool in_passes = work->args.tokens >= shape->passes_from_tokens;
    const uint32_t leading = in_passes ? leading_passes(shape) : 0;
    const bool pairs = pairing.blocks && expert_rows_in_wave(work) > pairing.from_rows;
    /* Sends to different peers then go side by side, and each carries more rows. */
    const uint32_t shares = MM_MIN(MM_MAX(shape->ranks - 1, 1), MOST_RETURN_SHARES);
    const uint32_t share_rows = sums ? summed_rows(work, blocks) : shape->issued_rows;
    struct mm_call_plan plan = {
        .sums_results = sums,
        .merged_passes = in_passes ? merged_passes(shape, leading) : shape->passes,
        .leading_passes = leading,
        .node_ranks = sums ? shape->node_ranks : 0,
        .blocks = pairs ? pairing.blocks : blocks,
        .job_blocks = pairs ? 2 : 1,
        .return_rows = MM_MIN(share_rows * shares, MM_CHUNK_TOKENS),
        .return_shares = shares,
    };
    /* Short runs end the call sooner, but through a NIC their extra sends cost as much. */
    plan.last_rows = sums && !shape->issues ? LAST_ROWS_A_BLOCK * plan.blocks : 0;
    plan.last_return_rows = MM_CEIL_DIV(plan.return_rows, plan.last_rows ? LAST_RUNS_IN_ONE : 1);
    share_jobs(work, &plan);
    return plan;
}
