#include "transport/requester.h"

#include "transport/selective.h"

#include <inttypes.h>

// A long message asks for an ACK at least this often, so that the ACK timer sees progress.
enum { MOST_PACKETS_PER_ACK = 256 };

// With its top bit set, a request's Q_Key stands for the QP's own (IBA 10.2.5).
#define QKEY_CONTROLLED 0x80000000U

void requester_start(struct transport *transport, uint32_t psn)
{
    const struct qp *qp = &transport->qp;

    transport->requester = (struct requester){.sending = qp->sends.completed,
                                              .started = qp->sends.completed,
                                              .unacknowledged_psn = psn,
                                              .next_psn = psn,
                                              .fresh_psn = psn,
                                              .retries_left = qp->attr.retry_cnt,
                                              .rnr_retries_left = qp->attr.rnr_retry,
                                              .deadline = NEVER};
    if (transport->selective)
        selective_adopt(transport);
}

void requester_drain(struct transport *transport, bool may_notify)
{
    if (!may_notify)
        transport->qp.attr.en_sqd_async_notify = 0;
    transport->requester.draining = true;
    requester_settle(transport);
}

// Completions keep their order, so the error waits in the request until that is the oldest.
static COLD enum requester_step fail_locally(struct transport *transport,
                                             struct send_request *request,
                                             enum ibv_wc_status status, const char *what,
                                             const char *problem)
{
    qp_explain(&transport->qp, "%s of %u bytes with wr_id %" PRIu64 " failed with %s: %s %s",
               request_kinds[request->opcode].name, request->length, request->wr_id,
               completion_status_name(status), what, problem);
    request->status = (uint8_t)status;
    requester_settle(transport);
    return REQUESTER_IDLE;
}

void requester_faulted(struct transport *transport)
{
    fail_locally(transport, requester_offered(transport), IBV_WC_LOC_PROT_ERR, "its buffer",
                 "is not mapped");
}

// Completes the oldest request, which has needed no packet.
static void complete_without_packets(struct transport *transport)
{
    struct requester *requester = &transport->requester;

    requester->started = ++requester->sending;
    qp_complete_send(&transport->qp);
}

static void count_shortcut(struct transport *transport)
{
    transport->counters->direct_operations++;
    transport->counters->direct_bytes += requester_offered(transport)->length;
}

void requester_shortcut_done(struct transport *transport)
{
    count_shortcut(transport);
    complete_without_packets(transport);
}

void requester_shortcut_placed(struct transport *transport)
{
    count_shortcut(transport);
    requester_offered(transport)->is_placed = true;
    requester_shortcut_declined(transport);
}

void requester_shortcut_declined(struct transport *transport)
{
    transport->requester.shortcut_declined = true;
}

static bool run_local(struct transport *transport, struct send_request *request)
{
    const struct qp_setup *qp = &transport->qp.is;
    bool binds = request->opcode == IBV_WR_BIND_MW;
    const char *problem = binds ? key_table_bind(qp->keys, &request->bind, qp->domain, qp->number)
                                : key_table_invalidate(qp->keys, request->immediate, qp->domain);

    if (problem)
        fail_locally(transport, request, IBV_WC_MW_BIND_ERR, "the key cannot change:", problem);
    else
        complete_without_packets(transport);
    return !problem;
}

static const char *length_problem(const struct transport *transport,
                                  const struct send_request *request)
{
    if (transport->service == SERVICE_UD && request->length > transport->qp.mtu)
        return "is above the port's MTU, which is the most that UD can send";
    if ((request->traits & (REQUEST_ATOMIC | REQUEST_ATOMIC_WRITE)) &&
        request->length != sizeof(uint64_t))
        return "must be 8";
    return request->length > transport->qp.sends.max_message ? "is above the port's max_msg_sz"
                                                             : NULL;
}

static bool suits_shortcut(const struct transport *transport, const struct send_request *request)
{
    if (request_is_one_sided(request))
        return true;
    if (request->length >= LONG_MESSAGE && transport->service == SERVICE_RC)
        return true;
    // Where copies are dear, any length will do.
    return qp_has_stages(&transport->qp) && !(request->traits & REQUEST_AWAITS_REPLY) &&
           transport->service != SERVICE_UD;
}

// Decides whether a request that has not begun may do so now.
static enum requester_step admit(struct transport *transport, struct send_request *request)
{
    struct requester *requester = &transport->requester;
    const char *problem = length_problem(transport, request);

    if (unlikely(problem))
        return fail_locally(transport, request, IBV_WC_LOC_LEN_ERR, "its length", problem);
    if (unlikely(request->flags & IBV_SEND_FENCE) && requester->replies_awaited)
        return REQUESTER_IDLE;
    if (suits_shortcut(transport, request) && transport->path.has_shortcut &&
        !requester->shortcut_declined && !pacer_is_on(&transport->pacer))
        return REQUESTER_OFFER;
    request->first_psn = requester->next_psn;
    request->packets = request->is_placed ? 1 : transport_packets_for(transport, request->length);
    request->read_chunk = transport->path.read_chunk;
    return REQUESTER_PACKET;
}

