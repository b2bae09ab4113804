#include "sim/output/run_json.h"

#include "sim/output/phrase.h"

#include <string.h>

void run_note_left_out(json_t *run, const char *what)
{
    json_array_append_new(member(run, "notes"), json_sprintf(LEFT_OUT "%s", what));
}

static void add_totals(json_t *run, const struct results *results)
{
    static const char *const endings[] = {
        [RUN_FINISHED] = "finished",
        [RUN_STUCK] = "stuck",
        [RUN_TIME_LIMIT] = "time_limit",
        [RUN_INTERRUPTED] = "interrupted",
    };
    const struct {
        const char *key;
        json_t *value;
    } totals[] = {
        {"flows", json_count(results->flow_count)},
        {"flows_completed", json_count(results->flows_completed)},
        {"data_packets", json_count(results->data_packets)},
        {"control_packets", json_count(results->control_packets)},
        {"drops", json_count(results->drops)},
        {"pause_frames", json_count(results->pause_frames)},
        {"retransmissions", json_count(results->retransmissions)},
        {"timeouts", json_count(results->timeouts)},
        {"marks", json_count(results->marks)},
        {"notifications", json_count(results->notifications)},
        {"watchdog_trips", json_count(results->watchdog_trips)},
        {"delivered_bytes", json_count(results->delivered)},
        {"goodput_gbps", json_gbps(results->delivered, run_duration(results), FIGURE_DIGITS)},
        {"start_us", json_microseconds(results->start == NEVER ? 0 : results->start)},
        {"finish_us", json_microseconds(results->finish)},
        {"duration_us", json_microseconds(run_duration(results))},
        {"ended_by", json_string(endings[results->ended_by])},
    };

    for (size_t i = 0; i < ARRAY_SIZE(totals); i++)
        json_object_set_new(run, totals[i].key, totals[i].value);
}

static json_t *drops_json(const struct results *results)
{
    json_t *drops = json_object();

    for (unsigned cause = 0; cause < DROP_CAUSE_COUNT; cause++) {
        if (results->drops_by_cause[cause])
            json_object_set_new(drops, drop_cause_names[cause],
                                json_count(results->drops_by_cause[cause]));
    }
    return drops;
}

static json_t *percentiles_json(const struct queue_percentiles *queue)
{
    return json_pack("{so so so so}", "p50", json_count(queue->p50), "p95", json_count(queue->p95),
                     "p99", json_count(queue->p99), "max", json_count(queue->max));
}

// Those of one kind, size and number of ranks are taken together. The two rates are those of
// nccl-tests.
static json_t *collectives_json(json_t *run, const struct workload *workload,
                                const struct results *results)
{
    enum { MAX_KINDS = 64 };
    struct kind {
        const struct collective *first;
        uint64_t count, completed, time;
    } kinds[MAX_KINDS] = {0};
    json_t *list = json_array();
    uint32_t left_out = 0;

    for (uint32_t i = 0; i < results->collective_count; i++) {
        const struct collective *one = &workload->collectives[i];
        const struct collective_result *result = &results->collectives[i];
        struct kind *kind = kinds;

        while (kind < kinds + MAX_KINDS && kind->first &&
               (strcmp(kind->first->kind, one->kind) || kind->first->size != one->size ||
                kind->first->ranks != one->ranks))
            kind++;
        if (kind == kinds + MAX_KINDS) {
            left_out++;
            continue;
        }
        kind->first = one;
        kind->count++;
        if (result->finish != NEVER) {
            kind->completed++;
            kind->time += result->finish - result->start;
        }
    }
    if (left_out)
        run_note_left_out(run, phrase("%s, beyond the first %d that differ in kind, size or ranks",
                                      phrase_plural(left_out, "collective", "collectives").text,
                                      MAX_KINDS)
                                   .text);
    for (const struct kind *kind = kinds; kind < kinds + MAX_KINDS && kind->first; kind++) {
        uint64_t time = kind->completed ? kind->time / kind->completed : 0;
        json_t *rate = json_gbps(kind->first->size, time, FIGURE_DIGITS);
        double bus_rate = json_number_value(rate) * kind->first->bus_factor;

        json_array_append_new(
            list,
            json_pack("{ss so so so so so so so}", "kind", kind->first->kind, "bytes",
                      json_count(kind->first->size), "ranks", json_count(kind->first->ranks),
                      "count", json_count(kind->count), "completed", json_count(kind->completed),
                      "time_us", json_microseconds(time), "algorithm_gbps", rate, "bus_gbps",
                      json_figure(bus_rate, FIGURE_DIGITS)));
    }
    return list;
}

