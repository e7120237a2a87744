#include "app/run/ports.h"

#include "app/run/record.h"

#include <inttypes.h>

/* Every rank's description has "port_bytes", or none has. */
static enum mm_status read_ports(const struct mm_loop *loop, struct mm_port_audit *audit)
{
    const struct mm_group *group = &loop->rank->group;
    const char *text;
    json_int_t mine[3] = {0}, all[group->size][3];
    if (audit->has_no_counters)
        return MM_OK;
    MM_TRY_LIBRARY(minimoe_describe(loop->layer, &text));
    json_t *layer = json_loads(text, 0, NULL);
    audit->has_no_counters = json_unpack(layer, "{sI sI sI}", "port_bytes", &mine[0], "wire_bytes",
                                         &mine[1], "wire_control_bytes", &mine[2]) != 0;
    json_decref(layer);
    if (audit->has_no_counters)
        return MM_OK;
    MM_TRY(mm_group_gather(group, mine, all, sizeof mine));
    audit->reading = audit->row_bytes = audit->control_bytes = 0;
    for (int rank = 0; rank < group->size; rank++) {
        audit->reading += (uint64_t)all[rank][0];
        audit->row_bytes += (uint64_t)all[rank][1];
        audit->control_bytes += (uint64_t)all[rank][2];
    }
    return MM_OK;
}

enum mm_status mm_ports_begin(const struct mm_loop *loop, struct mm_port_audit *audit)
{
    return read_ports(loop, audit);
}

enum mm_status mm_ports_end(const struct mm_loop *loop, int iterations, struct mm_port_audit *audit)
{
    const uint64_t before = audit->reading;
    MM_TRY(read_ports(loop, audit));
    audit->counted += audit->reading - MM_MIN(before, audit->reading);
    audit->iterations += (uint64_t)iterations;
    return MM_OK;
}

void mm_ports_record(const struct mm_runner *runner, const struct mm_variant *variant,
                     const struct mm_port_audit *audit)
{
    /* A signal of 8 bytes is a packet and its answer, and ports have some traffic of their own. */
    enum { CONTROL_FACTOR = 32, OWN_BYTES = 1 << 20 };
    const uint64_t sent = audit->iterations * audit->row_bytes;
    const uint64_t most =
        sent + sent / 2 + audit->iterations * audit->control_bytes * CONTROL_FACTOR + OWN_BYTES;
    const bool agrees = audit->counted >= sent && audit->counted <= most;
    if (audit->has_no_counters || !runner->report)
        return;
    mm_record(runner, json_pack("{s{sI sI sb}}", "port_check", "wire_bytes", (json_int_t)sent,
                                "port_bytes", (json_int_t)audit->counted, "agrees", agrees));
    if (!agrees)
        mm_report_warn(runner->report,
                       "%s sent %" PRIu64 " bytes of rows and the ports counted %" PRIu64 "; %s",
                       variant->name, sent, audit->counted,
                       audit->counted < sent
                           ? "some never left a NIC, as between ranks that share a port"
                           : "another job shares the ports, or packets are being sent again");
}