static enum opcode_operation data_operation(const struct send_request *request, bool first,
                                            bool last)
{
    // WRITE's opcodes lie in the same order as SEND's.
    unsigned base = request->traits & REQUEST_WRITES ? OP_WRITE_FIRST : OP_SEND_FIRST;

    if (unlikely(request->traits & REQUEST_ATOMIC_WRITE))
        return OP_ATOMIC_WRITE;
    if (!last)
        return base + (first ? OP_SEND_FIRST : OP_SEND_MIDDLE);
    if (request->traits & REQUEST_INVALIDATES)
        return first ? OP_SEND_ONLY_INVALIDATE : OP_SEND_LAST_INVALIDATE;
    if (request->traits & REQUEST_IMMEDIATE)
        return base + (first ? OP_SEND_ONLY_IMMEDIATE : OP_SEND_LAST_IMMEDIATE);
    return base + (first ? OP_SEND_ONLY : OP_SEND_LAST);
}

static void start_request_packet(const struct transport *transport,
                                 const struct send_request *request,
                                 enum opcode_operation operation, struct outbound *out)
{
    struct packet *packet = &out->packet;

    transport_start_packet(transport, operation, transport->requester.next_psn, out);
    packet->base.immediate = request->immediate;
    if (transport->service == SERVICE_UD) {
        uint32_t qkey = request->datagram.qkey;

        packet->base.dest_qp = request->datagram.qp & QP_NUMBER_MASK;
        packet->extension.qkey = qkey & QKEY_CONTROLLED ? transport->qp.attr.qkey : qkey;
        packet->route = &request->datagram.route;
    } else {
        packet->extension.xrc_srq = request->xrc_srq;
        packet->extension.rkey = request->rkey;
        packet->extension.address = request->remote_address;
        packet->extension.dma_length = request->length;
    }
}

uint32_t requester_in_flight(const struct transport *transport)
{
    const struct requester *requester = &transport->requester;

    return transport->selective ? scoreboard_pipe(&transport->selective->board)
                                : psn_distance(requester->unacknowledged_psn, requester->next_psn);
}

static ALWAYS_INLINE bool should_ask_for_ack(const struct transport *transport)
{
    const struct requester *requester = &transport->requester;
    uint32_t window = transport->path.window, most = transport->path.packets_per_ack;

    if (!most)
        most = MOST_PACKETS_PER_ACK;
    if (congestion_is_on(&transport->congestion))
        most = min_u32(most, transport->congestion.packets_per_ack);
    if (transport->selective) {
        window = min_u32(window, transport->selective->span);
        if (requester->next_psn != requester->fresh_psn ||
            psn_distance(requester->unacknowledged_psn, requester->next_psn) + 1 >=
                transport->selective->span)
            return true;
    }
    // With a rate limit it may fall silent after any packet, for longer than the ACK timeout.
    return pacer_is_on(&transport->pacer) ||
           requester->since_ack_asked + 1 >= min_u32(window / 4, most) ||
           requester_in_flight(transport) + 1 >= window;
}

// The end of any message is acknowledged. But a peer on this host takes a moment's time over it,
// to cover more with one ACK, unless it is asked.
static bool awaits_ack(const struct transport *transport, const struct send_request *request)
{
    return (request->flags & IBV_SEND_SIGNALED) || transport->qp.is.signals_all ||
           !transport->path.has_shortcut;
}

static enum requester_step make_data(struct transport *transport, struct send_request *request,
                                     uint32_t index, struct outbound *out)
{
    uint32_t offset = index * transport->qp.mtu;
    uint32_t length = min_u32(transport->qp.mtu, request->length - offset);
    bool last = index + 1 == request->packets;
    struct packet_base *base = &out->packet.base;

    start_request_packet(transport, request, data_operation(request, index == 0, last), out);
    if (unlikely(request->is_placed)) {
        base->is_placed = true;
        length = out->packet.extension.dma_length = 0;
    }
    base->length = length;
    if (last && (request->flags & IBV_SEND_SOLICITED) &&
        (request->traits & (REQUEST_SENDS | REQUEST_IMMEDIATE)))
        base->flags |= PACKET_SOLICITED;
    if (qp_type_is_reliable(transport->qp.is.type) &&
        ((last && awaits_ack(transport, request)) || should_ask_for_ack(transport)))
        base->flags |= PACKET_ACK_REQUEST;

    enum key_verdict verdict =
        qp_resolve_send(&transport->qp, request, offset, length, &out->payload);
    if (unlikely(verdict != KEY_OK))
        return fail_locally(transport, request, IBV_WC_LOC_PROT_ERR, "an lkey",
                            key_verdict_text(verdict));
    return REQUESTER_PACKET;
}

