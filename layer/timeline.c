#include "layer/timeline.h"

#include <stdio.h>
#include <stdlib.h>

/* Activities of one track never overlap. */
static const struct {
    const char *name, *track;
} activities[] = {
    [MM_SENDING] = {"send tokens", "send"},        [MM_RECEIVING] = {"receive tokens", "receive"},
    [MM_GEMM_UP] = {"gate and up", "GEMM"},        [MM_GEMM_DOWN] = {"down", "GEMM"},
    [MM_RETURNING] = {"return results", "return"}, [MM_SUMMING] = {"sum", "sum"},
};

struct interval {
    uint64_t begin, end;
};

/* Idle nanoseconds of the average block. */
struct parts {
    double issuing, dispatch_wait;
};

static bool is_gemm(const struct mm_span *span)
{
    return span->activity == MM_GEMM_UP || span->activity == MM_GEMM_DOWN;
}

static uint64_t track_of(const struct mm_span *span)
{
    return (uint64_t)span->block << 32 | (is_gemm(span) ? MM_GEMM_UP : span->activity);
}

static int by_track_then_time(const void *left, const void *right)
{
    const struct mm_span *a = left, *b = right;
    if (track_of(a) != track_of(b))
        return track_of(a) < track_of(b) ? -1 : 1;
    return (a->begin_ns > b->begin_ns) - (a->begin_ns < b->begin_ns);
}

/* The warps of a block do the same thing side by side; its track shows when any of them does. */
static void merge_tracks(struct mm_timeline *timeline)
{
    struct mm_span *spans = timeline->spans;
    uint32_t kept = 0;
    qsort(spans, timeline->count, sizeof *spans, by_track_then_time);
    for (uint32_t index = 0; index < timeline->count; index++) {
        struct mm_span *last = kept ? &spans[kept - 1] : NULL;
        if (last && track_of(last) == track_of(&spans[index]) &&
            spans[index].begin_ns < last->end_ns)
            last->end_ns = MM_MAX(last->end_ns, spans[index].end_ns);
        else
            spans[kept++] = spans[index];
    }
    timeline->count = kept;
}

/* From the first begin to the last end of some activities; `begin` is UINT64_MAX without any. */
static struct interval extent(const struct mm_timeline *timeline, enum mm_activity first,
                              enum mm_activity last)
{
    struct interval all = {UINT64_MAX, 0};
    for (const struct mm_span *span = timeline->spans; span < timeline->spans + timeline->count;
         span++)
        if (span->activity >= first && span->activity <= last)
            all =
                (struct interval){MM_MIN(all.begin, span->begin_ns), MM_MAX(all.end, span->end_ns)};
    return all;
}

static double length(uint64_t begin, uint64_t end)
{
    return end > begin ? (double)(end - begin) : 0;
}

/* A block that idles before its first job, or before an up job, lacks tokens or their plan. */
static struct parts idle_for_dispatch(const struct mm_timeline *timeline, uint64_t start,
                                      uint64_t issued, uint64_t first_gemm)
{
    struct parts idle = {0, 0};
    const struct mm_span *last = NULL;
    uint32_t blocks = 0;
    for (const struct mm_span *span = timeline->spans; span < timeline->spans + timeline->count;
         span++) {
        if (!is_gemm(span))
            continue;
        if (!last || last->block != span->block) {
            const uint64_t ready = span->activity == MM_GEMM_UP ? span->begin_ns : first_gemm;
            blocks++;
            idle.issuing += length(start, MM_MIN(issued, ready));
            idle.dispatch_wait += length(issued, ready);
        } else if (span->activity == MM_GEMM_UP) {
            idle.dispatch_wait += length(last->end_ns, span->begin_ns);
        }
        last = span;
    }
    const uint32_t all = MM_MAX(timeline->gemm_blocks, blocks), jobless = all - blocks;
    idle.issuing += jobless * length(start, MM_MIN(issued, first_gemm));
    idle.dispatch_wait += jobless * length(issued, first_gemm);
    return (struct parts){idle.issuing / all, idle.dispatch_wait / all};
}

