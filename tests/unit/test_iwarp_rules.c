// What two iWARP ends make of each other's requests, good and bad.
#include "support/iwarp_end.h"
#include "support/unit.h"

#include <stdio.h>

static struct iwarp_end initiator, responder;

static void connect_with(uint8_t ready, uint16_t ord)
{
    iwarp_end_init(&initiator,
                   &(struct mpa_terms){.is_initiator = true, .ready = ready, .ord = ord});
    iwarp_end_init(&responder, &(struct mpa_terms){.ready = ready, .ord = ord});
}

static size_t carry(struct iwarp_end *from, struct iwarp_end *to)
{
    static uint8_t bytes[END_MEMORY];
    size_t length = iwarp_end_take(from, bytes, sizeof bytes);

    iwarp_end_give(to, bytes, length, SIZE_MAX);
    return length;
}

static void settle(void)
{
    while (carry(&initiator, &responder) + carry(&responder, &initiator))
        ;
}

static void disconnect(void)
{
    iwarp_end_free(&initiator);
    iwarp_end_free(&responder);
}

static void post(struct iwarp_end *end, enum ibv_wr_opcode opcode, struct ibv_sge local,
                 uint64_t address, uint32_t rkey, unsigned flags)
{
    struct ibv_send_wr wr = {.sg_list = &local,
                             .num_sge = 1,
                             .opcode = opcode,
                             .send_flags = flags,
                             .invalidate_rkey = rkey,
                             .wr.rdma = {address, rkey}};

    if (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
        wr.wr.atomic.compare_add = 1;
        wr.wr.atomic.rkey = rkey;
    }
    assert_int_equal(iwarp_end_post(end, &wr), 0);
}

static enum ibv_wc_status next_status(struct cq *cq)
{
    struct ibv_wc wc;

    assert_int_equal(cq_poll(cq, 1, &wc), 1);
    return wc.status;
}

static void assert_terminated_with(const struct iwarp_end *end, uint16_t cause)
{
    char expected[64];

    snprintf(expected, sizeof expected, "the peer terminated the connection with %#06x", cause);
    if (!strstr(end->explanation.text, expected))
        fail_msg("\"%s\" lacks \"%s\"", end->explanation.text, expected);
    assert_int_equal(initiator.qp.state, IBV_QPS_ERR);
    assert_int_equal(responder.qp.state, IBV_QPS_ERR);
}

// The causes are spelt out: layer, type and code as RFC 5040 and 5041 number them.
TEST(each_bad_request_draws_the_right_terminate)
{
    enum { GOOD, UNKNOWN, NO_RIGHTS, LAST = END_BASE + END_MEMORY - 4 };
    static const struct {
        enum ibv_wr_opcode opcode;
        int key;
        uint64_t address;
        uint16_t cause;
        enum ibv_wc_status status;
        enum ibv_event_type event;
    } cases[] = {
        {IBV_WR_RDMA_WRITE, UNKNOWN, END_BASE, 0x1100, IBV_WC_SUCCESS, IBV_EVENT_QP_ACCESS_ERR},
        {IBV_WR_RDMA_WRITE, GOOD, LAST, 0x1101, IBV_WC_SUCCESS, IBV_EVENT_QP_ACCESS_ERR},
        {IBV_WR_RDMA_WRITE, GOOD, -4ULL, 0x1103, IBV_WC_SUCCESS, IBV_EVENT_QP_ACCESS_ERR},
        {IBV_WR_RDMA_WRITE, NO_RIGHTS, END_BASE, 0x0102, IBV_WC_SUCCESS, IBV_EVENT_QP_ACCESS_ERR},
        {IBV_WR_RDMA_READ, UNKNOWN, END_BASE, 0x0100, IBV_WC_REM_ACCESS_ERR,
         IBV_EVENT_QP_ACCESS_ERR},
        {IBV_WR_RDMA_READ, GOOD, LAST, 0x0101, IBV_WC_REM_ACCESS_ERR, IBV_EVENT_QP_ACCESS_ERR},
        {IBV_WR_RDMA_READ, NO_RIGHTS, END_BASE, 0x0102, IBV_WC_REM_ACCESS_ERR,
         IBV_EVENT_QP_ACCESS_ERR},
        {IBV_WR_RDMA_READ, GOOD, -4ULL, 0x0104, IBV_WC_REM_ACCESS_ERR, IBV_EVENT_QP_ACCESS_ERR},
        {IBV_WR_ATOMIC_FETCH_AND_ADD, NO_RIGHTS, END_BASE, 0x0102, IBV_WC_REM_ACCESS_ERR,
         IBV_EVENT_QP_ACCESS_ERR},
        {IBV_WR_ATOMIC_FETCH_AND_ADD, GOOD, END_BASE + 4, 0x0207, IBV_WC_REM_INV_REQ_ERR,
         IBV_EVENT_QP_REQ_ERR},
        {IBV_WR_SEND, GOOD, 0, 0x1202, IBV_WC_SUCCESS, IBV_EVENT_QP_REQ_ERR},
        {IBV_WR_RDMA_WRITE_WITH_IMM, GOOD, END_BASE + 64, 0x1202, IBV_WC_SUCCESS,
         IBV_EVENT_QP_REQ_ERR},
    };

    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        connect_with(MPA_READY_WRITE, 4);

        uint32_t keys[] = {responder.key, responder.key ^ 1,
                           iwarp_end_register(&responder, 0, 64, 0)};

        memset(initiator.memory, 1, 8);
        post(&initiator, cases[i].opcode, iwarp_end_sge(&initiator, 0, 8), cases[i].address,
             keys[cases[i].key], 0);
        settle();
        assert_terminated_with(&initiator, cases[i].cause);
        assert_int_equal(next_status(&initiator.send_cq), cases[i].status);
        assert_int_equal(initiator.events, 1 << IBV_EVENT_QP_FATAL);
        assert_int_equal(responder.events, 1 << cases[i].event);
        assert_int_equal(
            responder.memory[0] | responder.memory[4] | responder.memory[END_MEMORY - 1], 0);
        disconnect();
    }
}

