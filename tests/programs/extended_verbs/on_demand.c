// On-demand paging: a region follows the process's mappings, and a hole is an error completion.
#include "extended_verbs/rig.h"

#include <pthread.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <unistd.h>

// The region has three parts, each of whole pages, and the middle one comes and goes.
enum { PART = 1 << 16, ON_DEMAND = FULL_ACCESS | IBV_ACCESS_ON_DEMAND };

// Far from where the kernel puts mappings, so that nothing else can move into a hole.
static uint8_t *const area = (uint8_t *)0x70000000;
static uint8_t *const middle = area + PART;

static void map(uint8_t *start, size_t length)
{
    CHECK_ERRNO(mmap(start, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) ==
                start);
}

static void unmap(uint8_t *start, size_t length)
{
    CHECK_ERRNO(munmap(start, length) == 0);
}

// Nothing is there yet when it is registered.
static struct ibv_mr *begin(bool is_implicit)
{
    struct ibv_mr *mr = is_implicit ? register_memory(NULL, SIZE_MAX, ON_DEMAND)
                                    : register_memory(area, 3UL * PART, ON_DEMAND);

    map(area, 3UL * PART);
    return mr;
}

static void end(struct ibv_mr *mr)
{
    CHECK_OK(ibv_dereg_mr(mr));
    unmap(area, 3UL * PART);
}

static struct place place_at(const struct ibv_mr *mr, const uint8_t *where)
{
    return (struct place){(uintptr_t)where, mr->rkey};
}

static struct ibv_sge sge_at(const struct ibv_mr *mr, const uint8_t *where, uint32_t length)
{
    return (struct ibv_sge){(uintptr_t)where, length, mr->lkey};
}

static void check_atomics(const struct ibv_mr *mr)
{
    uint64_t *word = (uint64_t *)(void *)middle, *found = word + 1;
    struct ibv_sge result = sge_at(mr, (uint8_t *)found, 8);

    *word = 0;
    *found = 99;
    expect_request(IBV_WR_ATOMIC_CMP_AND_SWP, result, place_at(mr, middle), IBV_WC_SUCCESS);
    CHECK(rig.is_target ? *word == 1 : *found == 0);
    expect_request(IBV_WR_ATOMIC_FETCH_AND_ADD, result, place_at(mr, middle), IBV_WC_SUCCESS);
    CHECK(rig.is_target ? *word == 2 : *found == 1);
    expect_request(IBV_WR_ATOMIC_CMP_AND_SWP, result, place_at(mr, middle), IBV_WC_SUCCESS);
    CHECK_EQUAL(rig.is_target ? *word : *found, 2);
}

static void check_traffic(const struct ibv_mr *mr)
{
    uint8_t *across = middle - LONG / 2;
    uint64_t pattern = fresh_pattern();

    expect_write(place_at(mr, across), across, LONG);
    expect_read(place_at(mr, across), across, LONG);
    if (!rig.is_target)
        pattern_fill(across, LONG, pattern, 0);
    expect_send(sge_at(mr, across, LONG), sge_at(mr, across, LONG), IBV_WC_SUCCESS, IBV_WC_SUCCESS);
    expect_request(IBV_WR_RDMA_READ, sge_at(mr, area, LONG), place_at(mr, across), IBV_WC_SUCCESS);
    CHECK_EQUAL(pattern_compare(rig.is_target ? across : area, LONG, pattern, 0), LONG);
    check_atomics(mr);
}

// Long requests begin before the hole, so that they fail part of the way through.
static void check_writes_fail(const struct ibv_mr *mr)
{
    uint8_t *across = middle - LONG / 2;
    struct place sound = place_in(rig.scratch_mr, 0);

    expect_denied(IBV_WR_RDMA_WRITE, place_at(mr, across), LONG);
    expect_denied(IBV_WR_RDMA_WRITE, place_at(mr, middle), 1);
    expect_denied(IBV_WR_ATOMIC_FETCH_AND_ADD, place_at(mr, middle), 8);
    expect_denied(IBV_WR_ATOMIC_WRITE, place_at(mr, middle), 8);
    expect_send(scratch_sge(LONG), sge_at(mr, across, LONG), IBV_WC_REM_OP_ERR,
                IBV_WC_LOC_PROT_ERR);
    expect_request(IBV_WR_RDMA_READ, sge_at(mr, across, LONG), sound, IBV_WC_LOC_PROT_ERR);
    expect_request(IBV_WR_ATOMIC_FETCH_AND_ADD, sge_at(mr, middle, 8), sound, IBV_WC_LOC_PROT_ERR);
}

static void check_reads_fail(const struct ibv_mr *mr)
{
    uint8_t *across = middle - LONG / 2;

    expect_denied(IBV_WR_RDMA_READ, place_at(mr, across), LONG);
    expect_denied(IBV_WR_ATOMIC_CMP_AND_SWP, place_at(mr, middle), 8);
    expect_send(sge_at(mr, across, LONG), scratch_sge(LONG), IBV_WC_LOC_PROT_ERR, 0);
    expect_request(IBV_WR_RDMA_WRITE, sge_at(mr, across, LONG), place_in(rig.scratch_mr, 0),
                   IBV_WC_LOC_PROT_ERR);
}

static void check_hole(bool is_implicit)
{
    struct ibv_mr *mr = begin(is_implicit);

    check_traffic(mr);
    unmap(middle, PART);
    check_writes_fail(mr);
    check_reads_fail(mr);
    expect_write(place_at(mr, middle + PART), middle + PART, PART);
    map(middle, PART);
    check_traffic(mr);
    end(mr);
}

