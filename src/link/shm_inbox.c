#include "link/shm_inbox.h"

#include <sys/mman.h>
#include <unistd.h>

// Few enough that a program that reposts as it polls does not run out of receives.
enum { BATCH = 16 };

static const struct shm_slot *next_filled(const struct shm_ring *ring,
                                          const struct shm_reader *reader)
{
    uint32_t index = atomic_load_explicit(&reader->slot, memory_order_relaxed);
    const struct shm_slot *slot = &ring->slots[shm_slot_index(index)];

    // Pairs with the sender's release: the slot and its body are complete.
    return atomic_load_explicit(&slot->stamp, memory_order_acquire) == index + 1 ? slot : NULL;
}

static ALWAYS_INLINE void deliver(const struct shm_ring *ring, struct shm_reader *reader,
                                  const struct shm_slot *slot, struct packet_sink *sink)
{
    struct packet packet = {.base = slot->base, .extension.carried_ack = slot->carried_ack};
    struct shm_layout layout = shm_layout_of(&packet.base);
    const uint8_t *body =
        layout.bulk ? &ring->bulk[reader->bulk % SHM_BULK_SIZE] : slot->rest + layout.extension;

    reader->bulk += layout.bulk;
    if (layout.extension)
        memcpy(&packet.extension, slot->rest, sizeof packet.extension);
    if (layout.route)
        packet.route = (const void *)body;
    packet.payload = body + layout.route;
    if (likely(slot->carried_ack < SHM_VOID && packet.base.length <= MAX_PATH_MTU &&
               packet_traits(&packet)))
        sink->deliver(sink, &packet);
}

// The caller holds the reader's lock.
static ALWAYS_INLINE unsigned drain(struct shm_ring *ring, struct shm_reader *reader, unsigned most,
                                    struct packet_sink *sink)
{
    uint32_t first = atomic_load_explicit(&reader->slot, memory_order_relaxed);
    const struct shm_slot *slot;
    unsigned count = 0;

    if (most > 1)
        __builtin_prefetch(&ring->slots[shm_slot_index(first + 1)]);
    while (count < most && (slot = next_filled(ring, reader))) {
        if (++count < most)
            __builtin_prefetch(&ring->slots[shm_slot_index(first + count + 1)]);
        deliver(ring, reader, slot, sink);
        atomic_store_explicit(&reader->slot, first + count, memory_order_relaxed);
    }
    atomic_store_explicit(&ring->consumed, shm_position(first + count, reader->bulk),
                          memory_order_release);
    return count;
}

// A request that comes after a pause and carries an ACK is probably the answer that the program
// waits for. Looking behind it would cost a cache miss.
static NOINLINE unsigned take_batch(struct shm_ring *ring, struct shm_reader *reader,
                                    const struct shm_slot *first, struct packet_sink *sink)
{
    if (!lock_try(&reader->lock))
        return 0;

    bool is_answer = atomic_load_explicit(&reader->has_paused, memory_order_relaxed) &&
                     first == next_filled(ring, reader) && (first->base.flags & PACKET_CARRIES_ACK);
    unsigned count = drain(ring, reader, is_answer ? 1 : BATCH, sink);

    atomic_store_explicit(&reader->has_paused, false, memory_order_relaxed);
    lock_release(&reader->lock);
    return count;
}

ALWAYS_INLINE unsigned shm_inbox_poll(struct shm_inbox *inbox, struct packet_sink *sink)
{
    uint32_t used = shm_rings_used(inbox->segment);
    unsigned count = 0;

    for (uint32_t i = 0; i < used; i++) {
        struct shm_ring *ring = &inbox->segment->rings[i];
        struct shm_reader *reader = &inbox->readers[i];
        const struct shm_slot *first = next_filled(ring, reader);

        if (first)
            count += take_batch(ring, reader, first, sink);
        else if (!atomic_load_explicit(&reader->has_paused, memory_order_relaxed))
            atomic_store_explicit(&reader->has_paused, true, memory_order_relaxed);
    }
    return count;
}

static unsigned poll_rings(struct link *link, struct packet_sink *sink)
{
    return shm_inbox_poll(container_of(link, struct shm_inbox, link), sink);
}

static bool arm(struct link *link, bool armed)
{
    struct shm_inbox *inbox = container_of(link, struct shm_inbox, link);
    _Atomic uint32_t *flag = &inbox->segment->header.doorbell_armed;

    // Every sender reads this line, so leave it alone if nothing changes.
    if (armed || atomic_load(flag))
        atomic_store(flag, armed ? (inbox->armings += 2) | 1 : 0);
    if (!armed)
        return false;
    full_fence();
    for (uint32_t i = 0; i < shm_rings_used(inbox->segment); i++)
        if (next_filled(&inbox->segment->rings[i], &inbox->readers[i]))
            return true;
    return false;
}

static const struct link_ops shm_link_ops = {.poll = poll_rings, .arm = arm};

void shm_inbox_init(struct shm_inbox *inbox, struct shm_segment *segment)
{
    inbox->link = (struct link){.ops = &shm_link_ops, .fd = -1};
    inbox->segment = segment;
}

void shm_inbox_catch_up(struct shm_inbox *inbox, struct packet_sink *sink)
{
    for (uint32_t i = 0; i < shm_rings_used(inbox->segment); i++) {
        struct shm_reader *reader = &inbox->readers[i];

        lock_acquire(&reader->lock);
        drain(&inbox->segment->rings[i], reader, SHM_SLOTS, sink);
        lock_release(&reader->lock);
    }
}

// Other threads may be polling it. Giving its pages back is not enough: where they are larger than
// 4 KiB it shares two with its neighbours, and qemu-user ignores the advice.
static void clear_ring(struct shm_ring *ring)
{
    uintptr_t page = (uintptr_t)getpagesize(), start = align_up((uintptr_t)ring, page);

    atomic_store(&ring->consumed, 0);
    for (size_t i = 0; i < SHM_COPY_SLOTS; i++)
        atomic_store(&ring->copies[i].thread, 0);
    for (size_t i = 0; i < SHM_SLOTS; i++)
        atomic_store_explicit(&ring->slots[i].stamp, 0, memory_order_relaxed);
    madvise((void *)start, (uintptr_t)(ring + 1) / page * page - start, MADV_REMOVE);
}

void shm_inbox_reclaim(struct shm_inbox *inbox, uint32_t ring, struct packet_sink *sink)
{
    struct shm_ring *memory = &inbox->segment->rings[ring];
    struct shm_reader *reader = &inbox->readers[ring];

    lock_acquire(&reader->lock);
    drain(memory, reader, SHM_SLOTS, sink);
    clear_ring(memory);
    atomic_store(&reader->slot, 0);
    reader->bulk = 0;
    lock_release(&reader->lock);
    atomic_store(&inbox->segment->header.senders[ring], 0);
}
