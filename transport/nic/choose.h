/* Which NIC a rank uses, from the settings, NCCL's variables and the host's topology. */
#ifndef MM_TRANSPORT_NIC_CHOOSE_H
#define MM_TRANSPORT_NIC_CHOOSE_H

#include "transport/nic/nic.h"
#include "transport/nic/verbs/devices.h"

struct mm_nic_choice {
    const struct mm_nic_ops *ops;
    bool is_soft;
    const char *why;
    /* The rest is for a real NIC. */
    struct mm_rdma_device device;
    struct mm_rdma_port port;
    const char *gid_origin;
    int service_level;
    int traffic_class;
};

/*
 * Collective, and fails on all ranks alike. `auto` does not look at the transport, so that gda and
 * the proxy are compared on the same NIC.
 */
enum mm_status mm_nic_choose(const struct mm_settings *settings, const struct mm_group *group,
                             const struct mm_peers *peers, struct mm_nic_choice *choice);

#endif
