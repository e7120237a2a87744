#include "app/project/readings.h"

#include "app/inputs/text.h"
#include "app/project/estimate.h"
#include "base/parse.h"

#include <math.h>

enum {
    FEW_TOKENS = 128,
    READING_ROWS = 64,      /* an expert with no more waits for its weights */
    MULTIPLYING_ROWS = 256, /* and one with as many, for its arithmetic */
    SMALL_MESSAGE_BYTES = 16,
    LONG_LEG_BYTES = 32 << 20,
    SEARCH_STEPS = 50,
};

const char *mm_saved_text(json_t *object, const char *key)
{
    const char *text = json_string_value(mm_json_member(object, key));
    return text ? text : "";
}

static bool has(json_t *object, const char *key, const char *text)
{
    return strcmp(mm_saved_text(object, key), text) == 0;
}

/* A back end's figures take the places of the proxy's, among constants of its own. */
static bool is_by(json_t *result, enum mm_submitter submitter)
{
    if (mm_json_member(result, "back_end"))
        return submitter == MM_BY_PROXY;
    return has(result, "transport", mm_modelled_transport(submitter));
}

static double number(json_t *object, const char *key)
{
    json_t *value = mm_json_member(object, key);
    return json_is_number(value) ? json_number_value(value) : NAN;
}

static double median(json_t *object, const char *key)
{
    return number(mm_json_member(object, key), "p50");
}

static json_t *leg_of(json_t *result, const char *name)
{
    return mm_json_member(mm_json_member(result, "legs"), name);
}

static double link_gbps(json_t *result)
{
    if (has(result, "experiment", "bandwidth"))
        return 8 * median(result, "gb_per_s");
    double best = NAN;
    json_t *legs[] = {leg_of(result, "dispatch"), leg_of(result, "combine")};
    for (size_t i = 0; i < MM_LENGTH(legs); i++)
        if (number(legs[i], "wire_bytes") / number(result, "ranks") >= LONG_LEG_BYTES)
            best = fmax(best, 8 * number(legs[i], "wire_gb_per_s"));
    return best;
}

/* Through the calls that the layer makes. */
static bool times_the_layers_put(json_t *result, enum mm_submitter submitter)
{
    return has(result, "experiment", "issue") && is_by(result, submitter) &&
           has(result, "path", "shared") && number(result, "bytes") <= SMALL_MESSAGE_BYTES &&
           number(result, "delay_us") == 0 && !has(result, "connection", "dc");
}

static double latency(json_t *result, enum mm_submitter submitter, const char *figure)
{
    return times_the_layers_put(result, submitter) ? median(result, figure) : NAN;
}

bool mm_reading_shows_wqe_path(json_t *result)
{
    return times_the_layers_put(result, MM_BY_WQES) ||
           (is_by(result, MM_BY_WQES) && mm_json_member(result, "kernel"));
}

/* With the writes a visit of the paper's curve for that connection. */
static bool is_all_to_all(json_t *result, bool uses_dc)
{
    return has(result, "experiment", "scaling") && is_by(result, MM_BY_WQES) &&
           has(result, "connection", uses_dc ? "dc" : "rc") && has(result, "role", "both") &&
           number(result, "burst") == (uses_dc ? 256 : 32) &&
           number(result, "bytes") <= SMALL_MESSAGE_BYTES;
}

static bool is_one_warm_worker(json_t *result)
{
    return has(result, "experiment", "rate") && is_by(result, MM_BY_PROXY) &&
           has(result, "state", "warm") &&
           (mm_json_member(result, "back_end") ? number(result, "bytes") <= SMALL_MESSAGE_BYTES
                                               : number(result, "proxy_workers") == 1);
}

static double gpu_sms(json_t *document)
{
    json_t *ranks = mm_json_member(mm_json_member(document, "system"), "ranks");
    return number(json_array_get(ranks, 0), "sms");
}

