#include "extended_verbs/rig.h"

enum { PORT = 18515, PSN_STEP = 0x10000 };

struct rig rig;

void rig_open(const char *server)
{
    rig.is_target = !server;
    rig.channel = side_channel_open(server, PORT, PATIENCE_MS / 1000);
    adapter_open(&rig.adapter, NULL, DEFAULT_GID);
    rig.cq = ibv_create_cq(rig.adapter.context, 2 * QUEUE_DEPTH, NULL, NULL, 0);
    CHECK_ERRNO(rig.cq);
    rig.memory = map_pages(MEMORY_BYTES);
    rig.scratch = map_pages(MEMORY_BYTES);
    rig.scratch_mr = register_memory(rig.scratch, MEMORY_BYTES, FULL_ACCESS);
}

// The PD goes only if every case has given back all that it made.
void rig_close(void)
{
    meet();
    CHECK_OK(ibv_destroy_qp(rig.qp));
    CHECK_OK(ibv_destroy_cq(rig.cq));
    CHECK_OK(ibv_dereg_mr(rig.scratch_mr));
    adapter_close(&rig.adapter);
}

static uint64_t operations_of(enum ibv_qp_type type)
{
    uint64_t operations = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM;

    if (type != IBV_QPT_UD)
        operations |= IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM |
                      IBV_QP_EX_WITH_BIND_MW | IBV_QP_EX_WITH_LOCAL_INV;
    if (type == IBV_QPT_RC)
        operations |= IBV_QP_EX_WITH_RDMA_READ | IBV_QP_EX_WITH_SEND_WITH_INV |
                      IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP | IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD |
                      IBV_QP_EX_WITH_ATOMIC_WRITE;
    return operations;
}

void rig_use_qp(enum ibv_qp_type type, struct ibv_pd *pd, struct ibv_cq *cq)
{
    struct ibv_qp_init_attr_ex init = {.send_cq = cq,
                                       .recv_cq = cq,
                                       .cap = {QUEUE_DEPTH, QUEUE_DEPTH, MAX_SGE, MAX_SGE, 64},
                                       .qp_type = type,
                                       .comp_mask =
                                           IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
                                       .pd = pd,
                                       .send_ops_flags = operations_of(type)};

    meet();
    if (rig.qp)
        CHECK_OK(ibv_destroy_qp(rig.qp));
    rig.qp = ibv_create_qp_ex(rig.adapter.context, &init);
    CHECK_ERRNO(rig.qp);
    CHECK_EQUAL(init.cap.max_send_wr, QUEUE_DEPTH);
    rig_reconnect();
}

// The PSN only grows, so a packet that is left over from before is taken for a duplicate.
void rig_reconnect(void)
{
    static uint32_t psn;
    struct qp_settings settings = qp_default_settings(&rig.adapter);

    psn = (psn + PSN_STEP) & 0xffffff;

    struct qp_address mine = qp_address_of(&rig.adapter, rig.qp, psn);
    meet();
    qp_force(rig.qp, IBV_QPS_RESET);
    side_channel_swap(rig.channel, &mine, &rig.peer, sizeof mine);
    qp_connect(&rig.adapter, rig.qp, psn, &rig.peer, &settings);
    meet();
}

void meet(void)
{
    side_channel_barrier(rig.channel);
}

uint64_t fresh_pattern(void)
{
    static uint64_t last;

    return ++last;
}

struct ibv_mr *register_memory(void *start, size_t length, unsigned access)
{
    struct ibv_mr *mr = ibv_reg_mr(rig.adapter.pd, start, length, access);

    CHECK_ERRNO(mr);
    return mr;
}

struct ibv_sge scratch_sge(uint32_t length)
{
    return (struct ibv_sge){(uintptr_t)rig.scratch, length, rig.scratch_mr->lkey};
}

struct place targets(struct place mine)
{
    uint64_t sent[] = {mine.address, mine.key}, theirs[2];

    side_channel_swap(rig.channel, sent, theirs, sizeof sent);
    return rig.is_target ? mine : (struct place){theirs[0], (uint32_t)theirs[1]};
}

struct ibv_wc wait_for(enum ibv_wc_status status)
{
    struct ibv_wc wc;

