// Regions other than the plain kind, re-registration, and parent domains.
#include "extended_verbs/rig.h"

#include <dlfcn.h>
#include <sys/mman.h>

enum { HALF = MEMORY_BYTES / 2, IOVA = 0x40000000 };

static void check_addressed_from(struct ibv_mr *mr, uint64_t base)
{
    uint64_t pattern = fresh_pattern();

    CHECK_ERRNO(mr);
    expect_write((struct place){base + 3, mr->rkey}, rig.memory + 3, LONG);
    expect_read((struct place){base + HALF - LONG, mr->rkey}, rig.memory + HALF - LONG, LONG);
    expect_denied(IBV_WR_RDMA_WRITE, (struct place){base + HALF, mr->rkey}, 1);
    if (!rig.is_target)
        pattern_fill(rig.memory + 1, LONG, pattern, 0);
    expect_send((struct ibv_sge){base + 1, LONG, mr->lkey},
                (struct ibv_sge){base + 9, LONG, mr->lkey}, IBV_WC_SUCCESS, IBV_WC_SUCCESS);
    CHECK(!rig.is_target || pattern_compare(rig.memory + 9, LONG, pattern, 0) == LONG);
    CHECK_OK(ibv_dereg_mr(mr));
}

static void a_region_is_addressed_from_its_base(void)
{
    check_addressed_from(ibv_reg_mr_iova(rig.adapter.pd, rig.memory, HALF, IOVA, FULL_ACCESS),
                         IOVA);
    check_addressed_from(register_memory(rig.memory, HALF, FULL_ACCESS | IBV_ACCESS_ZERO_BASED), 0);
}

// rdma-core 44 lacks both the verb and its struct.
static void the_newer_verb_registers_too(void)
{
    enum { HAS_IOVA = 1, HAS_ADDRESS = 2, HAS_FD = 4 };
    struct {
        size_t length;
        int access;
        uint64_t comp_mask, iova;
        void *address;
    } attr = {HALF, FULL_ACCESS, HAS_ADDRESS, IOVA, rig.memory};
    struct ibv_mr *(*reg_mr_ex)(struct ibv_pd *, void *) =
        dlvsym(RTLD_DEFAULT, "ibv_reg_mr_ex", "IBVERBS_1.15");

    CHECK(reg_mr_ex);
    check_addressed_from(reg_mr_ex(rig.adapter.pd, &attr), (uintptr_t)rig.memory);
    attr.comp_mask |= HAS_IOVA;
    check_addressed_from(reg_mr_ex(rig.adapter.pd, &attr), IOVA);
    attr.comp_mask = HAS_IOVA;
    CHECK_REFUSED(reg_mr_ex(rig.adapter.pd, &attr), EINVAL);
    attr.comp_mask = HAS_FD;
    CHECK_REFUSED(reg_mr_ex(rig.adapter.pd, &attr), EOPNOTSUPP);
}

static void a_providers_buffer_is_registered_within_its_bounds(void)
{
    struct ibv_pd *pd = rig.adapter.pd, *other = ibv_alloc_pd(rig.adapter.context);
    char *(*alloc_buf)(struct ibv_pd *, size_t, void **) =
        dlvsym(RTLD_DEFAULT, "ibv_alloc_buf", "IBVERBS_1.17");
    struct ibv_mr *(*reg_buf_mr)(struct ibv_pd *, void *, void *, size_t, int) =
        dlvsym(RTLD_DEFAULT, "ibv_reg_buf_mr", "IBVERBS_1.17");
    void (*free_buf)(void *) = dlvsym(RTLD_DEFAULT, "ibv_free_buf", "IBVERBS_1.17");
    void *buffer;

    CHECK(other && alloc_buf && reg_buf_mr && free_buf);
    char *start = alloc_buf(pd, LONG + 1, &buffer);
    CHECK_ERRNO(start);
    CHECK_REFUSED(reg_buf_mr(other, buffer, start, LONG, FULL_ACCESS), EINVAL);
    CHECK_REFUSED(reg_buf_mr(pd, buffer, start - 1, LONG, FULL_ACCESS), EINVAL);
    CHECK_REFUSED(reg_buf_mr(pd, buffer, start + 2, LONG, FULL_ACCESS), EINVAL);

    struct ibv_mr *mr = reg_buf_mr(pd, buffer, start + 1, LONG, FULL_ACCESS);
    CHECK_ERRNO(mr);
    expect_write(place_in(mr, 0), mr->addr, LONG);
    CHECK_OK(ibv_dereg_mr(mr));
    free_buf(buffer);
    CHECK_OK(ibv_dealloc_pd(other));
}

