/* The host's side of the proxy: its rings, and the threads that post what they hold. */
#ifndef MM_TRANSPORT_PROXY_PROXY_H
#define MM_TRANSPORT_PROXY_PROXY_H

#include "transport/nic/gdrcopy.h"
#include "transport/nic/nic.h"

struct mm_proxy {
    struct mm_proxy_link link;
    struct mm_device device;
    struct mm_polled_memory progress;
    struct mm_nic *nic;
    const struct mm_watch *watch;
    int rank;
    int chain;
    int worker_count;
    struct mm_proxy_worker *workers;
    struct mm_proxy_cursor *cursors; /* by ring */
};

/* `proxy` starts zeroed. Destroy it whatever the status. */
enum mm_status mm_proxy_create(const struct mm_nic_config *config, struct mm_nic *nic,
                               struct mm_proxy *proxy);
void mm_proxy_destroy(struct mm_proxy *proxy);

uint64_t mm_proxy_bytes(const struct mm_settings *settings);
void mm_proxy_describe(const struct mm_proxy *proxy, json_t *record);

/* The path of a request that has not completed, if there is one: a ring does not tell its waiters.
 */
bool mm_proxy_find_pending(const struct mm_proxy *proxy, struct mm_path *path);

#endif
