// Where an endpoint's packets go. A connected QP chooses once; a UD QP keeps its latest choice.
// Every function is called with the endpoint locked.
#pragma once

#include "device/agreement.h"
#include "device/copy_race.h"
#include "device/group_directory.h"
#include "device/published.h"
#include "link/link.h"

struct endpoint;

// Zeroed memory is no destination.
struct destination {
    struct channel *channel; // NULL if packets have nowhere to go, and are lost
    struct peer *peer;       // if the channel leads to a process on this host
    uint32_t last_request;   // the peer's channel's mark behind this QP's latest request
    bool is_local;
    bool has_gone; // it was a process on this host
    bool is_on_wire;
    bool is_lossy;      // a wire, or a ring with faults at either end
    bool is_controlled; // path_control.h has seen to it
    bool is_group;      // then the channel, if any, is for the members on other hosts
    bool is_xrc;        // the memory may be a third process's, so there is no short cut
    bool is_sought;     // it is on this host, but the agent cannot yet say where; packets must wait
    uint8_t wire_path;  // enum path_kind, if it is on a wire
    uint8_t prefix;
    uint16_t lid;
    struct gid gid;
    uint64_t next_search;
    uint64_t full_since;                // for UD, which gives up on a receiver that does not move
    uint64_t served[PREFIX_SET_WORDS];  // the members that have had the datagram in hand
    uint64_t stalled[PREFIX_SET_WORDS]; // those that are no longer waited for
    // If the latest direct copy was mapped: its rkey, and what turns its addresses into ours.
    uint32_t mapped_rkey;
    uintptr_t mapped_shift;
    struct copy_race race;
    struct agreement agreement;
};

// Chooses the way to a QP, and sets the transport's path limits to suit it.
void destination_choose(struct endpoint *endpoint, const struct route *route, uint32_t qp);
void destination_forget(struct endpoint *endpoint);

// One of the ways over the endpoint's wire, each from a source port of its own. It may be NULL.
struct channel *destination_wire_channel(const struct endpoint *endpoint, const struct route *route,
                                         unsigned path);

// Whether a packet that has come from a wire may be for this endpoint.
bool destination_hears(const struct endpoint *endpoint, const struct route *route);

// The peer has gone. What is sent from now on is lost, and so fails in a bounded time.
void destination_lose(struct endpoint *endpoint, uint64_t now);

// Asks the agent again, unless that was done a moment ago. Returns false if it is still sought.
bool destination_search(struct endpoint *endpoint);

enum path_kind destination_path(const struct destination *destination);

// Whether a datagram can go the way that the last one went.
bool destination_serves(const struct destination *destination, const struct packet *packet);
