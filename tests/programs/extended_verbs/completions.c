// Extended CQs.
#include "extended_verbs/rig.h"

#include "support/clock.h"

#include <sched.h>

static struct ibv_cq_ex *begin(struct ibv_cq_init_attr_ex init)
{
    struct ibv_cq_ex *cq = ibv_create_cq_ex(rig.adapter.context, &init);

    CHECK_ERRNO(cq);
    rig_use_qp(IBV_QPT_RC, rig.adapter.pd, ibv_cq_ex_to_cq(cq));
    return cq;
}

static void end(struct ibv_cq_ex *cq)
{
    rig_use_qp(IBV_QPT_RC, rig.adapter.pd, rig.cq);
    CHECK_OK(ibv_destroy_cq(ibv_cq_ex_to_cq(cq)));
}

// Leaves the CQ at its next completion, having started to poll it if this is the first.
static void advance(struct ibv_cq_ex *cq, bool is_first)
{
    uint64_t deadline = now_us() + PATIENCE_MS * 1000ULL;
    int error;

    while ((error =
                is_first ? ibv_start_poll(cq, &(struct ibv_poll_cq_attr){0}) : ibv_next_poll(cq))) {
        CHECK(error == ENOENT && now_us() < deadline);
        sched_yield();
    }
    CHECK_EQUAL(cq->status, IBV_WC_SUCCESS);
}

static void send_messages(unsigned count)
{
    for (unsigned i = 0; rig.is_target && i < count; i++)
        post_receive(scratch_sge(LONG));
    meet();
    for (unsigned i = 0; !rig.is_target && i < count; i++) {
        struct ibv_sge sge = scratch_sge(100 + i);

        post((struct ibv_send_wr){.wr_id = i,
                                  .sg_list = &sge,
                                  .num_sge = 1,
                                  .opcode = IBV_WR_SEND_WITH_IMM,
                                  .imm_data = 500 + i});
    }
}

static void check_fields(struct ibv_cq_ex *cq, unsigned index)
{
    CHECK_EQUAL(ibv_wc_read_qp_num(cq), rig.qp->qp_num);
    CHECK_EQUAL(ibv_wc_read_opcode(cq), rig.is_target ? IBV_WC_RECV : IBV_WC_SEND);
    if (rig.is_target) {
        CHECK_EQUAL(ibv_wc_read_byte_len(cq), 100 + index);
        CHECK_EQUAL(ibv_wc_read_wc_flags(cq), IBV_WC_WITH_IMM);
        CHECK_EQUAL(ibv_wc_read_imm_data(cq), 500 + index);
    } else {
        CHECK_EQUAL(cq->wr_id, index);
    }
}

static void both_ways_of_polling_share_one_queue(void)
{
    struct ibv_cq_ex *cq =
        begin((struct ibv_cq_init_attr_ex){.cqe = QUEUE_DEPTH, .wc_flags = IBV_WC_STANDARD_FLAGS});

    CHECK_EQUAL(ibv_start_poll(cq, &(struct ibv_poll_cq_attr){1}), EINVAL);
    CHECK_EQUAL(ibv_start_poll(cq, &(struct ibv_poll_cq_attr){0}), ENOENT);
    ibv_end_poll(cq); // needless, but harmless
    // The second round fits only if polling has freed the send queue's slots.
    for (int round = 0; round < 2; round++) {
        send_messages(QUEUE_DEPTH);
        CHECK_EQUAL(wait_for(IBV_WC_SUCCESS).byte_len, 100);
        for (unsigned i = 1; i < QUEUE_DEPTH; i++) {
            advance(cq, i == 1);
            check_fields(cq, i);
        }
        CHECK_EQUAL(ibv_next_poll(cq), ENOENT);
        ibv_end_poll(cq);
    }
    end(cq);
}

struct moment {
    uint64_t ticks, wall, monotonic_us;
};

static struct moment now(void)
{
    struct ibv_values_ex values = {.comp_mask = IBV_VALUES_MASK_RAW_CLOCK};
    struct timespec wall;

    CHECK_OK(ibv_query_rt_values_ex(rig.adapter.context, &values));
    clock_gettime(CLOCK_REALTIME, &wall);
    return (struct moment){(uint64_t)values.raw_clock.tv_nsec,
                           (uint64_t)wall.tv_sec * 1000000000 + (uint64_t)wall.tv_nsec, now_us()};
}

