#include "app/project/constants.h"

#include <math.h>
#include <string.h>

#define CX7 MM_FROM_PAPER, MM_PAPERS_PAIR
#define AT_SCALE MM_FROM_PAPER, "arXiv:2610.01380, H100: "
#define DC_CURVE AT_SCALE "from 95% kept at 1984 pairs and 23% at 2976"
#define SHEET MM_FROM_DATA_SHEET, "the H200 SXM's data sheet"
#define H200 MM_FROM_H200, "measured on an H200: "
#define DEEPGEMM H200 "DeepGEMM 2.6.1"
#define ONE_RANK H200 "one rank's legs at 16 tokens"

static const struct definition {
    const char *option, *help;
    double value, least, most;
    enum mm_origin origin;
    const char *source;
} definitions[MM_CONSTANTS] = {
    [MM_LINK_GBPS] = {"link-gbps", "Payload through a rank's NIC, each way", 198.4, 0.001, 1e6,
                      CX7 "24.8 GB/s"},
    [MM_WQE_ISSUE_US] = {"gda-issue-us", "A warp's time in one put", 0.93, 0, 1e6,
                         CX7 "with a fenced doorbell record"},
    [MM_WQE_ROUND_TRIP_US] = {"gda-round-trip-us", "A small write and its reply", 6.85, 0, 1e6,
                              CX7 "inline"},
    [MM_PROXY_ISSUE_US] = {"proxy-issue-us", "A warp's time in one put", 2.27, 0, 1e6,
                           CX7 "shared rings"},
    [MM_PROXY_ROUND_TRIP_US] = {"proxy-round-trip-us", "A small write and its reply", 14.59, 0, 1e6,
                                CX7 "shared rings"},
    [MM_NIC_MESSAGES_PER_S] = {"nic-messages-per-s", "Of a NIC that also receives, below the knee",
                               152e6, 1, 1e12, AT_SCALE "sending and receiving"},
    [MM_PROXY_MESSAGES_PER_S] = {"proxy-messages-per-s", "Of one proxy worker", 28.6e6, 1, 1e12,
                                 CX7 "warm, chains of 16"},
    [MM_KNEE_CONNECTIONS] = {"knee-connections", "Past this many, a NIC's message rate falls", 1350,
                             1, 1e9, AT_SCALE "all-to-all"},
    [MM_KNEE_EXPONENT] = {"knee-exponent",
                          "Past the knee, the rate goes as this power of the connections", -1.12,
                          -10, 0, AT_SCALE "from 59% lost at 3000 connections"},
    [MM_DC_US] = {"dc-us", "What DC adds to a put, and to each way of a round trip", 0.45, 0, 1e6,
                  AT_SCALE "an operation"},
    [MM_DC_KNEE_CONNECTIONS] = {"dc-knee-connections", "DC's knee, in pairs of initiator and peer",
                                1955, 1, 1e9, DC_CURVE},
    [MM_DC_KNEE_EXPONENT] = {"dc-knee-exponent", "The power past DC's knee", -3.5, -10, 0,
                             DC_CURVE},
    [MM_NODE_GB_PER_S] = {"node-gb-per-s", "NVLink between a GPU and its node's others, each way",
                          450, 0.001, 1e6, SHEET},
    [MM_GPU_SMS] = {"gpu-sms", "A GPU's SMs", 132, 1, 4096, SHEET},
    [MM_GPU_MEMORY_GB] = {"gpu-memory-gb", "A GPU's memory", 141, 0.001, 1e6, SHEET},
    [MM_MEMORY_TB_PER_S] = {"memory-tb-per-s", "Reads and writes of rows", 4.34, 1e-6, 1e6,
                            H200 "the read ceiling"},
    [MM_DISPATCH_FIXED_US] = {"dispatch-fixed-us", "Launching, counting and sorting", 21, 0, 1e6,
                              ONE_RANK},
    [MM_COMBINE_FIXED_US] = {"combine-fixed-us", "What any combine costs", 8.5, 0, 1e6, ONE_RANK},
    [MM_WEIGHTS_TB_PER_S] = {"weights-tb-per-s", "At which the experts read their weights", 4.1,
                             1e-6, 1e6, DEEPGEMM},
    [MM_BF16_TFLOPS] = {"bf16-tflops", "That the experts sustain in bf16", 645, 1e-6, 1e6,
                        DEEPGEMM},
    [MM_FP8_TFLOPS] = {"fp8-tflops", "That the experts sustain in FP8", 1275, 1e-6, 1e6, DEEPGEMM},
};

