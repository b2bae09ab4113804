// The states of a QP.
#include "verbs_rules/rules.h"

static void sends_before_rts_are_held(void)
{
    struct ibv_qp *qp =
        connect_up_to(new_qp((struct qp_shape){0}), scene.requests ? IBV_QPS_RESET : IBV_QPS_RTS);

    if (scene.requests) {
        CHECK_EQUAL(try_send(qp, request(IBV_WR_RDMA_WRITE, 0, 8)), EINVAL);
        step_to(qp, IBV_QPS_INIT);
        POST(qp, request(IBV_WR_RDMA_WRITE, 1, 8));
        step_to(qp, IBV_QPS_RTR);
        POST(qp, at_offset(request(IBV_WR_RDMA_WRITE, 2, 8), 8));
        CHECK(stays_empty(scene.cq));
    }
    meet();
    CHECK(from_responder(is_untouched(0, 16)));
    if (scene.requests) {
        step_to(qp, IBV_QPS_RTS);
        EXPECT(1, IBV_WC_SUCCESS);
        EXPECT(2, IBV_WC_SUCCESS);
    }
    meet();
    CHECK(scene.requests || holds_peers_bytes(0, 16, 0));
}

static struct ibv_qp *qp_with_responder_in(enum ibv_qp_state state)
{
    return connect_up_to(new_qp((struct qp_shape){0}), scene.requests ? IBV_QPS_RTS : state);
}

static void a_qp_answers_from_rtr_on(void)
{
    struct ibv_qp *ready = qp_with_responder_in(IBV_QPS_RTR);

    scene.settings.timeout = 8;
    scene.settings.retry_count = 1;

    struct ibv_qp *in_reset = qp_with_responder_in(IBV_QPS_RESET);
    struct ibv_qp *in_init = qp_with_responder_in(IBV_QPS_INIT);

    if (scene.requests) {
        RUN(ready, request(IBV_WR_SEND, 1, 64), IBV_WC_SUCCESS);
        RUN(in_reset, at_offset(request(IBV_WR_RDMA_WRITE, 2, 64), 64), IBV_WC_RETRY_EXC_ERR);
        RUN(in_init, request(IBV_WR_SEND, 3, 64), IBV_WC_RETRY_EXC_ERR);
    } else {
        POST_RECEIVE(in_init, receive(3, 128, 64));
        POST_RECEIVE(ready, receive(1, 0, 64));
        EXPECT(1, IBV_WC_SUCCESS);
        CHECK(raises(IBV_EVENT_COMM_EST, ready));
    }
    meet();
    CHECK(scene.requests || (holds_peers_bytes(0, 64, 0) && is_untouched(64, 128)));
}

static bool fails_and_changes_nothing(struct ibv_qp *qp, struct ibv_qp_attr attr, int mask)
{
    struct ibv_qp_attr before = attributes_of(qp);
    int error = ibv_modify_qp(qp, &attr, mask);
    struct ibv_qp_attr after = attributes_of(qp);

    return error == EINVAL && after.qp_state == before.qp_state && qp->state == before.qp_state &&
           after.qp_access_flags == before.qp_access_flags && after.rq_psn == before.rq_psn &&
           after.dest_qp_num == before.dest_qp_num && after.path_mtu == before.path_mtu &&
           after.min_rnr_timer == before.min_rnr_timer;
}

static void modify_is_all_or_nothing(void)
{
    const int mask = IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                     IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER | IBV_QP_ACCESS_FLAGS;
    struct ibv_qp *qp = connect_up_to(new_qp((struct qp_shape){0}), IBV_QPS_RESET);
    struct ibv_qp_attr good = {.qp_state = IBV_QPS_RTR,
                               .ah_attr = adapter_route(&scene.adapter, &scene.peer),
                               .path_mtu = IBV_MTU_512,
                               .dest_qp_num = scene.peer.qpn,
                               .rq_psn = 77,
                               .min_rnr_timer = 5};
    struct ibv_qp_attr bad_value = good, bad_address = good;

    bad_value.max_dest_rd_atomic = UINT8_MAX;
    bad_address.ah_attr.is_global = 1;
    bad_address.ah_attr.grh.sgid_index = UINT8_MAX;
    CHECK(fails_and_changes_nothing(qp, good, mask)); // it skips INIT
    step_to(qp, IBV_QPS_INIT);
    CHECK(fails_and_changes_nothing(qp, good, mask & ~IBV_QP_MIN_RNR_TIMER));
    CHECK(fails_and_changes_nothing(qp, good, mask | IBV_QP_QKEY));
    CHECK(fails_and_changes_nothing(qp, bad_value, mask));
    CHECK(fails_and_changes_nothing(qp, bad_address, mask));
    CHECK_OK(ibv_modify_qp(qp, &good, mask));
    CHECK_EQUAL(attributes_of(qp).rq_psn, good.rq_psn);
}

// The PSNs move on, and the SEND and its receive are left in their queues.
static void leave_state_behind(struct ibv_qp *qp)
{
    if (scene.requests) {
        RUN(qp, request(IBV_WR_RDMA_WRITE, 1, 5000), IBV_WC_SUCCESS);
        RUN(qp, at_offset(request(IBV_WR_ATOMIC_FETCH_AND_ADD, 2, 8), 8192), IBV_WC_SUCCESS);
        POST_RECEIVE(qp, receive(3, 0, 8));
        POST(qp, request(IBV_WR_SEND, 4, 8));
    }
    meet();
    qp_force(qp, IBV_QPS_ERR);
    qp_force(qp, IBV_QPS_RESET);
    // Or a retry that is still on its way would be taken for part of the next connection.
    pause_quietly();
}

static void a_reset_qp_connects_afresh(void)
{
    struct ibv_qp *qp = connected_qp(IBV_QPT_RC);

    leave_state_behind(qp);
    connect_qp(qp);
    POST_RECEIVE(qp, receive(5, 65536, 9000));
    RUN(qp, at_offset(request(IBV_WR_RDMA_READ, 6, 64), 16384), IBV_WC_SUCCESS);
    meet();
    POST(qp, unsignaled(at_offset(request(IBV_WR_SEND, 7, 9000), 32768)));
    CHECK_EQUAL(EXPECT(5, IBV_WC_SUCCESS).byte_len, 9000);
    CHECK(holds_peers_bytes(65536, 9000, 32768));
}

const struct rule state_rules[] = {
    NAMED(sends_before_rts_are_held),
    NAMED(a_qp_answers_from_rtr_on),
    NAMED(modify_is_all_or_nothing),
    NAMED(a_reset_qp_connects_afresh),
    {0},
};
