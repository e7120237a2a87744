/* What a run ran on, for the report. Nothing is taken from the environment's variables. */
#ifndef MM_APP_SYSTEM_H
#define MM_APP_SYSTEM_H

#include "app/launch/seat.h"
#include "app/report.h"

/* Such as "minimoe 0.1.0 (CUDA 13.0, NCCL 2.28.9, Open MPI v4.1.4)". */
void mm_system_version_line(char *line, size_t size);

/* The versions and the launcher, then a line for each rank. */
void mm_system_report_job(struct mm_report *report);
void mm_system_report_seats(struct mm_report *report, const struct mm_seat *seats, int ranks);

/* The GPU's SM clock at this moment, or 0 if the driver does not tell. For one thread only. */
int mm_system_sm_clock_mhz(const struct mm_seat *seat);

#endif
