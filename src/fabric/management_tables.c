// The tables that a subnet manager programs and that data then obeys (IBA 14.2.5.7 to 14.2.5.12).
#include "fabric/management_state.h"
#include "fabric/port.h"
#include "fabric/subnet.h"
#include "wire/halves.h"

#include <stdlib.h>

enum { LINEAR_BLOCK = 64, MULTICAST_BLOCK = 32, ARBITRATION_BLOCK = 32 };
enum { EVERY_OUTPUT_PORT = 1 << 16 };

// Takes in what was given, if anything, and gives back what the entry then holds.
static void exchange_half(const struct sma_request *request, unsigned index, uint16_t *entry)
{
    size_t at = 2 * (size_t)index;

    if (request->given)
        *entry = get_half(request->given + at);
    put_half(request->answer + at, *entry);
}

// An adapter has no choice of port in these attributes.
static struct managed_port *port_for(const struct sma_request *request, uint32_t number)
{
    return port_named(request->end, request->end->port->node->is_switch ? number : 0);
}

uint16_t sma_pkey_table(const struct sma_request *request)
{
    struct managed_port *port = port_for(request, request->modifier >> 16);

    if (!port || (uint16_t)request->modifier != 0)
        return UMAD_STATUS_INVALID_ATTR_VALUE;
    for (unsigned i = 0; i < SUBNET_PKEYS; i++)
        exchange_half(request, i, &port->pkeys[i]);
    if (request->given)
        managed_port_changed(port);
    return 0;
}

static void set_level_map(struct fabric_port *port, const uint8_t *nibbles)
{
    for (unsigned level = 0; level < SERVICE_LEVELS; level++)
        port->program->lane_of_level[level] = nibbles[level / 2] >> (level % 2 ? 0 : 4) & 0xf;
    if (port->peer)
        port_wake(port);
}

// A switch has one map for each output port, whatever the input port.
uint16_t sma_level_map(const struct sma_request *request)
{
    const struct managed_port *named = port_for(request, request->modifier & 0xff);
    const struct fabric_node *node = request->end->port->node;

    if (!named)
        return UMAD_STATUS_INVALID_ATTR_VALUE;
    for (unsigned number = 0; request->given && number <= node->port_count; number++)
        if (number == named->port->number ||
            (node->is_switch && (request->modifier & EVERY_OUTPUT_PORT)))
            set_level_map(&node->ports[number], request->given);
    for (unsigned level = 0; level < SERVICE_LEVELS; level++)
        request->answer[level / 2] |= named->port->program->lane_of_level[level]
                                      << (level % 2 ? 0 : 4);
    return 0;
}

// Blocks 1 and 2 are the low table, and 3 and 4 the high.
uint16_t sma_arbitration(const struct sma_request *request)
{
    const struct managed_port *named = port_for(request, request->modifier & 0xff);
    uint32_t block = (request->modifier >> 16) - 1;

    if (!named || block >= 4)
        return UMAD_STATUS_INVALID_ATTR_VALUE;

    struct arbitration *tables = &named->port->program->arbitration;
    struct arbitration_entry *entries =
        (block < 2 ? tables->low : tables->high) + block % 2 * ARBITRATION_BLOCK;
    for (unsigned i = 0; i < ARBITRATION_BLOCK; i++) {
        uint16_t entry = (uint16_t)(entries[i].lane << 8 | entries[i].weight);

        exchange_half(request, i, &entry);
        entries[i] = (struct arbitration_entry){entry >> 8 & 0xf, (uint8_t)entry};
    }
    if (named->port->peer)
        port_wake(named->port);
    return 0;
}

uint16_t sma_linear_table(const struct sma_request *request)
{
    struct fabric_node *node = request->end->port->node;
    uint32_t first = request->modifier * LINEAR_BLOCK;

    if (request->modifier >= FIRST_MULTICAST_LID / LINEAR_BLOCK ||
        (request->given && !subnet_grow_table(node, first + LINEAR_BLOCK)))
        return UMAD_STATUS_INVALID_ATTR_VALUE;
    if (request->given)
        memcpy(node->forwarding + first, request->given, LINEAR_BLOCK);
    for (uint32_t i = 0; i < LINEAR_BLOCK; i++)
        request->answer[i] =
            first + i < node->forwarding_count ? node->forwarding[first + i] : NO_PORT;
    return 0;
}

uint16_t *multicast_masks(struct management *management, const struct fabric_node *node,
                          unsigned index)
{
    uint16_t **table = &managed_switch(management, node)->multicast;

    if (!*table)
        *table = calloc(MULTICAST_LIDS, multicast_mask_count(node) * sizeof **table);
    return *table ? *table + index * multicast_mask_count(node) : NULL;
}

uint16_t sma_multicast_table(const struct sma_request *request)
{
    const struct fabric_node *node = request->end->port->node;
    unsigned first = (request->modifier & 0x1ff) * MULTICAST_BLOCK;
    unsigned position = request->modifier >> 28, count = multicast_mask_count(node);
    uint16_t *masks = first < MULTICAST_LIDS && position < count
                          ? multicast_masks(request->end->management, node, first)
                          : NULL;

    if (!masks)
        return UMAD_STATUS_INVALID_ATTR_VALUE;
    for (unsigned i = 0; i < MULTICAST_BLOCK; i++)
        exchange_half(request, i, &masks[i * count + position]);
    return 0;
}

bool management_is_member(const struct management *management, const struct fabric_port *port,
                          uint16_t lid)
{
    const uint16_t *table = managed_switch(management, port->node)->multicast;
    unsigned index = (uint16_t)(lid - FIRST_MULTICAST_LID);

    return table && index < MULTICAST_LIDS &&
           (table[index * multicast_mask_count(port->node) + port->number / PORTS_PER_MASK] &
            1U << port->number % PORTS_PER_MASK);
}
