#include "app/inputs/routing_file.h"

#include "app/inputs/text.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static enum mm_status make_room(struct mm_routing_file *file)
{
    if (file->tokens < file->capacity)
        return MM_OK;
    const uint64_t capacity = 2 * file->capacity + 64, choices = capacity * (uint64_t)file->top_k;
    int32_t *experts = reallocarray(file->token_experts, choices, sizeof *experts);
    if (experts)
        file->token_experts = experts;
    float *weights = reallocarray(file->token_weights, choices, sizeof *weights);
    if (weights)
        file->token_weights = weights;
    if (!experts || !weights)
        return mm_no_memory_for(file->path);
    file->capacity = capacity;
    return MM_OK;
}

static enum mm_status store(struct mm_routing_file *file, const struct mm_routed_token *token)
{
    MM_TRY(make_room(file));
    int32_t *experts = &file->token_experts[file->tokens * (uint64_t)file->top_k];
    float *weights = &file->token_weights[file->tokens * (uint64_t)file->top_k];
    int used = 0;
    for (size_t choice = 0; choice < (size_t)file->top_k; choice++) {
        experts[choice] = -1;
        weights[choice] = 0;
        if (choice >= token->choices)
            continue;
        if (!mm_whole_number(token->experts[choice], -1, file->experts - 1, &experts[choice]))
            return mm_routing_file_fail(
                file, "expert %.10g is not one of the model's %d; use 0 to %d, or -1 for none",
                token->experts[choice], file->experts, file->experts - 1);
        if (!isfinite((float)token->weights[choice]))
            return mm_routing_file_fail(file, "the weight %g is not a finite float32; correct it",
                                        token->weights[choice]);
        weights[choice] = (float)token->weights[choice];
        used += experts[choice] >= 0;
    }
    for (int choice = 0; choice < file->top_k && !token->has_weights; choice++)
        weights[choice] = experts[choice] >= 0 ? 1 / (float)used : 0;
    file->widest = MM_MAX(file->widest, (int)token->choices);
    file->has_weights = token->has_weights;
    file->tokens++;
    return MM_OK;
}

enum mm_status mm_routing_file_add(struct mm_routing_file *file,
                                   const struct mm_routed_token *token)
{
    int layer;
    if (!mm_whole_number(token->layer, MM_NO_LAYER, INT_MAX, &layer))
        return mm_routing_file_fail(file, "layer %g is not a layer's number; correct it",
                                    token->layer);
    if (file->tokens == 0 && (file->layer == MM_NO_LAYER || layer == MM_NO_LAYER))
        file->layer = layer;
    if (layer != file->layer) {
        if (layer == MM_NO_LAYER || file->layer == MM_NO_LAYER)
            return mm_routing_file_fail(file, "only some tokens name a layer; name it in all");
        if (file->skipped_layer == MM_NO_LAYER)
            file->skipped_layer = layer;
        file->skipped_several |= layer != file->skipped_layer;
        return MM_OK;
    }
    if (token->choices > (size_t)file->top_k)
        return mm_routing_file_fail(
            file, "the token has %zu experts and the model's top-k is %d; use --top-k %zu",
            token->choices, file->top_k, token->choices);
    if (file->tokens > 0 && token->has_weights != file->has_weights)
        return mm_routing_file_fail(file,
                                    "only some tokens have weights; give them for all or none");
    return store(file, token);
}

/* JSON may follow a title, so any line that opens an object or a list decides. */
static enum mm_status read_text(const char *text, struct mm_routing_file *file)
{
    file->skipped_layer = MM_NO_LAYER;
    file->line = 1;
    for (const char *line = text; *line; line = mm_next_line(line), file->line++) {
        const char first = line[strspn(line, " \t")];
        if (first == '{' || first == '[')
            return mm_routing_read_json(line, file);
        if (first >= '0' && first <= '9')
            break;
    }
    return mm_routing_read_csv(text, file);
}

enum mm_status mm_routing_file_read(struct mm_routing_file *file)
{
    char *text;
    MM_TRY(mm_text_read(file->path, &text));
    enum mm_status status = read_text(text, file);
    if (status == MM_OK && file->tokens == 0 && file->skipped_layer != MM_NO_LAYER &&
        !file->skipped_several) {
        file->layer = file->skipped_layer; /* a recording of one layer serves any */
        status = read_text(text, file);
    }
    free(text);
    MM_TRY(status);
    if (file->has_load && file->tokens > 0)
        return mm_fail(MM_BAD_INPUT, "%s holds both tokens and expert load; keep one", file->path);
    if (file->has_load || file->tokens > 0)
        return MM_OK;
    if (file->skipped_several)
        return mm_fail(MM_BAD_INPUT, "%s has no tokens of layer %d; choose one such as --layer %d",
                       file->path, file->layer, file->skipped_layer);
    return mm_fail(MM_BAD_INPUT, "%s holds no routing; give a row of expert numbers for each token",
                   file->path);
}
