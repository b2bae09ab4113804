// The runs that a command line asks for: those of the scenario's `compare` and `sweep`, each with
// every combination of --sweep.
#pragma once

#include "cli/sim_options.h"
#include "sim/scenario.h"

#include <limits.h>

struct planned_run {
    char *name;
    struct scenario_request request;
};

struct sim_plan {
    struct planned_run *runs;
    size_t count;
    struct scenario_variants variants;
    struct axis *axes;
    size_t axis_count;
};

// Returns 0 or an errno value. Free it either way.
int sim_plan_make(const struct sim_options *options, struct sim_plan *plan, struct refusal *why);
void sim_plan_free(struct sim_plan *plan);

// A run's own file: with several, "a.csv" becomes "a-01.csv".
void sim_plan_file(const struct sim_plan *plan, size_t run, const char *path, char own[PATH_MAX]);
