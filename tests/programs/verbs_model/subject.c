#include "verbs_model/subject.h"

#include "support/check.h"
#include "support/clock.h"
#include "support/managed_qp.h"
#include "support/side_channel.h"

#include <unistd.h>

enum { PORT = 18515, PATIENCE_S = 30, ROOM_FOR_PIECES = 64 };

void subject_open(struct subject *subject, const char *server)
{
    *subject = (struct subject){.is_server = !server, .arena = map_pages(ARENA_SIZE)};
    adapter_open(&subject->adapter, NULL, DEFAULT_GID);
    subject->side_channel = side_channel_open(server, PORT, PATIENCE_S);
    subject->foreign_pd = ibv_alloc_pd(subject->adapter.context);
    subject->send_cq = ibv_create_cq(subject->adapter.context, MAX_EXPECTED, NULL, NULL, 0);
    subject->receive_cq = ibv_create_cq(subject->adapter.context, MAX_EXPECTED, NULL, NULL, 0);
    CHECK_ERRNO(subject->foreign_pd && subject->send_cq && subject->receive_cq);
}

static void destroy_qp(struct subject *subject)
{
    if (subject->id)
        managed_qp_close(subject->side_channel, subject->id);
    if (subject->qp)
        CHECK_OK(ibv_destroy_qp(subject->qp));
}

void subject_close(struct subject *subject)
{
    destroy_qp(subject);
    for (unsigned slot = 0; slot < REGIONS; slot++)
        subject_deregister(subject, slot);
    CHECK_OK(ibv_destroy_cq(subject->send_cq));
    CHECK_OK(ibv_destroy_cq(subject->receive_cq));
    CHECK_OK(ibv_dealloc_pd(subject->foreign_pd));
    adapter_close(&subject->adapter);
}

static void replace_qp(struct subject *subject)
{
    struct ibv_qp_init_attr init = {
        .qp_type = IBV_QPT_RC,
        .send_cq = subject->send_cq,
        .recv_cq = subject->receive_cq,
        .cap = {MAX_REQUESTS + 1, RECEIVE_DEPTH, MAX_PIECES, MAX_PIECES, MAX_INLINE}};

    destroy_qp(subject);
    subject->qp = ibv_create_qp(subject->adapter.pd, &init);
    CHECK_ERRNO(subject->qp);
    CHECK(init.cap.max_recv_wr == RECEIVE_DEPTH && init.cap.max_send_sge < ROOM_FOR_PIECES);
    subject->granted = init.cap;
}

void subject_connect(struct subject *subject, bool replaces_qp, uint32_t psn)
{
    struct qp_settings settings = qp_default_settings(&subject->adapter);

    if (replaces_qp || subject->id)
        replace_qp(subject);
    else
        qp_force(subject->qp, IBV_QPS_RESET);
    if (adapter_is_iwarp(&subject->adapter)) {
        subject->id = managed_qp_connect(subject->side_channel, subject->is_server, subject->qp,
                                         settings.rd_atomic);
        return;
    }

    struct qp_address mine = qp_address_of(&subject->adapter, subject->qp, psn), theirs;
    side_channel_swap(subject->side_channel, &mine, &theirs, sizeof mine);
    settings.rnr_retry = 0;
    settings.timeout = 18;
    qp_connect(&subject->adapter, subject->qp, psn, &theirs, &settings);
}

uint32_t subject_register(struct subject *subject, unsigned slot, const struct region *region)
{
    struct ibv_mr *mr = ibv_reg_mr_iova2(
        region->is_foreign ? subject->foreign_pd : subject->adapter.pd,
        subject->arena + region->offset, region->length, region->offset, region->access);

    CHECK_ERRNO(mr || errno == EINVAL);
    CHECK(!mr || mr->lkey == mr->rkey);
    subject->mrs[slot] = mr;
    return mr ? mr->rkey : 0;
}

void subject_deregister(struct subject *subject, unsigned slot)
{
    if (subject->mrs[slot])
        CHECK_OK(ibv_dereg_mr(subject->mrs[slot]));
    subject->mrs[slot] = NULL;
}

static void fill_list(const struct subject *subject, const struct request *request,
                      struct ibv_sge *sges)
{
    uintptr_t base = request->flags & IBV_SEND_INLINE ? (uintptr_t)subject->arena : 0;

    for (unsigned i = 0; i < request->local.count; i++) {
        const struct piece *piece = &request->local.pieces[i];

        sges[i] = (struct ibv_sge){base + piece->offset, piece->length, piece->key};
    }
}

