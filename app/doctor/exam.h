/* One rank's part in the examination. */
#ifndef MM_APP_DOCTOR_EXAM_H
#define MM_APP_DOCTOR_EXAM_H

#include "app/fields.h"
#include "app/launch/ranks.h"
#include "app/launch/seat.h"

struct mm_exam {
    struct mm_rank *rank;
    const struct mm_seat *seat;
    mm_stream stream;
    int host_rank, host_ranks; /* its place among the ranks of its host, and their number */
    const char *const *settings;
    double timeout_s;
};

/* A new row. Unless the status is MM_OK, its detail is this thread's message. */
json_t *mm_finding(const char *check, const char *subject, enum mm_status status);

/* The host's GPU, RDMA devices and relevant variables, as a new object. */
json_t *mm_exam_describe_host(const struct mm_exam *exam);

/*
 * Append this rank's findings to `rows`. The first rank of a host says what the host lacks; all its
 * ranks take its NICs in turn. `names` is the value of --nic.
 */
void mm_exam_host(const struct mm_exam *exam, const json_t *host, json_t *rows);
void mm_exam_nics(const struct mm_exam *exam, const json_t *host, const char *names, json_t *rows);

/* Collective. Sends tokens between the ranks and back, and gives a new row. */
json_t *mm_exam_transport(const struct mm_exam *exam, const char *transport);

#endif
