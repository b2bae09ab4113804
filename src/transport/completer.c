// The half of the requester that takes responses: completions, NAKs, timeouts and go-back-N.
#include "transport/completer.h"

#include "transport/selective.h"

#include <inttypes.h>
#include <stdio.h>

enum { RNR_RETRY_FOREVER = 7 };

// IBA 9.7.5.2.8, table 45, in units of 10 microseconds.
static const uint32_t rnr_delays[32] = {
    65536, 1,    2,    3,    4,    6,     8,     12,    16,    24,    32,
    48,    64,   96,   128,  192,  256,   384,   512,   768,   1024,  1536,
    2048,  3072, 4096, 6144, 8192, 12288, 16384, 24576, 32768, 49152,
};

// The ACK timeout must outlast a peer that is not being scheduled, which makes it a slow way to
// notice that the last packet was lost. So probe before it, at no cost in retries, as hardware with
// adaptive retransmission does.
static ALWAYS_INLINE void set_deadline(struct transport *transport, uint64_t now)
{
    struct requester *requester = &transport->requester;

    requester->deadline = requester->timeout_at;
    if (transport->path.min_probe && requester->timeout_at != NEVER && transport->qp.attr.retry_cnt)
        requester->deadline =
            min_u64(requester->timeout_at,
                    now + round_trip_probe_delay(&transport->trip, transport->path.min_probe,
                                                 transport->congestion.params.base_round_trip));
}

ALWAYS_INLINE void requester_restart_timer(struct transport *transport, uint64_t now)
{
    struct requester *requester = &transport->requester;
    uint8_t exponent = transport->qp.attr.timeout;

    if (requester->unacknowledged_psn == requester->fresh_psn) {
        requester->deadline = requester->timeout_at = NEVER;
        return;
    }

    // IBA 9.7.6.1.3: 4.096 microseconds times a power of two, or never.
    uint64_t timeout = exponent ? 4096ULL << exponent : NEVER;

    timeout = max_u64(min_u64(timeout, transport->path.max_timeout), transport->path.min_timeout);
    requester->timeout_at = timeout == NEVER ? NEVER : now + timeout;
    set_deadline(transport, now);
}

ALWAYS_INLINE void requester_settle(struct transport *transport)
{
    struct qp *qp = &transport->qp;

    if (qp->sends.completed != qp->sends.posted &&
        unlikely(send_queue_oldest(&qp->sends)->status != IBV_WC_SUCCESS)) {
        qp_fail_send(qp, send_queue_oldest(&qp->sends)->status);
    } else if (unlikely(transport->requester.draining) && requester_is_settled(transport)) {
        transport->requester.draining = false;
        if (qp->attr.en_sqd_async_notify)
            qp->is.hooks->event(qp, IBV_EVENT_SQ_DRAINED);
    }
}

// Gives the owner's diagnosis if it has one, and else what the transport can tell by itself.
static COLD void fail_oldest(struct transport *transport, enum ibv_wc_status status,
                             const char *what, const char *problem)
{
    struct qp *qp = &transport->qp;
    const struct send_request *request = send_queue_oldest(&qp->sends);
    struct refusal cause;
    char retries[32] = "";

    if (!qp->is.hooks->diagnose || !qp->is.hooks->diagnose(qp, status, &cause))
        refusal_write(&cause, "%s %s", what, problem);
    if (status == IBV_WC_RETRY_EXC_ERR || status == IBV_WC_RNR_RETRY_EXC_ERR)
        snprintf(retries, sizeof retries, " after %u retries",
                 status == IBV_WC_RETRY_EXC_ERR ? qp->attr.retry_cnt : qp->attr.rnr_retry);
    qp_explain(qp, "%s of %u bytes with wr_id %" PRIu64 " failed with %s at PSN %u%s: %s",
               request_kinds[request->opcode].name, request->length, request->wr_id,
               completion_status_name(status), transport->requester.unacknowledged_psn, retries,
               cause.text);
    qp_fail_send(qp, status);
}

static void resume_at_unacknowledged(struct transport *transport)
{
    transport->requester.sending = transport->qp.sends.completed;
    transport->requester.next_psn = transport->requester.unacknowledged_psn;
    round_trip_rewound(&transport->trip);
}

static bool restarts_messages(const struct transport *transport)
{
    return transport->recovery == RECOVERY_GO_BACK_0 && !requester_is_settled(transport) &&
           !(send_queue_oldest(&transport->qp.sends)->traits & REQUEST_AWAITS_REPLY);
}

static void go_back(struct transport *transport)
{
    if (transport->selective) {
        selective_go_back(transport);
        return;
    }
    if (restarts_messages(transport))
        transport->requester.unacknowledged_psn =
            send_queue_oldest(&transport->qp.sends)->first_psn;
    resume_at_unacknowledged(transport);
}

