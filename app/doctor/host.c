/* What a host has, and what its NICs can do by themselves. */
#include "app/launch/host.h"
#include "app/doctor/exam.h"
#include "app/launch/processes.h"
#include "base/table.h"
#include "transport/nic/probe.h"

#include <ctype.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#if MM_WITH_CUDA
#include <cuda_runtime_api.h>
#endif

/* By name and never by prefix, since reports get shared. */
static json_t *describe_environment(void)
{
    static const char *const relevant[] = {"CUDA_VISIBLE_DEVICES",
                                           "CUDA_DEVICE_ORDER",
                                           "NCCL_IB_HCA",
                                           "NCCL_IB_GID_INDEX",
                                           "NCCL_IB_SL",
                                           "NCCL_IB_TC",
                                           "NCCL_IB_TIMEOUT",
                                           "NCCL_IB_RETRY_CNT",
                                           "NCCL_IB_DISABLE",
                                           "NCCL_SOCKET_IFNAME",
                                           "NCCL_NET",
                                           "NCCL_NET_GDR_LEVEL",
                                           "NCCL_P2P_DISABLE",
                                           "NCCL_SHM_DISABLE",
                                           "MLX5_CQE_SIZE",
                                           "MLX5_QP_SIGNATURE",
                                           "MLX5_SHUT_UP_BF",
                                           "MLX5_SCATTER_TO_CQE",
                                           "MLX5_TOTAL_UUARS",
                                           "MPICH_GPU_SUPPORT_ENABLED",
                                           "MV2_USE_CUDA"};
    json_t *variables = json_object();
    for (size_t i = 0; i < MM_LENGTH(relevant); i++) {
        const char *value = getenv(relevant[i]);
        if (value)
            json_object_set_new(variables, relevant[i], mm_json_text(value));
    }
    return variables;
}

/* What slows a device that works: a far NUMA node, a narrow link, a translating IOMMU. */
static json_t *describe_pci(const char *address)
{
    static const char *const files[][2] = {{"numa_node", "numa_node"},
                                           {"link_speed", "current_link_speed"},
                                           {"link_width", "current_link_width"},
                                           {"iommu", "iommu_group/type"}};
    json_t *facts = json_object();
    for (size_t i = 0; *address && i < MM_LENGTH(files); i++) {
        char path[128], text[64];
        snprintf(path, sizeof path, "/sys/bus/pci/devices/%s/%s", address, files[i][1]);
        for (char *letter = path; *letter; letter++)
            *letter = (char)tolower((unsigned char)*letter);
        mm_host_read_after(path, "", text, sizeof text);
        json_object_set_new(facts, files[i][0], *text ? mm_json_text(text) : json_null());
    }
    return facts;
}

static json_t *describe_gpu(const struct mm_seat *seat)
{
    if (seat->device.kind != MM_DEVICE_CUDA)
        return json_null();
    int rdma = 0, ordering = 0, mps = 0;
#if MM_WITH_CUDA
    const int gpu = seat->device.ordinal;
    (void)cudaDeviceGetAttribute(&rdma, cudaDevAttrGPUDirectRDMASupported, gpu);
    (void)cudaDeviceGetAttribute(&ordering, cudaDevAttrGPUDirectRDMAWritesOrdering, gpu);
    (void)cudaDeviceGetAttribute(&mps, cudaDevAttrMpsEnabled, gpu);
#endif
    return json_pack("{so sb sb sb so}", "name", mm_json_text(seat->gpu.name), "gpudirect_rdma",
                     rdma, "orders_rdma_writes", ordering > 0, "mps", mps, "pci",
                     describe_pci(seat->gpu.bus_id));
}

static json_t *devices_of(const json_t *host)
{
    return json_object_get(json_object_get(host, "rdma"), "devices");
}

