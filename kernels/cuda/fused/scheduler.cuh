/* The warp that claims jobs and waits for their inputs. In a pair, the first block's serves both.
 */
#ifndef MM_KERNELS_CUDA_FUSED_SCHEDULER_CUH
#define MM_KERNELS_CUDA_FUSED_SCHEDULER_CUH

#include "kernels/biases.cuh"
#include "kernels/cuda/fused/pipeline.cuh"
#include "kernels/expert_function.h"

enum { MOST_UNSHARED_ROWS = 128 };

/* Steps left to load when the next job is claimed. Any sooner, and it could wait in a busy block.
 */
enum { CLAIM_LEAD = 16 };

/*
 * Half of a small tile takes a block nearly as long as all of it. So a pair takes two of its
 * columns at once, in the job of the even one, and the job of the odd one is void.
 */
MM_WORKER bool takes_two_columns(const struct mm_work *work, const struct mm_job *job)
{
    return cluster_blocks() > 1 && job->rows <= MOST_UNSHARED_ROWS &&
           (job->column | 1) < mm_job_ffn(work, job)->columns[job->projection];
}

/* A block's column or rows of the job. It may have no rows. */
template <class Loop>
MM_WORKER struct mm_job share_of(const struct mm_work *work, struct mm_job job, uint32_t place)
{
    if (cluster_blocks() == 1 || takes_two_columns(work, &job)) {
        job.column += place;
        job.rows = place < cluster_blocks() ? job.rows : 0;
        return job;
    }
    const uint32_t half = MM_ROUND_UP(MM_CEIL_DIV(job.rows, 2), (uint32_t)Loop::ROW_UNIT);
    const uint32_t first_rows = MM_MIN(half, job.rows);
    job.first_row += place ? first_rows : 0;
    job.rows = place ? job.rows - first_rows : first_rows;
    return job;
}

template <class Loop>
MM_WORKER void write_addresses(const struct mm_work *work, const struct mm_weights *weights,
                               const struct mm_job *job, struct order<Loop> *order)
{
    const struct mm_matrices *matrices =
        &(job->is_shared ? weights->shared : weights->routed)[job->projection];
    const char *matrix = matrices->first + job->slot * matrices->bytes_each;
    const struct mm_operands operands = mm_job_operands(work, job);
    const uint32_t steps =
        MM_CEIL_DIV(operands.depth * Loop::VALUE_BYTES, Loop::STEP_BLOCKS * MM_LINE_BYTES);
    const uint64_t all_steps = (uint64_t)mm_job_ffn(work, job)->columns[job->projection] * steps;
    const uint32_t step_bytes = step_bytes_of<Loop>(work);
    order->job = *job;
    order->operands = operands;
    order->steps = steps;
    order->weights = matrix + (uint64_t)job->column * steps * step_bytes;
    if (Loop::SCALED || Loop::WIDENS)
        order->weight_scales = (const struct mm_block_scales *)(matrix + all_steps * step_bytes) +
                               (Loop::SCALED ? job->column * steps : 0);
}

/* All loads come before any store, so that a short job waits for one round trip to L2. */
template <class Loop>
MM_WORKER void write_orders(const struct mm_work *work, const struct mm_weights *weights,
                            const struct mm_job *job, struct order<Loop> *own)
{
    constexpr uint32_t ROWS_A_LANE = MM_CEIL_DIV(Loop::TILE_ROWS, MM_LANES);
    uint32_t reads[MM_MOST_JOB_BLOCKS][ROWS_A_LANE], writes[MM_MOST_JOB_BLOCKS][ROWS_A_LANE];
    MM_UNROLL
    for (uint32_t place = 0; place < MM_MOST_JOB_BLOCKS; place++) {
        const struct mm_job share = share_of<Loop>(work, *job, place);
        MM_UNROLL
        for (uint32_t pass = 0; pass < ROWS_A_LANE; pass++) {
            const uint32_t row = pass * MM_LANES + mm_lane();
            reads[place][pass] = 0;
            writes[place][pass] = MM_NO_ROW;
            if (row < share.rows)
                mm_job_row(work, &share, row, &reads[place][pass], &writes[place][pass]);
        }
    }
    MM_UNROLL
    for (uint32_t place = 0; place < MM_MOST_JOB_BLOCKS; place++) {
        if (place == cluster_blocks())
            break;
        struct order<Loop> *order = in_block(place, own);
        MM_UNROLL
        for (uint32_t pass = 0; pass < ROWS_A_LANE; pass++) {
            const uint32_t row = pass * MM_LANES + mm_lane();
            if (row < Loop::TILE_ROWS) {
                order->reads[row] = reads[place][pass];
                order->writes[row] = writes[place][pass];
            }
        }
    }
    if ((uint32_t)mm_lane() < cluster_blocks()) {
        const struct mm_job share = share_of<Loop>(work, *job, mm_lane());
        struct order<Loop> *order = in_block(mm_lane(), own);
        write_addresses(work, weights, &share, order);
        order->shares_weights = cluster_blocks() > 1 && !takes_two_columns(work, job);
    }
    mm_sync_lanes(); /* each lane's stores, before the other lanes read the rows and the shares */
}