/* A run has one model. A benchmark has one for each shape, in its rows. */
static json_t *shape_of(json_t *document, json_t *result)
{
    json_t *rows = mm_json_member(document, "rows");
    for (size_t i = 0; i < json_array_size(rows); i++)
        if (has(json_array_get(rows, i), "shape", mm_saved_text(result, "shape")))
            return json_array_get(rows, i);
    return mm_json_member(document, "model");
}

/* A run of one rank that has a whole GPU, in the model's terms. */
struct lone_run {
    struct mm_model model;
    struct mm_rank_traffic rank;
    struct mm_job_traffic traffic;
    struct mm_scenario scenario;
};

static bool read_lone_run(json_t *document, json_t *result, struct lone_run *run)
{
    json_t *shape = shape_of(document, result);
    struct mm_model *model = &run->model;
    int tokens, used, waves;
    *run = (struct lone_run){0};
    if (number(result, "ranks") != 1 || !has(result, "kernel", "fused") ||
        number(result, "sms") < 0.9 * gpu_sms(document) || mm_json_member(result, "delay_us") ||
        !mm_whole_number(number(shape, "hidden"), 1, MM_MAX_SIZE, &model->hidden) ||
        !mm_whole_number(number(shape, "intermediate"), 1, MM_MAX_SIZE, &model->intermediate) ||
        !mm_whole_number(number(shape, "experts"), 1, MM_MAX_EXPERTS, &model->experts) ||
        !mm_whole_number(number(shape, "top_k"), 1, MM_MAX_TOP_K, &model->top_k) ||
        !mm_whole_number(number(result, "tokens"), 1, MM_MAX_RANK_TOKENS, &tokens) ||
        !mm_whole_number(number(result, "experts_used"), 1, model->experts, &used) ||
        !mm_whole_number(number(result, "waves"), 1, tokens, &waves))
        return false;
    mm_whole_number(number(shape, "shared_intermediate"), 0, MM_MAX_SIZE,
                    &model->shared_intermediate);
    model->function = has(shape, "expert_function", "relu2") ? MM_RELU2 : MM_SWIGLU;
    int dtype, dispatch_dtype;
    const char *of_weights = mm_json_member(result, "weight_dtype") ? "weight_dtype" : "dtype";
    /* Widening may bound a 4-bit layer, so its time says nothing of the other formats' rates. */
    if (mm_parse_choice("dtype", MM_TOKEN_FORMAT_CHOICES, mm_saved_text(result, of_weights),
                        &dtype) != MM_OK ||
        mm_parse_choice("dtype", MM_TOKEN_FORMAT_CHOICES, mm_saved_text(result, "dispatch_dtype"),
                        &dispatch_dtype) != MM_OK)
        return false;
    model->formats = mm_formats_for(dtype, dispatch_dtype);

    const uint64_t rows = (uint64_t)tokens * model->top_k;
    const uint32_t row_bytes = model->hidden * sizeof(mm_bf16);
    run->rank = (struct mm_rank_traffic){
        .tokens = tokens, .terms = rows, .expert_rows = rows, .experts_used = used};
    run->traffic.ranks = &run->rank;
    run->traffic.work = (struct mm_work){
        .shape = {.ranks = 1,
                  .row_bytes = row_bytes,
                  .token_bytes = mm_format_row_bytes(model->formats.tokens, model->hidden),
                  .passes = 1,
                  .pass_ends = {1},
                  .formats = model->formats},
        .buffers = {.waves = waves, .ring_waves = waves, .pool_waves = 1}};
    run->scenario =
        (struct mm_scenario){model, &run->traffic, .fused = true,
                             .runs_router = has(result, "routing", "model"), .ranks_per_gpu = 1};
    return true;
}

