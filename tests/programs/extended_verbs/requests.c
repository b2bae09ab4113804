// The ibv_wr_* calls, atomic write and rate limits.
#include "extended_verbs/rig.h"

#include "support/clock.h"

#include <sys/wait.h>
#include <unistd.h>

static struct ibv_qp_ex *start(void)
{
    struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(rig.qp);

    ibv_wr_start(qp);
    qp->wr_id = 0;
    qp->wr_flags = IBV_SEND_SIGNALED;
    return qp;
}

static void set_scratch(struct ibv_qp_ex *qp, uint32_t offset, uint32_t length)
{
    ibv_wr_set_sge(qp, rig.scratch_mr->lkey, (uintptr_t)rig.scratch + offset, length);
}

// Each request takes its bytes from `scratch`, and they go to the same offset in the target's.
static void send_one_of_each(struct place remote)
{
    struct ibv_sge halves[] = {scratch_sge(5), scratch_sge(LONG - 5)};
    uint8_t copy[40];
    struct ibv_data_buf pieces[] = {{copy, 7}, {NULL, 0}, {copy + 7, 23}};
    struct ibv_qp_ex *qp = start();

    halves[1].addr += 5;
    memcpy(copy, rig.scratch + LONG, sizeof copy);
    ibv_wr_send(qp);
    ibv_wr_set_sge_list(qp, 2, halves);
    qp->wr_id++;
    ibv_wr_rdma_write(qp, remote.key, remote.address + LONG);
    ibv_wr_set_inline_data_list(qp, 3, pieces);
    qp->wr_id++;
    ibv_wr_rdma_write_imm(qp, remote.key, remote.address + LONG + 30, 0x1111);
    ibv_wr_set_inline_data(qp, copy + 30, 10);
    qp->wr_id++;
    ibv_wr_send_imm(qp, 0x2222); // with no data
    memset(copy, 0, sizeof copy);
    memset(halves, 0, sizeof halves);
    CHECK_OK(ibv_wr_complete(qp));
    for (uint64_t wr_id = 0; wr_id < 4; wr_id++)
        CHECK_EQUAL(wait_for(IBV_WC_SUCCESS).wr_id, wr_id);
}

static void check_batch(enum ibv_qp_type type)
{
    uint64_t pattern = fresh_pattern();

    rig_use_qp(type, rig.adapter.pd, rig.cq);
    for (int i = 0; rig.is_target && i < 3; i++)
        post_receive(scratch_sge(LONG));

    struct place remote = targets(place_in(rig.scratch_mr, 0));
    if (rig.is_target) {
        CHECK_EQUAL(wait_for(IBV_WC_SUCCESS).byte_len, LONG);
        CHECK_EQUAL(wait_for(IBV_WC_SUCCESS).imm_data, 0x1111);

        struct ibv_wc wc = wait_for(IBV_WC_SUCCESS);
        CHECK(wc.imm_data == 0x2222 && wc.byte_len == 0);
        CHECK_EQUAL(pattern_compare(rig.scratch, LONG + 40, pattern, 0), LONG + 40);
    } else {
        pattern_fill(rig.scratch, LONG + 40, pattern, 0);
        send_one_of_each(remote);
    }
}

static void a_batch_copies_its_lists_and_inline_data(void)
{
    check_batch(IBV_QPT_RC);
    check_batch(IBV_QPT_UC);
}

static void a_batch_reads_and_runs_atomics(void)
{
    uint64_t *words = (uint64_t *)(void *)rig.scratch, value = 0x0123456789abcdef;

    memset(words, 0, 32);
    words[0] = rig.is_target ? 10 : 0;

    struct place remote = targets(place_in(rig.scratch_mr, 0));
    if (!rig.is_target) {
        struct ibv_qp_ex *qp = start();

        ibv_wr_atomic_fetch_add(qp, remote.key, remote.address, 5);
        set_scratch(qp, 0, 8);
        ibv_wr_atomic_cmp_swp(qp, remote.key, remote.address, 15, 70);
        set_scratch(qp, 8, 8);
        ibv_wr_atomic_write(qp, remote.key, remote.address + 8, &value);
        value = 0;
        ibv_wr_rdma_read(qp, remote.key, remote.address);
        set_scratch(qp, 16, 16);
        CHECK_OK(ibv_wr_complete(qp));
        CHECK_EQUAL(wait_for(IBV_WC_SUCCESS).opcode, IBV_WC_FETCH_ADD);
        CHECK_EQUAL(wait_for(IBV_WC_SUCCESS).opcode, IBV_WC_COMP_SWAP);
        CHECK_EQUAL(wait_for(IBV_WC_SUCCESS).opcode, IBV_WC_ATOMIC_WRITE);
        CHECK_EQUAL(wait_for(IBV_WC_SUCCESS).opcode, IBV_WC_RDMA_READ);
        CHECK(words[0] == 10 && words[1] == 15 && words[2] == 70 && words[3] == 0x0123456789abcdef);
    }
    meet();
}

