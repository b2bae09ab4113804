// Scenes of binding, resolving and options.
#include "cm_transcript/transcript.h"

enum { PORT = 18600, REUSE = RDMA_OPTION_ID_REUSEADDR, AFONLY = RDMA_OPTION_ID_AFONLY };

static int bind_to(struct rdma_cm_id *id, const char *host, uint16_t port)
{
    union socket_address address = socket_address(host, port);

    return rdma_bind_addr(id, &address.any);
}

static int set_flag(struct rdma_cm_id *id, int name, int value)
{
    return rdma_set_option(id, RDMA_OPTION_ID, name, &value, sizeof value);
}

static int set_byte(struct rdma_cm_id *id, int name, uint8_t value)
{
    return rdma_set_option(id, RDMA_OPTION_ID, name, &value, sizeof value);
}

static bool is_ephemeral(uint16_t port)
{
    return ntohs(port) >= 32768 && ntohs(port) <= 60999;
}

static const char *in_own_family(const char *v4, const char *v6)
{
    return strchr(own_host, ':') ? v6 : v4;
}

void scene_bind(void)
{
    const char *wildcard = in_own_family("0.0.0.0", "::");
    const char *loopback = in_own_family("127.0.0.1", "::1");
    const char *foreign = in_own_family("203.0.113.9", "2001:db8:ffff::9");
    struct rdma_cm_id *a = new_id(server, RDMA_PS_TCP), *b = new_id(server, RDMA_PS_TCP);
    struct rdma_cm_id *udp = new_id(server, RDMA_PS_UDP);

    SHOW(bind_to(a, foreign, PORT));
    SHOW(bind_to(a, "fe80::1", PORT));
    SHOW(bind_to(a, own_host, PORT));
    printf("has a device: %d, port number %u\n", a->verbs != NULL, a->port_num);
    SHOW(bind_to(a, own_host, PORT + 1));
    SHOW(bind_to(b, own_host, PORT));
    SHOW(bind_to(b, wildcard, PORT));
    SHOW(bind_to(b, loopback, PORT));
    SHOW(bind_to(udp, own_host, PORT));
    destroy_id(a);
    SHOW(bind_to(b, wildcard, PORT));
    printf("has a device: %d\n", b->verbs != NULL);
    a = new_id(server, RDMA_PS_TCP);
    SHOW(bind_to(a, own_host, PORT));
    SHOW(bind_to(a, wildcard, PORT));
    struct rdma_cm_id *local = new_id(server, RDMA_PS_TCP);
    SHOW(bind_to(local, loopback, 0));
    printf("has a device: %d\n", local->verbs != NULL);
    destroy_id(local);
    SHOW(bind_to(a, own_host, 0));
    printf("ephemeral: %d\n", is_ephemeral(rdma_get_src_port(a)));
    destroy_id(a);
    a = new_id(server, RDMA_PS_TCP);
    SHOW(rdma_listen(a, 0));
    printf("IPv4: %d, ephemeral: %d\n", rdma_get_local_addr(a)->sa_family == AF_INET,
           is_ephemeral(rdma_get_src_port(a)));
    SHOW(rdma_listen(a, 0));
    destroy_id(a);
    destroy_id(b);
    destroy_id(udp);
}

void scene_reuse(void)
{
    struct rdma_cm_id *a = new_id(server, RDMA_PS_TCP), *b = new_id(server, RDMA_PS_TCP);
    struct rdma_cm_id *c = new_id(server, RDMA_PS_TCP);

    SHOW(set_flag(a, REUSE, 1));
    SHOW(bind_to(a, own_host, PORT));
    SHOW(bind_to(b, own_host, PORT));
    SHOW(set_flag(b, REUSE, 1));
    SHOW(bind_to(b, own_host, PORT));
    SHOW(set_flag(b, REUSE, 0));
    SHOW(rdma_listen(a, 0));
    destroy_id(b);
    SHOW(rdma_listen(a, 0));
    SHOW(set_flag(a, REUSE, 1));
    SHOW(set_flag(c, REUSE, 1));
    SHOW(bind_to(c, own_host, PORT));
    destroy_id(a);
    destroy_id(c);
}

static void call_once(struct rdma_cm_id *listener)
{
    struct rdma_cm_id *caller = new_caller(listener);

    SHOW(rdma_connect(caller, saying("")));
    struct rdma_cm_id *callee = show_event(server);
    printf("the callee has the caller's family: %d\n",
           rdma_get_local_addr(callee)->sa_family == rdma_get_peer_addr(caller)->sa_family);
    destroy_id(callee);
    show_event(client);
    destroy_id(caller);
}

void scene_families(void)
{
    const char *other_wildcard = in_own_family("::", "0.0.0.0");
    struct rdma_cm_id *both = new_listener(server, RDMA_PS_TCP, socket_address("::", PORT), 0);
    struct rdma_cm_id *v4 = new_id(server, RDMA_PS_TCP), *v6 = new_id(server, RDMA_PS_TCP);
    struct rdma_cm_id *other = new_id(server, RDMA_PS_TCP);

    call_once(both);
    SHOW(bind_to(v4, "0.0.0.0", PORT));
    SHOW(set_flag(both, AFONLY, 1));
    destroy_id(both);
    SHOW(set_flag(v6, AFONLY, 1));
    SHOW(bind_to(v6, "::", PORT));
    SHOW(bind_to(v4, "0.0.0.0", PORT));
    SHOW(set_flag(other, AFONLY, 1));
    SHOW(bind_to(other, other_wildcard, PORT + 1));
    SHOW(rdma_listen(other, 0));
    destroy_id(v4);
    destroy_id(v6);
    destroy_id(other);
}

