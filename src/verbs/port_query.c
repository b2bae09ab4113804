#include "verbs/port_query.h"

#include "base/mtu.h"
#include "verbs/device_list.h"
#include "verbs/failure.h"
#include "verbs/profile_limits.h"
#include "verbs/undeclared.h"

// PortInfo's encodings, as Linux passes them on.
enum { WIDTH_4X = 2, SPEED_EDR = 32, ONE_DATA_VL = 1 };

// 4.096 us times two to this power: about a second, which is what OpenSM sets.
enum { SUBNET_TIMEOUT = 18 };

void verbs_disguise_port(struct port *port)
{
    uint64_t guid = htobe64(port->guid);

    if (port->link != LINK_IWARP)
        return;
    memset(port->gids, 0, sizeof port->gids);
    memcpy(port->gids, port->mac, sizeof port->mac);
    if (gid_is_zero(port->gids)) // loopback has none
        memcpy(port->gids, &guid, sizeof guid);
}

static uint32_t gid_table_length(const struct port *port)
{
    return port->link == LINK_IWARP ? 1 : PORT_GID_TABLE_LENGTH;
}

bool verbs_find_port(const struct ibv_context *context, uint32_t port_num, struct port *port)
{
    if (port_num == 1 && port_get_current(verbs_device_port(context->device), port)) {
        verbs_disguise_port(port);
        return true;
    }
    // Programs find the ports by trying numbers, so this is no cause for a warning.
    log_info("%s has only port 1, not port %u", context->device->name, port_num);
    errno = EINVAL;
    return false;
}

static void describe_subnet_port(const struct port *port, struct ibv_port_attr *attr)
{
    const struct subnet_port *subnet = &port->subnet;

    if (subnet->state != LINK_ACTIVE) {
        attr->state = subnet->state;
        attr->phys_state = subnet->physical_state;
    }
    if (subnet->width) {
        attr->active_width = subnet->width;
        attr->active_speed = subnet->speed;
    }
    if (port->link != LINK_IB)
        return;
    attr->port_cap_flags |= subnet->capabilities;
    attr->sm_lid = subnet->sm_lid;
    attr->sm_sl = subnet->sm_sl;
    attr->lmc = subnet->lmc;
    attr->max_vl_num = subnet->lanes;
    attr->subnet_timeout = subnet->subnet_timeout;
}

void verbs_describe_port(const struct port *port, struct ibv_port_attr *attr)
{
    bool infiniband = port->link == LINK_IB;

    memset(attr, 0, sizeof *attr);
    attr->state = port->active ? IBV_PORT_ACTIVE : IBV_PORT_DOWN;
    attr->phys_state = port->active ? PHYSICAL_LINK_UP : PHYSICAL_DISABLED;
    attr->max_mtu = mtu_from_bytes(PORT_MAX_MTU);
    attr->active_mtu = mtu_from_bytes(port->mtu);
    attr->gid_tbl_len = (int)gid_table_length(port);
    attr->pkey_tbl_len = port->link == LINK_IWARP ? 0 : port_pkey_count(port);
    attr->port_cap_flags =
        IBV_PORT_CM_SUP | (infiniband || port->link == LINK_IWARP ? 0 : IBV_PORT_IP_BASED_GIDS);
    attr->max_msg_sz = (uint32_t)profile_narrow(LIMIT_max_msg_sz, 1U << 31);
    attr->lid = port->lid;
    attr->sm_lid = port->lid;
    attr->subnet_timeout = infiniband ? SUBNET_TIMEOUT : 0;
    attr->max_vl_num = ONE_DATA_VL;
    attr->active_width = WIDTH_4X;
    attr->active_speed = SPEED_EDR;
    attr->link_layer = infiniband ? IBV_LINK_LAYER_INFINIBAND : IBV_LINK_LAYER_ETHERNET;
    if (port->on_fabric)
        describe_subnet_port(port, attr);
}

// The caller's struct may be older and shorter than ours, or newer and longer.
static void copy_out(void *to, size_t to_size, const void *from, size_t from_size)
{
    memset(to, 0, to_size);
    memcpy(to, from, min_u64(to_size, from_size));
}

int verbs_query_port(struct ibv_context *context, uint8_t port_num, struct ibv_port_attr *attr,
                     size_t size)
{
    struct port port;
    struct ibv_port_attr whole;

    if (verb_is_struck("ibv_query_port"))
        return errno;
    if (!verbs_find_port(context, port_num, &port))
        return EINVAL;
    verbs_describe_port(&port, &whole);
    copy_out(attr, size, &whole, sizeof whole);
    return 0;
}

// The parentheses keep the header's macro away. The old struct ends after `flags`.
EXPORT int(ibv_query_port)(struct ibv_context *context, uint8_t port_num,
                           struct _compat_ibv_port_attr *port_attr)
{
    return verbs_query_port(context, port_num, (struct ibv_port_attr *)port_attr,
                            offsetof(struct ibv_port_attr, port_cap_flags2));
}

