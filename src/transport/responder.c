#include "transport/responder.h"

#include "transport/delivery.h"
#include "transport/selective.h"

#include <inttypes.h>

// How a request ended (IBA 9.9.3, table 58).
enum outcome {
    EXECUTED,
    NOT_READY,       // no receive is posted
    INVALID_REQUEST, // the requester's fault
    ACCESS_DENIED,
    RECEIVE_TOO_SHORT,
    RECEIVE_BROKEN, // the fault of the receive
    BAD_INVALIDATE,
};

static const struct failure {
    uint8_t syndrome;
    bool is_local;             // the receive reports it, even on UC
    enum ibv_wc_status status; // for the receive
    enum ibv_event_type event; // if no receive reports it
} failures[] = {
    [INVALID_REQUEST] = {SYNDROME_NAK_INVALID_REQUEST, false, IBV_WC_WR_FLUSH_ERR,
                         IBV_EVENT_QP_REQ_ERR},
    [ACCESS_DENIED] = {SYNDROME_NAK_REMOTE_ACCESS, false, IBV_WC_WR_FLUSH_ERR,
                       IBV_EVENT_QP_ACCESS_ERR},
    [RECEIVE_TOO_SHORT] = {SYNDROME_NAK_INVALID_REQUEST, true, IBV_WC_LOC_LEN_ERR, 0},
    [RECEIVE_BROKEN] = {SYNDROME_NAK_REMOTE_OPERATION, true, IBV_WC_LOC_PROT_ERR, 0},
    [BAD_INVALIDATE] = {SYNDROME_NAK_REMOTE_ACCESS, true, IBV_WC_MW_BIND_ERR, 0},
};

static void owe_nak(struct responder *responder, uint8_t syndrome, uint32_t psn)
{
    responder->owed_nak = syndrome;
    responder->nak_psn = psn;
    responder->awaits_resend = true;
}

static COLD void fail(struct transport *transport, enum outcome outcome, uint32_t psn)
{
    const struct failure *failure = &failures[outcome];
    struct qp *qp = &transport->qp;

    if (qp_type_is_reliable(qp->is.type))
        owe_nak(&transport->responder, failure->syndrome, psn);
    if (qp->state == IBV_QPS_ERR)
        return;
    if (!failure->is_local)
        qp->is.hooks->event(qp, failure->event);
    qp_fail_receive(qp, failure->status);
}

void responder_deny_access(struct transport *transport, uint32_t psn)
{
    fail(transport, ACCESS_DENIED, psn);
}

static COLD enum outcome invalid(struct transport *transport, const struct packet *packet,
                                 const char *problem)
{
    qp_explain(&transport->qp, "refused opcode %#x from QP %#x at PSN %u: %s", packet->base.opcode,
               transport->qp.attr.dest_qp_num, packet->base.psn, problem);
    return INVALID_REQUEST;
}

static COLD enum outcome denied(struct transport *transport, uint32_t rkey, uint64_t address,
                                uint64_t length, const char *problem)
{
    qp_explain(&transport->qp,
               "denied QP %#x access to %" PRIu64 " bytes at %#" PRIx64 ": rkey %#x %s",
               transport->qp.attr.dest_qp_num, length, address, rkey, problem);
    return ACCESS_DENIED;
}

static enum outcome resolve(struct transport *transport, uint32_t access, uint32_t rkey,
                            uint64_t address, uint32_t length, struct span *span)
{
    const struct qp_setup *qp = &transport->qp.is;
    struct key_use use = {rkey, qp->domain, qp->number, access, address, length};

    // IBA C9-88: an empty request needs no valid key.
    *span = (struct span){0};
    enum key_verdict verdict = length ? key_resolve(qp->keys, &use, span) : KEY_OK;
    if (unlikely(verdict != KEY_OK))
        return denied(transport, rkey, address, length, key_verdict_text(verdict));
    return EXECUTED;
}

