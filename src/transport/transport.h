// The InfiniBand transport of one QP (IBA chapter 9). It does no I/O and reads no clock.
//
// The caller hands it each packet that arrives, and calls transport_expire() at its deadline.
// After either, and after a post, it asks the requester and the responder for packets:
//
//     while (requester_next(transport, &out) == REQUESTER_PACKET && link_takes(&out))
//         requester_sent(transport, &out, now);
//
// A packet that the link has no room for is simply not reported, and is offered again.
#pragma once

#include "base/subnet_port.h"
#include "base/units.h"
#include "hca/qp_modify.h"
#include "transport/choices.h"
#include "transport/congestion.h"
#include "transport/counters.h"
#include "transport/pacer.h"
#include "wire/packet.h"
#include "wire/psn.h"

// A packet to send. Its payload is valid until the transport is next called.
struct outbound {
    struct packet packet;
    struct span_list payload;
};

// What the path allows. Its owner may change any of it at any time.
struct path_limits {
    uint32_t window;      // most PSNs unacknowledged: 1 to MAX_WINDOW
    uint32_t read_chunk;  // most packets that one READ request asks for: 1 to MAX_WINDOW
    uint64_t min_timeout; // the ACK timeout is held between these two
    uint64_t max_timeout;
    // A silence is probed, ahead of the ACK timeout, after a round trip but no sooner than this.
    // With 0 it is not.
    uint64_t min_probe;
    // Under selective repeat, how long a packet may be overtaken before it counts as lost. The
    // requester waits longer by itself once it has seen worse.
    uint64_t reorder_delay;
    uint32_t packets_per_ack; // a long message asks for an ACK at least this often; 0 for 256
    bool has_shortcut;        // offer each WRITE and READ before making packets of it
};

struct requester {
    // Send queue indices: completed <= sending <= started <= posted.
    uint32_t sending; // the request that the next packet is of
    uint32_t started; // the first that has no PSNs yet
    // unacknowledged <= next <= fresh
    uint32_t unacknowledged_psn;
    uint32_t next_psn;
    uint32_t fresh_psn;       // the first that has never been sent
    uint32_t since_ack_asked; // packets sent since the last that asked for an ACK
    uint32_t replies_awaited; // READ requests and atomics in flight
    uint8_t retries_left, rnr_retries_left;
    bool waits_for_receiver; // after an RNR NAK, until the deadline
    bool refetching;         // has gone back for a lost response, and not advanced since
    bool shortcut_declined;  // for the request at `started`
    bool draining;           // in SQD, with requests still in flight
    uint64_t deadline;
    uint64_t timeout_at; // the ACK timeout proper; an earlier deadline is for a probe
};

// A READ or an atomic that the responder has accepted. It is kept in case the request comes again.
struct reply {
    uint64_t address; // of what is left to send; for an atomic, the value that it found
    uint32_t rkey;
    uint32_t domain;    // the PD in which the key must work
    uint32_t remaining; // bytes left to send
    uint32_t first_psn, packets;
    uint32_t next_psn;
    uint32_t fresh_psn; // the first that has never been sent
    uint32_t msn;
    bool is_atomic;
    bool is_owed;      // some of it has to be sent, or sent again
    bool starts;       // its next packet is a first
    bool was_answered; // its last packet has gone out at least once
};

struct responder {
    uint32_t expected_psn;
    uint32_t replied_psns; // how many of those just before it were of READs and atomics
    uint32_t msn;
    uint32_t arriving; // IS_SEND or IS_WRITE in mid-message, else 0
    uint32_t received; // bytes of that message so far
    struct {
        uint64_t address;
        uint32_t rkey, length;
    } write;
    bool established;   // has had its first packet
    bool awaits_resend; // has refused expected_psn, and ignores what follows it
    bool owes_ack;
    // These four are read as one word for each packet, so keep what is often written out of it.
    _Alignas(4) bool hurries; // its selective ACK is full
    bool owes_cnp;
    uint8_t repeats;  // parts of READs that selective repeat has yet to send again
    uint8_t owed_nak; // a syndrome, or 0
    uint32_t nak_psn;
    // Counts of replies, which wrap. None before first_owed is owed.
    uint32_t first_owed, accepted;
};

