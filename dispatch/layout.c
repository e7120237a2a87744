#include "dispatch/layout.h"

#include "dispatch/call_plan.h"
#include "dispatch/capacity.h"
#include "dispatch/logits.h"
#include "dispatch/stamps.h"

_Thread_local uint32_t mm_cpu_block;

enum {
    ALIGNMENT = 256,
    /* Rows an expert has in a wave. Each wave reads the weights again, so fewer cost bandwidth. */
    OVERLAPPED_WAVE_ROWS = 512,
    LARGEST_WAVE_ROWS = 2048,
    MOST_OVERLAPPED_WAVES = 8,
    /*
     * Below this many rows an expert, reading the weights outlasts returning each result. It is the
     * same for every transport and link, so that they give the same bits.
     */
    THROUGHPUT_ROWS = 16,
    /* A packet: little where a worker copies it, much where it only issues it. */
    COPIED_TASK_BYTES = 32 << 10,
    ISSUED_TASK_BYTES = 512 << 10,
    PASSES_FROM_BYTES = 1 << 20,
    LEAST_ISSUED_PASS_BYTES = 12 << 10, /* below it, a NIC outruns the warps that issue */
};

#define MOST_ROWS (1ULL << 30) /* rows and jobs are counted in 32 bits */

static uint64_t take(uint64_t *cursor, uint64_t count, uint64_t item_bytes)
{
    const uint64_t start = *cursor;
    *cursor += MM_ROUND_UP(count * item_bytes, ALIGNMENT);
    return start;
}

static uint64_t expected_expert_rows(const struct mm_layout_request *request)
{
    const struct mm_placement *placement = request->placement;
    return (uint64_t)request->max_tokens * placement->ranks * request->model->top_k /
           placement->rank_first_slot[placement->ranks];
}

static uint64_t choose_waves(const struct mm_layout_request *request)
{
    if (!request->fused)
        return 1;
    if (request->waves > 0)
        return (uint64_t)request->waves;
    const uint64_t rows = expected_expert_rows(request);
    const uint64_t to_bound_the_pool = MM_CEIL_DIV(rows, LARGEST_WAVE_ROWS);
    const uint64_t to_overlap = request->placement->ranks > 1
                                    ? MM_MIN(rows / OVERLAPPED_WAVE_ROWS, MOST_OVERLAPPED_WAVES)
                                    : 0;
    return MM_MAX(MM_MAX(to_bound_the_pool, to_overlap), 1);
}

static uint32_t pitch_of(enum mm_format format, int values)
{
    const uint32_t bytes = mm_format_row_bytes(format, (uint32_t)values);
    return mm_is_quantised(format) ? MM_ROUND_UP(bytes, MM_CACHE_LINE_BYTES) : bytes;
}

static struct mm_ffn plan_ffn(const struct mm_layout_request *request, bool shared)
{
    const struct mm_model *model = request->model;
    const struct mm_tiling *tiling = &request->tiling;
    const int intermediate = shared ? model->shared_intermediate : model->intermediate;
    const int up_features = tiling->features[mm_has_gate(model->function) ? MM_UP : MM_DOWN];
    const float limit = shared ? model->shared_swiglu_limit : model->swiglu_limit;
    const bool biased = shared ? model->shared_bias : model->expert_bias;
    const bool weighs_gate = model->weights_on_input && !shared;
    return (struct mm_ffn){
        .intermediate = (uint32_t)intermediate,
        .columns = {MM_CEIL_DIV(intermediate, up_features),
                    intermediate ? MM_CEIL_DIV(model->hidden, tiling->features[MM_DOWN]) : 0},
        .activation_bytes =
            pitch_of(model->formats.multiply, intermediate) * tiling->activation_copies,
        .gating = mm_gating_for(model, limit),
        .adjusts = {model->function != MM_SWIGLU || limit > 0 || biased || weighs_gate, biased},
        .weighs_gate = weighs_gate,
    };
}

