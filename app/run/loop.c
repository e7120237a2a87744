#include "app/run/loop.h"

#include "app/progress.h"
#include "base/clock.h"
#include "base/hash.h"
#include "transport/core/service.h"

#include <inttypes.h>
#include <math.h>

enum {
    /*
     * How far the host runs ahead of the device. Unbounded, it would block inside the driver on a
     * full launch queue, where it could hold up the ranks that its kernels are waiting for.
     */
    AHEAD = 16,
    MARKS = AHEAD + 2,
    BATCH = 4096, /* iterations between looks at the layer's status */
    SLOW_US = 80000,
};

/* Checked iterations, or timed steps, that run with no gap. */
struct batch {
    enum mm_status (*enqueue)(struct mm_loop *loop, const struct batch *batch, int index);
    int count;
    int keeping; /* checked: how many of the first keep their output */
    int untimed; /* timed: how many come first, to fill the stream and align the ranks */
    double *us;  /* timed: a time for each of the others */
    const char *stage;
    int done_before, total;
};

static bool routing_is_given(const struct mm_loop *loop)
{
    /* The legs alone follow the routing that the whole layer left with the payloads. */
    return !loop->weights || mm_routing_is_given(loop->payloads->plan->routing);
}

static enum mm_status enqueue_forward(void *argument)
{
    struct mm_loop *loop = argument;
    const minimoe_routing routing =
        routing_is_given(loop) ? MINIMOE_ROUTE_GIVEN : MINIMOE_ROUTE_BY_MODEL;
    return mm_from_library(
        minimoe_forward(loop->layer, loop->weights, loop->payloads->tokens, routing, loop->stream));
}

static enum mm_status enqueue_dispatch(void *argument)
{
    struct mm_loop *loop = argument;
    void *rows;
    const uint32_t *first_row;
    return mm_from_library(
        minimoe_dispatch(loop->layer, loop->payloads->tokens, loop->stream, &rows, &first_row));
}

static enum mm_status enqueue_combine(void *argument)
{
    struct mm_loop *loop = argument;
    return mm_from_library(minimoe_combine(loop->layer, loop->stream));
}

static enum mm_status enqueue_copy(const struct mm_loop *loop, void *to, const void *from,
                                   size_t bytes)
{
    return mm_stream_copy(loop->payloads->device, loop->stream, to, from, bytes);
}

static enum mm_status enqueue_payload(const struct mm_loop *loop, const struct mm_payload *payload)
{
    const size_t bytes = routing_is_given(loop) ? loop->payloads->choices_bytes : 0;
    MM_TRY(enqueue_copy(loop, minimoe_topk_experts(loop->layer), payload->experts, bytes));
    MM_TRY(enqueue_copy(loop, minimoe_topk_weights(loop->layer), payload->weights, bytes));
    return enqueue_copy(loop, minimoe_input(loop->layer), payload->input,
                        loop->payloads->rows_bytes);
}

static enum mm_status enqueue_keeping(const struct mm_loop *loop, const struct mm_payload *payload)
{
    const size_t bytes = routing_is_given(loop) ? 0 : loop->payloads->choices_bytes;
    MM_TRY(enqueue_copy(loop, payload->experts, minimoe_topk_experts(loop->layer), bytes));
    MM_TRY(enqueue_copy(loop, payload->weights, minimoe_topk_weights(loop->layer), bytes));
    return enqueue_copy(loop, payload->output, minimoe_output(loop->layer),
                        loop->payloads->rows_bytes);
}

static enum mm_status enqueue_checked(struct mm_loop *loop, const struct batch *batch, int index)
{
    const struct mm_payload *payload =
        &loop->payloads->on_device[(loop->next_payload + index) % MM_PAYLOADS];
    MM_TRY(enqueue_payload(loop, payload));
    for (int step = 0; step < loop->step_count; step++)
        MM_TRY(mm_replay_run(&loop->steps[step]));
    if (index < batch->keeping)
        MM_TRY(enqueue_keeping(loop, payload));
    return mm_from_library(
        minimoe_check_audit(loop->layer, &loop->digest_slots[index], loop->stream));
}

