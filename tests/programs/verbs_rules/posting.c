// What a post takes, copies and rejects.
#include "support/pattern.h"
#include "verbs_rules/rules.h"

static struct ibv_send_wr *small_write(uint64_t wr_id)
{
    return at_offset(request(IBV_WR_RDMA_WRITE, wr_id, 8), 8 * (uint32_t)wr_id);
}

// The requester's QP holds what is posted until it is taken to RTS.
static struct ibv_qp *held_qp(void)
{
    return connect_up_to(new_qp((struct qp_shape){0}), scene.requests ? IBV_QPS_RTR : IBV_QPS_RTS);
}

static void send_slots_come_free_when_polled(void)
{
    struct ibv_qp *qp = connected_qp(IBV_QPT_RC);
    uint32_t depth = attributes_of(qp).cap.max_send_wr;

    if (!scene.requests)
        return;
    for (uint32_t i = 0; i < depth; i++)
        POST(qp, i == 2 ? small_write(i) : unsignaled(small_write(i)));
    pause_quietly(); // long enough for all to be acknowledged
    CHECK_EQUAL(try_send(qp, small_write(depth)), ENOMEM);
    EXPECT(2, IBV_WC_SUCCESS);
    for (uint32_t i = 0; i < 3; i++)
        POST(qp, unsignaled(small_write(depth + i)));
    CHECK(stays_empty(scene.cq));
    CHECK_EQUAL(try_send(qp, small_write(depth + 3)), ENOMEM);
}

static void post_too_many_receives(struct ibv_qp *qp)
{
    uint32_t depth = attributes_of(qp).cap.max_recv_wr;
    struct ibv_recv_wr *last = receive(depth - 1, 0, 8), *bad = NULL;

    for (uint32_t i = 0; i + 1 < depth; i++)
        POST_RECEIVE(qp, receive(i, 0, 8));
    last->next = receive(depth, 0, 8);
    CHECK_EQUAL(ibv_post_recv(qp, last, &bad), ENOMEM);
    CHECK(bad == last->next);
    qp_force(qp, IBV_QPS_ERR);
    for (uint32_t i = 0; i < depth; i++)
        EXPECT(i, IBV_WC_WR_FLUSH_ERR);
}

static void a_list_stops_at_the_first_reject(void)
{
    struct ibv_qp *qp = connected_qp(IBV_QPT_RC);

    if (scene.requests) {
        struct ibv_send_wr *first = small_write(0), *reject = small_write(1), *bad = NULL;

        first->next = reject;
        reject->next = small_write(2);
        reject->num_sge = (int)attributes_of(qp).cap.max_send_sge + 1;
        CHECK(ibv_post_send(qp, first, &bad) > 0);
        CHECK(bad == reject);
        EXPECT(0, IBV_WC_SUCCESS);
        RUN(qp, small_write(3), IBV_WC_SUCCESS);
    }
    meet();
    if (!scene.requests)
        CHECK(holds_peers_bytes(0, 8, 0) && is_untouched(8, 16) && holds_peers_bytes(24, 8, 24));
    post_too_many_receives(qp);
}

static void requests_are_copied_while_posting(void)
{
    struct ibv_qp *qp = held_qp();
    uint64_t start = (uintptr_t)scene.buffer;
    struct ibv_sge sges[] = {{start, 3000, scene.mr->lkey}, {start + 8000, 5000, scene.mr->lkey}};
    struct ibv_send_wr send = *request(IBV_WR_SEND, 1, 0);
    struct ibv_recv_wr receive = {.wr_id = 1, .sg_list = sges, .num_sge = 2};

    send.sg_list = sges;
    send.num_sge = 2;
    CHECK_OK(scene.requests ? try_send(qp, &send) : try_receive(qp, &receive));
    explicit_bzero(sges, sizeof sges);
    explicit_bzero(&send, sizeof send);
    explicit_bzero(&receive, sizeof receive);
    meet();
    if (scene.requests)
        step_to(qp, IBV_QPS_RTS);
    EXPECT(1, IBV_WC_SUCCESS);
    if (!scene.requests)
        CHECK(holds_peers_bytes(0, 3000, 0) && is_untouched(3000, 5000) &&
              holds_peers_bytes(8000, 5000, 8000));
}

