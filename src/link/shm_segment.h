// A process's shared memory: a header, one ring for each process that sends to it, and an area that
// it publishes for its peers to read. It is one sparse memfd, so only what is used takes memory.
#pragma once

#include "wire/packet.h"

#include <pthread.h>
#include <stdatomic.h>
#include <sys/types.h>
#include <sys/uio.h>

enum {
    SHM_RINGS = 256,
    SHM_SLOTS = 512,
    SHM_BULK_SIZE = 256 * 1024,
    SHM_COPY_SLOTS = 16,
    // A datagram's payload follows its route.
    SHM_ROUTE_ROOM = 48,
    // No PSN, but the mark of a packet whose payload could not be read.
    SHM_VOID = 1 << 24,
    // Two lines, since CPUs fetch lines in pairs.
    SHM_APART = 2 * CACHE_LINE,
};

_Static_assert(sizeof(struct route) <= SHM_ROUTE_ROOM, "a route must fit");

// One packet. A connected SEND of up to 32 bytes stays within the first cache line.
struct shm_slot {
    _Alignas(SHM_APART) _Atomic uint32_t stamp; // its position in the stream plus one, once filled
    uint32_t carried_ack;                       // so that it needs no extension; or SHM_VOID
    struct packet_base base;
    // The extension, if the opcode has one, and then the body if that fits.
    uint8_t rest[SHM_APART - 2 * sizeof(uint32_t) - sizeof(struct packet_base)];
};

// A copy that a peer is making to or from the owner's memory. The kernel reads `remote` from here,
// so the owner can call off a copy that has not begun by zeroing its length.
struct shm_copy_slot {
    _Alignas(CACHE_LINE) _Atomic pid_t thread; // the copier, or 0
    _Atomic uint32_t key, qp;
    _Atomic bool is_by_gpu; // so zeroing the length does not stop it
    struct iovec remote;
};

// Positions in a ring count slots in the low half and bulk bytes in the high half. Both wrap.
struct shm_ring {
    _Alignas(4096) _Atomic uint64_t consumed;
    _Alignas(SHM_APART) struct shm_copy_slot copies[SHM_COPY_SLOTS];
    struct shm_slot slots[SHM_SLOTS];
    // A body that starts near the end runs on into the spare bytes, and so is never split.
    _Alignas(4096) uint8_t bulk[SHM_BULK_SIZE + SHM_ROUTE_ROOM + MAX_PATH_MTU];
};

struct shm_header {
    uint64_t layout; // tells builds apart that cannot share memory
    uint64_t instance;
    uint64_t instance_address; // where the owner has `instance`, for a peer to try a copy
    uint64_t pid_namespace;
    pid_t pid;
    // Robust, and held by the owner's progress thread, so the kernel marks it on exit and on exec.
    pthread_mutex_t life;
    _Atomic uint32_t rings_used; // no ring from here on has ever had a sender
    _Alignas(SHM_APART) _Atomic uint32_t doorbell_armed;     // 0, or a new value for each arming
    _Alignas(SHM_APART) _Atomic uint64_t senders[SHM_RINGS]; // shm_sender_id(), or 0 if free
};

struct shm_segment {
    struct shm_header header;
    struct shm_ring rings[SHM_RINGS];
    _Alignas(4096) uint8_t published[];
};

// Each returns NULL with errno set if it fails. A mapping is not inherited by a forked child.
struct shm_segment *shm_segment_create(size_t published_size, uint64_t instance, int *fd);
struct shm_segment *shm_segment_map(int fd, size_t published_size);
void shm_segment_unmap(struct shm_segment *segment, size_t published_size);

// The owner's progress thread calls these, first and last.
void shm_segment_begin_life(struct shm_segment *segment);
void shm_segment_end_life(struct shm_segment *segment);

// The id of the owner's progress thread, or 0 once the owner has closed, exited or called exec.
pid_t shm_segment_living_thread(const struct shm_segment *segment);

// For the agent: calls off the copies that peers were about to make into a process that has gone,
// before its thread id can come to name another.
void shm_segment_revoke_all(int fd);

static inline uint64_t shm_sender_id(uint8_t prefix, uint64_t instance)
{
    return instance << 8 | prefix;
}

static inline uint32_t shm_rings_used(const struct shm_segment *segment)
{
    return min_u32(atomic_load(&segment->header.rings_used), SHM_RINGS);
}

// The slots are used in a scattered order, or the receiver's CPU would guess the next ones and keep
// pulling them away from the sender. A polynomial of this form permutes any power of two.
// It does so within blocks that double in size, so that a ring with little use takes few pages.
static inline uint32_t shm_slot_index(uint32_t position)
{
    uint32_t place = position % SHM_SLOTS;
    uint32_t in_block = (1U << (31 - __builtin_clz(place | 32))) - 1;

    return (place & ~in_block) | (place * (2 * place + 37) & in_block);
}

static inline uint64_t shm_position(uint32_t slots, uint32_t bulk)
{
    return (uint64_t)bulk << 32 | slots;
}

// Where a packet's parts lie. Sender and receiver both work it out from the base.
struct shm_layout {
    uint32_t extension; // bytes of it at the start of `rest`
    uint32_t route;     // bytes of it at the start of the body
    uint32_t bulk;      // bytes of bulk taken; 0 if the body is in the slot
};

static ALWAYS_INLINE struct shm_layout shm_layout_of(const struct packet_base *base)
{
    uint32_t traits = traits_of(base->opcode);
    uint32_t extended = HAS_DETH | HAS_XRCETH | HAS_RETH | HAS_ATOMIC_ETH | HAS_AETH;
    bool has_route = (traits & HAS_DETH) || (base->flags & PACKET_PASSED_ON);
    struct shm_layout layout = {.extension =
                                    traits & extended ? sizeof(struct packet_extension) : 0,
                                .route = has_route ? SHM_ROUTE_ROOM : 0};
    uint32_t body = layout.route + base->length;

    if (layout.extension + body > sizeof(((struct shm_slot *)0)->rest))
        layout.bulk = (uint32_t)align_up(body, CACHE_LINE);
    return layout;
}
