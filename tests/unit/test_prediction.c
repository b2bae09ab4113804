// Header prediction must do just what the general steps would. Two like QPs are compared.
#include "support/unit.h"
#include "support/virtual_pair.h"

enum { MTU = 1024, ROUNDS = 4000 };

static struct virtual_pair general, predicted;

static void begin(struct virtual_pair *pair, bool has_shortcut)
{
    struct ibv_qp_attr attr = virtual_pair_defaults();

    virtual_pair_init(pair, IBV_QPT_RC, 1);
    virtual_pair_connect(pair, &attr);
    fill_pattern(pair->hosts[0].memory, HOST_MEMORY, 1);
    pair->hosts[0].transport.path.has_shortcut = has_shortcut;
    pair->hosts[0].transport.path.window = 24;
}

// Mostly the usual SEND, and else one that is unusual in a single way.
static void post(struct virtual_pair *pair, uint64_t draw)
{
    static const uint32_t lengths[] = {0, 1, 8, 8, 16, 17, MTU, MTU + 1};
    static const unsigned flags[] = {
        0, 0, 0, 0, IBV_SEND_SIGNALED, IBV_SEND_INLINE, IBV_SEND_SOLICITED, IBV_SEND_FENCE};
    uint32_t length = lengths[draw % 8], offset = (draw >> 16) % 4096;
    struct ibv_sge sge = virtual_host_sge(&pair->hosts[0], offset, length);
    struct ibv_send_wr wr = virtual_pair_request(
        pair, 0, (draw >> 8) % 8 ? IBV_WR_SEND : IBV_WR_SEND_WITH_IMM, &sge, 0);

    wr.send_flags = flags[(draw >> 4) % 8];
    if (length > 64)
        wr.send_flags &= ~IBV_SEND_INLINE;
    virtual_host_post(&pair->hosts[0], &wr);
}

// Returns whether the packet was predicted.
static bool send_on_both(struct outbound *expected, uint64_t now)
{
    struct transport *transport = &predicted.hosts[0].transport;
    uint8_t bytes[MTU];
    struct packet packet;
    struct outbound out;

    assert_true(span_list_gather(&expected->payload, bytes));
    requester_sent(&general.hosts[0].transport, expected, now);
    if (!requester_predict(transport, &packet)) {
        assert_int_equal(requester_next(transport, &out), REQUESTER_PACKET);
        requester_sent(transport, &out, now);
        return false;
    }
    assert_memory_equal(&packet.base, &expected->packet.base, sizeof packet.base);
    assert_memory_equal(packet.payload, bytes, packet.base.length);
    requester_sent_predicted(transport, &packet, now);
    return true;
}

static void acknowledge_all(struct virtual_host *host, uint64_t now)
{
    struct qp *qp = &host->transport.qp;
    struct ibv_wc wc;

    requester_note_executed(&host->transport, host->transport.requester.fresh_psn, now);
    while (cq_poll(&host->send_cq, 1, &wc))
        assert_int_equal(wc.status, IBV_WC_SUCCESS);
    qp->sends.freed = qp->sends.completed;
}

static void compare(bool has_shortcut)
{
    struct virtual_host *one = &general.hosts[0], *other = &predicted.hosts[0];
    struct random random = {7};
    unsigned hits = 0;

    begin(&general, has_shortcut);
    begin(&predicted, has_shortcut);
    for (uint64_t now = 1; now <= ROUNDS; now++) {
        uint64_t draw = random_next(&random);
        struct outbound expected;

        post(&general, draw);
        post(&predicted, draw);
        while (requester_next(&one->transport, &expected) == REQUESTER_PACKET)
            hits += send_on_both(&expected, now);
        // A full window holds both back.
        assert_false(requester_predict(&other->transport, &expected.packet));
        assert_memory_equal(&one->transport.requester, &other->transport.requester,
                            sizeof(struct requester));
        assert_memory_equal(&one->counters, &other->counters, sizeof one->counters);
        if (now % 23 == 0 || now % 41 == 0) {
            acknowledge_all(one, now);
            acknowledge_all(other, now);
        }
    }
    assert_in_range(hits, ROUNDS / 4, ROUNDS * 3 / 4);
    virtual_pair_free(&general);
    virtual_pair_free(&predicted);
}

TEST(a_predicted_send_is_the_same_packet_and_leaves_the_same_state)
{
    compare(false);
    compare(true);
}

TEST(a_send_with_a_bad_key_or_in_sqd_is_not_predicted)
{
    struct virtual_host *host = &predicted.hosts[0];
    struct packet packet;

    begin(&predicted, true);
    post(&predicted, 2 | 1 << 8);
    assert_true(requester_predict(&host->transport, &packet));
    requester_offered(&host->transport)->sges->lkey ^= 1;
    assert_false(requester_predict(&host->transport, &packet));
    requester_offered(&host->transport)->sges->lkey ^= 1;
    assert_int_equal(
        virtual_host_modify(host, &(struct ibv_qp_attr){.qp_state = IBV_QPS_SQD}, IBV_QP_STATE), 0);
    assert_false(requester_predict(&host->transport, &packet));
    virtual_pair_free(&predicted);
}

TEST(the_usual_opcodes_traits_are_those_of_the_table)
{
    assert_int_equal(SEND_ONLY_TRAITS, opcode_traits[OPCODE_RC_SEND_ONLY]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_predicted_send_is_the_same_packet_and_leaves_the_same_state),
        cmocka_unit_test(a_send_with_a_bad_key_or_in_sqd_is_not_predicted),
        cmocka_unit_test(the_usual_opcodes_traits_are_those_of_the_table),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