// Checks the whole range that a request names, before any of it is touched.
static enum outcome check_access(struct transport *transport, const struct packet *packet,
                                 uint32_t access, uint32_t length, struct span *span)
{
    const struct ibv_qp_attr *attr = &transport->qp.attr;

    if (unlikely(!responder_permits(attr->qp_access_flags, attr->max_dest_rd_atomic, access)))
        return invalid(transport, packet,
                       "this QP's qp_access_flags or max_dest_rd_atomic do not allow it");
    if (unlikely(length > HCA_MAX_MESSAGE))
        return invalid(transport, packet, "its length is above 2 GiB");
    return resolve(transport, access, packet->extension.rkey, packet->extension.address, length,
                   span);
}

// A reset of this QP since the bytes were placed has lost them.
static COLD bool knows_placed(const struct transport *transport, const struct packet *packet)
{
    return transport->placed && *transport->placed >> 32 == packet->base.psn &&
           (uint32_t)*transport->placed;
}

static ALWAYS_INLINE void complete_receive(struct transport *transport, const struct packet *packet,
                                           uint32_t traits, uint32_t length)
{
    if (unlikely(packet->base.is_placed))
        length = (uint32_t)*transport->placed;
    if (transport->delivered_psn)
        atomic_store_explicit(transport->delivered_psn, psn_add(packet->base.psn, 1),
                              memory_order_relaxed);
    delivery_complete(&transport->qp, packet, traits, length);
}

static ALWAYS_INLINE enum outcome execute_send(struct transport *transport,
                                               const struct packet *packet, uint32_t traits)
{
    struct qp *qp = &transport->qp;
    uint32_t received = transport->responder.received;

    if (unlikely(!qp_take_receive(qp)))
        return NOT_READY;

    enum ibv_wc_status status =
        delivery_place(qp, received, packet->payload, packet->base.length, traits & ENDS_MESSAGE);
    if (unlikely(status != IBV_WC_SUCCESS))
        return status == IBV_WC_LOC_LEN_ERR ? RECEIVE_TOO_SHORT : RECEIVE_BROKEN;
    if (unlikely(traits & HAS_IETH)) {
        const char *problem =
            key_table_invalidate(qp->is.keys, packet->base.immediate, qp->is.domain);

        if (problem) {
            invalid(transport, packet, problem);
            return BAD_INVALIDATE;
        }
    }
    if (traits & ENDS_MESSAGE)
        complete_receive(transport, packet, traits, received + packet->base.length);
    return EXECUTED;
}

static enum outcome execute_write(struct transport *transport, const struct packet *packet)
{
    struct responder *responder = &transport->responder;
    uint32_t traits = packet_traits(packet);
    uint32_t length = packet->base.length;
    enum outcome outcome = EXECUTED;
    struct span span;

    if (traits & STARTS_MESSAGE) {
        responder->write.address = packet->extension.address;
        responder->write.rkey = packet->extension.rkey;
        responder->write.length = packet->extension.dma_length;
    }

    uint64_t address = responder->write.address + responder->received;
    uint32_t left = responder->write.length - responder->received;
    if (unlikely(traits & ENDS_MESSAGE ? length != left : length >= left))
        return invalid(transport, packet, "its payload does not add up to its DMA length");
    if (traits & STARTS_MESSAGE)
        outcome = check_access(transport, packet, IBV_ACCESS_REMOTE_WRITE, left, &span);
    else // again, as the key may have been revoked since
        outcome = resolve(transport, IBV_ACCESS_REMOTE_WRITE, responder->write.rkey, address,
                          length, &span);
    if (unlikely(outcome != EXECUTED))
        return outcome;
    if ((traits & HAS_IMMEDIATE) && !qp_take_receive(&transport->qp))
        return NOT_READY;

    span.length = length;
    if (unlikely(!qp_stage_arrival(&transport->qp, &span, 1, traits & ENDS_MESSAGE) ||
                 !(traits & ENDS_MESSAGE ? span_write_in_order(&span, packet->payload)
                                         : span_write(&span, packet->payload))))
        return denied(transport, responder->write.rkey, address, length, "names unmapped memory");
    if (traits & HAS_IMMEDIATE)
        complete_receive(transport, packet, traits, responder->write.length);
    return EXECUTED;
}

