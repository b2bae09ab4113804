// Memory regions and their keys.
#include "support/pattern.h"
#include "verbs_rules/rules.h"

#include <sys/mman.h>

static struct ibv_mr *whole_buffer_in(struct ibv_pd *pd, int access)
{
    return new_mr(pd, scene.buffer, BUFFER_SIZE, (uintptr_t)scene.buffer, access);
}

static void remote_write_needs_local_write(void)
{
    struct ibv_qp *qp = connected_qp(IBV_QPT_RC);
    struct ibv_pd *pd = scene.adapter.pd;
    uint32_t read_only = whole_buffer_in(pd, 0)->lkey;

    CHECK_REFUSED(ibv_reg_mr(pd, scene.buffer, 64, IBV_ACCESS_REMOTE_WRITE), EINVAL);
    CHECK_REFUSED(ibv_reg_mr(pd, scene.buffer, 64, IBV_ACCESS_REMOTE_ATOMIC), EINVAL);
    whole_buffer_in(pd, IBV_ACCESS_REMOTE_READ);
    if (scene.requests) {
        RUN(qp, with_lkey(request(IBV_WR_RDMA_WRITE, 1, 64), read_only), IBV_WC_SUCCESS);
        RUN(qp, with_lkey(at_offset(request(IBV_WR_RDMA_READ, 2, 64), 64), read_only),
            IBV_WC_LOC_PROT_ERR);
    }
    meet();
    CHECK(scene.requests ? is_untouched(0, 128) : holds_peers_bytes(0, 64, 0));
}

// The QP is in the scene's PD, and its SRQ in another.
static void check_shared_receive(struct ibv_srq *srq, uint32_t lkey, bool is_good)
{
    struct ibv_qp *qp = connect_qp(new_qp((struct qp_shape){.srq = srq}));
    struct ibv_recv_wr *wr = receive(2, 64, 64);

    if (scene.requests) {
        RUN(qp, request(IBV_WR_RDMA_WRITE, 1, 64), IBV_WC_SUCCESS);
        RUN(qp, request(IBV_WR_SEND, 2, 64), is_good ? IBV_WC_SUCCESS : IBV_WC_REM_OP_ERR);
        return;
    }
    wr->sg_list->lkey = lkey;
    POST_SHARED(srq, wr);
    EXPECT(2, is_good ? IBV_WC_SUCCESS : IBV_WC_LOC_PROT_ERR);
    CHECK(holds_peers_bytes(0, 64, 0));
    CHECK(is_good ? holds_peers_bytes(64, 64, 0) : is_untouched(64, 64));
}

static void a_key_works_only_in_its_domain(void)
{
    struct ibv_pd *other = new_pd();
    struct ibv_srq *srq = new_srq(other);
    struct ibv_mr *foreign = whole_buffer_in(other, FULL_ACCESS);
    struct ibv_qp *local = connected_qp(IBV_QPT_RC);
    struct ibv_qp *remote = connect_qp(new_qp((struct qp_shape){.srq = srq}));
    uint32_t foreign_rkey = (uint32_t)from_responder(foreign->rkey);

    if (scene.requests) {
        RUN(local, with_lkey(request(IBV_WR_RDMA_WRITE, 1, 64), foreign->lkey),
            IBV_WC_LOC_PROT_ERR);
        RUN(remote, with_rkey(request(IBV_WR_RDMA_WRITE, 1, 64), foreign_rkey),
            IBV_WC_REM_ACCESS_ERR);
    }
    meet();
    CHECK(is_untouched(0, 64));
    check_shared_receive(srq, scene.mr->lkey, false);
    check_shared_receive(srq, foreign->lkey, true);
}

// Both ends register the bytes from `start` on, and name them from `base`.
static void check_base(uint32_t start, uint64_t base, int access)
{
    enum { INSET = 24, LENGTH = 6000 };
    struct ibv_qp *qp = connected_qp(IBV_QPT_RC);
    struct ibv_mr *mr =
        new_mr(scene.adapter.pd, scene.buffer + start, 8192, base, FULL_ACCESS | access);
    uint32_t rkey = (uint32_t)from_responder(mr->rkey);

    if (scene.requests) {
        struct ibv_send_wr *wr =
            with_rkey(with_lkey(request(IBV_WR_RDMA_WRITE, 1, LENGTH), mr->lkey), rkey);

        wr->sg_list->addr = base + 8;
        wr->wr.rdma.remote_addr = base + INSET;
        RUN(qp, wr, IBV_WC_SUCCESS);
        wr->wr.rdma.remote_addr = scene.remote.address + start;
        RUN(qp, wr, IBV_WC_REM_ACCESS_ERR);
    }
    meet();
    CHECK(scene.requests ||
          (is_untouched(start, INSET) && holds_peers_bytes(start + INSET, LENGTH, start + 8) &&
           is_untouched(start + INSET + LENGTH, 64)));
}