template <class Loop>
MM_WORKER void write_gate_weights(const struct mm_work *work, struct order<Loop> *own)
{
    MM_NO_UNROLL
    for (uint32_t place = 0; place < cluster_blocks(); place++) {
        struct order<Loop> *order = in_block(place, own);
        MM_NO_UNROLL
        for (uint32_t row = mm_lane(); row < order->job.rows; row += MM_LANES)
            order->gate_weights[row] = mm_job_row_weight(work, &order->job, row);
    }
}

/* Fetched here, so that the math warps do not wait for memory between two jobs. */
template <class Loop>
MM_WORKER void write_biases(const struct mm_work *work, const struct mm_weights *weights,
                            const struct mm_job *job, struct order<Loop> *own)
{
    const bool is_gated = job->projection == MM_UP && work->shape.has_gate;
    const struct mm_ffn *ffn = mm_job_ffn(work, job);
    if (!mm_all_lanes(ffn->adjusts[is_gated ? MM_UP : MM_DOWN]))
        return;
    constexpr uint32_t RUN = MM_BLOCK_LINES / MM_LANES;
    const uint32_t at = mm_lane() * RUN, width = is_gated ? MM_UP_FEATURES : MM_DOWN_FEATURES;
    const uint32_t features = job->projection == MM_UP ? ffn->intermediate : work->shape.hidden;
    MM_NO_UNROLL
    for (uint32_t place = 0; place < cluster_blocks(); place++) {
        struct order<Loop> *order = in_block(place, own);
        *(struct bias_run<RUN> *)&order->biases[at] =
            load_biases<RUN>(mm_job_bias(work, weights, job), at / width,
                             order->job.column * width + at % width, features);
    }
}

template <class Loop>
MM_WORKER bool await_inputs(const struct mm_link *link, const struct mm_work *work, uint64_t call,
                            const struct mm_job *job, struct order<Loop> *own)
{
    const uint32_t waits = job->projection == MM_UP ? cluster_blocks() : 1;
    bool ready = true;
    for (uint32_t place = 0; ready && place < waits; place++) {
        const struct mm_job share = share_of<Loop>(work, *job, place);
        ready = mm_await_job(link, work, call, &share, in_block(place, own)->reads);
    }
    return ready;
}

template <class Loop>
MM_WORKER void run_scheduler(struct pipeline<Loop> *pipe, const struct mm_link *link,
                             const struct mm_work *work, const struct mm_weights *weights)
{
    const uint64_t call = work->buffers.call->number;
    struct mm_schedule schedule = {};
    struct ring_place place = {0, 0};
    bool running = mm_all_lanes(!mm_stopped(&link->watch)) && blockIdx.x >= work->shape.comm_blocks;
    for (;; ring_advance(&place, ORDERS)) {
        struct order<Loop> *order = &pipe->orders[place.slot];
        struct mm_job job;
        barrier_wait_for_published(&pipe->order_free[place.slot], place.lap ^ 1);
        do
            running = running && mm_next_job(link, work, &schedule, &job);
        while (mm_all_lanes(running && job.column % 2 == 1 && takes_two_columns(work, &job)));
        if (running) {
            write_orders(work, weights, &job, order);
            if (work->shape.routed.weighs_gate && !job.is_shared && job.projection == MM_UP)
                write_gate_weights(work, order);
            write_biases(work, weights, &job, order);
            running = await_inputs(link, work, call, &job, order);
        }
        if (!running && (uint32_t)mm_lane() < cluster_blocks())
            in_block(mm_lane(), order)->steps = 0;
        barrier_publish(&pipe->order_ready[place.slot], cluster_blocks());
        /* A short order leaves too little time for a pair's claim, so the one before decides. */
        barrier_wait(&pipe->nearly_loaded[(place.slot + ORDERS - 1) % ORDERS],
                     place.lap ^ (place.slot == 0));
        if (!running)
            return;
        if (cluster_blocks() == 1 || uniform(order->steps) > MM_SHORT_JOB_STEPS)
            barrier_wait(&pipe->nearly_loaded[place.slot], place.lap);
    }
}

#endif
