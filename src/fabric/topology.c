#include "fabric/topology.h"

#include "base/array.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

// Locally administered, and spaced so that each port of an adapter can have the next.
#define FIRST_GUID 0x0275686300000000ULL
enum { GUID_STEP = 256 };

int topology_add_node(struct topology *topology, enum node_kind kind, const char *name,
                      struct refusal *why)
{
    bool is_switch = kind == NODE_SWITCH;

    if (is_switch && topology->switch_count == TOPOLOGY_MAX_SWITCHES)
        return refuse(why, E2BIG, "there can be at most %d switches", TOPOLOGY_MAX_SWITCHES);
    if (!is_switch && topology->node_count - topology->switch_count == TOPOLOGY_MAX_HOSTS)
        return refuse(why, E2BIG, "there can be at most %d hosts", TOPOLOGY_MAX_HOSTS);
    if (strlen(name) > TOPOLOGY_MAX_NAME)
        return refuse(why, E2BIG, "the name '%.32s...' is longer than %d bytes", name,
                      TOPOLOGY_MAX_NAME);

    char *copy = strdup(name);
    if (!copy ||
        !array_make_room(&topology->nodes, topology->node_count, sizeof *topology->nodes) ||
        !array_make_room(&topology->hosts, topology->host_count, sizeof *topology->hosts)) {
        free(copy);
        return refuse(why, ENOMEM, "out of memory");
    }
    topology->nodes[topology->node_count] = (struct topology_node){
        .name = copy,
        .guid = FIRST_GUID + (uint64_t)GUID_STEP * (topology->node_count + 1),
        .host = kind == NODE_HOST ? topology->host_count : NO_HOST,
        .kind = (uint8_t)kind};
    if (kind == NODE_HOST)
        topology->hosts[topology->host_count++] = topology->node_count;
    topology->switch_count += is_switch;
    topology->node_count++;
    return 0;
}

int topology_add_link(struct topology *topology, const struct topology_link *link,
                      struct refusal *why)
{
    if (topology->link_count == TOPOLOGY_MAX_LINKS)
        return refuse(why, E2BIG, "there can be at most %d links", TOPOLOGY_MAX_LINKS);
    if (!array_make_room(&topology->links, topology->link_count, sizeof *link))
        return refuse(why, ENOMEM, "out of memory");

    struct topology_link *added = &topology->links[topology->link_count];
    *added = *link;
    for (struct topology_end *end = added->ends; end < added->ends + 2; end++) {
        if (end->node >= topology->node_count)
            return refuse(why, EINVAL, "there is no node %u", end->node);

        struct topology_node *node = &topology->nodes[end->node];
        if (end->port == 0)
            end->port = node->ports + 1;
        if (end->port > TOPOLOGY_MAX_PORTS)
            return refuse(why, E2BIG, "%s would have more than %d ports", node->name,
                          TOPOLOGY_MAX_PORTS);
        node->ports = (uint16_t)max_u32(node->ports, end->port);
    }
    topology->link_count++;
    return 0;
}

void topology_free(struct topology *topology)
{
    for (uint32_t i = 0; i < topology->node_count; i++)
        free(topology->nodes[i].name);
    free(topology->nodes);
    free(topology->links);
    free(topology->hosts);
    *topology = (struct topology){0};
}
