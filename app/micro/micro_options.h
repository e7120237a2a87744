/* The options of minimoe micro. */
#ifndef MM_APP_MICRO_MICRO_OPTIONS_H
#define MM_APP_MICRO_MICRO_OPTIONS_H

#include "app/launch/launch.h"
#include "app/report.h"
#include "micro/micro.h"

/* `micro` points into the rest. Free `settings`, whatever the status. */
struct mm_micro_command_line {
    struct mm_micro_options micro;
    struct mm_launch_options launch;
    struct mm_setting_options settings;
    struct mm_report_options report;
    struct mm_names transports, sharings, roles, callers;
    struct mm_counts threads, blocks, batches, connections, live_values, blocks_per_sm, messages;
    const char *fit;
};

/* argv[0] is the experiment's name. With NULL for that, all experiments' options are taken. */
enum mm_status mm_micro_options_parse(const struct mm_experiment *experiment, int argc, char **argv,
                                      struct mm_micro_command_line *line, bool *helped);

/* Every process calls this. It settles the ranks, and refuses what no experiment could run. */
enum mm_status mm_micro_options_resolve(struct mm_micro_command_line *line);

#endif
