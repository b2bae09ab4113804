// A run always ends, and says why each flow that did not complete did not.
#include "support/sim_rig.h"
#include "support/unit.h"

static struct sim_rig rig;

#define assert_outcome(flow, name)                                                                 \
    assert_string_equal(flow_outcome_names[rig.results.flows[flow].outcome], name)

static void ring(enum sim_link link, uint64_t ack_timeout)
{
    sim_init(&rig, link);
    rig_ring(&rig.net, 5);
    rig.net.config.ethernet.pfc.xoff = 50000;
    rig.scenario.ack_timeout = ack_timeout;
    for (uint32_t host = 0; host < 5; host++)
        sim_flow(&rig, host, (host + 2) % 5, 20 * MB);
    sim_after(&rig, sim_flow(&rig, 0, 1, 1), &rig.flows[0], FLOW_SENT);
}

static void assert_deadlocked(void)
{
    const struct deadlock *deadlock = &sim_run(&rig)->deadlock;

    assert_int_equal(rig.results.ended_by, RUN_STUCK);
    assert_int_equal(deadlock->length, 5);
    for (unsigned i = 0; i < 5; i++) {
        const struct topology_end *ends = rig.net.topology.links[deadlock->steps[i].link].ends;

        assert_int_equal(ends[ends[0].node == deadlock->steps[i].node].node,
                         deadlock->steps[(i + 1) % 5].node);
        assert_outcome(i, "deadlock");
    }
    assert_outcome(5, "dependency");
}

TEST(a_deadlock_names_its_cycle_even_if_retries_run_out_first)
{
    ring(SIM_ROCE, AUTOMATIC);
    assert_deadlocked();
    ring(SIM_ROCE, 100 * PS_PER_US);
    assert_deadlocked();
    ring(SIM_IB, AUTOMATIC);
    assert_deadlocked();
    ring(SIM_TCP, AUTOMATIC);
    assert_deadlocked();
}

TEST(up_down_routing_avoids_a_deadlock_and_a_watchdog_breaks_one)
{
    ring(SIM_IB, AUTOMATIC);
    rig.net.config.infiniband.routing = ROUTING_UP_DOWN;
    assert_int_equal(sim_complete(&rig)->drops, 0);

    ring(SIM_ROCE, AUTOMATIC);
    rig.net.config.ethernet.pfc.watchdog = 15 * PS_PER_MS;
    rig.net.config.ethernet.pfc.watchdog_restore = PS_PER_MS;
    for (uint32_t i = 0; i < 5; i++)
        rig.flows[i].size = MB;
    assert_true(sim_run(&rig)->watchdog_trips > 0);
    assert_int_equal(rig.results.ended_by, RUN_FINISHED);
    assert_int_equal(rig.results.deadlock.length, 0);
}

static void storm(enum sim_link link, uint64_t end)
{
    sim_star(&rig, link, 4);
    sim_flow(&rig, 1, 0, 10 * MB);
    sim_flow(&rig, 2, 3, MB)->start = 40 * PS_PER_MS;
    sim_event(&rig, (struct scenario_event){
                        .time = PS_PER_US, .kind = SCENARIO_STORM_START, .priorities = 0xffff});
    if (end != NEVER)
        sim_event(&rig, (struct scenario_event){
                            .time = end, .kind = SCENARIO_STORM_END, .priorities = 0xffff});
}

TEST(a_storm_stalls_only_its_flows_and_only_while_it_lasts)
{
    for (enum sim_link link = 0; link < SIM_LINK_COUNT; link++) {
        storm(link, NEVER);
        assert_int_equal(sim_run(&rig)->ended_by, RUN_STUCK);
        assert_int_equal(rig.results.deadlock.length, 0);
        assert_outcome(0, "stalled");
        assert_outcome(1, "completed");
        storm(link, 65 * PS_PER_MS);
        assert_in_range(sim_complete(&rig)->finish, 65 * PS_PER_MS, 67 * PS_PER_MS);
    }
}

TEST(a_long_timeout_is_not_taken_for_a_stall)
{
    for (enum sim_link link = 0; link < SIM_LINK_COUNT; link++) {
        sim_star(&rig, link, 2);
        sim_set_links(&rig, PS_PER_US, 1);
        rig.scenario.ack_timeout = 200 * PS_PER_MS;
        rig.scenario.probe_timeout = 0;
        sim_flow(&rig, 0, 1, 100);
        for (uint32_t each = 0; each < 2; each++)
            sim_event(&rig, (struct scenario_event){
                                .time = PS_PER_MS, .kind = SCENARIO_LINK_LOSS, .link = each});
        assert_int_equal(sim_complete(&rig)->flows[0].timeouts, 1);
        assert_int_equal(rig.results.flows[0].retransmission, 200 * PS_PER_MS);
    }
}