static struct ibv_send_wr *inlined(enum ibv_wr_opcode opcode, const void *data, uint32_t length)
{
    struct ibv_send_wr *wr = request(opcode, 1, length);

    wr->send_flags |= IBV_SEND_INLINE;
    wr->sg_list->addr = (uintptr_t)data;
    return with_lkey(wr, BAD_KEY);
}

static void inline_data_is_copied_while_posting(void)
{
    struct ibv_qp *qp = held_qp();
    uint32_t most = attributes_of(qp).cap.max_inline_data;
    uint8_t unregistered[2048];

    CHECK(most < sizeof unregistered);
    if (scene.requests) {
        pattern_fill(unregistered, sizeof unregistered, scene.requests, 0);
        CHECK(try_send(qp, inlined(IBV_WR_RDMA_WRITE, unregistered, most + 1)) > 0);
        CHECK(try_send(qp, inlined(IBV_WR_RDMA_READ, unregistered, 8)) > 0);
        POST(qp, inlined(IBV_WR_RDMA_WRITE, unregistered, most));
        explicit_bzero(unregistered, sizeof unregistered);
        step_to(qp, IBV_QPS_RTS);
        EXPECT(1, IBV_WC_SUCCESS);
    }
    meet();
    if (!scene.requests)
        CHECK(holds_peers_bytes(0, most, 0) && is_untouched(most, 64));
}

static struct ibv_qp *create_extended_qp(enum ibv_qp_type type, uint64_t operations)
{
    struct ibv_qp_init_attr plain = qp_init_attr((struct qp_shape){.type = type});
    struct ibv_qp_init_attr_ex init = {
        .send_cq = plain.send_cq,
        .recv_cq = plain.recv_cq,
        .cap = plain.cap,
        .qp_type = type,
        .comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
        .pd = scene.adapter.pd,
        .send_ops_flags = operations,
    };

    return ibv_create_qp_ex(scene.adapter.context, &init);
}

static void build_write(struct ibv_qp_ex *qp, uint64_t wr_id)
{
    qp->wr_id = wr_id;
    qp->wr_flags = IBV_SEND_SIGNALED;
    ibv_wr_rdma_write(qp, scene.remote.rkey, scene.remote.address + 8 * wr_id);
    ibv_wr_set_sge(qp, scene.mr->lkey, (uintptr_t)scene.buffer + 8 * wr_id, 8);
}

// Only requests 3 and 4 may ever run.
static void build_batches(struct ibv_qp_ex *qp)
{
    ibv_wr_start(qp);
    build_write(qp, 0);
    ibv_wr_abort(qp);

    ibv_wr_start(qp);
    build_write(qp, 1);
    qp->wr_id = 2;
    ibv_wr_rdma_write(qp, scene.remote.rkey, scene.remote.address + 16);
    ibv_wr_set_inline_data(qp, scene.buffer, 4096);
    CHECK(ibv_wr_complete(qp) > 0);

    ibv_wr_start(qp);
    build_write(qp, 3);
    build_write(qp, 4);
    CHECK(stays_empty(scene.cq));
    CHECK(from_responder(false)); // that nothing has landed
    CHECK_OK(ibv_wr_complete(qp));
    EXPECT(3, IBV_WC_SUCCESS);
    EXPECT(4, IBV_WC_SUCCESS);
}

static void a_batch_runs_only_when_completed(void)
{
    struct ibv_qp *qp = create_extended_qp(IBV_QPT_RC, IBV_QP_EX_WITH_RDMA_WRITE);

    CHECK_ERRNO(qp);
    CHECK(!create_extended_qp(IBV_QPT_RC, IBV_QP_EX_WITH_TSO));
    CHECK(!create_extended_qp(IBV_QPT_UD, IBV_QP_EX_WITH_RDMA_READ));
    connect_qp(qp);
    if (scene.requests) {
        build_batches(ibv_qp_to_qp_ex(qp));
    } else {
        CHECK(is_readable(scene.side_channel, PATIENCE_MS));
        from_responder(is_untouched(0, BUFFER_SIZE));
    }
    meet();
    if (!scene.requests)
        CHECK(is_untouched(0, 24) && holds_peers_bytes(24, 16, 24));
    CHECK_OK(ibv_destroy_qp(qp));
}

