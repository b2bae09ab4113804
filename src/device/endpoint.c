#include "device/endpoint.h"

#include "control/port_counters.h"
#include "device/address.h"
#include "device/device.h"
#include "device/diagnosis.h"
#include "device/direct.h"
#include "device/faults.h"
#include "device/path_control.h"
#include "device/stream.h"
#include "device/transmit.h"
#include "device/xrc.h"
#include "link/shm_copy.h"
#include "os/clock.h"
#include "os/port_mtu.h"
#include "transport/requester.h"
#include "transport/responder.h"

#include <errno.h>

static struct endpoint *endpoint_of(struct qp *qp)
{
    return container_of(qp, struct endpoint, transport.qp);
}

static uint32_t permitted_access(const struct ibv_qp_attr *attr)
{
    static const uint32_t kinds[] = {IBV_ACCESS_REMOTE_WRITE, IBV_ACCESS_REMOTE_READ};
    uint32_t access = 0;

    for (size_t i = 0; i < ARRAY_SIZE(kinds); i++)
        if (responder_permits(attr->qp_access_flags, attr->max_dest_rd_atomic, kinds[i]))
            access |= kinds[i];
    return access;
}

// Returns once no peer's copy is running on the strength of a permission that has gone.
static void publish_permission(struct endpoint *endpoint, uint32_t local_peer, uint32_t access)
{
    struct qp_view *view = endpoint->view;
    uint32_t had_access = atomic_exchange(&view->access, access);
    uint32_t had_peer = atomic_exchange(&view->local_peer, local_peer);

    if (had_peer && (had_peer != local_peer || (had_access & ~access)))
        shm_copy_revoke(endpoint->device->segment, 0, endpoint->number);
}

void endpoint_publish(struct endpoint *endpoint)
{
    const struct qp *qp = &endpoint->transport.qp;
    struct qp_view *view = endpoint->view;
    bool serves_local_peer =
        qp_state_receives(qp->state) && qp->is.type != IBV_QPT_UD && endpoint->destination.is_local;

    view->state = (uint8_t)qp->state;
    view->peer = qp->attr.dest_qp_num;
    view->gid_index = qp->attr.ah_attr.grh.sgid_index;
    view->path = (uint8_t)destination_path(&endpoint->destination);
    if (!atomic_load(&view->local_peer)) { // else they have not changed, and a peer reads them
        view->mtu = (uint16_t)qp->mtu;
        view->pkey = qp->pkey;
        view->gid = qp->route.source;
        view->peer_gid = qp->route.destination;
    }
    direct_follow_receives(endpoint);
    atomic_store(&view->expected_psn, endpoint->transport.responder.expected_psn);
    atomic_store(&view->delivered_psn, endpoint->transport.responder.expected_psn);
    publish_permission(endpoint, serves_local_peer ? qp->attr.dest_qp_num : 0,
                       permitted_access(&qp->attr));
    if (!serves_local_peer)
        view->placed = 0;
}

static void on_changed(struct qp *qp)
{
    struct endpoint *endpoint = endpoint_of(qp);

    endpoint_publish(endpoint);
    if (endpoint->stream)
        stream_follow_state(endpoint);
}

static void on_event(struct qp *qp, enum ibv_event_type event)
{
    struct endpoint_owner *owner = endpoint_of(qp)->owner;

    owner->event(owner, event);
}

static void on_explain(struct qp *qp, const char *reason)
{
    diagnosis_report(endpoint_of(qp), reason);
}

static bool on_diagnose(struct qp *qp, enum ibv_wc_status status, struct refusal *cause)
{
    return diagnose(endpoint_of(qp), status, cause);
}

static const struct qp_hooks hooks = {on_event, on_changed, on_explain, on_diagnose};

static void count_view_as_used(struct published *published, uint32_t index)
{
    uint32_t used = atomic_load(&published->qps_used);

    while (used <= index && !atomic_compare_exchange_weak(&published->qps_used, &used, index + 1))
        ;
}

static void publish_port(struct published *published, unsigned index)
{
    struct port port;

    if (!published->port_identities[index] && port_get(index, &port))
        published->port_identities[index] = port_identity(&port);
}