TEST(a_dead_link_uses_up_the_retries)
{
    for (enum sim_link link = 0; link < SIM_LINK_COUNT; link++) {
        sim_star(&rig, link, 2);
        sim_set_links(&rig, PS_PER_US, 1);
        sim_flow(&rig, 0, 1, 100);
        sim_after(&rig, sim_flow(&rig, 1, 0, 100), &rig.flows[0], FLOW_RECEIVED);
        *sim_flow(&rig, 0, 1, 100) = rig.flows[0];
        rig.flows[2].start = 2000 * PS_PER_SECOND;
        assert_int_equal(sim_run(&rig)->ended_by, RUN_FINISHED);
        assert_int_equal(rig.results.flows[0].timeouts, link == SIM_TCP ? 16 : 8);
        assert_outcome(0, "retries_exceeded");
        assert_outcome(1, "dependency");
        assert_outcome(2, "retries_exceeded");
    }
}

TEST(flows_go_round_a_failed_link_or_wait_for_it_or_have_no_route)
{
    for (enum sim_link link = 0; link < SIM_LINK_COUNT; link++) {
        for (int returns = 0; returns < 2; returns++) {
            sim_init(&rig, link);
            rig_leaf_spine(&rig.net, 2, 2, 8);
            for (uint32_t host = 0; host < 8; host++)
                sim_flow(&rig, host, 8 + host, MB / 4);
            sim_flow(&rig, 9, 0, 100)->start = 5 * PS_PER_MS;
            // A way up from the first leaf, and its first host's link.
            for (uint32_t failed = 0; failed <= 4; failed += 4)
                sim_event(&rig, (struct scenario_event){.time = 10 * PS_PER_US,
                                                        .kind = SCENARIO_LINK_DOWN,
                                                        .link = failed});
            if (returns)
                sim_event(&rig, (struct scenario_event){
                                    .time = 30 * PS_PER_MS, .kind = SCENARIO_LINK_UP, .link = 4});
            assert_int_equal(sim_run(&rig)->flows_completed, returns ? 9 : 7);
            assert_true(rig.results.drops_by_cause[DROP_LINK_DOWN] > 0);
            assert_outcome(0, returns ? "completed" : "no_route");
            assert_outcome(8, returns ? "completed" : "no_route");
        }
    }
}

TEST(only_roce_v1_stops_at_a_router)
{
    for (enum sim_link link = SIM_ROCE; link <= SIM_ROCE_V1; link++) {
        sim_init(&rig, link);
        rig_leaf_spine(&rig.net, 2, 1, 2);
        rig.net.topology.nodes[rig.net.topology.links[0].ends[1].node].is_router = true;
        sim_flow(&rig, 0, 1, MB);
        sim_flow(&rig, 1, 2, MB);
        sim_run(&rig);
        assert_outcome(0, "completed");
        assert_outcome(1, link == SIM_ROCE ? "completed" : "not_routable");
    }
}

TEST(a_partition_needs_both_hosts_and_one_full_member)
{
    struct partition_member members[] = {{0, true}, {1, false}, {2, false}};
    struct partition partition = {.pkey = 0x12, .member_count = 3, .members = members};

    sim_star(&rig, SIM_IB, 4);
    rig.scenario.partitions = &partition;
    rig.scenario.partition_count = 1;
    sim_flow(&rig, 1, 0, 100)->pkey = 0x12;
    sim_flow(&rig, 0, 2, 100)->pkey = 0;
    sim_flow(&rig, 1, 2, 100)->pkey = 0x12;
    sim_flow(&rig, 0, 3, 100)->pkey = 0x12;
    sim_flow(&rig, 0, 1, 100)->pkey = 0x13;
    sim_run(&rig);
    for (uint32_t i = 0; i < 5; i++)
        assert_outcome(i, i < 2 ? "completed" : "partition");
}

TEST(a_service_level_without_a_lane_is_named)
{
    sim_star(&rig, SIM_IB, 2);
    rig.net.config.infiniband.lane_of_level[5] = MANAGEMENT_LANE;
    sim_flow(&rig, 0, 1, MB)->priority = 5;
    sim_run(&rig);
    assert_outcome(0, "no_lane");
}

static bool until_half(UNUSED void *context, const struct simulation_progress *progress)
{
    return progress->bytes_delivered < progress->bytes / 2;
}

