// Two processes make the same random verbs calls, legal and not, on an adapter and on a model.
// After each step they compare every completion and every byte.
//
// usage: verbs_model SEED STEPS [SERVER]
#include "support/check.h"
#include "support/pattern.h"
#include "support/side_channel.h"
#include "verbs_model/draw.h"
#include "verbs_model/subject.h"

#include <stdio.h>
#include <stdlib.h>

static struct model model;
static struct subject subject;
static struct random draws;
static unsigned self;
static unsigned long successes, failures;

// The program's own stores.
static void store(unsigned side, uint32_t offset, uint32_t length)
{
    uint64_t key = random_next(&draws);

    pattern_fill(model.sides[side].arena + offset, length, key, 0);
    if (side == self)
        pattern_fill(subject.arena + offset, length, key, 0);
}

static void register_region(unsigned side, unsigned slot)
{
    struct region *old = &model.sides[side].regions[slot], region = draw_region(&draws);
    unsigned changes = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC;

    region.is_live = !(region.access & changes) || (region.access & IBV_ACCESS_LOCAL_WRITE);
    if (side == self) {
        region.key = subject_register(&subject, slot, &region);
        side_channel_send(subject.side_channel, &region.key, sizeof region.key);
    } else {
        side_channel_receive(subject.side_channel, &region.key, sizeof region.key);
    }
    CHECK_EQUAL(region.key != 0, region.is_live);
    *old = region;
}

static void change_region(unsigned side)
{
    unsigned slot = random_below(&draws, REGIONS);
    struct region *region = &model.sides[side].regions[slot];
    bool was_live = region->is_live;

    region->is_live = false;
    if (side == self)
        subject_deregister(&subject, slot);
    if (!was_live || random_chance(&draws, 0.6))
        register_region(side, slot);
}

static void post_receives(unsigned index)
{
    struct side *side = &model.sides[index];

    for (unsigned count = 1 + random_below(&draws, RECEIVE_DEPTH / 2); count--;) {
        struct request receive = draw_receive(&draws, side);
        bool has_room = side->receive_count < RECEIVE_DEPTH;

        if (has_room)
            side->receives[side->receive_count++] = receive;
        if (index == self)
            subject_receive(&subject, &receive, has_room);
    }
}

static void post_requests(unsigned side, enum misuse misuse)
{
    struct request list[MAX_REQUESTS];
    unsigned count = draw_requests(&draws, &model, side, list);

    model_post(&model, side, list, count);
    if (side == self)
        subject_post(&subject, list, count, misuse);
    *(model.sides[side].has_failed ? &failures : &successes) += 1;
}

static void act(void)
{
    unsigned side = random_below(&draws, SIDES), choice = random_below(&draws, 20);
    enum misuse misuse = 1 + random_below(&draws, MISUSES - 1);

    if (choice < 10)
        post_requests(side, MISUSE_NONE);
    else if (choice < 15)
        post_receives(side);
    else if (choice < 17)
        change_region(side);
    else if (choice < 18)
        store(side, random_below(&draws, ARENA_SIZE / 2), random_below(&draws, ARENA_SIZE / 2));
    else if (misuse <= MISUSE_INLINE_READ)
        post_requests(side, misuse);
    else if (side == self)
        subject_misuse(&subject, misuse);
}

static void connect_qps(bool replaces_qp)
{
    // Some wrap within a few requests.
    uint32_t psn = random_chance(&draws, 0.3) ? 0xffffff - random_below(&draws, 50)
                                              : random_below(&draws, 0xffffff);

    subject_connect(&subject, replaces_qp, psn);
}

static void check_completions(bool has_failed)
{
    struct side *mine = &model.sides[self];
    struct ibv_wc wc;

    subject_complete(subject.send_cq, &mine->sent);
    if (mine->has_failed)
        subject_await_failure(&subject);
    else if (!has_failed)
        CHECK_EQUAL(qp_state(subject.qp), IBV_QPS_RTS);
    side_channel_barrier(subject.side_channel);
    if (has_failed) {
        qp_force(subject.qp, IBV_QPS_ERR);
        for (unsigned side = 0; side < SIDES; side++)
            model_flush_receives(&model.sides[side]);
    }
    subject_complete(subject.receive_cq, &mine->received);
    while (has_failed && model.is_iwarp && ibv_poll_cq(subject.send_cq, 1, &wc) > 0)
        continue;
    CHECK_EQUAL(ibv_poll_cq(subject.send_cq, 1, &wc), 0);
    CHECK_EQUAL(ibv_poll_cq(subject.receive_cq, 1, &wc), 0);
}

static void check_memory(void)
{
    const uint8_t *expected = model.sides[self].arena;

    for (unsigned index = 0; index < SIDES; index++) {
        struct side *side = &model.sides[index];

        for (unsigned i = 0; i < side->undefined_count; i++)
            store(index, side->undefined[i].offset, side->undefined[i].length);
    }
    if (memcmp(subject.arena, expected, ARENA_SIZE) == 0)
        return;
    for (size_t at = 0;; at++) {
        if (subject.arena[at] != expected[at])
            FAIL("byte %zu differs from the model's", at);
    }
}

static void step(void)
{
    act();

    bool has_failed = model.sides[0].has_failed || model.sides[1].has_failed;
    check_completions(has_failed);
    check_memory();
    for (struct side *side = model.sides; side < model.sides + SIDES; side++) {
        side->sent.count = side->received.count = side->undefined_count = 0;
        side->has_failed = false;
    }
    side_channel_barrier(subject.side_channel);
    if (has_failed) {
        connect_qps(random_chance(&draws, 0.5));
        side_channel_barrier(subject.side_channel);
    }
}

int main(int argc, char **argv)
{
    if (argc != 3 && argc != 4)
        FAIL("usage: verbs_model SEED STEPS [SERVER]");
    draws.state = strtoull(argv[1], NULL, 0);
    self = argc == 4;
    subject_open(&subject, argv[3]);
    model.is_iwarp = adapter_is_iwarp(&subject.adapter);
    for (unsigned side = 0; side < SIDES; side++) {
        store(side, 0, ARENA_SIZE);
        for (unsigned slot = 0; slot < REGIONS; slot++)
            register_region(side, slot);
    }
    connect_qps(true);
    side_channel_barrier(subject.side_channel);
    for (unsigned long number = 0, steps = strtoul(argv[2], NULL, 0); number < steps; number++) {
        check_context("seed %s, step %lu", argv[1], number);
        step();
    }
    subject_close(&subject);
    printf("%lu lists succeeded and %lu failed, as in the model\n", successes, failures);
    return 0;
}
