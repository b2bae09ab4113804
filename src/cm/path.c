// An id's path, and the forms in which programs give and take one.
#include "cm/id.h"

#include "base/mtu.h"
#include "cm/fabric.h"
#include "cm/service.h"
#include "wire/packet.h"
#include "wire/psn.h"

#include <endian.h>
#include <errno.h>
#include <infiniband/sa.h>

enum {
    PACKET_LIFETIME = 16, // a quarter of a second, as in recent kernels
    SELECT_EXACTLY = 2,
    PATH_RECORD_VALUE_MASK = 0x3f, // below the selector
};

static bool find_port_of(const struct gid *host, unsigned ifindex, struct port *port)
{
    for (unsigned index = 0; port_get(index, port); index++)
        if (port_find_gid(port, host) >= 0 &&
            (!ifindex || !gid_is_link_local(host) || !port->on_wire || port->ifindex == ifindex))
            return true;
    return false;
}

void path_port_of(const struct gid *host, unsigned ifindex, struct port *port)
{
    if (!find_port_of(host, ifindex, port))
        port_get(0, port);
}

enum ibv_mtu path_mtu_of(const struct port *port)
{
    return mtu_from_bytes(port->mtu);
}

bool path_port_on_wire(unsigned ifindex, struct port *port)
{
    for (unsigned index = 0; port_get_current(index, port); index++)
        if (port->on_wire && port->ifindex == ifindex)
            return true;
    return false;
}

// Between processes of this host any GID of the port will do for an address that it lacks.
static uint8_t gid_index_for(const struct port *port, const struct gid *host)
{
    int index = port_find_gid(port, host);

    for (int i = 0; index < 0 && i < PORT_GID_TABLE_LENGTH; i++)
        if (!gid_is_zero(&port->gids[i]) && gid_is_ipv4(&port->gids[i]) == gid_is_ipv4(host))
            index = i;
    return index < 0 ? 0 : (uint8_t)index;
}

static enum route_kind kind_of(const struct port *port, const struct gid *source)
{
    if (port->link == LINK_IB)
        return ROUTE_LID;
    return port_route_kind(port, source);
}

void path_start(struct cm_id *id, const struct port *port, bool on_wire)
{
    struct path *path = &id->path;
    struct route *route = &path->route;
    const struct gid *peer = &id->destination.host;
    struct port other;

    id->port = (int)port->index;
    id->guid = port->guid;
    *path = (struct path){
        .wire = on_wire ? port->ifindex : 0,
        .gid_index = gid_index_for(port, &id->source.host),
        .mtu = path_mtu_of(port),
    };
    route->source = route->destination = port->gids[path->gid_index];
    route->source_lid = route->destination_lid = port->lid;
    route->kind = kind_of(port, &route->source);
    if (on_wire || (gid_is_ipv4(peer) == gid_is_ipv4(&route->source) &&
                    find_port_of(peer, id->destination.scope, &other)))
        route->destination = *peer;
    if (on_wire && cm_is_on_fabric())
        cm_fabric_start_path(id);
}

void path_complete(struct cm_id *id)
{
    struct path *path = &id->path;
    uint32_t flow_label = be32toh(id->source.flow_info) & FLOW_LABEL_MASK;

    path->complete = true;
    path->receive_psn = random_next(&service.random) & PSN_MASK;
    path->packet_lifetime =
        id->has_ack_timeout && id->ack_timeout ? id->ack_timeout - 1 : PACKET_LIFETIME;
    if (path->route.kind == ROUTE_LID)
        return;
    path->route.hop_limit = DEFAULT_HOP_LIMIT;
    path->route.traffic_class = id->type_of_service;
    // Linux's formula, so that each connection is a flow of its own to switches.
    path->route.flow_label =
        flow_label ? flow_label : (id->source.port * 31U + id->destination.port) & FLOW_LABEL_MASK;
}

