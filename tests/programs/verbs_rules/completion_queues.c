// Arming and overrunning a CQ.
#include "support/clock.h"
#include "verbs_rules/rules.h"

#include <sched.h>

static bool notifies(struct ibv_cq *cq)
{
    struct ibv_cq *notified;
    void *context;

    if (!is_readable(cq->channel->fd, PATIENCE_MS))
        return false;
    CHECK_OK(ibv_get_cq_event(cq->channel, &notified, &context));
    ibv_ack_cq_events(notified, 1);
    return notified == cq;
}

static bool stays_silent(const struct ibv_cq *cq)
{
    return !is_readable(cq->channel->fd, QUIET_MS);
}

static struct ibv_qp *qp_with_a_channel(void)
{
    return connect_qp(new_qp((struct qp_shape){.cq = new_cq(16, new_channel())}));
}

// Returns once the responder's CQ has one more completion, which it has not polled.
static void deliver(struct ibv_qp *qp, unsigned flags)
{
    struct ibv_send_wr *wr = request(IBV_WR_SEND, 1, 8);

    wr->send_flags |= flags;
    if (!scene.requests)
        POST_RECEIVE(qp, receive(1, 0, 8));
    meet();
    if (scene.requests)
        RUN(qp, wr, IBV_WC_SUCCESS);
    meet();
}

static void arm_responder(struct ibv_qp *qp, bool solicited_only)
{
    if (!scene.requests)
        CHECK_OK(ibv_req_notify_cq(qp->recv_cq, solicited_only));
}

static void arming_gives_one_event(void)
{
    struct ibv_qp *qp = qp_with_a_channel();
    struct ibv_cq *cq = qp->recv_cq;

    deliver(qp, 0);
    if (!scene.requests)
        EXPECT_ON(cq, 1, IBV_WC_SUCCESS);
    arm_responder(qp, false);
    arm_responder(qp, false);
    CHECK(stays_silent(cq));
    deliver(qp, 0);
    CHECK(scene.requests || notifies(cq));
    deliver(qp, 0);
    CHECK(stays_silent(cq));
}

static void solicited_arming_fires_on_errors_and_never_narrows(void)
{
    struct ibv_qp *qp = qp_with_a_channel();
    struct ibv_cq *cq = qp->recv_cq;

    arm_responder(qp, true);
    deliver(qp, 0);
    CHECK(stays_silent(cq));
    deliver(qp, IBV_SEND_SOLICITED);
    CHECK(scene.requests || notifies(cq));

    arm_responder(qp, false);
    arm_responder(qp, true);
    deliver(qp, 0);
    CHECK(scene.requests || notifies(cq));

    CHECK_OK(ibv_req_notify_cq(cq, true));
    POST_RECEIVE(qp, receive(2, 0, 8));
    qp_force(qp, IBV_QPS_ERR);
    CHECK(notifies(cq));
}

static void an_overrun_raises_an_event_and_keeps_the_entries(void)
{
    struct ibv_cq *cq = new_cq(4, NULL);
    uint32_t room = (uint32_t)cq->cqe, writes = room + 4;
    struct ibv_qp *qp = connect_qp(new_qp((struct qp_shape){.cq = cq, .depth = writes}));

    if (!scene.requests) {
        for (uint64_t began = now_us(); !holds_peers_bytes(0, 8 * writes, 0); sched_yield())
            CHECK(now_us() - began < PATIENCE_MS * 1000ULL);
        return;
    }
    for (uint32_t i = 0; i < writes; i++)
        POST(qp, at_offset(request(IBV_WR_RDMA_WRITE, i, 8), 8 * i));
    CHECK(raises(IBV_EVENT_CQ_ERR, cq));
    for (uint32_t i = 0; i < room; i++)
        EXPECT_ON(cq, i, IBV_WC_SUCCESS);
    CHECK(stays_empty(cq));
}

const struct rule completion_queue_rules[] = {
    NAMED(arming_gives_one_event),
    NAMED(solicited_arming_fires_on_errors_and_never_narrows),
    NAMED(an_overrun_raises_an_event_and_keeps_the_entries),
    {0},
};
