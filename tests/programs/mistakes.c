// Makes one common mistake, and checks that the result is the standard one. The test reads what the
// device says about it.
//
// Usage: mistakes NAME [ADDRESS QPN PSN]
#include "support/adapter.h"
#include "support/check.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>

enum { DEPTH = 16, SIZE = 4096, WR_ID = 77, PSN = 500, PATIENCE_MS = 30000 };

static struct adapter adapter;
static struct qp_settings settings;
static struct ibv_cq *cq;
static struct ibv_mr *mr;
static struct ibv_qp *qp, *peer;
static char **arguments;

static struct ibv_qp_init_attr usual_qp(void)
{
    return (struct ibv_qp_init_attr){
        .send_cq = cq, .recv_cq = cq, .cap = {DEPTH, DEPTH, 1, 1, 0}, .qp_type = IBV_QPT_RC};
}

static struct ibv_qp *make_qp(void)
{
    struct ibv_qp_init_attr init = usual_qp();
    struct ibv_qp *made = ibv_create_qp(adapter.pd, &init);

    CHECK_ERRNO(made);
    return made;
}

static void connect_to(struct ibv_qp *from, const struct ibv_qp *to)
{
    struct qp_address address = qp_address_of(&adapter, to, PSN);

    qp_connect(&adapter, from, PSN, &address, &settings);
}

static void make_pair(void)
{
    qp = make_qp();
    peer = make_qp();
    connect_to(qp, peer);
    connect_to(peer, qp);
}

static int post(enum ibv_wr_opcode opcode, unsigned flags, int sges, uint32_t length, uint32_t rkey)
{
    struct ibv_sge sge = {(uintptr_t)mr->addr, length, mr->lkey};
    struct ibv_sge list[] = {sge, sge};
    struct ibv_send_wr *bad = NULL;
    struct ibv_send_wr wr = {.wr_id = WR_ID,
                             .sg_list = list,
                             .num_sge = sges,
                             .opcode = opcode,
                             .send_flags = flags,
                             .wr.rdma = {(uintptr_t)mr->addr, rkey}};
    int error = ibv_post_send(qp, &wr, &bad);

    CHECK(bad == (error ? &wr : NULL));
    return error;
}

static void expect(enum ibv_wc_status status)
{
    struct ibv_wc wc;

    do
        CHECK(cq_wait(cq, &wc, PATIENCE_MS));
    while (wc.qp_num != qp->qp_num);
    CHECK_EQUAL(wc.status, status);
}

static void write_in_vain(void)
{
    CHECK_OK(post(IBV_WR_RDMA_WRITE, IBV_SEND_SIGNALED, 1, 8, mr->rkey));
    expect(IBV_WC_RETRY_EXC_ERR);
}

static void write_to(const struct qp_address *address, uint32_t psn)
{
    qp_connect(&adapter, qp, psn, address, &settings);
    write_in_vain();
}

