#include "verbs_rules/work.h"

#include "support/pattern.h"

#include <inttypes.h>

enum { REQUESTS_KEPT = 64 };

static struct ibv_sge *next_sge(uint32_t offset, uint32_t length)
{
    static struct ibv_sge sges[2 * REQUESTS_KEPT];
    static unsigned made;
    struct ibv_sge *sge = &sges[made++ % COUNT_OF(sges)];

    *sge = (struct ibv_sge){(uintptr_t)scene.buffer + offset, length, scene.mr->lkey};
    return sge;
}

static bool is_atomic(const struct ibv_send_wr *wr)
{
    return wr->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD || wr->opcode == IBV_WR_ATOMIC_CMP_AND_SWP;
}

struct ibv_send_wr *request(enum ibv_wr_opcode opcode, uint64_t wr_id, uint32_t length)
{
    static struct ibv_send_wr requests[REQUESTS_KEPT];
    static unsigned made;
    struct ibv_send_wr *wr = &requests[made++ % COUNT_OF(requests)];

    *wr = (struct ibv_send_wr){.wr_id = wr_id,
                               .sg_list = next_sge(0, length),
                               .num_sge = length != 0, // hardware takes an SGE of 0 for 2 GiB
                               .opcode = opcode,
                               .send_flags = IBV_SEND_SIGNALED};
    wr->wr.rdma.remote_addr = scene.remote.address; // an atomic's lies in the same place
    return with_rkey(wr, scene.remote.rkey);
}

struct ibv_send_wr *unsignaled(struct ibv_send_wr *wr)
{
    wr->send_flags &= ~(unsigned)IBV_SEND_SIGNALED;
    return wr;
}

struct ibv_send_wr *at_offset(struct ibv_send_wr *wr, uint32_t offset)
{
    wr->sg_list->addr += offset;
    wr->wr.rdma.remote_addr += offset;
    return wr;
}

struct ibv_send_wr *with_lkey(struct ibv_send_wr *wr, uint32_t lkey)
{
    wr->sg_list->lkey = lkey;
    return wr;
}

struct ibv_send_wr *with_rkey(struct ibv_send_wr *wr, uint32_t rkey)
{
    *(is_atomic(wr) ? &wr->wr.atomic.rkey : &wr->wr.rdma.rkey) = rkey;
    return wr;
}

struct ibv_send_wr *datagram(uint64_t wr_id, uint32_t length)
{
    struct ibv_send_wr *wr = request(IBV_WR_SEND, wr_id, length);

    wr->wr.ud.ah = new_ah(&scene.peer);
    wr->wr.ud.remote_qpn = scene.peer.qpn;
    wr->wr.ud.remote_qkey = TEST_QKEY;
    return wr;
}

struct ibv_recv_wr *receive(uint64_t wr_id, uint32_t offset, uint32_t length)
{
    static struct ibv_recv_wr receives[REQUESTS_KEPT];
    static unsigned made;
    struct ibv_recv_wr *wr = &receives[made++ % COUNT_OF(receives)];

    *wr = (struct ibv_recv_wr){wr_id, NULL, next_sge(offset, length), length != 0};
    return wr;
}

int try_send(struct ibv_qp *qp, struct ibv_send_wr *wr)
{
    struct ibv_send_wr *bad = NULL;
    int error = ibv_post_send(qp, wr, &bad);

    CHECK(!error || bad == wr);
    return error;
}

int try_receive(struct ibv_qp *qp, struct ibv_recv_wr *wr)
{
    struct ibv_recv_wr *bad = NULL;
    int error = ibv_post_recv(qp, wr, &bad);

    CHECK(!error || bad == wr);
    return error;
}

int try_shared_receive(struct ibv_srq *srq, struct ibv_recv_wr *wr)
{
    struct ibv_recv_wr *bad = NULL;

    return ibv_post_srq_recv(srq, wr, &bad);
}

struct ibv_wc expect_at(const char *file, int line, struct ibv_cq *cq, uint64_t wr_id,
                        enum ibv_wc_status status)
{
    struct ibv_wc wc;

    if (!cq_wait(cq, &wc, PATIENCE_MS))
        fail_at(file, line, "request %" PRIu64 " does not complete", wr_id);
    if (wc.wr_id != wr_id || wc.status != status)
        fail_at(file, line, "expected request %" PRIu64 " with \"%s\", not %" PRIu64 " with \"%s\"",
                wr_id, ibv_wc_status_str(status), wc.wr_id, ibv_wc_status_str(wc.status));
    return wc;
}

struct ibv_wc run_at(const char *file, int line, struct ibv_qp *qp, struct ibv_send_wr *wr,
                     enum ibv_wc_status status)
{
    check_ok_at(file, line, "ibv_post_send", try_send(qp, wr));
    return expect_at(file, line, qp->send_cq, wr->wr_id, status);
}

struct ibv_wc next_completion(struct ibv_cq *cq)
{
    struct ibv_wc wc;

    CHECK(cq_wait(cq, &wc, PATIENCE_MS));
    return wc;
}

bool stays_empty(struct ibv_cq *cq)
{
    struct ibv_wc wc;

    return !cq_wait(cq, &wc, QUIET_MS);
}

struct ibv_async_event next_event(void)
{
    struct ibv_async_event event;

    CHECK(is_readable(scene.adapter.context->async_fd, PATIENCE_MS));
    CHECK_OK(ibv_get_async_event(scene.adapter.context, &event));
    return event;
}

bool raises(enum ibv_event_type type, const void *object)
{
    struct ibv_async_event event = next_event();

    ibv_ack_async_event(&event);
    return event.event_type == type && (const void *)event.element.qp == object;
}

bool raises_nothing(void)
{
    return !is_readable(scene.adapter.context->async_fd, QUIET_MS);
}

bool is_untouched(uint32_t offset, uint32_t length)
{
    return pattern_compare(scene.buffer + offset, length, scene.requests, offset) == length;
}

bool holds_peers_bytes(uint32_t offset, uint32_t length, uint32_t from)
{
    return pattern_compare(scene.buffer + offset, length, !scene.requests, from) == length;
}
