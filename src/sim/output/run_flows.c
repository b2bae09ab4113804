// Statistics of a run's flows: of all, of those that share a name, and by size.
#include "sim/output/run_json.h"

#include "sim/output/phrase.h"

#include <stdlib.h>
#include <string.h>

enum { MAX_GROUPS = 32, SIZE_BUCKETS = 20, MAX_EXAMPLES = 5 };

struct statistics {
    const struct scenario *scenario;
    const struct results *results;
    uint32_t *chosen; // completed flows
    double *values;
};

typedef double measure_function(const struct flow_result *flow);

static double completion_us(const struct flow_result *flow)
{
    return (double)(flow->finish - flow->start) / PS_PER_US;
}

static int compare_values(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

// By nearest rank, so it is always a value that occurred.
static json_t *quantile(const double *sorted, uint32_t count, unsigned thousandths)
{
    uint64_t rank = ((uint64_t)count * thousandths + 999) / 1000;

    return json_figure(count ? sorted[rank ? rank - 1 : 0] : 0, FIGURE_DIGITS);
}

// Leaves the values sorted.
static json_t *distribution(const struct statistics *all, const uint32_t *flows, uint32_t count,
                            measure_function *measure)
{
    double *values = all->values, sum = 0;

    for (uint32_t i = 0; i < count; i++) {
        values[i] = measure(&all->results->flows[flows[i]]);
        sum += values[i];
    }
    qsort(values, count, sizeof *values, compare_values);
    return json_pack("{so so so so so so}", "mean",
                     json_figure(count ? sum / count : 0, FIGURE_DIGITS), "min",
                     quantile(values, count, 0), "p50", quantile(values, count, 500), "p95",
                     quantile(values, count, 950), "p99", quantile(values, count, 990), "max",
                     quantile(values, count, 1000));
}

static json_t *every_percentile(const double *sorted, uint32_t count)
{
    json_t *list = json_array();

    for (unsigned percent = 0; count && percent <= 100; percent++)
        json_array_append_new(list, quantile(sorted, count, 10 * percent));
    return list;
}

static json_t *mean_latency(const struct statistics *all, uint32_t count)
{
    double wire = 0, host = 0, queueing = 0, retransmission = 0;
    double scale = count ? 1.0 / PS_PER_US / count : 0;

    for (uint32_t i = 0; i < count; i++) {
        const struct flow_result *flow = &all->results->flows[all->chosen[i]];

        wire += (double)flow->wire;
        host += (double)flow->host;
        queueing += (double)flow->queueing;
        retransmission += (double)flow->retransmission;
    }
    return json_pack("{so so so so}", "wire", json_figure(wire * scale, FIGURE_DIGITS), "host",
                     json_figure(host * scale, FIGURE_DIGITS), "queueing",
                     json_figure(queueing * scale, FIGURE_DIGITS), "retransmission",
                     json_figure(retransmission * scale, FIGURE_DIGITS));
}

static int compare_sizes(const void *a, const void *b, void *list)
{
    const struct flow *flows = list;
    uint32_t first = *(const uint32_t *)a, second = *(const uint32_t *)b;

    if (flows[first].size != flows[second].size)
        return flows[first].size < flows[second].size ? -1 : 1;
    return first < second ? -1 : first > second;
}

// Buckets of about as many flows each, as the HPCC paper draws them. No size is in two.
static json_t *by_size(const struct statistics *all, uint32_t count)
{
    struct flow *flows = all->scenario->workload.flows;
    uint32_t *chosen = all->chosen, share = (count + SIZE_BUCKETS - 1) / SIZE_BUCKETS;
    json_t *list = json_array();

    qsort_r(chosen, count, sizeof *chosen, compare_sizes, flows);
    for (uint32_t first = 0, end; first < count; first = end) {
        end = min_u32(first + share, count);
        while (end < count && flows[chosen[end]].size == flows[chosen[end - 1]].size)
            end++;
        json_array_append_new(
            list, json_pack("{so so so}", "up_to_bytes", json_count(flows[chosen[end - 1]].size),
                            "flows", json_count(end - first), "slowdown",
                            distribution(all, chosen + first, end - first, flow_slowdown)));
    }
    return list;
}

static json_t *group_json(const struct statistics *all, const char *name)
{
    const struct workload *workload = &all->scenario->workload;
    uint64_t start = NEVER, end = 0, delivered = 0;
    uint32_t count = 0, completed = 0;

    for (uint32_t i = 0; i < all->results->flow_count; i++) {
        const struct flow_result *flow = &all->results->flows[i];

        if (strcmp(flow_name(workload, &workload->flows[i]), name))
            continue;
        count++;
        delivered += flow->delivered;
        start = min_u64(start, flow->start);
        end = max_u64(end, flow->outcome == FLOW_COMPLETED ? flow->finish : all->results->end);
        if (flow->outcome == FLOW_COMPLETED)
            all->chosen[completed++] = i;
    }
    return json_pack("{so so so so so so so}", "name", json_text(name), "flows", json_count(count),
                     "flows_completed", json_count(completed), "delivered_bytes",
                     json_count(delivered), "goodput_gbps",
                     json_gbps(delivered, end > start ? end - start : 0, FIGURE_DIGITS), "fct_us",
                     distribution(all, all->chosen, completed, completion_us), "slowdown",
                     distribution(all, all->chosen, completed, flow_slowdown));
}

// Too many names tell flows apart rather than group them, and one name groups nothing.
static json_t *groups_json(json_t *run, const struct statistics *all)
{
    const struct workload *workload = &all->scenario->workload;
    const char *names[MAX_GROUPS];
    unsigned count = 0;
    json_t *list = json_array();

    for (uint32_t i = 0; i < all->results->flow_count; i++) {
        const char *name = flow_name(workload, &workload->flows[i]);
        unsigned at = 0;

        while (at < count && strcmp(names[at], name))
            at++;
        if (at == MAX_GROUPS) {
            run_note_left_out(
                run, phrase("flows by name, as there are more than %d names", MAX_GROUPS).text);
            return list;
        }
        if (at == count)
            names[count++] = name;
    }
    for (unsigned i = 0; count > 1 && i < count; i++)
        json_array_append_new(list, group_json(all, names[i]));
    return list;
}

static json_t *example_json(const struct statistics *all, uint32_t index)
{
    const struct scenario *scenario = all->scenario;
    const struct flow *flow = &scenario->workload.flows[index];

    return json_pack("{so so so so so so}", "flow", json_count(index), "name",
                     json_text(flow_name(&scenario->workload, flow)), "source",
                     json_text(host_name(&scenario->topology, flow->source)), "destination",
                     json_text(host_name(&scenario->topology, flow->destination)), "bytes",
                     json_count(flow->size), "delivered_bytes",
                     json_count(all->results->flows[index].delivered));
}

static json_t *unfinished_json(const struct statistics *all)
{
    json_t *list = json_array();

    for (unsigned outcome = FLOW_COMPLETED + 1; outcome < FLOW_OUTCOME_COUNT; outcome++) {
        json_t *examples = json_array();
        uint32_t count = 0;

        for (uint32_t i = 0; i < all->results->flow_count; i++) {
            if (all->results->flows[i].outcome == outcome && count++ < MAX_EXAMPLES)
                json_array_append_new(examples, example_json(all, i));
        }
        if (count)
            json_array_append_new(list,
                                  json_pack("{ss ss so sO}", "cause", flow_outcome_names[outcome],
                                            "explanation", flow_outcome_explanations[outcome],
                                            "flows", json_count(count), "examples", examples));
        json_decref(examples);
    }
    return list;
}

static void add_statistics(json_t *run, const struct statistics *all)
{
    uint32_t count = 0;

    for (uint32_t i = 0; i < all->results->flow_count; i++) {
        if (all->results->flows[i].outcome == FLOW_COMPLETED)
            all->chosen[count++] = i;
    }
    json_object_set_new(run, "unfinished", unfinished_json(all));
    json_object_set_new(run, "latency_us", mean_latency(all, count));
    json_object_set_new(run, "slowdown", distribution(all, all->chosen, count, flow_slowdown));
    json_object_set_new(run, "fct_us", distribution(all, all->chosen, count, completion_us));
    json_object_set_new(run, "fct_percentiles_us", every_percentile(all->values, count));
    json_object_set_new(run, "by_size", by_size(all, count));
    json_object_set_new(run, "groups", groups_json(run, all));
}

bool run_add_flows(json_t *run, const struct scenario *scenario, const struct results *results)
{
    struct statistics all = {scenario, results, calloc(results->flow_count + 1, sizeof *all.chosen),
                             calloc(results->flow_count + 1, sizeof *all.values)};
    bool has_memory = all.chosen && all.values;

    if (has_memory)
        add_statistics(run, &all);
    free(all.chosen);
    free(all.values);
    return has_memory;
}
