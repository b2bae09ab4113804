#include "link/shm_channel.h"

#include "os/doorbell.h"
#include "wire/psn.h"

enum {
    // Only ACKs and NAKs may take the last slots, so a QP that is destroyed can send its last one.
    SLOTS_KEPT_FOR_ACKS = 32,
    // Far enough ahead that the receiver is not polling that line yet.
    PREFETCH_AHEAD = 8,
};

static bool fits(uint64_t end, uint64_t consumed, uint32_t slots)
{
    return (uint32_t)end - (uint32_t)consumed <= slots &&
           (uint32_t)(end >> 32) - (uint32_t)(consumed >> 32) <= SHM_BULK_SIZE;
}

static ALWAYS_INLINE bool has_room(struct shm_channel *channel, uint64_t end, uint32_t slots)
{
    if (likely(
            fits(end, atomic_load_explicit(&channel->known_consumed, memory_order_acquire), slots)))
        return true;

    // Pairs with the receiver's release: it has finished reading all before this.
    uint64_t consumed = atomic_load_explicit(&channel->ring->consumed, memory_order_acquire);
    atomic_store_explicit(&channel->known_consumed, consumed, memory_order_release);
    return fits(end, consumed, slots);
}

static ALWAYS_INLINE bool reserve(struct shm_channel *channel, uint32_t bulk, uint32_t slots,
                                  uint64_t *start)
{
    uint64_t end;

    *start = atomic_load_explicit(&channel->reserved, memory_order_relaxed);
    do {
        end = shm_position((uint32_t)*start + 1, (uint32_t)(*start >> 32) + bulk);
        if (!has_room(channel, end, slots))
            return false;
    } while (!atomic_compare_exchange_weak(&channel->reserved, start, end));
    return true;
}

struct place {
    uint32_t position;
    struct shm_slot *slot;
    uint8_t *payload;
};

// Reserves a place for the packet, and fills in its route.
static ALWAYS_INLINE bool take_place(struct shm_channel *channel, const struct packet *packet,
                                     struct place *place)
{
    struct shm_ring *ring = channel->ring;
    struct shm_layout layout = shm_layout_of(&packet->base);
    bool is_ack = (packet->base.opcode & OP_MASK) == OP_ACKNOWLEDGE;
    uint64_t start;

    if (!reserve(channel, layout.bulk, SHM_SLOTS - (is_ack ? 0 : SLOTS_KEPT_FOR_ACKS), &start))
        return false;

    struct shm_slot *slot = &ring->slots[shm_slot_index((uint32_t)start)];
    uint8_t *body =
        layout.bulk ? &ring->bulk[(start >> 32) % SHM_BULK_SIZE] : slot->rest + layout.extension;

    // The receiver has read what our other threads put here, since there is room.
    HAPPENS_AFTER(&ring->consumed);
    if (layout.route)
        memcpy(body, packet->route, sizeof *packet->route);
    *place = (struct place){(uint32_t)start, slot, body + layout.route};
    return true;
}

// The slot's own line is written last and all at once, as the receiver keeps pulling it away.
static ALWAYS_INLINE void hand_over(struct shm_channel *channel, const struct packet *packet,
                                    const struct place *place, bool is_void)
{
    const struct packet_base *base = &packet->base;
    struct shm_slot *slot = place->slot;

    if (shm_layout_of(base).extension)
        memcpy(slot->rest, &packet->extension, sizeof packet->extension);
    slot->base = *base;
    slot->carried_ack = is_void ? SHM_VOID : packet->extension.carried_ack & PSN_MASK;
    HAPPENS_BEFORE(&channel->ring->consumed);
    atomic_store_explicit(&slot->stamp, place->position + 1, memory_order_release);
    prefetch_for_write(&channel->ring->slots[shm_slot_index(place->position + PREFETCH_AHEAD)]);
}

ALWAYS_INLINE bool shm_channel_send_plain(struct shm_channel *channel, const struct packet *packet)
{
    struct place place;

    if (unlikely(!take_place(channel, packet, &place)))
        return false;
    copy_payload(place.payload, packet->payload, packet->base.length);
    hand_over(channel, packet, &place, false);
    return true;
}

ALWAYS_INLINE void shm_channel_flush(struct shm_channel *channel)
{
    _Atomic uint32_t *armed = &channel->segment->header.doorbell_armed;

    // The receiver arms and then looks at the stamps. We stamp and then look at its arming.
    full_fence();

    uint32_t arming = atomic_load_explicit(armed, memory_order_relaxed);
    if (likely(!arming))
        return;
    // In this order, or a sender that was stopped in between would keep all others from ringing.
    doorbell_ring(channel->doorbell);
    atomic_compare_exchange_strong(armed, &arming, 0);
}

static enum send_result send_packet(struct channel *base, const struct packet *packet,
                                    const struct span_list *payload)
{
    struct shm_channel *channel = container_of(base, struct shm_channel, channel);
    struct place place;

    if (!take_place(channel, packet, &place))
        return SEND_FULL;

    bool copied = span_list_gather(payload, place.payload);
    hand_over(channel, packet, &place, !copied);
    return copied ? SEND_TAKEN : SEND_FAULT;
}

static void flush(struct channel *base)
{
    shm_channel_flush(container_of(base, struct shm_channel, channel));
}

static const struct channel_ops shm_channel_ops = {.send = send_packet, .flush = flush};

bool shm_channel_open(struct shm_channel *channel, struct shm_segment *segment, int doorbell,
                      uint64_t sender)
{
    struct shm_header *header = &segment->header;

    for (uint32_t index = 0; index < SHM_RINGS; index++) {
        uint64_t nobody = 0;
        uint32_t used = atomic_load(&header->rings_used);

        // Raised first, so that a sender that dies here cannot leave a ring that nobody looks at.
        while (used <= index &&
               !atomic_compare_exchange_weak(&header->rings_used, &used, index + 1))
            ;
        if (atomic_compare_exchange_strong(&header->senders[index], &nobody, sender)) {
            *channel = (struct shm_channel){.channel.ops = &shm_channel_ops,
                                            .segment = segment,
                                            .ring = &segment->rings[index],
                                            .sender = sender,
                                            .doorbell = doorbell};
            return true;
        }
    }
    return false;
}

bool shm_channel_has_passed(const struct shm_channel *channel, uint32_t mark)
{
    uint32_t ahead = mark - (uint32_t)atomic_load(&channel->ring->consumed);

    return ahead == 0 || ahead > SHM_SLOTS;
}
