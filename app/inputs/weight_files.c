#include "app/inputs/weight_files.h"

#include "app/inputs/dequantise.h"
#include "app/inputs/text.h"
#include "kernels/reference/reference.h"

#include <stdlib.h>

/* Each list ends with NULL. */
static const char *const stacks[] = {"model.layers", "model.language_model.layers",
                                     "language_model.model.layers", "layers", NULL};
static const char *const blocks[] = {"mlp", "block_sparse_moe", NULL};
static const char *const routers[] = {"gate.weight", "router.weight", "router.layer.weight", NULL};
static const char *const biases[] = {"gate.e_score_correction_bias", "e_score_correction_bias",
                                     "gate.expert_bias", "expert_bias", NULL};
static const char *const shared_experts[] = {"shared_expert.", "shared_experts.", NULL};
static const char *const foreign_parts[] = {"gate.bias", "router.bias", "experts.gate_up_proj_bias",
                                            "experts.0.down_proj.bias", NULL};

/* Without `up`, all experts are stacked in two tensors, and up follows gate in the first. */
static const struct mm_expert_layout {
    const char *gate, *up, *down;
} layouts[] = {
    {"gate_proj.weight", "up_proj.weight", "down_proj.weight"},
    {"w1.weight", "w3.weight", "w2.weight"},
    {"experts.gate_up_proj", NULL, "experts.down_proj"},
    {"input_linear.weight", NULL, "output_linear.weight"},
};

static bool has(const struct mm_weight_files *files, const char *part, const char *leaf)
{
    char name[MM_TENSOR_NAME_BYTES];
    snprintf(name, sizeof name, "%s%s%s", files->block, part, leaf);
    return mm_checkpoint_has(files->checkpoint, name);
}

static const char *first_present(const struct mm_weight_files *files, const char *const *parts,
                                 const char *leaf)
{
    while (*parts && !has(files, *parts, leaf))
        parts++;
    return *parts;
}

static enum mm_status find(const struct mm_weight_files *files, const char *part, const char *leaf,
                           const struct mm_tensor **tensor)
{
    char name[MM_TENSOR_NAME_BYTES];
    snprintf(name, sizeof name, "%s%s%s", files->block, part, leaf);
    return mm_checkpoint_tensor(files->checkpoint, name, tensor);
}

static enum mm_status check_shape(const struct mm_tensor *tensor, struct mm_shape shape)
{
    return mm_tensor_check_shape(tensor, shape,
                                 "use the checkpoint's own config.json, and override no size");
}

static enum mm_status read_matrix(const struct mm_weight_files *files, const char *part,
                                  const char *leaf, uint64_t rows, uint64_t columns,
                                  mm_bf16 *values)
{
    const struct mm_tensor *tensor;
    MM_TRY(find(files, part, leaf, &tensor));
    MM_TRY(check_shape(tensor, (struct mm_shape){2, {rows, columns}}));
    return mm_dequantise(files->checkpoint, tensor, 0, tensor->values, values);
}

static enum mm_status read_separate(const struct mm_weight_files *files, const char *part,
                                    const struct mm_expert_layout *layout, uint64_t width,
                                    mm_bf16 *gate, mm_bf16 *up, mm_bf16 *down)
{
    const uint64_t hidden = (uint64_t)files->model.hidden;
    MM_TRY(read_matrix(files, part, layout->gate, width, hidden, gate));
    MM_TRY(read_matrix(files, part, layout->up, width, hidden, up));
    return read_matrix(files, part, layout->down, hidden, width, down);
}

/* The matrix's columns lie in the file as rows, `stride` values apart. */
static enum mm_status read_transposed(const struct mm_weight_files *files,
                                      const struct mm_tensor *tensor, uint64_t first,
                                      uint64_t stride, uint64_t rows, uint64_t columns,
                                      mm_bf16 *values)
{
    mm_bf16 *line = calloc(rows, sizeof *line);
    enum mm_status status = line ? MM_OK : mm_no_memory_for(tensor->name);
    for (uint64_t column = 0; line && status == MM_OK && column < columns; column++) {
        status = mm_dequantise(files->checkpoint, tensor, first + column * stride, rows, line);
        for (uint64_t row = 0; row < rows; row++)
            values[row * columns + column] = line[row];
    }
    free(line);
    return status;
}

