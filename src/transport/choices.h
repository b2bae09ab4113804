// What the owner of a transport chooses: its congestion control and its loss recovery.
// docs/congestion.md describes each choice.
#pragma once

#include "base/compiler.h"

enum congestion_algorithm {
    CONGESTION_NONE,
    CONGESTION_AUTO,
    CONGESTION_DCQCN,
    CONGESTION_DCQCN_CONNECTX,
    CONGESTION_HPCC,
    CONGESTION_TIMELY,
    CONGESTION_IB,
    CONGESTION_ALGORITHMS,
};

enum recovery {
    RECOVERY_GO_BACK_N,
    RECOVERY_SELECTIVE,
    RECOVERY_GO_BACK_0, // a loss restarts its message. Both ends must do so.
    RECOVERIES,
};

// As users write them.
extern const char *const congestion_names[CONGESTION_ALGORITHMS];

// Rates are bits a second, times are nanoseconds and sizes are bytes.

struct auto_params {
    uint64_t first_window;
    uint64_t expected_window; // it doubles each round trip up to here, unless the path objects
    uint64_t receive_buffer;  // of a process's socket, or 0 for an adapter
    uint64_t quiet_delay;     // less queueing than this is noise
    uint64_t target_delay;    // more than this shrinks the window, though nothing is lost
};

struct dcqcn_params {
    double gain;              // g
    uint64_t alpha_period;    // alpha decays this often
    uint64_t cut_period;      // ConnectX: the least time between cuts
    uint64_t increase_period; // the rate timer
    uint64_t increase_bytes;  // the byte counter, or 0 for none
    uint64_t additive_step, hyper_step;
    uint32_t recovery_steps; // F
    bool clamps_target;      // ConnectX: each cut sets the target, not just one after an increase
};

struct hpcc_params {
    double utilization;     // eta
    uint64_t additive_step; // Wai / T
    uint32_t max_stage;
    bool reacts_fast; // to each ACK, and not just once a round trip
};

struct timely_params {
    double gain; // of the newest difference between round trips
    double beta;
    uint64_t low_delay, high_delay, min_round_trip;
    uint64_t additive_step, hyper_step;
};

// IBA A10. Entry i of the table holds the rate to line_rate / (1 + i * table_step).
struct ib_congestion_params {
    double table_step;
    uint64_t timer;    // CCTI_Timer: the index falls by one this often
    uint32_t increase; // CCTI_Increase, for each BECN
    uint32_t limit;    // CCTI_Limit
};

struct congestion_params {
    enum congestion_algorithm algorithm;
    uint32_t overhead; // what the wire adds to each packet's payload. Rates count it.
    uint64_t line_rate, min_rate;
    uint64_t base_round_trip; // with no queue: HPCC's T. For auto it may be 0, if unknown.
    uint64_t max_window;      // of payload in flight, or 0 for no limit
    bool scales_window;       // max_window shrinks in step with the rate
    // For a sender with batches and coarse timers. Pacing lets the lesser of these go at once, and
    // makes up for a timer that is burst_time late. With 0, each packet is timed to the nanosecond.
    uint64_t burst_bytes, burst_time;
    uint64_t cnp_interval; // the least time between the CNPs that this end sends
    union {
        struct auto_params automatic;
        struct dcqcn_params dcqcn; // for both kinds
        struct hpcc_params hpcc;
        struct timely_params timely;
        struct ib_congestion_params ib;
    };
};

// For an adapter on a link of this rate, with exact timers.
struct congestion_params congestion_defaults(enum congestion_algorithm algorithm,
                                             uint64_t line_rate, uint64_t base_round_trip);

// For a process, which sends in batches, waits for a CPU at times and knows little of its path.
struct congestion_params congestion_live_defaults(enum congestion_algorithm algorithm,
                                                  uint64_t line_rate);