static void note_loss(struct transport *transport, bool by_silence)
{
    uint32_t in_flight = requester_in_flight(transport);

    if (!congestion_is_on(&transport->congestion))
        return;
    if (by_silence)
        congestion_silent(&transport->congestion, in_flight);
    else
        congestion_lost(&transport->congestion,
                        &(struct loss){.packets = in_flight, .in_flight = in_flight});
    transport_follow_congestion(transport);
}

static void retry(struct transport *transport, const char *cause, uint64_t now)
{
    if (transport->requester.retries_left == 0) {
        fail_oldest(transport, IBV_WC_RETRY_EXC_ERR, "the peer", cause);
        return;
    }
    transport->requester.retries_left--;
    go_back(transport);
    requester_restart_timer(transport, now);
}

// Takes `count` PSNs of the oldest request as done.
static ALWAYS_INLINE void advance(struct transport *transport, uint32_t count)
{
    struct requester *requester = &transport->requester;
    struct qp *qp = &transport->qp;
    const struct send_request *request = send_queue_oldest(&qp->sends);
    bool overtakes = psn_distance(requester->unacknowledged_psn, requester->next_psn) < count;

    requester->unacknowledged_psn = psn_add(requester->unacknowledged_psn, count);
    if (psn_distance(request->first_psn, requester->unacknowledged_psn) == request->packets)
        qp_complete_send(qp);
    // What was about to be sent again has arrived after all.
    if (unlikely(overtakes) && !transport->selective)
        resume_at_unacknowledged(transport);
    requester_settle(transport);
}

// Under go-back-N. Selective repeat knows more, and tells it by itself.
static NOINLINE void measure_progress(struct transport *transport, uint32_t before,
                                      const struct telemetry *telemetry, uint64_t now)
{
    uint32_t psns = psn_distance(before, transport->requester.unacknowledged_psn);

    if (psns == 0)
        return;

    struct feedback feedback = {.delivered = psns,
                                .in_flight = requester_in_flight(transport),
                                .sample = round_trip_acknowledged(&transport->trip, psns, now),
                                .trip = &transport->trip,
                                .telemetry = telemetry};
    if (feedback.sample && !transport->requester.waits_for_receiver)
        set_deadline(transport, now);
    if (congestion_is_on(&transport->congestion)) {
        congestion_acknowledged(&transport->congestion, &feedback);
        transport_follow_congestion(transport);
    }
}

static ALWAYS_INLINE void note_progress(struct transport *transport, uint64_t now)
{
    struct requester *requester = &transport->requester;

    transport->clues.has_advanced = true;
    requester->retries_left = transport->qp.attr.retry_cnt;
    requester->rnr_retries_left = transport->qp.attr.rnr_retry;
    requester->waits_for_receiver = requester->refetching = false;
    requester_restart_timer(transport, now);
}

ALWAYS_INLINE bool completer_acknowledge_before(struct transport *transport, uint32_t psn,
                                                uint64_t now)
{
    struct requester *requester = &transport->requester;
    uint32_t before = requester->unacknowledged_psn;

    while (requester->unacknowledged_psn != psn && requester_is_active(transport)) {
        const struct send_request *request = send_queue_oldest(&transport->qp.sends);
        uint32_t done = psn_distance(request->first_psn, requester->unacknowledged_psn);

        if (request->traits & REQUEST_AWAITS_REPLY)
            break;
        advance(transport,
                min_u32(request->packets - done, psn_distance(requester->unacknowledged_psn, psn)));
    }
    if (requester->unacknowledged_psn != before)
        note_progress(transport, now);
    return requester->unacknowledged_psn == psn && requester_is_active(transport);
}

// Go-back-N's, which tells congestion control before any loss behind it does.
static ALWAYS_INLINE bool acknowledge_before(struct transport *transport, uint32_t psn,
                                             const struct telemetry *telemetry, uint64_t now)
{
    uint32_t before = transport->requester.unacknowledged_psn;
    bool reached = completer_acknowledge_before(transport, psn, now);

    if (transport_times_round_trips(transport))
        measure_progress(transport, before, telemetry, now);
    return reached;
}

ALWAYS_INLINE void requester_note_executed(struct transport *transport, uint32_t psn, uint64_t now)
{
    if (!requester_is_active(transport) || !requester_awaits(transport, psn_before(psn)))
        return;
    if (transport->selective)
        selective_note_executed(transport, psn, now);
    else
        acknowledge_before(transport, psn, NULL, now);
}

// IBA 9.7.6.1.2: a response that skips one that is awaited is an implied NAK. Those behind it in
// the pipe say the same, so go back only once, and leave the timer to count the retries.
static void refetch(struct transport *transport)
{
    transport->counters->out_of_sequence++;
    if (!transport->requester.refetching && requester_is_active(transport)) {
        note_loss(transport, false);
        go_back(transport);
    }
    transport->requester.refetching = true;
}

