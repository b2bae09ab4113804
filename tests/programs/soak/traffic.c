#include "soak/traffic.h"

#include "base/random.h"
#include "support/check.h"
#include "support/pattern.h"

#include <stddef.h>
#include <sys/mman.h>
#include <unistd.h>

enum step { STEP_WRITE, STEP_READ, STEP_ADD, STEP_SEND, STEPS };
enum { MAX_SIZE = 5 << 19, GUARD_SIZE = 64, RECEIVE_ID = STEPS };

// A round's bytes end where the guard starts, so that an overrun of any size shows.
struct area {
    uint8_t bytes[MAX_SIZE];
    uint8_t guard[GUARD_SIZE];
};

enum { SOURCE, READ_BACK, WINDOW, INBOX, AREAS };

struct memory {
    uint64_t counter, old_count;
    struct area areas[AREAS];
};

struct round {
    uint64_t key;
    uint32_t size;
    bool pipelined;
};

static struct round round_of(const struct offer *initiator, uint64_t number)
{
    struct random random = {initiator->id + number};
    struct round round = {.key = random_next(&random), .size = random_below(&random, MAX_SIZE)};

    round.size = 1 + (round.size >> (random_chance(&random, 0.2) ? 0 : random_below(&random, 22)));
    round.pipelined = random_chance(&random, 0.5);
    return round;
}

static size_t offset_of(int area, uint32_t size)
{
    return offsetof(struct memory, areas) + area * sizeof(struct area) + MAX_SIZE - size;
}

static uint8_t *bytes_of(const struct traffic *traffic, int area, uint32_t size)
{
    return (uint8_t *)traffic->memory + offset_of(area, size);
}

static void check_guards(const struct traffic *traffic)
{
    for (int i = 0; i < AREAS; i++)
        CHECK_EQUAL(pattern_compare(bytes_of(traffic, i, 0), GUARD_SIZE, traffic->mine.id, 0),
                    GUARD_SIZE);
}

static void check_round(const struct traffic *traffic, const uint8_t *bytes, struct round round)
{
    size_t index = pattern_compare(bytes, round.size, round.key, 0);

    if (index < round.size)
        FAIL("wrong byte at %zu of %u", index, round.size);
    check_guards(traffic);
}

static void post_receive(struct traffic *traffic)
{
    uint32_t size = round_of(&traffic->theirs, traffic->received).size;
    struct ibv_sge sge = {(uintptr_t)bytes_of(traffic, INBOX, size), size, traffic->mr->lkey};
    struct ibv_recv_wr *bad, wr = {.wr_id = RECEIVE_ID, .sg_list = &sge, .num_sge = 1};

    CHECK_OK(ibv_post_recv(traffic->qp, &wr, &bad));
    traffic->mine.receives++;
}

void traffic_listen(struct traffic *traffic)
{
    if (traffic->mine.receives == 0)
        post_receive(traffic);
}

static void post_step(struct traffic *traffic, enum step step, struct round round)
{
    static const enum ibv_wr_opcode opcodes[STEPS] = {IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ,
                                                      IBV_WR_ATOMIC_FETCH_AND_ADD, IBV_WR_SEND};
    const struct offer *peer = &traffic->theirs;
    uint8_t *bytes = bytes_of(traffic, step == STEP_READ ? READ_BACK : SOURCE, round.size);
    struct ibv_sge sge = {(uintptr_t)bytes, round.size, traffic->mr->lkey};
    struct ibv_send_wr *bad,
        wr = {
            .wr_id = step,
            .opcode = opcodes[step],
            .sg_list = &sge,
            .num_sge = 1,
            .send_flags = IBV_SEND_SIGNALED,
            .wr.rdma = {peer->memory + offset_of(WINDOW, round.size), peer->rkey},
        };

    if (step == STEP_WRITE)
        pattern_fill(bytes, round.size, round.key, 0);
    if (step == STEP_ADD) {
        sge.addr = (uintptr_t)&traffic->memory->old_count;
        sge.length = sizeof(uint64_t);
        wr.wr.atomic.remote_addr = peer->memory + offsetof(struct memory, counter);
        wr.wr.atomic.compare_add = 1;
        wr.wr.atomic.rkey = peer->rkey;
    }
    CHECK_OK(ibv_post_send(traffic->qp, &wr, &bad));
}

