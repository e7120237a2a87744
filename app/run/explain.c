#include "app/run/explain.h"

#include "app/fields.h"
#include "app/run/record.h"
#include "base/hash.h"

#include <inttypes.h>

static const char *const parts[] = {
    "total_us", "routing_us",      "issuing_us",   "dispatch_wait_us",
    "gemm_us",  "combine_wait_us", "reduction_us", "communication_hidden"};

static const struct mm_column columns[] = {
    {.key = "tokens", .name = "tokens", .width = 6},
    {.key = "variant", .name = "variant", .width = 12},
    {"breakdown.total_us", "total", "us", 8, "%.1f", 1},
    {"breakdown.routing_us", "routing", "us", 8, "%.1f", 1},
    {"breakdown.issuing_us", "issuing", "us", 8, "%.1f", 1},
    {"breakdown.dispatch_wait_us", "dispatch", "us", 8, "%.1f", 1},
    {"breakdown.gemm_us", "GEMMs", "us", 8, "%.1f", 1},
    {"breakdown.combine_wait_us", "combine", "us", 8, "%.1f", 1},
    {"breakdown.reduction_us", "reduction", "us", 9, "%.1f", 1},
    {"breakdown.communication_hidden", "hidden", "%", 6, "%.0f", 0.01},
    {0},
};

static double call_us(const json_t *call)
{
    return mm_number_of(call, "total_us");
}

static double busy_us(const json_t *call)
{
    return call_us(call) - mm_number_of(call, "dispatch_wait_us") -
           mm_number_of(call, "combine_wait_us");
}

static double arrival_us(const json_t *arrival)
{
    return json_is_object(arrival) ? mm_number_of(arrival, "us") : -1;
}

static double tokens_us(const json_t *call)
{
    return arrival_us(json_object_get(call, "last_tokens"));
}

static double results_us(const json_t *call)
{
    return arrival_us(json_object_get(call, "last_results"));
}

static const json_t *longest(const json_t *calls, double (*us)(const json_t *call))
{
    const json_t *found = json_array_get(calls, 0);
    for (size_t rank = 1; rank < json_array_size(calls); rank++)
        if (us(json_array_get(calls, rank)) > us(found))
            found = json_array_get(calls, rank);
    return found;
}

static json_t *name_rank(const json_t *calls, double (*us)(const json_t *call))
{
    const json_t *call = longest(calls, us);
    return json_pack("{sO sO sf}", "rank", json_object_get(call, "rank"), "host",
                     json_object_get(call, "host"), "us", us(call));
}

static json_t *name_pair(const json_t *receiver, const char *key, const json_t *calls)
{
    const json_t *arrival = json_object_get(receiver, key);
    if (!json_is_object(arrival))
        return json_null();
    const json_t *sender = json_array_get(calls, (size_t)mm_number_of(arrival, "peer"));
    return json_pack("{sO sO sO sO sf}", "from", json_object_get(sender, "rank"), "from_host",
                     json_object_get(sender, "host"), "to", json_object_get(receiver, "rank"),
                     "to_host", json_object_get(receiver, "host"), "us", arrival_us(arrival));
}

static json_t *explanation(const json_t *calls)
{
    const json_t *slowest = longest(calls, call_us);
    json_t *breakdown = json_object(), *by_rank = json_object();
    for (size_t part = 0; part < MM_LENGTH(parts); part++) {
        json_t *values = json_array();
        for (size_t rank = 0; rank < json_array_size(calls); rank++)
            json_array_append(values, json_object_get(json_array_get(calls, rank), parts[part]));
        json_object_set_new(by_rank, parts[part], values);
        json_object_set(breakdown, parts[part], json_object_get(slowest, parts[part]));
    }
    return json_pack("{so so so so s{so so}}", "breakdown", breakdown, "rank_breakdown", by_rank,
                     "slowest_rank", name_rank(calls, call_us), "busiest_rank",
                     name_rank(calls, busy_us), "slowest_pair", "dispatch",
                     name_pair(longest(calls, tokens_us), "last_tokens", calls), "combine",
                     name_pair(longest(calls, results_us), "last_results", calls));
}