json_t *port_json(const struct topology *topology, uint32_t link, unsigned end)
{
    const struct topology_end *ends = topology->links[link].ends;

    return json_pack("{so si so so}", "node", json_text(topology->nodes[ends[end].node].name),
                     "port", ends[end].port, "peer",
                     json_text(topology->nodes[ends[!end].node].name), "link", json_count(link));
}

static json_t *deadlock_json(const struct topology *topology, const struct deadlock *deadlock)
{
    json_t *cycle = json_array();

    for (uint32_t i = 0; i < min_u32(deadlock->length, DEADLOCK_MAX_STEPS); i++) {
        const struct deadlock_step *step = &deadlock->steps[i];
        const struct topology_end *first = &topology->links[step->link].ends[0];
        json_t *port =
            port_json(topology, step->link, first->node != step->node || first->port != step->port);

        json_object_set_new(port, "lane", json_integer(step->lane));
        json_array_append_new(cycle, port);
    }
    return json_pack("{so so so}", "found_us", json_microseconds(deadlock->found_at), "length",
                     json_count(deadlock->length), "cycle", cycle);
}

static void add_scenario(json_t *run, const struct scenario *scenario)
{
    const struct topology *topology = &scenario->topology;
    json_t *settings = json_object(), *given = json_array(), *notes = json_array();

    for (uint32_t i = 0; i < scenario->setting_count; i++) {
        const struct scenario_setting *setting = &scenario->settings[i];

        json_object_set_new(settings, setting->key, json_text(setting->value));
        if (setting->is_given)
            json_array_append_new(given, json_string(setting->key));
    }
    for (uint32_t i = 0; i < scenario->note_count; i++)
        json_array_append_new(notes, json_text(scenario->notes[i]));
    json_object_set_new(run, "scenario", json_text(scenario->name));
    json_object_set_new(run, "topology",
                        json_pack("{so so so so}", "name", json_text(scenario->topology_name),
                                  "hosts", json_count(topology->host_count), "switches",
                                  json_count(topology->switch_count), "links",
                                  json_count(topology->link_count)));
    json_object_set_new(run, "workload", json_text(scenario->flows_name));
    json_object_set_new(run, "settings", settings);
    json_object_set_new(run, "given", given);
    json_object_set_new(run, "notes", notes);
}

json_t *run_json(const char *name, const struct scenario *scenario, const struct results *results)
{
    json_t *run = json_pack("{si so}", "version", RESULTS_VERSION, "name", json_text(name));

    add_scenario(run, scenario);
    add_totals(run, results);
    json_object_set_new(run, "drops_by_cause", drops_json(results));
    json_object_set_new(run, "deepest_queue_bytes", percentiles_json(&results->deepest_queue));
    json_object_set_new(run, "all_queues_bytes", percentiles_json(&results->all_queues));
    json_object_set_new(run, "collectives", collectives_json(run, &scenario->workload, results));
    if (results->deadlock.length)
        json_object_set_new(run, "deadlock",
                            deadlock_json(&scenario->topology, &results->deadlock));
    if (run_add_flows(run, scenario, results) && run_add_links(run, scenario, results) &&
        run_add_series(run, scenario, results))
        return run;
    json_decref(run);
    return NULL;
}