/* Adds the peer that was awaited last, and gives the time, or 0. */
static uint64_t name_last_peer(const struct mm_timeline *timeline, enum mm_leg leg, const char *key,
                               json_t *record)
{
    uint32_t last = 0;
    for (uint32_t peer = 1; peer < timeline->ranks; peer++)
        if (timeline->traffic[peer].arrived_ns[leg] > timeline->traffic[last].arrived_ns[leg])
            last = peer;
    const uint64_t stamp = timeline->traffic[last].arrived_ns[leg];
    const uint64_t arrived = stamp >= timeline->began_ns ? stamp : 0; /* not an earlier slice's */
    json_object_set_new(record, key,
                        arrived ? json_pack("{sisf}", "peer", (int)last, "us",
                                            length(timeline->began_ns, arrived) / 1e3)
                                : json_null());
    return arrived;
}

static json_t *span_row(const struct mm_timeline *timeline, const char *name, const char *track,
                        struct interval span)
{
    return json_pack("[ssff]", name, track, length(timeline->began_ns, span.begin) / 1e3,
                     length(span.begin, span.end) / 1e3);
}

static json_t *span_rows(const struct mm_timeline *timeline, uint64_t start)
{
    json_t *rows = json_array();
    json_array_append_new(
        rows, span_row(timeline, "route", "route", (struct interval){timeline->began_ns, start}));
    for (const struct mm_span *span = timeline->spans; span < timeline->spans + timeline->count;
         span++) {
        char track[32];
        snprintf(track, sizeof track, "block %u %s", span->block, activities[span->activity].track);
        json_array_append_new(rows, span_row(timeline, activities[span->activity].name, track,
                                             (struct interval){span->begin_ns, span->end_ns}));
    }
    return rows;
}

/* Empty, at the end of dispatch, on a rank that had nothing to multiply. */
static struct interval find_gemms(const struct mm_timeline *timeline, uint64_t tokens_in,
                                  uint64_t results_in)
{
    const struct interval stamped = extent(timeline, MM_GEMM_UP, MM_GEMM_DOWN);
    if (stamped.end)
        return stamped;
    const uint64_t dispatched = MM_MAX(extent(timeline, MM_SENDING, MM_RECEIVING).end, tokens_in);
    /* A library's GEMMs lie between the legs. With no row to return, a wait would end them. */
    const bool only_waits =
        !extent(timeline, MM_RETURNING, MM_RETURNING).end && (results_in || timeline->by_exchange);
    const struct interval combine = extent(timeline, MM_RETURNING, MM_SUMMING);
    const bool computed = timeline->unstamped_gemms && combine.end && !only_waits;
    return (struct interval){dispatched, computed ? MM_MAX(dispatched, combine.begin) : dispatched};
}

