// The states SQD and SQE, in which a QP stops sending but still receives.
#include "extended_verbs/rig.h"
#include "support/wait.h"

static void move_to(enum ibv_qp_state state, int mask)
{
    struct ibv_qp_attr attr = {.qp_state = state, .en_sqd_async_notify = 1};

    CHECK_OK(ibv_modify_qp(rig.qp, &attr, IBV_QP_STATE | mask));
}

static bool event_comes(int timeout_ms)
{
    return is_readable(rig.adapter.context->async_fd, timeout_ms);
}

static bool is_draining(void)
{
    struct ibv_qp_attr attr;

    CHECK_OK(ibv_query_qp(rig.qp, &attr, IBV_QP_STATE, &(struct ibv_qp_init_attr){0}));
    CHECK_EQUAL(attr.qp_state, IBV_QPS_SQD);
    return attr.sq_draining;
}

static void wait_until_drained(void)
{
    struct ibv_async_event event;

    CHECK(event_comes(PATIENCE_MS));
    CHECK_OK(ibv_get_async_event(rig.adapter.context, &event));
    CHECK(event.event_type == IBV_EVENT_SQ_DRAINED && event.element.qp == rig.qp);
    ibv_ack_async_event(&event);
    CHECK(!is_draining());
}

// The target sends, and the initiator receives.
static void check_still_receives(void)
{
    if (!rig.is_target)
        post_receive(scratch_sge(8));
    meet();
    if (rig.is_target)
        post_request(IBV_WR_SEND, scratch_sge(8), (struct place){0});
    CHECK_EQUAL(wait_for(IBV_WC_SUCCESS).opcode, rig.is_target ? IBV_WC_SEND : IBV_WC_RECV);
}

static void sqd_finishes_what_has_begun_and_holds_the_rest(void)
{
    struct ibv_mr *mr = register_memory(rig.memory, LONG, FULL_ACCESS);
    uint64_t pattern = fresh_pattern();

    // After this the peer has been found, so the SEND begins as it is posted.
    expect_write(place_in(mr, 0), rig.memory, 1);
    rig.memory[0] = 0;
    pattern_fill(rig.scratch, LONG, pattern, 0);

    struct place remote = targets(place_in(mr, 0));
    if (!rig.is_target) {
        post_request(IBV_WR_SEND, scratch_sge(8), remote); // it finds no receive
        move_to(IBV_QPS_SQD, IBV_QP_EN_SQD_ASYNC_NOTIFY);
        post_request(IBV_WR_RDMA_WRITE, scratch_sge(LONG), remote);
        CHECK(!event_comes(SILENCE_MS) && is_draining());
    }
    meet();
    if (rig.is_target)
        post_receive(scratch_sge(8));
    wait_for(IBV_WC_SUCCESS);
    if (!rig.is_target)
        wait_until_drained();
    check_still_receives();
    check_silence();
    CHECK_EQUAL(rig.memory[0], 0);
    meet();
    if (!rig.is_target) {
        move_to(IBV_QPS_RTS, 0);
        CHECK_EQUAL(wait_for(IBV_WC_SUCCESS).opcode, IBV_WC_RDMA_WRITE);
    }
    meet();
    CHECK(!rig.is_target || pattern_compare(rig.memory, LONG, pattern, 0) == LONG);
    CHECK_OK(ibv_dereg_mr(mr));
}

static void sqd_raises_no_event_unless_asked(void)
{
    move_to(IBV_QPS_SQD, 0);
    CHECK(!event_comes(SILENCE_MS) && !is_draining());
    move_to(IBV_QPS_RTS, 0);
    move_to(IBV_QPS_SQD, IBV_QP_EN_SQD_ASYNC_NOTIFY);
    wait_until_drained();
}

static void sqe_flushes_sends_only_and_can_be_left(void)
{
    uint64_t pattern = fresh_pattern();

    rig_use_qp(IBV_QPT_UC, rig.adapter.pd, rig.cq);
    if (!rig.is_target) {
        post_request(IBV_WR_SEND, (struct ibv_sge){.length = 8}, (struct place){0});
        post_request(IBV_WR_SEND, scratch_sge(8), (struct place){0});
        wait_for(IBV_WC_LOC_PROT_ERR);
        wait_for(IBV_WC_WR_FLUSH_ERR);
        CHECK_EQUAL(qp_state(rig.qp), IBV_QPS_SQE);
    }
    check_still_receives();
    if (!rig.is_target) {
        move_to(IBV_QPS_RTS, 0);
        pattern_fill(rig.scratch, LONG, pattern, 0);
    }
    expect_send(scratch_sge(LONG), scratch_sge(LONG), IBV_WC_SUCCESS, IBV_WC_SUCCESS);
    CHECK_EQUAL(pattern_compare(rig.scratch, LONG, pattern, 0), LONG);
}

const struct test_case state_cases[] = {
    NAMED(sqd_finishes_what_has_begun_and_holds_the_rest),
    NAMED(sqd_raises_no_event_unless_asked),
    NAMED(sqe_flushes_sends_only_and_can_be_left),
    {0},
};
