#include "transport/settings.h"

#include "base/parse.h"
#include "transport/nic/soft/engine.h"

#include <inttypes.h>
#include <string.h>

enum row {
    NIC,
    GID_INDEX,
    SERVICE_LEVEL,
    TRAFFIC_CLASS,
    NIC_MEMORY,
    NIC_FLUSH,
    LOCAL,
    RANKS_PER_NODE,
    CHANNELS,
    QUEUE_DEPTH,
    QUEUES,
    DOORBELL,
    CONNECTION,
    PROXY_RINGS,
    PROXY_WORKERS,
    PROXY_CHAIN,
    NIC_SMS,
    LINK_GBPS,
    LINK_LATENCY_US,
    CHAOS,
    INJECT,
    ROWS
};

static const struct mm_transport_setting rows[ROWS + 1] = {
    [NIC] =
        {"nic", 'd', "auto|soft|NAME[,NAME...]", "auto",
         "The NIC under gda and proxy; names, each with an optional :PORT, go to a host's ranks "
         "in turn"},
    [GID_INDEX] = {"gid-index", 'x', "auto|N", "auto",
                   "The port's address; auto is NCCL_IB_GID_INDEX, else the best RoCE v2 entry"},
    [SERVICE_LEVEL] = {"service-level", 0, "auto|N", "auto",
                       "The service level of RDMA traffic; auto is NCCL_IB_SL, else 0"},
    [TRAFFIC_CLASS] = {"traffic-class", 0, "auto|N", "auto",
                       "The traffic class of RDMA traffic; auto is NCCL_IB_TC, else 0"},
    [NIC_MEMORY] = {"nic-memory", 0, "auto|dmabuf|peermem|host", "auto",
                    "How the NIC reaches a GPU's buffers; host stages them in pinned host memory"},
    [NIC_FLUSH] =
        {"nic-flush", 0, "auto|on", "auto",
         "Flush rows into the peer's GPU before each signal; auto is where it needs that"},
    [LOCAL] = {"local", 0, "auto|p2p|nic", "auto",
               "How gda and proxy reach peers on the same node; auto is nic on one node, else p2p"},
    [RANKS_PER_NODE] = {"ranks-per-node", 0, "N", "0",
                        "Treat each N ranks as a node; 0 makes each host a node"},
    [CHANNELS] = {"channels", 'q', "N", "2", "Queues to each peer"},
    [QUEUE_DEPTH] = {"queue-depth", 0, "N", "512",
                     "Slots in each queue and proxy ring, a power of two from 16 to 32768"},
    [QUEUES] = {"queues", 0, "auto|gpu|host", "auto", "The memory that holds gda's queues"},
    [DOORBELL] = {"doorbell", 0, "gpu|cpu", "gpu", "Who rings gda's doorbells"},
    [CONNECTION] = {"connection", 0, "rc|dc", "rc",
                    "gda's queues: a set for each peer (rc), or one set for all peers (dc)"},
    [PROXY_RINGS] = {"proxy-rings", 0, "N", "4", "Descriptor rings of each rank's proxy"},
    [PROXY_WORKERS] = {"proxy-workers", 0, "N", "1", "Threads of each rank's proxy"},
    [PROXY_CHAIN] = {"proxy-chain", 0, "N", "16", "The most requests in one post by the proxy"},
    [NIC_SMS] = {"nic-sms", 0, "N", "1", "SMs of each rank's software NIC"},
    [LINK_GBPS] = {"link-gbps", 0, "RATE", "0",
                   "Slow the software NIC to this many Gb/s each way; 0 is no limit"},
    [LINK_LATENCY_US] = {"link-latency-us", 0, "TIME", "0",
                         "Add this many microseconds to each message of the software NIC"},
    [CHAOS] = {"chaos", 0, "SEED", "off", "Make the software NIC delay and interleave its queues"},
    [INJECT] = {"inject", 0, "none|corrupt|drop|bad-key|stall", "none",
                "Make one fault happen in rank 0's traffic, to show that it is caught"},
};

