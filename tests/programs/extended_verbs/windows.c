// Memory windows of both types, and their invalidation.
#include "extended_verbs/rig.h"

enum { OFFSET = 4104, READ_WRITE = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE };

static struct ibv_mr *region;
static struct ibv_mw *window;

// The region gives no remote access of its own.
static void begin(enum ibv_mw_type type)
{
    region = register_memory(rig.memory, MEMORY_BYTES, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND);
    window = ibv_alloc_mw(rig.adapter.pd, type);
    CHECK_ERRNO(window);
}

static void end(void)
{
    CHECK_OK(ibv_dealloc_mw(window));
    CHECK_OK(ibv_dereg_mr(region));
}

static struct ibv_mw_bind_info span(size_t offset, uint64_t length, unsigned access)
{
    return (struct ibv_mw_bind_info){region, (uintptr_t)rig.memory + offset, length, access};
}

// Returns the place of the window's first byte.
static struct place try_bind(struct ibv_mw_bind_info info, enum ibv_wc_status status)
{
    uint32_t key = ibv_inc_rkey(window->rkey);

    if (window->type == IBV_MW_TYPE_1)
        CHECK_OK(ibv_bind_mw(rig.qp, window, &(struct ibv_mw_bind){7, IBV_SEND_SIGNALED, info}));
    else
        post((struct ibv_send_wr){
            .wr_id = 7, .opcode = IBV_WR_BIND_MW, .bind_mw = {window, key, info}});

    struct ibv_wc wc = wait_for(status);
    CHECK_EQUAL(wc.wr_id, 7);
    if (status == IBV_WC_SUCCESS) {
        CHECK_EQUAL(wc.opcode, IBV_WC_BIND_MW);
        if (window->type == IBV_MW_TYPE_2)
            window->rkey = key;
    } else {
        rig_reconnect();
    }
    return (struct place){info.mw_access_flags & IBV_ACCESS_ZERO_BASED ? 0 : info.addr,
                          window->rkey};
}

static struct place bind_to(size_t offset, uint64_t length, unsigned access)
{
    return try_bind(span(offset, length, access), IBV_WC_SUCCESS);
}

static void check_bounds_and_rights(enum ibv_mw_type type)
{
    begin(type);
    expect_denied(IBV_WR_RDMA_READ, (struct place){(uintptr_t)rig.memory, window->rkey}, 1);

    struct place place = bind_to(OFFSET, LONG, READ_WRITE);
    expect_write(place, rig.memory + OFFSET, LONG);
    expect_read(place, rig.memory + OFFSET, LONG);
    expect_denied(IBV_WR_RDMA_WRITE, place, LONG + 1);
    expect_denied(IBV_WR_RDMA_WRITE, (struct place){place.address - 1, place.key}, 2);
    expect_denied(IBV_WR_ATOMIC_FETCH_AND_ADD, place, 8);
    expect_denied(IBV_WR_RDMA_WRITE, place_in(region, OFFSET), 1);
    expect_write(place, rig.memory + OFFSET, 1);
    // A window's key is no lkey.
    expect_send((struct ibv_sge){place.address, 8, place.key}, scratch_sge(8), IBV_WC_LOC_PROT_ERR,
                0);
    CHECK_EQUAL(ibv_dereg_mr(region), EBUSY);
    CHECK_OK(ibv_dealloc_mw(window));
    expect_denied(IBV_WR_RDMA_WRITE, place, 1);
    CHECK_OK(ibv_dereg_mr(region));
}

static void a_window_gives_only_what_it_was_bound_to(void)
{
    check_bounds_and_rights(IBV_MW_TYPE_1);
    check_bounds_and_rights(IBV_MW_TYPE_2);
}

static void type_1_moves_with_each_bind_and_outlives_its_qp(void)
{
    begin(IBV_MW_TYPE_1);

    struct place first = bind_to(0, LONG, READ_WRITE);
    struct place second = bind_to(OFFSET, LONG, IBV_ACCESS_REMOTE_READ);
    CHECK(first.key != second.key);
    expect_denied(IBV_WR_RDMA_READ, (struct place){second.address, first.key}, 1);
    expect_denied(IBV_WR_RDMA_WRITE, second, 1);
    rig_use_qp(IBV_QPT_RC, rig.adapter.pd, rig.cq);
    expect_read(second, rig.memory + OFFSET, LONG);

    struct place none = bind_to(OFFSET, 0, READ_WRITE);
    expect_denied(IBV_WR_RDMA_READ, second, 1);
    expect_denied(IBV_WR_RDMA_READ, none, 1);
    CHECK_OK(ibv_dereg_mr(region));
    CHECK_OK(ibv_dealloc_mw(window));
}

static void type_2_can_be_zero_based_and_serves_one_qp(void)
{
    begin(IBV_MW_TYPE_2);

    struct place place = bind_to(OFFSET, LONG, REMOTE_ACCESS | IBV_ACCESS_ZERO_BASED);
    uint64_t *word = (uint64_t *)(void *)(rig.memory + OFFSET + 8);

    expect_write((struct place){5, place.key}, rig.memory + OFFSET + 5, LONG - 5);
    *word = 41;
    expect_request(IBV_WR_ATOMIC_FETCH_AND_ADD, scratch_sge(8), (struct place){8, place.key},
                   IBV_WC_SUCCESS);
    CHECK_EQUAL(*word, rig.is_target ? 42 : 41);

    // The first QP stays, so that the second cannot have its number.
    struct ibv_qp *binder = rig.qp;
    rig.qp = NULL;
    rig_use_qp(IBV_QPT_RC, rig.adapter.pd, rig.cq);
    expect_denied(IBV_WR_RDMA_WRITE, place, 1);
    CHECK_OK(ibv_destroy_qp(binder));
    end();
}

