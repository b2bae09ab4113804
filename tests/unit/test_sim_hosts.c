// The host model, and what a run says of flows that nothing is wrong with.
#include "sim/host.h"
#include "support/sim_rig.h"
#include "support/unit.h"

static struct sim_rig rig;

static void servers(enum sim_link link, unsigned hosts)
{
    sim_star(&rig, link, hosts);
    host_model_defaults(&rig.scenario.host);
}

// TCP's first window holds the largest of these.
TEST(a_flow_that_is_alone_takes_its_ideal_time)
{
    static const uint64_t sizes[] = {1, 4096, 4097, 80000};

    for (enum sim_link link = 0; link < SIM_LINK_COUNT; link++) {
        for (unsigned variant = 0; variant < 3 * FLOW_OPERATION_COUNT; variant++) {
            for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
                servers(link, 2);
                rig.scenario.host.memory = variant / FLOW_OPERATION_COUNT;
                rig.scenario.sample_interval = PS_PER_MS;
                sim_flow(&rig, 0, 1, sizes[i])->operation = variant % FLOW_OPERATION_COUNT;
                sim_start(&rig);

                // A result's ideal time is cut down to the time taken, so look before the end.
                struct results early;
                struct refusal why;
                assert_int_equal(simulation_advance(rig.simulation, 0, &why), 0);
                assert_int_equal(simulation_collect(rig.simulation, &early, &why), 0);
                sim_complete(&rig);
                assert_near(early.flows[0].ideal, sim_time_taken(&rig, 0), 0.002);
                results_free(&early);
            }
        }
    }
}

TEST(a_write_pays_for_four_adapters_and_four_crossings_of_pcie)
{
    sim_star(&rig, SIM_ROCE, 2);
    rig.scenario.host.adapter_latency = 100 * PS_PER_NS;
    rig.scenario.host.pcie_latency = 1000 * PS_PER_NS;
    sim_flow(&rig, 0, 1, 64);
    assert_int_equal(sim_complete(&rig)->flows[0].host, 4400 * PS_PER_NS);
    assert_int_equal(rig.results.flows[0].queueing, 0);
}

TEST(pcie_limits_a_sender_and_makes_a_receiver_pause_or_drop)
{
    sim_star(&rig, SIM_ROCE, 2);
    rig.scenario.host.pcie_rate = 60 * GIGABIT;
    sim_flow(&rig, 0, 1, 20 * MB);
    assert_int_equal(sim_complete(&rig)->pause_frames, 0);
    assert_near(sim_goodput(&rig, 0), 60, 0.005);

    for (int is_lossless = 0; is_lossless < 2; is_lossless++) {
        sim_star(&rig, SIM_ROCE, 3);
        rig.scenario.host.pcie_rate = 40 * GIGABIT;
        rig.net.config.ethernet.pfc.lossless *= is_lossless;
        sim_flow(&rig, 1, 0, 5 * MB);
        sim_flow(&rig, 2, 0, 5 * MB);
        sim_complete(&rig);
        assert_int_equal(rig.results.drops == 0, is_lossless);
        assert_int_equal(rig.results.pause_frames > 0, is_lossless);
        if (is_lossless)
            assert_near(rig.results.finish, time_at_rate(10 * MB, 40 * GIGABIT), 0.005);
    }
}

static double tcp_goodput(uint32_t connections, uint32_t cores)
{
    servers(SIM_TCP, 2);
    rig.scenario.host.tcp_cores = cores;
    for (uint32_t i = 0; i < connections; i++)
        sim_flow(&rig, 0, 1, 60 * MB / connections);
    return 100.0 * (double)time_at_rate(60 * MB, RIG_RATE) / (double)sim_complete(&rig)->finish;
}

TEST(kernel_tcp_goes_as_fast_as_its_cores_copy)
{
    double one_core = 8960 * 8 / (250 + 8960 * 8 / 50.0);

    assert_near(tcp_goodput(1, 8), one_core, 0.005);
    assert_near(tcp_goodput(2, 1), one_core, 0.005);
    assert_near(tcp_goodput(2, 8), 2 * one_core, 0.02);
    assert_near(tcp_goodput(4, 8), 99.14, 0.01);
}

TEST(tcp_sends_one_window_in_each_round_trip)
{
    sim_star(&rig, SIM_TCP, 2);
    sim_set_links(&rig, 250 * PS_PER_US, 0);
    rig.scenario.host.tcp_window = 100 * 8960;
    sim_flow(&rig, 0, 1, 100 * 100 * 8960);
    // Slow start sends 10, 20, 40 and 80 in its first four round trips.
    assert_near(sim_complete(&rig)->finish, 103 * PS_PER_MS, 0.005);
}

