// The same-host short cut: the initiator of a WRITE or READ makes the responder's checks against
// what the target publishes, and copies the bytes itself. If a check fails, the request goes as
// packets, so that the real responder sends the NAK and raises the event.
//
// The target may help with a long copy (copy_help.h).
//
// It also serves messages that complete a receive, if they are long or on a GPU. The initiator
// places their bytes, tells the target how many, and then sends the message empty. For a SEND the
// target shows where its next receive lies, which nothing but this initiator's next message can
// take.
//
// Every function is called with the endpoint locked.
#pragma once

#include "device/endpoint.h"
#include "transport/requester.h"

// The most that one system call copies, which bounds how long a revocation waits.
enum { DIRECT_PIECE = 2 << 20 };

enum direct_result {
    DIRECT_ADVANCED, // it has moved some bytes, finished the request or declined it
    DIRECT_WAITS,    // for earlier requests to be acknowledged
    DIRECT_BUSY,     // try again soon
};

// Works on the request that the requester offers, and says how many bytes this thread has moved.
enum direct_result direct_advance(struct endpoint *endpoint, uint32_t *moved);

// The same for the usual short WRITE to a mapped region. Returns false if it has done nothing.
bool direct_write_predicted(struct endpoint *endpoint);

// Before a post: asks for the cache line that a WRITE is likely to need, so that it travels while
// the request is checked. A wrong guess does no harm.
static inline void direct_prefetch(const struct endpoint *endpoint, const struct ibv_send_wr *wr)
{
    const struct destination *destination = &endpoint->destination;

    if (destination->mapped_rkey && wr && wr->opcode == IBV_WR_RDMA_WRITE &&
        wr->wr.rdma.rkey == destination->mapped_rkey)
        prefetch_for_write(
            (void *)(uintptr_t)(wr->wr.rdma.remote_addr + destination->mapped_shift));
}

// Takes the PSN that a peer on this host expects as an ACK, which the peer may never get to send.
void direct_learn_progress(struct endpoint *endpoint, uint64_t now);

// Whether the silence is only that of a living process on this host that has not had its turn.
bool direct_peer_is_only_slow(struct endpoint *endpoint, uint64_t now);

void direct_show_receive(struct endpoint *endpoint);

// For the target, whenever its next receive may have changed.
static inline void direct_follow_receives(struct endpoint *endpoint)
{
    const struct qp *qp = &endpoint->transport.qp;

    if (unlikely(qp->receives.longest >= LONG_MESSAGE) || qp_has_stages(qp))
        direct_show_receive(endpoint);
}