int endpoint_create(struct device *device, unsigned port, struct endpoint_owner *owner,
                    const struct qp_setup *setup, struct ibv_qp_cap *cap, struct endpoint **created,
                    struct refusal *why)
{
    uint32_t index;
    struct endpoint *endpoint = endpoint_table_take(&device->endpoints, &index);

    if (!endpoint)
        return refuse(why, ENOMEM, "the process is out of memory, or has all its %d QPs", MAX_QPS);

    struct qp_view *view = published_qp(device->published, index);
    struct qp_setup whole = *setup;

    publish_port(device->published, port);
    queue_census_start(device);
    whole.hooks = &hooks;
    whole.keys = &device->keys;
    whole.number = (uint32_t)device->membership.self.prefix << 16 | index;

    lock_acquire(&endpoint->lock);
    int error = transport_init(&endpoint->transport, &whole, cap, &view->counters, why);
    if (!error && settings_get()->link == LINK_IWARP && (error = stream_create(endpoint, why)))
        transport_free(&endpoint->transport);
    if (!error) {
        endpoint->number = whole.number;
        endpoint->device = device;
        endpoint->view = view;
        endpoint->transport.delivered_psn = &view->delivered_psn;
        endpoint->transport.placed = &view->placed;
        endpoint->port = port;
        endpoint->owner = owner;
        tap_init(&endpoint->tap, setup->type != IBV_QPT_XRC_RECV); // XRC makes some unasked
        endpoint->resume = transmit;
        endpoint->copied = 0;
        view->counters = (struct qp_counters){0};
        view->queues = (struct queue_view){0};
        view->is_relaying = false;
        view->next_receive.length = 0;
        view->domain = setup->domain;
        view->type = (uint8_t)setup->type;
        view->port = (uint8_t)port;
        endpoint_publish(endpoint);
        view->exists = true;
        count_view_as_used(device->published, index);
        *created = endpoint;
    }
    lock_release(&endpoint->lock);
    if (error)
        endpoint_table_give_back(&device->endpoints, index);
    return error;
}

void endpoint_destroy(struct endpoint *endpoint)
{
    struct device *device = endpoint->device;
    uint32_t index = endpoint->number % MAX_QPS;

    lock_acquire(&endpoint->lock);
    transmit_last(endpoint);
    if (endpoint->stream)
        stream_destroy(endpoint);
    publish_permission(endpoint, 0, 0);
    destination_forget(endpoint);
    transport_free(&endpoint->transport);
    endpoint->view->exists = false;
    endpoint->number = 0;
    lock_acquire(&device->endpoints.lock);
    qp_counters_add(&device->published->retired[endpoint->port], &endpoint->view->counters);
    lock_release(&device->endpoints.lock);
    lock_release(&endpoint->lock);
    endpoint_table_give_back(&device->endpoints, index);
}

// The caller holds the lock.
static int modify(struct endpoint *endpoint, struct qp_change *change, const struct port *port,
                  struct refusal *why)
{
    struct transport *transport = &endpoint->transport;
    const struct ibv_qp_attr *attr = change->attr;
    bool has_state = change->mask & IBV_QP_STATE;
    int error = qp_check_modify(&transport->qp, change, why);

    if (!error && (change->mask & IBV_QP_AV))
        error = address_to_route(port, &attr->ah_attr, &change->route, why);
    if (error)
        return error;
    if (has_state && !qp_state_receives(attr->qp_state) && qp_state_receives(transport->qp.state))
        transmit_owed(endpoint);
    if (change->mask & IBV_QP_AV)
        destination_choose(endpoint, &change->route,
                           change->mask & IBV_QP_DEST_QPN ? attr->dest_qp_num
                                                          : transport->qp.attr.dest_qp_num);
    if (has_state && attr->qp_state == IBV_QPS_RESET)
        destination_forget(endpoint);
    transport_modify(transport, change);
    if ((change->mask & IBV_QP_PATH_MTU) || transport->qp.is.type == IBV_QPT_UD)
        endpoint->view->mtu_limit = (uint8_t)port_mtu_limit(port, transport->qp.mtu);
    if (change->mask & IBV_QP_AV)
        path_control_start(endpoint);
    endpoint->copied = 0;
    transmit(endpoint);
    return 0;
}

