// Does one thing that --check has an opinion on, and is otherwise correct. The test reads the
// findings, and looks up their call sites among the lines that are marked here.
//
// Usage: misuses NAME
#include "support/adapter.h"
#include "support/check.h"
#include "support/wait.h"

#include <arpa/inet.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

enum { DEPTH = 16, PAGE = 4096, SIZE = 64 * PAGE, WR_ID = 77, PATIENCE_MS = 30000, GRH = 40 };

struct end {
    struct ibv_cq *cq;
    struct ibv_qp *qp;
    struct ibv_mr *mr;
    uint8_t *bytes;
};

static struct adapter adapter;
static struct end us, peer;
static struct ibv_comp_channel *channel;
static struct ibv_srq *srq;
static struct ibv_ah *ah;
static enum ibv_qp_type type = IBV_QPT_RC;
static int cq_entries = 2 * DEPTH;

static struct ibv_qp *make_qp(struct ibv_cq *cq)
{
    struct ibv_qp_init_attr_ex init = {.send_cq = cq,
                                       .recv_cq = cq,
                                       .srq = srq,
                                       .cap = {DEPTH, DEPTH, 2, 2, 64},
                                       .qp_type = type,
                                       .comp_mask =
                                           IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
                                       .pd = adapter.pd,
                                       .send_ops_flags = IBV_QP_EX_WITH_SEND};

    return ibv_create_qp_ex(adapter.context, &init); // site: create_qp
}

static void make_end(struct end *end, int entries)
{
    struct ibv_cq_init_attr_ex init = {.cqe = (uint32_t)entries, .channel = channel};

    end->bytes = map_pages(SIZE);
    end->mr = ibv_reg_mr(adapter.pd, end->bytes, SIZE, FULL_ACCESS);     // site: reg_mr
    end->cq = ibv_cq_ex_to_cq(ibv_create_cq_ex(adapter.context, &init)); // site: create_cq
    CHECK_ERRNO(end->mr && end->cq);
    CHECK_ERRNO(end->qp = make_qp(end->cq));
}

static void step(const struct end *end, const struct end *to, enum ibv_qp_state state)
{
    struct qp_address address = qp_address_of(&adapter, to->qp, 0);
    struct qp_settings settings = qp_default_settings(&adapter);

    qp_step(&adapter, end->qp, 0, &address, &settings, state);
}

static void connect_up_to(enum ibv_qp_state last)
{
    for (enum ibv_qp_state state = IBV_QPS_INIT; state <= last; state++) {
        step(&us, &peer, state);
        step(&peer, &us, state);
    }
}

static void make_ends(void)
{
    make_end(&us, cq_entries);
    make_end(&peer, 2 * DEPTH);
}

static void make_pair(void)
{
    make_ends();
    connect_up_to(IBV_QPS_RTS);
}

static void make_datagram_pair(void)
{
    type = IBV_QPT_UD;
    make_pair();

    struct qp_address address = qp_address_of(&adapter, peer.qp, 0);
    struct ibv_ah_attr route = adapter_route(&adapter, &address);
    CHECK_ERRNO(ah = ibv_create_ah(adapter.pd, &route));
}

static void destroy_end(struct end *end)
{
    if (end->qp)
        CHECK_OK(ibv_destroy_qp(end->qp));
    if (end->cq)
        CHECK_OK(ibv_destroy_cq(end->cq)); // site: destroy_cq
    if (end->mr)
        CHECK_OK(ibv_dereg_mr(end->mr)); // site: dereg_mr
}

static void destroy_all(void)
{
    destroy_end(&us);
    destroy_end(&peer);
    if (ah)
        CHECK_OK(ibv_destroy_ah(ah));
    if (srq)
        CHECK_OK(ibv_destroy_srq(srq));
    if (channel)
        CHECK_OK(ibv_destroy_comp_channel(channel));
    if (adapter.context)
        adapter_close(&adapter);
}

// In two pieces, as receives are too.
static int post(const struct end *from, enum ibv_wr_opcode opcode, unsigned flags, uint32_t length)
{
    const struct end *to = from == &us ? &peer : &us;
    struct ibv_sge sges[] = {{(uintptr_t)from->bytes, 3, from->mr->lkey},
                             {(uintptr_t)from->bytes + 3, length - 3, from->mr->lkey}};
    struct ibv_send_wr *bad = NULL;
    struct ibv_send_wr wr = {.wr_id = WR_ID,
                             .sg_list = sges,
                             .num_sge = 2,
                             .opcode = opcode,
                             .send_flags = flags,
                             .wr.rdma = {(uintptr_t)to->bytes, to->mr->rkey}};

    if (type == IBV_QPT_UD) {
        wr.wr.ud.ah = ah;
        wr.wr.ud.remote_qpn = to->qp->qp_num;
        wr.wr.ud.remote_qkey = TEST_QKEY;
    }

    int error = ibv_post_send(from->qp, &wr, &bad); // site: post_send
    CHECK(bad == (error ? &wr : NULL));
    return error;
}