static enum mm_status enqueue_timed(struct mm_loop *loop, const struct batch *batch, int index)
{
    (void)batch;
    return mm_replay_run(&loop->steps[index % loop->step_count]);
}

static enum mm_status enqueue_stamped(struct mm_loop *loop, const struct batch *batch, int index)
{
    (void)batch, (void)index;
    return enqueue_forward(loop);
}

static enum mm_status await_iteration(struct mm_loop *loop, const struct batch *batch, int index)
{
    MM_TRY(mm_timer_await(&loop->timer, (index + 1) % MARKS));
    if (loop->rank->group.rank == 0)
        mm_progress_show(batch->stage, batch->done_before + MM_MAX(index - batch->untimed, 0),
                         batch->total);
    double us;
    MM_TRY(mm_timer_elapsed_us(&loop->timer, index % MARKS, (index + 1) % MARKS, &us));
    if (batch->us && index >= batch->untimed)
        batch->us[index - batch->untimed] = us;
    loop->quickest_us = MM_MIN(loop->quickest_us, us);
    if (loop->stall_us > 0)
        loop->stalled_us += MM_MAX(us - loop->stall_us, 0);
    return MM_OK;
}

static enum mm_status run_batch(struct mm_loop *loop, const struct batch *batch)
{
    const struct mm_run_options *options = &loop->payloads->plan->options;
    const bool late = options->delay_rank == loop->rank->group.rank;
    /* Iterations already in the stream would hide a delay. */
    const int ahead = loop->payloads->device.kind == MM_DEVICE_CUDA && !late ? AHEAD : 1;
    MM_TRY(mm_timer_mark(&loop->timer, 0, loop->stream));
    for (int index = 0; index < batch->count + ahead; index++) {
        if (index >= ahead)
            MM_TRY(await_iteration(loop, batch, index - ahead));
        if (index < batch->count) {
            if (late)
                mm_sleep_ns((uint64_t)(options->delay_us * 1e3));
            MM_TRY(batch->enqueue(loop, batch, index));
            MM_TRY(mm_timer_mark(&loop->timer, (index + 1) % MARKS, loop->stream));
        }
    }
    return mm_from_library(minimoe_wait(loop->layer, loop->stream));
}

/* Ranks enter and leave the iterations together; between the two, only the timeout applies. */
static enum mm_status set_in_step(struct mm_loop *loop, bool in_step)
{
    MM_TRY(mm_group_barrier(&loop->rank->group));
    loop->rank->in_step = in_step;
    return MM_OK;
}

/* `*first_wrong` becomes the number of the first iteration whose digest is not its payload's. */
static enum mm_status run_checked_batch(struct mm_loop *loop, const struct batch *batch,
                                        uint64_t *first_wrong)
{
    const struct mm_device device = loop->payloads->device;
    uint64_t *digests = loop->batch_digests;
    const size_t bytes = (size_t)batch->count * sizeof *digests;
    MM_TRY(mm_stream_fill(device, loop->stream, loop->digest_slots, 0, bytes));
    MM_TRY(run_batch(loop, batch));
    MM_TRY(enqueue_copy(loop, digests, loop->digest_slots, bytes));
    MM_TRY(mm_stream_wait(device, loop->stream));
    for (int index = 0; index < batch->count; index++) {
        loop->checked++;
        if (index < batch->keeping)
            loop->digests[loop->next_payload] = digests[index];
        if (digests[index] != loop->digests[loop->next_payload] && !*first_wrong)
            *first_wrong = loop->checked;
        loop->next_payload = (loop->next_payload + 1) % MM_PAYLOADS;
    }
    return MM_OK;
}