static int make_change(struct endpoint *endpoint, struct qp_change *change, struct refusal *why)
{
    struct port port;
    unsigned pkey_index = change->mask & IBV_QP_PKEY_INDEX ? change->attr->pkey_index : 0;

    port_get(endpoint->port, &port);
    if (pkey_index >= port_pkey_count(&port))
        return refuse(why, EINVAL, "pkey_index is %u, and the port's last is %u", pkey_index,
                      port_pkey_count(&port) - 1);
    change->pkey = port_pkey(&port, pkey_index);
    change->port_mtu = port.mtu;

    lock_acquire(&endpoint->lock);
    int error = endpoint->stream ? stream_modify(endpoint, change, why)
                                 : modify(endpoint, change, &port, why);
    lock_release(&endpoint->lock);
    progress_hand_over(endpoint->device);
    return error;
}

int endpoint_modify(struct endpoint *endpoint, const struct ibv_qp_attr *attr, int mask,
                    struct refusal *why)
{
    return make_change(endpoint, &(struct qp_change){.attr = attr, .mask = mask}, why);
}

int endpoint_limit_rate(struct endpoint *endpoint, uint32_t rate, uint32_t max_burst,
                        struct refusal *why)
{
    struct ibv_qp_attr attr = {.rate_limit = rate};
    struct qp_change change = {.attr = &attr, .mask = IBV_QP_RATE_LIMIT, .max_burst = max_burst};

    return make_change(endpoint, &change, why);
}

void endpoint_query(struct endpoint *endpoint, struct ibv_qp_attr *attr)
{
    lock_acquire(&endpoint->lock);
    transport_query(&endpoint->transport, attr);
    lock_release(&endpoint->lock);
}

ALWAYS_INLINE int endpoint_post_send(struct endpoint *endpoint, struct ibv_send_wr *wr,
                                     struct ibv_send_wr **bad, bool all_or_nothing,
                                     struct refusal *why)
{
    lock_acquire(&endpoint->lock);
    direct_prefetch(endpoint, wr);

    int error = faults_may_fail_calls()
                    ? faults_post_send(endpoint, wr, bad, all_or_nothing, why)
                    : qp_post_send(&endpoint->transport.qp, wr, bad, all_or_nothing, why);
    transmit_posted(endpoint);
    lock_release(&endpoint->lock);
    progress_hand_over(endpoint->device);
    return error;
}

ALWAYS_INLINE int endpoint_post_receive(struct endpoint *endpoint, struct ibv_recv_wr *wr,
                                        struct ibv_recv_wr **bad, struct refusal *why)
{
    lock_acquire(&endpoint->lock);
    int error = faults_may_fail_calls() ? faults_post_receive(endpoint, wr, bad, why)
                                        : qp_post_receive(&endpoint->transport.qp, wr, bad, why);
    direct_follow_receives(endpoint);
    lock_release(&endpoint->lock);
    return error;
}

static THREAD_LOCAL unsigned writes_served;

unsigned endpoint_writes_served(void)
{
    return writes_served;
}

void endpoint_count_writes(unsigned count)
{
    writes_served += count;
}

// Where nothing is lost, the time serves only to restart the timer for what an ACK leaves.
static ALWAYS_INLINE uint64_t time_of_arrival(const struct endpoint *endpoint,
                                              const struct packet *request)
{
    const struct requester *requester = &endpoint->transport.requester;

    if (endpoint->destination.is_lossy)
        return progress_now();
    if ((request->base.flags & PACKET_CARRIES_ACK) &&
        (request->extension.carried_ack != requester->fresh_psn || requester->replies_awaited))
        return progress_time();
    return 0;
}

