// What a process shows in its segment: to peers, so that they can make its responder's checks for
// a direct WRITE or READ, and to `uhca status`. Only the owner writes here, but where noted.
#pragma once

#include "device/copy_offer.h"
#include "device/fault_board.h"
#include "device/gpu_board.h"
#include "hca/keys.h"
#include "hca/limits.h"
#include "link/shm_segment.h"
#include "link/udp_counters.h"
#include "os/settings.h"
#include "transport/counters.h"

enum { MAX_QPS = 1 << 16 };

// How a QP's traffic travels.
enum path_kind {
    PATH_KIND_NONE,    // it has no peer yet, or that has gone
    PATH_KIND_DIRECT,  // rings, and one-sided operations copy straight between the processes
    PATH_KIND_PACKETS, // rings alone
    PATH_KIND_UDP,
    PATH_KIND_RAW, // a packet socket
    PATH_KIND_XDP,
    PATH_KIND_FABRIC,
    PATH_KIND_TCP, // iWARP, and the same within this host
    PATH_KIND_UNIX,
};

// As they were at the last census (queue_census.h).
struct queue_view {
    uint32_t send_depth, sends_outstanding, signaled_outstanding;
    uint32_t receive_depth, receives_posted;
    bool shares_receives; // so those two are its SRQ's
    bool is_known;
};

// Of a reliable QP whose path can lose packets, also at the last census. Else it is zero.
struct control_view {
    uint64_t rate;       // in bits a second, or 0 if it is not paced
    uint64_t round_trip; // 0 until it has been measured
    uint32_t window;     // in packets
    uint8_t cc;          // enum cc_choice
    uint8_t paths, live_paths;
    bool is_selective;
};

// The first buffer of the receive that the next message will take. See direct.h.
struct receive_view {
    _Atomic uint64_t address;
    _Atomic uint32_t key;
    _Atomic uint32_t length; // written last; 0 if there is none to show
};

struct qp_view {
    // 0 unless the responder takes packets from this QP of this host, and can answer them.
    _Alignas(SHM_APART) _Atomic uint32_t local_peer;
    _Atomic uint32_t expected_psn;
    _Atomic uint32_t delivered_psn; // one ahead of that while a completion is being added
    _Atomic uint32_t access;        // the remote access that it permits
    uint32_t domain;
    uint32_t peer;
    uint16_t mtu, pkey;
    _Atomic bool is_relaying; // XRC: requests wait for another living process to execute them
    bool exists;
    uint8_t type;  // enum ibv_qp_type
    uint8_t state; // enum ibv_qp_state
    uint8_t path;  // enum path_kind
    uint8_t port;
    uint8_t gid_index;
    uint8_t mtu_limit; // enum mtu_limit
    struct gid gid, peer_gid;
    struct receive_view next_receive;
    _Atomic uint64_t placed; // the peer writes it; see struct transport
    _Alignas(SHM_APART) struct qp_counters counters;
    struct queue_view queues;
    struct control_view control;
};

// What a QP last had to explain, for its peer to quote.
struct published_reason {
    _Atomic uint32_t qp; // 0 while it is being written
    char text[252];
};

struct published {
    char program[16];
    uint8_t link; // enum link_kind
    bool speaks_selective;
    bool gives_no_help;
    _Atomic uint32_t qps_used; // no view from here on has ever been used
    _Atomic uint64_t packets_to_unknown_qp;
    _Atomic uint32_t census_asked, census_answered; // anyone may raise the first
    // Peers write these two; see peer_pages.h. The second is by prefix.
    _Atomic bool has_loans_to_check, borrowers[UINT8_MAX + 1];
    _Atomic uint64_t port_identities[MAX_PORTS]; // of those that have had a QP
    struct qp_counters retired[MAX_PORTS];       // the sums over QPs that have been destroyed
    _Alignas(SHM_APART) struct udp_counters udp;
    struct published_reason reasons[16]; // by QP number, modulo this
    struct fault_board faults;           // `uhca fault` writes here too
    struct gpu_board gpu;
    // Peers write these two as well; see copy_help.h. The first is a prefix, or 0.
    _Alignas(SHM_APART) _Atomic uint8_t offered_by;
    struct copy_offer offers[UINT8_MAX + 1];
    struct qp_view qps[MAX_QPS];
    // The key directory follows.
};

#define PUBLISHED_SIZE (sizeof(struct published) + key_directory_size(HCA_MAX_KEYS))

static inline struct published *published_in(struct shm_segment *segment)
{
    return (void *)segment->published;
}

static inline struct key_directory *published_keys(struct published *published)
{
    return (void *)(published + 1);
}

static inline struct qp_view *published_qp(struct published *published, uint32_t number)
{
    return &published->qps[number % MAX_QPS];
}

static inline void qp_counters_add(struct qp_counters *sum, const struct qp_counters *part)
{
#define X(name) sum->name += part->name;
    QP_COUNTERS(X)
#undef X
}