void subject_receive(struct subject *subject, const struct request *receive, bool has_room)
{
    struct ibv_sge sges[MAX_PIECES];
    struct ibv_recv_wr *bad, wr = {receive->id, NULL, sges, (int)receive->local.count};

    fill_list(subject, receive, sges);
    CHECK_EQUAL(ibv_post_recv(subject->qp, &wr, &bad), has_room ? 0 : ENOMEM);
}

static struct ibv_send_wr make_wr(const struct request *request, struct ibv_sge *sges)
{
    struct ibv_send_wr wr = {.wr_id = request->id,
                             .sg_list = sges,
                             .num_sge = (int)request->local.count,
                             .opcode = request->opcode,
                             .send_flags = request->flags,
                             .imm_data = request->immediate,
                             .wr.rdma = {request->remote.offset, request->remote.key}};

    if (opcode_is_atomic(request->opcode)) {
        wr.wr.atomic.compare_add = request->compare_add;
        wr.wr.atomic.swap = request->swap;
        wr.wr.atomic.rkey = request->remote.key;
    }
    return wr;
}

void subject_post(struct subject *subject, const struct request *list, unsigned count,
                  enum misuse misuse)
{
    struct ibv_sge sges[MAX_REQUESTS][MAX_PIECES];
    struct ibv_sge illegal_sges[ROOM_FOR_PIECES] = {{(uintptr_t)subject->arena, 1, 0}};
    struct ibv_send_wr wrs[MAX_REQUESTS], *bad = NULL;
    struct ibv_send_wr illegal = {.sg_list = illegal_sges, .num_sge = 1, .opcode = IBV_WR_SEND};

    if (misuse == MISUSE_TOO_MANY_PIECES)
        illegal.num_sge = (int)subject->granted.max_send_sge + 1;
    else
        illegal.send_flags = IBV_SEND_INLINE;
    if (misuse == MISUSE_TOO_MUCH_INLINE)
        illegal_sges->length = subject->granted.max_inline_data + 1;
    if (misuse == MISUSE_INLINE_READ)
        illegal.opcode = IBV_WR_RDMA_READ;
    for (unsigned i = 0; i < count; i++) {
        fill_list(subject, &list[i], sges[i]);
        wrs[i] = make_wr(&list[i], sges[i]);
        wrs[i].next = i + 1 < count ? &wrs[i + 1] : misuse ? &illegal : NULL;
    }

    int error = ibv_post_send(subject->qp, wrs, &bad);
    CHECK(misuse ? error && bad == &illegal : !error);
}

void subject_misuse(struct subject *subject, enum misuse misuse)
{
    struct ibv_qp_attr back = {.qp_state = IBV_QPS_INIT};

    if (misuse == MISUSE_SKIP_A_STATE)
        CHECK_EQUAL(ibv_modify_qp(subject->qp, &back, IBV_QP_STATE | IBV_QP_ACCESS_FLAGS), EINVAL);
    else if (misuse == MISUSE_DESTROY_CQ)
        CHECK_EQUAL(ibv_destroy_cq(subject->receive_cq), EBUSY);
    else
        CHECK_EQUAL(ibv_dealloc_pd(subject->adapter.pd), EBUSY);
}

void subject_complete(struct ibv_cq *cq, const struct expected *expected)
{
    for (unsigned i = 0; i < expected->count; i++) {
        const struct completion *want = &expected->completions[i];
        struct ibv_wc wc;

        CHECK(cq_wait(cq, &wc, PATIENCE_S * 1000));
        if (wc.wr_id != want->id || !(want->statuses >> wc.status & 1))
            FAIL("completion %u is %s request's, with \"%s\"; the model has \"%s\"", i,
                 wc.wr_id == want->id ? "the right" : "another", ibv_wc_status_str(wc.status),
                 ibv_wc_status_str(__builtin_ctz(want->statuses)));
        if (wc.status != IBV_WC_SUCCESS)
            continue;
        CHECK_EQUAL(wc.opcode, want->opcode);
        if (want->has_length)
            CHECK_EQUAL(wc.byte_len, want->length);
        if (wc.opcode & IBV_WC_RECV)
            CHECK_EQUAL(!!(wc.wc_flags & IBV_WC_WITH_IMM), want->has_immediate);
        if (want->has_immediate)
            CHECK_EQUAL(wc.imm_data, want->immediate);
    }
}

void subject_await_failure(struct subject *subject)
{
    uint64_t deadline = now_us() + PATIENCE_S * 1000000ULL;

    while (qp_state(subject->qp) != IBV_QPS_ERR) {
        CHECK(now_us() < deadline);
        usleep(50);
    }
}