static ALWAYS_INLINE void take_request(struct endpoint *endpoint, const struct packet *packet)
{
    struct transport *transport = &endpoint->transport;
    bool has_ack = packet->base.flags & PACKET_CARRIES_ACK;

    if ((packet_traits(packet) & (IS_SEND | IS_READ | HAS_IMMEDIATE | ENDS_MESSAGE)) ==
        ENDS_MESSAGE)
        writes_served++;
    transport_receive(transport, packet, time_of_arrival(endpoint, packet));
    direct_follow_receives(endpoint);
    // Released, since a peer takes it to mean that the payload is in place.
    atomic_store_explicit(&endpoint->view->expected_psn, transport->responder.expected_psn,
                          memory_order_release);
    if (responder_has_urgent(transport) || (has_ack && requester_has_unsent(transport)))
        transmit(endpoint);
    else if (transport->responder.owes_ack && (packet->base.flags & PACKET_ACK_REQUEST))
        progress_add_pending(endpoint); // so that the ACK can ride with a reply, or cover more
    else if (transport->responder.owes_ack)
        progress_add_patient(endpoint);
}

void endpoint_take_request(struct endpoint *endpoint, const struct packet *packet)
{
    take_request(endpoint, packet);
}

// The caller holds the lock.
static NOINLINE void receive(struct endpoint *endpoint, const struct packet *packet)
{
    struct transport *transport = &endpoint->transport;

    if (packet->route && packet->route->arrived_on && !destination_hears(endpoint, packet->route)) {
        transport->counters->drops++;
        return;
    }
    if (packet_traits(packet) & (IS_RESPONSE | IS_NOTIFICATION)) {
        // An RNR NAK starts a timer that is too short for the coarse clock, and so is a round trip.
        bool precise = packet_is_nak(packet) || endpoint->destination.is_lossy;

        transport_receive(transport, packet, precise ? progress_now() : progress_time());
        if (!requester_has_unsent(transport) && !responder_has_urgent(transport))
            progress_set_timer(endpoint, transport_deadline(transport));
        else if (endpoint->destination.is_on_wire)
            progress_add_pending(endpoint); // what all the ACKs of a poll allow leaves in one batch
        else
            transmit(endpoint);
        return;
    }
    if (likely(!(packet_traits(packet) & HAS_XRCETH)))
        endpoint_take_request(endpoint, packet);
    else if (endpoint->owner->take_xrc_request)
        endpoint->owner->take_xrc_request(endpoint->owner, packet);
    else
        transport->counters->drops++;
}

void endpoint_deliver(struct packet_sink *sink, const struct packet *packet)
{
    struct device *device = container_of(sink, struct device, sink);
    struct endpoint *endpoint = device->endpoints.by_index[packet->base.dest_qp % MAX_QPS];
    bool known = false;

    if (likely(endpoint)) {
        lock_acquire(&endpoint->lock);
        known = endpoint->number && endpoint->number == packet->base.dest_qp && !endpoint->stream;
        if (likely(known) && packet->base.opcode == OPCODE_RC_SEND_ONLY && !packet->route)
            take_request(endpoint, packet);
        else if (likely(known))
            receive(endpoint, packet);
        lock_release(&endpoint->lock);
    }
    if (likely(known))
        return;
    if (packet->base.dest_qp == MULTICAST_QP && packet->route)
        multicast_deliver(device, packet);
    else if (!agreement_deliver(device, packet) && !xrc_deliver(device, packet))
        device->published->packets_to_unknown_qp++;
}

void endpoint_expire(struct endpoint *endpoint, uint64_t now)
{
    struct transport *transport = &endpoint->transport;

    if (now >= requester_retry_deadline(transport) && !transport->requester.waits_for_receiver &&
        direct_peer_is_only_slow(endpoint, now))
        requester_restart_timer(transport, now);
    transport_expire(transport, now);
    transmit(endpoint);
}

void endpoints_leave_dead_peers(struct device *device)
{
    for (struct endpoint *endpoint = device->endpoints.all; endpoint;
         endpoint = endpoint->next_of_all) {
        lock_acquire(&endpoint->lock);
        if (endpoint->destination.peer && !peer_is_alive(endpoint->destination.peer)) {
            uint64_t now = progress_now();

            direct_learn_progress(endpoint, now); // it may have died owing an ACK
            destination_lose(endpoint, now);
            transmit(endpoint);
        }
        lock_release(&endpoint->lock);
    }
}
