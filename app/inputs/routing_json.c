/* Routing as JSON: a record for each token, or expert load in SGLang's form. */
#include "app/inputs/routing_file.h"
#include "app/inputs/text.h"

#include <strings.h>

#define MAX_COUNT 1e18

static size_t depth_of(json_t *value)
{
    size_t depth = 0;
    for (; json_is_array(value); value = json_array_get(value, 0))
        depth++;
    return depth;
}

static enum mm_status add_counts(struct mm_routing_file *file, json_t *counts, size_t layer,
                                 double *total)
{
    if (json_array_size(counts) != (size_t)file->experts)
        return mm_fail(MM_BAD_INPUT,
                       "%s counts %zu experts and the model has %d; choose its model, or set "
                       "--experts",
                       file->path, json_array_size(counts), file->experts);
    for (size_t expert = 0; expert < (size_t)file->experts; expert++) {
        json_t *count = json_array_get(counts, expert);
        const double value = json_number_value(count);
        if (!json_is_number(count) || value < 0 || value > MAX_COUNT)
            return mm_fail(MM_BAD_INPUT,
                           "%s: the count of expert %zu in layer %zu must be a number from 0 to "
                           "%g, without quotes",
                           file->path, expert, layer, MAX_COUNT);
        file->load[expert] += value;
        *total += value;
    }
    return MM_OK;
}

/* `counts` is steps x layers x experts, or lacks the first one or two of those axes. */
static enum mm_status add_layer(struct mm_routing_file *file, json_t *counts, size_t layer,
                                double *total)
{
    const size_t depth = depth_of(counts);
    if (depth < 3)
        return add_counts(file, depth == 1 ? counts : json_array_get(counts, layer), layer, total);
    for (size_t step = 0; step < json_array_size(counts); step++)
        MM_TRY(add_counts(file, json_array_get(json_array_get(counts, step), layer), layer, total));
    return MM_OK;
}

static enum mm_status read_load(struct mm_routing_file *file, json_t *counts)
{
    const size_t depth = depth_of(counts);
    if (depth < 1 || depth > 3)
        return mm_routing_file_fail(file, "logical_count must be a list of layers x experts");
    const size_t layers =
        depth == 1 ? 1 : json_array_size(depth == 2 ? counts : json_array_get(counts, 0));
    const bool any = file->layer == MM_NO_LAYER || layers == 1;
    if (!any && (size_t)file->layer >= layers)
        return mm_fail(MM_BAD_INPUT, "%s has no layer %d; choose a --layer below %zu", file->path,
                       file->layer, layers);
    const size_t end = any ? layers : (size_t)file->layer + 1;
    for (size_t layer = any ? 0 : (size_t)file->layer; layer < end; layer++) {
        double total = 0;
        MM_TRY(add_layer(file, counts, layer, &total));
        if (total > 0) {
            file->layer = layers == 1 ? MM_NO_LAYER : (int)layer;
            file->has_load = true;
            return MM_OK;
        }
    }
    if (any)
        return mm_fail(MM_BAD_INPUT, "%s counts no tokens at all; record it again", file->path);
    return mm_fail(MM_BAD_INPUT, "%s counts no tokens in layer %d; choose another --layer",
                   file->path, file->layer);
}

static enum mm_status read_numbers(const struct mm_routing_file *file, json_t *list,
                                   const char *key, double *numbers)
{
    bool valid = json_is_array(list);
    for (size_t index = 0; index < MM_MIN(json_array_size(list), (size_t)MM_MAX_TOP_K); index++) {
        valid &= json_is_number(json_array_get(list, index));
        numbers[index] = json_number_value(json_array_get(list, index));
    }
    return valid ? MM_OK
                 : mm_routing_file_fail(file, "%s must be a list of numbers, without quotes", key);
}

static enum mm_status read_token(struct mm_routing_file *file, json_t *record, json_t *experts)
{
    json_t *weights = mm_json_member(record, "topk_weights");
    json_t *layer = mm_json_member(record, "layer");
    if (layer && !json_is_number(layer))
        return mm_routing_file_fail(file, "layer must be a number, without quotes");
    struct mm_routed_token token = {.layer = layer ? json_number_value(layer) : MM_NO_LAYER,
                                    .choices = json_array_size(experts),
                                    .has_weights = weights != NULL};
    MM_TRY(read_numbers(file, experts, "topk_ids", token.experts));
    if (weights)
        MM_TRY(read_numbers(file, weights, "topk_weights", token.weights));
    if (weights && json_array_size(weights) != token.choices)
        return mm_routing_file_fail(file, "there are %zu topk_ids and %zu topk_weights; pair them",
                                    token.choices, json_array_size(weights));
    return mm_routing_file_add(file, &token);
}

static enum mm_status read_record(struct mm_routing_file *file, json_t *record)
{
    const double version = json_number_value(mm_json_member(record, "format_version"));
    if (version > MM_ROUTING_FORMAT_VERSION)
        return mm_routing_file_fail(file,
                                    "the format is version %g and this program reads %d; "
                                    "use a newer miniMoE",
                                    version, MM_ROUTING_FORMAT_VERSION);
    const char *type = json_string_value(mm_json_member(record, "type"));
    const bool other_type = type && strcasecmp(type, "route") != 0;
    json_t *experts = mm_json_member(record, "topk_ids");
    if (experts && other_type)
        return mm_routing_file_fail(file,
                                    "a record of type \"%s\" has topk_ids; make its type "
                                    "\"route\", or remove the record",
                                    type);
    if (experts)
        return read_token(file, record, experts);
    json_t *counts = mm_json_member(record, "logical_count");
    if (counts)
        return read_load(file, counts);
    if (other_type)
        return MM_OK;
    return mm_routing_file_fail(file, "the record has no topk_ids or logical_count; add one");
}

static enum mm_status read_value(struct mm_routing_file *file, json_t *value)
{
    if (!json_is_array(value))
        return read_record(file, value);
    for (size_t index = 0; index < json_array_size(value); index++)
        MM_TRY(read_record(file, json_array_get(value, index)));
    return MM_OK;
}

static void advance(const char **text, struct mm_routing_file *file)
{
    const char passed = *(*text)++;
    file->line += passed == '\n' || (passed == '\r' && **text != '\n');
}

enum mm_status mm_routing_read_json(const char *text, struct mm_routing_file *file)
{
    while (*text) {
        if (*text == ' ' || *text == '\t' || *text == '\r' || *text == '\n') {
            advance(&text, file);
            continue;
        }
        json_error_t error;
        json_t *value = json_loads(
            text, JSON_DISABLE_EOF_CHECK | JSON_DECODE_INT_AS_REAL | JSON_REJECT_DUPLICATES,
            &error);
        if (!value) {
            file->line += (size_t)MM_MAX(error.line, 1) - 1;
            return mm_routing_file_fail(file, "%s; correct the JSON", error.text);
        }
        const enum mm_status status = read_value(file, value);
        json_decref(value);
        MM_TRY(status);
        for (const char *end = text + error.position; text < end;)
            advance(&text, file);
    }
    return MM_OK;
}