static void take_rnr_nak(struct transport *transport, uint8_t delay, uint64_t now)
{
    struct requester *requester = &transport->requester;

    transport->counters->rnr_naks_received++;
    if (requester->waits_for_receiver)
        return;
    if (requester->rnr_retries_left == 0) {
        fail_oldest(transport, IBV_WC_RNR_RETRY_EXC_ERR, "the peer has no receive posted;",
                    "post one first, or set rnr_retry to 7 to wait for ever");
        return;
    }
    if (transport->qp.attr.rnr_retry != RNR_RETRY_FOREVER)
        requester->rnr_retries_left--;
    requester->retries_left = transport->qp.attr.retry_cnt;
    requester->waits_for_receiver = true;
    requester->deadline = now + 10 * MICROSECOND * rnr_delays[delay];
    go_back(transport);
}

void completer_take_nak(struct transport *transport, uint8_t syndrome, uint64_t now)
{
    if ((syndrome & SYNDROME_KIND_MASK) == SYNDROME_RNR_NAK) {
        take_rnr_nak(transport, syndrome & SYNDROME_VALUE_MASK, now);
    } else if (syndrome == SYNDROME_NAK_SEQUENCE) {
        transport->counters->sequence_naks_received++;
        note_loss(transport, false);
        if (!transport->requester.waits_for_receiver)
            retry(transport, "keeps missing this packet", now);
    } else if (syndrome == SYNDROME_NAK_INVALID_REQUEST) {
        fail_oldest(transport, IBV_WC_REM_INV_REQ_ERR, "the peer found the request invalid:",
                    "see its qp_access_flags, path_mtu, max_dest_rd_atomic and receive buffers");
    } else if (syndrome == SYNDROME_NAK_REMOTE_ACCESS) {
        fail_oldest(transport, IBV_WC_REM_ACCESS_ERR, "the peer denied access:",
                    "see the rkey, the remote address and the region's access flags");
    } else if (syndrome == SYNDROME_NAK_REMOTE_OPERATION) {
        fail_oldest(transport, IBV_WC_REM_OP_ERR,
                    "the peer could not carry it out:", "see the lkeys of its receives");
    } else {
        fail_oldest(transport, IBV_WC_BAD_RESP_ERR, "the peer's NAK", "has a reserved code");
    }
}

static void take_acknowledge(struct transport *transport, const struct packet *packet, uint64_t now)
{
    uint8_t syndrome = packet->extension.syndrome;
    bool is_nak = syndrome & SYNDROME_KIND_MASK;

    if (acknowledge_before(transport, psn_add(packet->base.psn, !is_nak), packet->telemetry, now)) {
        if (unlikely(is_nak))
            completer_take_nak(transport, syndrome, now);
    } else if (is_fatal_nak(syndrome) && requester_is_active(transport)) {
        // The peer is in ERR now, so the response that is missing will never come.
        completer_take_nak(transport, syndrome, now);
    } else {
        refetch(transport);
    }
}

// Whether this is the response that the packet at `index` of the request calls for.
static bool response_fits(const struct transport *transport, const struct send_request *request,
                          uint32_t index, bool ends, const struct packet *packet)
{
    uint32_t traits = packet_traits(packet);
    uint32_t mtu = transport->qp.mtu;

    if (packet_is_nak(packet) || !(request->traits & REQUEST_AWAITS_REPLY))
        return false;
    if (request->traits & REQUEST_ATOMIC)
        return traits & HAS_ATOMIC_ACK_ETH;

    uint32_t length =
        request->traits & REQUEST_READS ? min_u32(mtu, request->length - index * mtu) : 0;
    // Under selective repeat any part may have been asked for by itself.
    return (traits & HAS_PAYLOAD) && packet->base.length == length &&
           (ends == !!(traits & ENDS_MESSAGE) || transport->selective);
}

static bool place_response(struct transport *transport, struct send_request *request,
                           uint32_t index, const struct packet *packet)
{
    bool is_atomic = request->traits & REQUEST_ATOMIC;
    const void *data = is_atomic ? (const void *)&packet->extension.original : packet->payload;
    uint32_t length = is_atomic ? sizeof(uint64_t) : packet->base.length;
    struct span_list spans;

    if (length == 0)
        return true;

    enum key_verdict verdict =
        qp_resolve_send(&transport->qp, request, index * transport->qp.mtu, length, &spans);
    if (unlikely(verdict != KEY_OK))
        fail_oldest(transport, IBV_WC_LOC_PROT_ERR, "an lkey", key_verdict_text(verdict));
    else if (unlikely(!span_list_scatter(&spans, data)))
        fail_oldest(transport, IBV_WC_LOC_PROT_ERR, "its buffer", "is not mapped");
    else
        return true;
    return false;
}

