// What every rule starts from, and the words that it is written in. Both processes run a rule's one
// function, and keep in step with meet(). What new_*() makes is destroyed when the rule ends.
#pragma once

#include "support/adapter.h"
#include "support/check.h"

enum {
    BUFFER_SIZE = 256 * 1024,
    FIRST_PSN = 0xfffffa, // so that most rules cross the wrap
    BAD_KEY = 0x7e57bad0,
    PATIENCE_MS = 20000,
    QUIET_MS = 15, // how long nothing must happen, for it to count as not happening
};

struct rule {
    const char *name;
    void (*check)(void);
};

struct remote_memory {
    uint64_t address;
    uint32_t rkey;
};

struct scene {
    bool requests; // this is the process that sends; the other responds
    int side_channel;
    struct adapter adapter;
    struct qp_settings settings; // for the next connection
    struct ibv_cq *cq;
    // It starts out holding a pattern, which differs between the processes.
    uint8_t *buffer;
    struct ibv_mr *mr;
    struct remote_memory remote; // the peer's buffer
    struct qp_address peer;      // of the latest connection
};

extern struct scene scene;

void scene_begin(void);
void scene_end(void);

// Returns when the peer has come to the same point.
void meet(void);
// Gives each process the responder's value.
uint64_t from_responder(uint64_t value);
void pause_quietly(void);

// Zeroes stand for RC, the scene's PD and CQ, and 16 requests.
struct qp_shape {
    enum ibv_qp_type type;
    struct ibv_pd *pd;
    struct ibv_cq *cq;
    struct ibv_srq *srq;
    uint32_t depth;
};

struct ibv_qp_init_attr qp_init_attr(struct qp_shape shape);
struct ibv_qp *new_qp(struct qp_shape shape);
struct ibv_pd *new_pd(void);
struct ibv_comp_channel *new_channel(void);
struct ibv_cq *new_cq(int entries, struct ibv_comp_channel *channel);
struct ibv_srq *new_srq(struct ibv_pd *pd);
struct ibv_mr *new_mr(struct ibv_pd *pd, void *start, size_t length, uint64_t iova, int access);
struct ibv_mw *new_mw(enum ibv_mw_type type);
struct ibv_ah *new_ah(const struct qp_address *peer);

// Both processes call these. Each takes its own QP from RESET as far as it likes.
struct ibv_qp *connect_up_to(struct ibv_qp *qp, enum ibv_qp_state state);
struct ibv_qp *connect_qp(struct ibv_qp *qp);
struct ibv_qp *connected_qp(enum ibv_qp_type type);

void step_to(struct ibv_qp *qp, enum ibv_qp_state state); // INIT, RTR or RTS
struct ibv_qp_attr attributes_of(struct ibv_qp *qp);

// A group of the same address family as the adapter's GID.
struct qp_address multicast_group(void);
bool is_ipv4(const union ibv_gid *gid);
