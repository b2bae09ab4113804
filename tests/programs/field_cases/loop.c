#include "field_cases/cases.h"
#include "support/pattern.h"

#include <sys/resource.h>

enum { DEPTH = 16 };

void loop_open(struct loop *loop, const struct adapter *adapter, void *buffer, size_t length)
{
    *loop = (struct loop){.cq = ibv_create_cq(adapter->context, 4 * DEPTH, NULL, NULL, 0),
                          .mr = ibv_reg_mr(adapter->pd, buffer, length, FULL_ACCESS)};
    CHECK_ERRNO(loop->cq && loop->mr);

    struct ibv_qp_init_attr init = {.send_cq = loop->cq,
                                    .recv_cq = loop->cq,
                                    .cap = {DEPTH, DEPTH, 1, 1, 0},
                                    .qp_type = IBV_QPT_RC,
                                    .sq_sig_all = 1};
    struct qp_settings settings = qp_default_settings(adapter);

    for (int i = 0; i < 2; i++) {
        loop->qps[i] = ibv_create_qp(adapter->pd, &init);
        CHECK_ERRNO(loop->qps[i]);
    }
    for (int i = 0; i < 2; i++) {
        struct qp_address peer = qp_address_of(adapter, loop->qps[!i], 0);

        qp_connect(adapter, loop->qps[i], 0, &peer, &settings);
    }
}

void loop_close(struct loop *loop)
{
    CHECK_OK(ibv_destroy_qp(loop->qps[0]));
    CHECK_OK(ibv_destroy_qp(loop->qps[1]));
    CHECK_OK(ibv_destroy_cq(loop->cq));
    CHECK_OK(ibv_dereg_mr(loop->mr));
}

void loop_transfer(struct loop *loop, uint32_t length, uint64_t key)
{
    uint8_t *start = loop->mr->addr, *end = start + loop->mr->length - length;
    struct ibv_sge source = {(uintptr_t)start, length, loop->mr->lkey};
    struct ibv_sge copy = {(uintptr_t)start + length, length, loop->mr->lkey};
    struct ibv_sge target = {(uintptr_t)end, length, loop->mr->lkey};
    struct ibv_send_wr read = {.sg_list = &copy,
                               .num_sge = 1,
                               .opcode = IBV_WR_RDMA_READ,
                               .wr.rdma = {target.addr, loop->mr->rkey}};
    struct ibv_send_wr send = {.sg_list = &source, .num_sge = 1, .opcode = IBV_WR_SEND}, *bad_send;
    struct ibv_recv_wr receive = {.sg_list = &target, .num_sge = 1}, *bad_receive;
    struct ibv_wc wc;

    pattern_fill(start, length, key, 0);
    send.next = &read;
    CHECK_OK(ibv_post_recv(loop->qps[1], &receive, &bad_receive));
    CHECK_OK(ibv_post_send(loop->qps[0], &send, &bad_send));
    for (int i = 0; i < 3; i++)
        CHECK(cq_wait(loop->cq, &wc, PATIENCE_MS) && wc.status == IBV_WC_SUCCESS);
    CHECK_EQUAL(pattern_compare(end, length, key, 0), length);
    CHECK_EQUAL(pattern_compare(start + length, length, key, 0), length);
}

void use_the_device_once(void)
{
    struct adapter adapter;
    struct loop loop;
    uint8_t buffer[3 * 5000];

    adapter_open(&adapter, NULL, DEFAULT_GID);
    loop_open(&loop, &adapter, buffer, sizeof buffer);
    loop_transfer(&loop, sizeof buffer / 3, 1);
    loop_close(&loop);
    adapter_close(&adapter);
}

void check_a_gibibyte(__attribute__((unused)) const char *server)
{
    const size_t size = 1 << 30;
    struct rlimit locked;
    struct adapter adapter;
    struct loop loop;

    CHECK(getrlimit(RLIMIT_MEMLOCK, &locked) == 0 && locked.rlim_cur <= 65536);
    adapter_open(&adapter, NULL, DEFAULT_GID);
    loop_open(&loop, &adapter, map_pages(size), size);
    loop_transfer(&loop, 100000, 1);
    loop_close(&loop);
    adapter_close(&adapter);
}

static void flush_receives(struct loop *loop)
{
    struct ibv_recv_wr *bad;
    struct ibv_wc wc;

    for (uint64_t wr_id = 0; wr_id < DEPTH; wr_id++)
        CHECK_OK(ibv_post_recv(loop->qps[1], &(struct ibv_recv_wr){.wr_id = wr_id}, &bad));
    qp_force(loop->qps[1], IBV_QPS_ERR);
    for (uint64_t wr_id = 0; wr_id < DEPTH; wr_id++)
        CHECK(cq_wait(loop->cq, &wc, PATIENCE_MS) && wc.status == IBV_WC_WR_FLUSH_ERR &&
              wc.wr_id == wr_id);
    CHECK_EQUAL(ibv_poll_cq(loop->cq, 1, &wc), 0);
}

void check_flush_cycles(__attribute__((unused)) const char *server)
{
    struct adapter adapter;
    struct loop loop;
    uint8_t buffer[3 * 8];

    adapter_open(&adapter, NULL, DEFAULT_GID);
    for (uint64_t cycle = 0; cycle < 2000; cycle++) {
        loop_open(&loop, &adapter, buffer, sizeof buffer);
        loop_transfer(&loop, sizeof buffer / 3, cycle);
        flush_receives(&loop);
        loop_close(&loop);
    }
    adapter_close(&adapter);
}
