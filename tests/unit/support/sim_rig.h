// A scenario made by hand, on a fabric rig's topology. Its hosts are ideal, with no congestion
// control, until a test says otherwise.
#pragma once

#include "sim/scenario.h"
#include "sim/simulation.h"
#include "support/fabric_rig.h"

enum { SIM_RIG_FLOWS = 1024, SIM_RIG_EVENTS = 8, MB = 1000000 };

struct sim_rig {
    struct rig net; // its topology and config go into the scenario at sim_start()
    struct scenario scenario;
    struct simulation_observer observer;
    struct flow flows[SIM_RIG_FLOWS];
    struct flow_signal signals[SIM_RIG_FLOWS];
    struct scenario_event events[SIM_RIG_EVENTS];
    struct simulation *simulation;
    struct results results;
};

// Frees what the rig held before, so it is zeroed memory at first.
void sim_init(struct sim_rig *rig, enum sim_link link);
// The same, with hosts on one switch.
void sim_star(struct sim_rig *rig, enum sim_link link, unsigned hosts);
void sim_free(struct sim_rig *rig);

void sim_set_links(struct sim_rig *rig, uint64_t delay, double loss);
void sim_control(struct sim_rig *rig, enum congestion_algorithm algorithm);

// On a connection of its own, at the lossless priority.
struct flow *sim_flow(struct sim_rig *rig, uint32_t source, uint32_t destination, uint64_t size);
void sim_after(struct sim_rig *rig, struct flow *flow, const struct flow *earlier,
               enum flow_milestone milestone);
void sim_event(struct sim_rig *rig, struct scenario_event event);

struct fabric *sim_start(struct sim_rig *rig);

// Starts it if need be, runs it to its end, and checks that its results add up and that no frame or
// byte of buffer is unaccounted for.
const struct results *sim_run(struct sim_rig *rig);

// Likewise, and every flow has to complete.
const struct results *sim_complete(struct sim_rig *rig);

// Of a completed flow.
uint64_t sim_time_taken(const struct sim_rig *rig, uint32_t flow);
double sim_goodput(const struct sim_rig *rig, uint32_t flow); // in per cent of RIG_RATE
