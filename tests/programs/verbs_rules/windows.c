// Memory windows. The responder binds them, and the requester writes through them.
#include "verbs_rules/rules.h"

enum { SPAN = 64 };

static struct ibv_mw_bind_info range(uint32_t offset, uint32_t length)
{
    return (struct ibv_mw_bind_info){scene.mr, (uintptr_t)scene.buffer + offset, length,
                                     IBV_ACCESS_REMOTE_WRITE};
}

// Each of these gives both processes the new key.

static uint32_t bind_type_1(struct ibv_qp *qp, struct ibv_mw *mw, uint32_t offset, uint32_t length)
{
    if (!scene.requests) {
        struct ibv_mw_bind bind = {1, IBV_SEND_SIGNALED, range(offset, length)};

        CHECK_OK(ibv_bind_mw(qp, mw, &bind));
        CHECK_EQUAL(EXPECT(1, IBV_WC_SUCCESS).opcode, IBV_WC_BIND_MW);
    }
    return (uint32_t)from_responder(mw->rkey);
}

static uint32_t bind_type_2(struct ibv_qp *qp, struct ibv_mw *mw, uint8_t tag, uint32_t length,
                            enum ibv_wc_status status)
{
    struct ibv_send_wr *wr = request(IBV_WR_BIND_MW, 1, 0);

    wr->bind_mw.mw = mw;
    wr->bind_mw.rkey = 0xdeadbe00 | tag;
    wr->bind_mw.bind_info = range(0, length);
    if (!scene.requests)
        RUN(qp, wr, status);
    return (uint32_t)from_responder((mw->rkey & ~0xffU) | tag);
}

static void write_through(struct ibv_qp *qp, uint32_t rkey, uint32_t offset,
                          enum ibv_wc_status status)
{
    static uint8_t before[SPAN];

    memcpy(before, scene.buffer + offset, SPAN);
    meet();
    if (scene.requests)
        RUN(qp, with_rkey(at_offset(request(IBV_WR_RDMA_WRITE, 2, SPAN), offset), rkey), status);
    meet();
    if (scene.requests)
        return;
    CHECK(status == IBV_WC_SUCCESS ? holds_peers_bytes(offset, SPAN, offset)
                                   : memcmp(before, scene.buffer + offset, SPAN) == 0);
    memset(scene.buffer + offset, 0, SPAN); // so that the next write shows
}

static void a_type_1_window_belongs_to_its_domain(void)
{
    struct ibv_qp *first = connected_qp(IBV_QPT_RC), *second = connected_qp(IBV_QPT_RC);
    struct ibv_mw *mw = new_mw(IBV_MW_TYPE_1);
    uint32_t unbound = (uint32_t)from_responder(mw->rkey);
    uint32_t old = bind_type_1(first, mw, 0, SPAN);

    CHECK(old != unbound);
    write_through(second, old, 0, IBV_WC_SUCCESS);
    write_through(connected_qp(IBV_QPT_RC), old, 1, IBV_WC_REM_ACCESS_ERR);

    uint32_t moved = bind_type_1(second, mw, SPAN, SPAN);
    CHECK(moved != old);
    write_through(first, moved, SPAN, IBV_WC_SUCCESS);
    write_through(connected_qp(IBV_QPT_RC), old, SPAN, IBV_WC_REM_ACCESS_ERR);

    uint32_t revoked = bind_type_1(first, mw, SPAN, 0);
    write_through(first, moved, SPAN, IBV_WC_REM_ACCESS_ERR);
    write_through(second, revoked, SPAN, IBV_WC_REM_ACCESS_ERR);
}

static void a_type_2_window_belongs_to_its_qp(void)
{
    struct ibv_qp *qp = connected_qp(IBV_QPT_RC);
    struct ibv_mw *mw = new_mw(IBV_MW_TYPE_2);

    bind_type_2(connected_qp(IBV_QPT_RC), mw, 0x10, 0, IBV_WC_MW_BIND_ERR);

    uint32_t old = bind_type_2(qp, mw, 0x11, SPAN, IBV_WC_SUCCESS);
    write_through(qp, old, 0, IBV_WC_SUCCESS);
    write_through(connected_qp(IBV_QPT_RC), old, 0, IBV_WC_REM_ACCESS_ERR);
    bind_type_2(connected_qp(IBV_QPT_RC), mw, 0x12, SPAN, IBV_WC_MW_BIND_ERR);
    if (!scene.requests) {
        struct ibv_send_wr *wr = request(IBV_WR_LOCAL_INV, 3, 0);

        wr->invalidate_rkey = old;
        CHECK_EQUAL(RUN(qp, wr, IBV_WC_SUCCESS).opcode, IBV_WC_LOCAL_INV);
    }
    write_through(qp, bind_type_2(qp, mw, 0x13, SPAN, IBV_WC_SUCCESS), 0, IBV_WC_SUCCESS);
    write_through(qp, old, 0, IBV_WC_REM_ACCESS_ERR);
}

static struct ibv_wc send_with_invalidate(struct ibv_qp *qp, uint32_t rkey)
{
    struct ibv_send_wr *wr = request(IBV_WR_SEND_WITH_INV, 3, SPAN);

    wr->invalidate_rkey = rkey;
    CHECK_OK(scene.requests ? try_send(qp, wr) : try_receive(qp, receive(3, 4096, SPAN)));
    return next_completion(scene.cq);
}

static void send_with_invalidate_revokes_the_key(void)
{
    struct ibv_qp *qp = connected_qp(IBV_QPT_RC), *other = connected_qp(IBV_QPT_RC);
    uint32_t rkey = bind_type_2(qp, new_mw(IBV_MW_TYPE_2), 0x21, SPAN, IBV_WC_SUCCESS);
    uint32_t type_1 = bind_type_1(other, new_mw(IBV_MW_TYPE_1), 0, SPAN);

    write_through(qp, rkey, 0, IBV_WC_SUCCESS);

    struct ibv_wc wc = send_with_invalidate(qp, rkey);
    CHECK_EQUAL(wc.status, IBV_WC_SUCCESS);
    CHECK(scene.requests || (wc.wc_flags == IBV_WC_WITH_INV && wc.invalidated_rkey == rkey &&
                             holds_peers_bytes(4096, SPAN, 0)));
    write_through(qp, rkey, 0, IBV_WC_REM_ACCESS_ERR);

    const uint32_t unfit[] = {type_1, BAD_KEY, scene.remote.rkey};
    for (size_t i = 0; i < COUNT_OF(unfit); i++) {
        wc = send_with_invalidate(connected_qp(IBV_QPT_RC), unfit[i]);
        CHECK(wc.status != IBV_WC_SUCCESS && wc.status != IBV_WC_WR_FLUSH_ERR);
    }
    write_through(other, type_1, 0, IBV_WC_SUCCESS);
}

const struct rule window_rules[] = {
    NAMED(a_type_1_window_belongs_to_its_domain),
    NAMED(a_type_2_window_belongs_to_its_qp),
    NAMED(send_with_invalidate_revokes_the_key),
    {0},
};
