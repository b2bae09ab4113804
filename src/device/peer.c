#include "device/peer.h"

#include "device/device.h"
#include "link/shm_copy.h"
#include "os/cancel_guard.h"
#include "os/errno_guard.h"
#include "os/fd.h"
#include "os/fork_gate.h"
#include "os/log.h"

#include <stdlib.h>

void peer_put(struct peer *peer)
{
    if (--peer->users)
        return;

    KEEP_ERRNO;
    NO_CANCEL;
    peer_pages_free(&peer->pages);
    shm_segment_unmap(peer->channel.segment, PUBLISHED_SIZE);
    fd_close(&peer->channel.doorbell);
    free(peer);
}

static void choose_path(const struct device *device, struct peer *peer)
{
    if (settings_get()->path != PATH_AUTO)
        return;
    peer->allows_copies = shm_copy_is_allowed(&peer->channel, device->segment);
    if (!peer->allows_copies)
        log_info("process_vm_readv cannot reach process %d, so WRITE and READ go as packets",
                 peer->channel.segment->header.pid);
}

// Takes the member's doorbell if it succeeds. The caller holds the table's lock.
static enum lookup_result meet(struct device *device, struct member *member)
{
    const struct member *self = &device->membership.self;
    struct shm_segment *segment = shm_segment_map(member->segment_fd, PUBLISHED_SIZE);

    if (!segment) {
        log_warn("cannot reach the process with QP numbers from %#x: %s", member->prefix << 16,
                 errno == EPROTO ? "it runs another version of uhca" : strerror(errno));
        return LOOKUP_NOBODY;
    }

    bool alive = shm_segment_living_thread(segment);
    struct peer *peer = alive ? calloc(1, sizeof *peer) : NULL;
    if (!peer || !shm_channel_open(&peer->channel, segment, member->doorbell_fd,
                                   shm_sender_id(self->prefix, self->instance))) {
        free(peer);
        shm_segment_unmap(segment, PUBLISHED_SIZE);
        // Its rings come free when it next runs.
        return alive ? LOOKUP_UNKNOWN : LOOKUP_NOBODY;
    }
    member->doorbell_fd = -1;
    peer->prefix = member->prefix;
    peer->users = 1;
    choose_path(device, peer);
    device->peers.by_prefix[member->prefix] = peer;
    return LOOKUP_FOUND;
}

// The caller holds the lock.
static struct peer *find_living(struct peer_table *table, unsigned prefix)
{
    struct peer *peer = table->by_prefix[prefix];

    if (!peer || peer_is_alive(peer))
        return peer;
    table->by_prefix[prefix] = NULL;
    table->has_dropped = true;
    peer_put(peer);
    return NULL;
}

// Meets the member, if one is given, unless another thread has done so meanwhile.
static enum lookup_result take(struct device *device, uint8_t prefix, struct member *member,
                               struct peer **peer)
{
    struct peer_table *table = &device->peers;
    enum lookup_result result = LOOKUP_FOUND;

    pthread_mutex_lock(&table->lock);
    if (!find_living(table, prefix))
        result = member ? meet(device, member) : LOOKUP_UNKNOWN;
    if (result == LOOKUP_FOUND) {
        *peer = table->by_prefix[prefix];
        (*peer)->users++;
    }
    pthread_mutex_unlock(&table->lock);
    return result;
}

enum lookup_result peer_get(struct device *device, uint8_t prefix, struct peer **peer)
{
    if (prefix < FIRST_PREFIX || prefix > LAST_PREFIX)
        return LOOKUP_NOBODY;
    if (take(device, prefix, NULL, peer) == LOOKUP_FOUND)
        return LOOKUP_FOUND;

    KEEP_ERRNO;
    NO_CANCEL;
    NO_FORK;
    struct member member;
    enum lookup_result result = control_lookup(prefix, &member);

    if (result != LOOKUP_FOUND)
        return result;
    member.prefix = prefix;
    result = take(device, prefix, &member, peer);
    fd_close(&member.segment_fd);
    fd_close(&member.doorbell_fd);
    return result;
}

struct peer *peer_table_get(struct peer_table *table, uint8_t prefix)
{
    pthread_mutex_lock(&table->lock);
    struct peer *peer = table->by_prefix[prefix];
    if (peer)
        peer->users++;
    pthread_mutex_unlock(&table->lock);
    return peer;
}

bool peer_table_has_dropped(struct peer_table *table)
{
    pthread_mutex_lock(&table->lock);
    bool has_dropped = table->has_dropped;
    pthread_mutex_unlock(&table->lock);
    return has_dropped;
}

void peer_table_drop_dead(struct peer_table *table)
{
    pthread_mutex_lock(&table->lock);
    for (unsigned prefix = FIRST_PREFIX; prefix <= LAST_PREFIX; prefix++)
        find_living(table, prefix);
    table->has_dropped = false;
    pthread_mutex_unlock(&table->lock);
}

void peer_table_free(struct peer_table *table)
{
    for (unsigned prefix = FIRST_PREFIX; prefix <= LAST_PREFIX; prefix++)
        if (table->by_prefix[prefix])
            peer_put(table->by_prefix[prefix]);
}

void peer_table_close_descriptors(struct peer_table *table)
{
    for (unsigned prefix = FIRST_PREFIX; prefix <= LAST_PREFIX; prefix++)
        if (table->by_prefix[prefix])
            fd_close(&table->by_prefix[prefix]->channel.doorbell);
}