TEST(a_time_limit_or_the_observer_cuts_a_run_short)
{
    sim_star(&rig, SIM_ROCE, 2);
    sim_flow(&rig, 0, 1, 100 * MB);
    rig.scenario.time_limit = PS_PER_MS;
    assert_int_equal(sim_run(&rig)->ended_by, RUN_TIME_LIMIT);
    assert_int_equal(rig.results.end, PS_PER_MS);
    assert_near(rig.results.delivered, 12.5 * MB * 0.9804, 0.005);
    assert_outcome(0, "cut_short");

    sim_star(&rig, SIM_ROCE, 2);
    sim_flow(&rig, 0, 1, 100 * MB);
    rig.observer.progress = until_half;
    assert_int_equal(sim_run(&rig)->ended_by, RUN_INTERRUPTED);
    assert_in_range(rig.results.delivered, 50 * MB, 70 * MB);
    assert_outcome(0, "cut_short");
}

static void choose_settings(struct random *random)
{
    struct scenario *scenario = &rig.scenario;
    struct fabric_config *config = &rig.net.config;

    sim_set_links(&rig, random_below(random, 3 * PS_PER_US), random_below(random, 3) * 0.004);
    config->seed = random_next(random);
    config->cuts_through = random_below(random, 2);
    config->ethernet.balancing = random_below(random, 4);
    config->ethernet.pfc.lossless *= random_below(random, 2);
    config->ethernet.queue_limit = config->ethernet.pfc.xoff = 20000 + random_below(random, 200000);
    if (random_below(random, 2))
        host_model_defaults(&scenario->host);
    scenario->host.memory = random_below(random, 3);
    scenario->host.gpu_copy_chunk = 10000;
    scenario->host.pcie_rate = random_below(random, 2) * RIG_RATE / 2;
    scenario->recovery = random_below(random, 2) ? RECOVERY_SELECTIVE : RECOVERY_GO_BACK_N;
    scenario->uses_dctcp = random_below(random, 2);
    sim_control(&rig, random_below(random, CONGESTION_ALGORITHMS));
}

static const struct results *run_at_random(uint64_t seed)
{
    struct random random = {seed};

    sim_init(&rig, random_below(&random, SIM_LINK_COUNT));
    rig_leaf_spine(&rig.net, 2, 2, 3);
    choose_settings(&random);
    for (uint32_t i = 0; i < 24; i++) {
        uint32_t source = random_below(&random, 6);
        struct flow *flow = sim_flow(&rig, source, (source + 1 + random_below(&random, 5)) % 6, 0);

        flow->operation = random_below(&random, FLOW_OPERATION_COUNT);
        flow->priority = random_below(&random, 2) * 3;
        if (i && random_below(&random, 2))
            *flow = rig.flows[random_below(&random, i)];
        flow->size = 1 + random_below(&random, 1U << random_below(&random, 20));
        flow->start = random_below(&random, 20 * PS_PER_US);
        flow->gate = NO_GATE;
        flow->needed = 0;
        if (i && random_below(&random, 3) == 0)
            sim_after(&rig, flow, &rig.flows[random_below(&random, i)], random_below(&random, 2));
    }
    if (sim_run(&rig)->flows_completed != 24)
        fail_msg("seed %d: %u flows completed", (int)seed, rig.results.flows_completed);
    return &rig.results;
}

TEST(any_mixture_of_settings_completes_and_a_seed_repeats_exactly)
{
    for (uint64_t seed = 1; seed <= 300; seed++) {
        struct results first = *run_at_random(seed);

        if (seed % 10)
            continue;
        assert_int_equal(run_at_random(seed)->events, first.events);
        assert_int_equal(rig.results.finish, first.finish);
        assert_memory_equal(rig.results.series.samples, first.series.samples,
                            first.series.count * sizeof(struct sample));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_deadlock_names_its_cycle_even_if_retries_run_out_first),
        cmocka_unit_test(up_down_routing_avoids_a_deadlock_and_a_watchdog_breaks_one),
        cmocka_unit_test(a_storm_stalls_only_its_flows_and_only_while_it_lasts),
        cmocka_unit_test(a_long_timeout_is_not_taken_for_a_stall),
        cmocka_unit_test(a_dead_link_uses_up_the_retries),
        cmocka_unit_test(flows_go_round_a_failed_link_or_wait_for_it_or_have_no_route),
        cmocka_unit_test(only_roce_v1_stops_at_a_router),
        cmocka_unit_test(a_partition_needs_both_hosts_and_one_full_member),
        cmocka_unit_test(a_service_level_without_a_lane_is_named),
        cmocka_unit_test(a_time_limit_or_the_observer_cuts_a_run_short),
        cmocka_unit_test(any_mixture_of_settings_completes_and_a_seed_repeats_exactly),
    };
    int failures = cmocka_run_group_tests(tests, NULL, NULL);

    sim_free(&rig);
    return failures;
}
