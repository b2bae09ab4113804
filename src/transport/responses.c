// What the responder sends, in PSN order: replies to READs and atomics, then one ACK or NAK that
// stands for everything else. A CNP goes ahead of them all.
#include "transport/responder.h"

#include "transport/selective.h"

#include <inttypes.h>

static void start_response(const struct transport *transport, enum opcode_operation operation,
                           uint32_t psn, uint8_t syndrome, uint32_t msn, struct outbound *out)
{
    transport_start_packet(transport, operation, psn, out);
    out->packet.extension.syndrome = syndrome;
    out->packet.extension.msn = msn & PSN_MASK;
}

// The reply that is being sent, if any is owed.
static struct reply *current_reply(const struct transport *transport)
{
    struct reply *repeat =
        unlikely(transport->responder.repeats) ? selective_due_repeat(transport) : NULL;

    return repeat ? repeat : responder_reply(transport, transport->responder.first_owed);
}

static void finish_reply(struct transport *transport, struct reply *reply)
{
    reply->is_owed = false;
    if (reply == responder_reply(transport, transport->responder.first_owed))
        transport->responder.first_owed++;
    else
        selective_finish_repeat(transport);
}

// The rest of a READ cannot be sent, and so neither can anything behind it.
static COLD void abandon_replies(struct transport *transport, const char *problem)
{
    struct reply *reply = current_reply(transport);

    // But a duplicate fails in silence. The requester may have had it all, and told the program
    // here that the memory can go.
    if (reply->was_answered) {
        finish_reply(transport, reply);
        return;
    }
    qp_explain(&transport->qp, "denied QP %#x the rest of a READ, at %#" PRIx64 ": rkey %#x %s",
               transport->qp.attr.dest_qp_num, reply->address, reply->rkey, problem);
    responder_forget_replies(transport);
    // A requester ignores a NAK for a packet that it has had.
    responder_deny_access(transport, reply->fresh_psn);
}

void responder_faulted(struct transport *transport)
{
    abandon_replies(transport, "names unmapped memory");
}

static bool make_read_response(struct transport *transport, const struct reply *reply,
                               struct outbound *out)
{
    static const enum opcode_operation operations[2][2] = {
        {OP_READ_RESPONSE_MIDDLE, OP_READ_RESPONSE_LAST},
        {OP_READ_RESPONSE_FIRST, OP_READ_RESPONSE_ONLY},
    };
    struct qp *qp = &transport->qp;
    uint32_t length = min_u32(reply->remaining, qp->mtu);
    struct key_use use = {reply->rkey,    reply->domain, qp->is.number, IBV_ACCESS_REMOTE_READ,
                          reply->address, length};

    start_response(transport, operations[reply->starts][length == reply->remaining],
                   reply->next_psn, SYNDROME_ACK_UNLIMITED, reply->msn, out);
    if (length == 0)
        return true;

    enum key_verdict verdict = key_resolve(qp->is.keys, &use, &out->payload.spans[0]);
    if (unlikely(verdict != KEY_OK)) {
        abandon_replies(transport, key_verdict_text(verdict));
        return false;
    }
    qp_stage_response(qp, out->payload.spans, reply->starts, reply->remaining - length);
    out->payload.count = 1;
    out->packet.base.length = length;
    if (transport->selective)
        rereads_check(&transport->selective->rereads, transport->selective->span,
                      !reply->was_answered && reply->next_psn == reply->fresh_psn, out);
    return true;
}

static bool owes_reply(const struct responder *responder)
{
    return responder->first_owed != responder->accepted || responder->repeats;
}

