#include "hca/qp.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>

static int check_capacities(const struct ibv_qp_cap *cap, struct refusal *why)
{
    const struct {
        const char *name;
        uint32_t value, limit;
    } fields[] = {
        {"max_send_wr", cap->max_send_wr, HCA_MAX_QUEUE_DEPTH},
        {"max_recv_wr", cap->max_recv_wr, HCA_MAX_QUEUE_DEPTH},
        {"max_send_sge", cap->max_send_sge, HCA_MAX_SGE},
        {"max_recv_sge", cap->max_recv_sge, HCA_MAX_SGE},
        {"max_inline_data", cap->max_inline_data, HCA_MAX_INLINE},
    };

    for (size_t i = 0; i < ARRAY_SIZE(fields); i++)
        if (fields[i].value > fields[i].limit)
            return refuse(why, EINVAL, "cap.%s is %u; the limit is %u", fields[i].name,
                          fields[i].value, fields[i].limit);
    return 0;
}

int qp_init(struct qp *qp, const struct qp_setup *setup, struct ibv_qp_cap *cap,
            struct refusal *why)
{
    struct ibv_qp_cap wanted = *cap;

    if (setup->srq)
        wanted.max_recv_wr = wanted.max_recv_sge = 0;
    *qp = (struct qp){.is = *setup, .state = IBV_QPS_RESET};

    int error = check_capacities(&wanted, why);
    if (!error)
        error = send_queue_init(&qp->sends, &wanted, why);
    if (!error)
        error = receive_queue_init(&qp->receives, wanted.max_recv_wr, wanted.max_recv_sge, why);
    if (error) {
        send_queue_free(&qp->sends);
        return error;
    }
    *cap = qp->attr.cap = (struct ibv_qp_cap){.max_send_wr = qp->sends.depth,
                                              .max_recv_wr = qp->receives.depth,
                                              .max_send_sge = qp->sends.max_sge,
                                              .max_recv_sge = qp->receives.max_sge,
                                              .max_inline_data = qp->sends.max_inline};
    return 0;
}

// Forgets every request and every completion that has not been polled.
static void discard_work(struct qp *qp)
{
    if (qp->is.send_cq)
        cq_forget_qp(qp->is.send_cq, qp->is.number);
    if (qp->is.receive_cq && qp->is.receive_cq != qp->is.send_cq)
        cq_forget_qp(qp->is.receive_cq, qp->is.number);
    qp->sends.posted = qp->sends.completed = 0;
    atomic_store(&qp->sends.freed, 0);
    qp->receives.posted = qp->receives.taken = 0;
    qp->holds_receive = false;
}

static void drop_stages(struct qp *qp)
{
    for (int use = 0; use < STAGE_USES; use++)
        stage_drop(&qp->stages[use]);
}

void qp_free(struct qp *qp)
{
    drop_stages(qp);
    discard_work(qp);
    send_queue_free(&qp->sends);
    receive_queue_free(&qp->receives);
}

static ALWAYS_INLINE void complete_send(struct qp *qp, enum ibv_wc_status status)
{
    const struct send_request *request = send_queue_at(&qp->sends, qp->sends.completed++);

    __builtin_prefetch(send_queue_at(&qp->sends, qp->sends.completed + SEND_QUEUE_PREFETCH));
    if (status == IBV_WC_SUCCESS && !(request->flags & IBV_SEND_SIGNALED) && !qp->is.signals_all)
        return;

    struct completion completion = {
        .wc = {.wr_id = request->wr_id,
               .status = status,
               .opcode = request_kinds[request->opcode].completion,
               .byte_len = request->length,
               .qp_num = qp->is.number},
        .freed = &qp->sends.freed,
        .freed_up_to = qp->sends.completed,
    };
    cq_add(qp->is.send_cq, &completion, false);
}

ALWAYS_INLINE void qp_complete_send(struct qp *qp)
{
    complete_send(qp, IBV_WC_SUCCESS);
}

