// Whole simulations, held to what arithmetic says of them.
#include "support/sim_rig.h"
#include "support/unit.h"

#include <math.h>

static struct sim_rig rig;

// Of a full RoCEv2 packet at 100 Gb/s, in picoseconds.
enum { PACKET_TIME = (4096 + 82) * 80 };

static void pair(enum sim_link link)
{
    sim_init(&rig, link);
    rig_add(&rig.net, NODE_HOST);
    rig_link(&rig.net, 0, rig_add(&rig.net, NODE_HOST));
}

TEST(goodput_is_what_each_protocols_headers_leave)
{
    static const struct {
        enum sim_link link;
        bool has_long_header; // a GRH, or IPv6
        uint32_t mtus[4];
        double per_cent[4];
    } protocols[] = {
        {SIM_IB, false, {256, 1024, 2048, 4096}, {90.78, 97.52, 98.75, 99.37}},
        {SIM_IB, true, {256, 1024, 2048, 4096}, {79.50, 93.94, 96.88, 98.41}},
        {SIM_ROCE_V1, false, {256, 1024, 2048, 4096}, {73.14, 91.59, 95.61, 97.76}},
        {SIM_ROCE, false, {256, 1024, 2048, 4096}, {75.74, 92.59, 96.15, 98.04}},
        {SIM_ROCE, true, {256, 1024, 2048, 4096}, {71.51, 90.94, 95.26, 97.57}},
        {SIM_IWARP, false, {1500, 9000}, {93.63, 98.92}},
        {SIM_TCP, false, {1500, 9000}, {94.93, 99.14}},
    };

    for (size_t i = 0; i < ARRAY_SIZE(protocols); i++) {
        for (size_t m = 0; m < 4 && protocols[i].mtus[m]; m++) {
            sim_star(&rig, protocols[i].link, 2);
            sim_set_links(&rig, 10 * PS_PER_NS, 0);
            rig.scenario.mtu = protocols[i].mtus[m];
            rig.scenario.uses_grh = rig.scenario.uses_ipv6 = protocols[i].has_long_header;
            sim_flow(&rig, 0, 1, 4000ULL * rig.scenario.mtu);
            sim_complete(&rig);
            assert_near(sim_goodput(&rig, 0), protocols[i].per_cent[m], 0.001);
        }
    }
}

TEST(a_vlan_tag_costs_four_bytes_and_an_untagged_fpdu_four_more)
{
    pair(SIM_IWARP);
    sim_set_links(&rig, 0, 0);
    rig.scenario.mtu = 1500;
    rig.scenario.uses_vlan = true;
    sim_flow(&rig, 0, 1, 5 * MB)->operation = FLOW_SEND;
    sim_complete(&rig);
    assert_near(sim_goodput(&rig, 0), 100.0 * 1436 / 1542, 0.0005);
}

TEST(one_packet_takes_its_links_and_its_acks_time)
{
    sim_star(&rig, SIM_ROCE, 2);
    sim_flow(&rig, 0, 1, 1000);
    sim_complete(&rig);
    assert_int_equal(sim_time_taken(&rig, 0), 4 * PS_PER_US + 2 * 80 * (1000 + 82 + 16 + 86));
}

static uint64_t drops_with_headroom(uint64_t headroom)
{
    sim_star(&rig, SIM_ROCE, 9);
    rig.net.config.ethernet.pfc.headroom = headroom;
    rig.net.config.ethernet.pfc.xoff = 50000;
    for (uint32_t host = 1; host < 9; host++)
        sim_flow(&rig, host, 0, MB / 2);
    assert_true(sim_complete(&rig)->pause_frames > 0);
    return rig.results.drops_by_cause[DROP_HEADROOM];
}

TEST(headroom_of_a_round_trip_and_two_frames_loses_nothing_and_half_of_it_does)
{
    assert_int_equal(drops_with_headroom(25000 + 8356 + 84), 0);
    assert_int_equal(rig.results.retransmissions, 0);
    assert_int_not_equal(drops_with_headroom((25000 + 8356 + 84) / 2), 0);
    assert_int_not_equal(rig.results.retransmissions, 0);
}

TEST(a_queue_settles_at_its_dynamic_threshold)
{
    sim_star(&rig, SIM_ROCE, 5);
    rig.net.config.ethernet.pfc.lossless = 0;
    rig.net.config.ethernet.buffer = MB;
    rig.net.config.ethernet.lossy_alpha = 0.5;
    for (uint32_t host = 1; host < 5; host++)
        sim_flow(&rig, host, 0, MB / 2);
    assert_near(sim_complete(&rig)->deepest_queue.max, 0.5 * MB / 1.5, 0.015);
}

