#include "transport/nic/probe.h"

#include "transport/nic/verbs/devices.h"
#include "transport/settings.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

/* A call that the driver has gets as far as rejecting the file. */
static bool takes_dmabuf(const char *name)
{
    struct ibv_context *context;
    if (mm_rdma_open(name, false, &context) != MM_OK)
        return false;
    struct ibv_pd *domain = ibv_alloc_pd(context);
    const bool takes = domain && !ibv_reg_dmabuf_mr(domain, 0, 0, 0, -1, 0) &&
                       errno != EOPNOTSUPP && errno != EPROTONOSUPPORT;
    if (domain)
        ibv_dealloc_pd(domain);
    ibv_close_device(context);
    return takes;
}

static bool takes_devx(const struct mm_rdma_device *device)
{
    struct ibv_context *context;
    if (!device->mlx5dv || mm_rdma_open(device->name, true, &context) != MM_OK)
        return false;
    ibv_close_device(context);
    return true;
}

static const char *or_null(const char *text)
{
    return *text ? text : NULL;
}

static json_t *describe_port(const struct mm_rdma_port *port)
{
    static const char *const states[] = {"unknown", "down", "init", "armed", "active"};
    const bool has_gid = port->gid_index != MM_AUTO;
    char gid[MM_GID_TEXT_BYTES];
    return json_pack("{si ss ss sf si so? ss? ss*}", "port", port->number, "state",
                     states[port->state < MM_LENGTH(states) ? port->state : 0], "link_layer",
                     port->address.is_roce ? "ethernet" : "infiniband", "rate_gbps",
                     port->rate_gbps, "mtu", mm_mtu_bytes(port->address.mtu), "gid_index",
                     has_gid ? json_integer(port->gid_index) : NULL, "gid",
                     has_gid ? mm_gid_text(&port->address.gid, gid) : NULL, "error",
                     or_null(port->error));
}

static json_t *describe_device(const struct mm_rdma_device *device)
{
    json_t *ports = json_array();
    for (int i = 0; i < device->port_count; i++)
        json_array_append_new(ports, describe_port(&device->ports[i]));
    return json_pack("{ss ss ss? sb ss sb sb sb sb so ss*}", "name", device->name, "driver",
                     device->driver, "pci_address", or_null(device->pci_address), "software",
                     device->software, "firmware", device->limits.fw_ver, "rc", device->rc,
                     "mlx5dv", device->mlx5dv, "devx", takes_devx(device), "dmabuf",
                     takes_dmabuf(device->name), "ports", ports, "error", or_null(device->error));
}

static bool has_peermem(void)
{
    static const char *const signs[] = {"/sys/module/nvidia_peermem/version",
                                        "/sys/kernel/mm/memory_peers/nv_mem/version",
                                        "/sys/kernel/mm/memory_peers/nv_mem_nc/version"};
    for (size_t i = 0; i < MM_LENGTH(signs); i++)
        if (access(signs[i], F_OK) == 0)
            return true;
    return false;
}

static bool has_peer_mapping_override(void)
{
    FILE *parameters = fopen("/proc/driver/nvidia/params", "re");
    char line[1024];
    bool found = false;
    while (parameters && !found && fgets(line, sizeof line, parameters))
        found = strstr(line, "PeerMappingOverride=1") || strstr(line, "PeerMappingOverride=0x1");
    if (parameters)
        fclose(parameters);
    return found;
}

json_t *mm_probe_nics(void)
{
    struct mm_rdma_device *devices;
    struct rlimit locked = {0};
    json_t *list = json_array();
    int count;
    if (mm_rdma_survey(MM_AUTO, &devices, &count) == MM_OK)
        for (int i = 0; i < count; i++)
            json_array_append_new(list, describe_device(&devices[i]));
    free(devices);
    getrlimit(RLIMIT_MEMLOCK, &locked);
    return json_pack("{so? sb sb so}", "locked_memory_bytes",
                     locked.rlim_cur == RLIM_INFINITY ? NULL
                                                      : json_integer((json_int_t)locked.rlim_cur),
                     "peermem", has_peermem(), "peer_mapping_override", has_peer_mapping_override(),
                     "devices", list);
}
