#include "app/run/plan.h"

#include "app/inputs/tokens.h"
#include "app/launch/together.h"
#include "base/parse.h"
#include "transport/transport.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { DEFAULT_TOKENS = 128, DEFAULT_ROUNDS = 10 };

int mm_plan_tokens(const struct mm_run_plan *plan, int size, int rank)
{
    const struct mm_run_options *options = &plan->options;
    return options->rank_tokens.count ? options->rank_tokens.values[rank]
                                      : options->tokens.values[size];
}

uint64_t mm_plan_tokens_before(const struct mm_run_plan *plan, int size, int rank)
{
    uint64_t tokens = 0;
    for (int earlier = 0; earlier < rank; earlier++)
        tokens += (uint64_t)mm_plan_tokens(plan, size, earlier);
    return tokens;
}

uint64_t mm_plan_all_tokens(const struct mm_run_plan *plan, int size)
{
    return mm_plan_tokens_before(plan, size, plan->ranks);
}

static int most_tokens(const struct mm_run_plan *plan, int size)
{
    int most = 0;
    for (int rank = 0; rank < plan->ranks; rank++)
        most = MM_MAX(most, mm_plan_tokens(plan, size, rank));
    return most;
}

minimoe_config mm_plan_config(const struct mm_run_plan *plan, int size,
                              const struct mm_variant *variant, int gpu)
{
    const struct mm_model *model = &plan->source.model;
    const struct mm_run_options *options = &plan->options;
    return (minimoe_config){
        .size = sizeof(minimoe_config),
        .hidden = model->hidden,
        .intermediate = model->intermediate,
        .experts = model->experts,
        .top_k = model->top_k,
        .shared_intermediate = model->shared_intermediate,
        .shared_gate = model->shared_gate,
        .scoring = (minimoe_scoring)model->scoring,
        .normalize = model->normalize,
        .routed_scale = model->routed_scale,
        .groups = model->groups,
        .top_groups = model->top_groups,
        .group_score_experts = model->group_score_experts,
        .rank_first_slot = plan->map.rank_first_slot,
        .slot_expert = plan->map.slot_expert,
        .max_tokens = most_tokens(plan, size),
        .device = (minimoe_device)options->launch.device,
        .gpu = gpu,
        .sms = options->sms,
        .kernel = variant->kernel,
        .mode = (minimoe_mode)options->mode,
        .timeout_s = options->launch.timeout_s,
        .transport = variant->transport,
        .transport_settings = variant->settings,
        .main_loop = (minimoe_main_loop)options->main_loop,
        .waves = options->waves,
        .communication_sms = options->communication_sms,
        .dtype = model->fp8_experts ? MINIMOE_DTYPE_FP8 : MINIMOE_DTYPE_BF16,
        .dispatch_dtype = model->fp8_tokens ? MINIMOE_DTYPE_FP8 : MINIMOE_DTYPE_BF16,
    };
}

minimoe_config mm_plan_legs_config(const struct mm_run_plan *plan, int size,
                                   const struct mm_variant *variant, int gpu)
{
    minimoe_config config = mm_plan_config(plan, size, variant, gpu);
    config.kernel = MINIMOE_KERNEL_SPLIT;
    config.dtype = MINIMOE_DTYPE_BF16;
    config.intermediate = MM_SIZE_UNIT;
    config.shared_intermediate = config.waves = config.communication_sms = 0;
    return config;
}

int mm_plan_open_layers(const struct mm_run_plan *plan)
{
    return plan->options.rounds > 1 ? plan->variant_count : 1;
}

static void default_to(int *count, int value)
{
    if (*count == MM_NOT_GIVEN)
        *count = value;
}

static enum mm_status resolve_ranks(struct mm_run_plan *plan)
{
    struct mm_run_options *options = &plan->options;
    const int listed = options->rank_tokens.count;
    if (listed)
        default_to(&options->launch.ranks, listed);
    if (listed && listed != options->launch.ranks)
        return mm_fail(MM_BAD_INPUT, "--rank-tokens has %d counts for %d ranks; give one a rank",
                       listed, options->launch.ranks);
    MM_TRY(mm_launch_resolve(&options->launch, options->dry_run));
    plan->ranks = options->launch.ranks;
    if (options->delay_rank >= plan->ranks)
        return mm_fail(MM_BAD_INPUT, "--delay-rank is %d and there are %d ranks; give 0 to %d",
                       options->delay_rank, plan->ranks, plan->ranks - 1);

    const bool on_gpu = options->launch.device == MM_DEVICE_CUDA;
    default_to(&options->iters, on_gpu ? 50 : 5);
    default_to(&options->warmup, on_gpu ? 10 : 1);
    return MM_OK;
}

/* Returns whether that changed it. */
static bool override(int *size, int given)
{
    const bool changes = given != MM_NOT_GIVEN && given != *size;
    if (changes)
        *size = given;
    return changes;
}

