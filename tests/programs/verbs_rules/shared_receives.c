// Shared receive queues.
#include "verbs_rules/rules.h"

static struct ibv_wc send_one(struct ibv_qp *qp, uint64_t wr_id)
{
    meet();
    if (scene.requests)
        POST(qp, request(IBV_WR_SEND, wr_id, 8));
    return EXPECT(wr_id, IBV_WC_SUCCESS);
}

static void a_failed_qp_leaves_shared_receives(void)
{
    struct ibv_srq *srq = new_srq(scene.adapter.pd);
    struct ibv_qp *failing = connect_qp(new_qp((struct qp_shape){.srq = srq}));
    struct ibv_qp *surviving = connect_qp(new_qp((struct qp_shape){.srq = srq}));

    CHECK_EQUAL(try_receive(failing, receive(0, 0, 8)), EINVAL);
    POST_SHARED(srq, receive(1, 0, 8));
    POST_SHARED(srq, receive(2, 8, 8));
    CHECK_EQUAL(send_one(failing, 1).qp_num, failing->qp_num);
    meet();
    qp_force(failing, IBV_QPS_ERR);
    CHECK(raises(IBV_EVENT_QP_LAST_WQE_REACHED, failing));
    CHECK_EQUAL(send_one(surviving, 2).qp_num, surviving->qp_num);
}

static uint32_t limit_of(struct ibv_srq *srq)
{
    struct ibv_srq_attr attr;

    CHECK_OK(ibv_query_srq(srq, &attr));
    return attr.srq_limit;
}

static void arm(struct ibv_srq *srq, uint32_t limit)
{
    CHECK_OK(ibv_modify_srq(srq, &(struct ibv_srq_attr){.srq_limit = limit}, IBV_SRQ_LIMIT));
}

static void the_limit_fires_once_below_it(void)
{
    struct ibv_srq *srq = new_srq(scene.adapter.pd);
    struct ibv_qp *qp = connect_qp(new_qp((struct qp_shape){.srq = srq}));

    for (uint64_t wr_id = 1; wr_id <= 5; wr_id++)
        POST_SHARED(srq, receive(wr_id, 0, 8));
    arm(srq, 4);
    send_one(qp, 1);
    CHECK(raises_nothing() && limit_of(srq) == 4);
    send_one(qp, 2);
    CHECK(scene.requests || (raises(IBV_EVENT_SRQ_LIMIT_REACHED, srq) && limit_of(srq) == 0));
    send_one(qp, 3);
    CHECK(raises_nothing());
    arm(srq, 2);
    send_one(qp, 4);
    CHECK(scene.requests || raises(IBV_EVENT_SRQ_LIMIT_REACHED, srq));
}

const struct rule shared_receive_rules[] = {
    NAMED(a_failed_qp_leaves_shared_receives),
    NAMED(the_limit_fires_once_below_it),
    {0},
};