static void post_write(unsigned flags, uint32_t length)
{
    CHECK_OK(post(&us, IBV_WR_RDMA_WRITE, flags, length));
}

static void post_receive(const struct end *end, size_t offset)
{
    struct ibv_sge sges[] = {{(uintptr_t)end->bytes + offset, 7, end->mr->lkey},
                             {(uintptr_t)end->bytes + offset + 7, PAGE - 7, end->mr->lkey}};
    struct ibv_recv_wr wr = {.wr_id = offset, .sg_list = sges, .num_sge = 2}, *bad;

    CHECK_OK(srq ? ibv_post_srq_recv(srq, &wr, &bad) : ibv_post_recv(end->qp, &wr, &bad));
}

static struct ibv_wc expect(const struct end *end, enum ibv_wc_status status)
{
    struct ibv_wc wc;

    CHECK(cq_wait(end->cq, &wc, PATIENCE_MS));
    CHECK_EQUAL(wc.status, status);
    return wc;
}

static void succeed(const struct end *end)
{
    expect(end, IBV_WC_SUCCESS);
}

// Send buffers

static void changed_buffer(void)
{
    make_pair();
    for (int i = 0; i < 5; i++) {
        post_write(IBV_SEND_SIGNALED, SIZE - 1);
        us.bytes[SIZE - 2]++;
        succeed(&us);
    }
}

static void changed_unsignaled_buffer(void)
{
    make_pair();
    post_write(0, PAGE);
    us.bytes[PAGE - 1]++;
    post_write(IBV_SEND_SIGNALED, 8);
    succeed(&us);
}

static void changed_buffer_of_a_batch(void)
{
    make_pair();
    post_receive(&peer, 0);

    struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(us.qp);
    ibv_wr_start(qp);
    qp->wr_id = WR_ID;
    qp->wr_flags = IBV_SEND_SIGNALED;
    ibv_wr_send(qp);
    ibv_wr_set_sge(qp, us.mr->lkey, (uintptr_t)us.bytes, 8);
    CHECK_OK(ibv_wr_complete(qp)); // site: wr_complete
    us.bytes[0]++;

    struct ibv_cq_ex *cq = (struct ibv_cq_ex *)us.cq;
    while (ibv_start_poll(cq, &(struct ibv_poll_cq_attr){0}) == ENOENT)
        continue;
    CHECK_EQUAL(cq->status, IBV_WC_SUCCESS);
    ibv_end_poll(cq);
}

static void send_and_hear_the_answer(bool changes_early)
{
    make_pair();
    post_receive(&peer, 0);
    post_receive(&us, PAGE);
    CHECK_OK(post(&us, IBV_WR_SEND, 0, PAGE));
    us.bytes[100] += changes_early;
    succeed(&peer);
    CHECK_OK(post(&peer, IBV_WR_SEND, 0, 8));
    succeed(&us);
    us.bytes[200]++;
    post_write(IBV_SEND_SIGNALED, 8);
    succeed(&us);
}

static void changed_before_the_answer(void)
{
    send_and_hear_the_answer(true);
}

static void changed_after_the_answer(void)
{
    send_and_hear_the_answer(false);
}

static void send_what_is_being_read(unsigned flags)
{
    make_pair();
    post_receive(&peer, PAGE);
    memset(peer.bytes, 9, 32);
    CHECK_OK(post(&us, IBV_WR_RDMA_READ, 0, 32));
    CHECK_OK(post(&us, IBV_WR_SEND, IBV_SEND_SIGNALED | flags, 32));
    succeed(&us);
}

static void fenced(void)
{
    send_what_is_being_read(IBV_SEND_FENCE);
}

static void unfenced(void)
{
    send_what_is_being_read(0);
}

