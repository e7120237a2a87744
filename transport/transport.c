#include "transport/transport.h"

#include "transport/launch.h"
#include "transport/memory.h"
#include "transport/p2p/window.h"

#include <stdlib.h>

struct mm_transport {
    struct mm_link link;
    struct mm_settings settings;
    struct mm_device device;
    const struct mm_group *group;
    struct mm_peers peers;
    struct mm_window window;
};

enum mm_status mm_transport_needs(const struct mm_transport_config *config, int ranks,
                                  struct mm_transport_needs *needs)
{
    struct mm_settings settings;
    MM_TRY(mm_settings_parse(config, ranks, &settings));
    *needs = (struct mm_transport_needs){.channels = settings.channels,
                                         .by_copy = settings.kind == MM_LINK_P2P};
    return MM_OK;
}

static enum mm_status map_direct_peers(struct mm_transport *transport)
{
    const struct mm_peers *peers = &transport->peers;
    char *windows[peers->ranks];
    bool any = false;
    for (int peer = 0; peer < peers->ranks; peer++) {
        windows[peer] = NULL;
        if (!mm_peer_is_direct(peers, peer))
            continue;
        MM_TRY(mm_window_map(&transport->window, peer));
        windows[peer] = transport->window.mapped[peer];
        any = true;
    }
    if (!any)
        return MM_OK;
    return mm_device_table(transport->device, windows, sizeof windows,
                           (void **)&transport->link.direct_windows);
}

static enum mm_status arm_injection(struct mm_transport *transport, uint64_t from_offset)
{
    const enum mm_inject kind = transport->settings.inject;
    struct mm_injection *injection = &transport->link.injection;
    if (kind == MM_INJECT_NONE || transport->peers.rank != 0)
        return MM_OK;
    if (kind == MM_INJECT_BAD_KEY && mm_first_wire_peer(&transport->peers) == MM_NO_PEER)
        return mm_fail(MM_BAD_INPUT, "rank 0 reaches every peer by p2p, which has no keys; inject "
                                     "bad-key with local set to nic");
    *injection = (struct mm_injection){kind, NULL, from_offset};
    return mm_device_alloc(transport->device, sizeof *injection->spent, (void **)&injection->spent);
}

static enum mm_status set_up(struct mm_transport *transport,
                             const struct mm_transport_config *config)
{
    const struct mm_group *group = transport->group;
    MM_TRY(mm_peers_meet(group, config, &transport->settings, &transport->peers));
    MM_TRY(mm_window_create(group, &transport->peers, config->window_bytes, &transport->window));
    transport->link.window = transport->window.base;
    MM_TRY(mm_group_agree(group, arm_injection(transport, config->inject_from_offset)));
    return mm_group_agree(group, map_direct_peers(transport));
}

static void tear_down(struct mm_transport *transport, const struct mm_group *group)
{
    mm_window_destroy(&transport->window, group);
    mm_device_free(transport->device, (void *)transport->link.direct_windows);
    mm_device_free(transport->device, transport->link.injection.spent);
    free(transport->peers.all);
    free(transport);
}

enum mm_status mm_transport_create(const struct mm_transport_config *config,
                                   const struct mm_group *group, const struct mm_watch *watch,
                                   struct mm_transport **transport)
{
    struct mm_transport *made = NULL;
    struct mm_settings settings;
    *transport = NULL;
    enum mm_status mine = mm_settings_parse(config, group->size, &settings);
    if (mine == MM_OK)
        mine = mm_cpu_alloc(sizeof *made, (void **)&made);
    enum mm_status status = mm_group_agree(group, mine);
    if (status != MM_OK || mine != MM_OK) {
        free(made);
        return status;
    }

    *made = (struct mm_transport){.link = {.kind = settings.kind,
                                           .rank = group->rank,
                                           .ranks = group->size,
                                           .channels = settings.channels,
                                           .watch = *watch},
                                  .settings = settings,
                                  .device = config->device,
                                  .group = group};
    status = set_up(made, config);
    if (status == MM_OK)
        *transport = made;
    else
        tear_down(made, NULL);
    return status;
}

void mm_transport_destroy(struct mm_transport *transport)
{
    if (transport)
        tear_down(transport, mm_watch_fault(&transport->link.watch) ? NULL : transport->group);
}

const struct mm_link *mm_transport_link(const struct mm_transport *transport)
{
    return &transport->link;
}

struct mm_transport_place mm_transport_place(const struct mm_transport *transport)
{
    return mm_peers_place(&transport->peers);
}

bool mm_transport_is_wire(const struct mm_transport *transport, int peer)
{
    return mm_peer_is_wire(&transport->peers, peer);
}

enum mm_status mm_transport_launch(struct mm_transport *transport, const struct mm_launch *launch,
                                   mm_stream stream)
{
    (void)transport;
    return mm_launch_kernel(launch, stream, false);
}

enum mm_status mm_transport_exchange(struct mm_transport *transport, mm_stream stream)
{
    (void)transport, (void)stream;
    return MM_OK;
}

enum mm_status mm_transport_status(const struct mm_transport *transport)
{
    return mm_watch_status(&transport->link.watch, transport->link.rank);
}

enum mm_status mm_transport_describe(const struct mm_transport *transport, json_t *record)
{
    json_object_update_new(record, json_pack("{ss ss si s[]}", "transport",
                                             mm_link_kind_name(transport->link.kind), "nic", "none",
                                             "channels", transport->link.channels, "warnings"));
    return MM_OK;
}