static void timestamps_tell_when_it_completed_not_when_it_was_polled(void)
{
    struct ibv_cq_ex *cq = begin(
        (struct ibv_cq_init_attr_ex){.cqe = QUEUE_DEPTH,
                                     .wc_flags = IBV_WC_EX_WITH_COMPLETION_TIMESTAMP |
                                                 IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK});
    struct moment before = now();

    send_messages(8);
    for (int i = 0; !rig.is_target && i < 8; i++)
        wait_for(IBV_WC_SUCCESS);
    meet(); // an acknowledged SEND has completed its receive

    struct moment after = now();
    for (int i = 0; rig.is_target && i < 8; i++) {
        advance(cq, i == 0);

        struct moment stamp = {ibv_wc_read_completion_ts(cq),
                               ibv_wc_read_completion_wallclock_ns(cq), 0};
        CHECK(before.ticks <= stamp.ticks && stamp.ticks <= after.ticks);
        CHECK(before.wall <= stamp.wall && stamp.wall <= after.wall);
        before = stamp;
    }
    if (rig.is_target)
        ibv_end_poll(cq);
    end(cq);
}

static void the_clock_runs_at_its_stated_rate(void)
{
    struct ibv_device_attr_ex attr;
    uint64_t outer_start = now_us();
    struct moment start = now();

    check_silence();

    uint64_t inner_end = now_us();
    struct moment finish = now();

    CHECK_OK(ibv_query_device_ex(rig.adapter.context, NULL, &attr));

    uint64_t measured_us = (finish.ticks - start.ticks) * 1000 / attr.hca_core_clock;
    CHECK(inner_end - start.monotonic_us <= measured_us + 2);
    CHECK(measured_us <= finish.monotonic_us - outer_start + 2);
}

static void a_cq_that_ignores_overrun_keeps_the_newest(void)
{
    struct ibv_cq_ex *cq =
        begin((struct ibv_cq_init_attr_ex){.cqe = 3,
                                           .comp_mask = IBV_CQ_INIT_ATTR_MASK_FLAGS,
                                           .flags = IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN});

    CHECK_EQUAL(cq->cqe, 3);
    for (int i = 0; rig.is_target && i < 10; i++)
        post_receive(scratch_sge(LONG));
    meet();
    for (uint32_t length = 0; !rig.is_target && length < 10; length++) {
        post_request(IBV_WR_SEND, scratch_sge(length), (struct place){0});
        wait_for(IBV_WC_SUCCESS);
    }
    meet();
    for (uint32_t length = 7; rig.is_target && length < 10; length++)
        CHECK_EQUAL(wait_for(IBV_WC_SUCCESS).byte_len, length);
    expect_send(scratch_sge(77), scratch_sge(LONG), IBV_WC_SUCCESS, IBV_WC_SUCCESS);
    end(cq);
}

static void a_cq_is_refused_what_it_cannot_tell(void)
{
    struct ibv_cq_init_attr_ex init = {.cqe = 1, .wc_flags = IBV_WC_EX_WITH_TM_INFO};

    CHECK_REFUSED(ibv_create_cq_ex(rig.adapter.context, &init), EOPNOTSUPP);
    init = (struct ibv_cq_init_attr_ex){.cqe = 1, .comp_mask = IBV_CQ_INIT_ATTR_MASK_PD};
    CHECK_REFUSED(ibv_create_cq_ex(rig.adapter.context, &init), EINVAL);
    init = (struct ibv_cq_init_attr_ex){.cqe = UINT32_MAX};
    CHECK_REFUSED(ibv_create_cq_ex(rig.adapter.context, &init), EINVAL);
}

const struct test_case completion_cases[] = {
    NAMED(both_ways_of_polling_share_one_queue),
    NAMED(timestamps_tell_when_it_completed_not_when_it_was_polled),
    NAMED(the_clock_runs_at_its_stated_rate),
    NAMED(a_cq_that_ignores_overrun_keeps_the_newest),
    NAMED(a_cq_is_refused_what_it_cannot_tell),
    {0},
};