enum mm_status mm_loop_check(struct mm_loop *loop, int iterations, bool fresh)
{
    const int total = fresh ? MM_MAX(iterations, MM_PAYLOADS) : iterations;
    uint64_t first_wrong = 0;
    if (fresh)
        loop->quickest_us = INFINITY;
    MM_TRY(set_in_step(loop, true));
    MM_TRY_LIBRARY(minimoe_check_begin(loop->layer, loop->stream));
    for (int done = 0; done < total; done += BATCH) {
        const struct batch batch = {enqueue_checked,
                                    MM_MIN(total - done, BATCH),
                                    .keeping = fresh && done == 0 ? MM_PAYLOADS : 0,
                                    .stage = "checked iterations",
                                    .done_before = done,
                                    .total = total};
        MM_TRY(run_checked_batch(loop, &batch, &first_wrong));
    }
    /* This comes first, since it can name the link that did the damage. */
    MM_TRY_LIBRARY(minimoe_check_end(loop->layer, loop->stream));
    if (first_wrong)
        return mm_fail(MM_WRONG_RESULT,
                       "rank %d's output in checked iteration %" PRIu64 " differs from an earlier "
                       "one for the same tokens; suspect its GPU or its links",
                       loop->rank->group.rank, first_wrong);
    return set_in_step(loop, false);
}

/* Batches count steps. */
static enum mm_status run_timed(struct mm_loop *loop, const struct mm_burst *burst)
{
    const int steps = burst->count * loop->step_count;
    int warmup = burst->warmup * loop->step_count;
    struct batch batch = {enqueue_timed, BATCH, .stage = "warm-up", .total = warmup};
    for (; warmup > BATCH; warmup -= BATCH, batch.done_before += BATCH)
        MM_TRY(run_batch(loop, &batch));
    for (int done = 0; done < steps; done += BATCH) {
        const int untimed = done == 0 ? warmup : loop->step_count;
        batch = (struct batch){enqueue_timed,
                               untimed + MM_MIN(steps - done, BATCH),
                               .untimed = untimed,
                               .us = burst->us + done,
                               .stage = "timed iterations",
                               .done_before = burst->done_before * loop->step_count + done,
                               .total = MM_MAX(burst->total * loop->step_count, steps)};
        MM_TRY(run_batch(loop, &batch));
    }
    return MM_OK;
}

static enum mm_status keep_slowest(const struct mm_group *group, double *us, int iters)
{
    const int chunk = MM_MIN(iters, MM_MAX(BATCH * 4 / group->size, 1));
    double all[(size_t)chunk * group->size];
    for (int first = 0; first < iters; first += chunk) {
        const int count = MM_MIN(chunk, iters - first);
        MM_TRY(mm_group_gather(group, us + first, all, count * sizeof *us));
        for (int i = 0; i < count * group->size; i++)
            us[first + i % count] = MM_MAX(us[first + i % count], all[i]);
    }
    return MM_OK;
}

enum mm_status mm_loop_fetch(struct mm_loop *loop)
{
    struct mm_payloads *payloads = loop->payloads;
    MM_TRY(mm_payloads_fetch(payloads));
    loop->output_hash = mm_hash_bytes(0, payloads->on_host[0].output, payloads->rows_bytes);
    double us = loop->quickest_us;
    MM_TRY(keep_slowest(&loop->rank->group, &us, 1));
    loop->is_slow = us >= SLOW_US;
    return MM_OK;
}

enum mm_status mm_loop_check_output(const struct mm_loop *loop)
{
    /* The host's copy of another payload's output has been verified, and is free to use. */
    const struct mm_payloads *payloads = loop->payloads;
    mm_bf16 *last = payloads->on_host[1].output;
    MM_TRY(
        mm_device_copy(payloads->device, last, minimoe_output(loop->layer), payloads->rows_bytes));
    if (mm_hash_bytes(0, last, payloads->rows_bytes) == loop->output_hash)
        return MM_OK;
    return mm_fail(MM_WRONG_RESULT,
                   "rank %d's last timed output differs from the verified one; suspect its GPU or "
                   "its links",
                   loop->rank->group.rank);
}

enum mm_status mm_loop_prime(struct mm_loop *loop)
{
    const struct mm_payloads *payloads = loop->payloads;
    loop->next_payload = 1;
    MM_TRY(enqueue_payload(loop, &payloads->on_device[0]));
    MM_TRY(mm_stream_fill(payloads->device, loop->stream, minimoe_output(loop->layer), 0xff,
                          payloads->rows_bytes));
    return mm_stream_wait(payloads->device, loop->stream);
}

