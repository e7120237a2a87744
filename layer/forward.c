/* The calls that run a layer. */
#include "base/ranges.h"
#include "layer/layer.h"
#include "layer/weights.h"

void *minimoe_input(minimoe_layer *layer)
{
    return mm_input_row(&layer->engine.work, 0);
}

void *minimoe_output(minimoe_layer *layer)
{
    return layer->engine.work.output;
}

int32_t *minimoe_topk_experts(minimoe_layer *layer)
{
    return layer->engine.work.topk_experts;
}

float *minimoe_topk_weights(minimoe_layer *layer)
{
    return layer->engine.work.topk_weights;
}

int minimoe_can_capture(const minimoe_layer *layer)
{
    return layer->config.device.kind == MM_DEVICE_CUDA && !layer->needs.by_exchange &&
           !layer->config.experts->uses_host;
}

static enum mm_status launch_leg(minimoe_layer *layer, enum mm_leg leg, mm_stream stream)
{
    const struct mm_step_ops *steps = layer->config.steps;
    if (!layer->needs.by_exchange)
        return steps->run_leg(&layer->engine, leg, MM_HALF_SEND | MM_HALF_RECEIVE, stream);
    MM_TRY(steps->run_leg(&layer->engine, leg, MM_HALF_SEND, stream));
    MM_TRY(mm_transport_exchange(layer->engine.transport, stream));
    return steps->run_leg(&layer->engine, leg, MM_HALF_RECEIVE, stream);
}

static enum mm_status run_leg(minimoe_layer *layer, enum mm_leg leg, mm_stream stream)
{
    return MM_IN_RANGE(leg == MM_LEG_DISPATCH ? "dispatch" : "combine",
                       launch_leg(layer, leg, stream));
}

static enum mm_status begin_call(minimoe_layer *layer, int tokens)
{
    MM_TRY(mm_transport_status(layer->engine.transport));
    if (layer->dispatched)
        return mm_fail(MM_BAD_INPUT, "the last dispatch is still open; combine it first");
    if (tokens < 0 || tokens > layer->config.given.max_tokens)
        return mm_fail(MM_BAD_INPUT,
                       "rank %d has %d tokens and the layer takes 0 to %d; raise max_tokens",
                       layer->group.rank, tokens, layer->config.given.max_tokens);
    layer->engine.work.tokens = (uint32_t)tokens;
    return mm_device_use(layer->config.device);
}

static enum mm_status check_weights(const minimoe_layer *layer, const minimoe_weights *weights,
                                    bool by_model)
{
    if (!weights || weights->rank != layer->group.rank ||
        weights->config.experts->store != layer->config.experts->store ||
        weights->config.device.ordinal != layer->config.device.ordinal ||
        weights->config.weights_hash != layer->config.weights_hash)
        return mm_fail(MM_BAD_INPUT, "the weights are for another rank, model, placement, device, "
                                     "dtype or kernel; create them with the layer's config");
    if ((by_model || layer->config.model.shared_gate) && !weights->has_router)
        return mm_fail(MM_BAD_INPUT, "the weights have no router; set it first");
    return MM_OK;
}

static enum mm_status forward(minimoe_layer *layer, const minimoe_weights *weights, int tokens,
                              bool by_model, mm_stream stream)
{
    struct mm_engine *engine = &layer->engine;
    const struct mm_expert_ops *experts = layer->config.experts;
    MM_TRY(check_weights(layer, weights, by_model));
    MM_TRY(begin_call(layer, tokens));
    engine->work.packs_rows = engine->work.pads_slots = experts->tiling.batched;
    MM_TRY(MM_IN_RANGE("route",
                       layer->config.steps->route(engine, &weights->on_device, by_model, stream)));
    if (layer->config.given.kernel == MINIMOE_KERNEL_FUSED)
        return MM_IN_RANGE("fused layer", experts->run_fused(engine, &weights->on_device, stream));

    MM_TRY(run_leg(layer, MM_LEG_DISPATCH, stream));
    MM_TRY(MM_IN_RANGE("experts", experts->compute(engine, &weights->on_device, stream)));
    /* cuBLAS loads a kernel at its first use, which would wait for a neighbour's spinning combine.
     */
    if (experts->uses_host && mm_transport_place(engine->transport).any_gpu_shared_in_process)
        MM_TRY(mm_group_barrier(&layer->group));
    return run_leg(layer, MM_LEG_COMBINE, stream);
}

minimoe_status minimoe_forward(minimoe_layer *layer, const minimoe_weights *weights, int tokens,
                               minimoe_routing routing, void *stream)
{
    return (minimoe_status)forward(layer, weights, tokens, routing == MINIMOE_ROUTE_BY_MODEL,
                                   stream);
}

static enum mm_status dispatch(minimoe_layer *layer, int tokens, mm_stream stream)
{
    if (layer->config.given.kernel == MINIMOE_KERNEL_FUSED)
        return mm_fail(MM_BAD_INPUT, "a fused layer cannot dispatch alone; use the split kernel");
    MM_TRY(begin_call(layer, tokens));
    layer->engine.work.packs_rows = true;
    layer->engine.work.pads_slots = false;
    MM_TRY(layer->config.steps->route(&layer->engine, NULL, false, stream));
    layer->dispatched = true;
    return run_leg(layer, MM_LEG_DISPATCH, stream);
}

minimoe_status minimoe_dispatch(minimoe_layer *layer, int tokens, void *stream, void **rows,
                                const uint32_t **first_row)
{
    const struct mm_work *work = &layer->engine.work;
    *rows = work->window + mm_result_offset(work, work->pool_first_row);
    *first_row = work->slot_first_row;
    return (minimoe_status)dispatch(layer, tokens, stream);
}

minimoe_status minimoe_combine(minimoe_layer *layer, void *stream)
{
    if (!layer->dispatched)
        return mm_fail(MINIMOE_BAD_INPUT, "there is nothing to combine; dispatch first");
    layer->dispatched = false;
    return (minimoe_status)run_leg(layer, MM_LEG_COMBINE, stream);
}

minimoe_status minimoe_wait(minimoe_layer *layer, void *stream)
{
    const enum mm_status status = mm_stream_wait(layer->config.device, stream);
    return (minimoe_status)(status != MM_OK ? status
                                            : mm_transport_status(layer->engine.transport));
}

void minimoe_abort(minimoe_layer *layer)
{
    mm_watch_raise_from_host(&layer->watch, MM_CAUSE_ABORTED,
                             (struct mm_path){MM_NO_PEER, 0, MM_PHASE_DISPATCH}, 0);
}
