// What becomes of work on a QP that is in error.
#include "verbs_rules/rules.h"

#include <stdlib.h>

enum { QUEUED = 8, FIRST_RECEIVE = 100 };

// The two queues' completions may interleave in any way.
static void expect_flushes(uint64_t first_send, uint64_t sends, uint64_t receives)
{
    uint64_t next_send = first_send, next_receive = FIRST_RECEIVE;

    for (uint64_t i = 0; i < sends + receives; i++) {
        struct ibv_wc wc = next_completion(scene.cq);

        CHECK_EQUAL(wc.status, IBV_WC_WR_FLUSH_ERR);
        CHECK_EQUAL(wc.wr_id, wc.wr_id < FIRST_RECEIVE ? next_send++ : next_receive++);
    }
    CHECK_EQUAL(next_send, first_send + sends);
}

// The responder posts no receive, so the SENDs stay outstanding.
static void post_work_that_waits(struct ibv_qp *qp)
{
    for (uint64_t i = 0; i < QUEUED; i++) {
        struct ibv_send_wr *wr = request(IBV_WR_SEND, 1 + i, 8);

        POST(qp, i % 2 ? unsignaled(wr) : wr);
        POST_RECEIVE(qp, receive(FIRST_RECEIVE + i, 0, 8));
    }
}

// The requester polls up to its post and not after, so nothing has read the ACK when the peer says,
// by another way, that it has finished.
static void expect_no_flush_of_what_was_acknowledged(void)
{
    struct ibv_qp *qp = connected_qp(IBV_QPT_RC);

    if (!scene.requests)
        POST_RECEIVE(qp, receive(FIRST_RECEIVE, 0, 8));
    meet();
    if (scene.requests) {
        CHECK(stays_empty(scene.cq));
        POST(qp, request(IBV_WR_SEND, 1, 8));
    } else {
        EXPECT(FIRST_RECEIVE, IBV_WC_SUCCESS);
        qp_force(qp, IBV_QPS_ERR);
    }
    meet();
    if (scene.requests) {
        qp_force(qp, IBV_QPS_ERR);
        EXPECT(1, IBV_WC_SUCCESS);
    }
}

static void error_flushes_everything_in_order(void)
{
    // On a live fabric the side channel does overtake the ACK.
    if (!getenv("UHCA_FABRIC"))
        expect_no_flush_of_what_was_acknowledged();

    struct ibv_qp *forced = connected_qp(IBV_QPT_RC);
    struct ibv_qp *failing =
        connect_up_to(new_qp((struct qp_shape){0}), scene.requests ? IBV_QPS_RTR : IBV_QPS_RTS);

    if (!scene.requests)
        return;
    post_work_that_waits(forced);
    qp_force(forced, IBV_QPS_ERR);
    expect_flushes(1, QUEUED, QUEUED);

    POST(failing, with_rkey(request(IBV_WR_RDMA_WRITE, 0, 8), BAD_KEY));
    post_work_that_waits(failing);
    step_to(failing, IBV_QPS_RTS);
    EXPECT(0, IBV_WC_REM_ACCESS_ERR);
    expect_flushes(1, QUEUED, QUEUED);
    CHECK_EQUAL(qp_state(failing), IBV_QPS_ERR);
}

static void posting_in_error_gives_a_flush(void)
{
    for (enum ibv_qp_type type = IBV_QPT_RC; type <= IBV_QPT_UD; type++) {
        struct ibv_qp *qp = connected_qp(type);

        qp_force(qp, IBV_QPS_ERR);
        RUN(qp, type == IBV_QPT_UD ? datagram(1, 8) : request(IBV_WR_SEND, 1, 8),
            IBV_WC_WR_FLUSH_ERR);
        POST_RECEIVE(qp, receive(2, 0, 64));
        EXPECT(2, IBV_WC_WR_FLUSH_ERR);
    }
}

static void an_unsignaled_failure_completes(void)
{
    struct ibv_qp *remote = connected_qp(IBV_QPT_RC), *local = connected_qp(IBV_QPT_RC);

    if (!scene.requests)
        return;
    POST(remote, unsignaled(request(IBV_WR_RDMA_WRITE, 1, 8)));
    POST(remote, unsignaled(with_rkey(request(IBV_WR_RDMA_WRITE, 2, 8), BAD_KEY)));
    CHECK_EQUAL(EXPECT(2, IBV_WC_REM_ACCESS_ERR).qp_num, remote->qp_num);
    POST(local, unsignaled(with_lkey(request(IBV_WR_RDMA_WRITE, 3, 8), BAD_KEY)));
    CHECK_EQUAL(EXPECT(3, IBV_WC_LOC_PROT_ERR).qp_num, local->qp_num);
}

const struct rule flush_rules[] = {
    NAMED(error_flushes_everything_in_order),
    NAMED(posting_in_error_gives_a_flush),
    NAMED(an_unsignaled_failure_completes),
    {0},
};