enum mm_status mm_plan_resolve_model(struct mm_run_plan *plan)
{
    const struct mm_run_options *options = &plan->options;
    struct mm_model_source *source = &plan->source;
    struct mm_model *model = &source->model;
    /* Both default models have a softmax router and no shared expert. */
    const char *fallback =
        options->launch.device == MM_DEVICE_CUDA ? MM_DEFAULT_GPU_MODEL : MM_DEFAULT_CPU_MODEL;
    const int layer = options->layer == MM_NOT_GIVEN ? MM_FIRST_MOE_LAYER : options->layer;
    MM_TRY(mm_model_source_load(options->model ? options->model : fallback, layer, source));

    bool changed = override(&model->hidden, options->hidden);
    changed |= override(&model->intermediate, options->intermediate);
    changed |= override(&model->experts, options->experts);
    changed |= override(&model->top_k, options->top_k);
    changed |= override(&model->shared_intermediate, options->shared_intermediate);
    model->shared_gate &= model->shared_intermediate > 0;
    model->fp8_experts = options->dtype == MINIMOE_DTYPE_FP8;
    model->fp8_tokens = model->fp8_experts || options->dispatch_dtype == MINIMOE_DTYPE_FP8;
    if (changed) {
        const size_t kept = options->model ? strnlen(source->name, sizeof source->name / 2) : 0;
        snprintf(source->name + kept, sizeof source->name - kept, "%s",
                 kept ? " (resized)" : "custom");
    }
    MM_TRY(mm_model_validate(model));
    MM_TRY(mm_require_same("the model's shape", model, offsetof(struct mm_model, normalize)));

    if (!options->dry_run)
        MM_TRY(mm_weight_source_open(source, options->seed, &plan->weights));
    return mm_routing_open(options->routing, model, layer, options->seed, &plan->routing);
}

/* The tokens that --input or a routing file brings, or 0. */
static enum mm_status read_token_files(struct mm_run_plan *plan, uint64_t *total)
{
    const struct mm_run_options *options = &plan->options;
    const uint64_t routed = *total = mm_routing_tokens(plan->routing);
    if (!options->input)
        return MM_OK;
    MM_TRY(mm_tokens_read(options->input, plan->source.model.hidden, &plan->input, total));
    if (routed && routed != *total)
        return mm_fail(MM_BAD_INPUT,
                       "'%s' has %" PRIu64 " tokens but '%s' routes %" PRIu64
                       "; give files of the same tokens",
                       options->input, *total, options->routing, routed);
    return MM_OK;
}

static enum mm_status split_evenly(struct mm_run_plan *plan, uint64_t total, const char *file)
{
    struct mm_counts *counts = &plan->options.rank_tokens;
    const uint64_t ranks = (uint64_t)plan->ranks;
    if (MM_CEIL_DIV(total, ranks) > MM_MAX_RANK_TOKENS)
        return mm_fail(MM_BAD_INPUT,
                       "'%s' gives a rank %" PRIu64 " tokens and the limit is %d; use more ranks",
                       file, MM_CEIL_DIV(total, ranks), MM_MAX_RANK_TOKENS);
    counts->count = plan->ranks;
    for (uint64_t rank = 0; rank < ranks; rank++)
        counts->values[rank] = (int)(total / ranks + (rank < total % ranks));
    return MM_OK;
}

static enum mm_status resolve_tokens(struct mm_run_plan *plan)
{
    struct mm_run_options *options = &plan->options;
    const char *file = options->input ? options->input : options->routing;
    uint64_t in_file;
    MM_TRY(read_token_files(plan, &in_file));
    MM_TRY(mm_require_same("the tokens in their files", &in_file, sizeof in_file));
    if (options->tokens.count && options->rank_tokens.count)
        return mm_fail(MM_BAD_INPUT, "--tokens and --rank-tokens are both given; keep one");
    if (!options->tokens.count && !options->rank_tokens.count) {
        options->tokens = (struct mm_counts){1, {DEFAULT_TOKENS}};
        if (in_file)
            MM_TRY(split_evenly(plan, in_file, file));
    }

    plan->sizes = MM_MAX(options->tokens.count, 1);
    for (int size = 0; size < plan->sizes; size++) {
        const uint64_t total = mm_plan_all_tokens(plan, size);
        if (in_file && total != in_file)
            return mm_fail(MM_BAD_INPUT,
                           "'%s' has %" PRIu64 " tokens but the ranks are given %" PRIu64
                           "; leave out --tokens and --rank-tokens",
                           file, in_file, total);
        if (total == 0)
            return mm_fail(MM_BAD_INPUT, "--rank-tokens is all zeros; give some rank a token");
        if (total > mm_plan_all_tokens(plan, plan->largest_size))
            plan->largest_size = size;
    }
    return MM_OK;
}