static double goodput_with_credits(uint64_t bytes, uint64_t delay)
{
    pair(SIM_IB);
    sim_set_links(&rig, delay, 0);
    rig.net.config.infiniband.credit_bytes = bytes;
    sim_flow(&rig, 0, 1, 40 * MB);
    sim_complete(&rig);
    return sim_goodput(&rig, 0);
}

// A packet takes 65 blocks, and they come back a round trip after it has left.
TEST(credits_carry_their_bytes_once_in_each_round_trip)
{
    double packet = 4122 * 80.0, payload = 4096 * 80.0;

    assert_near(goodput_with_credits(128 * KIB, 4900 * PS_PER_NS), 99.37, 0.005);
    assert_near(goodput_with_credits(128 * KIB, 10 * PS_PER_US),
                100 * 31 * payload / (20 * PS_PER_US + packet), 0.005);
    assert_near(goodput_with_credits(32 * KIB, 5 * PS_PER_US),
                100 * 7 * payload / (10 * PS_PER_US + packet), 0.005);
}

// Of the line's packets. Only data is lost, and `loss` becomes the share that was.
static double goodput_under_loss(enum recovery recovery, double *loss)
{
    pair(SIM_ROCE);
    sim_set_links(&rig, 4800 * PS_PER_NS, 0);
    rig.scenario.recovery = recovery;
    rig.scenario.ack_timeout = 40 * PS_PER_US;
    rig.scenario.selective_window = 256;
    sim_flow(&rig, 0, 1, 200 * MB);
    fabric_link_end(sim_start(&rig), 0, 0)->loss = *loss;
    sim_complete(&rig);
    *loss = (double)rig.results.drops / (double)rig.results.data_packets;
    return sim_goodput(&rig, 0) / 98.04;
}

// A loss costs a round trip of 29 packets, itself, and the one that shows the gap.
TEST(go_back_n_loses_a_round_trip_to_each_loss_and_selective_repeat_one_packet)
{
    static const double losses[] = {0.0001, 0.001, 0.01};

    for (size_t i = 0; i < ARRAY_SIZE(losses); i++) {
        double p = losses[i], goodput = goodput_under_loss(RECOVERY_GO_BACK_N, &p);

        assert_true(p > 0);
        assert_near(goodput, (1 - p) / (1 - p + 31 * p), 0.002 + 2 * p);
        assert_near(rig.results.flows[0].retransmission + rig.results.flows[0].ideal,
                    sim_time_taken(&rig, 0), 0.001);
        p = losses[i];
        goodput = goodput_under_loss(RECOVERY_SELECTIVE, &p);
        assert_near(goodput, 1 - p, 0.005);
    }
}

TEST(a_window_that_is_shut_behind_a_hole_counts_as_retransmission)
{
    pair(SIM_ROCE);
    sim_set_links(&rig, 5 * PS_PER_US, 0.005);
    rig.scenario.recovery = RECOVERY_SELECTIVE;
    sim_flow(&rig, 0, 1, 50 * MB);

    const struct flow_result *flow = sim_complete(&rig)->flows;
    assert_in_range(flow->queueing, 0, flow->retransmission / 10);
}

TEST(go_back_0_never_gets_a_long_message_through_where_go_back_n_does)
{
    for (int restarts = 0; restarts < 2; restarts++) {
        pair(SIM_ROCE);
        sim_set_links(&rig, PS_PER_US, 1.0 / 64);
        rig.scenario.recovery = restarts ? RECOVERY_GO_BACK_0 : RECOVERY_GO_BACK_N;
        sim_flow(&rig, 0, 1, 4 * MB);
        assert_int_equal(sim_run(&rig)->flows[0].outcome,
                         restarts ? FLOW_LIVELOCK : FLOW_COMPLETED);
    }
}

// Each flow is one packet, and the first links are the first leaf's way up.
static void hash_onto(unsigned flows, unsigned links, uint64_t seed, double *used, double *fullest)
{
    uint64_t most = 0;

    sim_init(&rig, SIM_ROCE);
    rig_leaf_spine(&rig.net, 2, links, links);
    rig.net.config.seed = seed;
    rig.scenario.sample_interval = PS_PER_MS;
    for (unsigned i = 0; i < flows; i++)
        sim_flow(&rig, i % links, links + i % links, 64);
    sim_complete(&rig);
    for (unsigned link = 0; link < links; link++) {
        *used += rig.results.links[link].from[0].frames ? 1.0 / links : 0;
        most = max_u64(most, rig.results.links[link].from[0].frames);
    }
    *fullest += (double)most * links / flows;
}