static uint64_t time_from(enum host_memory memory, enum sim_link link, uint64_t size)
{
    servers(link, 2);
    rig.scenario.host.memory = memory;
    rig.scenario.host.gpu_copy_rate = 30 * GIGABIT;
    sim_flow(&rig, 0, 1, size);
    sim_complete(&rig);
    return sim_time_taken(&rig, 0);
}

TEST(gpu_memory_costs_copies_unless_the_adapter_reaches_it)
{
    assert_near(time_from(MEMORY_GPU_DIRECT, SIM_IB, 50 * MB), time_at_rate(50 * MB, RIG_RATE),
                0.01);
    // The copy in of the last chunk overlaps nothing.
    assert_near(time_from(MEMORY_GPU_STAGED, SIM_IB, 50 * MB),
                time_at_rate(50 * MB + 512 * KIB, 30 * GIGABIT), 0.005);
    assert_true(time_from(MEMORY_GPU_STAGED, SIM_IB, 8) >
                time_from(MEMORY_GPU_DIRECT, SIM_IB, 8) + 10 * PS_PER_US);
    assert_int_equal(time_from(MEMORY_GPU_DIRECT, SIM_TCP, MB),
                     time_from(MEMORY_GPU_STAGED, SIM_TCP, MB));
}

static const struct results *two_to_one(bool uses_dctcp)
{
    sim_star(&rig, SIM_TCP, 3);
    rig.scenario.uses_dctcp = uses_dctcp;
    rig.net.config.ethernet.pfc.lossless = 0;
    rig.net.config.ethernet.queue_limit = MB / 2;
    rig.net.config.marking_count = 1;
    rig.net.config.marking[0] = (struct marking_rule){RIG_RATE, 90000, 90000, 1};
    sim_flow(&rig, 1, 0, 100 * MB);
    sim_flow(&rig, 2, 0, 100 * MB);
    assert_near(sim_complete(&rig)->finish, time_at_rate(200 * MB, RIG_RATE) / 0.9914, 0.01);
    assert_int_equal(rig.results.timeouts, 0);
    return &rig.results;
}

TEST(cubic_fills_the_buffer_and_dctcp_keeps_the_queue_at_its_threshold)
{
    assert_int_equal(two_to_one(false)->marks, 0);
    assert_true(rig.results.drops > 0);
    assert_int_equal(rig.results.retransmissions, rig.results.drops);
    assert_in_range(rig.results.deepest_queue.p50, 0.6 * MB / 2, MB / 2);

    assert_int_equal(two_to_one(true)->drops, 0);
    assert_in_range(rig.results.deepest_queue.p95, 90000, 90000 + 4 * 9000);
    assert_near(sim_time_taken(&rig, 0), sim_time_taken(&rig, 1), 0.1);
}

// Mathis et al., 1997: sqrt(3 / 2p) segments in each round trip, which CUBIC matches on short
// paths.
TEST(tcp_under_random_loss_follows_the_square_root_law)
{
    sim_star(&rig, SIM_TCP, 2);
    sim_set_links(&rig, 250 * PS_PER_US, 0);
    sim_flow(&rig, 0, 1, 400 * MB);
    fabric_host(sim_start(&rig), 0)->ports[1].loss = 0.0015;
    sim_complete(&rig);
    assert_near(400.0 * MB / 8960 / ((double)rig.results.finish / PS_PER_MS), 31.6, 0.25);
}

TEST(each_congestion_control_spares_an_incast_its_queue)
{
    static const enum congestion_algorithm algorithms[] = {
        CONGESTION_NONE,   CONGESTION_DCQCN, CONGESTION_DCQCN_CONNECTX,
        CONGESTION_TIMELY, CONGESTION_HPCC,  CONGESTION_IB};
    uint64_t uncontrolled = 0;

    for (size_t i = 0; i < ARRAY_SIZE(algorithms); i++) {
        sim_star(&rig, algorithms[i] == CONGESTION_IB ? SIM_IB : SIM_ROCE, 5);
        sim_control(&rig, algorithms[i]);
        for (uint32_t host = 1; host < 5; host++)
            sim_flow(&rig, host, 0, 10 * MB)->operation = host % FLOW_OPERATION_COUNT;
        assert_int_equal(sim_complete(&rig)->drops + rig.results.retransmissions, 0);
        if (i == 0)
            uncontrolled = rig.results.deepest_queue.p50;
        else
            assert_in_range(rig.results.deepest_queue.p50, 0, uncontrolled / 20);
    }
}