/* What is left of a leg of few tokens once its rows are accounted for. */
static double fixed_us(const struct lone_run *run, json_t *result, enum mm_leg leg,
                       const double *known)
{
    if (run->rank.tokens > FEW_TOKENS)
        return NAN;
    json_t *measured = leg_of(result, leg == MM_LEG_DISPATCH ? "dispatch" : "combine");
    const double rows_us = mm_estimate(&run->scenario, known).leg[leg].busy_us[MM_LIMIT_MEMORY];
    const double left_us = median(measured, "time_us") - rows_us;
    return left_us >= 0 ? left_us : NAN;
}

/* The rate at which the model gives the measured time, or NAN if there is none. */
static double solve_rate(const struct lone_run *run, json_t *result, enum mm_constant rate,
                         const double *known)
{
    const double least = 1e-6, most = 1e6, measured_us = median(result, "time_us");
    double trial[MM_CONSTANTS], low = least, high = most;
    memcpy(trial, known, sizeof trial);
    for (int step = 0; step < SEARCH_STEPS; step++) {
        trial[rate] = sqrt(low * high);
        *(mm_estimate(&run->scenario, trial).layer.us > measured_us ? &low : &high) = trial[rate];
    }
    return low > least && high < most ? low : NAN;
}

static double lone_reading(enum mm_constant constant, json_t *document, json_t *result,
                           const double *known)
{
    struct lone_run run;
    if (!read_lone_run(document, result, &run))
        return NAN;
    if (constant == MM_DISPATCH_FIXED_US || constant == MM_COMBINE_FIXED_US)
        return fixed_us(&run, result,
                        constant == MM_DISPATCH_FIXED_US ? MM_LEG_DISPATCH : MM_LEG_COMBINE, known);
    const uint64_t rows = run.rank.expert_rows / run.rank.experts_used;
    const bool tells =
        constant == MM_WEIGHTS_TB_PER_S
            ? rows <= READING_ROWS
            : rows >= MULTIPLYING_ROWS && constant == mm_tflops_of(run.model.formats.multiply);
    return tells ? solve_rate(&run, result, constant, known) : NAN;
}

double mm_reading(enum mm_constant constant, json_t *document, json_t *result,
                  const double known[MM_CONSTANTS])
{
    switch (constant) {
    case MM_LINK_GBPS:
        return link_gbps(result);
    case MM_WQE_ISSUE_US:
        return latency(result, MM_BY_WQES, "issue_us");
    case MM_WQE_ROUND_TRIP_US:
        return latency(result, MM_BY_WQES, "round_trip_us");
    case MM_PROXY_ISSUE_US:
        return latency(result, MM_BY_PROXY, "issue_us");
    case MM_PROXY_ROUND_TRIP_US:
        return latency(result, MM_BY_PROXY, "round_trip_us");
    case MM_NIC_MESSAGES_PER_S:
        return is_all_to_all(result, false) ? median(result, "messages_per_s") : NAN;
    case MM_PROXY_MESSAGES_PER_S:
        return is_one_warm_worker(result) ? median(result, "messages_per_s") : NAN;
    case MM_KNEE_CONNECTIONS:
    case MM_DC_KNEE_CONNECTIONS:
        return is_all_to_all(result, constant == MM_DC_KNEE_CONNECTIONS)
                   ? number(result, "knee_connections")
                   : NAN;
    case MM_KNEE_EXPONENT:
    case MM_DC_KNEE_EXPONENT:
        return is_all_to_all(result, constant == MM_DC_KNEE_EXPONENT) ? number(result, "exponent")
                                                                      : NAN;
    case MM_GPU_SMS:
        return gpu_sms(document);
    case MM_MEMORY_TB_PER_S:
        return number(mm_json_member(document, "ceilings"), "read_tb_per_s");
    case MM_DC_US:
    case MM_NODE_GB_PER_S:
    case MM_GPU_MEMORY_GB:
        return NAN;
    default:
        return lone_reading(constant, document, result, known);
    }
}

bool mm_reading_is_peak(enum mm_constant constant)
{
    return constant == MM_LINK_GBPS || constant == MM_NIC_MESSAGES_PER_S ||
           constant == MM_PROXY_MESSAGES_PER_S;
}
