#include "support/sim_rig.h"

#include "support/unit.h"

enum { LOSSLESS_PRIORITY = 3 };

void sim_free(struct sim_rig *rig)
{
    simulation_destroy(rig->simulation);
    results_free(&rig->results);
    topology_free(&rig->net.topology);
    memset(rig, 0, sizeof *rig);
}

void sim_init(struct sim_rig *rig, enum sim_link link)
{
    sim_free(rig);
    rig_init(&rig->net, link == SIM_IB ? FABRIC_INFINIBAND : FABRIC_ETHERNET);
    rig->scenario = (struct scenario){.workload = {.flows = rig->flows, .signals = rig->signals},
                                      .link = link,
                                      .mtu = link == SIM_TCP || link == SIM_IWARP ? 9000 : 4096,
                                      .ack_timeout = AUTOMATIC,
                                      .probe_timeout = AUTOMATIC,
                                      .retry_count = 7,
                                      .ack_priority = SAME_PRIORITY,
                                      .events = rig->events,
                                      .time_limit = NEVER,
                                      .sample_interval = AUTOMATIC};
    host_model_defaults(&rig->scenario.host);
    host_model_make_ideal(&rig->scenario.host);
}

void sim_star(struct sim_rig *rig, enum sim_link link, unsigned hosts)
{
    sim_init(rig, link);
    rig_star(&rig->net, hosts);
}

void sim_set_links(struct sim_rig *rig, uint64_t delay, double loss)
{
    for (uint32_t i = 0; i < rig->net.topology.link_count; i++) {
        rig->net.topology.links[i].delay = delay;
        rig->net.topology.links[i].loss = loss;
    }
}

void sim_control(struct sim_rig *rig, enum congestion_algorithm algorithm)
{
    rig->scenario.congestion = congestion_defaults(algorithm, RIG_RATE, 5 * MICROSECOND);
    rig->net.config.marking_count = 1;
    rig->net.config.marking[0] = (struct marking_rule){RIG_RATE, 5000, 200000, 0.01};
}

struct flow *sim_flow(struct sim_rig *rig, uint32_t source, uint32_t destination, uint64_t size)
{
    struct workload *workload = &rig->scenario.workload;

    assert_true(workload->flow_count < SIM_RIG_FLOWS);
    rig->flows[workload->flow_count] = (struct flow){.size = size,
                                                     .source = source,
                                                     .destination = destination,
                                                     .connection = workload->connection_count++,
                                                     .gate = NO_GATE,
                                                     .pkey = DEFAULT_PARTITION,
                                                     .priority = LOSSLESS_PRIORITY};
    return &rig->flows[workload->flow_count++];
}

void sim_after(struct sim_rig *rig, struct flow *flow, const struct flow *earlier,
               enum flow_milestone milestone)
{
    struct workload *workload = &rig->scenario.workload;

    if (flow->gate == NO_GATE)
        flow->gate = workload->gate_count++;
    flow->needed++;
    rig->signals[workload->signal_count++] =
        (struct flow_signal){(uint32_t)(earlier - rig->flows), flow->gate, milestone};
}

void sim_event(struct sim_rig *rig, struct scenario_event event)
{
    rig->events[rig->scenario.event_count++] = event;
}

struct fabric *sim_start(struct sim_rig *rig)
{
    struct refusal why;

    rig->scenario.topology = rig->net.topology;
    rig->scenario.fabric = rig->net.config;
    if (simulation_create(&rig->scenario, &rig->observer, &rig->simulation, &why))
        fail_msg("%s", why.text);
    return simulation_fabric(rig->simulation);
}

static void check_sums(const struct sim_rig *rig)
{
    const struct results *results = &rig->results;
    uint64_t delivered = 0, sampled = 0, resent = 0, drops = 0;

    for (uint32_t i = 0; i < results->flow_count; i++) {
        const struct flow_result *flow = &results->flows[i];

        delivered += flow->delivered;
        if (flow->outcome != FLOW_COMPLETED)
            continue;
        assert_int_equal(flow->delivered, rig->flows[i].size);
        assert_int_equal(flow->wire + flow->host + flow->queueing + flow->retransmission,
                         flow->finish - flow->start);
    }
    for (uint32_t i = 0; i < results->series.count; i++) {
        sampled += results->series.samples[i].delivered;
        resent += results->series.samples[i].retransmissions;
    }
    for (unsigned cause = 0; cause < DROP_CAUSE_COUNT; cause++)
        drops += results->drops_by_cause[cause];
    assert_int_equal(delivered, results->delivered);
    assert_int_equal(sampled, results->delivered);
    assert_int_equal(resent, results->retransmissions);
    assert_int_equal(drops, results->drops);
}

// Once the last duplicates have drained, every packet that was made has arrived or been dropped.
static void check_drained(struct sim_rig *rig)
{
    const struct fabric *fabric = simulation_fabric(rig->simulation);
    struct results after;
    struct refusal why;

    assert_int_equal(simulation_advance(rig->simulation, fabric_now(fabric) + 20 * PS_PER_MS, &why),
                     0);
    assert_int_equal(simulation_collect(rig->simulation, &after, &why), 0);
    assert_int_equal(after.data_packets + after.control_packets,
                     fabric->totals.delivered + fabric->totals.dropped);
    for (uint32_t i = 0; i < fabric->topology->node_count; i++)
        assert_int_equal(fabric->nodes[i].shared_used, 0);
    results_free(&after);
}

const struct results *sim_run(struct sim_rig *rig)
{
    struct refusal why;

    if (!rig->simulation)
        sim_start(rig);
    if (simulation_advance(rig->simulation, NEVER, &why) ||
        simulation_collect(rig->simulation, &rig->results, &why))
        fail_msg("%s", why.text);
    check_sums(rig);
    if (rig->results.ended_by == RUN_FINISHED)
        check_drained(rig);
    return &rig->results;
}

const struct results *sim_complete(struct sim_rig *rig)
{
    sim_run(rig);
    for (uint32_t i = 0; i < rig->results.flow_count; i++)
        assert_string_equal(flow_outcome_names[rig->results.flows[i].outcome], "completed");
    assert_int_equal(rig->results.ended_by, RUN_FINISHED);
    return &rig->results;
}

uint64_t sim_time_taken(const struct sim_rig *rig, uint32_t flow)
{
    return rig->results.flows[flow].finish - rig->results.flows[flow].start;
}

double sim_goodput(const struct sim_rig *rig, uint32_t flow)
{
    return 100.0 * 8 * (double)rig->flows[flow].size * PS_PER_SECOND /
           (double)sim_time_taken(rig, flow) / RIG_RATE;
}