enum mm_status mm_loop_time(struct mm_loop *loop, struct mm_burst burst)
{
    const cpu_set_t cpus = mm_services_keep_off();
    mm_sleep_ns((uint64_t)(burst.rest_s * 1e9));
    enum mm_status status = set_in_step(loop, true);
    if (status == MM_OK)
        status = run_timed(loop, &burst);
    sched_setaffinity(0, sizeof cpus, &cpus);
    MM_TRY(status);
    MM_TRY(set_in_step(loop, false));
    return keep_slowest(&loop->rank->group, burst.us, burst.count * loop->step_count);
}

enum mm_status mm_loop_trace(struct mm_loop *loop, const char **json)
{
    /* The first ones bring the ranks into step. On the CPU, none is queued ahead. */
    const int calls = loop->is_slow ? 1 : loop->payloads->device.kind == MM_DEVICE_CUDA ? 4 : 2;
    const struct batch batch = {enqueue_stamped, calls, .stage = "stamped calls", .total = calls};
    MM_TRY(mm_group_barrier(&loop->rank->group));
    MM_TRY_LIBRARY(minimoe_trace_begin(loop->layer, loop->stream));
    MM_TRY(set_in_step(loop, true));
    MM_TRY(run_batch(loop, &batch));
    MM_TRY(set_in_step(loop, false));
    return mm_from_library(minimoe_trace_end(loop->layer, loop->stream, json));
}

static void abort_layer(void *layer, enum mm_status status, const char *cause)
{
    (void)status, (void)cause;
    minimoe_abort(layer);
}

enum mm_status mm_loop_open(struct mm_loop *loop, const minimoe_config *config)
{
    const struct mm_group *group = &loop->rank->group;
    const struct mm_device device = loop->payloads->device;
    loop->group = mm_rank_library_group(loop->rank);
    MM_TRY(mm_group_barrier(group));
    MM_TRY_LIBRARY(minimoe_create(config, &loop->group, &loop->layer));
    loop->hook = (struct mm_failure_hook){MM_STAGE_STOP, abort_layer, loop->layer, NULL};
    mm_job_add_hook(&loop->hook);

    MM_TRY(mm_timer_create(device, MARKS, &loop->timer));
    MM_TRY(mm_device_alloc(device, BATCH * sizeof(uint64_t), (void **)&loop->digest_slots));
    MM_TRY(mm_host_alloc(device, BATCH * sizeof(uint64_t), (void **)&loop->batch_digests));
    /* The driver may load a kernel for its first copy and its first fill. */
    MM_TRY(enqueue_payload(loop, &loop->payloads->on_device[0]));
    MM_TRY(mm_stream_warm(device, loop->stream, loop->digest_slots));

    loop->step_count = loop->weights ? 1 : MM_LOOP_LEGS;
    loop->steps[0] = (struct mm_replay){loop->weights ? enqueue_forward : enqueue_dispatch, loop,
                                        loop->stream, NULL};
    loop->steps[MM_LOOP_COMBINE] = (struct mm_replay){enqueue_combine, loop, loop->stream, NULL};
    MM_TRY(mm_group_barrier(group));
    for (int step = 0; step < loop->step_count && minimoe_can_capture(loop->layer); step++)
        MM_TRY(mm_replay_capture(device, &loop->steps[step]));
    return mm_group_barrier(group);
}

enum mm_status mm_loop_close(struct mm_loop *loop)
{
    MM_TRY(mm_group_barrier(&loop->rank->group));
    mm_job_remove_hook(&loop->hook);
    for (int step = 0; step < loop->step_count; step++)
        mm_replay_release(&loop->steps[step]);
    mm_timer_destroy(&loop->timer);
    mm_device_free(loop->payloads->device, loop->digest_slots);
    mm_host_free(loop->payloads->device, loop->batch_digests);
    minimoe_destroy(loop->layer);
    return MM_OK;
}
