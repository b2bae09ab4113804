// Posted sends. A request stays in its slot from the post until its completion, or a later one,
// has been polled.
#pragma once

#include "base/route.h"
#include "hca/keys.h"
#include "hca/limits.h"

struct address_handle {
    struct ibv_ah ibv;
    struct route route;
};

enum request_trait {
    REQUEST_SENDS = 1 << 0,
    REQUEST_WRITES = 1 << 1,
    REQUEST_READS = 1 << 2,
    REQUEST_ATOMIC = 1 << 3,
    REQUEST_ATOMIC_WRITE = 1 << 4,
    REQUEST_LOCAL = 1 << 5, // sends no packet
    REQUEST_IMMEDIATE = 1 << 6,
    REQUEST_INVALIDATES = 1 << 7,

    // Answered by a response of its own, which an ACK cannot stand for.
    REQUEST_AWAITS_REPLY = REQUEST_READS | REQUEST_ATOMIC | REQUEST_ATOMIC_WRITE,
};

struct request_kind {
    const char *name;
    uint8_t traits;
    uint8_t completion; // enum ibv_wc_opcode
    uint16_t qp_types;  // a bit for each enum ibv_qp_type that has it
};

enum { REQUEST_KINDS = IBV_WR_ATOMIC_WRITE + 1 };

// Indexed by enum ibv_wr_opcode.
extern const struct request_kind request_kinds[REQUEST_KINDS];

struct send_request {
    uint64_t wr_id;
    uint64_t remote_address;
    uint32_t rkey;
    uint32_t immediate; // or the key to invalidate
    uint32_t length;
    uint32_t xrc_srq;
    uint8_t opcode;     // enum ibv_wr_opcode
    uint8_t traits;     // enum request_trait
    uint8_t flags;      // enum ibv_send_flags
    uint8_t status : 7; // an error found before it is the oldest, and so cannot be reported yet
    bool is_placed : 1; // a short cut has moved its bytes, so it goes as one empty packet

    // The requester's own.
    uint32_t first_psn;
    uint32_t packets;    // how many PSNs it takes
    uint32_t read_chunk; // a READ asks for this many packets at a time

    union {
        struct {
            uint64_t swap_add, compare;
        } atomic;
        struct {
            uint32_t qp, qkey;
            struct route route;
        } datagram;
        struct key_bind bind;
    };
    struct ibv_sge sges[]; // or the inline data
};

// How many requests ahead to fetch: the queues of many QPs outgrow the cache.
enum { SEND_QUEUE_PREFETCH = 6 };

struct send_queue {
    uint8_t *slots;
    uint32_t index_mask;
    // Its owner may lower these, to stand in for a lesser adapter.
    uint32_t depth, max_sge, max_read_sge, max_inline, max_message;
    uint32_t missing_opcodes; // a bit for each enum ibv_wr_opcode that its transport lacks
    bool lacks_atomics;
    uint16_t stride;
    // Counts of requests, which wrap: freed <= completed <= posted.
    uint32_t posted, completed;
    _Atomic uint32_t freed; // stored by whoever polls the CQ
};

int send_queue_init(struct send_queue *queue, const struct ibv_qp_cap *cap, struct refusal *why);
void send_queue_free(struct send_queue *queue);

// Checks the request for a QP of this type, and copies it.
int send_queue_post(struct send_queue *queue, enum ibv_qp_type type, const struct ibv_send_wr *wr,
                    struct refusal *why);

static inline struct send_request *send_queue_at(const struct send_queue *queue, uint32_t index)
{
    return (void *)(queue->slots + (size_t)(index & queue->index_mask) * queue->stride);
}

static inline struct send_request *send_queue_oldest(const struct send_queue *queue)
{
    return send_queue_at(queue, queue->completed);
}