static void reregistration_changes_what_the_same_key_allows(void)
{
    struct ibv_pd *other = ibv_alloc_pd(rig.adapter.context);
    struct ibv_mr *mr = register_memory(rig.memory, HALF, FULL_ACCESS);
    struct place old = place_in(mr, 0);

    CHECK_OK(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, IBV_ACCESS_REMOTE_READ));
    expect_denied(IBV_WR_RDMA_WRITE, old, 1);
    expect_read(old, rig.memory, LONG);

    CHECK_OK(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_TRANSLATION | IBV_REREG_MR_CHANGE_ACCESS, NULL,
                          rig.memory + HALF, LONG, FULL_ACCESS));
    CHECK(mr->addr == rig.memory + HALF && mr->length == LONG && mr->rkey == old.key);
    expect_denied(IBV_WR_RDMA_READ, old, 1);
    expect_denied(IBV_WR_RDMA_WRITE, place_in(mr, 0), LONG + 1);
    expect_write(place_in(mr, 0), rig.memory + HALF, LONG);

    CHECK_OK(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_PD, other, NULL, 0, 0));
    expect_denied(IBV_WR_RDMA_WRITE, place_in(mr, 0), 1);
    CHECK_EQUAL(ibv_dealloc_pd(other), EBUSY);
    CHECK_OK(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_PD, rig.adapter.pd, NULL, 0, 0));
    CHECK_OK(ibv_dealloc_pd(other));
    expect_write(place_in(mr, 0), rig.memory + HALF, LONG);
    CHECK_OK(ibv_dereg_mr(mr));
}

static void a_refused_reregistration_changes_nothing(void)
{
    struct ibv_mr *mr = register_memory(rig.memory, HALF, FULL_ACCESS);
    void *closed = map_pages(LONG);

    CHECK_ERRNO(mprotect(closed, LONG, PROT_NONE) == 0);
    CHECK_EQUAL(ibv_rereg_mr(mr, 1 << 20, NULL, NULL, 0, 0), IBV_REREG_MR_ERR_INPUT);
    CHECK_EQUAL(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_PD, NULL, NULL, 0, 0), IBV_REREG_MR_ERR_INPUT);
    CHECK_EQUAL(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_TRANSLATION, NULL, NULL, 0, 0),
                IBV_REREG_MR_ERR_INPUT);
    CHECK_EQUAL(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_TRANSLATION, NULL, closed, LONG, 0),
                IBV_REREG_MR_ERR_CMD);
    CHECK_EQUAL(errno, EFAULT);
    CHECK_EQUAL(
        ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, IBV_ACCESS_REMOTE_WRITE),
        IBV_REREG_MR_ERR_CMD);
    expect_write(place_in(mr, 0), rig.memory, HALF);
    CHECK_OK(ibv_dereg_mr(mr));
}

static void a_null_region_gives_zeros_and_swallows_bytes(void)
{
    struct ibv_mr *null = ibv_alloc_null_mr(rig.adapter.pd);
    struct ibv_mr *mr = register_memory(rig.memory, MEMORY_BYTES, FULL_ACCESS);
    static const uint8_t zeros[LONG];

    CHECK_ERRNO(null);

    // The address is of memory that would show if it were used.
    struct ibv_sge nowhere = {(uintptr_t)rig.scratch, LONG, null->lkey};
    uint64_t pattern = fresh_pattern();

    memset(rig.memory, 0xee, MEMORY_BYTES);
    pattern_fill(rig.scratch, LONG, pattern, 0);
    expect_request(IBV_WR_RDMA_READ, nowhere, place_in(mr, 0), IBV_WC_SUCCESS);
    expect_send((struct ibv_sge){(uintptr_t)rig.memory, LONG, mr->lkey}, nowhere, IBV_WC_SUCCESS,
                IBV_WC_SUCCESS);
    CHECK_EQUAL(pattern_compare(rig.scratch, LONG, pattern, 0), LONG);
    expect_request(IBV_WR_RDMA_WRITE, nowhere, place_in(mr, 0), IBV_WC_SUCCESS);
    CHECK(!rig.is_target || (memcmp(rig.memory, zeros, LONG) == 0 && rig.memory[LONG] == 0xee));
    expect_denied(IBV_WR_RDMA_READ, place_in(null, (uintptr_t)rig.memory), 1);
    CHECK_OK(ibv_dereg_mr(null));
    CHECK_OK(ibv_dereg_mr(mr));
}

static struct ibv_dm *allocate_dm(size_t length)
{
    return ibv_alloc_dm(rig.adapter.context, &(struct ibv_alloc_dm_attr){.length = length});
}

