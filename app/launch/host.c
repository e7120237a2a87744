#include "app/launch/host.h"

#include "transport/topology.h"

#include <hwloc.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static bool binding_is_open_mpis_default(void)
{
    static const char *const requests[] = {"OMPI_MCA_hwloc_base_binding_policy",
                                           "OMPI_MCA_hwloc_base_cpu_list",
                                           "OMPI_MCA_hwloc_base_cpu_set",
                                           "OMPI_MCA_rmaps_base_mapping_policy",
                                           "OMPI_MCA_orte_rankfile",
                                           "OMPI_MCA_rmaps_rank_file_path"};
    for (size_t i = 0; i < MM_LENGTH(requests); i++)
        if (getenv(requests[i]))
            return false;
    return getenv("OMPI_COMM_WORLD_SIZE");
}

void mm_host_widen_default_binding(bool for_gpus)
{
    hwloc_topology_t topology = binding_is_open_mpis_default() ? mm_topology() : NULL;
    hwloc_bitmap_t bound = hwloc_bitmap_alloc();
    if (topology && bound && hwloc_get_cpubind(topology, bound, HWLOC_CPUBIND_THREAD) == 0) {
        hwloc_obj_t core =
            hwloc_get_next_obj_covering_cpuset_by_type(topology, bound, HWLOC_OBJ_CORE, NULL);
        /* Without this mark the binding may be someone else's, such as taskset's. */
        const bool whole_host = for_gpus && getenv("OMPI_MCA_orte_bound_at_launch");
        hwloc_obj_t wider = whole_host ? hwloc_get_root_obj(topology) : NULL;
        if (!wider && core && hwloc_bitmap_isincluded(bound, core->cpuset))
            wider = hwloc_get_ancestor_obj_by_type(topology, HWLOC_OBJ_PACKAGE, core);
        if (wider)
            hwloc_set_cpubind(topology, wider->cpuset, HWLOC_CPUBIND_PROCESS);
    }
    hwloc_bitmap_free(bound);
}

void mm_host_read_after(const char *path, const char *start, char *rest, size_t size)
{
    char line[PATH_MAX];
    FILE *file = fopen(path, "r");
    *rest = '\0';
    while (file && !*rest && fgets(line, sizeof line, file))
        if (strncmp(line, start, strlen(start)) == 0)
            snprintf(rest, size, "%.*s", (int)strcspn(line + strlen(start), "\n"),
                     line + strlen(start));
    if (file)
        fclose(file);
}

/* No limit where the file holds no number. */
static uint64_t read_limit(const char *path, const char *start, uint64_t unit)
{
    char text[64], *end;
    mm_host_read_after(path, start, text, sizeof text);
    const uint64_t value = strtoull(text, &end, 10);
    return end == text ? UINT64_MAX : value * unit;
}

uint64_t mm_host_available_bytes(void)
{
    uint64_t available = read_limit("/proc/meminfo", "MemAvailable:", 1024);
    char group[PATH_MAX], path[PATH_MAX + 32];
    mm_host_read_after("/proc/self/cgroup", "0::", group, sizeof group);
    for (char *end = group + strlen(group); end; end = strrchr(group, '/')) {
        *end = '\0';
        snprintf(path, sizeof path, "/sys/fs/cgroup%s/memory.max", group);
        const uint64_t limit = read_limit(path, "", 1);
        available = MM_MIN(available, limit);
    }
    return available;
}

uint64_t mm_host_address_space_bytes(void)
{
    const uint64_t limit = read_limit("/proc/self/limits", "Max address space", 1);
    const uint64_t used = read_limit("/proc/self/status", "VmSize:", 1024);
    return limit == UINT64_MAX ? limit : limit - MM_MIN(used, limit);
}