static bool make_reply(struct transport *transport, struct outbound *out)
{
    struct responder *responder = &transport->responder;

    while (owes_reply(responder)) {
        const struct reply *reply = current_reply(transport);

        if (!reply->is_owed) {
            responder->first_owed++;
        } else if (reply->is_atomic) {
            start_response(transport, OP_ATOMIC_ACKNOWLEDGE, reply->next_psn,
                           SYNDROME_ACK_UNLIMITED, reply->msn, out);
            out->packet.extension.original = reply->address;
            return true;
        } else if (make_read_response(transport, reply, out)) {
            return true;
        }
    }
    return false;
}

// IBA A17.9.3: RoCEv2's has 16 reserved bytes. InfiniBand's has none.
static void make_cnp(const struct transport *transport, struct outbound *out)
{
    static uint8_t reserved[16];

    transport_start_packet(transport, 0, 0, out);
    out->packet.base.opcode = OPCODE_CNP;
    out->packet.base.flags = PACKET_BECN;
    if (transport->congestion.params.algorithm == CONGESTION_IB)
        return;
    out->packet.base.length = sizeof reserved;
    out->payload.count = 1;
    out->payload.spans[0] = (struct span){reserved, sizeof reserved, NULL};
}

// It never names a READ or an atomic, which Linux's rxe would then complete without its response.
static void make_ack(const struct transport *transport, struct outbound *out)
{
    const struct responder *responder = &transport->responder;
    const struct congestion *congestion = &transport->congestion;
    uint32_t back = transport->selective ? 0 : responder->replied_psns;

    start_response(transport, OP_ACKNOWLEDGE, psn_add(psn_before(responder->expected_psn), -back),
                   SYNDROME_ACK_UNLIMITED, responder->msn, out);
    if (transport->selective)
        selective_describe(transport, &out->packet);
    if (congestion_is_on(congestion) && congestion->params.algorithm == CONGESTION_HPCC &&
        congestion->state.hpcc.has_echo)
        out->packet.telemetry = &congestion->state.hpcc.echo;
}

bool responder_next(struct transport *transport, struct outbound *out)
{
    const struct responder *responder = &transport->responder;

    if (unlikely(responder->owes_cnp)) {
        make_cnp(transport, out);
        return true;
    }
    if (owes_reply(responder) && congestion_holds_responses(&transport->congestion))
        return false;
    if (make_reply(transport, out))
        return true;
    if (responder->owed_nak)
        start_response(transport, OP_ACKNOWLEDGE, responder->nak_psn, responder->owed_nak,
                       responder->msn, out);
    else if (responder->owes_ack)
        make_ack(transport, out);
    else
        return false;
    return true;
}

static void reply_sent(struct transport *transport, const struct packet *packet, uint64_t now)
{
    struct reply *reply = current_reply(transport);

    if (congestion_is_on(&transport->congestion))
        congestion_responded(&transport->congestion, packet->base.length, now);
    if (transport->selective)
        selective_use_memory(transport->selective, now);
    transport->counters->retransmissions += reply->was_answered;
    reply->starts = false;
    if (reply->next_psn == reply->fresh_psn)
        reply->fresh_psn = psn_add(reply->fresh_psn, 1);
    reply->next_psn = psn_add(reply->next_psn, 1);
    reply->address += packet->base.length;
    reply->remaining -= packet->base.length;
    if (packet_traits(packet) & ENDS_MESSAGE) {
        reply->was_answered = true;
        finish_reply(transport, reply);
    }
}

void responder_sent(struct transport *transport, const struct outbound *out, uint64_t now)
{
    struct responder *responder = &transport->responder;
    const struct packet *packet = &out->packet;

    transport_count_sent(transport, packet);
    if ((packet->base.opcode & OP_MASK) == OP_ACKNOWLEDGE) {
        responder->owed_nak = 0;
        responder->owes_ack = responder->hurries = false;
        if (transport->selective)
            transport->selective->unreported = 0;
    } else if (unlikely(packet->base.opcode == OPCODE_CNP)) {
        responder->owes_cnp = false;
        transport->counters->cnps_sent++;
    } else {
        reply_sent(transport, packet, now);
    }
}
