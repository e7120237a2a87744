#include "app/run/verdict.h"

#include <math.h>

/* That all the intervals of one size hold together. */
#define CONFIDENCE 0.95

enum { MOST_SIZES = MM_LENGTH(((struct mm_counts *)NULL)->values) };

static const char *name_of(const struct mm_run *run, int variant)
{
    return run->plan.variants[variant].name;
}

static json_t *field(const struct mm_run *run, int size, int variant, const char *key)
{
    const size_t result = (size_t)size * run->plan.variant_count + variant;
    return json_object_get(json_array_get(run->report.rows, result), key);
}

static json_int_t tokens_of(const struct mm_run *run, int size)
{
    return (json_int_t)mm_plan_all_tokens(&run->plan, size);
}

/* How many times as fast `first` is. Among many pairs, some would differ by chance alone. */
static struct mm_ratio speed_ratio(const struct mm_run *run, int size, int first, int second)
{
    const double variants = run->plan.variant_count, pairs = variants * (variants - 1) / 2;
    return mm_paired_ratio(mm_run_round_us(run, size, second), mm_run_round_us(run, size, first),
                           run->plan.options.rounds, 1 - (1 - CONFIDENCE) / pairs);
}

static void sort_sizes(const struct mm_run *run, int *order)
{
    for (int size = 0; size < run->plan.sizes; size++) {
        int at = size;
        for (; at > 0 && tokens_of(run, order[at - 1]) > tokens_of(run, size); at--)
            order[at] = order[at - 1];
        order[at] = size;
    }
}

static void say_fastest(struct mm_run *run, int size)
{
    int best = 0;
    for (int variant = 1; variant < run->plan.variant_count; variant++)
        best = speed_ratio(run, size, variant, best).value > 1 ? variant : best;
    for (int other = 0; other < run->plan.variant_count; other++) {
        if (other == best)
            continue;
        const struct mm_ratio ratio = speed_ratio(run, size, best, other);
        if (mm_ratio_side(ratio))
            MM_REPORT_SAY(&run->report,
                          "  %lld tokens: %s is %.3f times as fast as %s (%.4g to %.4g)",
                          tokens_of(run, size), name_of(run, best), ratio.value,
                          name_of(run, other), ratio.low, ratio.high);
        else
            MM_REPORT_SAY(&run->report,
                          "  %lld tokens: no clear difference between %s and %s (%.4g to %.4g)",
                          tokens_of(run, size), name_of(run, best), name_of(run, other), ratio.low,
                          ratio.high);
    }
}

static void compare(struct mm_run *run, const int *order, int first, int second, json_t *verdict)
{
    const int sizes = run->plan.sizes;
    double tokens[MOST_SIZES];
    struct mm_ratio ratios[MOST_SIZES];
    const char *faster[MOST_SIZES];
    for (int i = 0; i < sizes; i++) {
        tokens[i] = (double)tokens_of(run, order[i]);
        ratios[i] = speed_ratio(run, order[i], first, second);
        const int side = mm_ratio_side(ratios[i]);
        faster[i] = side ? name_of(run, side > 0 ? first : second) : NULL;
        json_array_append_new(
            json_object_get(verdict, "comparisons"),
            json_pack("{sI ss ss sf sf sf ss?}", "tokens", (json_int_t)tokens[i], "first",
                      name_of(run, first), "second", name_of(run, second), "ratio", ratios[i].value,
                      "low", ratios[i].low, "high", ratios[i].high, "faster", faster[i]));
    }

    struct mm_crossing crossings[MOST_SIZES];
    const size_t count = mm_find_crossings(tokens, ratios, sizes, crossings);
    for (const struct mm_crossing *at = crossings; at < crossings + count; at++) {
        MM_REPORT_SAY(
            &run->report, "  Crossover near %.0f tokens: %s is faster at %.0f, and %s at %.0f",
            at->size, faster[at->before], tokens[at->before], faster[at->after], tokens[at->after]);
        json_array_append_new(json_object_get(verdict, "crossovers"),
                              json_pack("{sI ss sI ss sI}", "tokens", llround(at->size),
                                        "faster_below", faster[at->before], "tokens_below",
                                        (json_int_t)tokens[at->before], "faster_above",
                                        faster[at->after], "tokens_above",
                                        (json_int_t)tokens[at->after]));
    }
}

static json_t *state_cost(struct mm_run *run, int variant)
{
    const int size = run->plan.largest_size;
    const json_int_t sms = json_integer_value(field(run, size, variant, "sms"));
    const json_int_t comm_sms = json_integer_value(field(run, size, variant, "comm_sms"));
    const json_int_t nic_sms = json_integer_value(field(run, size, variant, "nic_sms"));
    const bool on_gpu = run->plan.options.launch.device == MM_DEVICE_CUDA;
    /* Where no graph replays the layer, the rank's own thread works throughout. */
    const json_int_t cores = json_integer_value(field(run, size, variant, "cpu_cores")) +
                             (on_gpu && !json_is_true(field(run, size, variant, "graph")));
    char on_sms[128] = "";
    if (on_gpu)
        snprintf(on_sms, sizeof on_sms,
                 "%lld SMs (%lld only communicate), %lld for the software NIC, ", sms, comm_sms,
                 nic_sms);
    MM_REPORT_SAY(&run->report, "  Cost of %s, a rank: %s%lld CPU core%s%s", name_of(run, variant),
                  on_sms, cores, cores == 1 ? "" : "s", on_gpu ? "" : " beside its own");
    return json_pack("{ss sI sI sI sI}", "variant", name_of(run, variant), "sms", sms, "comm_sms",
                     comm_sms, "nic_sms", nic_sms, "cpu_cores", cores);
}

static bool uses_software_nic(const struct mm_run *run)
{
    bool any = false;
    for (int variant = 0; variant < run->plan.variant_count; variant++) {
        const char *nic = json_string_value(field(run, 0, variant, "nic"));
        any |= nic && strcmp(nic, "soft") == 0;
    }
    return any;
}

void mm_verdict_report(struct mm_run *run)
{
    const struct mm_run_plan *plan = &run->plan;
    if (mm_plan_open_layers(plan) < 2)
        return;
    json_t *verdict = json_pack("{sf si sb s[] s[] s[]}", "confidence", CONFIDENCE, "rounds",
                                plan->options.rounds, "software_nic", uses_software_nic(run),
                                "comparisons", "crossovers", "costs");
    int order[MOST_SIZES] = {0};
    sort_sizes(run, order);

    if (run->report.text)
        fputs("#\n", run->report.text);
    MM_REPORT_SAY(&run->report,
                  "Verdict, from %d rounds in turn on the same routing, with %.0f%% intervals:",
                  plan->options.rounds, CONFIDENCE * 100);
    for (int i = 0; i < plan->sizes; i++)
        say_fastest(run, order[i]);
    for (int first = 0; first < plan->variant_count; first++)
        for (int second = first + 1; second < plan->variant_count; second++)
            compare(run, order, first, second, verdict);
    if (plan->sizes > 1 && json_array_size(json_object_get(verdict, "crossovers")) == 0)
        MM_REPORT_SAY(&run->report, "  No clear crossover among these sizes");
    for (int variant = 0; variant < plan->variant_count; variant++)
        json_array_append_new(json_object_get(verdict, "costs"), state_cost(run, variant));
    if (uses_software_nic(run))
        MM_REPORT_SAY(&run->report,
                      "  This verdict is about the software NIC; RDMA hardware may give another.");
    mm_report_set(&run->report, "verdict", verdict);
}