// What has been seen that would explain a peer's silence.
struct clues {
    bool has_advanced;  // the peer has acknowledged something
    bool has_stray_psn; // it has answered for a PSN that was not outstanding
    uint32_t expected_by_peer;
    struct route stranger; // of the latest packet that was not from the peer
};

struct transport {
    struct qp_counters *counters;
    // If the owner sets this, it gets the PSN behind each message before the message's completion
    // can be seen, for the program may then end at once.
    _Atomic uint32_t *delivered_psn;
    // If it sets this, a peer may leave PSN << 32 | length there for a message whose bytes it has
    // placed by a short cut, and that it sends empty. The owner zeroes it on a reset.
    _Atomic uint64_t *placed;
    struct path_limits path;
    uint8_t service;    // enum opcode_service
    uint8_t recovery;   // enum recovery
    struct pacer pacer; // for requests. While it is on, requester_sent() needs the exact time.
    struct requester requester;
    struct responder responder;
    struct reply *replies;       // HCA_MAX_RD_ATOMIC of them: for XRC always, else from the first
    struct selective *selective; // or NULL
    struct round_trip trip;      // measured only for congestion control, probes or selective repeat
    struct qp qp;
    struct congestion congestion; // while it is on, it sets path.window and path.read_chunk
    struct clues clues;
};

// Writes the granted capacities back.
int transport_init(struct transport *transport, const struct qp_setup *setup,
                   struct ibv_qp_cap *cap, struct qp_counters *counters, struct refusal *why);
void transport_free(struct transport *transport);

// Makes a change that qp_check_modify() has allowed.
void transport_modify(struct transport *transport, const struct qp_change *change);
void transport_query(const struct transport *transport, struct ibv_qp_attr *attr);

void transport_receive(struct transport *transport, const struct packet *packet, uint64_t now);

// When transport_expire() is next due, or NEVER. Any other call may change it.
uint64_t transport_deadline(const struct transport *transport);
void transport_expire(struct transport *transport, uint64_t now);

// Both are for a reliable QP that has reached RTR, at any time, and last until RESET. From then on
// every call needs the exact time.

// The parameters are copied. An end that has no congestion control sends no CNPs.
void transport_control_congestion(struct transport *transport,
                                  const struct congestion_params *params);

// Leaves go-back-N, for good. Selective repeat is for a peer that has agreed to it, though that
// need not have begun. `span` is the most packets, from the oldest that is missing, that this end
// sends or holds. Returns false, and changes nothing, for XRC or for lack of memory.
bool transport_recover_by(struct transport *transport, enum recovery recovery, uint32_t span);

// For XRC. The first says whether a packet is from the peer, and counts it as dropped if not. The
// second takes a request that names no SRQ that the QP can use, which is invalid once its turn
// comes.
bool transport_accepts(struct transport *transport, const struct packet *packet);
void transport_refuse(struct transport *transport, const struct packet *packet,
                      const char *problem);

static inline void transport_follow_congestion(struct transport *transport)
{
    transport->path.window = transport->congestion.window;
    transport->path.read_chunk = congestion_read_chunk(&transport->congestion);
}

static inline bool transport_times_round_trips(const struct transport *transport)
{
    return congestion_is_on(&transport->congestion) || transport->path.min_probe;
}

// How many packets carry a message. An empty one takes one.
static inline uint32_t transport_packets_for(const struct transport *transport, uint32_t length)
{
    return length ? ((length - 1) >> __builtin_ctz(transport->qp.mtu)) + 1 : 1;
}

// Fills in what every packet to the connected peer has.
static inline void transport_start_packet(const struct transport *transport,
                                          enum opcode_operation operation, uint32_t psn,
                                          struct outbound *out)
{
    const struct qp *qp = &transport->qp;

    out->packet.base = (struct packet_base){.opcode = (uint8_t)(transport->service | operation),
                                            .pkey = qp->pkey,
                                            .dest_qp = qp->attr.dest_qp_num,
                                            .psn = psn,
                                            .source_qp = qp->is.number};
    out->packet.extension = (struct packet_extension){0};
    out->packet.route = &qp->route;
    out->packet.telemetry = NULL;
    out->payload.count = 0;
}

static inline void transport_count_sent(struct transport *transport, const struct packet *packet)
{
    transport->counters->packets_sent++;
    transport->counters->bytes_sent += packet->base.length;
}
