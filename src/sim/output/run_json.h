// One run as a JSON object, from which the summary and the report are made. run.schema.json has
// its shape. Its size does not grow with the number of flows or links.
#pragma once

#include "sim/output/json_values.h"
#include "sim/results.h"
#include "sim/scenario.h"

enum { RESULTS_VERSION = 1 };

// How a note begins if it is about a list that has been cut.
#define LEFT_OUT "left out: "

// The name tells it from the runs beside it, and may be "". Returns NULL without memory.
json_t *run_json(const char *name, const struct scenario *scenario, const struct results *results);

void run_note_left_out(json_t *run, const char *what);

// The parts. Each adds its keys to the run, and returns false without memory.
bool run_add_flows(json_t *run, const struct scenario *scenario, const struct results *results);
bool run_add_series(json_t *run, const struct scenario *scenario, const struct results *results);
bool run_add_links(json_t *run, const struct scenario *scenario, const struct results *results);

static inline const char *host_name(const struct topology *topology, uint32_t host)
{
    return topology->nodes[topology->hosts[host]].name;
}

// From the first flow's start until the last has completed, or else until the run ended.
static inline uint64_t run_duration(const struct results *results)
{
    bool is_whole = results->flow_count && results->flows_completed == results->flow_count;
    uint64_t end = is_whole ? results->finish : results->end;

    return end > results->start ? end - results->start : 0;
}

// A port, as the node that has it, its number and the node that it leads to.
json_t *port_json(const struct topology *topology, uint32_t link, unsigned end);
