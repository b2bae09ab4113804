#include "transport/transport.h"

#include "base/mtu.h"
#include "transport/datagram.h"
#include "transport/requester.h"
#include "transport/responder.h"
#include "transport/selective.h"

#include <errno.h>
#include <stdlib.h>

static uint8_t service_of(enum ibv_qp_type type)
{
    switch (type) {
    case IBV_QPT_RC:
        return SERVICE_RC;
    case IBV_QPT_UC:
        return SERVICE_UC;
    case IBV_QPT_UD:
        return SERVICE_UD;
    default:
        return SERVICE_XRC;
    }
}

static void reset(struct transport *transport)
{
    selective_stop(transport);
    if (transport->replies)
        memset(transport->replies, 0, HCA_MAX_RD_ATOMIC * sizeof *transport->replies);
    transport->recovery = RECOVERY_GO_BACK_N;
    transport->trip = (struct round_trip){0};
    transport->requester = (struct requester){.deadline = NEVER};
    transport->responder = (struct responder){0};
    transport->clues = (struct clues){0};
    transport->congestion = (struct congestion){0};
    transport->pacer = (struct pacer){0};
}

int transport_init(struct transport *transport, const struct qp_setup *setup,
                   struct ibv_qp_cap *cap, struct qp_counters *counters, struct refusal *why)
{
    transport->counters = counters;
    transport->delivered_psn = NULL;
    transport->placed = NULL;
    transport->path =
        (struct path_limits){.window = MAX_WINDOW, .read_chunk = MAX_WINDOW, .max_timeout = NEVER};
    transport->service = service_of(setup->type);
    transport->replies = NULL;
    transport->selective = NULL;
    reset(transport);

    int error = qp_init(&transport->qp, setup, cap, why);
    if (error || transport->service != SERVICE_XRC || responder_reserve_replies(transport))
        return error;
    qp_free(&transport->qp);
    return refuse(why, ENOMEM, "out of memory");
}

void transport_free(struct transport *transport)
{
    selective_stop(transport);
    free(transport->replies);
    transport->replies = NULL;
    qp_free(&transport->qp);
}

void transport_modify(struct transport *transport, const struct qp_change *change)
{
    struct qp *qp = &transport->qp;
    enum ibv_qp_state before = qp->state;

    if (change->mask & IBV_QP_RQ_PSN)
        transport->responder.expected_psn = change->attr->rq_psn & PSN_MASK;
    qp_modify(qp, change);
    // The program may now reuse its memory, so the rest of a READ must not be sent.
    if (qp->state == IBV_QPS_ERR)
        responder_forget_replies(transport);
    if (change->mask & IBV_QP_RATE_LIMIT)
        pacer_set(&transport->pacer, qp->attr.rate_limit, change->max_burst, qp->mtu);
    if (qp->state == IBV_QPS_RESET)
        reset(transport);
    else if (before == IBV_QPS_RTR && qp->state == IBV_QPS_RTS)
        requester_start(transport, qp->attr.sq_psn & PSN_MASK);
    else if (before == IBV_QPS_SQE && qp->state == IBV_QPS_RTS)
        requester_start(transport, transport->requester.next_psn);
    else if (before == IBV_QPS_RTS && qp->state == IBV_QPS_SQD)
        requester_drain(transport, change->mask & IBV_QP_EN_SQD_ASYNC_NOTIFY);
    else if (before == IBV_QPS_SQD && qp->state != IBV_QPS_SQD)
        transport->requester.draining = false;
}

void transport_control_congestion(struct transport *transport,
                                  const struct congestion_params *params)
{
    congestion_start(&transport->congestion, params, transport->qp.mtu);
    transport->congestion.is_selective = transport->selective;
    transport->congestion.sent = requester_in_flight(transport);
    transport_follow_congestion(transport);
}

bool transport_recover_by(struct transport *transport, enum recovery recovery, uint32_t span)
{
    if (recovery == transport->recovery)
        return true;
    if (transport->service != SERVICE_RC || transport->recovery != RECOVERY_GO_BACK_N ||
        (recovery == RECOVERY_SELECTIVE && !selective_start(transport, span)))
        return false;
    transport->recovery = (uint8_t)recovery;
    transport->congestion.is_selective = transport->selective;
    return true;
}

uint64_t transport_deadline(const struct transport *transport)
{
    const struct selective *selective = transport->selective;
    uint64_t deadline = requester_retry_deadline(transport);

    if (unlikely(transport->pacer.holds))
        deadline = min_u64(deadline, transport->pacer.resume_at);
    if (congestion_is_on(&transport->congestion))
        deadline = min_u64(deadline, congestion_deadline(&transport->congestion));
    if (selective)
        deadline = min_u64(deadline, min_u64(selective->loss_at, selective->trim_at));
    return deadline;
}

void transport_expire(struct transport *transport, uint64_t now)
{
    struct congestion *congestion = &transport->congestion;

    if (transport->selective)
        selective_expire(transport, now);
    requester_follow_pacers(transport, now);
    if (congestion_is_on(congestion)) {
        congestion_expire(congestion, now);
        transport_follow_congestion(transport);
        transport->responder.owes_cnp |= congestion_owes_cnp(congestion, false, now);
    }
    requester_check_silence(transport, now);
}

