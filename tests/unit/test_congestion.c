// Each algorithm by itself, against its paper's rules.
#include "support/unit.h"

#include "transport/congestion.h"

#define LINE_RATE (100 * GIGABIT)
#define BASE (10 * MICROSECOND)

enum { MTU = 4096 };

static struct congestion congestion;
static struct round_trip trip;

#define assert_rate(gigabits) assert_within(congestion.rate / GIGABIT, gigabits, 1e-4)

static void start_with(struct congestion_params params)
{
    congestion_start(&congestion, &params, MTU);
    trip = (struct round_trip){0};
}

static void start(enum congestion_algorithm algorithm)
{
    start_with(congestion_defaults(algorithm, LINE_RATE, BASE));
}

static void start_live(uint32_t expected, uint32_t ceiling)
{
    struct congestion_params params = congestion_live_defaults(CONGESTION_AUTO, LINE_RATE);

    params.automatic.expected_window = (uint64_t)expected * MTU;
    params.max_window = (uint64_t)ceiling * MTU;
    start_with(params);
}

// Sends a window, or a thousand packets, all of which is acknowledged after a delay.
static void round_trip(uint64_t delay, const struct telemetry *telemetry)
{
    uint32_t packets = min_u32(congestion.window, 1000);

    congestion_sent(&congestion, packets, packets * MTU, false, SECOND);
    round_trip_take(&trip, delay);
    congestion_acknowledged(&congestion, &(struct feedback){.delivered = packets,
                                                            .sample = delay,
                                                            .trip = &trip,
                                                            .telemetry = telemetry});
}

TEST(dcqcn_halves_and_recovers_in_five_steps_and_then_adds)
{
    start(CONGESTION_DCQCN);
    congestion_notified(&congestion, SECOND);
    assert_rate(50);
    congestion_notified(&congestion, SECOND + 50 * MICROSECOND);
    assert_rate(25);

    uint64_t now = SECOND + 50 * MICROSECOND;
    const double rates[] = {37.5, 43.75, 46.875, 48.4375, (48.4375 + 50.04) / 2};
    for (size_t i = 0; i < ARRAY_SIZE(rates); i++) {
        congestion_expire(&congestion, now += 55 * MICROSECOND);
        assert_rate(rates[i]);
    }
    congestion_expire(&congestion, now + SECOND);
    assert_rate(100);
    assert_true(congestion.timer_at == NEVER && !pacer_is_on(&congestion.pacer));
}

TEST(dcqcn_cuts_less_after_a_calm)
{
    double alpha = 1;

    start(CONGESTION_DCQCN);
    congestion_notified(&congestion, SECOND);
    for (int period = 0; period < 200; period++)
        alpha *= 255.0 / 256;
    congestion_notified(&congestion, SECOND + 200 * 55 * MICROSECOND);
    assert_rate(100 * (1 - alpha / 2));
}

TEST(dcqcn_hurries_only_when_both_the_timer_and_the_byte_counter_say_so)
{
    start(CONGESTION_DCQCN);
    for (int cut = 0; cut < 4; cut++)
        congestion_notified(&congestion, SECOND);
    congestion_expire(&congestion, SECOND + 7 * 55 * MICROSECOND);
    for (int step = 0; step < 7; step++)
        congestion_sent(&congestion, 1, 10000000, false, SECOND + 7 * 55 * MICROSECOND);
    assert_within(congestion.state.dcqcn.target / GIGABIT, 12.5 + 8 * 0.04 + 0.4 + 0.8, 1e-4);
}

TEST(connectx_spaces_its_cuts_and_keeps_its_target_through_them)
{
    start(CONGESTION_DCQCN_CONNECTX);
    congestion_notified(&congestion, SECOND);
    congestion_notified(&congestion, SECOND + MICROSECOND);
    assert_rate(50);
    congestion_expire(&congestion, SECOND + 4 * MICROSECOND);

    double rate = 50 * (1 - 1019.0 / 1024 * 1019 / 1024 / 2); // two periods of alpha had no CNP
    assert_rate(rate);
    congestion_expire(&congestion, SECOND + 304 * MICROSECOND);
    rate = (rate + 100) / 2;
    assert_rate(rate);

    congestion_notified(&congestion, SECOND + 305 * MICROSECOND);
    congestion_expire(&congestion, SECOND + (305 + 3 * 300) * MICROSECOND);
    assert_within(congestion.state.dcqcn.target / GIGABIT, rate + 0.005 + 0.05, 1e-4);
}