// A long READ is asked for in chunks, since nothing else holds back its responses. A request that
// is sent again keeps to its chunk, which is what the responder remembers.
static void make_read_request(const struct transport *transport, const struct send_request *request,
                              uint32_t index, struct outbound *out)
{
    uint32_t offset = index * transport->qp.mtu;
    uint64_t chunk_left = transport->selective ? selective_read_chunk(transport)
                                               : request->read_chunk - index % request->read_chunk;

    start_request_packet(transport, request, OP_READ_REQUEST, out);
    out->packet.extension.address += offset;
    out->packet.extension.dma_length =
        (uint32_t)min_u64(chunk_left * transport->qp.mtu, request->length - offset);
}

static void make_atomic(const struct transport *transport, const struct send_request *request,
                        struct outbound *out)
{
    bool adds = request->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;

    start_request_packet(transport, request, adds ? OP_FETCH_ADD : OP_COMPARE_SWAP, out);
    out->packet.extension.swap_add = request->atomic.swap_add;
    out->packet.extension.compare = request->atomic.compare;
}

static uint32_t psns_taken(const struct transport *transport, const struct packet *packet)
{
    return packet_traits(packet) & IS_READ
               ? transport_packets_for(transport, packet->extension.dma_length)
               : 1;
}

static bool has_room(struct transport *transport, uint32_t psns)
{
    if (transport->selective)
        return selective_has_room(transport, psns);

    uint32_t in_flight = requester_in_flight(transport);
    // If the window has shrunk, it may be full of packets that asked for no ACK.
    return in_flight + psns <= transport->path.window || in_flight == 0 ||
           transport->requester.since_ack_asked;
}

static enum requester_step make_packet(struct transport *transport, struct send_request *request,
                                       struct outbound *out)
{
    const struct requester *requester = &transport->requester;
    uint32_t index = psn_distance(request->first_psn, requester->next_psn);

    if (!has_room(transport, 1))
        return REQUESTER_IDLE;
    // Hardware takes a max_rd_atomic of 0 for 1.
    if ((request->traits & REQUEST_AWAITS_REPLY) && requester->next_psn == requester->fresh_psn &&
        requester->replies_awaited >= max_u32(transport->qp.attr.max_rd_atomic, 1))
        return REQUESTER_IDLE;
    if (!(request->traits & (REQUEST_READS | REQUEST_ATOMIC)))
        return make_data(transport, request, index, out);

    if (request->traits & REQUEST_READS)
        make_read_request(transport, request, index, out);
    else
        make_atomic(transport, request, out);
    out->packet.base.flags |= PACKET_ACK_REQUEST;
    return has_room(transport, psns_taken(transport, &out->packet)) ? REQUESTER_PACKET
                                                                    : REQUESTER_IDLE;
}

enum requester_step requester_next(struct transport *transport, struct outbound *out)
{
    const struct requester *requester = &transport->requester;

    while (requester_has_unsent(transport) && requester_is_active(transport) &&
           !requester->waits_for_receiver && !transport->pacer.holds &&
           !transport->congestion.pacer.holds) {
        struct send_request *request = requester_offered(transport);

        if (unlikely(request->status != IBV_WC_SUCCESS)) {
            requester_settle(transport); // it may have been posted so, by --fault
            break;
        }
        if (requester->sending == requester->started) {
            if (unlikely(transport->qp.state == IBV_QPS_SQD))
                break;
            if (unlikely(request->traits & REQUEST_LOCAL)) {
                // It runs alone, so that no packet that is sent again can need what it revokes.
                if (requester_is_settled(transport) && run_local(transport, request))
                    continue;
                break;
            }
            enum requester_step step = admit(transport, request);
            if (step != REQUESTER_PACKET)
                return step;
        }
        return make_packet(transport, request, out);
    }
    return REQUESTER_IDLE;
}

// Whether nothing but the link could hold a packet back, and nobody times it.
static ALWAYS_INLINE bool runs_freely(const struct transport *transport)
{
    const struct requester *requester = &transport->requester;

    return transport->qp.state == IBV_QPS_RTS && transport->service == SERVICE_RC &&
           !requester->waits_for_receiver && !pacer_is_on(&transport->pacer) &&
           !transport->pacer.holds && !transport_times_round_trips(transport) &&
           !transport->selective &&
           psn_distance(requester->unacknowledged_psn, requester->next_psn) <
               transport->path.window;
}