TEST(a_receive_that_cannot_take_a_send_fails)
{
    static const struct {
        enum ibv_wr_opcode opcode;
        uint32_t length, key_change;
        uint16_t cause;
        enum ibv_wc_status status;
    } cases[] = {
        {IBV_WR_SEND, 7, 0, 0x1205, IBV_WC_LOC_LEN_ERR},
        {IBV_WR_SEND, 8, 1, 0x1000, IBV_WC_LOC_PROT_ERR},
        {IBV_WR_SEND_WITH_INV, 8, 0, 0x0109, IBV_WC_WR_FLUSH_ERR},
    };

    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        connect_with(0, 1);

        struct ibv_sge sge = {END_BASE, cases[i].length, responder.key ^ cases[i].key_change};

        iwarp_end_post_receive(&responder, &sge, 1);
        post(&initiator, cases[i].opcode, iwarp_end_sge(&initiator, 0, 8), 0, responder.key, 0);
        settle();
        assert_terminated_with(&initiator, cases[i].cause);
        assert_int_equal(next_status(&responder.receive_cq), cases[i].status);
        disconnect();
    }
}

TEST(a_read_into_a_buffer_that_the_peer_may_not_write_fails_in_its_turn)
{
    connect_with(0, 2);

    struct ibv_sge sink = {END_BASE, 8,
                           iwarp_end_register(&initiator, 0, 8, IBV_ACCESS_LOCAL_WRITE)};

    post(&initiator, IBV_WR_RDMA_READ, iwarp_end_sge(&initiator, 8, 8), END_BASE, responder.key, 0);
    post(&initiator, IBV_WR_RDMA_READ, sink, END_BASE, responder.key, 0);
    settle();
    assert_int_equal(next_status(&initiator.send_cq), IBV_WC_SUCCESS);
    assert_int_equal(next_status(&initiator.send_cq), IBV_WC_LOC_PROT_ERR);
    assert_non_null(strstr(initiator.explanation.text, "lacks IBV_ACCESS_REMOTE_WRITE"));
    assert_terminated_with(&responder, 0x0000);
    disconnect();
}

