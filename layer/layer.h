#ifndef MM_LAYER_LAYER_H
#define MM_LAYER_LAYER_H

#include "layer/config.h"

struct minimoe_layer {
    struct mm_config config;
    struct mm_group group;
    struct mm_watch watch;
    struct mm_transport_needs needs;
    struct mm_engine engine;
    char *block; /* the buffers outside the window */
    uint64_t buffer_bytes;
    bool dispatched; /* and not yet combined */
    bool checking;
    struct mm_span *spans; /* on the device, from the first trace on */
    char *description;
};

/* Takes `record`, and keeps its text in the layer. Returns `status` unless that fails. */
minimoe_status mm_layer_give_json(minimoe_layer *layer, enum mm_status status, json_t *record,
                                  const char **json);

#endif