static void lawful_changes(void)
{
    make_pair();
    post_write(IBV_SEND_SIGNALED | IBV_SEND_INLINE, 32);
    us.bytes[0]++;
    succeed(&us);

    post_write(IBV_SEND_SIGNALED, 32);
    us.bytes[32]++; // just outside
    succeed(&us);
    us.bytes[0]++;

    // A READ may land on what an earlier request sends.
    post_receive(&peer, PAGE);
    memset(peer.bytes, 9, 32);
    CHECK_OK(post(&us, IBV_WR_SEND, 0, 32));
    CHECK_OK(post(&us, IBV_WR_RDMA_READ, IBV_SEND_SIGNALED, 32));
    succeed(&us);
    CHECK_EQUAL(us.bytes[0], 9);

    // A reset gives the buffers back.
    post_write(0, 32);
    qp_force(us.qp, IBV_QPS_RESET);
    qp_force(peer.qp, IBV_QPS_RESET);
    us.bytes[0]++;
    connect_up_to(IBV_QPS_RTS);
    for (int i = 1; i <= 3 * DEPTH; i++) {
        post_write(i % DEPTH ? 0 : IBV_SEND_SIGNALED, 32);
        if (i % DEPTH == 0)
            succeed(&us);
    }
}

// Memory

static void unmapped_source(void)
{
    make_pair();
    CHECK_ERRNO(mprotect(us.bytes, SIZE, PROT_NONE) == 0); // so that nothing else moves in
    post_write(IBV_SEND_SIGNALED, PAGE);
    expect(&us, IBV_WC_LOC_PROT_ERR);
    CHECK_ERRNO(mprotect(us.bytes, SIZE, PROT_READ) == 0);
}

static void unmapped_target(void)
{
    make_pair();
    post_receive(&peer, PAGE);
    CHECK_ERRNO(munmap(peer.bytes + PAGE, PAGE) == 0);
    CHECK_OK(post(&us, IBV_WR_SEND, IBV_SEND_SIGNALED, 8));
    expect(&peer, IBV_WC_LOC_PROT_ERR);
    expect(&us, IBV_WC_REM_OP_ERR);
}

static void unmapped_and_left_alone(void)
{
    make_pair();
    CHECK_ERRNO(munmap(us.bytes + PAGE, PAGE) == 0);
}

static void hole_in_an_on_demand_region(void)
{
    make_pair();
    CHECK_OK(ibv_dereg_mr(us.mr));
    CHECK_ERRNO(us.mr = ibv_reg_mr(adapter.pd, us.bytes, SIZE, IBV_ACCESS_ON_DEMAND));
    CHECK_ERRNO(mprotect(us.bytes, PAGE, PROT_NONE) == 0);
    post_write(IBV_SEND_SIGNALED, PAGE);
    expect(&us, IBV_WC_LOC_PROT_ERR);
}

// Queues

static void small_cq(void)
{
    cq_entries = DEPTH / 4;
    make_pair();
}

static void overrun_cq(void)
{
    struct ibv_async_event event;
    struct ibv_wc wc[DEPTH];

    small_cq();
    for (int i = 0; i < DEPTH; i++)
        post_write(IBV_SEND_SIGNALED, 8);
    CHECK_ERRNO(ibv_get_async_event(adapter.context, &event) == 0);
    CHECK(event.event_type == IBV_EVENT_CQ_ERR && event.element.cq == us.cq);
    ibv_ack_async_event(&event);
    CHECK(us.cq->cqe < DEPTH);
    CHECK_EQUAL(ibv_poll_cq(us.cq, DEPTH, wc), us.cq->cqe);
}

static void all_unsignaled(void)
{
    make_pair();
    for (int i = 0; i < DEPTH; i++)
        post_write(0, 8);
    CHECK_EQUAL(post(&us, IBV_WR_RDMA_WRITE, IBV_SEND_SIGNALED, 8), ENOMEM);
}

// The peer has taken each before the next is posted.
static void one_request_too_many(void)
{
    make_pair();
    for (int i = 0; i < DEPTH; i++) {
        post_receive(&peer, 0);
        CHECK_OK(post(&us, IBV_WR_SEND, IBV_SEND_SIGNALED, 8));
        succeed(&peer);
        usleep(2000);
    }
    CHECK_EQUAL(post(&us, IBV_WR_RDMA_WRITE, IBV_SEND_SIGNALED, 8), ENOMEM);
}

static void send_before_rts(void)
{
    make_ends();
    connect_up_to(IBV_QPS_RTR);
    post_write(IBV_SEND_SIGNALED, 8);
    step(&us, &peer, IBV_QPS_RTS);
    succeed(&us);
}

static void reset_to_reset(void)
{
    make_ends();
    qp_force(us.qp, IBV_QPS_RESET);
    connect_up_to(IBV_QPS_INIT);
    CHECK_EQUAL(qp_state(us.qp), IBV_QPS_INIT);
}

// Objects that have gone