void transport_query(const struct transport *transport, struct ibv_qp_attr *attr)
{
    const struct qp *qp = &transport->qp;

    *attr = qp->attr;
    attr->qp_state = attr->cur_qp_state = qp->state;
    attr->sq_psn = transport->requester.fresh_psn;
    attr->rq_psn = transport->responder.expected_psn;
    attr->sq_draining = qp->state == IBV_QPS_SQD && transport->requester.draining;
    if (qp->is.type == IBV_QPT_UD && qp->mtu)
        attr->path_mtu = mtu_from_bytes(qp->mtu);
}

static ALWAYS_INLINE bool is_from_peer(const struct qp *qp, const struct packet *packet)
{
    if (packet->base.source_qp && packet->base.source_qp != qp->attr.dest_qp_num)
        return false;
    if (!packet->route)
        return true;
    if (packet->route->kind == ROUTE_LID)
        return packet->route->source_lid == qp->route.destination_lid;
    return gid_equal(&packet->route->source, &qp->route.destination) &&
           gid_equal(&packet->route->destination, &qp->route.source);
}

static inline bool speaks(const struct transport *transport, uint8_t opcode)
{
    if (likely((opcode & SERVICE_MASK) == transport->service))
        return true;
    return opcode == OPCODE_CNP ||
           (opcode == OPCODE_SELECTIVE_ACK && transport->service == SERVICE_RC);
}

// IBA 9.6.1: a packet that fails these checks is dropped in silence.
static ALWAYS_INLINE bool passes_header_checks(struct transport *transport,
                                               const struct packet *packet)
{
    const struct qp *qp = &transport->qp;

    if (unlikely(!qp_state_receives(qp->state) || !packet_traits(packet) ||
                 !speaks(transport, packet->base.opcode) ||
                 (transport->service != SERVICE_UD && !is_from_peer(qp, packet)))) {
        if (packet->route && !is_from_peer(qp, packet) && qp_state_receives(qp->state))
            transport->clues.stranger = *packet->route;
        transport->counters->drops++;
        return false;
    }
    if (unlikely(!pkeys_match(packet->base.pkey, qp->pkey))) {
        transport->counters->pkey_violations++;
        return false;
    }
    return true;
}

// A mark on data goes back to its sender as a CNP, unless it is this end that sets the pace.
static void take_marks(struct transport *transport, const struct packet *packet, uint64_t now)
{
    struct congestion *congestion = &transport->congestion;
    uint32_t traits = packet_traits(packet);
    bool is_marked = (packet->base.flags & PACKET_FECN) && (traits & (IS_REQUEST | HAS_PAYLOAD)) &&
                     !(traits & IS_NOTIFICATION);
    bool is_for_us = is_marked && (traits & IS_RESPONSE) && !congestion->ops->paces_responses;

    if (is_for_us || (traits & IS_NOTIFICATION) || (packet->base.flags & PACKET_BECN)) {
        congestion_notified(congestion, now);
        transport_follow_congestion(transport);
    }
    transport->counters->marked_packets += is_marked;
    if (is_marked && !is_for_us)
        transport->responder.owes_cnp |= congestion_owes_cnp(congestion, true, now);
}

static NOINLINE void watch_for_congestion(struct transport *transport, const struct packet *packet,
                                          uint64_t now)
{
    struct congestion *congestion = &transport->congestion;

    if (unlikely((packet->base.flags & (PACKET_FECN | PACKET_BECN)) ||
                 packet->base.opcode == OPCODE_CNP))
        take_marks(transport, packet, now);
    if (congestion->params.algorithm == CONGESTION_HPCC && (packet_traits(packet) & IS_REQUEST) &&
        packet->telemetry) {
        telemetry_copy(&congestion->state.hpcc.echo, packet->telemetry);
        congestion->state.hpcc.has_echo = true;
    }
    // A process's timers are coarse, and its ACKs are not.
    congestion->pacer.holds &= now < congestion->pacer.resume_at;
}

ALWAYS_INLINE void transport_receive(struct transport *transport, const struct packet *packet,
                                     uint64_t now)
{
    if (!passes_header_checks(transport, packet))
        return;
    transport->counters->packets_received++;
    transport->counters->bytes_received += packet->base.length;
    if (congestion_is_on(&transport->congestion))
        watch_for_congestion(transport, packet, now);
    if (packet->base.flags & PACKET_CARRIES_ACK) {
        requester_note_executed(transport, packet->extension.carried_ack, now);
        // That may have brought a request with an error to the front.
        if (unlikely(!qp_state_receives(transport->qp.state)))
            return;
    }
    if (packet_traits(packet) & IS_RESPONSE)
        requester_receive(transport, packet, now);
    else if (unlikely(packet_traits(packet) & IS_NOTIFICATION))
        transport->counters->cnps_received++;
    else if (transport->service == SERVICE_UD)
        datagram_receive(transport, packet);
    else
        responder_receive(transport, packet, now);
}

bool transport_accepts(struct transport *transport, const struct packet *packet)
{
    return passes_header_checks(transport, packet);
}

void transport_refuse(struct transport *transport, const struct packet *packet, const char *problem)
{
    if (!passes_header_checks(transport, packet))
        return;
    transport->counters->packets_received++;
    responder_refuse(transport, packet, problem);
}
