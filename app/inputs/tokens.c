#include "app/inputs/tokens.h"

#include "app/inputs/generate.h"
#include "app/inputs/safetensors.h"
#include "app/inputs/text.h"

#include <inttypes.h>
#include <stdlib.h>

#define TENSOR "hidden_states"

void mm_tokens_generate(uint64_t seed, uint64_t payload, uint64_t first, uint64_t count, int hidden,
                        mm_bf16 *rows)
{
    mm_generate_rows(mm_random_key(seed, MM_FOR_TOKENS, payload), first, count, hidden, 1, rows);
}

static enum mm_status read_rows(const struct mm_safetensors *file, const char *path, int hidden,
                                mm_bf16 **rows, uint64_t *count)
{
    const struct mm_tensor *tensor = mm_safetensors_find(file, TENSOR);
    if (!tensor)
        return mm_fail(MM_BAD_INPUT, "%s has no tensor " TENSOR "; save the tokens by that name",
                       path);
    const uint64_t width = tensor->shape.axes > 0 ? tensor->shape.sizes[tensor->shape.axes - 1] : 1;
    if (width != (uint64_t)hidden)
        return mm_fail(MM_BAD_INPUT,
                       "the tokens in %s are %" PRIu64
                       " wide and the model's hidden size is %d; choose the model that they fit",
                       path, width, hidden);
    if (tensor->values == 0)
        return mm_fail(MM_BAD_INPUT, "%s holds no tokens; save at least one", path);
    *count = tensor->values / width;
    *rows = calloc(tensor->values, sizeof **rows);
    return *rows ? mm_tensor_read_bf16(tensor, 0, tensor->values, *rows) : mm_no_memory_for(path);
}

enum mm_status mm_tokens_read(const char *path, int hidden, mm_bf16 **rows, uint64_t *count)
{
    struct mm_safetensors *file;
    *rows = NULL;
    MM_TRY(mm_safetensors_open(path, &file));
    const enum mm_status status = read_rows(file, path, hidden, rows, count);
    mm_safetensors_close(file);
    if (status != MM_OK) {
        free(*rows);
        *rows = NULL;
    }
    return status;
}

enum mm_status mm_tokens_write(FILE *file, const mm_bf16 *rows, uint64_t count, int hidden)
{
    return mm_safetensors_write(file, TENSOR, rows, count, (uint64_t)hidden);
}