TEST(hashed_flows_collide_as_balls_in_bins_do)
{
    enum { SEEDS = 100 };
    static const struct {
        unsigned flows, links;
        double fullest;
    } cases[] = {{4, 4, 2.12}, {8, 8, 2.6}, {16, 16, 3.08}, {64, 16, 1.96}, {256, 16, 1.46}};

    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        double used = 0, fullest = 0;

        for (uint64_t seed = 1; seed <= SEEDS; seed++)
            hash_onto(cases[i].flows, cases[i].links, seed, &used, &fullest);
        assert_near(used / SEEDS, 1 - pow(1 - 1.0 / cases[i].links, cases[i].flows), 0.06);
        assert_near(fullest / SEEDS, cases[i].fullest, 0.07);
    }
}

TEST(a_lossless_incast_takes_the_time_of_its_bytes_on_the_last_link)
{
    sim_star(&rig, SIM_ROCE, 65);
    for (uint32_t host = 1; host <= 64; host++)
        sim_flow(&rig, host, 0, 2 * MB);
    assert_in_range(sim_complete(&rig)->finish, 10445 * PS_PER_US, 10455 * PS_PER_US);
    assert_int_equal(rig.results.drops + rig.results.retransmissions, 0);
    assert_int_equal(rig.results.data_packets, 64 * 489);
    assert_near(rig.results.links[0].from[rig.net.topology.links[0].ends[0].node != 0].utilisation,
                1, 0.001);
}

static void ring_collective(unsigned ranks, unsigned steps, struct collective *collective)
{
    sim_star(&rig, SIM_ROCE, ranks);
    for (unsigned step = 0; step < steps; step++) {
        for (unsigned rank = 0; rank < ranks; rank++) {
            struct flow *flow = sim_flow(&rig, rank, (rank + 1) % ranks, collective->size / ranks);

            flow->connection = rank;
            if (step)
                sim_after(&rig, flow, &rig.flows[(step - 1) * ranks + (rank + ranks - 1) % ranks],
                          FLOW_RECEIVED);
        }
    }
    collective->flow_count = steps * ranks;
    collective->bus_factor = (double)steps / ranks;
    rig.scenario.workload.collectives = collective;
    rig.scenario.workload.collective_count = 1;
    sim_complete(&rig);
}

TEST(a_ring_all_reduce_takes_two_passes_of_latency_and_bandwidth)
{
    struct collective large = {.size = 64 * MIB}, small = {.size = 8 * 4096};
    uint64_t latency = 2 * PS_PER_US + PACKET_TIME;

    ring_collective(8, 14, &large);
    assert_near(rig.results.finish, 14 * latency + 9583 * PS_PER_US, 0.002);
    assert_int_equal(rig.results.collectives[0].start, 0);
    assert_int_equal(rig.results.collectives[0].finish, rig.results.finish);
    ring_collective(8, 7, &large);
    assert_near(rig.results.finish, 7 * latency + 4792 * PS_PER_US, 0.002);
    // The last ACK adds its two links.
    ring_collective(8, 14, &small);
    assert_near(rig.results.finish, 14 * (latency + PACKET_TIME) + 2 * PS_PER_US, 0.005);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(goodput_is_what_each_protocols_headers_leave),
        cmocka_unit_test(a_vlan_tag_costs_four_bytes_and_an_untagged_fpdu_four_more),
        cmocka_unit_test(one_packet_takes_its_links_and_its_acks_time),
        cmocka_unit_test(headroom_of_a_round_trip_and_two_frames_loses_nothing_and_half_of_it_does),
        cmocka_unit_test(a_queue_settles_at_its_dynamic_threshold),
        cmocka_unit_test(credits_carry_their_bytes_once_in_each_round_trip),
        cmocka_unit_test(go_back_n_loses_a_round_trip_to_each_loss_and_selective_repeat_one_packet),
        cmocka_unit_test(a_window_that_is_shut_behind_a_hole_counts_as_retransmission),
        cmocka_unit_test(go_back_0_never_gets_a_long_message_through_where_go_back_n_does),
        cmocka_unit_test(hashed_flows_collide_as_balls_in_bins_do),
        cmocka_unit_test(a_lossless_incast_takes_the_time_of_its_bytes_on_the_last_link),
        cmocka_unit_test(a_ring_all_reduce_takes_two_passes_of_latency_and_bandwidth),
    };
    int failures = cmocka_run_group_tests(tests, NULL, NULL);

    sim_free(&rig);
    return failures;
}
