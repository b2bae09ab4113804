// Two processes that run the same steps. Both make every object, and requests go from the initiator
// to the target's. The expect_* functions are steps that the two take together.
#pragma once

#include "support/adapter.h"
#include "support/check.h"
#include "support/pattern.h"
#include "support/side_channel.h"

enum {
    MEMORY_BYTES = 1 << 20,
    QUEUE_DEPTH = 16,
    MAX_SGE = 4,
    PATIENCE_MS = 30000,
    SILENCE_MS = 20, // how long to look for something that must not come
    LONG = 20001,    // several packets at any MTU, and pages
};

struct rig {
    struct adapter adapter;
    int channel;
    bool is_target;
    struct ibv_cq *cq;
    struct ibv_qp *qp;
    struct qp_address peer;
    uint8_t *memory;  // for a case to register. No step may change more of it than it says.
    uint8_t *scratch; // registered, as the other end of each request
    struct ibv_mr *scratch_mr;
};

extern struct rig rig;

// How a request names memory. A step takes this side's, and gives the initiator the target's.
struct place {
    uint64_t address;
    uint32_t key;
};

struct test_case {
    const char *name;
    void (*run)(void);
};

// Each list ends with an empty entry.
extern const struct test_case window_cases[], region_cases[], on_demand_cases[], request_cases[],
    completion_cases[], state_cases[];

// With no server, this is the target, and waits for the initiator.
void rig_open(const char *server);
void rig_close(void);

// Replaces the QP with an extended one that has every operation of its type, and connects that.
void rig_use_qp(enum ibv_qp_type type, struct ibv_pd *pd, struct ibv_cq *cq);
// Takes both QPs through RESET to RTS. They keep their numbers.
void rig_reconnect(void);

void meet(void);
// A key for pattern_fill() that is new, and the same on both sides.
uint64_t fresh_pattern(void);

struct ibv_mr *register_memory(void *start, size_t length, unsigned access);
struct ibv_sge scratch_sge(uint32_t length);
struct place targets(struct place mine);

static inline struct place place_in(const struct ibv_mr *mr, size_t offset)
{
    return (struct place){(uintptr_t)mr->addr + offset, mr->rkey};
}

// These act on this side alone.
struct ibv_wc wait_for(enum ibv_wc_status status);
void check_silence(void);
void post(struct ibv_send_wr wr);
void post_receive(struct ibv_sge sge);
// An atomic adds 1, or swaps 0 for 1.
void post_request(enum ibv_wr_opcode opcode, struct ibv_sge local, struct place remote);

// After a status other than success, these reconnect.
void expect_request(enum ibv_wr_opcode opcode, struct ibv_sge local, struct place place,
                    enum ibv_wc_status status);
void expect_send(struct ibv_sge from, struct ibv_sge to, enum ibv_wc_status sent,
                 enum ibv_wc_status received);

// The bytes that `place` names are those at `where`.
void expect_write(struct place place, uint8_t *where, uint32_t length);
void expect_read(struct place place, uint8_t *where, uint32_t length);
void expect_denied(enum ibv_wr_opcode opcode, struct place place, uint32_t length);