TEST(a_first_mark_draws_a_cnp_at_once_and_later_ones_wait_for_the_interval)
{
    start(CONGESTION_DCQCN);
    assert_true(congestion_owes_cnp(&congestion, true, SECOND));
    assert_false(congestion_owes_cnp(&congestion, true, SECOND + MICROSECOND));
    assert_int_equal(congestion_deadline(&congestion), SECOND + 50 * MICROSECOND);
    assert_true(congestion_owes_cnp(&congestion, false, SECOND + 50 * MICROSECOND));
    assert_false(congestion_owes_cnp(&congestion, false, 2 * SECOND));
    start(CONGESTION_NONE);
    assert_false(congestion_owes_cnp(&congestion, true, SECOND));
}

TEST(hpcc_aims_the_fullest_hop_at_its_utilization)
{
    enum { PIPE = 125000 }; // the bytes of one round trip
    const double step = 80.0 * 8 / BASE;
    struct telemetry report = {2, {{SECOND, 0, 4 * LINE_RATE, 0}, {SECOND, 0, LINE_RATE, PIPE}}};

    start(CONGESTION_HPCC);
    assert_int_equal(congestion.window, PIPE / MTU + 1);
    round_trip(BASE, &report);
    assert_rate(100);
    for (int hop = 0; hop < 2; hop++) {
        report.hops[hop].time += BASE;
        report.hops[hop].bytes_sent += PIPE;
    }
    report.hops[1].queued_bytes *= 3; // the lesser of two reports counts
    round_trip(BASE, &report);
    assert_rate(100 * 0.95 / 2 + step);
    assert_int_equal(congestion.window, 15);

    report.hop_count = 1; // another path
    round_trip(BASE, &report);
    assert_rate(100 * 0.95 / 2 + step);
}

TEST(timely_follows_the_gradient_between_its_thresholds)
{
    start(CONGESTION_TIMELY);
    round_trip(100 * MICROSECOND, NULL);
    round_trip(110 * MICROSECOND, NULL);

    double rate = 100 * (1 - 0.8 * 0.875 * 10 / 20);
    assert_rate(rate);
    round_trip(1000 * MICROSECOND, NULL);
    rate *= 1 - 0.8 * 0.5;
    assert_rate(rate);
    for (int round = 0; round < 6; round++)
        round_trip((uint64_t)(40 + round) * MICROSECOND, NULL);
    assert_rate(rate + 5 * 0.1 + 0.5);
}

TEST(infiniband_moves_down_its_table_with_each_becn_and_up_with_time)
{
    start(CONGESTION_IB);
    for (int becn = 0; becn < 12; becn++)
        congestion_notified(&congestion, SECOND);
    assert_rate(25);
    congestion_expire(&congestion, SECOND + 8 * 20 * MICROSECOND);
    assert_rate(50);
    congestion_expire(&congestion, 2 * SECOND);
    assert_rate(100);
    assert_true(congestion.timer_at == NEVER);
}

TEST(pacing_is_exact_from_a_megabit_to_800_gigabits)
{
    enum { PACKETS = 1000 };
    const uint64_t rates[] = {GIGABIT / 1000, 3 * GIGABIT, 777 * GIGABIT};

    for (size_t i = 0; i < ARRAY_SIZE(rates); i++) {
        struct congestion_params params = congestion_defaults(CONGESTION_IB, 800 * GIGABIT, BASE);
        uint64_t now = SECOND;

        params.min_rate = rates[i];
        params.ib = (struct ib_congestion_params){1e9, 1000 * SECOND, 1, 1};
        start_with(params);
        congestion_notified(&congestion, now);
        for (int packet = 0; packet < PACKETS; packet++) {
            congestion_sent(&congestion, 1, 1024, false, now);
            congestion_expire(&congestion, now = congestion_deadline(&congestion));
        }

        uint64_t exact = SECOND + PACKETS * 8ULL * (1024 + 82) * SECOND / rates[i];
        assert_in_range(now, exact - 1, exact + 1);
    }
}