// IBA 9.7.8.3: a requester may have only so many READs and atomics unanswered.
static bool has_room_for_reply(struct transport *transport)
{
    struct responder *responder = &transport->responder;
    uint32_t limit = max_u32(transport->qp.attr.max_dest_rd_atomic, 1);
    const struct reply *oldest = responder_reply(transport, responder->accepted - limit);

    return oldest->packets == 0 || oldest->was_answered;
}

static void accept_reply(struct transport *transport, const struct reply *reply)
{
    struct responder *responder = &transport->responder;
    struct reply *slot = responder_reply(transport, responder->accepted++);

    // It may take the place of one that was being sent again, and that has since arrived.
    if (responder->accepted - responder->first_owed > HCA_MAX_RD_ATOMIC)
        responder->first_owed++;
    *slot = *reply;
    slot->first_psn = slot->next_psn = slot->fresh_psn = responder->expected_psn;
    slot->msn = psn_add(responder->msn, 1);
    slot->is_owed = slot->starts = true;
}

static enum outcome execute_read(struct transport *transport, const struct packet *packet)
{
    const struct packet_extension *reth = &packet->extension;
    struct span span;
    enum outcome outcome =
        check_access(transport, packet, IBV_ACCESS_REMOTE_READ, reth->dma_length, &span);

    if (outcome == EXECUTED)
        accept_reply(transport, &(struct reply){
                                    .address = reth->address,
                                    .rkey = reth->rkey,
                                    .domain = transport->qp.is.domain,
                                    .remaining = reth->dma_length,
                                    .packets = transport_packets_for(transport, reth->dma_length)});
    return outcome;
}

static bool run_atomic(const struct packet *packet, const struct span *span, uint64_t *found)
{
    const struct packet_extension *header = &packet->extension;

    switch (packet->base.opcode & OP_MASK) {
    case OP_FETCH_ADD:
        return span_fetch_add(span, header->swap_add, found);
    case OP_COMPARE_SWAP:
        return span_compare_swap(span, header->compare, header->swap_add, found);
    default:
        return span_write_in_order(span, packet->payload);
    }
}

// An atomic write is answered like an empty READ.
static enum outcome execute_atomic(struct transport *transport, const struct packet *packet)
{
    const struct packet_extension *header = &packet->extension;
    struct reply reply = {.packets = 1, .is_atomic = packet_traits(packet) & IS_ATOMIC};
    uint32_t access = reply.is_atomic ? IBV_ACCESS_REMOTE_ATOMIC : IBV_ACCESS_REMOTE_WRITE;
    struct span span;

    if (!reply.is_atomic &&
        (packet->base.length != sizeof(uint64_t) || header->dma_length != sizeof(uint64_t)))
        return invalid(transport, packet, "an atomic write must be of 8 bytes");
    if (header->address % sizeof(uint64_t))
        return invalid(transport, packet, "an atomic's address must be a multiple of 8");

    enum outcome outcome = check_access(transport, packet, access, sizeof(uint64_t), &span);
    if (outcome != EXECUTED)
        return outcome;
    if ((uintptr_t)span.start % sizeof(uint64_t))
        return invalid(transport, packet, "an atomic's target must be aligned to 8 bytes");
    if (!run_atomic(packet, &span, &reply.address))
        return denied(transport, header->rkey, header->address, sizeof(uint64_t),
                      "names unmapped memory");
    accept_reply(transport, &reply);
    return EXECUTED;
}

// IBA 9.7.3.1: every packet of a message but the last is one MTU long.
static ALWAYS_INLINE bool length_fits(const struct packet *packet, uint32_t traits, uint32_t mtu)
{
    if (!(traits & HAS_PAYLOAD))
        return packet->base.length == 0;
    if (!(traits & ENDS_MESSAGE))
        return packet->base.length == mtu;
    return packet->base.length <= mtu && (packet->base.length || (traits & STARTS_MESSAGE));
}

