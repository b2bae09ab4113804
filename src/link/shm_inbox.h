// The receiving end of all the rings in this process's segment.
#pragma once

#include "base/lock.h"
#include "link/link.h"
#include "link/shm_segment.h"

struct shm_reader {
    _Alignas(CACHE_LINE) struct lock lock;
    _Atomic uint32_t slot; // positions of the next packet
    uint32_t bulk;
    _Atomic bool has_paused; // a poll has found nothing since the last packet
};

struct shm_inbox {
    struct link link;
    struct shm_segment *segment;
    uint32_t armings;
    struct shm_reader readers[SHM_RINGS];
};

// The inbox is zeroed memory. Senders ring the doorbell, so the link has no descriptor of its own.
void shm_inbox_init(struct shm_inbox *inbox, struct shm_segment *segment);

// The link's poll, for a caller that knows its kind.
unsigned shm_inbox_poll(struct shm_inbox *inbox, struct packet_sink *sink);

// Delivers all that is in the rings now, waiting for any thread that is reading one.
void shm_inbox_catch_up(struct shm_inbox *inbox, struct packet_sink *sink);

// Delivers what a sender that has gone left in its ring, and frees the ring for another.
void shm_inbox_reclaim(struct shm_inbox *inbox, uint32_t ring, struct packet_sink *sink);
