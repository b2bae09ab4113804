// The subnet management agent (IBA 14.2.5): what describes a node and its ports.
#include "fabric/management_state.h"
#include "fabric/subnet.h"

enum { PORT_NUMBER_MASK = 0xff, KEY_IS_HIDDEN = 1, KEY_GUARDS_GETS = 2 };

struct managed_port *port_named(const struct managed_port *end, uint32_t number)
{
    const struct fabric_node *node = end->port->node;

    if (number == 0 && !node->is_switch)
        number = end->port->number;
    return number <= node->port_count ? managed(end->management, &node->ports[number]) : NULL;
}

static uint16_t serve_description(const struct sma_request *request)
{
    const char *name = request->end->port->node->is->name;

    memcpy(request->answer, name, strnlen(name, UMAD_LEN_SMP_DATA));
    return 0;
}

static uint16_t serve_node_info(const struct sma_request *request)
{
    struct node_info info = node_info_of(request->end, request->local_port);

    mad_pack(node_info_fields, &info, request->answer);
    return 0;
}

static uint16_t serve_guids(const struct sma_request *request)
{
    struct gid gid = gid_of(request->end);

    memcpy(request->answer, gid.raw + sizeof(uint64_t), sizeof(uint64_t));
    return request->modifier ? UMAD_STATUS_INVALID_ATTR_VALUE : 0;
}

static uint16_t set_switch_info(struct fabric_node *node, struct switch_info *settings,
                                const uint8_t *data)
{
    struct switch_info given = {0};

    mad_unpack(switch_info_fields, data, &given);
    if (given.linear_top >= settings->linear_cap || !subnet_grow_table(node, given.linear_top + 1U))
        return UMAD_STATUS_INVALID_ATTR_VALUE;
    node->forwarding_count = given.linear_top + 1U;
    settings->linear_top = given.linear_top;
    settings->default_port = given.default_port;
    settings->default_multicast_port = given.default_multicast_port;
    settings->default_other_multicast_port = given.default_other_multicast_port;
    settings->lifetime = given.lifetime;
    settings->state_changed &= !given.state_changed;
    return 0;
}

static uint16_t serve_switch_info(const struct sma_request *request)
{
    struct fabric_node *node = request->end->port->node;
    struct switch_info *settings = &managed_switch(request->end->management, node)->settings;
    uint16_t status = request->given ? set_switch_info(node, settings, request->given) : 0;

    mad_pack(switch_info_fields, settings, request->answer);
    return status;
}

static bool may_change_to(const struct managed_port *port, const struct port_info *given)
{
    enum link_state state = link_state_of(port);
    uint8_t physical = given->physical_state;

    if (given->lid >= FIRST_MULTICAST_LID || given->sm_lid >= FIRST_MULTICAST_LID ||
        (physical && physical != PHYSICAL_POLLING && physical != PHYSICAL_DISABLED))
        return false;
    return given->state <= LINK_DOWN || given->state == state || port->port->number == 0 ||
           (state != LINK_DOWN && state != LINK_ACTIVE && given->state == state + 1);
}

static void set_addresses(struct managed_port *end, const struct port_info *given)
{
    struct port_info *settings = &end->settings;

    end->port->program->lid = given->lid;
    end->reregistrations += given->reregister;
    end->m_key_lapses_at = 0;
    settings->lmc = given->lmc;
    settings->gid_prefix = given->gid_prefix;
    settings->sm_lid = given->sm_lid;
    settings->sm_sl = given->sm_sl;
    settings->subnet_timeout = given->subnet_timeout;
    settings->m_key = given->m_key;
    settings->m_key_lease = given->m_key_lease;
    settings->m_key_protection = given->m_key_protection;
    settings->m_key_violations = given->m_key_violations;
    settings->pkey_violations = given->pkey_violations;
}

static void set_link_settings(struct managed_port *port, const struct port_info *given)
{
    struct port_info *settings = &port->settings;
    struct port_program *program = port->port->program;

    if (given->neighbour_mtu && given->neighbour_mtu <= settings->mtu_cap)
        settings->neighbour_mtu = given->neighbour_mtu;
    if (given->operational_lanes && given->operational_lanes <= settings->lane_cap)
        settings->operational_lanes = given->operational_lanes;
    settings->stall_count = given->stall_count;
    settings->queue_life = given->queue_life;
    settings->physical_error_limit = given->physical_error_limit;
    settings->overrun_limit = given->overrun_limit;
    program->arbitration.high_limit = given->high_limit;
    if (!port->port->node->is_switch)
        return;
    settings->enforces_inbound = given->enforces_inbound;
    settings->enforces_outbound = given->enforces_outbound;
    program->pkeys = port->pkeys;
    program->pkey_count = given->enforces_inbound || given->enforces_outbound ? SUBNET_PKEYS : 0;
}

