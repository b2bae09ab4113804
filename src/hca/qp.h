// A queue pair as the verbs see it: its queues, attributes, state and completions. How requests
// become packets is the transport's business. The caller keeps a QP to one thread at a time.
#pragma once

#include "hca/cq.h"
#include "hca/send_queue.h"
#include "hca/srq.h"
#include "hca/staging.h"

struct qp;

struct qp_hooks {
    void (*event)(struct qp *qp, enum ibv_event_type event);
    // The state or an attribute has changed. Nothing has been flushed yet.
    void (*changed)(struct qp *qp);
    // A request has failed, or a peer's has been turned down, for this reason.
    void (*explain)(struct qp *qp, const char *reason);
    // Asks for the cause of a remote error, which the QP cannot know by itself. Returns false if
    // there is none to give. It may be NULL.
    bool (*diagnose)(struct qp *qp, enum ibv_wc_status status, struct refusal *cause);
};

struct qp_setup {
    const struct qp_hooks *hooks;
    struct key_table *keys;
    struct cq *send_cq, *receive_cq;
    struct srq *srq;
    enum ibv_qp_type type;
    uint32_t number;
    uint32_t domain;
    bool signals_all;
};

struct qp {
    struct qp_setup is;
    enum ibv_qp_state state;
    uint32_t mtu; // in bytes: the path's, or for UD the port's
    uint16_t pkey;
    bool holds_receive;
    struct send_queue sends;
    struct receive_queue receives;
    struct route route;      // of a connected QP
    struct ibv_qp_attr attr; // as they were set
    // Taken from its queue for the message that is arriving, if holds_receive.
    struct receive_request receive;
    struct stage *stages[STAGE_USES];
};

// Writes the granted capacities back.
int qp_init(struct qp *qp, const struct qp_setup *setup, struct ibv_qp_cap *cap,
            struct refusal *why);
void qp_free(struct qp *qp);

// Each stops at the first request that it rejects, and points *bad at it. With `all_or_nothing`,
// a rejection takes the earlier ones back too.
int qp_post_send(struct qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad,
                 bool all_or_nothing, struct refusal *why);
int qp_post_receive(struct qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad,
                    struct refusal *why);

// Completes the oldest send, successfully.
void qp_complete_send(struct qp *qp);

// Makes sure that the QP holds a receive. Returns false if none is posted.
bool qp_take_receive(struct qp *qp);

// Completes the receive that it holds. The caller fills in all but wr_id and qp_num.
void qp_complete_receive(struct qp *qp, struct completion *completion, bool solicited);

// The oldest send fails with this status. A reliable QP enters ERR, and another SQE.
void qp_fail_send(struct qp *qp, enum ibv_wc_status status);

// The QP enters ERR. The receive that it holds, if any, fails with this status.
void qp_fail_receive(struct qp *qp, enum ibv_wc_status status);

// Enters a state that qp_check_modify() has allowed, flushing or discarding what it must.
void qp_enter_state(struct qp *qp, enum ibv_qp_state state);

void qp_explain(struct qp *qp, const char *format, ...) PRINTF_LIKE(2, 3) COLD;

const char *completion_status_name(enum ibv_wc_status status);
const char *qp_state_name(enum ibv_qp_state state);
const char *qp_type_name(enum ibv_qp_type type);

static inline bool qp_type_is_reliable(enum ibv_qp_type type)
{
    return type != IBV_QPT_UC && type != IBV_QPT_UD;
}

static inline bool qp_state_receives(enum ibv_qp_state state)
{
    return state >= IBV_QPS_RTR && state <= IBV_QPS_SQE;
}

// Finds part of the buffers of a send, to read them or, for a READ or an atomic, to write them.
static ALWAYS_INLINE enum key_verdict qp_find_send(const struct qp *qp,
                                                   struct send_request *request, uint32_t offset,
                                                   uint32_t length, struct span_list *spans)
{
    if (request->flags & IBV_SEND_INLINE) {
        spans->count = 1;
        spans->spans[0] = (struct span){(uint8_t *)request->sges + offset, length, NULL};
        return KEY_OK;
    }

    bool writes = request->traits & (REQUEST_READS | REQUEST_ATOMIC);
    struct sge_list list = {request->sges, qp->is.domain, writes ? IBV_ACCESS_LOCAL_WRITE : 0};
    return key_resolve_list(qp->is.keys, &list, offset, length, spans);
}

// All of a send's bytes, if they are one piece of plain memory that it may read. Else NULL.
static ALWAYS_INLINE const uint8_t *qp_find_plain_send(const struct qp *qp,
                                                       const struct send_request *request)
{
    const struct ibv_sge *first = request->sges;
    struct key_grant grant;

    if (request->length == 0 || (request->flags & IBV_SEND_INLINE))
        return (const uint8_t *)request->sges;

    struct key_use use = {.key = first->lkey,
                          .domain = qp->is.domain,
                          .address = first->addr,
                          .length = first->length};
    if (unlikely(first->length != request->length ||
                 key_check(qp->is.keys->directory, &use, &grant) != KEY_OK ||
                 qp->is.keys->kinds[grant.memory]))
        return NULL;
    return (const uint8_t *)(uintptr_t)grant.start;
}

static inline bool qp_has_stages(const struct qp *qp)
{
    return unlikely(atomic_load_explicit(&qp->is.keys->has_stages, memory_order_relaxed));
}

enum key_verdict qp_stage_send(struct qp *qp, struct send_request *request, uint32_t offset,
                               uint32_t length, struct span_list *spans) COLD;

// The same for a packet, whose payload may go through a stage.
static inline enum key_verdict qp_resolve_send(struct qp *qp, struct send_request *request,
                                               uint32_t offset, uint32_t length,
                                               struct span_list *spans)
{
    return qp_has_stages(qp) ? qp_stage_send(qp, request, offset, length, spans)
                             : qp_find_send(qp, request, offset, length, spans);
}

// Comes before each packet of a peer's SEND or WRITE is placed. Returns false if earlier ones could
// not be. An XRC message has no stage, since it can move between processes.
static inline bool qp_stage_arrival(struct qp *qp, struct span *spans, uint32_t count, bool ends)
{
    return !qp_has_stages(qp) ||
           stage_writes(&qp->stages[STAGE_ARRIVAL], count ? &spans[count - 1] : &(struct span){0},
                        ends || qp->is.type == IBV_QPT_XRC_RECV);
}

// Comes before each packet of the response to a peer's READ is made.
static inline void qp_stage_response(struct qp *qp, struct span *span, bool starts, uint32_t ahead)
{
    if (qp_has_stages(qp) && qp->is.type != IBV_QPT_XRC_RECV)
        stage_reads(&qp->stages[STAGE_RESPONSE], span, starts, ahead);
}

// Waits until all that has been staged is in place. A failure shows at the message's next packet.
static inline void qp_settle_stage(struct qp *qp, enum stage_use use)
{
    if (qp_has_stages(qp) && qp->stages[use])
        qp->stages[use]->settle(qp->stages[use]);
}

// Finds part of the buffers of the receive that the QP holds.
static ALWAYS_INLINE enum key_verdict qp_resolve_receive(const struct qp *qp, uint32_t offset,
                                                         uint32_t length, struct span_list *spans)
{
    uint32_t domain = qp->is.srq ? qp->is.srq->domain : qp->is.domain;
    struct sge_list list = {qp->receive.sges, domain, IBV_ACCESS_LOCAL_WRITE};

    return key_resolve_list(qp->is.keys, &list, offset, length, spans);
}