static void destroyed_qp(void)
{
    make_pair();

    struct ibv_qp_ex *extended = ibv_qp_to_qp_ex(us.qp);
    CHECK_OK(ibv_destroy_qp(us.qp)); // site: destroy_qp
    CHECK_EQUAL(post(&us, IBV_WR_RDMA_WRITE, 0, 8), EINVAL);
    CHECK_EQUAL(ibv_modify_qp(us.qp, &(struct ibv_qp_attr){0}, IBV_QP_STATE), EINVAL);
    ibv_wr_start(extended);
    ibv_wr_send(extended);
    CHECK_EQUAL(ibv_wr_complete(extended), EINVAL);
    CHECK_EQUAL(ibv_destroy_qp(us.qp), EINVAL);
    us.qp = NULL;
}

static void destroyed_cq(void)
{
    struct ibv_cq *cq = ibv_create_cq(adapter.context, 1, NULL, NULL, 0);
    struct ibv_wc wc;

    CHECK_OK(ibv_destroy_cq(cq));
    CHECK(ibv_poll_cq(cq, 1, &wc) < 0);
    CHECK_REFUSED(make_qp(cq), EINVAL);
}

static void destroyed_mr(void)
{
    make_pair();

    struct ibv_mr copy = *us.mr;
    CHECK_OK(ibv_dereg_mr(us.mr));
    us.mr = &copy;
    post_write(IBV_SEND_SIGNALED, 8);
    expect(&us, IBV_WC_LOC_PROT_ERR);
    us.mr = NULL;
}

static void destroyed_ah(void)
{
    make_datagram_pair();
    CHECK_OK(ibv_destroy_ah(ah));
    CHECK_EQUAL(post(&us, IBV_WR_SEND, 0, 8), EINVAL);
    ah = NULL;
}

static void closed_context(void)
{
    adapter_close(&adapter);
    CHECK_REFUSED(ibv_alloc_pd(adapter.context), EINVAL);
    CHECK_REFUSED(ibv_reg_mr(adapter.pd, &adapter, sizeof adapter, 0), EINVAL);
    adapter.context = NULL;
}

// Far more than the quarantine holds.
static void many_objects(void)
{
    struct ibv_pd *pd = NULL;

    for (int i = 0; i < 20000; i++) {
        CHECK_ERRNO(pd = ibv_alloc_pd(adapter.context));
        CHECK_OK(ibv_dealloc_pd(pd));
    }
    CHECK_EQUAL(ibv_dealloc_pd(pd), EINVAL);
}

// Events

static void fetch_an_event(void)
{
    struct ibv_cq *cq;
    void *context;

    CHECK_ERRNO(channel = ibv_create_comp_channel(adapter.context));
    make_pair();
    CHECK_OK(ibv_req_notify_cq(us.cq, 0));
    post_write(IBV_SEND_SIGNALED, 8);
    CHECK_ERRNO(ibv_get_cq_event(channel, &cq, &context) == 0);
}

static void unacknowledged_event(void)
{
    fetch_an_event();
}

static void unacknowledged_async_event(void)
{
    struct ibv_srq_init_attr init = {.attr = {.max_wr = DEPTH, .max_sge = 2}};
    struct ibv_async_event event;

    CHECK_ERRNO(srq = ibv_create_srq(adapter.pd, &init));
    make_pair();
    qp_force(us.qp, IBV_QPS_ERR);
    CHECK_ERRNO(ibv_get_async_event(adapter.context, &event) == 0);
}

static void acknowledged_twice(void)
{
    fetch_an_event();
    ibv_ack_cq_events(us.cq, 2);
}

static void *acknowledge(void *cq)
{
    usleep(5000);
    ibv_ack_cq_events(cq, 1);
    return NULL;
}

static void acknowledged_by_another_thread(void)
{
    pthread_t thread;

    fetch_an_event();
    CHECK_OK(pthread_create(&thread, NULL, acknowledge, us.cq));
    destroy_end(&us);
    us = (struct end){0};
    CHECK_OK(pthread_join(thread, NULL));
}

// Leaks

static void leak(void)
{
    make_pair();
    printf("unflushed");
    exit(0);
}

static void leak_at_close(void)
{
    CHECK_ERRNO(ibv_close_device(adapter.context) == 0);
    adapter.context = NULL;
}

static void clean_up_at_exit(void)
{
    make_pair();
    CHECK(atexit(destroy_all) == 0);
    exit(0);
}

static void child_exits(void)
{
    changed_unsignaled_buffer();

    pid_t child = fork();
    if (child == 0)
        exit(0);
    await_success(child);
}

// What is undefined