static void regions_are_addressed_from_their_base(void)
{
    check_base(4096, 0, IBV_ACCESS_ZERO_BASED);
    check_base(16384, 0xabc0000000000000, 0);
}

// Touching them afterwards would end the process.
static void deregister_and_protect(struct ibv_mr *mr)
{
    void *pages = mr->addr;

    CHECK_OK(ibv_dereg_mr(mr));
    CHECK_ERRNO(mprotect(pages, BUFFER_SIZE, PROT_NONE) == 0);
}

static struct ibv_mr *register_fresh_pages(void)
{
    struct ibv_mr *mr =
        ibv_reg_mr(scene.adapter.pd, map_pages(BUFFER_SIZE), BUFFER_SIZE, FULL_ACCESS);

    CHECK_ERRNO(mr);
    return mr;
}

static void write_until_refused(struct ibv_qp *qp, struct remote_memory target)
{
    struct ibv_send_wr *wr = with_rkey(request(IBV_WR_RDMA_WRITE, 1, BUFFER_SIZE), target.rkey);
    struct ibv_wc wc;

    wr->wr.rdma.remote_addr = target.address;
    RUN(qp, wr, IBV_WC_SUCCESS);
    POST(qp, wr);
    meet();
    do {
        POST(qp, wr);
        wc = next_completion(scene.cq);
    } while (wc.status == IBV_WC_SUCCESS);
    CHECK_EQUAL(wc.status, IBV_WC_REM_ACCESS_ERR);
    EXPECT(1, IBV_WC_WR_FLUSH_ERR);
}

static void deregister_under_writes(void)
{
    struct ibv_qp *qp = connected_qp(IBV_QPT_RC);
    struct ibv_mr *mr = register_fresh_pages();
    void *pages = mr->addr;
    struct remote_memory target = {from_responder((uintptr_t)pages), 0};

    target.rkey = (uint32_t)from_responder(mr->rkey);
    if (scene.requests)
        write_until_refused(qp, target);
    else
        meet();
    CHECK_OK(ibv_dereg_mr(mr));
    pattern_fill(pages, BUFFER_SIZE, 2, 0);
    meet();
    CHECK_EQUAL(pattern_compare(pages, BUFFER_SIZE, 2, 0), BUFFER_SIZE);
    munmap(pages, BUFFER_SIZE);
}

// With no receive posted, the SEND is tried again and again.
static void deregister_under_a_send(void)
{
    struct ibv_qp *qp = connected_qp(IBV_QPT_RC);

    if (!scene.requests)
        return;

    struct ibv_mr *mr = register_fresh_pages();
    struct ibv_send_wr *wr = with_lkey(request(IBV_WR_SEND, 1, 64), mr->lkey);

    wr->sg_list->addr = (uintptr_t)mr->addr;
    POST(qp, wr);
    deregister_and_protect(mr);
    EXPECT(1, IBV_WC_LOC_PROT_ERR);
}

static void deregister_under_a_receive(void)
{
    struct ibv_qp *qp = connected_qp(IBV_QPT_RC);

    if (!scene.requests) {
        struct ibv_mr *mr = register_fresh_pages();
        struct ibv_recv_wr *wr = receive(1, 0, 64);

        *wr->sg_list = (struct ibv_sge){(uintptr_t)mr->addr, 64, mr->lkey};
        POST_RECEIVE(qp, wr);
        deregister_and_protect(mr);
    }
    meet();
    if (scene.requests)
        RUN(qp, request(IBV_WR_SEND, 1, 64), IBV_WC_REM_OP_ERR);
    else
        EXPECT(1, IBV_WC_LOC_PROT_ERR);
}

static void a_region_in_use_can_be_deregistered(void)
{
    deregister_under_writes();
    deregister_under_a_send();
    deregister_under_a_receive();
}

const struct rule region_rules[] = {
    NAMED(remote_write_needs_local_write),
    NAMED(a_key_works_only_in_its_domain),
    NAMED(regions_are_addressed_from_their_base),
    NAMED(a_region_in_use_can_be_deregistered),
    {0},
};
