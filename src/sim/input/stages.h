// The steps of scenario_load(), in their order. Each needs those before it.
#pragma once

#include "sim/input/loader.h"

// Gives the keys of a scenario's file, and then those of one entry of its `compare`.
bool load_scenario_file(struct loader *loader, const char *path, const char *variant);

bool resolve_start(struct loader *loader);
bool load_topology(struct loader *loader, const struct tree *source);
bool resolve_link(struct loader *loader);
bool load_flows(struct loader *loader, const struct tree *source);
bool resolve_control(struct loader *loader);
bool load_routers(struct loader *loader, const struct tree *names);
bool load_partitions(struct loader *loader, const struct tree *list);
bool load_events(struct loader *loader, const struct tree *list);

// Keeps the events in order of time.
bool add_event(struct loader *loader, const struct scenario_event *event);
