// What two RC QPs and their memory should do, with no packets and no time. Each process keeps the
// model of both sides.
#pragma once

#include <infiniband/verbs.h>
#include <stdbool.h>

#ifndef ARENA_KIB
#define ARENA_KIB 48
#endif

enum {
    SIDES = 2,
    ARENA_SIZE = ARENA_KIB * 1024,
    REGIONS = 6,
    MAX_PIECES = 3,
    MAX_INLINE = 64,
    MAX_REQUESTS = 6, // of one list
    RECEIVE_DEPTH = 16,
    MAX_EXPECTED = MAX_REQUESTS + RECEIVE_DEPTH,
    MAX_UNDEFINED = 2 * MAX_PIECES + 1,
};

// It keeps its key when it is deregistered. Its addresses are offsets in the arena.
struct region {
    bool is_live;
    bool is_foreign; // in another PD than the QP
    uint32_t key, access, offset, length;
};

struct piece {
    uint32_t key, offset, length;
};

struct buffer {
    unsigned count;
    struct piece pieces[MAX_PIECES];
};

struct request {
    uint64_t id;
    enum ibv_wr_opcode opcode;
    unsigned flags;
    struct buffer local;
    struct piece remote;
    uint32_t immediate;
    uint64_t compare_add, swap;
};

struct completion {
    uint64_t id;
    uint32_t statuses; // a bit for each that is right
    enum ibv_wc_opcode opcode;
    bool has_length, has_immediate;
    uint32_t length, immediate;
};

struct expected {
    unsigned count;
    struct completion completions[MAX_EXPECTED];
};

struct side {
    uint8_t arena[ARENA_SIZE];
    struct region regions[REGIONS];
    struct request receives[RECEIVE_DEPTH]; // the oldest first
    unsigned receive_count;

    // What the last step leaves for the checks.
    struct expected sent, received;
    bool has_failed; // its QP is in ERR
    struct piece undefined[MAX_UNDEFINED];
    unsigned undefined_count;
};

struct model {
    bool is_iwarp;
    struct side sides[SIDES];
};

static inline bool opcode_is_atomic(enum ibv_wr_opcode opcode)
{
    return opcode == IBV_WR_ATOMIC_FETCH_AND_ADD || opcode == IBV_WR_ATOMIC_CMP_AND_SWP;
}

static inline bool opcode_is_send(enum ibv_wr_opcode opcode)
{
    return opcode == IBV_WR_SEND || opcode == IBV_WR_SEND_WITH_IMM;
}

static inline bool opcode_fetches(enum ibv_wr_opcode opcode)
{
    return opcode == IBV_WR_RDMA_READ || opcode_is_atomic(opcode);
}

static inline uint32_t buffer_length(const struct buffer *buffer)
{
    uint32_t length = 0;

    for (unsigned i = 0; i < buffer->count; i++)
        length += buffer->pieces[i].length;
    return length;
}

// Executes a list of requests in order, and flushes those after one that fails.
void model_post(struct model *model, unsigned initiator, const struct request *list,
                unsigned count);

// The QP has been taken to ERR.
void model_flush_receives(struct side *side);