// How many bytes of the request follow the span that ends at `offset`, in the same buffer.
static uint32_t bytes_ahead(const struct qp *qp, struct send_request *request, uint32_t offset)
{
    struct span_list rest;

    if (qp_find_send(qp, request, offset - 1, request->length - offset + 1, &rest) != KEY_OK ||
        rest.count == 0)
        return 0;
    return rest.spans[0].length - 1;
}

enum key_verdict qp_stage_send(struct qp *qp, struct send_request *request, uint32_t offset,
                               uint32_t length, struct span_list *spans)
{
    enum key_verdict verdict = qp_find_send(qp, request, offset, length, spans);

    if (verdict != KEY_OK)
        return verdict;

    struct span *last = length ? &spans->spans[spans->count - 1] : &(struct span){0};
    bool ends = offset + length == request->length;

    if (request->traits & (REQUEST_READS | REQUEST_ATOMIC))
        return stage_writes(&qp->stages[STAGE_ANSWER], last, ends) ? KEY_OK : KEY_UNWRITTEN;
    stage_reads(&qp->stages[STAGE_REQUEST], last, offset == 0,
                last->kind && !ends ? bytes_ahead(qp, request, offset + length) : 0);
    return KEY_OK;
}

ALWAYS_INLINE bool qp_take_receive(struct qp *qp)
{
    if (!qp->holds_receive)
        qp->holds_receive = qp->is.srq ? srq_take(qp->is.srq, &qp->receive)
                                       : receive_queue_take(&qp->receives, &qp->receive);
    return qp->holds_receive;
}

ALWAYS_INLINE void qp_complete_receive(struct qp *qp, struct completion *completion, bool solicited)
{
    completion->wc.wr_id = qp->receive.wr_id;
    completion->wc.qp_num = qp->is.number;
    qp->holds_receive = false;
    cq_add(qp->is.receive_cq, completion, solicited);
}

static void complete_receive_in_error(struct qp *qp, enum ibv_wc_status status)
{
    struct completion completion = {.wc = {.status = status, .opcode = IBV_WC_RECV}};

    qp_complete_receive(qp, &completion, false);
}

// Were these two marked cold, gcc would take all that follows a post for cold too.
static NOINLINE void flush_sends(struct qp *qp)
{
    while (qp->sends.completed != qp->sends.posted)
        complete_send(qp, IBV_WC_WR_FLUSH_ERR);
}

// Shared receives are left for the other QPs.
static NOINLINE void flush_receives(struct qp *qp)
{
    while (qp->holds_receive || receive_queue_take(&qp->receives, &qp->receive))
        complete_receive_in_error(qp, IBV_WC_WR_FLUSH_ERR);
}

static void set_state(struct qp *qp, enum ibv_qp_state state)
{
    if (!qp_state_receives(state))
        drop_stages(qp);
    qp->state = state;
    qp->is.hooks->changed(qp);
}

static void flush_on_entering_error(struct qp *qp)
{
    flush_sends(qp);
    flush_receives(qp);
    if (qp->is.srq)
        qp->is.hooks->event(qp, IBV_EVENT_QP_LAST_WQE_REACHED);
}

void qp_fail_send(struct qp *qp, enum ibv_wc_status status)
{
    bool reliable = qp_type_is_reliable(qp->is.type);

    set_state(qp, reliable ? IBV_QPS_ERR : IBV_QPS_SQE);
    complete_send(qp, status);
    if (reliable)
        flush_on_entering_error(qp);
    else
        flush_sends(qp);
}

void qp_fail_receive(struct qp *qp, enum ibv_wc_status status)
{
    set_state(qp, IBV_QPS_ERR);
    if (qp->holds_receive)
        complete_receive_in_error(qp, status);
    flush_on_entering_error(qp);
}

void qp_enter_state(struct qp *qp, enum ibv_qp_state state)
{
    enum ibv_qp_state before = qp->state;

    if (state == IBV_QPS_RESET)
        qp->attr = (struct ibv_qp_attr){.cap = qp->attr.cap};
    set_state(qp, state);
    if (state == IBV_QPS_RESET)
        discard_work(qp);
    else if (state == IBV_QPS_ERR && before != IBV_QPS_ERR)
        flush_on_entering_error(qp);
}