static const struct {
    const char *name;
    enum mm_link_kind kind;
} transports[] = {{"gda", MM_LINK_GDA},
                  {"proxy", MM_LINK_PROXY},
                  {"p2p", MM_LINK_P2P},
                  {"nccl", MM_LINK_COLLECTIVE},
                  {"mpi", MM_LINK_COLLECTIVE}};

const struct mm_transport_setting *mm_transport_settings(void)
{
    return rows;
}

const char *mm_inject_name(enum mm_inject inject)
{
    static const char *const names[] = {"none", "corrupt", "drop", "bad-key", "stall"};
    return names[inject];
}

static enum mm_status parse_name(const char *name, struct mm_settings *settings)
{
    for (size_t i = 0; i < MM_LENGTH(transports); i++)
        if (strcmp(name, transports[i].name) == 0) {
            settings->name = transports[i].name;
            settings->kind = transports[i].kind;
            return MM_OK;
        }
    return mm_fail(MM_BAD_INPUT, "there is no transport '%s'; use gda, proxy, p2p, nccl or mpi",
                   name);
}

static enum mm_status assign(const char *setting, const char *texts[ROWS])
{
    const size_t length = strcspn(setting, "=");
    for (int row = 0; row < ROWS; row++)
        if (setting[length] == '=' && strlen(rows[row].name) == length &&
            strncmp(setting, rows[row].name, length) == 0) {
            texts[row] = setting + length + 1;
            return MM_OK;
        }
    return mm_fail(MM_BAD_INPUT,
                   "'%s' is not a transport setting; give name=value, such as channels=2", setting);
}

static enum mm_status whole(const char *const *texts, enum row row, int least, int most, int *value)
{
    uint64_t read;
    if (!mm_parse_whole(texts[row], &read) || read < (uint64_t)least || read > (uint64_t)most)
        return mm_fail(MM_BAD_INPUT, "%s is '%s'; give a whole number from %d to %d",
                       rows[row].name, texts[row], least, most);
    *value = (int)read;
    return MM_OK;
}

static enum mm_status whole_or_auto(const char *const *texts, enum row row, int most, int *value)
{
    *value = MM_AUTO;
    if (strcmp(texts[row], "auto") != 0 && whole(texts, row, 0, most, value) != MM_OK)
        return mm_fail(MM_BAD_INPUT, "%s, or auto", mm_error_message());
    return MM_OK;
}

static enum mm_status real(const char *const *texts, enum row row, double *value)
{
    const double least = 0.001, most = 1e6;
    if (!mm_parse_real(texts[row], value) || !(*value == 0 || (*value >= least && *value <= most)))
        return mm_fail(MM_BAD_INPUT, "%s is '%s'; give 0, or a number from %g to %.0f",
                       rows[row].name, texts[row], least, most);
    return MM_OK;
}

static enum mm_status choice(const char *const *texts, enum row row, int *value)
{
    return mm_parse_choice(rows[row].name, rows[row].value_name, texts[row], value);
}

