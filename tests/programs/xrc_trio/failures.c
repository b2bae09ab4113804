// Requests that must wait or fail, and processes that stop or die.
#include "support/clock.h"
#include "xrc_trio/trio.h"

#include <fcntl.h>
#include <sched.h>
#include <unistd.h>

enum { LENGTH = 9000, FIRST = 0, SECOND = 16384, THIRD = 32768 };

static void write_to(struct ibv_qp *qp, enum role to, uint32_t offset)
{
    post(qp, IBV_WR_RDMA_WRITE, trio.targets[to], offset, LENGTH);
}

static void check_quiet(void)
{
    struct ibv_wc wc;

    CHECK(!cq_wait(trio.cq, &wc, QUIET_MS));
}

// A WRITE to one process stays behind a SEND for which the other has no receive.
static void check_write_waits(struct ibv_qp *qp, enum role slow, enum role other, uint32_t base)
{
    if (i_am(SENDER)) {
        post(qp, IBV_WR_SEND, trio.targets[slow], base, LENGTH);
        write_to(qp, other, base + SECOND);
        check_quiet();
    }
    meet();
    CHECK(holds_bytes_of(trio.role, base + SECOND, LENGTH));
    meet();
    if (i_am(slow))
        post_receive(base, LENGTH);
    if (!i_am(other))
        expect(base, IBV_WC_SUCCESS);
    if (i_am(SENDER))
        expect(base + SECOND, IBV_WC_SUCCESS);
    meet();
    CHECK(holds_bytes_of(SENDER, i_am(slow) ? base : base + SECOND, LENGTH));
}

void check_order(void)
{
    struct ibv_qp *qp = connected_qps();

    check_write_waits(qp, TENANT, KEEPER, FIRST);
    check_write_waits(qp, KEEPER, TENANT, THIRD);
    destroy_qps(qp);
}

// The request changes nothing, nor does one behind it, and both holders of the QP hear of it.
static void check_refusal(enum ibv_wr_opcode opcode, struct target to, enum ibv_wc_status status,
                          enum ibv_event_type event)
{
    struct ibv_qp *qp = connected_qps();

    if (i_am(SENDER)) {
        post(qp, opcode, to, FIRST, LENGTH);
        write_to(qp, KEEPER, SECOND);
        write_to(qp, TENANT, THIRD);
        expect(FIRST, status);
        expect(SECOND, IBV_WC_WR_FLUSH_ERR);
        expect(THIRD, IBV_WC_WR_FLUSH_ERR);
    } else {
        CHECK_EQUAL(next_event(qp), event);
    }
    CHECK_EQUAL(qp_state(qp), IBV_QPS_ERR);
    destroy_qps(qp);
    CHECK(holds_bytes_of(trio.role, 0, THIRD + LENGTH));
}

static void check_refusals(enum role role)
{
    struct ibv_xrcd *other_domain = open_domain(NULL, O_CREAT);
    struct ibv_pd *other_pd = ibv_alloc_pd(trio.adapter.context);

    CHECK_ERRNO(other_domain && other_pd);

    struct ibv_srq *other_srq = create_srq(other_domain);
    struct ibv_mr *other_mr = ibv_reg_mr(other_pd, trio.buffer, BUFFER_SIZE, FULL_ACCESS);
    struct target wrong_srq = trio.targets[role], wrong_key = wrong_srq;

    CHECK_ERRNO(other_mr);
    CHECK_OK(ibv_get_srq_num(other_srq, &wrong_srq.srq));
    wrong_key.rkey = other_mr->rkey;
    share(role, &wrong_srq, sizeof wrong_srq);
    share(role, &wrong_key, sizeof wrong_key);
    check_refusal(IBV_WR_RDMA_WRITE, wrong_key, IBV_WC_REM_ACCESS_ERR, IBV_EVENT_QP_ACCESS_ERR);
    check_refusal(IBV_WR_RDMA_READ, wrong_key, IBV_WC_REM_ACCESS_ERR, IBV_EVENT_QP_ACCESS_ERR);
    check_refusal(IBV_WR_RDMA_WRITE, wrong_srq, IBV_WC_REM_INV_REQ_ERR, IBV_EVENT_QP_REQ_ERR);
    CHECK_OK(ibv_destroy_srq(other_srq));
    check_refusal(IBV_WR_SEND, wrong_srq, IBV_WC_REM_INV_REQ_ERR, IBV_EVENT_QP_REQ_ERR);
    CHECK_OK(ibv_dereg_mr(other_mr));
    CHECK_OK(ibv_dealloc_pd(other_pd));
    CHECK_OK(ibv_close_xrcd(other_domain));
}

// Its second SGE has no key, so only its first packet is sent.
static void send_half_a_message(struct ibv_qp *qp, enum role to, uint32_t mtu)
{
    struct ibv_sge sges[] = {{(uintptr_t)trio.buffer, mtu, trio.mr->lkey}, {0, 8, 0}};
    struct ibv_send_wr *bad, wr = {.sg_list = sges,
                                   .num_sge = 2,
                                   .opcode = IBV_WR_SEND,
                                   .qp_type.xrc.remote_srqn = trio.targets[to].srq};

    CHECK_OK(ibv_post_send(qp, &wr, &bad));
}

static void check_flush_in_mid_message(enum role role)
{
    uint32_t mtu = 128U << trio.settings.mtu;

    trio.settings.retry_count = 0;
    trio.settings.timeout = 0;

    struct ibv_qp *qp = connected_qps();
    if (i_am(role))
        post_receive(FIRST, LENGTH);
    meet();
    if (i_am(SENDER))
        send_half_a_message(qp, role, mtu);
    for (uint64_t began = now_us(); i_am(role) && !holds_bytes_of(SENDER, 0, mtu); sched_yield())
        CHECK(now_us() - began < PATIENCE_MS * 1000ULL);
    meet();
    if (i_am(KEEPER))
        qp_force(qp, IBV_QPS_ERR);
    if (i_am(role))
        CHECK_EQUAL(expect(FIRST, IBV_WC_WR_FLUSH_ERR).qp_num, qp->qp_num);
    destroy_qps(qp);
}