EXPORT int ibv_query_port_speed(struct ibv_context *context, uint32_t port_num,
                                uint64_t *port_speed)
{
    struct port port;

    if (!verbs_find_port(context, port_num, &port))
        return EINVAL;
    *port_speed = port.active ? verbs_port_rate(&port) / 100000000 : 0; // its unit
    return 0;
}

static enum ibv_gid_type gid_type_of(enum link_kind link)
{
    if (link == LINK_ROCE)
        return IBV_GID_TYPE_ROCE_V2;
    return link == LINK_ROCE_V1 ? IBV_GID_TYPE_ROCE_V1 : IBV_GID_TYPE_IB;
}

static struct ibv_gid_entry describe_gid(const struct port *port, uint32_t index)
{
    struct ibv_gid_entry entry = {
        .gid_index = index,
        .port_num = 1,
        .gid_type = gid_type_of(port->link),
        .ndev_ifindex = port->gid_ifindex[index],
    };

    memcpy(entry.gid.raw, &port->gids[index], sizeof entry.gid.raw);
    return entry;
}

// Returns 0, ENODATA for an unused entry, or EINVAL, which it also puts in errno.
static int find_gid(const struct ibv_context *context, uint32_t port_num, uint32_t index,
                    struct ibv_gid_entry *entry)
{
    struct port port;

    if (!verbs_find_port(context, port_num, &port) || index >= gid_table_length(&port))
        return errno = EINVAL;
    *entry = describe_gid(&port, index);
    return gid_is_zero(&port.gids[index]) ? ENODATA : 0;
}

EXPORT int ibv_query_gid(struct ibv_context *context, uint8_t port_num, int index,
                         union ibv_gid *gid)
{
    struct ibv_gid_entry entry;

    if (verb_is_struck(__func__) || find_gid(context, port_num, (uint32_t)index, &entry) == EINVAL)
        return -1;
    *gid = entry.gid;
    return 0;
}

EXPORT int ibv_query_gid_type(struct ibv_context *context, uint8_t port_num, unsigned index,
                              enum sysfs_gid_type *type)
{
    struct ibv_gid_entry entry;
    int error = find_gid(context, port_num, index, &entry);

    if (error == EINVAL)
        return -1;
    *type = !error && entry.gid_type == IBV_GID_TYPE_ROCE_V2 ? SYSFS_GID_TYPE_ROCE_V2
                                                             : SYSFS_GID_TYPE_IB_OR_ROCE_V1;
    return 0;
}

EXPORT int _ibv_query_gid_ex(struct ibv_context *context, uint32_t port_num, uint32_t gid_index,
                             struct ibv_gid_entry *entry, uint32_t flags, size_t entry_size)
{
    struct ibv_gid_entry found;
    int error;

    if (flags || entry_size < sizeof found)
        return errno = EINVAL;
    error = find_gid(context, port_num, gid_index, &found);
    if (error)
        return errno = error;
    copy_out(entry, entry_size, &found, sizeof found);
    return 0;
}

EXPORT ssize_t _ibv_query_gid_table(struct ibv_context *context, struct ibv_gid_entry *entries,
                                    size_t max_entries, uint32_t flags, size_t entry_size)
{
    struct port port;
    size_t count = 0;

    if (flags || entry_size < sizeof *entries || !verbs_find_port(context, 1, &port))
        return -(errno = EINVAL);
    for (uint32_t i = 0; i < PORT_GID_TABLE_LENGTH; i++) {
        struct ibv_gid_entry entry = describe_gid(&port, i);

        if (gid_is_zero(&port.gids[i]))
            continue;
        if (count == max_entries)
            return -(errno = EINVAL);
        copy_out((char *)entries + count++ * entry_size, entry_size, &entry, sizeof entry);
    }
    return (ssize_t)count;
}

EXPORT int ibv_query_pkey(struct ibv_context *context, uint8_t port_num, int index, __be16 *pkey)
{
    struct port port;

    if (verb_is_struck(__func__))
        return -1;
    if (!verbs_find_port(context, port_num, &port) || (unsigned)index >= port_pkey_count(&port) ||
        port.link == LINK_IWARP) {
        errno = EINVAL;
        return -1;
    }
    *pkey = htobe16(port_pkey(&port, (unsigned)index));
    return 0;
}

EXPORT int ibv_get_pkey_index(struct ibv_context *context, uint8_t port_num, __be16 pkey)
{
    struct port port;

    if (!verbs_find_port(context, port_num, &port))
        return -1;
    for (unsigned index = 0; index < port_pkey_count(&port); index++)
        if (port_pkey(&port, index) == be16toh(pkey))
            return (int)index;
    errno = ENOENT;
    return -1;
}