static struct ibv_send_wr *fenced_write_back(uint64_t wr_id, uint32_t offset, uint32_t length)
{
    struct ibv_send_wr *wr = at_offset(request(IBV_WR_RDMA_WRITE, wr_id, length), offset);

    wr->wr.rdma.remote_addr += BUFFER_SIZE / 2;
    wr->send_flags |= IBV_SEND_FENCE;
    return wr;
}

// What the READ and the atomic fetch is written to the second half of the responder's buffer.
static void a_fence_waits_for_reads_and_atomics(void)
{
    enum { HALF = BUFFER_SIZE / 2 };
    struct ibv_qp *qp = held_qp();

    if (scene.requests) {
        POST(qp, at_offset(request(IBV_WR_RDMA_READ, 1, HALF - 8), 8));
        POST(qp, fenced_write_back(2, 8, HALF - 8));
        POST(qp, request(IBV_WR_ATOMIC_FETCH_AND_ADD, 3, 8));
        POST(qp, fenced_write_back(4, 0, 8));
        step_to(qp, IBV_QPS_RTS);
        for (uint64_t wr_id = 1; wr_id <= 4; wr_id++)
            EXPECT(wr_id, IBV_WC_SUCCESS);
    }
    meet();
    if (!scene.requests)
        CHECK(is_untouched(0, HALF) && memcmp(scene.buffer, scene.buffer + HALF, HALF) == 0);
}

static void use_all_that_was_granted(struct ibv_qp *qp, const struct ibv_qp_cap *granted)
{
    struct ibv_sge sges[64] = {0};
    struct ibv_recv_wr wide_receive = {.sg_list = sges, .num_sge = (int)granted->max_recv_sge + 1};
    struct ibv_send_wr *wide_send = request(IBV_WR_RDMA_WRITE, 0, 0);

    CHECK(granted->max_send_sge < COUNT_OF(sges) && granted->max_recv_sge < COUNT_OF(sges));
    wide_send->sg_list = sges;
    wide_send->num_sge = (int)granted->max_send_sge + 1;
    CHECK(try_send(qp, wide_send) > 0 && try_receive(qp, &wide_receive) > 0);
    wide_send->num_sge--;
    wide_receive.num_sge--;
    for (uint32_t i = 0; i < granted->max_send_wr; i++)
        POST(qp, wide_send);
    for (uint32_t i = 0; i < granted->max_recv_wr; i++)
        POST_RECEIVE(qp, &wide_receive);
    CHECK_EQUAL(try_send(qp, wide_send), ENOMEM);
    CHECK_EQUAL(try_receive(qp, &wide_receive), ENOMEM);
}

static void granted_capacities_are_the_limits(void)
{
    struct ibv_qp_init_attr init = qp_init_attr((struct qp_shape){.depth = 11});
    struct ibv_qp_cap asked = init.cap, *granted = &init.cap;
    struct ibv_qp *qp = ibv_create_qp(scene.adapter.pd, &init);

    CHECK_ERRNO(qp);
    CHECK(granted->max_send_wr >= asked.max_send_wr && granted->max_recv_wr >= asked.max_recv_wr &&
          granted->max_send_sge >= asked.max_send_sge &&
          granted->max_recv_sge >= asked.max_recv_sge &&
          granted->max_inline_data >= asked.max_inline_data);

    struct ibv_qp_cap queried = attributes_of(qp).cap;
    CHECK(memcmp(&queried, granted, sizeof queried) == 0);
    use_all_that_was_granted(connect_up_to(qp, IBV_QPS_RTR), granted);
    CHECK_OK(ibv_destroy_qp(qp));
}

const struct rule posting_rules[] = {
    NAMED(send_slots_come_free_when_polled),  NAMED(a_list_stops_at_the_first_reject),
    NAMED(requests_are_copied_while_posting), NAMED(inline_data_is_copied_while_posting),
    NAMED(a_batch_runs_only_when_completed),  NAMED(a_fence_waits_for_reads_and_atomics),
    NAMED(granted_capacities_are_the_limits), {0},
};