void mm_timeline_explain(struct mm_timeline *timeline, json_t *record)
{
    merge_tracks(timeline);
    const struct interval all = extent(timeline, MM_SENDING, MM_SUMMING);
    const struct interval returning = extent(timeline, MM_RETURNING, MM_RETURNING);
    const uint64_t tokens_in = name_last_peer(timeline, MM_LEG_DISPATCH, "last_tokens", record);
    const uint64_t results_in = name_last_peer(timeline, MM_LEG_COMBINE, "last_results", record);
    /* A lone rank only waits for its plan. */
    const bool issues_first = timeline->ranks > 1 && !timeline->streams;
    const uint64_t issued = issues_first ? extent(timeline, MM_SENDING, MM_SENDING).end : all.begin;

    const struct interval gemms = find_gemms(timeline, tokens_in, results_in);
    const struct parts idle = idle_for_dispatch(timeline, all.begin, issued, gemms.begin);
    /* NCCL and MPI deliver between two launches, where nobody stamps an arrival. */
    const uint64_t first_sum = extent(timeline, MM_SUMMING, MM_SUMMING).begin;
    const uint64_t delivered = timeline->ranks > 1 && first_sum <= all.end ? first_sum : 0;
    const uint64_t last_in = MM_MAX(delivered, MM_MAX(tokens_in, results_in));
    const uint64_t combined = MM_MAX(MM_MAX(gemms.end, returning.end), last_in);
    const uint64_t end = MM_MAX(all.end, combined);
    const double gemm = length(all.begin, gemms.end) - idle.issuing - idle.dispatch_wait;
    const double combine_wait = length(gemms.end, combined);

    const uint64_t dispatched = MM_MAX(MM_MAX(issued, tokens_in), gemms.begin);
    const uint64_t first_return = MM_MIN(returning.begin, gemms.end);
    const double in_flight =
        length(all.begin, dispatched) + length(MM_MAX(dispatched, first_return), combined);
    const double exposed = idle.issuing + idle.dispatch_wait + combine_wait;
    const bool communicates = timeline->ranks > 1 && in_flight > 0 && !timeline->streams;

    json_object_update_new(
        record,
        json_pack("{sIsfsfsfsfsfsfsfsoso}", "begin_ns", (json_int_t)timeline->began_ns, "total_us",
                  length(timeline->began_ns, end) / 1e3, "routing_us",
                  length(timeline->began_ns, all.begin) / 1e3, "issuing_us", idle.issuing / 1e3,
                  "dispatch_wait_us", idle.dispatch_wait / 1e3, "gemm_us", gemm / 1e3,
                  "combine_wait_us", combine_wait / 1e3, "reduction_us",
                  length(combined, end) / 1e3, "communication_hidden",
                  communicates ? json_real(MM_MAX(1 - exposed / in_flight, 0)) : json_null(),
                  "spans", span_rows(timeline, all.begin)));
    json_object_update_new(record, json_pack("{sisb}", "experts", (int)timeline->experts,
                                             "by_exchange", timeline->by_exchange));
}

static double number_at(const json_t *record, const char *key)
{
    return json_number_value(json_object_get(record, key));
}

static void add_to(json_t *number, double amount)
{
    json_real_set(number, json_real_value(number) + amount);
}

void mm_timeline_append(json_t *record, uint32_t slices, json_t *next)
{
    static const char *const parts[] = {"total_us",         "routing_us", "issuing_us",
                                        "dispatch_wait_us", "gemm_us",    "combine_wait_us",
                                        "reduction_us"};
    static const char *const arrivals[] = {"last_tokens", "last_results"};
    const double start_us = (double)(json_integer_value(json_object_get(next, "begin_ns")) -
                                     json_integer_value(json_object_get(record, "begin_ns"))) /
                            1e3;
    /* The time between slices goes to copying the next one's tokens, and counts as routing. */
    const double between_us = start_us - number_at(record, "total_us");
    add_to(json_object_get(next, "total_us"), between_us);
    add_to(json_object_get(next, "routing_us"), between_us);
    for (size_t part = 0; part < MM_LENGTH(parts); part++)
        add_to(json_object_get(record, parts[part]), number_at(next, parts[part]));
    json_t *hidden = json_object_get(record, "communication_hidden");
    add_to(hidden,
           (number_at(next, "communication_hidden") - json_real_value(hidden)) / (slices + 1));

    for (size_t leg = 0; leg < MM_LENGTH(arrivals); leg++) {
        json_t *arrival = json_object_get(next, arrivals[leg]);
        if (json_is_object(arrival)) {
            add_to(json_object_get(arrival, "us"), start_us);
            json_object_set(record, arrivals[leg], arrival);
        }
    }
    json_t *spans = json_object_get(next, "spans");
    for (size_t index = 0; index < json_array_size(spans); index++)
        add_to(json_array_get(json_array_get(spans, index), 2), start_us);
    json_array_extend(json_object_get(record, "spans"), spans);
}
