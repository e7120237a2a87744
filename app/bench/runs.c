#include "app/bench/runs.h"

#include "app/launch/launch.h"
#include "app/run/run.h"

#include <math.h>

enum { MOST_WORDS = 48 };

struct command {
    int count;
    json_t *words; /* owns them */
    char *argv[MOST_WORDS];
};

static void add_word(struct command *command, json_t *word)
{
    assert(command->count + 1 < MOST_WORDS);
    command->argv[command->count++] = (char *)json_string_value(word);
    json_array_append_new(command->words, word);
}

static json_t *tokens_option(const struct mm_shape *shape, int ranks)
{
    char list[MM_MAX_SHAPE_SIZES * 12] = "";
    for (int size = 0, length = 0; size < shape->sizes; size++)
        length += snprintf(list + length, sizeof list - length, ",%d", shape->tokens[size] / ranks);
    return json_sprintf("--tokens=%s", list + 1);
}

static void add_method(struct command *command, const struct mm_bench *bench)
{
    const struct mm_bench_options *options = &bench->options;
    add_word(command, json_sprintf("--device=%s", mm_device_name(options->device)));
    add_word(command, json_string("--routing"));
    add_word(command, json_string_nocheck(options->routing));
    add_word(command, json_string("--main-loop"));
    add_word(command, json_string_nocheck(options->main_loop));
    add_word(command, json_sprintf("--waves=%d", options->waves));
    add_word(command, json_sprintf("--comm-sms=%d", options->communication_sms));
    add_word(command, json_sprintf("--iters=%d", options->iters));
    add_word(command, json_sprintf("--rest=%g", options->rest_s));
    /* Each result starts on a rested GPU, and its checked iterations have loaded the kernels. */
    add_word(command, json_string("--rounds=1"));
    add_word(command, json_string("--warmup=0"));
    if (bench->rehearsing)
        add_word(command, json_string("--dry-run"));
}

static enum mm_status keep(struct mm_bench *bench, const struct mm_shape *shape,
                           const json_t *document)
{
    json_t *results = json_object_get(document, "results");
    for (size_t i = 0; i < json_array_size(results); i++)
        json_object_set_new(json_array_get(results, i), "shape", json_string(shape->name));
    json_array_extend(bench->results, results);
    mm_report_set(&bench->report, "results", json_copy(bench->results));
    mm_report_add_to_system(&bench->report, json_incref(json_object_get(document, "system")));
    return mm_report_save(&bench->report);
}

enum mm_status mm_bench_run(struct mm_bench *bench, const struct mm_shape *shape, int ranks,
                            const char *const *words)
{
    struct command command = {.words = json_array()};
    add_word(&command, json_string("run"));
    add_word(&command, json_sprintf("--experts=%d", shape->experts));
    add_word(&command, json_sprintf("--hidden=%d", shape->hidden));
    add_word(&command, json_sprintf("--intermediate=%d", shape->intermediate));
    add_word(&command, json_sprintf("--top-k=%d", shape->top_k));
    add_word(&command, json_sprintf("--ranks=%d", ranks));
    add_word(&command, tokens_option(shape, ranks));
    add_method(&command, bench);
    for (; *words; words++)
        add_word(&command, json_string(*words));

    json_t *document = NULL;
    enum mm_status status = mm_run_for_document(command.count, command.argv, &document);
    if (status == MM_OK && !bench->rehearsing)
        status = keep(bench, shape, document);
    json_decref(document);
    json_decref(command.words);
    return status;
}

static bool has_members(const json_t *object, json_t *wanted)
{
    const char *key;
    json_t *value;
    json_object_foreach (wanted, key, value) {
        const json_t *own = json_object_get(object, key);
        if (json_is_number(own) && json_is_number(value)
                ? json_number_value(own) != json_number_value(value)
                : !json_equal(own, value))
            return false;
    }
    return true;
}

const json_t *mm_bench_find(const json_t *objects, json_t *wanted)
{
    size_t index = 0;
    while (index < json_array_size(objects) && !has_members(json_array_get(objects, index), wanted))
        index++;
    json_decref(wanted);
    return json_array_get(objects, index);
}

const json_t *mm_bench_alone(const struct mm_bench *bench, const struct mm_shape *shape, int tokens,
                             int column)
{
    return mm_bench_find(
        bench->results, json_pack("{ss si si ss ss}", "shape", shape->name, "ranks", 1, "tokens",
                                  tokens, "kernel", column == MM_COLUMN_CUBLAS ? "cublas" : "fused",
                                  "dtype", column == MM_COLUMN_FP8 ? "fp8" : "bf16"));
}

double mm_bench_us(const json_t *timed)
{
    const json_t *median = json_object_get(json_object_get(timed, "time_us"), "p50");
    return json_is_number(median) ? json_number_value(median) : NAN;
}

json_t *mm_bench_figure(double value)
{
    return isfinite(value) ? json_real(value) : json_null();
}

void mm_bench_begin_row(struct mm_bench *bench, const char *table, const struct mm_shape *shape,
                        int tokens)
{
    mm_report_add_to_row(&bench->report,
                         json_pack("{ss ss si si si si si so}", "table", table, "shape",
                                   shape->name, "experts", shape->experts, "hidden", shape->hidden,
                                   "intermediate", shape->intermediate, "top_k", shape->top_k,
                                   "tokens", tokens, "routing",
                                   mm_json_text(bench->options.routing)));
}

enum mm_status mm_bench_end_row(struct mm_bench *bench)
{
    /* A run that fails its checks ends the job, so no row is drawn from one. */
    if (!bench->rehearsing)
        mm_report_add_to_row(&bench->report, json_pack("{sb}", "verified", true));
    return mm_report_end_row(&bench->report);
}