static uint64_t time_to_cross(enum balancing balancing, enum recovery recovery)
{
    sim_init(&rig, SIM_ROCE);
    rig_leaf_spine(&rig.net, 2, 8, 8);
    rig.net.config.ethernet.balancing = balancing;
    rig.scenario.recovery = recovery;
    rig.scenario.selective_window = 128;
    for (uint32_t host = 0; host < 8; host++)
        sim_flow(&rig, host, 8 + host, 4 * MB);
    return sim_complete(&rig)->finish;
}

TEST(selective_repeat_takes_reordering_that_go_back_n_cannot)
{
    uint64_t hashed = time_to_cross(BALANCE_HASH, RECOVERY_GO_BACK_N);

    assert_in_range(time_to_cross(BALANCE_SPRAY, RECOVERY_SELECTIVE), 0, hashed * 0.65);
    assert_in_range(rig.results.retransmissions, 0, rig.results.data_packets / 50);
    assert_in_range(time_to_cross(BALANCE_ADAPTIVE, RECOVERY_SELECTIVE), 0, hashed * 0.65);
    time_to_cross(BALANCE_SPRAY, RECOVERY_GO_BACK_N);
    assert_int_equal(rig.results.drops, 0);
    assert_true(rig.results.retransmissions > rig.results.data_packets / 4);
}

TEST(flows_wait_for_their_gates_and_take_turns_on_a_connection)
{
    for (enum sim_link link = 0; link < SIM_LINK_COUNT; link++) {
        servers(link, 3);

        struct flow *first = sim_flow(&rig, 0, 1, 50000), *onward = sim_flow(&rig, 1, 2, 100);
        struct flow *delayed = sim_flow(&rig, 0, 2, 100);

        first->start = 2 * PS_PER_SECOND;
        delayed->start = 7 * PS_PER_US;
        sim_after(&rig, onward, first, FLOW_RECEIVED);
        sim_after(&rig, delayed, first, FLOW_SENT);
        sim_after(&rig, delayed, onward, FLOW_SENT);
        for (int i = 0; i < 300; i++) {
            struct flow *flow = sim_flow(&rig, 2, 0, 1 + 37 * i);

            flow->connection = 3;
            flow->operation = FLOW_SEND;
        }

        const struct flow_result *flows = sim_complete(&rig)->flows;
        assert_int_equal(flows[0].start, 2 * PS_PER_SECOND);
        assert_in_range(flows[1].start, flows[0].start + 6 * PS_PER_US, flows[0].finish);
        assert_in_range(flows[2].start, flows[1].start + 11 * PS_PER_US,
                        flows[1].finish + 7 * PS_PER_US);
        for (int i = 4; i < 303; i++)
            assert_true(flows[i].finish >= flows[i - 1].finish);
    }
}

static void assert_nothing_is_resent(void)
{
    assert_int_equal(sim_complete(&rig)->drops, 0);
    assert_int_equal(rig.results.retransmissions, 0);
}

TEST(a_crowded_port_or_a_slow_link_causes_no_timeout)
{
    for (enum recovery recovery = RECOVERY_GO_BACK_N; recovery <= RECOVERY_SELECTIVE; recovery++) {
        sim_star(&rig, SIM_ROCE, 2);
        rig.net.config.ethernet.pfc.lossless = 0;
        rig.scenario.recovery = recovery;
        for (int i = 0; i < 400; i++)
            sim_flow(&rig, 0, 1, 100000);
        assert_nothing_is_resent();
    }
    for (enum sim_link link = 0; link <= SIM_IWARP; link++) {
        sim_star(&rig, link, 9);
        for (uint32_t host = 0; host < 9; host++)
            rig.net.topology.links[host].rate = GIGABIT / 100;
        for (uint32_t host = 1; host < 9; host++)
            sim_flow(&rig, host, 0, MB);
        assert_nothing_is_resent();
    }
}

TEST(a_flow_can_be_longer_than_a_message)
{
    sim_star(&rig, SIM_IB, 2);
    sim_flow(&rig, 0, 1, GIB + 1);
    assert_int_equal(sim_complete(&rig)->data_packets, GIB / 4096 + 1);
    assert_in_range(rig.results.series.count, SERIES_MAX_SAMPLES / 2, SERIES_MAX_SAMPLES);
    assert_near(rig.results.series.samples[100].delivered_by_flow[0],
                (double)rig.results.series.interval / 80 * 0.9937, 0.002);
}