void scene_resolve(void)
{
    union socket_address here = socket_address(own_host, PORT);
    union socket_address unroutable = socket_address("203.0.113.9", PORT);
    union socket_address other_family = socket_address(in_own_family("::", "0.0.0.0"), 0);
    struct rdma_cm_id *id = new_id(client, RDMA_PS_TCP);

    SHOW(rdma_resolve_addr(id, NULL, &unroutable.any, CM_TIMEOUT_MS));
    show_silence(client);
    destroy_id(id);
    id = new_id(client, RDMA_PS_TCP);
    SHOW(rdma_resolve_addr(id, &other_family.any, &here.any, CM_TIMEOUT_MS));
    destroy_id(id);
    id = new_id(client, RDMA_PS_TCP);
    SHOW(rdma_resolve_addr(id, NULL, &here.any, CM_TIMEOUT_MS));
    show_event(client);
    here.v4.sin_port = rdma_get_src_port(id);
    printf("from the same address: %d, ephemeral: %d, to port %u, paths: %d\n",
           memcmp(rdma_get_local_addr(id), &here.any, sizeof here.v6) == 0,
           is_ephemeral(rdma_get_src_port(id)), ntohs(rdma_get_dst_port(id)), id->route.num_paths);
    SHOW(rdma_resolve_addr(id, NULL, &here.any, CM_TIMEOUT_MS));
    SHOW(rdma_resolve_route(id, 0));
    SHOW(rdma_resolve_route(id, CM_TIMEOUT_MS));
    show_event(client);
    printf("paths: %d, reversible: %d, pkey: %#x\n", id->route.num_paths,
           id->route.path_rec->reversible, id->route.path_rec->pkey);
    SHOW(rdma_resolve_route(id, CM_TIMEOUT_MS));
    destroy_id(id);
}

void scene_wrong_state(void)
{
    struct rdma_cm_id *id = new_id(client, RDMA_PS_TCP), *never;
    struct ibv_qp_attr attributes = {.qp_state = IBV_QPS_RTR};
    int mask;

    SHOW(rdma_create_id(client, &never, NULL, 0x999));
    SHOW(rdma_init_qp_attr(id, &attributes, &mask));
    SHOW(bind_to(id, own_host, 0));
    SHOW(rdma_init_qp_attr(id, &attributes, &mask));
    printf("mask %#x\n", mask);
    SHOW(rdma_connect(id, saying("")));
    SHOW(rdma_accept(id, saying("")));
    SHOW(rdma_reject(id, NULL, 0));
    SHOW(rdma_disconnect(id));
    SHOW(rdma_establish(id));
    SHOW(rdma_notify(id, IBV_EVENT_COMM_EST));
    destroy_id(id);
}

static void show_qp_options(struct rdma_cm_id *id)
{
    struct ibv_qp_attr rtr = {.qp_state = IBV_QPS_RTR}, rts = {.qp_state = IBV_QPS_RTS};
    int mask;

    CHECK_ERRNO(rdma_init_qp_attr(id, &rtr, &mask) == 0 && rdma_init_qp_attr(id, &rts, &mask) == 0);
    printf("timeout %u", rts.timeout);
    // InfiniBand has no use for the type of service.
    CHECK(!rtr.ah_attr.is_global || rtr.ah_attr.grh.traffic_class == 0x60);
    printf(", lifetime %u\n", id->route.path_rec->packet_life_time);
}

void scene_options(void)
{
    struct rdma_cm_id *listener = listen_here(RDMA_PS_TCP, 0), *callee;
    struct rdma_cm_id *id = new_id(client, RDMA_PS_TCP), *udp = new_id(client, RDMA_PS_UDP);
    int flag = 1;

    SHOW(set_flag(id, RDMA_OPTION_ID_TOS, 1));
    SHOW(set_byte(id, REUSE, 1));
    SHOW(set_byte(id, 99, 1));
    SHOW(rdma_set_option(id, 99, 0, &flag, sizeof flag));
    SHOW(rdma_set_option(id, RDMA_OPTION_IB, RDMA_OPTION_IB_PATH, &flag, sizeof flag));
    SHOW(set_byte(udp, RDMA_OPTION_ID_ACK_TIMEOUT, 12));
    SHOW(set_byte(id, RDMA_OPTION_ID_TOS, 0x60));
    SHOW(set_byte(id, RDMA_OPTION_ID_ACK_TIMEOUT, 12));
    resolve(id, address_of(listener));
    give_qp(id, NULL);
    SHOW(rdma_connect(id, saying("")));
    callee = show_event(server);
    give_qp(callee, NULL);
    SHOW(rdma_accept(callee, saying("")));
    show_event(client);
    show_event(server);
    show_qp_options(id);
    show_qp_options(callee);
    destroy_id(id);
    destroy_id(callee);
    destroy_id(udp);
    destroy_id(listener);
}
