#include "fabric/subnet.h"

#include "fabric/port.h"
#include "fabric/up_down.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

static bool needs_lid(const struct fabric_port *port)
{
    return port->node->is_switch ? port->number == 0 : port->peer != NULL;
}

int subnet_assign_lids(struct fabric *fabric, struct refusal *why)
{
    struct fabric_port *end = fabric->ports + fabric->port_count;
    bool taken[FIRST_MULTICAST_LID] = {true};
    uint32_t next = 1;

    for (struct fabric_port *port = fabric->ports; port < end; port++) {
        uint16_t wanted = port->node->is->lid;

        port->program->lid = 0;
        if (needs_lid(port) && wanted < FIRST_MULTICAST_LID && !taken[wanted]) {
            port->program->lid = wanted;
            taken[wanted] = true;
        }
    }
    // Hosts first, so that host N usually has LID N + 1.
    for (int switches = 0; switches < 2; switches++) {
        for (struct fabric_port *port = fabric->ports; port < end; port++) {
            if (!needs_lid(port) || port->program->lid || port->node->is_switch != switches)
                continue;
            while (next < FIRST_MULTICAST_LID && taken[next])
                next++;
            if (next == FIRST_MULTICAST_LID)
                return refuse(why, E2BIG, "a subnet has only %d LIDs", FIRST_MULTICAST_LID - 1);
            port->program->lid = (uint16_t)next++;
        }
    }
    return 0;
}

bool subnet_grow_table(struct fabric_node *node, uint32_t count)
{
    if (count <= node->forwarding_count)
        return true;

    uint8_t *grown = realloc(node->forwarding, count);
    if (!grown)
        return false;
    memset(grown + node->forwarding_count, NO_PORT, count - node->forwarding_count);
    node->forwarding = grown;
    node->forwarding_count = count;
    return true;
}

void subnet_activate(struct fabric_port *port)
{
    port->passes_data = port->is_up;
    if (port->passes_data)
        port_wake(port);
}

struct sweep {
    struct fabric *fabric;
    enum subnet_routing routing;
    struct switch_graph graph;
    struct up_down up_down;
    uint16_t *distances; // to the switch in hand
    uint32_t *loads;     // for each port of the fabric: the hosts that are routed through it
    uint32_t hosts_done;
};

// The adapter that a switch's port leads to, or NULL.
static const struct fabric_port *adapter_behind(const struct fabric_port *port)
{
    return port->is_up && !port->peer->node->is_switch ? port->peer : NULL;
}

static unsigned least_loaded(const struct sweep *sweep, const struct fabric_node *node,
                             const uint16_t *ports, unsigned count)
{
    uint32_t *loads = sweep->loads + (node->ports - sweep->fabric->ports);
    unsigned best = ports[0];

    for (unsigned i = 1; i < count; i++)
        if (loads[ports[i]] < loads[best])
            best = ports[i];
    loads[best]++;
    return best;
}

// Enters at one switch the adapters of another. The fat-tree engine spreads them by their position
// (D-mod-k), so that a shift pattern meets no contention.
static void enter_adapters(const struct sweep *sweep, struct fabric_node *node,
                           const struct fabric_node *leaf, const uint16_t *ports, unsigned count)
{
    uint32_t position = sweep->hosts_done;

    for (unsigned number = 1; number <= leaf->port_count; number++) {
        const struct fabric_port *adapter = adapter_behind(&leaf->ports[number]);

        if (!adapter)
            continue;

        uint8_t *entry = &node->forwarding[adapter->program->lid];
        if (node == leaf)
            *entry = (uint8_t)number;
        else if (sweep->routing == ROUTING_FAT_TREE)
            *entry = (uint8_t)ports[position / sweep->up_down.strides[node->switch_index] % count];
        else
            *entry = (uint8_t)least_loaded(sweep, node, ports, count);
        position += adapter->node->is->kind == NODE_HOST;
    }
}

