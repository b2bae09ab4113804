// Looks into a process's segment from outside. The process need not be running, and what it
// changes meanwhile may be seen half done.
#pragma once

#include "device/published.h"

struct process_report {
    char program[sizeof(((struct published *)0)->program) + 1]; // any bytes
    uint8_t link;                                               // enum link_kind
    uint64_t packets_to_unknown_qp;
    struct qp_counters counters; // over all the QPs that it has had
    uint64_t udp[UDP_COUNTER_COUNT];
    bool has_answered;
    struct shm_segment *segment;
};

struct qp_report {
    uint32_t number;
    uint32_t peer; // 0 if it has none
    const char *type, *state;
    const char *path; // "none", "direct", "packets" or "udp"
    unsigned port, gid_index, mtu;
    unsigned mtu_limit;       // enum mtu_limit
    struct gid gid, peer_gid; // zero unless it is connected by GID
    struct queue_view queues;
    struct control_view control; // as stale as `queues`, if those are not known
    struct qp_counters counters;
};

// A process's counters by port. A QP that is being destroyed may be left out, but none is counted
// twice.
struct ports_report {
    bool is_alive;
    uint64_t identities[MAX_PORTS]; // 0 for a port that has had no QP
    struct qp_counters counters[MAX_PORTS];
};

// Returns 0, even if the process has gone, or an errno value.
int inspect_ports(int segment_fd, struct ports_report *report);

// Returns 0, ESRCH if the process has gone, or another errno value.
int inspect_open(int segment_fd, struct process_report *process);
void inspect_close(struct process_report *process);

// Asks the process how full its queues are, and waits a moment unless it is stopped. The pid is as
// the caller sees it, or 0. Unless this is done and answered, no QP's queues are known.
void inspect_ask_for_queues(struct process_report *process, pid_t pid, int doorbell);

// Start with *cursor at 0. Returns false after the last QP.
bool inspect_next_qp(const struct process_report *process, uint8_t prefix, uint32_t *cursor,
                     struct qp_report *qp);