void completer_take_reply(struct transport *transport, const struct packet *packet, bool ends,
                          uint64_t now)
{
    struct send_request *request = send_queue_oldest(&transport->qp.sends);
    uint32_t index = psn_distance(request->first_psn, packet->base.psn);

    if (unlikely(!response_fits(transport, request, index, ends, packet))) {
        fail_oldest(transport, IBV_WC_BAD_RESP_ERR, "the response has the wrong opcode or length:",
                    "do both ends have the same path_mtu?");
        return;
    }
    if (!place_response(transport, request, index, packet))
        return;
    transport->requester.replies_awaited -= ends;
    advance(transport, 1);
    note_progress(transport, now);
}

static void take_reply(struct transport *transport, const struct packet *packet, uint64_t now)
{
    uint32_t psn = packet->base.psn;

    if (unlikely(!acknowledge_before(transport, psn, NULL, now))) {
        refetch(transport);
        return;
    }

    const struct send_request *request = send_queue_oldest(&transport->qp.sends);
    completer_take_reply(transport, packet,
                         ends_read_chunk(request, psn_distance(request->first_psn, psn)), now);
    if (transport_times_round_trips(transport))
        measure_progress(transport, psn, packet->telemetry, now);
}

void completer_ignore(struct transport *transport, const struct packet *packet)
{
    // Where the peer's progress can be seen directly, its ACKs often bring no news.
    transport->counters->duplicates += !transport->path.has_shortcut;
    transport->clues.has_stray_psn = true;
    transport->clues.expected_by_peer = psn_add(packet->base.psn, !packet_is_nak(packet));
}

// The peer has begun selective repeat before this end has. The gap that it reports is an implied
// NAK.
static COLD void take_early_selective_ack(struct transport *transport, const struct packet *packet,
                                          uint64_t now)
{
    uint32_t gap = psn_add(packet->base.psn, 1);

    if (!requester_awaits(transport, gap))
        return;
    acknowledge_before(transport, gap, packet->telemetry, now);
    refetch(transport);
}

static void take_stray(struct transport *transport, const struct packet *packet, uint64_t now)
{
    if (unlikely(restarts_messages(transport)) && packet_is_nak(packet) &&
        packet->extension.syndrome == SYNDROME_NAK_SEQUENCE &&
        packet->base.psn == send_queue_oldest(&transport->qp.sends)->first_psn)
        completer_take_nak(transport, SYNDROME_NAK_SEQUENCE, now);
    else
        completer_ignore(transport, packet);
}

void requester_receive(struct transport *transport, const struct packet *packet, uint64_t now)
{
    if (!requester_is_active(transport))
        completer_ignore(transport, packet);
    else if (transport->selective)
        selective_take_response(transport, packet, now);
    else if (unlikely(packet->base.opcode == OPCODE_SELECTIVE_ACK))
        take_early_selective_ack(transport, packet, now);
    else if (!requester_awaits(transport, packet->base.psn))
        take_stray(transport, packet, now);
    else if ((packet->base.opcode & OP_MASK) == OP_ACKNOWLEDGE)
        take_acknowledge(transport, packet, now);
    else
        take_reply(transport, packet, now);
}

void requester_follow_pacers(struct transport *transport, uint64_t now)
{
    struct pacer *limit = &transport->pacer, *pace = &transport->congestion.pacer;
    uint64_t resume_at =
        max_u64(limit->holds ? limit->resume_at : 0, pace->holds ? pace->resume_at : 0);

    // A retry that a pacer holds back must not be taken for one that got no answer.
    if (resume_at && requester_in_flight(transport) == 0 &&
        !transport->requester.waits_for_receiver)
        requester_restart_timer(transport, max_u64(now, resume_at));
    limit->holds &= now < limit->resume_at;
}

static void probe(struct transport *transport, uint64_t now)
{
    transport->counters->probes++;
    if (transport->selective) {
        selective_probe(transport);
    } else {
        note_loss(transport, true);
        go_back(transport);
    }
    set_deadline(transport, now);
}

void requester_check_silence(struct transport *transport, uint64_t now)
{
    struct requester *requester = &transport->requester;

    if (now < requester_retry_deadline(transport))
        return;
    if (requester->waits_for_receiver) {
        requester->waits_for_receiver = false;
        requester_restart_timer(transport, now);
        return;
    }
    requester->refetching = false;
    round_trip_silent(&transport->trip);
    if (now < requester->timeout_at) {
        probe(transport, now);
        return;
    }
    transport->counters->timeouts++;
    note_loss(transport, true);
    retry(transport, "does not answer", now);
}