static void device_memory_carries_traffic(void)
{
    enum { SIZE = 32768, AT = 4096, LENGTH = 20000, ACCESS = FULL_ACCESS | IBV_ACCESS_ZERO_BASED };
    struct ibv_dm *dm = allocate_dm(SIZE);
    uint64_t background = fresh_pattern(), pattern = fresh_pattern();

    CHECK_ERRNO(dm);

    struct ibv_mr *mr = ibv_reg_dm_mr(rig.adapter.pd, dm, AT, LENGTH, ACCESS);
    CHECK_ERRNO(mr);
    pattern_fill(rig.memory, SIZE, background, 0);
    CHECK_OK(ibv_memcpy_to_dm(dm, 0, rig.memory, SIZE));
    expect_request(IBV_WR_RDMA_READ, scratch_sge(LENGTH), place_in(mr, 0), IBV_WC_SUCCESS);
    CHECK(rig.is_target || pattern_compare(rig.scratch, LENGTH, background, AT) == LENGTH);
    expect_denied(IBV_WR_RDMA_WRITE, place_in(mr, 1), LENGTH);

    pattern_fill(rig.memory, LENGTH, pattern, 0);
    if (!rig.is_target)
        CHECK_OK(ibv_memcpy_to_dm(dm, AT, rig.memory, LENGTH));
    expect_request(IBV_WR_RDMA_WRITE, (struct ibv_sge){0, LENGTH, mr->lkey}, place_in(mr, 0),
                   IBV_WC_SUCCESS);
    CHECK_OK(ibv_memcpy_from_dm(rig.memory, dm, 0, SIZE));
    CHECK_EQUAL(pattern_compare(rig.memory + AT, LENGTH, pattern, 0), LENGTH);
    pattern_fill(rig.memory + AT, LENGTH, background, AT);
    CHECK_EQUAL(pattern_compare(rig.memory, SIZE, background, 0), SIZE);

    CHECK_REFUSED(ibv_reg_dm_mr(rig.adapter.pd, dm, 0, SIZE, FULL_ACCESS), EINVAL);
    CHECK_REFUSED(ibv_reg_dm_mr(rig.adapter.pd, dm, UINT64_MAX, 2, ACCESS), EINVAL);
    CHECK_EQUAL(ibv_memcpy_to_dm(dm, UINT64_MAX - 3, rig.memory, 8), EFAULT);
    CHECK_EQUAL(ibv_free_dm(dm), EBUSY);
    CHECK_OK(ibv_dereg_mr(mr));
    CHECK_OK(ibv_free_dm(dm));
}

static void device_memory_runs_out_and_comes_back(void)
{
    struct ibv_device_attr_ex attr;
    struct adapter second;
    // The struct of an object that outlives its context is never freed, which is no leak to report.
    static struct ibv_dm *volatile left_over;

    CHECK_OK(ibv_query_device_ex(rig.adapter.context, NULL, &attr));
    adapter_open(&second, NULL, DEFAULT_GID);

    left_over =
        ibv_alloc_dm(second.context, &(struct ibv_alloc_dm_attr){.length = attr.max_dm_size});
    CHECK_ERRNO(left_over);
    CHECK_REFUSED(allocate_dm(4), ENOMEM);
    CHECK_REFUSED(allocate_dm(0), EINVAL);
    adapter_close(&second);
    CHECK_OK(ibv_free_dm(left_over)); // it has gone with its context

    struct ibv_dm *all = allocate_dm(attr.max_dm_size);
    CHECK_ERRNO(all);
    CHECK_OK(ibv_free_dm(all));
}

static void a_parent_domain_stands_for_its_pd(void)
{
    struct ibv_td *td = ibv_alloc_td(rig.adapter.context, &(struct ibv_td_init_attr){0});
    struct ibv_parent_domain_init_attr attr = {.td = td};

    CHECK_ERRNO(td);
    CHECK_REFUSED(ibv_alloc_parent_domain(rig.adapter.context, &attr), EINVAL);
    attr.pd = rig.adapter.pd;

    struct ibv_pd *parent = ibv_alloc_parent_domain(rig.adapter.context, &attr);
    CHECK_ERRNO(parent);

    struct ibv_mr *mr = ibv_reg_mr(parent, rig.memory, MEMORY_BYTES, FULL_ACCESS);
    CHECK_ERRNO(mr);
    expect_write(place_in(mr, 0), rig.memory, LONG);
    rig_use_qp(IBV_QPT_RC, parent, rig.cq);
    expect_read(place_in(mr, 0), rig.memory, LONG);
    CHECK_OK(ibv_dereg_mr(mr));
    CHECK_EQUAL(ibv_dealloc_pd(parent), EBUSY);
    CHECK_EQUAL(ibv_dealloc_td(td), EBUSY);
    rig_use_qp(IBV_QPT_RC, rig.adapter.pd, rig.cq);
    CHECK_OK(ibv_dealloc_pd(parent));
    CHECK_OK(ibv_dealloc_td(td));
}

const struct test_case region_cases[] = {
    NAMED(a_region_is_addressed_from_its_base),
    NAMED(the_newer_verb_registers_too),
    NAMED(a_providers_buffer_is_registered_within_its_bounds),
    NAMED(reregistration_changes_what_the_same_key_allows),
    NAMED(a_refused_reregistration_changes_nothing),
    NAMED(a_null_region_gives_zeros_and_swallows_bytes),
    NAMED(device_memory_carries_traffic),
    NAMED(device_memory_runs_out_and_comes_back),
    NAMED(a_parent_domain_stands_for_its_pd),
    {0},
};
