/* Checks the bytes that the timed iterations claim to have sent against the ports' own counters. */
#ifndef MM_APP_RUN_PORTS_H
#define MM_APP_RUN_PORTS_H

#include "app/run/runner.h"

/* Sums over the whole job. It starts zeroed. */
struct mm_port_audit {
    bool has_no_counters;
    uint64_t counted;
    uint64_t row_bytes; /* of one iteration, like the next */
    uint64_t control_bytes;
    uint64_t iterations;
    uint64_t reading;
};

/* Both are collective, and go around each stretch of iterations, since variants share the ports. */
enum mm_status mm_ports_begin(const struct mm_loop *loop, struct mm_port_audit *audit);
enum mm_status mm_ports_end(const struct mm_loop *loop, int iterations,
                            struct mm_port_audit *audit);

/* Adds "port_check" to the result, and warns of a disagreement. */
void mm_ports_record(const struct mm_runner *runner, const struct mm_variant *variant,
                     const struct mm_port_audit *audit);

#endif
