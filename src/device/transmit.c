#include "device/transmit.h"

#include "device/direct.h"
#include "device/endpoint.h"
#include "device/multicast.h"
#include "device/peer.h"
#include "device/progress.h"
#include "device/stream.h"
#include "os/clock.h"
#include "transport/requester.h"
#include "transport/responder.h"

// How much one turn may do, in packets, before other QPs and the caller get theirs. On a wire it
// is four full batches.
enum { TURN = 60 };
enum { LAST_ACK_REPEATS = 3, PACKETS_PER_CLOCK_READING = 4, OPENING_MESSAGES = 16 };

// One stopped receiver must not hold up a UD QP's datagrams to all the others.
#define DATAGRAM_PATIENCE SECOND

struct turn {
    struct endpoint *endpoint;
    struct channel *unflushed;
    uint64_t now;    // 0 until it is needed
    unsigned done;   // packets, and direct copies by their weight
    bool unfinished; // there is more to do, and no packet or timer will say when
};

static void flush(struct turn *turn)
{
    if (turn->unflushed)
        turn->unflushed->ops->flush(turn->unflushed);
    turn->unflushed = NULL;
}

static enum send_result send_packet(struct turn *turn, const struct outbound *out)
{
    struct channel *channel = turn->endpoint->destination.channel;

    if (unlikely(!channel))
        return turn->endpoint->destination.is_sought ? SEND_FULL : SEND_TAKEN;
    turn->unflushed = channel;
    return channel->ops->send(channel, &out->packet, &out->payload);
}

// The peer remembers a stall, since the destination is forgotten with each datagram to another.
static bool waits_for_room(struct destination *destination)
{
    struct peer *peer = destination->peer;

    if (peer && peer->stalled_at == shm_channel_progress(&peer->channel))
        return false;
    if (!destination->full_since)
        destination->full_since = progress_now();
    if (progress_now() - destination->full_since < DATAGRAM_PATIENCE)
        return true;
    if (peer)
        peer->stalled_at = shm_channel_progress(&peer->channel);
    return false;
}

static enum send_result send_datagram(struct turn *turn, const struct outbound *out)
{
    struct destination *destination = &turn->endpoint->destination;

    if (!destination_serves(destination, &out->packet)) {
        flush(turn);
        destination_choose(turn->endpoint, out->packet.route, out->packet.base.dest_qp);
    }

    enum send_result result = unlikely(destination->is_group) ? multicast_send(turn->endpoint, out)
                                                              : send_packet(turn, out);
    if (likely(result != SEND_FULL)) {
        destination->full_since = 0;
        return result;
    }
    if (waits_for_room(destination))
        return SEND_FULL;
    turn->endpoint->transport.counters->drops++;
    if (destination->is_group)
        multicast_stop_waiting(destination);
    return SEND_TAKEN;
}

// The clock is read only to start the timer, to pace, or on a lossy path to time the round trip.
static uint64_t time_of_sending(struct turn *turn)
{
    if (!turn->endpoint->destination.is_lossy && !pacer_is_on(&turn->endpoint->transport.pacer))
        return turn->endpoint->transport.requester.deadline == NEVER ? progress_time() : 0;
    if (!turn->now || turn->done % PACKETS_PER_CLOCK_READING == 0)
        turn->now = progress_now();
    return turn->now;
}

// Each of these returns whether to go on.

static bool send_request(struct turn *turn, struct outbound *out)
{
    struct transport *transport = &turn->endpoint->transport;
    struct destination *destination = &turn->endpoint->destination;

    if (transport->path.has_shortcut)
        responder_add_ack(transport, &out->packet);

    enum send_result result =
        transport->service == SERVICE_UD ? send_datagram(turn, out) : send_packet(turn, out);

    if (unlikely(result == SEND_FULL)) {
        turn->unfinished = true;
        return false;
    }
    if (unlikely(destination->is_group))
        memset(destination->served, 0, sizeof destination->served);
    if (unlikely(result == SEND_FAULT)) {
        requester_faulted(transport);
        return true;
    }
    if (unlikely(destination->race.began) && (packet_traits(&out->packet) & ENDS_MESSAGE) &&
        out->packet.base.psn == transport->requester.fresh_psn)
        copy_race_end(&destination->race, clock_now());
    responder_ack_carried(transport, &out->packet);
    requester_sent(transport, out, time_of_sending(turn));
    if (destination->peer)
        destination->last_request = shm_channel_mark(&destination->peer->channel);
    turn->done++;
    return true;
}

static ALWAYS_INLINE bool send_predicted(struct endpoint *endpoint)
{
    struct transport *transport = &endpoint->transport;
    struct packet packet;

    if (!transport->path.has_shortcut || !requester_predict(transport, &packet))
        return false;

    struct shm_channel *channel = &endpoint->destination.peer->channel;

    responder_add_ack(transport, &packet);
    if (!shm_channel_send_plain(channel, &packet))
        return false;
    responder_ack_carried(transport, &packet);
    endpoint->destination.last_request = shm_channel_mark(channel);
    requester_sent_predicted(transport, &packet,
                             transport->requester.deadline == NEVER ? progress_time() : 0);
    return true;
}

