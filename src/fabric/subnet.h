// The built-in subnet manager's work on an InfiniBand fabric: LIDs and forwarding tables.
#pragma once

#include "fabric/fabric.h"

// Gives a LID to each switch and to each linked port of the other nodes.
int subnet_assign_lids(struct fabric *fabric, struct refusal *why);

// Fills every switch's table for the links that are up, and makes their ports active.
int subnet_route(struct fabric *fabric, struct refusal *why);

// Makes a switch's table at least this long. Returns false without memory.
bool subnet_grow_table(struct fabric_node *node, uint32_t count);

// A port becomes active and starts to pass data, if its link is up.
void subnet_activate(struct fabric_port *port);
