// The edges of transfers that succeed.
#include "verbs_rules/rules.h"

enum { IMMEDIATE = 0x01020304 };

static void empty_transfers_need_no_key(void)
{
    struct ibv_qp *qp = connected_qp(IBV_QPT_RC);
    struct ibv_send_wr *write = with_rkey(request(IBV_WR_RDMA_WRITE, 1, 0), BAD_KEY);
    struct ibv_send_wr *read = with_rkey(request(IBV_WR_RDMA_READ, 2, 0), BAD_KEY);

    new_mr(scene.adapter.pd, scene.buffer, 0, (uintptr_t)scene.buffer, FULL_ACCESS);
    write->wr.rdma.remote_addr = read->wr.rdma.remote_addr = 0xdead;
    RUN(qp, write, IBV_WC_SUCCESS);
    RUN(qp, read, IBV_WC_SUCCESS);
    meet();
    CHECK(is_untouched(0, BUFFER_SIZE));
}

static void an_empty_send_takes_a_receive(void)
{
    for (enum ibv_qp_type type = IBV_QPT_RC; type <= IBV_QPT_UC; type++) {
        struct ibv_qp *qp = connected_qp(type);

        if (!scene.requests) {
            POST_RECEIVE(qp, receive(1, 0, 64));
            POST_RECEIVE(qp, receive(2, 0, 0));
            POST_RECEIVE(qp, receive(3, 0, 64));
        }
        meet();
        if (scene.requests) {
            POST(qp, request(IBV_WR_SEND, 1, 0));
            POST(qp, request(IBV_WR_SEND, 2, 0));
            POST(qp, request(IBV_WR_RDMA_WRITE_WITH_IMM, 3, 0));
        }
        for (uint64_t wr_id = 1; wr_id <= 3; wr_id++)
            CHECK(EXPECT(wr_id, IBV_WC_SUCCESS).byte_len == 0 || scene.requests);
        CHECK(is_untouched(0, 64));
    }
}

static void write_with_immediate_takes_a_receive(void)
{
    enum { LENGTH = 9000, RECEIVE_AT = 16384 };
    struct ibv_qp *qp = connected_qp(IBV_QPT_RC);

    if (scene.requests) {
        struct ibv_send_wr *wr = request(IBV_WR_RDMA_WRITE_WITH_IMM, 1, LENGTH);

        wr->imm_data = htobe32(IMMEDIATE);
        POST(qp, wr);
        CHECK(stays_empty(scene.cq)); // it meets RNR
        meet();
        CHECK_EQUAL(EXPECT(1, IBV_WC_SUCCESS).opcode, IBV_WC_RDMA_WRITE);
        return;
    }
    meet();
    POST_RECEIVE(qp, receive(1, RECEIVE_AT, 16));

    struct ibv_wc wc = EXPECT(1, IBV_WC_SUCCESS);
    CHECK_EQUAL(wc.opcode, IBV_WC_RECV_RDMA_WITH_IMM);
    CHECK_EQUAL(wc.byte_len, LENGTH);
    CHECK((wc.wc_flags & IBV_WC_WITH_IMM) && be32toh(wc.imm_data) == IMMEDIATE);
    CHECK(holds_peers_bytes(0, LENGTH, 0) && is_untouched(LENGTH, BUFFER_SIZE - LENGTH));
}

static uint64_t run_atomic(struct ibv_qp *qp, enum ibv_wr_opcode opcode, uint64_t compare_add,
                           uint64_t swap)
{
    struct ibv_send_wr *wr = request(opcode, 1, 8);

    wr->wr.atomic.compare_add = compare_add;
    wr->wr.atomic.swap = swap;
    RUN(qp, wr, IBV_WC_SUCCESS);
    return *(uint64_t *)scene.buffer;
}

// A requester that starts again from the same PSN repeats its request, as if the answer were lost.
static void request_atomics(struct ibv_qp *qp)
{
    CHECK_EQUAL(run_atomic(qp, IBV_WR_ATOMIC_FETCH_AND_ADD, 1, 0), 5);
    qp_force(qp, IBV_QPS_RESET);
    qp_connect(&scene.adapter, qp, FIRST_PSN, &scene.peer, &scene.settings);
    *(uint64_t *)scene.buffer = 0;
    CHECK_EQUAL(run_atomic(qp, IBV_WR_ATOMIC_FETCH_AND_ADD, 1, 0), 5);
    CHECK_EQUAL(run_atomic(qp, IBV_WR_ATOMIC_CMP_AND_SWP, 5, 99), 6);
    CHECK_EQUAL(run_atomic(qp, IBV_WR_ATOMIC_CMP_AND_SWP, 6, UINT64_MAX - 1), 6);

    struct ibv_send_wr *misaligned = request(IBV_WR_ATOMIC_FETCH_AND_ADD, 2, 8);
    misaligned->wr.atomic.remote_addr += 12;
    misaligned->wr.atomic.compare_add = 1;
    RUN(qp, misaligned, IBV_WC_REM_INV_REQ_ERR);
}

static void atomics_are_aligned_and_run_once(void)
{
    if (!scene.requests)
        *(uint64_t *)scene.buffer = 5;

    struct ibv_qp *qp = connected_qp(IBV_QPT_RC);
    if (scene.requests)
        request_atomics(qp);
    meet();
    CHECK(scene.requests || (*(uint64_t *)scene.buffer == UINT64_MAX - 1 && is_untouched(8, 16)));
}

const struct rule transfer_rules[] = {
    NAMED(empty_transfers_need_no_key),
    NAMED(an_empty_send_takes_a_receive),
    NAMED(write_with_immediate_takes_a_receive),
    NAMED(atomics_are_aligned_and_run_once),
    {0},
};