static void plan_window(struct mm_work *work, bool has_pool)
{
    const uint64_t manifests = (uint64_t)work->shape.ranks * work->buffers.chunks;
    const uint64_t received_rows = mm_received_rows(work) + work->buffers.parity_rows;
    const uint64_t pool_rows = has_pool ? mm_pool_rows(work) : 0;
    uint64_t end = 0;
    work->buffers.at.manifest_signals = take(&end, 2 * manifests, sizeof(uint64_t));
    work->buffers.at.packet_signals =
        take(&end, received_rows / work->shape.packet_tokens, sizeof(uint64_t));
    work->buffers.at.forwarded_signals =
        take(&end, received_rows / work->shape.packet_tokens, sizeof(uint64_t));
    work->buffers.at.result_signals =
        take(&end, (uint64_t)work->buffers.waves * work->shape.ranks * work->shape.channels,
             sizeof(uint64_t));
    work->buffers.at.manifests_out = take(&end, manifests, work->buffers.manifest_bytes);
    work->buffers.at.manifests_in = take(&end, 2 * manifests, work->buffers.manifest_bytes);
    work->buffers.at.input =
        take(&end, mm_is_quantised(work->shape.formats.tokens) ? work->buffers.token_stride : 0,
             work->shape.row_bytes);
    work->buffers.at.token_rows =
        take(&end, work->buffers.token_stride + received_rows, work->shape.token_pitch);
    work->buffers.at.result_rows =
        take(&end, work->buffers.pool_first_row + pool_rows, work->shape.row_bytes);
    work->buffers.at.end = end;
}

/* Under even routing, the share of all tokens that choose one of a rank's first `slots`. */
static double share_of_tokens(const struct mm_layer_shape *shape, uint32_t slots)
{
    double missed = 1;
    for (uint32_t choice = 0; choice < shape->top_k; choice++)
        missed *= 1 - (double)slots / shape->all_slots;
    return 1 - missed;
}

/* A token goes with its first expert, so passes of equal bytes serve ever more experts. */
static void cut_passes(struct mm_layer_shape *shape, uint32_t most)
{
    const uint32_t slots = MM_MAX(shape->most_slots, 1);
    const double each = share_of_tokens(shape, slots) / most;
    uint32_t end = 0;
    for (uint32_t pass = 0; pass < MM_MAX_PASSES; pass++) {
        shape->passes += end < slots;
        do
            end++;
        while (end < slots &&
               (pass + 1 >= most || share_of_tokens(shape, end) < (pass + 1) * each));
        shape->pass_ends[pass] = MM_MIN(end, slots);
    }
}

/* A pass costs a sender a turn at a queue, and a worker that expands tokens a wait and a fence. */
static uint32_t most_passes(const struct mm_work *work)
{
    const struct mm_layer_shape *shape = &work->shape;
    const double packet_bytes =
        share_of_tokens(shape, shape->most_slots) * shape->packet_tokens * shape->token_bytes;
    const bool is_issue_bound =
        shape->issues && packet_bytes / MM_MAX_PASSES < LEAST_ISSUED_PASS_BYTES;
    return is_issue_bound || mm_expands(work) ? MM_MAX_PASSES / 2 : MM_MAX_PASSES;
}

/*
 * Tokens that go in the order of their first expert let that one start after a fraction of them.
 * That repays the extra signals once a wave takes longer to arrive than to announce.
 */
static void plan_passes(const struct mm_layout_request *request, struct mm_work *work)
{
    struct mm_layer_shape *shape = &work->shape;
    const uint32_t chunks =
        request->waves > 0 ? 1
                           : MM_CEIL_DIV(PASSES_FROM_BYTES, MM_CHUNK_TOKENS * shape->token_bytes);
    /* A later pass's signal would hide the loss of an earlier one. */
    const bool pays =
        request->fused && chunks <= work->buffers.wave_chunks && !request->transport.drops_a_signal;
    cut_passes(shape, pays ? most_passes(work) : 1);
    shape->passes_from_tokens = shape->passes > 1 ? (chunks - 1) * MM_CHUNK_TOKENS + 1 : UINT32_MAX;
}