static void an_atomic_write_is_of_eight_aligned_bytes(void)
{
    struct ibv_mr *mr =
        register_memory(rig.memory, 64, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);
    uint8_t expected[64] = {0};

    memset(rig.memory, 0, sizeof expected);
    memset(rig.scratch, 0xab, 16);
    memset(expected + 8, rig.is_target ? 0xab : 0, 8);
    expect_request(IBV_WR_ATOMIC_WRITE, scratch_sge(8), place_in(mr, 8), IBV_WC_SUCCESS);
    expect_request(IBV_WR_ATOMIC_WRITE, scratch_sge(8), place_in(mr, 20), IBV_WC_REM_INV_REQ_ERR);
    expect_request(IBV_WR_ATOMIC_WRITE, scratch_sge(16), place_in(mr, 32), IBV_WC_LOC_LEN_ERR);
    CHECK(memcmp(rig.memory, expected, sizeof expected) == 0);
    expect_denied(IBV_WR_ATOMIC_WRITE, place_in(mr, 64), 8);
    CHECK_OK(ibv_dereg_mr(mr));
}

static void add_writes(struct ibv_qp_ex *qp, struct place remote, unsigned count)
{
    for (unsigned i = 0; i < count; i++) {
        ibv_wr_rdma_write(qp, remote.key, remote.address);
        set_scratch(qp, 0, 8);
    }
}

static void spoil_batches(struct place remote)
{
    struct ibv_sge too_many[MAX_SGE + 1] = {0};
    struct ibv_qp_ex *qp = start();

    add_writes(qp, remote, 3);
    check_silence();
    ibv_wr_abort(qp);

    add_writes(start(), remote, QUEUE_DEPTH + 1);
    CHECK_EQUAL(ibv_wr_complete(qp), ENOMEM);
    ibv_wr_abort(qp); // needless, but harmless

    add_writes(start(), remote, 2);
    ibv_wr_set_sge_list(qp, COUNT_OF(too_many), too_many);
    add_writes(qp, remote, 1);
    CHECK_EQUAL(ibv_wr_complete(qp), ENOMEM);

    add_writes(start(), remote, 2);
    ibv_wr_set_inline_data(qp, rig.scratch, SIZE_MAX);
    CHECK_EQUAL(ibv_wr_complete(qp), ENOMEM);

    add_writes(start(), remote, 2);
    ibv_wr_rdma_read(qp, remote.key, remote.address);
    ibv_wr_set_inline_data(qp, rig.scratch, 8);
    CHECK_EQUAL(ibv_wr_complete(qp), EINVAL);

    set_scratch(start(), 0, 8);
    CHECK_EQUAL(ibv_wr_complete(qp), EINVAL);
    CHECK_OK(ibv_wr_complete(start()));
    check_silence();
}

// With one slot taken, only the last request of the batch finds the queue full.
static void overflow_then_fill(struct place remote, struct place elsewhere)
{
    struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(rig.qp);

    post_request(IBV_WR_RDMA_WRITE, scratch_sge(8), elsewhere);
    add_writes(start(), remote, QUEUE_DEPTH);
    CHECK_EQUAL(ibv_wr_complete(qp), ENOMEM);
    wait_for(IBV_WC_SUCCESS);
    add_writes(start(), elsewhere, QUEUE_DEPTH);
    CHECK_OK(ibv_wr_complete(qp));
    for (int i = 0; i < QUEUE_DEPTH; i++)
        wait_for(IBV_WC_SUCCESS);
    check_silence();
}

static void a_batch_that_fails_or_is_aborted_does_nothing(void)
{
    uint64_t pattern = fresh_pattern();

    if (rig.is_target)
        pattern_fill(rig.scratch, 8, pattern, 0);

    struct place remote = targets(place_in(rig.scratch_mr, 0));
    if (!rig.is_target) {
        spoil_batches(remote);
        overflow_then_fill(remote, (struct place){remote.address + 8, remote.key});
    }
    meet();
    CHECK(!rig.is_target || pattern_compare(rig.scratch, 8, pattern, 0) == 8);
}

static void a_batch_addresses_datagrams(void)
{
    enum { GRH = 40, LENGTH = 200 };
    uint64_t pattern = fresh_pattern();

    rig_use_qp(IBV_QPT_UD, rig.adapter.pd, rig.cq);
    if (rig.is_target)
        post_receive(scratch_sge(LONG));
    meet();
    if (rig.is_target) {
        CHECK_EQUAL(wait_for(IBV_WC_SUCCESS).byte_len, GRH + LENGTH);
        CHECK_EQUAL(pattern_compare(rig.scratch + GRH, LENGTH, pattern, 0), LENGTH);
        return;
    }

    struct ibv_ah_attr route = adapter_route(&rig.adapter, &rig.peer);
    struct ibv_ah *ah = ibv_create_ah(rig.adapter.pd, &route);
    struct ibv_qp_ex *qp = start();

    pattern_fill(rig.scratch, LENGTH, pattern, 0);
    ibv_wr_send(qp);
    CHECK_EQUAL(ibv_wr_complete(qp), EINVAL);
    ibv_wr_send(start());
    ibv_wr_set_ud_addr(qp, ah, rig.peer.qpn, TEST_QKEY);
    set_scratch(qp, 0, LENGTH);
    CHECK_OK(ibv_wr_complete(qp));
    wait_for(IBV_WC_SUCCESS);
    CHECK_OK(ibv_destroy_ah(ah));
}