TEST(a_send_invalidates_a_window)
{
    struct key_grant grant = {.domain = 1, .type = KEY_WINDOW_2};
    struct refusal why;
    struct ibv_mw window = {0};
    struct ibv_wc wc;

    connect_with(MPA_READY_WRITE, 1);
    settle();
    assert_int_equal(key_table_add(&responder.keys, &grant, &window.handle, &why), 0);

    struct ibv_mr region = {.lkey = responder.key};
    uint32_t rkey = ibv_inc_rkey(window.handle);

    iwarp_end_post(
        &responder,
        &(struct ibv_send_wr){
            .opcode = IBV_WR_BIND_MW,
            .bind_mw = {&window, rkey, {&region, END_BASE, 8, IBV_ACCESS_REMOTE_WRITE}}});
    iwarp_end_post_receive(&responder, NULL, 0);
    settle();
    assert_int_equal(next_status(&responder.send_cq), IBV_WC_SUCCESS);
    initiator.memory[0] = 1;
    post(&initiator, IBV_WR_RDMA_WRITE, iwarp_end_sge(&initiator, 0, 1), END_BASE, rkey, 0);
    post(&initiator, IBV_WR_SEND_WITH_INV, iwarp_end_sge(&initiator, 0, 0), 0, rkey, 0);
    post(&initiator, IBV_WR_RDMA_WRITE, iwarp_end_sge(&initiator, 0, 1), END_BASE + 1, rkey, 0);
    settle();
    assert_int_equal(cq_poll(&responder.receive_cq, 1, &wc), 1);
    assert_true(wc.wc_flags == IBV_WC_WITH_INV && wc.invalidated_rkey == rkey);
    assert_true(responder.memory[0] == 1 && responder.memory[1] == 0);
    assert_terminated_with(&initiator, 0x1100);
    disconnect();
}

TEST(reads_keep_to_the_ord_and_a_fence_waits_for_them)
{
    connect_with(0, 2);
    for (int i = 0; i < 3; i++)
        post(&initiator, IBV_WR_RDMA_READ, iwarp_end_sge(&initiator, 0, 8), END_BASE, responder.key,
             0);
    post(&initiator, IBV_WR_RDMA_WRITE, iwarp_end_sge(&initiator, 0, 8), END_BASE, responder.key,
         IBV_SEND_FENCE);
    for (uint64_t sent = 2; sent <= 4; sent++) {
        carry(&initiator, &responder);
        assert_int_equal(initiator.counters.packets_sent, sent);
        carry(&responder, &initiator);
    }
    assert_int_equal(cq_count(&initiator.send_cq), 4);
    disconnect();
}

TEST(the_responder_waits_for_each_kind_of_ready_message_which_no_program_sees)
{
    for (uint8_t ready = 1; ready < MPA_READY_ANY; ready *= 2) {
        connect_with(ready, 1);
        iwarp_end_post_receive(&initiator, NULL, 0);
        iwarp_end_post_receive(&responder, NULL, 0);
        post(&responder, IBV_WR_SEND, iwarp_end_sge(&responder, 0, 0), 0, 0, 0);
        assert_int_equal(carry(&responder, &initiator), 0);
        settle();
        assert_int_equal(next_status(&initiator.receive_cq), IBV_WC_SUCCESS);
        assert_int_equal(cq_count(&initiator.send_cq) + cq_count(&responder.receive_cq), 0);

        post(&initiator, IBV_WR_SEND, iwarp_end_sge(&initiator, 0, 0), 0, 0, 0);
        post(&initiator, IBV_WR_RDMA_READ, iwarp_end_sge(&initiator, 0, 0), 0, 0, 0);
        settle();
        assert_int_equal(next_status(&responder.receive_cq), IBV_WC_SUCCESS);
        assert_int_equal(cq_count(&initiator.send_cq), 2);
        assert_int_equal(initiator.qp.state, IBV_QPS_RTS);
        disconnect();
    }
}

TEST(masked_atomics_keep_to_their_fields)
{
    struct rdmap_request add = {
        .atomic = {.operation = RDMAP_FETCH_ADD, .data = 0x010101, .mask = 0x80}};
    struct rdmap_request swap = {.atomic = {0, RDMAP_COMPARE_SWAP, 0xabcd, 0x00ff, 0x1299, 0xff00}};

    assert_int_equal(rdmap_atomic_result(&add, 0x00ffff), 0x020000);
    add.atomic.mask = 0;
    assert_int_equal(rdmap_atomic_result(&add, 0x00ffff), 0x020100);
    assert_int_equal(rdmap_atomic_result(&swap, 0x1234), 0x12cd);
    assert_int_equal(rdmap_atomic_result(&swap, 0x1334), 0x1334);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_bad_request_draws_the_right_terminate),
        cmocka_unit_test(a_receive_that_cannot_take_a_send_fails),
        cmocka_unit_test(a_read_into_a_buffer_that_the_peer_may_not_write_fails_in_its_turn),
        cmocka_unit_test(a_send_invalidates_a_window),
        cmocka_unit_test(reads_keep_to_the_ord_and_a_fence_waits_for_them),
        cmocka_unit_test(the_responder_waits_for_each_kind_of_ready_message_which_no_program_sees),
        cmocka_unit_test(masked_atomics_keep_to_their_fields),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