ALWAYS_INLINE int qp_post_send(struct qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad,
                               bool all_or_nothing, struct refusal *why)
{
    uint32_t posted = qp->sends.posted;
    int error = 0;

    // In INIT and RTR the request waits for RTS, as it does on hardware.
    if (unlikely(qp->state == IBV_QPS_RESET))
        error = refuse(why, EINVAL, "the QP is in RESET; take it to RTS first");
    else
        while (wr && !(error = send_queue_post(&qp->sends, qp->is.type, wr, why)))
            wr = wr->next;
    if (unlikely(error) && bad)
        *bad = wr;
    if (unlikely(error) && all_or_nothing)
        qp->sends.posted = posted;
    if (unlikely(qp->state == IBV_QPS_ERR || qp->state == IBV_QPS_SQE))
        flush_sends(qp);
    return error;
}

ALWAYS_INLINE int qp_post_receive(struct qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad,
                                  struct refusal *why)
{
    int error = 0;

    if (unlikely(qp->is.srq))
        error = refuse(why, EINVAL, "the QP has an SRQ; use ibv_post_srq_recv");
    else if (unlikely(qp->is.type == IBV_QPT_XRC_SEND || qp->is.type == IBV_QPT_XRC_RECV))
        error = refuse(why, EINVAL, "an XRC QP has no receive queue; use ibv_post_srq_recv");
    else if (unlikely(qp->state == IBV_QPS_RESET))
        error = refuse(why, EINVAL, "the QP is in RESET; take it to INIT first");
    else
        while (wr && !(error = receive_queue_post(&qp->receives, wr, why)))
            wr = wr->next;
    if (unlikely(error) && bad)
        *bad = wr;
    if (unlikely(qp->state == IBV_QPS_ERR))
        flush_receives(qp);
    return error;
}

void qp_explain(struct qp *qp, const char *format, ...)
{
    struct refusal reason;
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(reason.text, sizeof reason.text, format, arguments);
    va_end(arguments);
    qp->is.hooks->explain(qp, reason.text);
}

const char *completion_status_name(enum ibv_wc_status status)
{
#define NAMED(status) [status] = #status
    static const char *const names[] = {
        NAMED(IBV_WC_SUCCESS),           NAMED(IBV_WC_LOC_LEN_ERR),
        NAMED(IBV_WC_LOC_QP_OP_ERR),     NAMED(IBV_WC_LOC_PROT_ERR),
        NAMED(IBV_WC_WR_FLUSH_ERR),      NAMED(IBV_WC_MW_BIND_ERR),
        NAMED(IBV_WC_BAD_RESP_ERR),      NAMED(IBV_WC_LOC_ACCESS_ERR),
        NAMED(IBV_WC_REM_INV_REQ_ERR),   NAMED(IBV_WC_REM_ACCESS_ERR),
        NAMED(IBV_WC_REM_OP_ERR),        NAMED(IBV_WC_RETRY_EXC_ERR),
        NAMED(IBV_WC_RNR_RETRY_EXC_ERR), NAMED(IBV_WC_REM_ABORT_ERR),
        NAMED(IBV_WC_FATAL_ERR),         NAMED(IBV_WC_RESP_TIMEOUT_ERR),
        NAMED(IBV_WC_GENERAL_ERR),
    };
#undef NAMED

    return (unsigned)status < ARRAY_SIZE(names) && names[status] ? names[status] : "an error";
}

const char *qp_state_name(enum ibv_qp_state state)
{
    static const char *const names[] = {"RESET", "INIT", "RTR", "RTS", "SQD", "SQE", "ERR"};

    return (unsigned)state < ARRAY_SIZE(names) ? names[state] : "unknown";
}

const char *qp_type_name(enum ibv_qp_type type)
{
    static const char *const names[] = {
        [IBV_QPT_RC] = "RC",
        [IBV_QPT_UC] = "UC",
        [IBV_QPT_UD] = "UD",
        [IBV_QPT_XRC_SEND] = "XRC_SEND",
        [IBV_QPT_XRC_RECV] = "XRC_RECV",
    };

    return (unsigned)type < ARRAY_SIZE(names) && names[type] ? names[type] : "unknown";
}