/* A NULL kernel is the transport's default. */
static enum mm_status add_variant(struct mm_run_plan *plan, const char *transport,
                                  const char *kernel, const char *varied)
{
    if (plan->variant_count == (int)MM_LENGTH(plan->variants))
        return mm_fail(MM_BAD_INPUT,
                       "transports, kernels and --vary make more than %d variants; give fewer",
                       plan->variant_count);
    struct mm_variant *variant = &plan->variants[plan->variant_count++];
    *variant = (struct mm_variant){.transport = transport};
    snprintf(variant->varied, sizeof variant->varied, "%s", varied);
    size_t count = 0;
    for (; plan->settings[count]; count++)
        variant->settings[count] = plan->settings[count];
    variant->settings[count] = *varied ? variant->varied : NULL;

    const struct mm_transport_config config = {.name = transport,
                                               .settings = variant->settings,
                                               .device = {plan->options.launch.device, 0}};
    struct mm_transport_needs needs;
    int index;
    MM_TRY(mm_transport_needs(&config, plan->ranks, &needs));
    variant->kernel_name = kernel ? kernel : needs.by_exchange ? "split" : "fused";
    MM_TRY(mm_parse_choice("kernel", MM_KERNEL_CHOICES, variant->kernel_name, &index));
    variant->kernel = (minimoe_kernel)index;
    snprintf(variant->name, sizeof variant->name, "%s/%s%s%s", transport, variant->kernel_name,
             *varied ? "/" : "", varied);
    return MM_OK;
}

/* One for each value of --vary. */
static enum mm_status add_variants(struct mm_run_plan *plan, const char *transport,
                                   const char *kernel)
{
    const char *vary = plan->options.vary;
    if (!vary)
        return add_variant(plan, transport, kernel, "");
    const int name_length = (int)strcspn(vary, "=");
    const char *mark = vary + name_length;
    do {
        char varied[sizeof plan->variants->varied];
        const int length = *mark ? (int)strcspn(mark + 1, ",") : 0;
        if (length == 0 || snprintf(varied, sizeof varied, "%.*s=%.*s", name_length, vary, length,
                                    mark + 1) >= (int)sizeof varied)
            return mm_fail(MM_BAD_INPUT,
                           "--vary is '%s'; give a setting and its values, such as channels=1,2,4",
                           vary);
        MM_TRY(add_variant(plan, transport, kernel, varied));
        mark += 1 + length;
    } while (*mark);
    return MM_OK;
}

static enum mm_status resolve_variants(struct mm_run_plan *plan)
{
    struct mm_run_options *options = &plan->options;
    if (!options->transports.count)
        options->transports = (struct mm_names){options->output ? 1 : 2, {"gda", "proxy"}};
    plan->settings = mm_setting_options_list(&options->settings);
    for (int kernel = 0; kernel < MM_MAX(options->kernels.count, 1); kernel++)
        for (int transport = 0; transport < options->transports.count; transport++)
            MM_TRY(add_variants(plan, options->transports.values[transport],
                                options->kernels.count ? options->kernels.values[kernel] : NULL));

    default_to(&options->rounds,
               plan->variant_count > 1 ? MM_MIN(options->iters, DEFAULT_ROUNDS) : 1);
    if (options->rounds > options->iters)
        return mm_fail(MM_BAD_INPUT,
                       "%d iterations cannot fill %d rounds; raise --iters or lower --rounds",
                       options->iters, options->rounds);
    if (options->output && plan->sizes * plan->variant_count > 1)
        return mm_fail(MM_BAD_INPUT,
                       "--output takes one result and this run has %d; give one token count, "
                       "transport, kernel and varied value",
                       plan->sizes * plan->variant_count);
    if (options->save_routing && plan->sizes > 1)
        return mm_fail(MM_BAD_INPUT, "--save-routing takes one token count, not %d; give one",
                       plan->sizes);
    return MM_OK;
}

static enum mm_status resolve_placement(struct mm_run_plan *plan)
{
    const int experts = plan->source.model.experts;
    MM_TRY(mm_map_policy_parse(plan->options.placement, &plan->placement));
    double even_load[experts];
    for (int expert = 0; expert < experts; expert++)
        even_load[expert] = 1;
    return mm_expert_map_create(plan->placement, experts, plan->ranks, even_load,
                                plan->options.redundant_experts, &plan->map);
}

enum mm_status mm_plan_resolve_work(struct mm_run_plan *plan)
{
    MM_TRY(resolve_tokens(plan));
    MM_TRY(resolve_variants(plan));
    return resolve_placement(plan);
}

enum mm_status mm_plan_resolve(struct mm_run_plan *plan)
{
    if (mm_processes()->index == 0)
        MM_TRY(mm_run_options_check_files(&plan->options));
    MM_TRY(resolve_ranks(plan));
    MM_TRY(mm_plan_resolve_model(plan));
    return mm_plan_resolve_work(plan);
}

void mm_plan_free(struct mm_run_plan *plan)
{
    if (plan->weights)
        mm_weight_source_close(plan->weights);
    if (plan->routing)
        mm_routing_close(plan->routing);
    mm_expert_map_destroy(&plan->map);
    mm_setting_options_free(&plan->options.settings);
    free(plan->input);
}
