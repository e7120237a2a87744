/* The cores and memory that this process may use. */
#ifndef MM_APP_LAUNCH_HOST_H
#define MM_APP_LAUNCH_HOST_H

#include "base/error.h"

/*
 * Unless told otherwise, Open MPI binds each process of a small job to one core, where its ranks,
 * proxy workers and software NICs would take turns. This widens that binding to the core's package.
 * Call it before starting those threads.
 */
void mm_host_widen_default_binding(void);

/* Such as "0-15,32". Returns how many there are. */
int mm_host_cpus(char *list, size_t size);

/* What the kernel could give without swapping, within the limit of this process's cgroups. */
uint64_t mm_host_available_bytes(void);

#endif
