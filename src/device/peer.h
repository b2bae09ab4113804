// Processes on this host that we send to, this one included.
#pragma once

#include "control/client.h"
#include "device/peer_pages.h"
#include "device/published.h"
#include "link/shm_channel.h"

struct device;

struct peer {
    struct shm_channel channel;
    uint8_t prefix;
    _Atomic unsigned users;
    _Atomic bool allows_copies;  // the kernel lets us copy to and from its memory
    _Atomic uint64_t stalled_at; // its shm_channel_progress() when UD last gave up waiting for it
    struct peer_pages pages;
    struct lock offering;      // held while this process has an offer out (copy_help.h)
    _Atomic uint32_t handicap; // shares of a long copy that we take beyond half
    uint32_t unhelped;         // long copies since the peer last helped with one
};

// Zeroed memory is an empty table. It holds one use of each peer that it has.
struct peer_table {
    pthread_mutex_t lock;
    bool has_dropped; // a dead peer that endpoints may still be using
    struct peer *by_prefix[LAST_PREFIX + 1];
};

// Finds the living holder of a prefix, asking the agent if need be. Give it back with peer_put().
enum lookup_result peer_get(struct device *device, uint8_t prefix, struct peer **peer);
void peer_put(struct peer *peer);

static inline struct published *peer_published(const struct peer *peer)
{
    return published_in(peer->channel.segment);
}

static inline bool peer_is_alive(const struct peer *peer)
{
    return shm_segment_living_thread(peer->channel.segment) != 0;
}

// Only one that has been met, living or not, or else NULL. Give it back with peer_put().
struct peer *peer_table_get(struct peer_table *table, uint8_t prefix);

bool peer_table_has_dropped(struct peer_table *table);
void peer_table_drop_dead(struct peer_table *table);
void peer_table_free(struct peer_table *table);

// For a forked child.
void peer_table_close_descriptors(struct peer_table *table);