static ALWAYS_INLINE enum outcome dispatch(struct transport *transport, const struct packet *packet,
                                           uint32_t traits)
{
    struct responder *responder = &transport->responder;

    if (unlikely(traits & STARTS_MESSAGE ? responder->arriving : !(traits & responder->arriving)))
        return invalid(transport, packet, "it does not follow from the packet before");
    if (unlikely(!length_fits(packet, traits, transport->qp.mtu)))
        return invalid(transport, packet, "its length does not fit this QP's path_mtu");
    if (unlikely(packet->base.is_placed) && !knows_placed(transport, packet))
        return invalid(transport, packet, "this QP has been reset since its bytes were placed");
    if (traits & STARTS_MESSAGE)
        responder->received = 0;
    if (traits & IS_SEND)
        return execute_send(transport, packet, traits);
    if (traits & IS_WRITE)
        return execute_write(transport, packet);
    if (unlikely(!transport->replies) && !responder_reserve_replies(transport))
        return NOT_READY;
    if (unlikely(!has_room_for_reply(transport)))
        return invalid(transport, packet,
                       "more READs and atomics are outstanding than max_dest_rd_atomic");
    return traits & IS_READ ? execute_read(transport, packet) : execute_atomic(transport, packet);
}

// Executes the packet that was expected, and on success expects the next.
static ALWAYS_INLINE enum outcome execute(struct transport *transport, const struct packet *packet,
                                          uint32_t traits)
{
    struct responder *responder = &transport->responder;
    enum outcome outcome = dispatch(transport, packet, traits);

    if (unlikely(outcome != EXECUTED))
        return outcome;

    uint32_t psns =
        traits & IS_READ ? transport_packets_for(transport, packet->extension.dma_length) : 1;
    responder->expected_psn = psn_add(packet->base.psn, psns);
    // Bounded, so that a PSN that far back still counts as past.
    responder->replied_psns = traits & (IS_SEND | IS_WRITE)
                                  ? 0
                                  : min_u32(responder->replied_psns + psns, PSN_HALF_RANGE / 2);
    responder->received += packet->base.length;
    responder->arriving = traits & ENDS_MESSAGE ? 0 : traits & (IS_SEND | IS_WRITE);
    if (traits & ENDS_MESSAGE)
        responder->msn = psn_add(responder->msn, 1);
    return EXECUTED;
}

static void report_gap(struct transport *transport)
{
    struct responder *responder = &transport->responder;

    if (transport->recovery == RECOVERY_GO_BACK_0 && responder->arriving) {
        responder->expected_psn =
            psn_add(responder->expected_psn, -(responder->received / transport->qp.mtu));
        responder->arriving = 0;
    }
    transport->counters->sequence_naks_sent++;
    owe_nak(responder, SYNDROME_NAK_SEQUENCE, responder->expected_psn);
}

static void receive_unexpected(struct transport *transport, const struct packet *packet,
                               uint64_t now)
{
    struct responder *responder = &transport->responder;

    if (psn_distance(responder->expected_psn, packet->base.psn) < PSN_HALF_RANGE) {
        transport->counters->out_of_sequence++;
        transport->counters->requests_out_of_sequence++;
        if (transport->selective)
            selective_hold_request(transport, packet, now);
        else if (!responder->awaits_resend)
            report_gap(transport);
        return;
    }
    transport->counters->duplicates++;
    transport->counters->duplicate_requests++;
    if (packet_traits(packet) & (IS_SEND | IS_WRITE))
        responder->owes_ack = true;
    else
        responder_replay(transport, packet);
}

// Returns whether it was executed.
static ALWAYS_INLINE bool receive_expected(struct transport *transport, const struct packet *packet,
                                           uint32_t traits)
{
    struct responder *responder = &transport->responder;
    enum outcome outcome = execute(transport, packet, traits);

    if (likely(outcome == EXECUTED)) {
        responder->awaits_resend = false;
        if (unlikely(responder->owed_nak))
            responder->owed_nak = 0;
        if (!(traits & (IS_SEND | IS_WRITE)))
            responder->owes_ack = responder->hurries =
                false; // its reply acknowledges all before it
        else if ((packet->base.flags & PACKET_ACK_REQUEST) || !responder->arriving)
            responder->owes_ack = true;
    } else if (outcome == NOT_READY) {
        transport->counters->rnr_naks_sent++;
        owe_nak(responder, SYNDROME_RNR_NAK | transport->qp.attr.min_rnr_timer, packet->base.psn);
    } else {
        fail(transport, outcome, packet->base.psn);
    }
    return outcome == EXECUTED;
}