static void invalidate(uint32_t key, enum ibv_wc_status status)
{
    post((struct ibv_send_wr){.opcode = IBV_WR_LOCAL_INV, .invalidate_rkey = key});

    struct ibv_wc wc = wait_for(status);
    if (status == IBV_WC_SUCCESS)
        CHECK_EQUAL(wc.opcode, IBV_WC_LOCAL_INV);
    else
        rig_reconnect();
}

static void type_2_must_be_invalidated_between_binds(void)
{
    begin(IBV_MW_TYPE_2);

    struct place first = bind_to(0, LONG, READ_WRITE);
    try_bind(span(OFFSET, LONG, READ_WRITE), IBV_WC_MW_BIND_ERR);
    invalidate(ibv_inc_rkey(first.key), IBV_WC_MW_BIND_ERR);
    invalidate(region->rkey, IBV_WC_MW_BIND_ERR);
    expect_write(first, rig.memory, LONG);
    invalidate(first.key, IBV_WC_SUCCESS);
    expect_denied(IBV_WR_RDMA_WRITE, first, 1);
    expect_write(bind_to(OFFSET, LONG, READ_WRITE), rig.memory + OFFSET, LONG);
    end();
}

static struct ibv_wc send_with_invalidate(struct place place, enum ibv_wc_status sent,
                                          enum ibv_wc_status received)
{
    struct ibv_sge sge = scratch_sge(LONG);

    if (rig.is_target)
        post_receive(sge);
    place = targets(place);
    if (!rig.is_target)
        post((struct ibv_send_wr){.sg_list = &sge,
                                  .num_sge = 1,
                                  .opcode = IBV_WR_SEND_WITH_INV,
                                  .invalidate_rkey = place.key});
    return wait_for(rig.is_target ? received : sent);
}

static void a_send_invalidates_type_2_only(void)
{
    uint64_t pattern = fresh_pattern();

    begin(IBV_MW_TYPE_2);
    if (!rig.is_target)
        pattern_fill(rig.scratch, LONG, pattern, 0);

    struct place place = bind_to(0, LONG, READ_WRITE);
    struct ibv_wc wc = send_with_invalidate(place, IBV_WC_SUCCESS, IBV_WC_SUCCESS);
    if (rig.is_target) {
        CHECK_EQUAL(wc.wc_flags, IBV_WC_WITH_INV);
        CHECK_EQUAL(wc.invalidated_rkey, place.key);
        CHECK_EQUAL(wc.byte_len, LONG);
        CHECK_EQUAL(pattern_compare(rig.scratch, LONG, pattern, 0), LONG);
    }
    expect_denied(IBV_WR_RDMA_READ, place, 1);
    end();

    begin(IBV_MW_TYPE_1);
    place = bind_to(0, LONG, READ_WRITE);
    send_with_invalidate(place, IBV_WC_REM_ACCESS_ERR, IBV_WC_MW_BIND_ERR);
    rig_reconnect();
    expect_read(place, rig.memory, LONG);
    end();
}

static void a_bind_needs_the_regions_consent(void)
{
    struct ibv_mw_bind_info info;

    begin(IBV_MW_TYPE_2);
    try_bind(span(MEMORY_BYTES - 8, 9, READ_WRITE), IBV_WC_MW_BIND_ERR);
    try_bind(span(0, 0, READ_WRITE), IBV_WC_MW_BIND_ERR);
    for (int read_only = 0; read_only < 2; read_only++) {
        info = span(0, LONG, READ_WRITE);
        info.mr = register_memory(rig.memory, LONG, read_only ? IBV_ACCESS_MW_BIND : FULL_ACCESS);
        try_bind(info, IBV_WC_MW_BIND_ERR);
        CHECK_OK(ibv_dereg_mr(info.mr));
    }
    end();
    CHECK_REFUSED(ibv_alloc_mw(rig.adapter.pd, 3), EINVAL);
}

static void a_bind_and_an_invalidation_can_be_batched(void)
{
    struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(rig.qp);

    begin(IBV_MW_TYPE_2);

    struct ibv_mw_bind_info first = span(0, LONG, READ_WRITE),
                            second = span(OFFSET, LONG, READ_WRITE);
    uint32_t key = ibv_inc_rkey(window->rkey), next_key = ibv_inc_rkey(key);

    ibv_wr_start(qp);
    qp->wr_flags = 0;
    ibv_wr_bind_mw(qp, window, key, &first);
    ibv_wr_local_inv(qp, key);
    qp->wr_flags = IBV_SEND_SIGNALED;
    ibv_wr_bind_mw(qp, window, next_key, &second);
    CHECK_OK(ibv_wr_complete(qp));
    wait_for(IBV_WC_SUCCESS);
    expect_write((struct place){second.addr, next_key}, rig.memory + OFFSET, LONG);
    expect_denied(IBV_WR_RDMA_WRITE, (struct place){second.addr, key}, 1);
    end();
}

const struct test_case window_cases[] = {
    NAMED(a_window_gives_only_what_it_was_bound_to),
    NAMED(type_1_moves_with_each_bind_and_outlives_its_qp),
    NAMED(type_2_can_be_zero_based_and_serves_one_qp),
    NAMED(type_2_must_be_invalidated_between_binds),
    NAMED(a_send_invalidates_type_2_only),
    NAMED(a_bind_needs_the_regions_consent),
    NAMED(a_bind_and_an_invalidation_can_be_batched),
    {0},
};
