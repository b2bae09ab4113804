// The sending end of a ring in another process's segment, or in our own. Threads reserve their
// slots with one compare-and-swap and fill them side by side.
#pragma once

#include "link/link.h"
#include "link/shm_segment.h"

struct shm_channel {
    struct channel channel;
    struct shm_segment *segment; // the receiver's
    struct shm_ring *ring;
    uint64_t sender;
    int doorbell;
    _Atomic uint64_t reserved;
    _Atomic uint64_t known_consumed; // a copy, to keep off the receiver's cache line
};

// Takes a ring, which the receiver frees once the sender has gone. The segment and the doorbell
// stay the caller's. Returns false if no ring is free.
bool shm_channel_open(struct shm_channel *channel, struct shm_segment *segment, int doorbell,
                      uint64_t sender);

// The channel's two operations, for a caller that knows its kind. The first takes the bytes from
// packet->payload, and returns false if the ring is full.
bool shm_channel_send_plain(struct shm_channel *channel, const struct packet *packet);
void shm_channel_flush(struct shm_channel *channel);

// A mark behind all that has been sent so far.
static inline uint32_t shm_channel_mark(const struct shm_channel *channel)
{
    return (uint32_t)atomic_load_explicit(&channel->reserved, memory_order_relaxed);
}

// A value that is never 0, and that changes whenever the receiver takes a packet.
static inline uint64_t shm_channel_progress(const struct shm_channel *channel)
{
    return atomic_load_explicit(&channel->ring->consumed, memory_order_relaxed) | 1ULL << 32;
}

// Whether the receiver has dealt with all that was sent before the mark.
bool shm_channel_has_passed(const struct shm_channel *channel, uint32_t mark);