uint64_t traffic_rounds(const struct traffic *traffic)
{
    return traffic->completed / STEPS;
}

void traffic_post(struct traffic *traffic)
{
    struct round round = round_of(&traffic->mine, traffic_rounds(traffic));

    if (traffic->error || traffic->posted > traffic->completed)
        return;
    do
        post_step(traffic, traffic->posted++ % STEPS, round);
    while (round.pipelined && traffic->posted % STEPS);
}

void traffic_flush(struct traffic *traffic)
{
    qp_force(traffic->qp, IBV_QPS_ERR);
}

static void check_step(const struct traffic *traffic, enum step step)
{
    struct round round = round_of(&traffic->mine, traffic_rounds(traffic));

    CHECK_EQUAL(step, traffic->completed % STEPS);
    if (step == STEP_READ)
        check_round(traffic, bytes_of(traffic, READ_BACK, round.size), round);
    if (step == STEP_ADD)
        CHECK_EQUAL(traffic->memory->old_count, traffic_rounds(traffic));
}

static void check_message(struct traffic *traffic, uint32_t length)
{
    struct round round = round_of(&traffic->theirs, traffic->received++);

    CHECK_EQUAL(length, round.size);
    check_round(traffic, bytes_of(traffic, INBOX, round.size), round);
    post_receive(traffic);
}

bool traffic_poll(struct traffic *traffic)
{
    struct ibv_wc wc;
    int count = ibv_poll_cq(traffic->cq, 1, &wc);

    CHECK(count >= 0);
    if (count == 0)
        return false;
    if (wc.status != IBV_WC_SUCCESS)
        traffic->error = traffic->error ? traffic->error : wc.status;
    else if (wc.wr_id == RECEIVE_ID)
        check_message(traffic, wc.byte_len);
    else
        check_step(traffic, wc.wr_id);
    traffic->completed += wc.wr_id != RECEIVE_ID;
    return true;
}

void traffic_open(struct traffic *traffic, const struct adapter *adapter, uint64_t id)
{
    *traffic = (struct traffic){.memory = map_pages(sizeof(struct memory))};
    for (int i = 0; i < AREAS; i++)
        pattern_fill(bytes_of(traffic, i, 0), GUARD_SIZE, id, 0);
    traffic->mr = ibv_reg_mr(adapter->pd, traffic->memory, sizeof(struct memory), FULL_ACCESS);
    CHECK_ERRNO(traffic->mr);
    traffic->cq = ibv_create_cq(adapter->context, STEPS + 1, NULL, NULL, 0);
    CHECK_ERRNO(traffic->cq);

    struct ibv_qp_init_attr init = {.qp_type = IBV_QPT_RC,
                                    .send_cq = traffic->cq,
                                    .recv_cq = traffic->cq,
                                    .cap = {STEPS, 1, 1, 1, 0}};
    traffic->qp = ibv_create_qp(adapter->pd, &init);
    CHECK_ERRNO(traffic->qp);
    traffic->mine = (struct offer){.id = id,
                                   .memory = (uintptr_t)traffic->memory,
                                   .rkey = traffic->mr->rkey,
                                   .pid = getpid(),
                                   .address = qp_address_of(adapter, traffic->qp, id & 0xffffff)};
}

// The next one is likely to get the same addresses, where a late copy would show as wrong bytes.
void traffic_close(struct traffic *traffic)
{
    CHECK_OK(ibv_destroy_qp(traffic->qp));
    CHECK_OK(ibv_destroy_cq(traffic->cq));
    CHECK_OK(ibv_dereg_mr(traffic->mr));
    check_guards(traffic);
    munmap(traffic->memory, sizeof(struct memory));
}