json_t *mm_exam_describe_host(const struct mm_exam *exam)
{
    json_t *host =
        json_pack("{so so so sb so}", "host", mm_json_text(exam->seat->host), "gpu",
                  describe_gpu(exam->seat), "rdma", mm_probe_nics(), "mpi_takes_gpu_memory",
                  mm_processes()->takes_gpu_memory, "environment", describe_environment());
    for (size_t i = 0; i < json_array_size(devices_of(host)); i++) {
        json_t *device = json_array_get(devices_of(host), i);
        json_object_set_new(device, "pci", describe_pci(mm_text_of(device, "pci_address")));
    }
    return host;
}

static json_t *append(const struct mm_exam *exam, json_t *row, json_t *rows)
{
    json_object_update_new(row, json_pack("{so si}", "host", mm_json_text(exam->seat->host), "rank",
                                          exam->rank->group.rank));
    json_array_append_new(rows, row);
    return row;
}

static enum mm_status check_rdma(const json_t *host)
{
    if (json_array_size(devices_of(host)) > 0)
        return MM_OK;
    return mm_fail(MM_UNAVAILABLE,
                   "there is no RDMA device, so gda and proxy take the software NIC and cannot "
                   "leave this host; if it has one, load its driver (such as mlx5_ib and "
                   "ib_uverbs), install ibverbs-providers, and give a container /dev/infiniband");
}

void mm_exam_host(const struct mm_exam *exam, const json_t *host, json_t *rows)
{
    int gpus;
    if (exam->host_rank != 0)
        return;
    append(exam, mm_finding("host", "gpu", mm_gpu_count(&gpus)), rows);
    append(exam, mm_finding("host", "rdma", check_rdma(host)), rows);
}

static void climb_ladder(const struct mm_exam *exam, const struct mm_transport_config *config,
                         const char *nic, json_t *rows)
{
    json_t *steps = json_array();
    const enum mm_status status = mm_probe_ladder(config, nic, exam->timeout_s, steps);
    for (size_t i = 0; i < json_array_size(steps); i++) {
        const json_t *step = json_array_get(steps, i);
        json_t *row = mm_finding("ladder", mm_text_of(step, "step"),
                                 i + 1 == json_array_size(steps) ? status : MM_OK);
        json_object_update_existing(row, json_array_get(steps, i));
        json_object_set_new(append(exam, row, rows), "nic", mm_json_text(nic));
    }
    json_decref(steps);
}

static void examine_nic(const struct mm_exam *exam, const char *nic, json_t *rows)
{
    /* One rank's freeing would wait for another's kernel, and so run that into its deadline. */
    static pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER;
    static const char *const transports[] = {"gda", "proxy"};
    struct mm_transport_config config = {.settings = exam->settings, .device = exam->seat->device};
    bool usable = false;
    pthread_mutex_lock(&turn);
    for (size_t i = 0; i < MM_LENGTH(transports); i++) {
        config.name = transports[i];
        const enum mm_status status = mm_probe_transport(&config, nic);
        usable |= status == MM_OK;
        json_object_set_new(append(exam, mm_finding("nic", transports[i], status), rows), "nic",
                            mm_json_text(nic));
    }
    if (usable)
        climb_ladder(exam, &config, nic, rows);
    pthread_mutex_unlock(&turn);
}

void mm_exam_nics(const struct mm_exam *exam, const json_t *host, const char *names, json_t *rows)
{
    if (strcmp(names, "auto") == 0) {
        for (size_t i = exam->host_rank; i < json_array_size(devices_of(host));
             i += exam->host_ranks)
            examine_nic(exam, mm_text_of(json_array_get(devices_of(host), i), "name"), rows);
        return;
    }
    for (int i = 0; *names; i++) {
        char nic[128];
        const size_t length = strcspn(names, ",");
        snprintf(nic, sizeof nic, "%.*s", (int)length, names);
        names += length + (names[length] == ',');
        if (i % exam->host_ranks == exam->host_rank)
            examine_nic(exam, nic, rows);
    }
}