static void an_explicit_region_follows_the_mappings(void)
{
    check_hole(false);
}

static void an_implicit_region_follows_the_mappings(void)
{
    check_hole(true);
    CHECK_REFUSED(ibv_reg_mr(rig.adapter.pd, area, SIZE_MAX, ON_DEMAND), EINVAL);
}

static void a_read_only_page_is_not_written(void)
{
    struct ibv_mr *mr = begin(false);
    uint64_t pattern = fresh_pattern();

    pattern_fill(middle, PART, pattern, 0);
    CHECK_ERRNO(mprotect(middle, PART, PROT_READ) == 0);
    check_writes_fail(mr);
    expect_request(IBV_WR_RDMA_READ, scratch_sge(PART), place_at(mr, middle), IBV_WC_SUCCESS);
    CHECK_EQUAL(pattern_compare(rig.is_target ? middle : rig.scratch, PART, pattern, 0), PART);
    end(mr);
}

static int advise(enum ibv_advise_mr_advice advice, uint32_t flags, struct ibv_sge sge)
{
    return ibv_advise_mr(rig.adapter.pd, advice, flags, &sge, 1);
}

static bool is_resident(uint8_t *page)
{
    unsigned char state;

    CHECK_ERRNO(mincore(page, 1, &state) == 0);
    return state & 1;
}

// Linux 5.14 brought the means.
static bool kernel_can_populate(void)
{
    return madvise(rig.memory, 1, MADV_POPULATE_WRITE) == 0;
}

static void prefetch_faults_pages_in_and_reports_holes(void)
{
    const enum ibv_advise_mr_advice for_write = IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE;
    const uint32_t flush = IBV_ADVISE_MR_FLAG_FLUSH;
    struct ibv_mr *mr = begin(false);
    struct ibv_mr *read_only = register_memory(area, PART, IBV_ACCESS_ON_DEMAND);

    CHECK_OK(advise(IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT, flush, sge_at(mr, middle, PART)));
    CHECK(!is_resident(middle));
    CHECK_OK(advise(for_write, flush, sge_at(mr, middle + 1, 1)));
    CHECK_EQUAL(is_resident(middle), kernel_can_populate());
    CHECK(!is_resident(area));

    CHECK_OK(advise(IBV_ADVISE_MR_ADVICE_PREFETCH, flush, sge_at(read_only, area, PART)));
    CHECK_EQUAL(advise(for_write, flush, sge_at(read_only, area, PART)), EPERM);
    CHECK_EQUAL(advise(for_write, flush, sge_at(mr, area, 3 * PART + 1)), EFAULT);
    CHECK_EQUAL(advise(for_write, flush, scratch_sge(1)), EINVAL);
    CHECK_EQUAL(advise(for_write, flush, (struct ibv_sge){0}), ENOENT);
    CHECK_EQUAL(advise(for_write, 1 << 9, sge_at(mr, area, 1)), EINVAL);
    CHECK_EQUAL(advise(77, flush, sge_at(mr, area, 1)), EOPNOTSUPP);
    unmap(middle, PART);
    CHECK_EQUAL(advise(for_write, flush, sge_at(mr, area, 2 * PART)), EFAULT);
    CHECK_OK(advise(for_write, 0, sge_at(mr, area, 2 * PART)));
    CHECK_OK(ibv_dereg_mr(read_only));
    end(mr);
}

static _Atomic bool flickering;

static void *flicker(void *unused)
{
    while (flickering) {
        unmap(middle, PART);
        usleep(30);
        map(middle, PART);
        usleep(30);
    }
    return unused;
}

// Either side may have the hole at the time. Returns whether the request succeeded.
static bool race(const struct ibv_mr *mr, enum ibv_wr_opcode opcode)
{
    bool is_atomic = opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
    uint8_t *start = is_atomic ? middle : area;
    struct place remote = targets(place_at(mr, start));
    struct ibv_wc wc = {0}, theirs;

    if (!rig.is_target) {
        post_request(opcode, sge_at(mr, start, is_atomic ? 8 : 3 * PART), remote);
        CHECK(cq_wait(rig.cq, &wc, PATIENCE_MS));
        CHECK(wc.status == IBV_WC_SUCCESS || wc.status == IBV_WC_LOC_PROT_ERR ||
              wc.status == IBV_WC_REM_ACCESS_ERR);
    }
    side_channel_swap(rig.channel, &wc.status, &theirs.status, sizeof wc.status);
    return wc.status == IBV_WC_SUCCESS && theirs.status == IBV_WC_SUCCESS;
}

static void unmapping_under_traffic_crashes_nothing(void)
{
    static const enum ibv_wr_opcode opcodes[] = {IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ,
                                                 IBV_WR_ATOMIC_FETCH_AND_ADD};
    struct ibv_mr *mr = begin(false);
    pthread_t thread;

    flickering = true;
    CHECK_OK(pthread_create(&thread, NULL, flicker, NULL));
    for (unsigned round = 0, failures = 0; failures < 60; round++) {
        CHECK(round < 100000);
        if (!race(mr, opcodes[round % COUNT_OF(opcodes)])) {
            failures++;
            rig_reconnect();
        }
    }
    flickering = false;
    CHECK_OK(pthread_join(thread, NULL));
    check_traffic(mr);
    end(mr);
}

const struct test_case on_demand_cases[] = {
    NAMED(an_explicit_region_follows_the_mappings),
    NAMED(an_implicit_region_follows_the_mappings),
    NAMED(a_read_only_page_is_not_written),
    NAMED(prefetch_faults_pages_in_and_reports_holes),
    NAMED(unmapping_under_traffic_crashes_nothing),
    {0},
};
