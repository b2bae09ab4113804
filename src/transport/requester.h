// The requester (IBA 9.7). requester.c turns posted requests into packets, and completer.c turns
// responses and silence into completions and retries.
#pragma once

#include "transport/transport.h"

// From this length on, it is worth waiting to place even what completes a receive.
enum { LONG_MESSAGE = 256 << 10 };

enum requester_step {
    REQUESTER_IDLE,
    REQUESTER_PACKET,
    // requester_offered() can take the path's short cut, once requester_is_settled(). Answer with
    // requester_shortcut_done() or requester_shortcut_declined(), or ask again later.
    REQUESTER_OFFER,
};

enum requester_step requester_next(struct transport *transport, struct outbound *out);
void requester_sent(struct transport *transport, const struct outbound *out, uint64_t now);

// Header prediction, as TCP has it: the same two steps for the usual request, which is a new RC
// SEND of one packet that nothing holds back. If the first returns false, it has changed nothing.
// The packet has no route, and its `payload` is plain memory.
bool requester_predict(struct transport *transport, struct packet *packet);
void requester_sent_predicted(struct transport *transport, const struct packet *packet,
                              uint64_t now);

// Likewise: whether requester_next() would offer a plain WRITE, with all before it complete.
bool requester_predicts_write(const struct transport *transport);

// The link could not read the payload of the packet that it was offered.
void requester_faulted(struct transport *transport);

void requester_shortcut_done(struct transport *transport);
void requester_shortcut_declined(struct transport *transport);

// In place of the first, for a request that is not one-sided: it now goes as an empty message.
void requester_shortcut_placed(struct transport *transport);

static inline bool request_is_one_sided(const struct send_request *request)
{
    return request->traits == REQUEST_WRITES || request->traits == REQUEST_READS;
}

// Starts the ACK timeout anew, at no cost in retries.
void requester_restart_timer(struct transport *transport, uint64_t now);

// The responder is known to have executed all before this PSN, though its ACK may not have come.
void requester_note_executed(struct transport *transport, uint32_t psn, uint64_t now);

// For the rest of the transport.
void requester_start(struct transport *transport, uint32_t psn);
void requester_drain(struct transport *transport, bool may_notify);
void requester_receive(struct transport *transport, const struct packet *packet, uint64_t now);

void requester_follow_pacers(struct transport *transport, uint64_t now);

// Resumes, probes, retries or gives up, if the deadline has come.
void requester_check_silence(struct transport *transport, uint64_t now);

// The PSNs that take up the window.
uint32_t requester_in_flight(const struct transport *transport);

// Fails the oldest request if it has an error, and reports the end of a drain.
void requester_settle(struct transport *transport);

static inline bool requester_is_active(const struct transport *transport)
{
    return transport->qp.state == IBV_QPS_RTS || transport->qp.state == IBV_QPS_SQD;
}

// When it gives up waiting for an answer, or for a receiver that was not ready.
static inline uint64_t requester_retry_deadline(const struct transport *transport)
{
    return requester_is_active(transport) ? transport->requester.deadline : NEVER;
}

// Whether every request that has begun is complete.
static inline bool requester_is_settled(const struct transport *transport)
{
    return transport->requester.started == transport->qp.sends.completed;
}

static inline bool requester_has_unsent(const struct transport *transport)
{
    return transport->requester.sending != transport->qp.sends.posted;
}

static inline struct send_request *requester_offered(const struct transport *transport)
{
    return send_queue_at(&transport->qp.sends, transport->requester.sending);
}