static void print_bytes(const uint8_t *bytes, int count)
{
    for (int i = 0; i < count; i++)
        printf("%02x", bytes[i]);
    printf("\n");
}

// Prints the GRH area and the payload of two datagrams, and checks the way back.
static void datagrams(void)
{
    make_datagram_pair();
    memcpy(us.bytes, "payload", 8);
    post_receive(&peer, 0);
    post_receive(&peer, PAGE);
    for (int i = 0; i < 2; i++) {
        CHECK_OK(post(&us, IBV_WR_SEND, 0, 8));

        struct ibv_wc wc = expect(&peer, IBV_WC_SUCCESS);
        uint8_t *bytes = peer.bytes + wc.wr_id;
        struct ibv_ah_attr back;

        CHECK(wc.byte_len == GRH + 8 && wc.src_qp == us.qp->qp_num);
        CHECK(!ibv_init_ah_from_wc(adapter.context, ADAPTER_PORT, &wc, (void *)bytes, &back));
        CHECK(memcmp(&back.grh.dgid, &adapter.gid, sizeof adapter.gid) == 0);
        print_bytes(bytes, GRH + 8);
    }
}

static void shared_datagrams(void)
{
    struct ibv_srq_init_attr init = {.attr = {.max_wr = DEPTH, .max_sge = 2}};

    CHECK_ERRNO(srq = ibv_create_srq(adapter.pd, &init));
    datagrams();
}

static void ipv6_datagrams(void)
{
    adapter_close(&adapter);
    adapter_open(&adapter, NULL, 0);
    datagrams();
}

static void print_completion(const char *name, struct ibv_wc wc)
{
    CHECK(wc.qp_num == us.qp->qp_num || wc.qp_num == peer.qp->qp_num);
    printf("%s wr_id=%llu receive=%d byte_len=%x imm_data=%x\n", name, (unsigned long long)wc.wr_id,
           (wc.opcode & IBV_WC_RECV) != 0, wc.byte_len, ntohl(wc.imm_data));
}

static void completions(void)
{
    make_pair();
    post_receive(&peer, 0);
    post_receive(&peer, PAGE);
    CHECK_OK(post(&us, IBV_WR_SEND_WITH_IMM, IBV_SEND_SIGNALED, 8));
    print_completion("send", expect(&us, IBV_WC_SUCCESS));
    print_completion("receive", expect(&peer, IBV_WC_SUCCESS));
    CHECK_OK(post(&us, IBV_WR_RDMA_READ, IBV_SEND_SIGNALED, 8));
    print_completion("read", expect(&us, IBV_WC_SUCCESS));
    qp_force(peer.qp, IBV_QPS_ERR);
    print_completion("flushed", expect(&peer, IBV_WC_WR_FLUSH_ERR));
}

static const struct {
    const char *name;
    void (*commit)(void);
} misuses[] = {
    NAMED(changed_buffer),
    NAMED(changed_unsignaled_buffer),
    NAMED(changed_buffer_of_a_batch),
    NAMED(changed_before_the_answer),
    NAMED(changed_after_the_answer),
    NAMED(fenced),
    NAMED(unfenced),
    NAMED(lawful_changes),
    NAMED(unmapped_source),
    NAMED(unmapped_target),
    NAMED(unmapped_and_left_alone),
    NAMED(hole_in_an_on_demand_region),
    NAMED(small_cq),
    NAMED(overrun_cq),
    NAMED(all_unsignaled),
    NAMED(one_request_too_many),
    NAMED(send_before_rts),
    NAMED(reset_to_reset),
    NAMED(destroyed_qp),
    NAMED(destroyed_cq),
    NAMED(destroyed_mr),
    NAMED(destroyed_ah),
    NAMED(closed_context),
    NAMED(many_objects),
    NAMED(unacknowledged_event),
    NAMED(unacknowledged_async_event),
    NAMED(acknowledged_twice),
    NAMED(acknowledged_by_another_thread),
    NAMED(leak),
    NAMED(leak_at_close),
    NAMED(clean_up_at_exit),
    NAMED(child_exits),
    NAMED(datagrams),
    NAMED(shared_datagrams),
    NAMED(ipv6_datagrams),
    NAMED(completions),
};

int main(int argc, char **argv)
{
    CHECK(argc == 2);
    adapter_open(&adapter, NULL, DEFAULT_GID);
    for (size_t i = 0; i < COUNT_OF(misuses); i++) {
        if (strcmp(argv[1], misuses[i].name) == 0) {
            misuses[i].commit();
            destroy_all();
            return 0;
        }
    }
    FAIL("there is no misuse called %s", argv[1]);
}