TEST(with_go_back_n_auto_doubles_to_the_guess_and_then_creeps_to_the_ceiling)
{
    const uint32_t windows[] = {16, 32, 64, 100, 101, 102, 102};

    start_live(100, 102);
    for (size_t i = 0; i < ARRAY_SIZE(windows); i++) {
        assert_int_equal(congestion.window, windows[i]);
        round_trip(BASE, NULL);
    }
}

TEST(with_go_back_n_auto_halves_at_each_loss_and_leaves_one_packet_after_a_silence)
{
    start_live(64, 64);
    round_trip(BASE, NULL);
    round_trip(BASE, NULL);
    congestion_lost(&congestion, &(struct loss){1, 1, 64, 0});
    assert_int_equal(congestion.window, 32);
    for (int round = 0; round < 34; round++)
        round_trip(BASE, NULL);
    assert_int_equal(congestion.window, 64);

    congestion_silent(&congestion, 64);
    congestion_silent(&congestion, 1);
    assert_int_equal(congestion.window, 1);
    for (int round = 0; round < 5; round++)
        round_trip(BASE, NULL);
    assert_int_equal(congestion.window, 32);
    for (int loss = 0; loss < 32; loss++)
        congestion_lost(&congestion, &(struct loss){1, 1, congestion.window, 0});
    assert_int_equal(congestion.window, 4);
}

TEST(with_selective_repeat_auto_yields_to_a_run_a_queue_or_a_mark_but_not_to_chance)
{
    for (int sign = 0; sign < 4; sign++) {
        start_live(64, 64);
        congestion.is_selective = true;
        for (int round = 0; round < 20; round++)
            round_trip(BASE, NULL);
        round_trip(sign == 2 ? MILLISECOND : BASE, NULL);
        if (sign == 3)
            congestion_notified(&congestion, SECOND);
        else
            congestion_lost(&congestion,
                            sign == 1 ? &(struct loss){5, 0, 0, 0} : &(struct loss){1, 1, 0, 0});
        for (int round = 0; !sign && round < 3; round++) // it drains the path, to be sure
            round_trip(BASE, NULL);
        assert_in_range(congestion.window, sign ? 40 : 64, sign ? 56 : 64);
    }
}

TEST(silence_doubles_the_wait_and_a_packet_that_was_sent_again_is_not_timed)
{
    trip = (struct round_trip){0};
    round_trip_sent(&trip, 1, SECOND);
    round_trip_rewound(&trip);
    assert_int_equal(round_trip_acknowledged(&trip, 1, 2 * SECOND), 0);
    round_trip_sent(&trip, 2, SECOND);
    assert_int_equal(round_trip_acknowledged(&trip, 2, SECOND + BASE), BASE);
    assert_int_equal(round_trip_probe_delay(&trip, MILLISECOND, 0), MILLISECOND);
    round_trip_silent(&trip);
    round_trip_silent(&trip);
    assert_int_equal(round_trip_probe_delay(&trip, 0, 0), 3 * BASE * 4);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(dcqcn_halves_and_recovers_in_five_steps_and_then_adds),
        cmocka_unit_test(dcqcn_cuts_less_after_a_calm),
        cmocka_unit_test(dcqcn_hurries_only_when_both_the_timer_and_the_byte_counter_say_so),
        cmocka_unit_test(connectx_spaces_its_cuts_and_keeps_its_target_through_them),
        cmocka_unit_test(a_first_mark_draws_a_cnp_at_once_and_later_ones_wait_for_the_interval),
        cmocka_unit_test(hpcc_aims_the_fullest_hop_at_its_utilization),
        cmocka_unit_test(timely_follows_the_gradient_between_its_thresholds),
        cmocka_unit_test(infiniband_moves_down_its_table_with_each_becn_and_up_with_time),
        cmocka_unit_test(pacing_is_exact_from_a_megabit_to_800_gigabits),
        cmocka_unit_test(with_go_back_n_auto_doubles_to_the_guess_and_then_creeps_to_the_ceiling),
        cmocka_unit_test(
            with_go_back_n_auto_halves_at_each_loss_and_leaves_one_packet_after_a_silence),
        cmocka_unit_test(
            with_selective_repeat_auto_yields_to_a_run_a_queue_or_a_mark_but_not_to_chance),
        cmocka_unit_test(silence_doubles_the_wait_and_a_packet_that_was_sent_again_is_not_timed),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
