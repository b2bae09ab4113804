// The live adapter of this process: it joins the transport to the links. It serves every port.
//
// Locks are taken in this order: a link's reader, an endpoint, and then any one of the others.
#pragma once

#include "control/client.h"
#include "device/endpoint_table.h"
#include "device/lifetime.h"
#include "device/multicast.h"
#include "device/peer.h"
#include "device/port_events.h"
#include "device/progress.h"
#include "device/published.h"
#include "device/queue_census.h"
#include "device/stream_set.h"
#include "device/wire_port.h"
#include "link/shm_inbox.h"
#include "os/settings.h"

enum { MAX_LINKS = 1 + 2 * MAX_PORTS };

// Keeps this process registered with the agent, and clears up after peers that have gone.
struct membership {
    struct watcher watcher; // on the connection to the agent
    struct member self;
};

struct device {
    struct packet_sink sink;
    struct link *links[MAX_LINKS]; // the first is the inbox
    _Atomic unsigned link_count;
    struct key_table keys;
    struct shm_segment *segment;
    struct published *published;
    struct endpoint_table endpoints;
    struct progress progress;
    struct peer_table peers;
    struct membership membership;
    struct wire_port wire_ports[MAX_PORTS];
    struct stream_set streams;
    struct fabric_port_end *fabric; // or NULL
    struct port_events port_events;
    struct multicast multicast;
    struct queue_census census;
    struct xrc *xrc;
    _Atomic uint32_t last_domain;
    unsigned users;
    struct shm_inbox inbox;
};

// From now on it is polled, and it wakes the progress thread. It lasts as long as the device.
void device_add_link(struct device *device, struct link *link);

// An id for a PD, which is never 0.
uint32_t device_new_domain(struct device *device);

// Once it has returned 0, nothing in any process touches memory through this key.
int device_revoke_key(struct device *device, uint32_t key, struct refusal *why);

// Revokes the key, and frees its entry.
int device_remove_key(struct device *device, uint32_t key, struct refusal *why);
