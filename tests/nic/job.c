#include "tests/nic/job.h"

#include "tests/support/ranks.h"
#include "tests/transport/rig.h"

#include <stdio.h>
#include <string.h>

static json_t *kept_records[MOST_NICS];

static enum mm_status run_rank(const struct mm_group *group, void *argument)
{
    struct job *job = argument;
    const bool victim = group->rank == group->size - 1;
    struct plan plan = {.transport = job->transport,
                        .settings = {"queue-depth=16"},
                        .timeout_s = job->timeout_s,
                        .traffic = {.workers = 2,
                                    .rounds = 6,
                                    .rows = 24,
                                    .row_bytes = 128,
                                    .rows_at = MM_ROUND_UP(sizeof(struct ledger), 256)}};
    struct rig rig;
    char message[MM_MESSAGE_BYTES];
    memcpy(&plan.settings[1], job->settings, sizeof job->settings);
    double_name_host(job->host_ranks ? group->rank / job->host_ranks : 0);
    double_fail_call(victim ? job->failing_call : 0);
    enum mm_status status = rig_open(&rig, &plan, group);
    if (victim)
        job->failed_call = double_failed_call();
    double_fail_call(0);
    if (status == MM_OK && !job->idle)
        status = rig_run(&rig);
    if (status == MM_OK)
        status = mm_transport_describe(rig.transport, job->records[group->rank]);
    snprintf(message, sizeof message, "%s", mm_error_message());
    rig_close(&rig);
    return mm_fail(status, "%s", message);
}

enum mm_status run_job(struct job *job)
{
    char message[MM_MESSAGE_BYTES];
    for (int rank = 0; rank < MOST_NICS; rank++) {
        json_decref(kept_records[rank]);
        job->records[rank] = kept_records[rank] = json_object();
    }
    double_start(&job->host);
    const enum mm_status status = test_run_ranks(job->ranks ? job->ranks : 2, run_rank, job);
    snprintf(message, sizeof message, "%s", mm_error_message());
    MM_TRY(double_stop(&job->seen));
    return mm_fail(status, "%s", message);
}

const char *recorded(const struct job *job, int rank, const char *path)
{
    static char text[1024];
    const char *dot = strchr(path, '.');
    snprintf(text, sizeof text, "%.*s", (int)strcspn(path, "."), path);
    const json_t *value = json_object_get(job->records[rank], text);
    value = dot ? json_object_get(value, dot + 1) : value;
    if (json_is_string(value))
        return json_string_value(value);
    text[value ? json_dumpb(value, text, sizeof text - 1, JSON_ENCODE_ANY | JSON_COMPACT) : 0] =
        '\0';
    return text;
}
