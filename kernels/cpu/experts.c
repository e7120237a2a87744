/* The experts on the CPU: float32 GEMMs by OpenBLAS, rounded where the GPU rounds. */
#include "dispatch/combine.h"
#include "dispatch/routes.h"
#include "kernels/cpu/floats.h"
#include "kernels/engine.h"
#include "kernels/fp8_weights.h"

#include <pthread.h>
#include <stdlib.h>

enum { TILE_ROWS = 96 };

static uint64_t matrix_bytes(enum mm_projection projection, int hidden, int intermediate)
{
    return (uint64_t)hidden * intermediate * sizeof(float) * (projection == MM_UP ? 2 : 1);
}

/* FP8 weights are kept as the floats that they stand for. */
static void store_matrix(float *to, struct mm_matrix matrix, bool to_fp8)
{
    mm_widen(to, matrix.values, matrix.features * matrix.depth);
    for (size_t top = 0; to_fp8 && top < matrix.features; top += MM_FP8_GROUP)
        for (size_t left = 0; left < matrix.depth; left += MM_FP8_GROUP) {
            const float peak = mm_weight_group_peak(matrix, top, left);
            const size_t width = MM_MIN(matrix.depth - left, MM_FP8_GROUP);
            for (size_t row = top; row < MM_MIN(top + MM_FP8_GROUP, matrix.features); row++)
                mm_round_to_fp8(to + row * matrix.depth + left, width, peak);
        }
}

static enum mm_status store(const struct mm_expert_source *source, void *up, void *down)
{
    const size_t hidden = source->hidden, inner = source->intermediate;
    store_matrix(up, (struct mm_matrix){source->gate, inner, hidden}, source->to_fp8);
    store_matrix((float *)up + hidden * inner, (struct mm_matrix){source->up, inner, hidden},
                 source->to_fp8);
    store_matrix(down, (struct mm_matrix){source->down, hidden, inner}, source->to_fp8);
    return MM_OK;
}

/* Ranks are the parallelism, and the sums of a threaded GEMM would depend on the core count. */
static void keep_openblas_serial(void)
{
    openblas_set_num_threads(1);
}

static size_t widest_row(const struct mm_work *work)
{
    return MM_MAX(work->hidden, 2 * MM_MAX(work->routed.intermediate, work->shared.intermediate));
}

static enum mm_status open_experts(struct mm_engine *engine)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, keep_openblas_serial);
    return mm_device_alloc(
        engine->device, 2 * sizeof(float) * TILE_ROWS * widest_row(&engine->work), &engine->state);
}

static void close_experts(struct mm_engine *engine)
{
    mm_device_free(engine->device, engine->state);
}

static void run_job(const struct mm_engine *engine, const struct mm_weights *weights,
                    const struct mm_job *job, const uint32_t *reads, const uint32_t *writes)
{
    const struct mm_work *work = &engine->work;
    const struct mm_operands operands = mm_job_operands(work, job);
    const struct mm_matrices matrices =
        (job->is_shared ? weights->shared : weights->routed)[job->projection];
    const uint32_t products = job->projection == MM_UP ? 2 * operands.features : operands.features;
    float *in = engine->state, *out = in + TILE_ROWS * widest_row(work);

    for (size_t row = 0; row < job->rows; row++)
        (work->fp8_experts ? mm_widen_fp8 : mm_widen)(
            in + row * operands.depth, operands.in + (size_t)reads[row] * operands.in_bytes,
            operands.depth);
    mm_project(out, in, (const float *)(matrices.first + job->slot * matrices.bytes_each),
               job->rows, products, operands.depth);
    for (size_t row = 0; row < job->rows; row++) {
        float *values = out + row * products;
        for (uint32_t feature = 0; job->projection == MM_UP && feature < operands.features;
             feature++)
            values[feature] *= mm_sigmoid(values[feature]) * values[operands.features + feature];
        (work->fp8_experts && job->projection == MM_UP ? mm_narrow_fp8 : mm_narrow)(
            operands.out + (size_t)writes[row] * operands.out_bytes, values, operands.features);
    }
}

/* With `returns`, each tile's results leave as soon as it is done. */
static bool run_jobs(const struct mm_engine *engine, const struct mm_weights *weights, bool returns)
{
    const struct mm_link *link = mm_transport_link(engine->transport);
    const struct mm_work *work = &engine->work;
    const uint64_t call = work->call->number;
    struct mm_schedule schedule = {0};
    struct mm_job job;
    while (!mm_stopped(&link->watch) && mm_next_job(link, work, &schedule, &job)) {
        uint32_t reads[TILE_ROWS], writes[TILE_ROWS];
        for (uint32_t row = 0; row < job.rows; row++)
            mm_job_row(work, &job, row, &reads[row], &writes[row]);
        if (!mm_await_job(link, work, call, &job, reads))
            return false;
        const uint64_t began = mm_stamp(work);
        run_job(engine, weights, &job, reads, writes);
        mm_stamp_span(work, job.projection == MM_UP ? MM_GEMM_UP : MM_GEMM_DOWN, began);
        mm_finish_job(work, &job);
        if (!returns || job.is_shared || job.projection == MM_UP)
            continue;
        for (uint32_t row = 0; row < job.rows; row++)
            if (!mm_return_rows(link->kind, link, work, call, job.wave, job.first_row + row, 1))
                return false;
    }
    return !mm_stopped(&link->watch);
}

static enum mm_status compute(struct mm_engine *engine, const struct mm_weights *weights,
                              mm_stream stream)
{
    (void)stream;
    run_jobs(engine, weights, false);
    return MM_OK;
}

static enum mm_status run_fused(struct mm_engine *engine, const struct mm_weights *weights,
                                mm_stream stream)
{
    (void)stream;
    const struct mm_link *link = mm_transport_link(engine->transport);
    const struct mm_work *work = &engine->work;
    const struct mm_team alone = {0, 1};
    const uint64_t call = work->call->number;
    const bool computed = !mm_stopped(&link->watch) &&
                          mm_send_tokens(link->kind, link, work, call, alone) &&
                          mm_receive_tokens(link, work, call, mm_expands(work), alone) &&
                          run_jobs(engine, weights, work->ranks > 1);
    mm_finish_sending(link->kind, link, work, MM_LEG_COMBINE, alone.workers);
    if (computed)
        mm_sum_outputs(link, work, call, alone.workers);
    return MM_OK;
}

const struct mm_expert_ops mm_openblas_experts = {
    .name = "openblas",
    .tiling = {.rows = TILE_ROWS,
               .row_unit = 1,
               .features = {MM_MAX_SIZE, MM_MAX_SIZE},
               .activation_copies = 1},
    .matrix_bytes = matrix_bytes,
    .store = store,
    .open = open_experts,
    .close = close_experts,
    .compute = compute,
    .run_fused = run_fused,
};
