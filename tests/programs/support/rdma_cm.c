#include "support/rdma_cm.h"
#include "support/wait.h"

#include "support/check.h"

#include <netdb.h>

union socket_address socket_address(const char *host, uint16_t port)
{
    union socket_address address = {0};
    struct addrinfo *found;

    CHECK(getaddrinfo(host, NULL, &(struct addrinfo){.ai_flags = AI_NUMERICHOST}, &found) == 0);
    memcpy(&address, found->ai_addr, found->ai_addrlen);
    freeaddrinfo(found);
    address.v4.sin_port = htons(port); // where IPv6 has it too
    return address;
}

struct rdma_event_channel *new_channel(void)
{
    struct rdma_event_channel *channel = rdma_create_event_channel();

    CHECK_ERRNO(channel);
    return channel;
}

struct rdma_cm_id *new_id(struct rdma_event_channel *channel, enum rdma_port_space space)
{
    struct rdma_cm_id *id;

    CHECK_ERRNO(rdma_create_id(channel, &id, NULL, space) == 0);
    return id;
}

struct rdma_cm_id *new_listener(struct rdma_event_channel *channel, enum rdma_port_space space,
                                union socket_address address, int backlog)
{
    struct rdma_cm_id *id = new_id(channel, space);

    CHECK_ERRNO(rdma_bind_addr(id, &address.any) == 0);
    CHECK_ERRNO(rdma_listen(id, backlog) == 0);
    return id;
}

bool event_waits(struct rdma_event_channel *channel, int timeout_ms)
{
    return is_readable(channel->fd, timeout_ms);
}

struct rdma_cm_event *next_event(struct rdma_event_channel *channel)
{
    struct rdma_cm_event *event;

    CHECK_ERRNO(rdma_get_cm_event(channel, &event) == 0);
    return event;
}

struct rdma_cm_id *expect_event(struct rdma_event_channel *channel, enum rdma_cm_event_type kind)
{
    struct rdma_cm_event *event = next_event(channel);
    struct rdma_cm_id *id = event->id;

    if (event->event != kind || event->status)
        FAIL("%s with status %d came instead of %s", rdma_event_str(event->event), event->status,
             rdma_event_str(kind));
    rdma_ack_cm_event(event);
    return id;
}

void resolve(struct rdma_cm_id *id, union socket_address address)
{
    CHECK_ERRNO(rdma_resolve_addr(id, NULL, &address.any, CM_TIMEOUT_MS) == 0);
    expect_event(id->channel, RDMA_CM_EVENT_ADDR_RESOLVED);
    CHECK_ERRNO(rdma_resolve_route(id, CM_TIMEOUT_MS) == 0);
    expect_event(id->channel, RDMA_CM_EVENT_ROUTE_RESOLVED);
}

void give_qp(struct rdma_cm_id *id, struct ibv_cq *cq)
{
    struct ibv_qp_init_attr attributes = {
        .send_cq = cq,
        .recv_cq = cq,
        .cap = {CM_QUEUE_DEPTH, CM_QUEUE_DEPTH, 1, 1, 0},
        .qp_type = id->qp_type,
        .sq_sig_all = 1,
    };

    CHECK_ERRNO(rdma_create_qp(id, NULL, &attributes) == 0);
}

void destroy_id(struct rdma_cm_id *id)
{
    if (id->qp)
        rdma_destroy_qp(id);
    CHECK_ERRNO(rdma_destroy_id(id) == 0);
}