static void a_qp_is_refused_what_it_cannot_do(void)
{
    struct ibv_qp_init_attr_ex init = {.send_cq = rig.cq,
                                       .recv_cq = rig.cq,
                                       .qp_type = IBV_QPT_UC,
                                       .comp_mask = IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
                                       .pd = rig.adapter.pd};
    const uint64_t beyond[] = {IBV_QP_EX_WITH_RDMA_READ, IBV_QP_EX_WITH_TSO, 1 << 11, 1ULL << 40};

    CHECK_REFUSED(ibv_create_qp_ex(rig.adapter.context, &init), EINVAL);
    init.comp_mask |= IBV_QP_INIT_ATTR_PD;
    for (size_t i = 0; i < COUNT_OF(beyond); i++) {
        init.send_ops_flags = beyond[i];
        CHECK_REFUSED(ibv_create_qp_ex(rig.adapter.context, &init), EOPNOTSUPP);
    }
    init.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_CREATE_FLAGS;

    struct ibv_qp *plain = ibv_create_qp_ex(rig.adapter.context, &init);
    CHECK_ERRNO(plain);
    CHECK(!ibv_qp_to_qp_ex(plain));
    CHECK_EQUAL(ibv_modify_qp_rate_limit(plain, &(struct ibv_qp_rate_limit_attr){.rate_limit = 1}),
                EINVAL);
    CHECK_OK(ibv_destroy_qp(plain));
    init.create_flags = IBV_QP_CREATE_SCATTER_FCS;
    CHECK_REFUSED(ibv_create_qp_ex(rig.adapter.context, &init), EOPNOTSUPP);
}

// However busy the machine is, a limit can only make this slower.
static void a_rate_limit_holds_a_write_back(void)
{
    enum { KBPS = 80000, BURST = 16384, LEAST_US = (MEMORY_BYTES - BURST) / (KBPS / 8000) };
    struct ibv_qp_rate_limit_attr limit = {.rate_limit = KBPS, .max_burst_sz = BURST};
    struct ibv_mr *mr = register_memory(rig.memory, MEMORY_BYTES, FULL_ACCESS);
    struct ibv_qp_attr attr;

    CHECK_OK(ibv_modify_qp_rate_limit(rig.qp, &limit));
    CHECK_OK(ibv_query_qp(rig.qp, &attr, IBV_QP_RATE_LIMIT, &(struct ibv_qp_init_attr){0}));
    CHECK_EQUAL(attr.rate_limit, KBPS);

    uint64_t began = now_us();
    expect_write(place_in(mr, 0), rig.memory, MEMORY_BYTES);
    CHECK(now_us() - began >= LEAST_US);

    // At this rate it would take hours, unless the limit is lifted.
    attr.rate_limit = 1;
    CHECK_OK(ibv_modify_qp(rig.qp, &attr, IBV_QP_RATE_LIMIT));

    struct place remote = targets(place_in(mr, 0));
    if (!rig.is_target) {
        post_request(IBV_WR_RDMA_WRITE, scratch_sge(MEMORY_BYTES), remote);
        check_silence();
        CHECK_OK(ibv_modify_qp_rate_limit(rig.qp, &(struct ibv_qp_rate_limit_attr){0}));
        wait_for(IBV_WC_SUCCESS);
    }
    meet();
    CHECK_OK(ibv_dereg_mr(mr));
}

static void a_child_is_refused_though_its_parent_was_in_a_batch(void)
{
    struct ibv_qp_ex *qp = start();
    pid_t child = fork();
    int status;

    CHECK_ERRNO(child >= 0);
    if (child == 0) {
        alarm(PATIENCE_MS / 1000);
        ibv_wr_start(qp);
        ibv_wr_send(qp);
        set_scratch(qp, 0, 8);
        _exit(ibv_wr_complete(qp));
    }
    ibv_wr_abort(qp);
    CHECK_ERRNO(waitpid(child, &status, 0) == child);
    CHECK(WIFEXITED(status) && WEXITSTATUS(status) == EIO);
}

const struct test_case request_cases[] = {
    NAMED(a_batch_copies_its_lists_and_inline_data),
    NAMED(a_batch_reads_and_runs_atomics),
    NAMED(an_atomic_write_is_of_eight_aligned_bytes),
    NAMED(a_batch_that_fails_or_is_aborted_does_nothing),
    NAMED(a_batch_addresses_datagrams),
    NAMED(a_child_is_refused_though_its_parent_was_in_a_batch),
    NAMED(a_qp_is_refused_what_it_cannot_do),
    NAMED(a_rate_limit_holds_a_write_back),
    {0},
};