// Whether the next request is a new one with just these traits, that may begin at once.
static ALWAYS_INLINE bool next_is_plain(const struct transport *transport, uint8_t traits)
{
    const struct requester *requester = &transport->requester;

    if (!requester_has_unsent(transport))
        return false;

    const struct send_request *request = requester_offered(transport);
    return request->traits == traits &&
           likely(requester->sending == requester->started && request->status == IBV_WC_SUCCESS &&
                  !(request->flags & (IBV_SEND_FENCE | IBV_SEND_SOLICITED)) &&
                  request->length <= transport->qp.sends.max_message && runs_freely(transport) &&
                  !qp_has_stages(&transport->qp));
}

ALWAYS_INLINE bool requester_predicts_write(const struct transport *transport)
{
    return next_is_plain(transport, REQUEST_WRITES) && requester_is_settled(transport) &&
           !transport->requester.shortcut_declined;
}

ALWAYS_INLINE bool requester_predict(struct transport *transport, struct packet *packet)
{
    const struct requester *requester = &transport->requester;
    const struct qp *qp = &transport->qp;

    if (!next_is_plain(transport, REQUEST_SENDS))
        return false;

    const struct send_request *request = requester_offered(transport);
    if (request->length > qp->mtu)
        return false;

    bool asks = awaits_ack(transport, request) || should_ask_for_ack(transport);
    packet->base = (struct packet_base){.opcode = OPCODE_RC_SEND_ONLY,
                                        .flags = asks ? PACKET_ACK_REQUEST : 0,
                                        .pkey = qp->pkey,
                                        .dest_qp = qp->attr.dest_qp_num,
                                        .psn = requester->next_psn,
                                        .source_qp = qp->is.number,
                                        .length = request->length};
    packet->extension.carried_ack = 0;
    packet->payload = qp_find_plain_send(qp, request);
    return packet->payload;
}

ALWAYS_INLINE void requester_sent_predicted(struct transport *transport,
                                            const struct packet *packet, uint64_t now)
{
    struct requester *requester = &transport->requester;
    struct send_request *request = requester_offered(transport);

    transport_count_sent(transport, packet);
    request->first_psn = requester->next_psn;
    request->packets = 1;
    request->read_chunk = transport->path.read_chunk;
    requester->fresh_psn = requester->next_psn = psn_add(requester->next_psn, 1);
    requester->started = ++requester->sending;
    requester->since_ack_asked =
        packet->base.flags & PACKET_ACK_REQUEST ? 0 : requester->since_ack_asked + 1;
    requester->shortcut_declined = false;
    if (requester->deadline == NEVER)
        requester_restart_timer(transport, now);
}

// For a path that can lose packets.
static void note_sending(struct transport *transport, const struct packet *packet, bool is_fresh,
                         uint64_t now)
{
    uint32_t traits = packet_traits(packet), psns = psns_taken(transport, packet);

    if (transport->selective)
        selective_sent(transport, packet->base.psn, psns, !(traits & (IS_SEND | IS_WRITE)),
                       is_fresh, now);
    else if (is_fresh && (packet->base.flags & PACKET_ACK_REQUEST))
        round_trip_sent(&transport->trip, requester_in_flight(transport), now);
    if (congestion_is_on(&transport->congestion)) {
        congestion_sent(&transport->congestion, psns,
                        traits & IS_READ ? packet->extension.dma_length : packet->base.length,
                        traits & IS_READ, now);
        transport_follow_congestion(transport);
    }
}

void requester_sent(struct transport *transport, const struct outbound *out, uint64_t now)
{
    struct requester *requester = &transport->requester;
    const struct send_request *request = requester_offered(transport);
    bool is_fresh = requester->next_psn == requester->fresh_psn;

    transport_count_sent(transport, &out->packet);
    if (unlikely(pacer_is_on(&transport->pacer)))
        pacer_sent(&transport->pacer, out->packet.base.length, now);
    requester->next_psn = psn_add(requester->next_psn, psns_taken(transport, &out->packet));
    requester->since_ack_asked =
        out->packet.base.flags & PACKET_ACK_REQUEST ? 0 : requester->since_ack_asked + 1;
    if (likely(is_fresh)) {
        requester->fresh_psn = requester->next_psn;
        requester->started = requester->sending + 1;
        requester->shortcut_declined = false;
        requester->replies_awaited += (request->traits & REQUEST_AWAITS_REPLY) != 0;
    } else {
        transport->counters->retransmissions++;
    }

    bool finished = psn_distance(request->first_psn, requester->next_psn) == request->packets;
    requester->sending += finished;
    if (qp_type_is_reliable(transport->qp.is.type)) {
        if (transport->selective || transport_times_round_trips(transport))
            note_sending(transport, &out->packet, is_fresh, now);
        if (requester->deadline == NEVER)
            requester_restart_timer(transport, now);
        return;
    }
    requester->unacknowledged_psn = requester->next_psn;
    if (finished) {
        qp_complete_send(&transport->qp);
        requester_settle(transport);
    }
}
