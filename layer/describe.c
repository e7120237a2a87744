/* What a layer really runs, and what its last call moved. */
#include "layer/layer.h"

#include <stdlib.h>

static enum mm_status describe_traffic(const minimoe_layer *layer, json_t *record)
{
    const struct mm_work *work = &layer->engine.work;
    struct mm_traffic traffic[work->ranks], wire = {0};
    uint64_t routed_rows = 0;
    MM_TRY(mm_device_copy(layer->config.device, traffic, work->traffic, sizeof traffic));
    for (uint32_t peer = 0; peer < work->ranks; peer++) {
        routed_rows += traffic[peer].routed_rows;
        if (peer != work->rank && mm_transport_is_wire(layer->engine.transport, (int)peer)) {
            wire.row_bytes += traffic[peer].row_bytes;
            wire.control_bytes += traffic[peer].control_bytes;
        }
    }
    json_object_update_new(record, json_pack("{sIsIsI}", "wire_bytes", (json_int_t)wire.row_bytes,
                                             "wire_control_bytes", (json_int_t)wire.control_bytes,
                                             "logical_bytes",
                                             (json_int_t)routed_rows * 2 * work->row_bytes));
    return MM_OK;
}

static enum mm_status describe(const minimoe_layer *layer, json_t *record)
{
    static const char *const kernels[] = {"fused", "split", "cublas"};
    const struct mm_work *work = &layer->engine.work;
    MM_TRY(mm_transport_describe(layer->engine.transport, record));
    json_object_update_new(
        record, json_pack("{sssssssisisbsI}", "kernel", kernels[layer->config.given.kernel],
                          "main_loop", layer->config.experts->name, "mode",
                          work->sums_results ? "throughput" : "latency", "waves", (int)work->waves,
                          "sms", layer->engine.blocks, "forwards_in_node", work->node_ranks != 0,
                          "buffer_bytes", (json_int_t)layer->buffer_bytes));
    return describe_traffic(layer, record);
}

minimoe_status minimoe_describe(minimoe_layer *layer, const char **json)
{
    json_t *record = json_object();
    enum mm_status status = describe(layer, record);
    free(layer->description);
    *json = layer->description = json_dumps(record, JSON_COMPACT);
    json_decref(record);
    if (status == MM_OK && !*json)
        status = mm_fail(MM_UNAVAILABLE, "rank %d is out of memory", layer->group.rank);
    return (minimoe_status)status;
}