// Returns false if the order of the switches leaves some hosts with no way to this one's.
static bool route_to(struct sweep *sweep, uint32_t destination)
{
    const struct switch_graph *graph = &sweep->graph;
    const struct fabric_node *leaf = graph->nodes[destination];
    bool is_ordered = sweep->routing != ROUTING_MIN_HOP && switch_has_hosts(leaf);
    uint16_t ports[NO_PORT];

    switch_graph_clear_distances(graph, sweep->distances);
    sweep->distances[destination] = 0;
    switch_graph_spread(graph, sweep->distances, NULL);
    if (is_ordered)
        up_down_aim(&sweep->up_down, graph, destination);
    for (uint32_t from = 0; from < graph->count; from++) {
        struct fabric_node *node = graph->nodes[from];

        if (sweep->distances[from] == UNREACHABLE)
            continue;

        // A switch's own LID takes only management packets, by a shortest way.
        unsigned count = switch_graph_nearer_ports(graph, sweep->distances, from, ports);
        node->forwarding[leaf->ports[0].program->lid] = count ? ports[destination % count] : 0;
        if (is_ordered && node != leaf && sweep->up_down.hops[from] != UNREACHABLE)
            count = up_down_ports(&sweep->up_down, graph, from, ports);
        else if (is_ordered && node != leaf && switch_has_hosts(node))
            return false;
        if (count || node == leaf)
            enter_adapters(sweep, node, leaf, ports, count);
    }
    for (unsigned number = 1; number <= leaf->port_count; number++)
        sweep->hosts_done +=
            leaf->ports[number].peer && leaf->ports[number].peer->node->is->kind == NODE_HOST;
    return true;
}

static bool route_all(struct sweep *sweep)
{
    const struct switch_graph *graph = &sweep->graph;

    sweep->hosts_done = 0;
    memset(sweep->loads, 0, sweep->fabric->port_count * sizeof *sweep->loads);
    for (uint32_t i = 0; i < graph->count; i++)
        memset(graph->nodes[i]->forwarding, NO_PORT, graph->nodes[i]->forwarding_count);
    for (uint32_t destination = 0; destination < graph->count; destination++)
        if (!route_to(sweep, destination))
            return false;
    return true;
}

static bool grow_tables(const struct sweep *sweep)
{
    uint32_t highest = 0;

    for (uint32_t i = 0; i < sweep->fabric->port_count; i++)
        highest = max_u32(highest, sweep->fabric->ports[i].program->lid);
    for (uint32_t i = 0; i < sweep->graph.count; i++)
        if (!subnet_grow_table(sweep->graph.nodes[i], highest + 1))
            return false;
    return true;
}

// Tiers follow the cabling, so that a failure does not change them.
static int run_sweep(struct sweep *sweep, struct refusal *why)
{
    struct fabric *fabric = sweep->fabric;

    if (!sweep->distances || !sweep->loads || !switch_graph_build(&sweep->graph, fabric, true) ||
        !up_down_init(&sweep->up_down, sweep->graph.count) || !grow_tables(sweep))
        return refuse(why, ENOMEM, "out of memory for routes");
    if (!up_down_rank_by_tier(&sweep->up_down, &sweep->graph) && sweep->routing == ROUTING_FAT_TREE)
        return refuse(why, EINVAL,
                      "fat-tree routing needs a tree, and here switches of one tier are linked; "
                      "use up/down or min-hop");
    switch_graph_free(&sweep->graph);
    if (!switch_graph_build(&sweep->graph, fabric, false))
        return refuse(why, ENOMEM, "out of memory for routes");
    if (!route_all(sweep)) {
        sweep->routing = ROUTING_UP_DOWN;
        up_down_rank_from_one_root(&sweep->up_down, &sweep->graph);
        route_all(sweep);
    }
    for (uint32_t i = 0; i < fabric->port_count; i++)
        if (!fabric->ports[i].passes_data)
            subnet_activate(&fabric->ports[i]);
    return 0;
}

int subnet_route(struct fabric *fabric, struct refusal *why)
{
    struct sweep sweep = {.fabric = fabric,
                          .routing = fabric->config.infiniband.routing,
                          .distances = calloc(fabric->topology->switch_count + 1, sizeof(uint16_t)),
                          .loads = calloc(fabric->port_count + 1, sizeof(uint32_t))};
    int error = run_sweep(&sweep, why);

    switch_graph_free(&sweep.graph);
    up_down_free(&sweep.up_down);
    free(sweep.distances);
    free(sweep.loads);
    return error;
}