static enum mm_status read_stacked(const struct mm_weight_files *files, uint64_t expert,
                                   mm_bf16 *gate, mm_bf16 *up, mm_bf16 *down)
{
    const uint64_t experts = (uint64_t)files->model.experts, hidden = (uint64_t)files->model.hidden;
    const uint64_t width = (uint64_t)files->model.intermediate, size = hidden * width;
    const struct mm_tensor *in, *out;
    MM_TRY(find(files, "", files->layout->gate, &in));
    MM_TRY(find(files, "", files->layout->down, &out));
    /* The two cannot both be square, so together their shapes tell the orientation. */
    if (mm_tensor_has_shape(in, (struct mm_shape){3, {experts, hidden, 2 * width}}) &&
        mm_tensor_has_shape(out, (struct mm_shape){3, {experts, width, hidden}})) {
        MM_TRY(read_transposed(files, in, 2 * expert * size, 2 * width, width, hidden, gate));
        MM_TRY(read_transposed(files, in, 2 * expert * size + width, 2 * width, width, hidden, up));
        return read_transposed(files, out, expert * size, hidden, hidden, width, down);
    }
    MM_TRY(check_shape(in, (struct mm_shape){3, {experts, 2 * width, hidden}}));
    MM_TRY(check_shape(out, (struct mm_shape){3, {experts, hidden, width}}));
    MM_TRY(mm_dequantise(files->checkpoint, in, 2 * expert * size, size, gate));
    MM_TRY(mm_dequantise(files->checkpoint, in, (2 * expert + 1) * size, size, up));
    return mm_dequantise(files->checkpoint, out, expert * size, size, down);
}

enum mm_status mm_weight_files_expert(const struct mm_weight_files *files, int expert,
                                      mm_bf16 *gate, mm_bf16 *up, mm_bf16 *down)
{
    if (expert == MM_SHARED_EXPERT)
        return read_separate(files, files->shared, &layouts[0],
                             (uint64_t)files->model.shared_intermediate, gate, up, down);
    if (!files->layout->up)
        return read_stacked(files, (uint64_t)expert, gate, up, down);
    char part[32];
    snprintf(part, sizeof part, "experts.%d.", expert);
    return read_separate(files, part, files->layout, (uint64_t)files->model.intermediate, gate, up,
                         down);
}

enum mm_status mm_weight_files_router(const struct mm_weight_files *files, mm_bf16 *router,
                                      float *bias, mm_bf16 *shared_gate)
{
    const uint64_t experts = (uint64_t)files->model.experts, hidden = (uint64_t)files->model.hidden;
    MM_TRY(read_matrix(files, "", files->router, experts, hidden, router));
    if (files->model.shared_gate)
        MM_TRY(read_matrix(files, "", "shared_expert_gate.weight", 1, hidden, shared_gate));
    if (!files->bias)
        return MM_OK;
    const struct mm_tensor *tensor;
    MM_TRY(find(files, "", files->bias, &tensor));
    MM_TRY(check_shape(tensor, (struct mm_shape){1, {experts}}));
    return mm_tensor_read_float(tensor, 0, experts, bias);
}

static bool find_block(struct mm_weight_files *files, int layer)
{
    for (const char *const *stack = stacks; *stack; stack++)
        for (const char *const *block = blocks; *block; block++) {
            snprintf(files->block, sizeof files->block, "%s.%d.%s.", *stack, layer, *block);
            if ((files->router = first_present(files, routers, "")))
                return true;
        }
    return false;
}

static bool find_layout(struct mm_weight_files *files)
{
    for (size_t index = 0; index < MM_LENGTH(layouts); index++) {
        files->layout = &layouts[index];
        if (has(files, files->layout->up ? "experts.0." : "", files->layout->gate))
            return true;
    }
    return false;
}

/* Leaving out a part of the layer would give a wrong answer that the reference shares. */
static enum mm_status check_parts(const struct mm_weight_files *files, const char *folder)
{
    const char *extra = first_present(files, foreign_parts, "");
    if (files->shared && files->model.shared_intermediate == 0)
        extra = files->shared;
    else if (!files->model.shared_gate && has(files, "", "shared_expert_gate.weight"))
        extra = "shared_expert_gate";
    if (extra)
        return mm_fail(MM_BAD_INPUT,
                       "%s has %s%s, which this model would leave out; give --model its "
                       "config.json for generated weights",
                       folder, files->block, extra);
    if (!files->shared && files->model.shared_intermediate > 0)
        return mm_fail(MM_BAD_INPUT,
                       "%s has no shared expert in %s; fetch every shard of this layer, and "
                       "override no size",
                       folder, files->block);
    return MM_OK;
}

enum mm_status mm_weight_files_open(const struct mm_model_source *source,
                                    struct mm_weight_files *files)
{
    *files = (struct mm_weight_files){.model = source->model};
    MM_TRY(mm_checkpoint_open(source->checkpoint, &files->checkpoint));
    if (!find_block(files, source->layer) || !find_layout(files))
        return mm_fail(MM_BAD_INPUT,
                       "%s has no router and experts for layer %d under any known name; fetch that "
                       "layer's shards, or choose another --layer",
                       source->checkpoint, source->layer);
    files->bias = first_present(files, biases, "");
    files->shared = first_present(files, shared_experts, layouts[0].gate);
    MM_TRY(check_parts(files, source->checkpoint));
    const struct mm_tensor *router;
    MM_TRY(find(files, "", files->router, &router));
    return check_shape(
        router,
        (struct mm_shape){2, {(uint64_t)files->model.experts, (uint64_t)files->model.hidden}});
}