    CHECK(cq_wait(rig.qp->send_cq, &wc, PATIENCE_MS));
    if (wc.status != status)
        FAIL("the status is \"%s\", not \"%s\"", ibv_wc_status_str(wc.status),
             ibv_wc_status_str(status));
    return wc;
}

void check_silence(void)
{
    struct ibv_wc wc;

    CHECK(!cq_wait(rig.qp->send_cq, &wc, SILENCE_MS));
}

void post(struct ibv_send_wr wr)
{
    struct ibv_send_wr *bad;

    wr.send_flags |= IBV_SEND_SIGNALED;
    CHECK_OK(ibv_post_send(rig.qp, &wr, &bad));
}

void post_receive(struct ibv_sge sge)
{
    struct ibv_recv_wr wr = {.sg_list = &sge, .num_sge = 1}, *bad;

    CHECK_OK(ibv_post_recv(rig.qp, &wr, &bad));
}

void post_request(enum ibv_wr_opcode opcode, struct ibv_sge local, struct place remote)
{
    struct ibv_send_wr wr = {.sg_list = &local, .num_sge = 1, .opcode = opcode};

    if (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD || opcode == IBV_WR_ATOMIC_CMP_AND_SWP) {
        wr.wr.atomic.remote_addr = remote.address;
        wr.wr.atomic.rkey = remote.key;
        wr.wr.atomic.compare_add = opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
        wr.wr.atomic.swap = 1;
    } else {
        wr.wr.rdma.remote_addr = remote.address;
        wr.wr.rdma.rkey = remote.key;
    }
    post(wr);
}

void expect_request(enum ibv_wr_opcode opcode, struct ibv_sge local, struct place place,
                    enum ibv_wc_status status)
{
    place = targets(place);
    if (!rig.is_target) {
        post_request(opcode, local, place);
        wait_for(status);
    }
    meet();
    if (status != IBV_WC_SUCCESS)
        rig_reconnect();
}

// A sender that fails by itself never completes the receive.
void expect_send(struct ibv_sge from, struct ibv_sge to, enum ibv_wc_status sent,
                 enum ibv_wc_status received)
{
    if (rig.is_target)
        post_receive(to);
    meet();
    if (!rig.is_target) {
        post_request(IBV_WR_SEND, from, (struct place){0});
        wait_for(sent);
    } else if (sent != IBV_WC_LOC_PROT_ERR) {
        struct ibv_wc wc = wait_for(received);

        CHECK(received != IBV_WC_SUCCESS || wc.byte_len == from.length);
    }
    meet();
    if (sent != IBV_WC_SUCCESS)
        rig_reconnect();
}

static uint64_t paint_memory(void)
{
    uint64_t background = fresh_pattern();

    pattern_fill(rig.memory, MEMORY_BYTES, background, 0);
    return background;
}

void expect_write(struct place place, uint8_t *where, uint32_t length)
{
    uint64_t background = paint_memory(), pattern = fresh_pattern();
    size_t offset = (uintptr_t)where - (uintptr_t)rig.memory;

    pattern_fill(rig.scratch, length, pattern, 0);
    expect_request(IBV_WR_RDMA_WRITE, scratch_sge(length), place, IBV_WC_SUCCESS);
    if (!rig.is_target)
        return;
    CHECK_EQUAL(pattern_compare(where, length, pattern, 0), length);
    if (offset < MEMORY_BYTES)
        pattern_fill(where, length, background, offset);
    CHECK_EQUAL(pattern_compare(rig.memory, MEMORY_BYTES, background, 0), MEMORY_BYTES);
}

void expect_read(struct place place, uint8_t *where, uint32_t length)
{
    uint64_t pattern = fresh_pattern();

    if (rig.is_target)
        pattern_fill(where, length, pattern, 0);
    expect_request(IBV_WR_RDMA_READ, scratch_sge(length), place, IBV_WC_SUCCESS);
    if (!rig.is_target)
        CHECK_EQUAL(pattern_compare(rig.scratch, length, pattern, 0), length);
}

void expect_denied(enum ibv_wr_opcode opcode, struct place place, uint32_t length)
{
    uint64_t background = paint_memory();

    expect_request(opcode, scratch_sge(length), place, IBV_WC_REM_ACCESS_ERR);
    CHECK_EQUAL(pattern_compare(rig.memory, MEMORY_BYTES, background, 0), MEMORY_BYTES);
}
