#include "app/bench/tables.h"

#include <math.h>

#define OVER_SOFTWARE_NICS "--transport=gda,proxy", "--nic=soft", "--local=nic"

static const char *const transports[] = {"gda", "proxy"};

static const struct mm_column columns[] = {
    {.key = "tokens", .name = "tokens", .width = 7},
    {.key = "transport", .name = "transport", .width = 9},
    {"link_gbps", "link", "Gb/s", 6, "%g", 1},
    {"one_rank_us", "1-rank", "us", 7, "%.0f", 1},
    {"latency_mode_us", "latency", "us", 7, "%.0f", 1},
    {"throughput_mode_us", "throughput", "us", 10, "%.0f", 1},
    {"over_one_rank", "ratio", NULL, 5, "%.2f", 1},
    {"wire_us", "wire", "us", 6, "%.0f", 1},
    {"hidden_share", "hidden", "%", 6, "%.0f", 0.01},
    {"dispatch_link_share", "dispatch", "%", 8, "%.0f", 0.01},
    {"combine_link_share", "combine", "%", 7, "%.0f", 0.01},
    {.key = "verified", .name = "check", .width = 5},
    {0},
};

/* The shape with its fewest tokens, and then its most if they differ. */
static struct mm_shape extremes(const struct mm_shape *shape)
{
    struct mm_shape ends = *shape;
    ends.tokens[1] = ends.tokens[0];
    for (int size = 1; size < shape->sizes; size++) {
        ends.tokens[0] = MM_MIN(ends.tokens[0], shape->tokens[size]);
        ends.tokens[1] = MM_MAX(ends.tokens[1], shape->tokens[size]);
    }
    ends.sizes = ends.tokens[0] < ends.tokens[1] ? 2 : 1;
    return ends;
}

enum mm_status mm_communication_table_run(struct mm_bench *bench, const struct mm_shape *shape)
{
    const int ranks = bench->options.ranks;
    struct mm_shape ends = extremes(shape);
    for (int size = 0; size < ends.sizes; size++)
        if (ends.tokens[size] % ranks)
            return mm_fail(MM_BAD_INPUT,
                           "%d ranks cannot share %d tokens equally; change --ranks or --tokens, "
                           "or give --tables layer",
                           ranks, ends.tokens[size]);
    if (!mm_bench_alone(bench, shape, ends.tokens[0], MM_COLUMN_BF16))
        MM_TRY(mm_bench_run(bench, &ends, 1, (const char *[]){"--transport=gda", NULL}));
    MM_TRY(mm_bench_run(bench, &ends, ranks,
                        (const char *[]){OVER_SOFTWARE_NICS, "--mode=latency", NULL}));
    MM_TRY(mm_bench_run(bench, &ends, ranks,
                        (const char *[]){OVER_SOFTWARE_NICS, "--mode=throughput", NULL}));

    char link[64];
    snprintf(link, sizeof link, "--link-gbps=%.17g", bench->options.link_gbps);
    ends.tokens[0] = ends.tokens[1];
    ends.sizes = 1;
    return mm_bench_run(
        bench, &ends, ranks,
        (const char *[]){OVER_SOFTWARE_NICS, "--mode=throughput", link, "--legs", NULL});
}

struct line {
    const struct mm_shape *shape;
    int tokens;
    const char *transport;
    double link_gbps; /* 0 is no limit */
};

static const json_t *find(const struct mm_bench *bench, const struct line *line, const char *mode)
{
    return mm_bench_find(bench->results,
                         json_pack("{ss si si ss ss sf}", "shape", line->shape->name, "ranks",
                                   bench->options.ranks, "tokens", line->tokens, "transport",
                                   line->transport, "mode", mode, "link_gbps", line->link_gbps));
}

static json_t *link_share(const json_t *result, const char *leg, double link_gbps)
{
    const json_t *timed = json_object_get(json_object_get(result, "legs"), leg);
    return mm_bench_figure(json_number_value(json_object_get(timed, "wire_gb_per_s")) * 8 /
                           link_gbps);
}

/* With nothing hidden a layer takes compute plus wire, and at best the longer of the two. */
static json_t *against_link(const json_t *result, const struct line *line, int ranks,
                            double compute_us)
{
    const double rank_bits = json_number_value(json_object_get(result, "wire_bytes")) * 8 / ranks;
    const double wire_us = rank_bits / line->link_gbps / 1e3;
    const double hidden = (compute_us + wire_us - mm_bench_us(result)) / fmin(compute_us, wire_us);
    return json_pack("{so so so so}", "wire_us", mm_bench_figure(wire_us), "hidden_share",
                     mm_bench_figure(hidden), "dispatch_link_share",
                     link_share(result, "dispatch", line->link_gbps), "combine_link_share",
                     link_share(result, "combine", line->link_gbps));
}

static enum mm_status report_line(struct mm_bench *bench, struct line line)
{
    const int ranks = bench->options.ranks;
    const json_t *throughput = find(bench, &line, "throughput");
    const double one_rank_us =
        mm_bench_us(mm_bench_alone(bench, line.shape, line.tokens, MM_COLUMN_BF16));
    const double latency_us = mm_bench_us(find(bench, &line, "latency"));
    const double better_us = fmin(latency_us, mm_bench_us(throughput));
    mm_bench_begin_row(bench, "communication", line.shape, line.tokens);
    mm_report_add_to_row(&bench->report,
                         json_pack("{si ss ss so so so so so}", "ranks", ranks, "transport",
                                   line.transport, "nic", "soft", "link_gbps",
                                   line.link_gbps > 0 ? json_real(line.link_gbps) : json_null(),
                                   "one_rank_us", mm_bench_figure(one_rank_us), "latency_mode_us",
                                   mm_bench_figure(latency_us), "throughput_mode_us",
                                   mm_bench_figure(mm_bench_us(throughput)), "over_one_rank",
                                   mm_bench_figure(better_us / one_rank_us)));
    if (throughput && line.link_gbps > 0)
        mm_report_add_to_row(&bench->report, against_link(throughput, &line, ranks, one_rank_us));
    return mm_bench_end_row(bench);
}

enum mm_status mm_communication_table_report(struct mm_bench *bench, const struct mm_shape *shape)
{
    const struct mm_shape ends = extremes(shape);
    if (bench->report.text)
        fputs("#\n", bench->report.text);
    MM_REPORT_SAY(&bench->report, "%s in bf16, its tokens and experts shared among %d ranks.",
                  shape->name, bench->options.ranks);
    MM_REPORT_SAY(&bench->report,
                  "They use the software NIC: these times are not those of any RDMA hardware.");
    mm_report_next_table(&bench->report, columns);
    for (int size = 0; size < ends.sizes; size++)
        for (size_t i = 0; i < MM_LENGTH(transports); i++)
            MM_TRY(report_line(bench, (struct line){shape, ends.tokens[size], transports[i], 0}));
    for (size_t i = 0; i < MM_LENGTH(transports); i++)
        MM_TRY(report_line(
            bench, (struct line){shape, ends.tokens[1], transports[i], bench->options.link_gbps}));
    return MM_OK;
}
