// Which end reports which error.
#include "support/clock.h"
#include "support/pattern.h"
#include "verbs_rules/rules.h"

#include <stdlib.h>

enum { FOREVER = 7, RNR_TIMER = 20, RNR_TIMER_US = 10240 };

static void only_rnr_retry_can_be_forever(void)
{
    struct ibv_qp *patient = connected_qp(IBV_QPT_RC);

    scene.settings.rnr_retry = 3;

    struct ibv_qp *limited = connected_qp(IBV_QPT_RC);
    CHECK_OK(ibv_modify_qp(limited, &(struct ibv_qp_attr){.min_rnr_timer = RNR_TIMER},
                           IBV_QP_MIN_RNR_TIMER));
    scene.settings.timeout = 8;
    scene.settings.retry_count = FOREVER;

    struct ibv_qp *unanswered =
        connect_up_to(new_qp((struct qp_shape){0}), scene.requests ? IBV_QPS_RTS : IBV_QPS_INIT);
    if (scene.requests) {
        // Timers follow a live fabric's clock, which can make up a few milliseconds on this one.
        uint64_t slack_us = getenv("UHCA_FABRIC") ? RNR_TIMER_US / 2 : 0;
        uint64_t began = now_us();

        POST(patient, request(IBV_WR_SEND, 1, 64));
        RUN(limited, request(IBV_WR_SEND, 2, 64), IBV_WC_RNR_RETRY_EXC_ERR);
        CHECK(now_us() - began >= 3ULL * RNR_TIMER_US - slack_us); // no retry is early
        RUN(unanswered, request(IBV_WR_SEND, 3, 64), IBV_WC_RETRY_EXC_ERR);
    }
    meet();
    if (!scene.requests)
        POST_RECEIVE(patient, receive(1, 0, 64));
    EXPECT(1, IBV_WC_SUCCESS);
}

static void a_short_receive_fails_both_ends(void)
{
    static const uint32_t lengths[] = {64, 9000}; // in the only packet, and in the last

    for (size_t i = 0; i < COUNT_OF(lengths); i++) {
        struct ibv_qp *qp = connected_qp(IBV_QPT_RC);

        if (scene.requests) {
            RUN(qp, request(IBV_WR_SEND, 1, lengths[i] + 1), IBV_WC_REM_INV_REQ_ERR);
        } else {
            POST_RECEIVE(qp, receive(1, 0, lengths[i]));
            EXPECT(1, IBV_WC_LOC_LEN_ERR);
            CHECK(is_untouched(lengths[i], 64));
        }
        CHECK_EQUAL(qp_state(qp), IBV_QPS_ERR);
    }
}

static void a_bad_receive_key_shows_on_arrival(void)
{
    struct ibv_qp *qp = connected_qp(IBV_QPT_RC);

    if (!scene.requests) {
        struct ibv_recv_wr *wr = receive(1, 0, 64);

        wr->sg_list->lkey = BAD_KEY;
        POST_RECEIVE(qp, wr);
        CHECK(stays_empty(scene.cq));
    }
    meet();
    if (scene.requests)
        RUN(qp, request(IBV_WR_SEND, 1, 64), IBV_WC_REM_OP_ERR);
    else
        EXPECT(1, IBV_WC_LOC_PROT_ERR);
    CHECK(is_untouched(0, 64));
}

static void check_bad_lkey(enum ibv_wr_opcode opcode, uint32_t rkey, enum ibv_wc_status status,
                           enum ibv_qp_state responder_state)
{
    struct ibv_qp *qp = connected_qp(IBV_QPT_RC);

    if (scene.requests)
        RUN(qp, with_rkey(with_lkey(request(opcode, 1, 64), BAD_KEY), rkey), status);
    meet();
    CHECK_EQUAL(qp_state(qp), scene.requests ? IBV_QPS_ERR : responder_state);
    CHECK(is_untouched(0, 64));
}

static void the_key_that_is_used_first_fails_first(void)
{
    check_bad_lkey(IBV_WR_RDMA_WRITE, BAD_KEY, IBV_WC_LOC_PROT_ERR, IBV_QPS_RTS);
    check_bad_lkey(IBV_WR_RDMA_READ, BAD_KEY, IBV_WC_REM_ACCESS_ERR, IBV_QPS_ERR);
    check_bad_lkey(IBV_WR_RDMA_READ, scene.remote.rkey, IBV_WC_LOC_PROT_ERR, IBV_QPS_RTS);
}

static void check_violation(enum ibv_wr_opcode opcode, uint32_t length, size_t region, int access)
{
    struct ibv_qp *qp = connected_qp(IBV_QPT_RC);
    struct ibv_mr *mr =
        new_mr(scene.adapter.pd, scene.buffer, region, (uintptr_t)scene.buffer, access);
    uint32_t rkey = (uint32_t)from_responder(mr->rkey);

    if (scene.requests)
        RUN(qp, with_rkey(request(opcode, 1, length), rkey), IBV_WC_REM_ACCESS_ERR);
    else
        CHECK(raises(IBV_EVENT_QP_ACCESS_ERR, qp));
    CHECK_EQUAL(qp_state(qp), IBV_QPS_ERR);

    // A READ may be asked for in pieces, and those that lie within the region then arrive.
    if (scene.requests && opcode == IBV_WR_RDMA_READ && length > region)
        pattern_fill(scene.buffer, region, scene.requests, 0);
    CHECK(is_untouched(0, BUFFER_SIZE));
}

static void a_violation_changes_nothing_and_raises_an_event(void)
{
    check_violation(IBV_WR_RDMA_WRITE, 20001, 20000, FULL_ACCESS);
    check_violation(IBV_WR_RDMA_READ, 20001, 20000, FULL_ACCESS);
    check_violation(IBV_WR_ATOMIC_FETCH_AND_ADD, 8, 7, FULL_ACCESS);
    check_violation(IBV_WR_RDMA_WRITE, 8, 64, FULL_ACCESS & ~IBV_ACCESS_REMOTE_WRITE);
    check_violation(IBV_WR_RDMA_READ, 8, 64, FULL_ACCESS & ~IBV_ACCESS_REMOTE_READ);
    check_violation(IBV_WR_ATOMIC_CMP_AND_SWP, 8, 64, FULL_ACCESS & ~IBV_ACCESS_REMOTE_ATOMIC);
}

const struct rule error_rules[] = {
    NAMED(only_rnr_retry_can_be_forever),
    NAMED(a_short_receive_fails_both_ends),
    NAMED(a_bad_receive_key_shows_on_arrival),
    NAMED(the_key_that_is_used_first_fails_first),
    NAMED(a_violation_changes_nothing_and_raises_an_event),
    {0},
};