static enum mm_status parse_values(const char *const *texts, struct mm_settings *settings)
{
    settings->nic = texts[NIC];
    if (settings->nic[0] == '\0')
        return mm_fail(MM_BAD_INPUT, "nic is empty; give auto, soft or a device's name");
    settings->chaos = strcmp(texts[CHAOS], "off") != 0;
    if (settings->chaos && !mm_parse_whole(texts[CHAOS], &settings->chaos_seed))
        return mm_fail(MM_BAD_INPUT, "chaos is '%s'; give a whole number as the seed, or off",
                       texts[CHAOS]);
    MM_TRY(whole_or_auto(texts, GID_INDEX, MM_LAST_GID, &settings->gid_index));
    MM_TRY(whole_or_auto(texts, SERVICE_LEVEL, MM_LAST_SERVICE_LEVEL, &settings->service_level));
    MM_TRY(whole_or_auto(texts, TRAFFIC_CLASS, MM_LAST_TRAFFIC_CLASS, &settings->traffic_class));
    MM_TRY(choice(texts, NIC_MEMORY, &settings->nic_memory));
    MM_TRY(choice(texts, NIC_FLUSH, &settings->nic_flush));
    MM_TRY(choice(texts, LOCAL, &settings->local));
    MM_TRY(whole(texts, RANKS_PER_NODE, 0, MM_MOST_RANKS, &settings->ranks_per_node));
    MM_TRY(whole(texts, CHANNELS, 1, MM_MOST_CHANNELS, &settings->channels));
    MM_TRY(whole(texts, QUEUE_DEPTH, 16, 32768, &settings->queue_depth));
    MM_TRY(choice(texts, QUEUES, &settings->queues));
    MM_TRY(choice(texts, DOORBELL, &settings->doorbell));
    MM_TRY(choice(texts, CONNECTION, &settings->connection));
    MM_TRY(whole(texts, PROXY_RINGS, 1, 1024, &settings->proxy_rings));
    MM_TRY(whole(texts, PROXY_WORKERS, 1, 256, &settings->proxy_workers));
    MM_TRY(whole(texts, PROXY_CHAIN, 1, MM_LONGEST_CHAIN, &settings->proxy_chain));
    MM_TRY(whole(texts, NIC_SMS, 1, MM_SOFT_MOST_BLOCKS, &settings->nic_sms));
    MM_TRY(real(texts, LINK_GBPS, &settings->link_gbps));
    MM_TRY(real(texts, LINK_LATENCY_US, &settings->link_latency_us));
    return choice(texts, INJECT, &settings->inject);
}

static enum mm_status check_together(const struct mm_settings *settings, int ranks)
{
    if ((settings->queue_depth & (settings->queue_depth - 1)) != 0)
        return mm_fail(MM_BAD_INPUT, "queue-depth is %d; give a power of two from 16 to 32768",
                       settings->queue_depth);
    if (settings->channels > MM_MOST_QUEUES / ranks)
        return mm_fail(MM_BAD_INPUT, "channels is %d; with %d ranks, give at most %d",
                       settings->channels, ranks, MM_MOST_QUEUES / ranks);
    if (settings->proxy_workers > settings->proxy_rings)
        return mm_fail(MM_BAD_INPUT,
                       "%d proxy workers cannot share %d rings; raise proxy-rings to at least %d",
                       settings->proxy_workers, settings->proxy_rings, settings->proxy_workers);
    if (settings->inject != MM_INJECT_NONE && ranks == 1)
        return mm_fail(MM_BAD_INPUT, "one rank has no traffic to inject %s into; use 2 or more",
                       mm_inject_name(settings->inject));
    if (settings->inject == MM_INJECT_BAD_KEY && !mm_has_queues(settings->kind))
        return mm_fail(MM_BAD_INPUT, "%s has no keys; inject bad-key into gda or proxy",
                       settings->name);
    return MM_OK;
}

enum mm_status mm_settings_parse(const struct mm_transport_config *config, int ranks,
                                 struct mm_settings *settings)
{
    *settings = (struct mm_settings){0};
    if (ranks < 1 || ranks > MM_MOST_RANKS)
        return mm_fail(MM_BAD_INPUT, "there are %d ranks; use 1 to %d", ranks, MM_MOST_RANKS);
    if (config->window_bytes > UINT64_C(1) << MM_WINDOW_BITS)
        return mm_fail(MM_BAD_INPUT,
                       "a rank's buffers take %" PRIu64 " bytes and the limit is %" PRIu64
                       "; use fewer tokens",
                       config->window_bytes, UINT64_C(1) << MM_WINDOW_BITS);
    MM_TRY(parse_name(config->name, settings));

    const char *texts[ROWS];
    for (int row = 0; row < ROWS; row++)
        texts[row] = rows[row].default_value;
    for (const char *const *setting = config->settings; setting && *setting; setting++)
        MM_TRY(assign(*setting, texts));
    MM_TRY(parse_values(texts, settings));
    if (settings->kind == MM_LINK_COLLECTIVE)
        settings->channels = 1; /* a peer's puts all travel in one message */
    return check_together(settings, ranks);
}