static uint32_t tokens_that_sum(const struct mm_layout_request *request,
                                const struct mm_layer_shape *shape)
{
    if (request->mode != MM_MODE_AUTO)
        return request->mode == MM_MODE_THROUGHPUT ? 0 : UINT32_MAX;
    return (uint32_t)MM_CEIL_DIV((uint64_t)THROUGHPUT_ROWS * shape->all_slots,
                                 (uint64_t)shape->ranks * shape->top_k);
}

static enum mm_status check_counts(const struct mm_work *work)
{
    const uint64_t rows = (uint64_t)work->shape.ranks * work->buffers.waves *
                          work->buffers.wave_chunks *
                          MM_MAX(work->buffers.manifest_entries, 2 * MM_CHUNK_TOKENS);
    const uint64_t jobs =
        (rows / work->shape.block_rows + (uint64_t)work->buffers.waves * work->shape.experts) *
        (work->shape.routed.columns[MM_UP] + work->shape.routed.columns[MM_DOWN]);
    if (MM_MAX(rows, jobs) > MOST_ROWS)
        return mm_fail(MM_BAD_INPUT,
                       "a rank could receive %llu rows and the limit is %llu; use fewer tokens",
                       (unsigned long long)MM_MAX(rows, jobs), MOST_ROWS);
    return MM_OK;
}

static struct mm_layer_shape shape_for(const struct mm_layout_request *request)
{
    const struct mm_model *model = request->model;
    const struct mm_placement *placement = request->placement;
    const uint32_t row_bytes = (uint32_t)(model->hidden * sizeof(mm_bf16));
    struct mm_layer_shape shape = {
        .rank = (uint32_t)request->rank,
        .ranks = (uint32_t)placement->ranks,
        .channels = (uint32_t)request->transport.channels,
        .hidden = (uint32_t)model->hidden,
        .top_k = (uint32_t)model->top_k,
        .experts = (uint32_t)model->experts,
        .router_width = (uint32_t)mm_router_width(model),
        .slots = (uint32_t)mm_placement_slots(placement, request->rank),
        .most_slots = (uint32_t)placement->most_slots,
        .all_slots = (uint32_t)placement->rank_first_slot[placement->ranks],
        .token_terms =
            (uint32_t)model->top_k + (model->shared_intermediate > 0) + model->output_bias,
        .row_bytes = row_bytes,
        .token_bytes = mm_format_row_bytes(model->formats.tokens, model->hidden),
        .token_pitch = pitch_of(model->formats.tokens, model->hidden),
        .result_bytes = mm_format_row_bytes(model->formats.results, model->hidden),
        .formats = model->formats,
        .has_gate = mm_has_gate(model->function),
        .output_bias = model->output_bias,
        .routed = plan_ffn(request, false),
        .shared = plan_ffn(request, true),
        .block_rows = (uint32_t)request->tiling.rows,
        .row_unit = (uint32_t)request->tiling.row_unit,
    };
    const bool issues = request->transport.transport->has_queues && !request->transport.copies;
    shape.issues = issues;
    shape.sums_early = request->fused && shape.ranks == 1;
    shape.packet_tokens =
        mm_rows_in_task(issues ? ISSUED_TASK_BYTES : COPIED_TASK_BYTES, shape.token_bytes);
    shape.issued_rows = mm_rows_in_task(issues ? ISSUED_TASK_BYTES : COPIED_TASK_BYTES, row_bytes);
    shape.sums_from_tokens = tokens_that_sum(request, &shape);
    return shape;
}

enum mm_status mm_layout_plan(const struct mm_layout_request *request, struct mm_work *work)
{
    const bool batched = request->tiling.batched;
    *work = (struct mm_work){
        .shape = shape_for(request),
        .buffers.slices = 1,
        .args = {.tokens = (uint32_t)request->max_tokens,
                 .packs_rows = batched,
                 .pads_slots = batched},
    };
    mm_size_for_worst_case(work, (uint32_t)MM_MAX(request->max_tokens, 1), choose_waves(request));
    MM_TRY(check_counts(work));
    mm_fit_budget(request, work);
    MM_TRY(check_counts(work)); /* smaller waves have more tiles */
    plan_passes(request, work);
    plan_window(work, work->shape.ranks > 1 || !request->fused);
    work->plan = mm_plan_call(work, 1, (struct mm_pairing){0});
    return MM_OK;
}