enum mm_constant mm_tflops_of(enum mm_format format)
{
    switch (format) {
    case MM_FORMAT_BF16:
    case MM_FORMAT_MXFP4:
    case MM_FORMAT_NVFP4:
        return MM_BF16_TFLOPS;
    case MM_FORMAT_FP8:
        return MM_FP8_TFLOPS;
    }
    __builtin_unreachable();
}

struct mm_option_group mm_constant_options_group(struct mm_constant_options *options)
{
    *options = (struct mm_constant_options){0};
    for (size_t i = 0; i < MM_CONSTANTS; i++) {
        const struct definition *known = &definitions[i];
        snprintf(options->help[i], sizeof options->help[i], "%s (default: %g)", known->help,
                 known->value);
        options->given[i] = NAN;
        options->options[i] = (struct mm_option){.name = known->option,
                                                 .value_name = "X",
                                                 .help = options->help[i],
                                                 .kind = MM_OPTION_REAL,
                                                 .offset = i * sizeof(double),
                                                 .least = known->least,
                                                 .most = known->most};
    }
    return (struct mm_option_group){
        "Constants, each of which beats the saved results:", options->options, options->given};
}

static void lengthen_default(struct mm_constants *constants, enum mm_constant constant, double us,
                             const char *cause)
{
    struct mm_source *source = &constants->source[constant];
    if (source->origin == MM_FROM_OPTION)
        return;
    const size_t length = strlen(source->text);
    constants->value[constant] += us;
    snprintf(source->text + length, sizeof source->text - length, ", and %g for %s", us, cause);
}

/* The paper's figures, as the defaults are. Queues in host memory need a system-scope fence. */
static void lengthen_defaults(const struct mm_wqe_path *path, struct mm_constants *constants)
{
    const double wider_fence_us = 2.62 - 0.70, cpu_doorbell_us = 5.8;
    if (path->queues == MM_SIDE_HOST) {
        lengthen_default(constants, MM_WQE_ISSUE_US, wider_fence_us, "host queues' fence");
        lengthen_default(constants, MM_WQE_ROUND_TRIP_US, 2 * wider_fence_us,
                         "host queues' fences");
    }
    if (path->doorbell == MM_SIDE_HOST)
        lengthen_default(constants, MM_WQE_ROUND_TRIP_US, cpu_doorbell_us, "a CPU doorbell");
}

void mm_constants_start(const struct mm_constant_options *options, const struct mm_wqe_path *path,
                        struct mm_constants *constants)
{
    for (size_t i = 0; i < MM_CONSTANTS; i++) {
        const bool given = !isnan(options->given[i]);
        struct mm_source *source = &constants->source[i];
        constants->value[i] = given ? options->given[i] : definitions[i].value;
        *source = (struct mm_source){.origin = given ? MM_FROM_OPTION : definitions[i].origin};
        snprintf(source->text, sizeof source->text, "%s",
                 given ? "given as an option" : definitions[i].source);
    }
    lengthen_defaults(path, constants);
}

bool mm_constant_is_plausible(enum mm_constant constant, double value)
{
    return value >= definitions[constant].least && value <= definitions[constant].most;
}

const char *mm_constant_option(enum mm_constant constant)
{
    return definitions[constant].option;
}

bool mm_constants_use_software_nic(const struct mm_constants *constants)
{
    for (size_t i = 0; i < MM_CONSTANTS; i++)
        if (constants->source[i].software_nic)
            return true;
    return false;
}

void mm_constant_report(const struct mm_constants *constants, enum mm_constant constant,
                        const char *name, struct mm_report *report)
{
    static const char *const origins[] = {"paper", "data-sheet", "h200", "file", "option"};
    const struct mm_source *source = &constants->source[constant];
    const double value = constants->value[constant];
    MM_REPORT_SAY(report, "  %-28s %9.4g  %s", name, value, source->text);
    char key[64];
    snprintf(key, sizeof key, "%s", name);
    for (char *dash = strchr(key, '-'); dash; dash = strchr(dash, '-'))
        *dash = '_';
    json_t *all = json_copy(json_object_get(report->document, "constants"));
    json_object_set_new(all, key,
                        json_pack("{sf ss so sb}", "value", value, "origin",
                                  origins[source->origin], "source", mm_json_text(source->text),
                                  "software_nic", source->software_nic));
    mm_report_set(report, "constants", all);
}

void mm_constants_report(const struct mm_constants *constants, struct mm_report *report)
{
    MM_REPORT_SAY(report, "constants:");
    mm_report_set(report, "constants", json_object());
    for (enum mm_constant constant = MM_LINK_GBPS; constant < MM_CONSTANTS; constant++)
        mm_constant_report(constants, constant, definitions[constant].option, report);
}