static bool receive_any_expected(struct transport *transport, const struct packet *packet)
{
    return receive_expected(transport, packet, packet_traits(packet));
}

// After the packet at this PSN, executes those that came before their turn.
static void release_held(struct transport *transport, uint32_t psn, bool was_executed)
{
    struct responder *responder = &transport->responder;
    struct hold *hold = &transport->selective->requests;
    bool had_gap = hold->count;

    while (was_executed && hold->count && qp_state_receives(transport->qp.state)) {
        hold_drop(hold, psn, psn_distance(psn, responder->expected_psn));
        psn = responder->expected_psn;

        const struct packet *next = hold_find(hold, psn);
        if (!next)
            break;
        was_executed = receive_any_expected(transport, next);
    }
    responder->owes_ack |= had_gap;
    transport->selective->refuses = !was_executed;
    if (!was_executed)
        hold_drop_all(hold);
}

static void receive_reliable(struct transport *transport, const struct packet *packet, uint64_t now)
{
    if (unlikely(packet->base.psn != transport->responder.expected_psn)) {
        receive_unexpected(transport, packet, now);
        return;
    }

    bool was_executed = receive_any_expected(transport, packet);
    if (transport->selective)
        release_held(transport, packet->base.psn, was_executed);
}

// IBA 9.8.2.2: a gap or a bad request loses that message, and the next one starts afresh.
static void receive_unreliable(struct transport *transport, const struct packet *packet)
{
    struct responder *responder = &transport->responder;
    bool in_sequence = packet->base.psn == responder->expected_psn;
    bool starts = packet_traits(packet) & STARTS_MESSAGE;
    enum outcome outcome = NOT_READY;

    if (unlikely(!in_sequence)) {
        transport->counters->out_of_sequence++;
        transport->counters->requests_out_of_sequence++;
    }
    if (starts || !in_sequence)
        responder->arriving = 0;
    if (qp_has_stages(&transport->qp) && !responder->arriving)
        stage_drop(&transport->qp.stages[STAGE_ARRIVAL]);
    if (starts || responder->arriving) {
        outcome = execute(transport, packet, packet_traits(packet));
        if (likely(outcome == EXECUTED))
            return;
        transport->counters->drops_for_no_receive += outcome == NOT_READY;
    }
    responder->arriving = 0;
    responder->expected_psn = psn_add(packet->base.psn, 1);
    if (failures[outcome].is_local)
        fail(transport, outcome, packet->base.psn);
    else
        transport->counters->drops++;
}

static NOINLINE void receive_any(struct transport *transport, const struct packet *packet,
                                 uint64_t now)
{
    struct qp *qp = &transport->qp;

    if (unlikely(!transport->responder.established)) {
        transport->responder.established = true;
        if (qp->state == IBV_QPS_RTR)
            qp->is.hooks->event(qp, IBV_EVENT_COMM_EST);
    }
    if (qp_type_is_reliable(qp->is.type))
        receive_reliable(transport, packet, now);
    else
        receive_unreliable(transport, packet);
}

// Header prediction: the usual packet runs the same steps, compiled for its opcode.
ALWAYS_INLINE void responder_receive(struct transport *transport, const struct packet *packet,
                                     uint64_t now)
{
    if (packet->base.opcode == OPCODE_RC_SEND_ONLY &&
        likely(packet->base.psn == transport->responder.expected_psn &&
               transport->responder.established && !transport->selective))
        receive_expected(transport, packet, SEND_ONLY_TRAITS);
    else
        receive_any(transport, packet, now);
}

void responder_refuse(struct transport *transport, const struct packet *packet, const char *problem)
{
    if (packet->base.psn == transport->responder.expected_psn)
        fail(transport, invalid(transport, packet, problem), packet->base.psn);
    else
        receive_unexpected(transport, packet, 0);
}
