#include "transport/choices.h"

#include "base/units.h"

#define MEGABIT 1000000ULL

// RoCEv2 over IPv4, with Ethernet's preamble and gap.
enum { ROCE_OVERHEAD = 82 };

const char *const congestion_names[CONGESTION_ALGORITHMS] = {
    [CONGESTION_NONE] = "none",   [CONGESTION_AUTO] = "auto",
    [CONGESTION_DCQCN] = "dcqcn", [CONGESTION_DCQCN_CONNECTX] = "dcqcn-connectx",
    [CONGESTION_HPCC] = "hpcc",   [CONGESTION_TIMELY] = "timely",
    [CONGESTION_IB] = "ib-cc",
};

// As deployed by the paper's authors. It leaves the hyper step open, which is ten times the
// additive one on ConnectX.
static const struct dcqcn_params paper_dcqcn = {.gain = 1.0 / 256,
                                                .alpha_period = 55 * MICROSECOND,
                                                .increase_period = 55 * MICROSECOND,
                                                .increase_bytes = 10000000,
                                                .additive_step = 40 * MEGABIT,
                                                .hyper_step = 400 * MEGABIT,
                                                .recovery_steps = 5};

// The firmware's defaults.
static const struct dcqcn_params connectx_dcqcn = {.gain = 1 - 1019.0 / 1024,
                                                   .alpha_period = MICROSECOND,
                                                   .cut_period = 4 * MICROSECOND,
                                                   .increase_period = 300 * MICROSECOND,
                                                   .increase_bytes = 32767ULL * 64,
                                                   .additive_step = 5 * MEGABIT,
                                                   .hyper_step = 50 * MEGABIT,
                                                   .recovery_steps = 1};

static uint64_t bytes_in(uint64_t time, uint64_t rate)
{
    return (uint64_t)((double)time * (double)rate / 8 / SECOND);
}

// The paper's steps are for links of 10 Gb/s.
static struct timely_params timely_defaults(uint64_t line_rate)
{
    return (struct timely_params){.gain = 0.875,
                                  .beta = 0.8,
                                  .low_delay = 50 * MICROSECOND,
                                  .high_delay = 500 * MICROSECOND,
                                  .min_round_trip = 20 * MICROSECOND,
                                  .additive_step = line_rate / 1000,
                                  .hyper_step = line_rate / 200};
}

struct congestion_params congestion_defaults(enum congestion_algorithm algorithm,
                                             uint64_t line_rate, uint64_t base_round_trip)
{
    struct congestion_params params = {.algorithm = algorithm,
                                       .overhead = ROCE_OVERHEAD,
                                       .line_rate = line_rate,
                                       .min_rate = MEGABIT,
                                       .base_round_trip = max_u64(base_round_trip, 1),
                                       .cnp_interval = 4 * MICROSECOND};
    uint64_t pipe = max_u64(bytes_in(base_round_trip, line_rate), 1);

    switch (algorithm) {
    case CONGESTION_AUTO:
        params.automatic = (struct auto_params){.first_window = pipe,
                                                .expected_window = pipe,
                                                .quiet_delay = base_round_trip / 2,
                                                .target_delay = base_round_trip};
        break;
    case CONGESTION_DCQCN:
        params.dcqcn = paper_dcqcn;
        params.cnp_interval = 50 * MICROSECOND;
        break;
    case CONGESTION_DCQCN_CONNECTX:
        params.dcqcn = connectx_dcqcn;
        break;
    case CONGESTION_HPCC:
        params.hpcc =
            (struct hpcc_params){.utilization = 0.95,
                                 .additive_step = 80ULL * 8 * SECOND / params.base_round_trip,
                                 .reacts_fast = true};
        params.min_rate = line_rate / 1000;
        params.max_window = pipe;
        params.scales_window = true;
        break;
    case CONGESTION_TIMELY:
        params.timely = timely_defaults(line_rate);
        params.min_rate = line_rate / 1000;
        break;
    case CONGESTION_IB:
        params.ib = (struct ib_congestion_params){
            .table_step = 0.25, .timer = 20 * MICROSECOND, .increase = 1, .limit = 511};
        break;
    default:
        break;
    }
    return params;
}

struct congestion_params congestion_live_defaults(enum congestion_algorithm algorithm,
                                                  uint64_t line_rate)
{
    struct congestion_params params = congestion_defaults(algorithm, line_rate, 100 * MICROSECOND);

    params.max_window = algorithm == CONGESTION_AUTO ? 16 * MIB : 4 * MIB;
    params.scales_window = false;
    params.burst_bytes = 64 * KIB;
    params.burst_time = 250 * MICROSECOND;
    params.cnp_interval = 50 * MICROSECOND;
    if (algorithm == CONGESTION_AUTO) {
        params.base_round_trip = 0;
        params.automatic = (struct auto_params){.first_window = 64 * KIB,
                                                .expected_window = params.max_window,
                                                .quiet_delay = 300 * MICROSECOND,
                                                .target_delay = 100 * MILLISECOND};
    }
    return params;
}
