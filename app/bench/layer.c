#include "app/bench/tables.h"
#include "layer/minimoe.h"

#include <math.h>

const struct mm_column mm_layer_columns[] = {
    {.key = "experts", .name = "experts", .width = 7},
    {.key = "hidden", .name = "hidden", .width = 6},
    {.key = "intermediate", .name = "inter", .width = 5},
    {.key = "top_k", .name = "top-k", .width = 5},
    {.key = "tokens", .name = "tokens", .width = 6},
    {"pytorch_us", "pytorch", "us", 7, "%.0f", 1},
    {"cublas_us", "cublas", "us", 7, "%.0f", 1},
    {"bf16.floor_us", "floor", "us", 6, "%.0f", 1},
    {"bf16.us", "bf16", "us", 6, "%.0f", 1},
    {"bf16.over_floor", "ratio", NULL, 5, "%.2f", 1},
    {"fp8.floor_us", "floor", "us", 6, "%.0f", 1},
    {"fp8.us", "fp8", "us", 6, "%.0f", 1},
    {"fp8.over_floor", "ratio", NULL, 5, "%.2f", 1},
    {.key = "verified", .name = "check", .width = 5},
    {0},
};

enum mm_status mm_layer_table_run(struct mm_bench *bench, const struct mm_shape *shape)
{
    const bool fused = bench->columns[MM_COLUMN_BF16], cublas = bench->columns[MM_COLUMN_CUBLAS];
    const char *kernels = !cublas ? "fused" : fused ? "fused,cublas" : "cublas";
    if (fused || cublas)
        MM_TRY(mm_bench_run(bench, shape, 1,
                            (const char *[]){"--transport=gda", "--kernel", kernels, NULL}));
    if (bench->columns[MM_COLUMN_FP8])
        MM_TRY(mm_bench_run(bench, shape, 1,
                            (const char *[]){"--transport=gda", "--dtype=fp8", NULL}));
    return MM_OK;
}

/* The longer of the GEMMs' arithmetic, and one pass over the used weights, input and output. */
static double floor_us(const struct mm_ceilings *ceilings, const struct mm_shape *shape,
                       double tokens, const json_t *result, minimoe_dtype dtype)
{
    if (!result || ceilings->flops[dtype] == 0)
        return NAN;
    const double expert_values = 3.0 * shape->hidden * shape->intermediate;
    const double experts = json_number_value(json_object_get(result, "experts_used"));
    const double bytes =
        experts * expert_values * (dtype == MINIMOE_DTYPE_FP8 ? 1 : 2) + 4 * tokens * shape->hidden;
    const double operations = 2 * tokens * shape->top_k * expert_values;
    return fmax(operations / ceilings->flops[dtype], bytes / ceilings->bytes_per_s) * 1e6;
}

static json_t *against_floor(const struct mm_bench *bench, const struct mm_shape *shape, int tokens,
                             minimoe_dtype dtype)
{
    const int column = dtype == MINIMOE_DTYPE_FP8 ? MM_COLUMN_FP8 : MM_COLUMN_BF16;
    const json_t *result = mm_bench_alone(bench, shape, tokens, column);
    const double us = mm_bench_us(result);
    const double least_us = floor_us(&bench->ceilings, shape, tokens, result, dtype);
    return json_pack("{so so so}", "us", mm_bench_figure(us), "floor_us", mm_bench_figure(least_us),
                     "over_floor", mm_bench_figure(us / least_us));
}

static double pytorch_us(struct mm_bench *bench, const struct mm_shape *shape, int tokens)
{
    const double us = mm_bench_us(
        mm_bench_find(json_object_get(bench->pytorch, "rows"),
                      json_pack("{ss si so sb}", "shape", shape->name, "tokens", tokens, "routing",
                                mm_json_text(bench->options.routing), "verified", true)));
    if (bench->pytorch && !(us > 0))
        mm_report_warn(&bench->report,
                       "PyTorch has no verified time for %s at %d tokens with this routing; run "
                       "scripts/bench with these options",
                       shape->name, tokens);
    return us;
}

enum mm_status mm_layer_table_report(struct mm_bench *bench, const struct mm_shape *shape)
{
    for (int size = 0; size < shape->sizes; size++) {
        const int tokens = shape->tokens[size];
        const double cublas_us =
            mm_bench_us(mm_bench_alone(bench, shape, tokens, MM_COLUMN_CUBLAS));
        mm_bench_begin_row(bench, "layer", shape, tokens);
        mm_report_add_to_row(&bench->report,
                             json_pack("{so so so so}", "pytorch_us",
                                       mm_bench_figure(pytorch_us(bench, shape, tokens)),
                                       "cublas_us", mm_bench_figure(cublas_us), "bf16",
                                       against_floor(bench, shape, tokens, MINIMOE_DTYPE_BF16),
                                       "fp8",
                                       against_floor(bench, shape, tokens, MINIMOE_DTYPE_FP8)));
        MM_TRY(mm_bench_end_row(bench));
    }
    return MM_OK;
}
