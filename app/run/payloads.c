#include "app/run/payloads.h"

#include "app/inputs/tokens.h"

static const struct mm_device host = {MM_DEVICE_CPU, 0};

static size_t rows_bytes(const struct mm_run_plan *plan, int tokens)
{
    return (size_t)tokens * plan->source.model.hidden * sizeof(mm_bf16);
}

static size_t choices_bytes(const struct mm_run_plan *plan, int tokens)
{
    return (size_t)tokens * plan->source.model.top_k * sizeof(int32_t);
}

uint64_t mm_payloads_bytes(const struct mm_run_plan *plan, int rank)
{
    const int tokens = mm_plan_tokens(plan, plan->largest_size, rank);
    return (rows_bytes(plan, tokens) + choices_bytes(plan, tokens)) * 2 * MM_PAYLOADS;
}

static enum mm_status allocate(const struct mm_run_plan *plan, int tokens, struct mm_device device,
                               struct mm_payload *payload)
{
    MM_TRY(mm_device_alloc(device, rows_bytes(plan, tokens), (void **)&payload->input));
    MM_TRY(mm_device_alloc(device, rows_bytes(plan, tokens), (void **)&payload->output));
    MM_TRY(mm_device_alloc(device, choices_bytes(plan, tokens), (void **)&payload->experts));
    return mm_device_alloc(device, choices_bytes(plan, tokens), (void **)&payload->weights);
}

static void release(struct mm_device device, struct mm_payload *payload)
{
    mm_device_free(device, payload->input);
    mm_device_free(device, payload->output);
    mm_device_free(device, payload->experts);
    mm_device_free(device, payload->weights);
}

enum mm_status mm_payloads_create(const struct mm_run_plan *plan, int rank, struct mm_device device,
                                  struct mm_payloads *payloads)
{
    *payloads = (struct mm_payloads){.plan = plan, .device = device, .rank = rank};
    const int tokens = mm_plan_tokens(plan, plan->largest_size, rank);
    for (int p = 0; p < MM_PAYLOADS; p++) {
        MM_TRY(allocate(plan, tokens, host, &payloads->on_host[p]));
        MM_TRY(allocate(plan, tokens, device, &payloads->on_device[p]));
    }
    return MM_OK;
}

void mm_payloads_destroy(struct mm_payloads *payloads)
{
    for (int p = 0; p < MM_PAYLOADS; p++) {
        release(host, &payloads->on_host[p]);
        release(payloads->device, &payloads->on_device[p]);
    }
}

static enum mm_status copy_routing(const struct mm_payloads *payloads, const struct mm_payload *to,
                                   const struct mm_payload *from)
{
    MM_TRY(mm_device_copy(payloads->device, to->experts, from->experts, payloads->choices_bytes));
    return mm_device_copy(payloads->device, to->weights, from->weights, payloads->choices_bytes);
}

static enum mm_status load_one(const struct mm_payloads *payloads, int p)
{
    const struct mm_run_plan *plan = payloads->plan;
    const struct mm_payload *made = &payloads->on_host[p], *resident = &payloads->on_device[p];
    const uint64_t draw = payloads->round * MM_PAYLOADS + p, first = payloads->first_token;
    const int hidden = plan->source.model.hidden;
    if (draw == 0 && plan->input)
        memcpy(made->input, plan->input + first * hidden, payloads->rows_bytes);
    else
        mm_tokens_generate(plan->options.seed, draw, first, payloads->tokens, hidden, made->input);
    MM_TRY(mm_device_copy(payloads->device, resident->input, made->input, payloads->rows_bytes));
    if (!mm_routing_is_given(plan->routing))
        return MM_OK;
    mm_routing_fill(plan->routing, draw, first, payloads->tokens, made->experts, made->weights);
    return copy_routing(payloads, resident, made);
}

enum mm_status mm_payloads_load(struct mm_payloads *payloads, int size, uint64_t round)
{
    const struct mm_run_plan *plan = payloads->plan;
    payloads->round = round;
    payloads->tokens = mm_plan_tokens(plan, size, payloads->rank);
    payloads->first_token = mm_plan_tokens_before(plan, size, payloads->rank);
    payloads->rows_bytes = rows_bytes(plan, payloads->tokens);
    payloads->choices_bytes = choices_bytes(plan, payloads->tokens);
    for (int p = 0; p < MM_PAYLOADS; p++)
        MM_TRY(load_one(payloads, p));
    return MM_OK;
}

enum mm_status mm_payloads_fetch(struct mm_payloads *payloads)
{
    for (int p = 0; p < MM_PAYLOADS; p++) {
        const struct mm_payload *to = &payloads->on_host[p], *from = &payloads->on_device[p];
        MM_TRY(mm_device_copy(payloads->device, to->output, from->output, payloads->rows_bytes));
        if (!mm_routing_is_given(payloads->plan->routing))
            MM_TRY(copy_routing(payloads, to, from));
    }
    return MM_OK;
}