void check_errors(void)
{
    struct target nowhere = trio.targets[TENANT];

    nowhere.srq = 0xffffff;
    check_refusal(IBV_WR_RDMA_READ, nowhere, IBV_WC_REM_INV_REQ_ERR, IBV_EVENT_QP_REQ_ERR);
    check_refusals(KEEPER);
    check_refusals(TENANT);
    check_flush_in_mid_message(KEEPER);
    check_flush_in_mid_message(TENANT);
}

// On one host, the sender waits far longer than its timeout allows.
void check_stopped_tenant(void)
{
    trio.settings.timeout = 1;
    trio.settings.retry_count = 1;

    struct ibv_qp *qp = connected_qps();
    stop_child();
    if (i_am(SENDER)) {
        post(qp, IBV_WR_RDMA_WRITE, trio.targets[TENANT], SECOND, BUFFER_SIZE / 2);
        write_to(qp, KEEPER, FIRST);
        for (int i = 0; i < 5; i++)
            check_quiet();
    }
    resume_child();
    if (i_am(SENDER)) {
        expect(SECOND, IBV_WC_SUCCESS);
        expect(FIRST, IBV_WC_SUCCESS);
    }
    destroy_qps(qp);
    CHECK(i_am(KEEPER) ? holds_bytes_of(SENDER, FIRST, LENGTH)
                       : holds_bytes_of(SENDER, SECOND, BUFFER_SIZE / 2));
}

// A request for the keeper completes only once the tenant has nothing more to do.
void check_dead_tenant(void)
{
    struct ibv_qp *qp = connected_qps();

    if (i_am(SENDER)) {
        write_to(qp, TENANT, FIRST);
        write_to(qp, KEEPER, SECOND);
        expect(FIRST, IBV_WC_SUCCESS);
        expect(SECOND, IBV_WC_SUCCESS);
    }
    kill_child();
    if (i_am(SENDER)) {
        write_to(qp, KEEPER, THIRD);
        expect(THIRD, IBV_WC_SUCCESS);
        write_to(qp, TENANT, FIRST);
        expect(FIRST, IBV_WC_REM_INV_REQ_ERR);
    } else {
        CHECK_EQUAL(next_event(qp), IBV_EVENT_QP_REQ_ERR);
        CHECK(holds_bytes_of(SENDER, THIRD, LENGTH));
    }

    // The dead tenant's handle does not keep the QP in existence.
    uint32_t number = qp->qp_num;
    destroy_qps(qp);
    for (uint64_t began = now_us(); i_am(KEEPER) && (qp = open_qp(trio.domain, number));) {
        CHECK_OK(ibv_destroy_qp(qp));
        CHECK(now_us() - began < PATIENCE_MS * 1000ULL);
        usleep(1000);
    }
}

// Both ends fail, whether or not the keeper had passed the request on by then.
void check_tenant_dying_at_work(void)
{
    struct ibv_wc wc;

    trio.settings.retry_count = 1;

    struct ibv_qp *qp = connected_qps();
    stop_child();
    if (i_am(SENDER)) {
        write_to(qp, TENANT, FIRST);
        write_to(qp, KEEPER, SECOND);
        usleep(QUIET_MS * 1000);
    }
    kill_child();
    if (i_am(SENDER)) {
        CHECK(cq_wait(trio.cq, &wc, PATIENCE_MS) && wc.wr_id == FIRST);
        CHECK(wc.status == IBV_WC_RETRY_EXC_ERR || wc.status == IBV_WC_REM_INV_REQ_ERR);
        expect(SECOND, IBV_WC_WR_FLUSH_ERR);
    } else {
        enum ibv_event_type event = next_event(qp);

        CHECK(event == IBV_EVENT_QP_FATAL || event == IBV_EVENT_QP_REQ_ERR);
    }
    CHECK_EQUAL(qp_state(qp), IBV_QPS_ERR);
    destroy_qps(qp);
    CHECK(holds_bytes_of(trio.role, SECOND, LENGTH));
}

// The QP ends with the keeper, in mid-transfer. The tenant's SRQ goes on to serve another.
void check_dead_keeper(void)
{
    trio.settings.retry_count = 1;

    struct ibv_qp *qp = connected_qps();
    if (i_am(SENDER))
        post(qp, IBV_WR_SEND, trio.targets[TENANT], FIRST, LENGTH); // it meets RNR over and over
    kill_child();
    if (i_am(SENDER)) {
        expect(FIRST, IBV_WC_RETRY_EXC_ERR);
    } else {
        CHECK_EQUAL(next_event(qp), IBV_EVENT_QP_FATAL);
        CHECK(ibv_modify_qp(qp, &(struct ibv_qp_attr){0}, IBV_QP_STATE) != 0);
        CHECK(!open_qp(trio.domain, qp->qp_num));
    }
    CHECK_EQUAL(qp_state(qp), IBV_QPS_ERR);
    destroy_qps(qp);

    trio.settings.retry_count = 7;
    qp = create_qps(TENANT);
    connect_qps(qp, TENANT);
    if (i_am(SENDER))
        post(qp, IBV_WR_SEND, trio.targets[TENANT], SECOND, LENGTH);
    else
        post_receive(SECOND, LENGTH);
    expect(SECOND, IBV_WC_SUCCESS);
    CHECK(holds_bytes_of(SENDER, SECOND, LENGTH));
    destroy_qps(qp);
}
