/* Stamped calls, one after another, in the Trace Event Format that Perfetto opens. */
#ifndef MM_APP_RUN_TRACE_FILE_H
#define MM_APP_RUN_TRACE_FILE_H

#include "base/error.h"

#include <jansson.h>
#include <stdio.h>

/* Starts zeroed. */
struct mm_trace_file {
    json_t *events;
    json_t *tracks; /* the number of each rank's track, by name */
    int64_t end_ns;
};

/* `calls` has what minimoe_trace_end gave each rank, with its "host" and a name for its "clock". */
void mm_trace_file_add(struct mm_trace_file *timeline, const char *title, const json_t *calls);

/* An mm_file_writer. */
enum mm_status mm_trace_file_write(FILE *file, const void *timeline);

void mm_trace_file_destroy(struct mm_trace_file *timeline);

#endif