static void set_state(struct managed_port *port, const struct port_info *given)
{
    if (given->physical_state)
        port->is_disabled = given->physical_state == PHYSICAL_DISABLED;
    if (given->physical_state || given->state == LINK_DOWN)
        managed_port_retrain(port);
    else if (given->state == LINK_ARMED)
        port->is_armed = true;
    else if (given->state == LINK_ACTIVE)
        subnet_activate(port->port);
}

static uint16_t set_port_info(struct managed_port *port, const uint8_t *data)
{
    struct port_info given = {0};

    mad_unpack(port_info_fields, data, &given);
    if (!may_change_to(port, &given))
        return UMAD_STATUS_INVALID_ATTR_VALUE;
    if (port == end_port_of(port->management, port->port))
        set_addresses(port, &given);
    if (port->port->number) {
        set_link_settings(port, &given);
        set_state(port, &given);
    }
    managed_port_changed(port);
    return 0;
}

static uint16_t serve_port_info(const struct sma_request *request)
{
    struct managed_port *port = port_named(request->end, request->modifier & PORT_NUMBER_MASK);

    if (!port)
        return UMAD_STATUS_INVALID_ATTR_VALUE;

    uint16_t status = request->given ? set_port_info(port, request->given) : 0;
    struct port_info info = port_info_of(port, request->local_port);
    mad_pack(port_info_fields, &info, request->answer);
    return status;
}

static const struct {
    uint16_t (*serve)(const struct sma_request *request);
    bool is_settable, needs_switch;
} attributes[] = {
    [UMAD_SM_ATTR_NODE_DESC] = {serve_description, false, false},
    [UMAD_SM_ATTR_NODE_INFO] = {serve_node_info, false, false},
    [UMAD_SM_ATTR_SWITCH_INFO] = {serve_switch_info, true, true},
    [UMAD_SM_ATTR_GUID_INFO] = {serve_guids, false, false},
    [UMAD_SM_ATTR_PORT_INFO] = {serve_port_info, true, false},
    [UMAD_SM_ATTR_PKEY_TABLE] = {sma_pkey_table, true, false},
    [UMAD_SM_ATTR_SLVL_TABLE] = {sma_level_map, true, false},
    [UMAD_SM_ATTR_VL_ARB_TABLE] = {sma_arbitration, true, false},
    [UMAD_SM_ATTR_LINEAR_FT] = {sma_linear_table, true, true},
    [UMAD_SM_ATTR_MCAST_FT] = {sma_multicast_table, true, true},
};

uint16_t sma_serve(const struct sma_request *request, uint16_t attribute)
{
    if (attribute >= ARRAY_SIZE(attributes) || !attributes[attribute].serve ||
        (request->given && !attributes[attribute].is_settable) ||
        (attributes[attribute].needs_switch && !request->end->port->node->is_switch))
        return UMAD_STATUS_ATTR_NOT_SUPPORTED;
    return attributes[attribute].serve(request);
}

// IBA 14.2.4. A manager that does not show the key within the lease is taken to be gone.
static bool passes_m_key(struct managed_port *end, const union mad *mad, uint16_t from)
{
    struct port_info *settings = &end->settings;
    uint64_t now = fabric_now(end->management->fabric);

    if (end->m_key_lapses_at && now >= end->m_key_lapses_at)
        settings->m_key_protection = 0;
    if (!settings->m_key || be64toh(mad->smp.mkey) == settings->m_key) {
        end->m_key_lapses_at = 0;
        return true;
    }
    if (mad->header.method == UMAD_METHOD_GET && settings->m_key_protection < KEY_GUARDS_GETS)
        return true;
    settings->m_key_violations += settings->m_key_violations < UINT16_MAX;
    if (settings->m_key_lease && !end->m_key_lapses_at)
        end->m_key_lapses_at = now + settings->m_key_lease * PS_PER_SECOND;
    trap_raise(end, TRAP_M_KEY, from, 0);
    return false;
}

bool sma_answer(struct managed_port *end, uint8_t local_port, uint16_t from, union mad *mad)
{
    uint8_t answer[UMAD_LEN_SMP_DATA] = {0};
    bool is_set = mad->header.method == UMAD_METHOD_SET;
    struct sma_request request = {end, local_port, be32toh(mad->header.attr_mod),
                                  is_set ? mad->smp.data : NULL, answer};

    if (!passes_m_key(end, mad, from))
        return false;
    mad_make_response(mad, mad->header.class_version == SMP_CLASS_VERSION
                               ? sma_serve(&request, mad_attribute(mad))
                               : UMAD_STATUS_BAD_VERSION);
    if (mad_attribute(mad) == UMAD_SM_ATTR_PORT_INFO && !is_set &&
        end->settings.m_key_protection == KEY_IS_HIDDEN &&
        be64toh(mad->smp.mkey) != end->settings.m_key)
        memset(answer, 0, sizeof end->settings.m_key);
    memcpy(mad->smp.data, answer, sizeof answer);
    return true;
}