struct guest {
    struct sender sender;
    struct parcel parcels[100];
    unsigned sent, arrived, tapped, others_tapped;
};

static struct guest guest;

static void guest_arrive(UNUSED struct parcel *parcel, struct fabric_port *port)
{
    assert_int_equal(port->node->is->host, 1);
    guest.arrived++;
}

static void guest_describe(UNUSED const struct parcel *parcel, struct tapped_frame *tapped)
{
    tapped->kind = TAPPED_TCP;
}

static struct parcel *guest_pull(UNUSED struct sender *sender)
{
    static const struct parcel_kind kind = {.arrive = guest_arrive, .describe = guest_describe};

    if (guest.sent == ARRAY_SIZE(guest.parcels))
        return NULL;
    guest.parcels[guest.sent] = (struct parcel){
        .frame = {.size = RIG_FRAME, .destination = 1, .priority = 3}, .kind = &kind};
    return &guest.parcels[guest.sent++];
}

static void count_tapped(UNUSED void *context, const struct tapped_frame *frame)
{
    guest.tapped += frame->kind == TAPPED_TCP;
    if (frame->kind == TAPPED_RDMA && frame->packet->base.length) {
        assert_int_equal(frame->packet->base.psn, guest.others_tapped++);
        assert_int_equal(frame->to_host, 1);
        assert_int_equal(frame->destination_port, 4791);
    }
}

TEST(another_kind_of_sender_shares_a_port_with_flows_while_the_owner_steps)
{
    static const uint32_t link = 0;
    struct refusal why;

    servers(SIM_ROCE, 2);
    sim_flow(&rig, 0, 1, 1000 * 4096);
    rig.observer = (struct simulation_observer){
        .tap = count_tapped, .tapped_links = &link, .tapped_link_count = 1};

    struct fabric *fabric = sim_start(&rig);
    assert_int_equal(simulation_advance(rig.simulation, 50 * PS_PER_US, &why), 0);
    assert_int_equal(fabric_now(fabric), 50 * PS_PER_US);
    guest.sender.pull = guest_pull;
    adapter_wake(adapter_of(&fabric_host(fabric, 0)->ports[1]), &guest.sender, 3);
    assert_int_equal(simulation_advance(rig.simulation, 84 * PS_PER_US, &why), 0);
    assert_in_range(guest.sent, 50, 52);
    assert_int_equal(simulation_advance(rig.simulation, PS_PER_MS, &why), 0);
    assert_int_equal(simulation_collect(rig.simulation, &rig.results, &why), 0);
    assert_int_equal(guest.arrived, 100);
    assert_int_equal(guest.tapped, 100);
    assert_int_equal(guest.others_tapped, 1000);
    assert_int_equal(rig.results.flows[0].queueing, 100ULL * RIG_WIRE_BYTES * 80);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_flow_that_is_alone_takes_its_ideal_time),
        cmocka_unit_test(a_write_pays_for_four_adapters_and_four_crossings_of_pcie),
        cmocka_unit_test(pcie_limits_a_sender_and_makes_a_receiver_pause_or_drop),
        cmocka_unit_test(kernel_tcp_goes_as_fast_as_its_cores_copy),
        cmocka_unit_test(tcp_sends_one_window_in_each_round_trip),
        cmocka_unit_test(gpu_memory_costs_copies_unless_the_adapter_reaches_it),
        cmocka_unit_test(cubic_fills_the_buffer_and_dctcp_keeps_the_queue_at_its_threshold),
        cmocka_unit_test(tcp_under_random_loss_follows_the_square_root_law),
        cmocka_unit_test(each_congestion_control_spares_an_incast_its_queue),
        cmocka_unit_test(selective_repeat_takes_reordering_that_go_back_n_cannot),
        cmocka_unit_test(flows_wait_for_their_gates_and_take_turns_on_a_connection),
        cmocka_unit_test(a_crowded_port_or_a_slow_link_causes_no_timeout),
        cmocka_unit_test(a_flow_can_be_longer_than_a_message),
        cmocka_unit_test(another_kind_of_sender_shares_a_port_with_flows_while_the_owner_steps),
    };
    int failures = cmocka_run_group_tests(tests, NULL, NULL);

    sim_free(&rig);
    return failures;
}
