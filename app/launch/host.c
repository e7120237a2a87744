#include "app/launch/host.h"

#include <hwloc.h>
#include <hwloc/glibc-sched.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void mm_host_widen_default_binding(void)
{
    if (!getenv("OMPI_COMM_WORLD_SIZE") || getenv("OMPI_MCA_hwloc_base_binding_policy") ||
        getenv("OMPI_MCA_hwloc_base_cpu_list") || getenv("OMPI_MCA_orte_rankfile"))
        return;
    hwloc_topology_t topology;
    if (hwloc_topology_init(&topology) != 0)
        return;
    hwloc_bitmap_t bound = hwloc_bitmap_alloc();
    if (bound && hwloc_topology_load(topology) == 0 &&
        hwloc_get_cpubind(topology, bound, HWLOC_CPUBIND_THREAD) == 0) {
        hwloc_obj_t core =
            hwloc_get_next_obj_covering_cpuset_by_type(topology, bound, HWLOC_OBJ_CORE, NULL);
        hwloc_obj_t package =
            core ? hwloc_get_ancestor_obj_by_type(topology, HWLOC_OBJ_PACKAGE, core) : NULL;
        if (package && hwloc_bitmap_isincluded(bound, core->cpuset))
            hwloc_set_cpubind(topology, package->cpuset, HWLOC_CPUBIND_PROCESS);
    }
    hwloc_bitmap_free(bound);
    hwloc_topology_destroy(topology);
}

int mm_host_cpus(char *list, size_t size)
{
    cpu_set_t allowed;
    hwloc_bitmap_t cpus = hwloc_bitmap_alloc();
    if (!cpus || sched_getaffinity(0, sizeof allowed, &allowed) != 0) {
        hwloc_bitmap_free(cpus);
        snprintf(list, size, "unknown");
        return INT_MAX;
    }
    hwloc_cpuset_from_glibc_sched_affinity(NULL, cpus, &allowed, sizeof allowed);
    hwloc_bitmap_list_snprintf(list, size, cpus);
    hwloc_bitmap_free(cpus);
    return CPU_COUNT(&allowed);
}

/* What follows `start` on the first line that begins so, or "". */
static void read_after(const char *path, const char *start, char *rest, size_t size)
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
    read_after(path, start, text, sizeof text);
    const uint64_t value = strtoull(text, &end, 10);
    return end == text ? UINT64_MAX : value * unit;
}

uint64_t mm_host_available_bytes(void)
{
    uint64_t available = read_limit("/proc/meminfo", "MemAvailable:", 1024);
    char group[PATH_MAX], path[PATH_MAX + 32];
    read_after("/proc/self/cgroup", "0::", group, sizeof group);
    for (char *end = group + strlen(group); end; end = strrchr(group, '/')) {
        *end = '\0';
        snprintf(path, sizeof path, "/sys/fs/cgroup%s/memory.max", group);
        const uint64_t limit = read_limit(path, "", 1);
        available = MM_MIN(available, limit);
    }
    return available;
}
