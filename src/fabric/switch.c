#include "fabric/switch.h"

#include "base/subnet_port.h"
#include "fabric/balancing.h"
#include "fabric/credits.h"
#include "fabric/port.h"
#include "fabric/shared_buffer.h"

void switch_release(const struct frame *frame, uint64_t gone_at)
{
    if (!frame->ingress)
        return;
    frame->ingress->lanes[frame->ingress_lane].held_bytes -= frame->size;
    if (frame->ingress->program)
        credits_return(frame, gone_at);
    else
        shared_buffer_release(frame);
}

// For a frame that has come in, or begun here, but is in no queue.
static void discard(struct fabric_port *port, struct frame *frame, enum drop_cause cause)
{
    credits_return(frame, fabric_now(port_fabric(port)));
    port_drop(port, frame, cause);
}

// IBA 18.2.4.2.1. Whether a member is full or limited does not count here.
static bool is_in_partition(const struct fabric_port *port, const struct frame *frame)
{
    const struct port_program *program = port->program;

    if (!program || !program->pkey_count || (frame->flags & FRAME_MANAGEMENT))
        return true;
    for (uint32_t i = 0; i < program->pkey_count; i++)
        if (pkeys_match(program->pkeys[i] | PKEY_FULL_MEMBER, frame->pkey))
            return true;
    return false;
}

static bool admit(const struct fabric_port *egress, const struct frame *frame,
                  enum drop_cause *cause)
{
    if (!port_lets_out(egress, frame, cause))
        return false;
    *cause = DROP_PARTITION;
    if (egress->program)
        return is_in_partition(egress, frame);
    return !frame->ingress || shared_buffer_admit(frame, egress, cause);
}

static void queue_at(struct fabric_port *egress, struct frame *frame)
{
    enum drop_cause cause;

    if (unlikely(!admit(egress, frame, &cause))) {
        discard(egress, frame, cause);
        return;
    }
    if (frame->ingress)
        frame->ingress->lanes[frame->ingress_lane].held_bytes += frame->size;
    port_enqueue(egress, frame);
}

// The frame itself goes to the last member, and so it is that one which holds back the sender.
static void replicate(struct fabric_port *ingress, struct frame *frame)
{
    struct fabric_node *node = ingress->node;
    struct fabric *fabric = node->fabric;
    struct fabric_port *member = NULL;

    for (unsigned number = 1; number <= node->port_count && fabric->hooks->is_member; number++) {
        struct fabric_port *port = &node->ports[number];

        if (port == ingress ||
            !fabric->hooks->is_member(fabric->owner, port, (uint16_t)frame->destination))
            continue;

        struct frame *copy = member ? fabric->hooks->copy(fabric->owner, frame) : NULL;
        if (copy) {
            fabric->totals.injected++;
            copy->arrival = (struct event){0};
            copy->ingress = NULL;
            copy->hops = frame->hops;
            queue_at(member, copy);
        }
        member = port;
    }
    if (member)
        queue_at(member, frame);
    else
        discard(ingress, frame, DROP_NO_ROUTE);
}

static void forward(struct fabric_port *ingress, struct frame *frame);

static void forward_whole(struct event *event)
{
    struct frame *frame = container_of(event, struct frame, arrival);

    forward(frame->ingress, frame);
}

static void forward(struct fabric_port *ingress, struct frame *frame)
{
    struct fabric_node *node = ingress->node;
    struct fabric_port *egress = ingress->program ? switch_port_for_lid(node, frame->destination)
                                                  : balancing_choose(node, frame);

    // Cutting through to a faster link would run out of bytes.
    if (unlikely(frame->since > fabric_now(node->fabric)) &&
        (!egress || egress->number == 0 || egress->rate > ingress->rate)) {
        frame->arrival.fire = forward_whole;
        event_schedule(&node->fabric->events, &frame->arrival, frame->since);
    } else if (likely(egress && egress->number)) {
        queue_at(egress, frame);
    } else if (egress) {
        credits_return(frame, fabric_now(node->fabric));
        port_deliver(ingress, frame);
    } else if (ingress->program && frame->destination >= FIRST_MULTICAST_LID) {
        replicate(ingress, frame);
    } else {
        discard(ingress, frame, DROP_NO_ROUTE);
    }
}

const struct fabric_port *switch_predict(struct fabric_node *node, const struct frame *frame)
{
    const struct fabric_config *config = &node->fabric->config;

    if (!node->is_switch)
        return NULL;
    if (config->kind == FABRIC_INFINIBAND)
        return switch_port_for_lid(node, frame->destination);
    return config->ethernet.balancing == BALANCE_HASH ? balancing_choose(node, frame) : NULL;
}

void switch_receive(struct frame *frame)
{
    struct fabric_port *ingress = frame->ingress;

    if (!ingress->program) {
        if (unlikely(!(frame->flags & FRAME_IP)) && ingress->node->is->is_router)
            discard(ingress, frame, DROP_ROUTER);
        else
            forward(ingress, frame);
    } else if (unlikely(!is_in_partition(ingress, frame))) {
        discard(ingress, frame, DROP_PARTITION);
    } else if (unlikely(++frame->hops > IB_MOST_SWITCHES)) {
        discard(ingress, frame, DROP_NO_ROUTE);
    } else {
        forward(ingress, frame);
    }
}

static void leave_own_port(struct event *event)
{
    struct frame *frame = container_of(event, struct frame, arrival);
    struct fabric_port *own = frame->ingress;

    frame->ingress = NULL;
    forward(own, frame);
}

// By way of the event queue, so that the sender is not called back from within its call.
void switch_originate(struct fabric_port *own, struct frame *frame)
{
    frame->ingress = own;
    frame->since = 0;
    frame->arrival.fire = leave_own_port;
    event_schedule(&port_fabric(own)->events, &frame->arrival, 0);
}