void *mm_carve(char *block, uint64_t *cursor, uint64_t count, uint64_t item_bytes)
{
    const uint64_t start = take(cursor, count, item_bytes);
    return block ? block + start : NULL;
}

uint64_t mm_layout_bind(const struct mm_placement *placement, char *block, struct mm_work *work)
{
    const uint64_t tokens = work->buffers.token_stride, waves = work->buffers.waves,
                   ranks = work->shape.ranks;
    const uint64_t call_tokens = tokens * work->buffers.slices;
    const uint64_t expanded_rows = mm_expands(work) ? tokens + mm_received_rows(work) : 0;
    uint64_t end = 0;
#define CARVE(field, count) \
    work->buffers.field = mm_carve(block, &end, count, sizeof *work->buffers.field)
    CARVE(progress, 1);
    CARVE(wave_state, waves);
    CARVE(slot_counts, waves * work->shape.slots * MM_COUNTER_STRIDE);
    CARVE(results_owed, waves * ranks);
    CARVE(shared_tiles, MM_CEIL_DIV(tokens, work->shape.block_rows));
    CARVE(is_expanded, expanded_rows);
    CARVE(traffic, ranks);
    work->buffers.fresh_bytes = end;

    CARVE(sliced_input, work->buffers.slices > 1 ? call_tokens * work->shape.hidden : 0);
    CARVE(output, call_tokens * work->shape.hidden);
    CARVE(topk_experts, call_tokens * work->shape.top_k);
    CARVE(topk_weights, call_tokens * work->shape.top_k);
    CARVE(first_home, work->shape.experts + 1ULL);
    CARVE(homes, placement->rank_first_slot[ranks]);
    CARVE(call, 1);
    CARVE(checksums, ranks);
    CARVE(routes, tokens * work->shape.top_k);
    CARVE(terms, tokens * work->shape.token_terms);
    CARVE(entry_terms, ranks * work->buffers.chunks * work->buffers.manifest_entries);
    CARVE(rows, waves * work->buffers.wave_rows);
    CARVE(tiles, waves * work->buffers.wave_tiles);
    CARVE(slot_first_row, waves * (work->shape.slots + 1));
    CARVE(slot_first_tile, waves * work->shape.slots);
    if (ranks == 1) {
        CARVE(lone_counts, waves * work->shape.slots * MM_COUNTER_STRIDE / 2);
        CARVE(lone_places, tokens * work->shape.top_k);
        CARVE(route_tiles, tokens * work->shape.top_k);
        CARVE(sum_order, tokens);
    }
    CARVE(expanded, expanded_rows * work->shape.row_bytes);
    CARVE(scores, mm_logits_room(tokens, work->shape.router_width));
#undef CARVE
    work->shape.routed.activations =
        mm_carve(block, &end, mm_pool_rows(work), work->shape.routed.activation_bytes);
    work->shape.shared.activations =
        mm_carve(block, &end, tokens, work->shape.shared.activation_bytes);
    return end;
}

void mm_layout_leg_limits(const struct mm_work *work, uint64_t *bytes, uint64_t *messages)
{
    const uint64_t unsummed_chunks =
        MM_CEIL_DIV((uint64_t)MM_MAX(work->shape.sums_from_tokens, 1) - 1, MM_CHUNK_TOKENS);
    const uint64_t rows =
        MM_MAX(MM_MIN(unsummed_chunks, work->buffers.chunks) * work->buffers.manifest_entries,
               work->buffers.token_stride);
    *bytes = MM_MAX(rows * work->shape.result_bytes,
                    (uint64_t)work->buffers.token_stride * work->shape.token_bytes) +
             (uint64_t)work->buffers.chunks * work->buffers.manifest_bytes;
    *messages =
        rows + work->buffers.token_stride + 2ULL * work->buffers.chunks + work->shape.channels;
}