/* The CPU ranks of a host share a clock, but each GPU has its own. */
static json_t *identity(const struct mm_seat *seat, int rank)
{
    const uint64_t clock = mm_hash_bytes(mm_hash_bytes(0, seat->host, strlen(seat->host)),
                                         seat->gpu.uuid, sizeof seat->gpu.uuid);
    return json_pack("{si so so}", "rank", rank, "host", mm_json_text(seat->host), "clock",
                     json_sprintf("%" PRIx64, clock));
}

static void add_to_timeline(struct mm_run *run, const json_t *calls, int size,
                            const struct mm_variant *variant)
{
    char title[256];
    snprintf(title, sizeof title, "%" PRIu64 " tokens, %s", mm_plan_all_tokens(&run->plan, size),
             variant->name);
    mm_trace_file_add(&run->timeline, title, calls);
}

enum mm_status mm_explain(struct mm_runner *runner, struct mm_loop *loop, int size,
                          const struct mm_variant *variant)
{
    const bool with_timeline = runner->run->plan.options.trace != NULL;
    const char *stamps;
    MM_TRY(mm_loop_prime(loop));
    MM_TRY(mm_loop_trace(loop, &stamps));
    MM_TRY(mm_loop_check_output(loop));

    json_t *call = json_loads(stamps, 0, NULL), *calls;
    json_object_update_new(call, identity(&runner->seat, runner->group->rank));
    if (!with_timeline)
        json_object_del(call, "spans");
    const enum mm_status status = mm_rank_collect_json(runner->rank, call, &calls);
    if (calls)
        mm_record(runner, explanation(calls));
    if (calls && with_timeline)
        add_to_timeline(runner->run, calls, size, variant);
    json_decref(call);
    json_decref(calls);
    return status;
}

static void say_pair(struct mm_report *report, const char *rows, const json_t *pair)
{
    if (json_is_object(pair))
        MM_REPORT_SAY(report, "  last %s: from rank %.0f (%s) to rank %.0f (%s), at %.1f us", rows,
                      mm_number_of(pair, "from"), mm_text_of(pair, "from_host"),
                      mm_number_of(pair, "to"), mm_text_of(pair, "to_host"),
                      mm_number_of(pair, "us"));
}

void mm_explain_print(struct mm_report *report)
{
    mm_report_print_aside(
        report, "One stamped call, on its slowest rank. Dispatch and combine are waits for them.",
        "breakdown", columns);
    for (size_t i = 0; i < json_array_size(report->rows); i++) {
        const json_t *row = json_array_get(report->rows, i);
        const json_t *slowest = json_object_get(row, "slowest_rank");
        const json_t *busiest = json_object_get(row, "busiest_rank");
        const json_t *pairs = json_object_get(row, "slowest_pair");
        if (mm_number_of(row, "ranks") < 2)
            continue;
        MM_REPORT_SAY(report, "%.0f tokens, %s: rank %.0f (%s) is slowest, rank %.0f (%s) busiest",
                      mm_number_of(row, "tokens"), mm_text_of(row, "variant"),
                      mm_number_of(slowest, "rank"), mm_text_of(slowest, "host"),
                      mm_number_of(busiest, "rank"), mm_text_of(busiest, "host"));
        say_pair(report, "tokens", json_object_get(pairs, "dispatch"));
        say_pair(report, "results", json_object_get(pairs, "combine"));
    }
}

enum mm_status mm_explain_too_slow(const struct mm_report *report, double least_tokens_per_s)
{
    for (size_t i = 0; i < json_array_size(report->rows); i++) {
        const json_t *row = json_array_get(report->rows, i);
        const json_t *busiest = json_object_get(row, "busiest_rank");
        const json_t *pair = json_object_get(json_object_get(row, "slowest_pair"), "dispatch");
        if (mm_number_of(row, "tokens_per_s") >= least_tokens_per_s)
            continue;
        mm_set_error_message(
            "%s ran %.0f tokens at %.0f a second, below the minimum of %.0f; look at the "
            "busiest rank, %.0f on %s",
            mm_text_of(row, "variant"), mm_number_of(row, "tokens"),
            mm_number_of(row, "tokens_per_s"), least_tokens_per_s, mm_number_of(busiest, "rank"),
            mm_text_of(busiest, "host"));
        if (!json_is_object(pair))
            return MM_TOO_SLOW;
        return mm_fail(MM_TOO_SLOW, "%s, and at rank %.0f on %s, whose tokens came last",
                       mm_error_message(), mm_number_of(pair, "from"),
                       mm_text_of(pair, "from_host"));
    }
    return MM_OK;
}