static bool take_shortcut(struct turn *turn)
{
    uint32_t moved = 0;

    flush(turn);

    enum direct_result result = direct_advance(turn->endpoint, &moved);
    if (result == DIRECT_ADVANCED)
        turn->done += 1 + (uint32_t)((uint64_t)moved * TURN / DIRECT_PIECE);
    turn->unfinished |= result == DIRECT_BUSY;
    return result == DIRECT_ADVANCED;
}

static void send_requests(struct turn *turn)
{
    struct transport *transport = &turn->endpoint->transport;
    struct outbound out;

    while (requester_has_unsent(transport)) {
        if (turn->done >= TURN) {
            turn->unfinished = true;
            return;
        }
        if (send_predicted(turn->endpoint)) {
            turn->unflushed = turn->endpoint->destination.channel;
            turn->done++;
            continue;
        }

        enum requester_step step = requester_next(transport, &out);
        if (step == REQUESTER_IDLE ||
            !(step == REQUESTER_PACKET ? send_request(turn, &out) : take_shortcut(turn)))
            return;
    }
}

// They have a share of their own, so that a stream of requests cannot starve them.
static void send_responses(struct turn *turn)
{
    struct transport *transport = &turn->endpoint->transport;
    struct outbound out;

    if (responder_has_output(transport))
        qp_settle_stage(&transport->qp, STAGE_ARRIVAL); // an ACK vouches for the bytes
    for (unsigned sent = 0; responder_has_output(transport) && responder_next(transport, &out);
         sent++) {
        enum send_result result = sent < TURN ? send_packet(turn, &out) : SEND_FULL;

        if (unlikely(result == SEND_FULL)) {
            turn->unfinished = true;
            return;
        }
        if (unlikely(result == SEND_FAULT))
            responder_faulted(transport);
        else
            responder_sent(transport, &out,
                           turn->endpoint->destination.is_lossy ? time_of_sending(turn) : 0);
        turn->done++;
    }
}

// An adapter sends the ACK of a message before the program can answer it, and some programs rely on
// that order while they log in. On a wire it costs a second batch, as only a batch's last packet
// may be shorter, so there it is kept for a connection's opening alone, like TCP's quick ACKs.
static bool ack_goes_first(const struct endpoint *endpoint)
{
    const struct transport *transport = &endpoint->transport;

    if (!transport->responder.owes_ack || responder_has_urgent(transport))
        return false;
    if (endpoint->destination.is_on_wire)
        return transport->responder.msn <= OPENING_MESSAGES;
    return !transport->path.has_shortcut || qp_has_stages(&transport->qp); // else it is carried
}

bool transmit(struct endpoint *endpoint)
{
    struct transport *transport = &endpoint->transport;
    struct turn turn = {.endpoint = endpoint};

    if (endpoint->stream)
        return stream_transmit(endpoint);
    if (unlikely(endpoint->destination.is_sought) &&
        (requester_has_unsent(transport) || responder_has_output(transport)))
        destination_search(endpoint);
    if (ack_goes_first(endpoint))
        send_responses(&turn);
    send_requests(&turn);
    if (responder_has_output(transport))
        send_responses(&turn);
    flush(&turn);
    if (unlikely(endpoint->destination.agreement.is_busy) && turn.done)
        agreement_attend(endpoint, time_of_sending(&turn));
    if (turn.unfinished)
        progress_add_pending(endpoint);
    progress_set_timer(endpoint, transport_deadline(transport));
    return turn.done;
}

ALWAYS_INLINE void transmit_posted(struct endpoint *endpoint)
{
    struct transport *transport = &endpoint->transport;

    if (send_predicted(endpoint)) {
        shm_channel_flush(&endpoint->destination.peer->channel);
        progress_set_timer(endpoint, transport->requester.deadline);
    } else if (!transport->path.has_shortcut || !direct_write_predicted(endpoint)) {
        transmit(endpoint);
        return;
    }
    if (requester_has_unsent(transport) || responder_has_output(transport))
        transmit(endpoint);
}

void transmit_owed(struct endpoint *endpoint)
{
    struct turn turn = {.endpoint = endpoint};

    send_responses(&turn);
    flush(&turn);
}

// If the path loses the last ACK, no QP will be here to answer the peer's retries.
static void repeat_last_ack(struct endpoint *endpoint)
{
    struct transport *transport = &endpoint->transport;

    if (!endpoint->destination.is_lossy || !qp_type_is_reliable(transport->qp.is.type) ||
        !qp_state_receives(transport->qp.state) || !transport->responder.established)
        return;
    for (int repeat = 0; repeat < LAST_ACK_REPEATS; repeat++) {
        transport->responder.owes_ack = true;
        transmit_owed(endpoint);
    }
}

void transmit_last(struct endpoint *endpoint)
{
    while (transmit(endpoint))
        ;
    repeat_last_ack(endpoint);
}