static void refuse_rtr(struct ibv_ah_attr ah)
{
    struct ibv_qp_attr attr = {
        .qp_state = IBV_QPS_INIT, .port_num = 1, .path_mtu = IBV_MTU_1024, .ah_attr = ah};

    qp = make_qp();
    CHECK_OK(ibv_modify_qp(qp, &attr,
                           IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
    attr.qp_state = IBV_QPS_RTR;
    CHECK_EQUAL(ibv_modify_qp(qp, &attr,
                              IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
                                  IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER),
                EINVAL);
    CHECK_EQUAL(qp_state(qp), IBV_QPS_INIT);
}

static void no_grh(void)
{
    refuse_rtr((struct ibv_ah_attr){.port_num = 1, .dlid = 1});
}

static void mixed_families(void)
{
    refuse_rtr((struct ibv_ah_attr){
        .port_num = 1, .is_global = 1, .grh = {.dgid = adapter.gid, .sgid_index = 0}});
}

static void bad_fields(void)
{
    struct ibv_qp_init_attr init = usual_qp();
    struct ibv_qp_attr attr = {.qp_state = IBV_QPS_INIT, .port_num = 3};
    int mask = IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT;

    init.cap.max_send_sge = 999;
    CHECK_REFUSED(ibv_create_qp(adapter.pd, &init), EINVAL);
    CHECK_REFUSED(ibv_create_cq(adapter.context, 1 << 30, NULL, NULL, 0), EINVAL);
    CHECK_REFUSED(ibv_reg_mr(adapter.pd, mr->addr, SIZE, IBV_ACCESS_REMOTE_WRITE), EINVAL);
    qp = make_qp();
    CHECK_EQUAL(ibv_modify_qp(qp, &attr, mask), EINVAL);
    CHECK_EQUAL(ibv_modify_qp(qp, &attr, mask | IBV_QP_ACCESS_FLAGS), EINVAL);
}

static void bad_posts(void)
{
    make_pair();
    CHECK(post(IBV_WR_RDMA_WRITE, IBV_SEND_INLINE, 1, SIZE, mr->rkey));
    CHECK(post(IBV_WR_RDMA_WRITE, 0, 2, 8, mr->rkey));
    for (int i = 0; i < DEPTH; i++)
        CHECK_OK(post(IBV_WR_RDMA_WRITE, 0, 1, 8, mr->rkey));
    CHECK_EQUAL(post(IBV_WR_RDMA_WRITE, 0, 1, 8, mr->rkey), ENOMEM);
}

static void flood(void)
{
    make_pair();
    for (uint32_t i = 0; i < 1000; i++)
        CHECK(post(IBV_WR_RDMA_WRITE, IBV_SEND_INLINE, 1, SIZE - i, mr->rkey));
}

static void too_much_inline(void)
{
    struct ibv_qp_init_attr init = usual_qp();

    init.cap.max_inline_data = 5000;
    CHECK_REFUSED(ibv_create_qp(adapter.pd, &init), EINVAL);
}

static void probe_inline(void)
{
    struct ibv_qp_init_attr init = usual_qp();

    for (init.cap.max_inline_data = 1 << 20; !ibv_create_qp(adapter.pd, &init);)
        init.cap.max_inline_data /= 2;
}

static void no_process(void)
{
    qp = make_qp();

    struct qp_address address = qp_address_of(&adapter, qp, PSN);
    address.qpn = qp->qp_num >> 16 == 1 ? 0x20000 : 0x10000;
    write_to(&address, PSN);
}

static void no_qp(void)
{
    qp = make_qp();

    struct qp_address address = qp_address_of(&adapter, qp, PSN);
    address.qpn += 1000;
    write_to(&address, PSN);
}

static void wrong_lid(void)
{
    qp = make_qp();

    struct qp_address address = qp_address_of(&adapter, qp, PSN);
    address.lid = 9;
    write_to(&address, PSN);
}

static void peer_not_ready(void)
{
    qp = make_qp();
    connect_to(qp, make_qp());
    write_in_vain();
}

static void peer_taken(void)
{
    make_pair();
    qp = make_qp();
    connect_to(qp, peer);
    write_in_vain();
}

static void wrong_psn(void)
{
    qp = make_qp();
    peer = make_qp();
    connect_to(peer, qp);

    struct qp_address address = qp_address_of(&adapter, peer, PSN);
    write_to(&address, PSN + 100);
}

static void wrong_rkey(void)
{
    make_pair();
    CHECK_OK(post(IBV_WR_RDMA_WRITE, IBV_SEND_SIGNALED, 1, 8, mr->rkey + 1));
    expect(IBV_WC_REM_ACCESS_ERR);
}

static void outside_region(void)
{
    make_pair();
    CHECK_OK(post(IBV_WR_SEND, IBV_SEND_SIGNALED, 1, SIZE + 1, 0));
    expect(IBV_WC_LOC_PROT_ERR);
}

static void no_receive(void)
{
    settings.rnr_retry = 2;
    make_pair();
    CHECK_OK(post(IBV_WR_SEND, IBV_SEND_SIGNALED, 1, 8, 0));
    expect(IBV_WC_RNR_RETRY_EXC_ERR);
}

static void short_receive(void)
{
    struct ibv_sge sge = {(uintptr_t)mr->addr, 10, mr->lkey};
    struct ibv_recv_wr wr = {.wr_id = 5, .sg_list = &sge, .num_sge = 1}, *bad;

    make_pair();
    CHECK_OK(ibv_post_recv(peer, &wr, &bad));
    CHECK_OK(post(IBV_WR_SEND, IBV_SEND_SIGNALED, 1, 100, 0));
    expect(IBV_WC_REM_INV_REQ_ERR);
}

// Prints its QP number, and waits for a line so that the peer can connect.
static void remote(void)
{
    struct qp_address address = {0};

    CHECK(arguments[0] && arguments[1] && arguments[2]);
    CHECK(inet_pton(AF_INET6, arguments[0], &address.gid) == 1);
    address.qpn = strtoul(arguments[1], NULL, 0);
    qp = make_qp();
    printf("%u\n", qp->qp_num);
    fflush(stdout);
    CHECK(getchar() == '\n');
    write_to(&address, strtoul(arguments[2], NULL, 0));
}

static const struct {
    const char *name;
    void (*make)(void);
} mistakes[] = {
    NAMED(no_grh),        NAMED(mixed_families),  NAMED(bad_fields),     NAMED(bad_posts),
    NAMED(flood),         NAMED(too_much_inline), NAMED(probe_inline),   NAMED(no_process),
    NAMED(no_qp),         NAMED(wrong_lid),       NAMED(peer_not_ready), NAMED(peer_taken),
    NAMED(wrong_psn),     NAMED(wrong_rkey),      NAMED(outside_region), NAMED(no_receive),
    NAMED(short_receive), NAMED(remote),
};

int main(int argc, char **argv)
{
    CHECK(argc >= 2);
    arguments = argv + 2;
    adapter_open(&adapter, NULL, DEFAULT_GID);
    settings = qp_default_settings(&adapter);
    settings.timeout = 8;
    settings.retry_count = 2;
    CHECK_ERRNO(cq = ibv_create_cq(adapter.context, 8 * DEPTH, NULL, NULL, 0));
    CHECK_ERRNO(mr = ibv_reg_mr(adapter.pd, map_pages(SIZE), SIZE, FULL_ACCESS));
    for (size_t i = 0; i < COUNT_OF(mistakes); i++) {
        if (strcmp(argv[1], mistakes[i].name) == 0) {
            mistakes[i].make();
            return 0;
        }
    }
    FAIL("there is no mistake called %s", argv[1]);
}
