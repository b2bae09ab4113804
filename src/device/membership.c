#include "device/membership.h"

#include "device/device.h"
#include "device/endpoint.h"
#include "device/xrc.h"
#include "os/clock.h"
#include "os/fd.h"

#define RETRY_INTERVAL SECOND

static bool deals_with(struct device *device, uint8_t prefix)
{
    for (uint32_t ring = 0; ring < shm_rings_used(device->segment); ring++)
        if ((uint8_t)atomic_load(&device->segment->header.senders[ring]) == prefix)
            return true;

    struct peer *peer = peer_table_get(&device->peers, prefix);
    bool is_known = peer;

    if (peer)
        peer_put(peer);
    return is_known;
}

// Frees the rings of every earlier holder of the prefix. Returns false if it cannot yet be told who
// holds it, in which case the agent would not report that process's death either.
static bool reclaim_rings(struct device *device, uint8_t prefix)
{
    const struct shm_header *header = &device->segment->header;
    uint32_t used = shm_rings_used(device->segment);
    uint64_t senders[SHM_RINGS];
    struct member holder;
    uint64_t living = 0;

    // Read first, so that a process that starts after the lookup is not taken for a dead one.
    for (uint32_t ring = 0; ring < used; ring++)
        senders[ring] = atomic_load(&header->senders[ring]);

    enum lookup_result result = control_lookup(prefix, &holder);
    if (result == LOOKUP_UNKNOWN)
        return false;
    if (result == LOOKUP_FOUND) {
        living = shm_sender_id(prefix, holder.instance);
        fd_close(&holder.segment_fd);
        fd_close(&holder.doorbell_fd);
    }
    for (uint32_t ring = 0; ring < used; ring++)
        if ((uint8_t)senders[ring] == prefix && senders[ring] != living)
            shm_inbox_reclaim(&device->inbox, ring, &device->sink);
    return true;
}

// Clears up after whoever has gone from a prefix, or from any if that is 0. Returns false if some
// of it has to be tried again.
static bool sweep(struct device *device, uint8_t only)
{
    bool complete = true;
    bool swept = false;

    for (unsigned prefix = FIRST_PREFIX; prefix <= LAST_PREFIX; prefix++) {
        if ((only && prefix != only) || !deals_with(device, (uint8_t)prefix))
            continue;
        complete &= reclaim_rings(device, (uint8_t)prefix);
        swept = true;
    }
    if (swept || peer_table_has_dropped(&device->peers)) {
        peer_table_drop_dead(&device->peers);
        endpoints_leave_dead_peers(device);
        xrc_leave_dead_peers(device);
    }
    return complete;
}

static void attend(struct device *device, struct watcher *watcher)
{
    bool sweeps_all = watcher->deadline <= clock_now();
    bool complete = true;

    while (watcher->fd >= 0) {
        struct notice notice = control_next_notice(watcher->fd);

        if (notice.kind == NOTICE_NONE)
            break;
        if (notice.kind == NOTICE_AGENT_GONE)
            fd_close(&watcher->fd);
        else
            complete &= sweep(device, notice.prefix);
    }
    if (watcher->fd < 0) {
        // Processes may have gone while no agent was there to say so.
        sweeps_all = true;
        // First, as an agent takes a port that none of its members has shown it for a stranger's.
        wire_ports_rejoin_agent(device);
        if (control_register(&device->membership.self, &watcher->fd)) {
            watcher->fd = -1;
            complete = false;
        }
    }
    if (sweeps_all) {
        watcher->deadline = NEVER;
        complete &= sweep(device, 0);
    }
    if (!complete)
        watcher->deadline = clock_now() + RETRY_INTERVAL;
}

int membership_join(struct device *device)
{
    struct membership *membership = &device->membership;
    int error = control_register(&membership->self, &membership->watcher.fd);

    if (error)
        return error;
    membership->watcher.deadline = NEVER;
    membership->watcher.attend = attend;
    progress_watch(device, &membership->watcher);
    return 0;
}
