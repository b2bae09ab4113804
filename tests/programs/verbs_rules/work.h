// Posting work, and expecting its results. A failure names the line of the rule, not of this file.
#pragma once

#include "support/wait.h"
#include "verbs_rules/scene.h"

// A signaled request from the start of this buffer to the start of the peer's, for the caller to
// alter. It lasts for many more calls.
struct ibv_send_wr *request(enum ibv_wr_opcode opcode, uint64_t wr_id, uint32_t length);
struct ibv_send_wr *unsignaled(struct ibv_send_wr *wr);
// Moves both of its ends this far into the buffers.
struct ibv_send_wr *at_offset(struct ibv_send_wr *wr, uint32_t offset);
struct ibv_send_wr *with_lkey(struct ibv_send_wr *wr, uint32_t lkey);
struct ibv_send_wr *with_rkey(struct ibv_send_wr *wr, uint32_t rkey);
// A SEND to the QP of the latest connection.
struct ibv_send_wr *datagram(uint64_t wr_id, uint32_t length);
struct ibv_recv_wr *receive(uint64_t wr_id, uint32_t offset, uint32_t length);

int try_send(struct ibv_qp *qp, struct ibv_send_wr *wr);
int try_receive(struct ibv_qp *qp, struct ibv_recv_wr *wr);
int try_shared_receive(struct ibv_srq *srq, struct ibv_recv_wr *wr);

#define POST(qp, wr) CHECK_OK(try_send(qp, wr))
#define POST_RECEIVE(qp, wr) CHECK_OK(try_receive(qp, wr))
#define POST_SHARED(srq, wr) CHECK_OK(try_shared_receive(srq, wr))

// Each returns the next completion, having checked it.
#define EXPECT_ON(cq, wr_id, status) expect_at(__FILE__, __LINE__, cq, wr_id, status)
#define EXPECT(wr_id, status) EXPECT_ON(scene.cq, wr_id, status)
// Posts one request and waits for it.
#define RUN(qp, wr, status) run_at(__FILE__, __LINE__, qp, wr, status)

struct ibv_wc expect_at(const char *file, int line, struct ibv_cq *cq, uint64_t wr_id,
                        enum ibv_wc_status status);
struct ibv_wc run_at(const char *file, int line, struct ibv_qp *qp, struct ibv_send_wr *wr,
                     enum ibv_wc_status status);

struct ibv_wc next_completion(struct ibv_cq *cq);
bool stays_empty(struct ibv_cq *cq);

// The next asynchronous event, which the caller acknowledges.
struct ibv_async_event next_event(void);
// Whether the next one is of this type and object. It is acknowledged.
bool raises(enum ibv_event_type type, const void *object);
bool raises_nothing(void);

// Whether part of the buffer holds what it started with, or what the peer's did at `from`.
bool is_untouched(uint32_t offset, uint32_t length);
bool holds_peers_bytes(uint32_t offset, uint32_t length, uint32_t from);