void path_take_request(struct cm_id *id, const struct cm_message *request)
{
    struct path *path = &id->path;

    path_complete(id);
    path->mtu = request->mtu;
    path->rate = request->primary.rate;
    path->packet_lifetime = request->primary.ack_timeout ? request->primary.ack_timeout - 1 : 0;
    path->route.flow_label = request->primary.flow_label;
    path->route.traffic_class = request->primary.traffic_class;
    path->route.service_level = request->primary.service_level;
}

// The ends stay as they were resolved.
static void take_record(struct cm_id *id, const struct ibv_path_record *record)
{
    struct path *path = &id->path;
    uint32_t flow_and_hops = be32toh(record->flowlabel_hoplimit);

    path_complete(id);
    path->mtu = record->mtu & PATH_RECORD_VALUE_MASK;
    path->packet_lifetime = record->packetlifetime & PATH_RECORD_VALUE_MASK;
    path->route.flow_label = flow_and_hops >> 8 & FLOW_LABEL_MASK;
    path->route.hop_limit = (uint8_t)flow_and_hops;
    path->route.traffic_class = record->tclass;
    path->route.service_level = be16toh(record->qosclass_sl) & 0xf;
}

int path_take_records(struct cm_id *id, const void *records, uint32_t length)
{
    struct ibv_path_data data;

    if (length % sizeof data || id->state != ID_ADDRESS_RESOLVED)
        return EINVAL;
    for (uint32_t at = 0; at < length; at += sizeof data) {
        memcpy(&data, (const char *)records + at, sizeof data);
        if (data.flags ==
            (IBV_PATH_FLAG_GMP | IBV_PATH_FLAG_PRIMARY | IBV_PATH_FLAG_BIDIRECTIONAL)) {
            take_record(id, &data.path);
            id->state = ID_ROUTE_RESOLVED;
            cm_id_report(id, EVENT_ROUTE_RESOLVED, 0);
            return 0;
        }
    }
    return EINVAL;
}

void path_describe(const struct path *path, struct ib_uverbs_ah_attr *address)
{
    const struct route *route = &path->route;

    *address = (struct ib_uverbs_ah_attr){
        .dlid = route->destination_lid,
        .sl = route->service_level,
        .is_global = route->kind != ROUTE_LID,
        .port_num = PORT_NUMBER,
    };
    if (!address->is_global)
        return;
    memcpy(address->grh.dgid, &route->destination, sizeof address->grh.dgid);
    address->grh.flow_label = route->flow_label;
    address->grh.sgid_index = path->gid_index;
    address->grh.hop_limit = route->hop_limit;
    address->grh.traffic_class = route->traffic_class;
}

static void write_record(const struct path *path, struct ib_user_path_rec *record)
{
    const struct route *route = &path->route;

    *record = (struct ib_user_path_rec){
        .dlid = htobe16(route->destination_lid),
        .slid = htobe16(route->source_lid),
        .flow_label = htobe32(route->flow_label),
        .reversible = 1,
        .mtu = path->mtu,
        .pkey = htobe16(path_pkey(path)),
        .rate = path->rate,
        .hop_limit = route->hop_limit,
        .traffic_class = route->traffic_class,
        .numb_path = 1,
        .sl = route->service_level,
        .mtu_selector = SELECT_EXACTLY,
        .rate_selector = SELECT_EXACTLY,
        .packet_life_time_selector = SELECT_EXACTLY,
        .packet_life_time = path->packet_lifetime,
    };
    memcpy(record->dgid, &route->destination, sizeof record->dgid);
    memcpy(record->sgid, &route->source, sizeof record->sgid);
}

void path_query(const struct cm_id *id, struct rdma_ucm_query_route_resp *answer)
{
    ip_address_write(&id->source, &answer->src_addr);
    ip_address_write(&id->destination, &answer->dst_addr);
    if (id->port == NO_PORT)
        return;
    answer->node_guid = htobe64(id->guid);
    answer->ibdev_index = UINT32_MAX; // none, so that librdmacm goes by the GUID
    answer->port_num = PORT_NUMBER;
    answer->num_paths = id->path.complete;
    write_record(&id->path, &answer->ib_route[0]);
}
