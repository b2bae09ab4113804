// The same-host link, with both ends in one process.
#include "support/unit.h"

#include "link/shm_detour.h"
#include "link/shm_inbox.h"
#include "os/clock.h"
#include "os/fd.h"

#include <errno.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

enum { SENDERS = 3, PACKETS = 20000, KEY = 5, QP = 6 };

static struct shm_segment *segment;
static struct shm_inbox inbox;
static struct shm_channel channel;
static int segment_fd, doorbell;
static uint32_t received[SENDERS];

static int begin(UNUSED void **fixture)
{
    segment = shm_segment_create(0, 1, &segment_fd);
    doorbell = eventfd(0, EFD_NONBLOCK);
    memset(&inbox, 0, sizeof inbox);
    memset(received, 0, sizeof received);
    shm_inbox_init(&inbox, segment);
    shm_segment_begin_life(segment);
    return !shm_channel_open(&channel, segment, doorbell, shm_sender_id(1, 1));
}

static int end(UNUSED void **fixture)
{
    if (shm_segment_living_thread(segment))
        shm_segment_end_life(segment);
    shm_segment_unmap(segment, 0);
    fd_close(&segment_fd);
    fd_close(&doorbell);
    return 0;
}

// Every length up to the MTU comes up, in the slot and in the bulk, with and without a route.
static enum send_result send_numbered(uint32_t sender, uint32_t number)
{
    static const uint8_t opcodes[] = {OP_SEND_ONLY, OP_WRITE_ONLY, SERVICE_UD | OP_SEND_ONLY};
    uint8_t data[MAX_PATH_MTU];
    uint32_t length = number % 2 ? number / 2 % (MAX_PATH_MTU + 1) : number / 2 % 128;
    struct route route = {.flow_label = number};
    struct packet packet = {
        .base = {.opcode = opcodes[sender], .dest_qp = sender, .psn = number, .length = length},
        .extension.rkey = ~number,
        .route = &route};
    struct span_list payload = {1, {{data, length, NULL}}};

    fill_pattern(data, length, number);
    return channel.channel.ops->send(&channel.channel, &packet, &payload);
}

static void check_numbered(UNUSED struct packet_sink *sink, const struct packet *packet)
{
    uint32_t number = received[packet->base.dest_qp]++;
    uint8_t data[MAX_PATH_MTU];

    assert_int_equal(packet->base.psn, number);
    fill_pattern(data, packet->base.length, number);
    assert_int_equal(memcmp(packet->payload, data, packet->base.length), 0);
    if (packet->base.opcode != OP_SEND_ONLY)
        assert_int_equal(packet->extension.rkey, ~number);
    if (packet_traits(packet) & HAS_DETH)
        assert_int_equal(packet->route->flow_label, number);
}

static struct packet_sink checker = {check_numbered};

static unsigned poll_inbox(void)
{
    return inbox.link.ops->poll(&inbox.link, &checker);
}

static void *send_all(void *sender)
{
    for (uint32_t number = 0; number < PACKETS; number++)
        while (send_numbered((uint32_t)(uintptr_t)sender, number) == SEND_FULL)
            sched_yield();
    return NULL;
}

TEST(threads_share_a_ring_and_each_keeps_its_order)
{
    pthread_t threads[SENDERS];

    for (uintptr_t i = 0; i < SENDERS; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, send_all, (void *)i), 0);
    for (unsigned total = 0; total < SENDERS * PACKETS;) {
        unsigned count = poll_inbox();

        total += count;
        if (!count)
            sched_yield();
    }
    for (int i = 0; i < SENDERS; i++) {
        pthread_join(threads[i], NULL);
        assert_int_equal(received[i], PACKETS);
    }
}

TEST(a_full_ring_still_takes_an_ack)
{
    struct packet request = {.base.opcode = OP_SEND_ONLY}, ack = {.base.opcode = OP_ACKNOWLEDGE};
    struct span_list none = {0};
    unsigned sent = 0;

    while (channel.channel.ops->send(&channel.channel, &request, &none) == SEND_TAKEN)
        assert_in_range(++sent, 1, SHM_SLOTS - 1);
    assert_int_equal(channel.channel.ops->send(&channel.channel, &ack, &none), SEND_TAKEN);
    assert_false(shm_channel_has_passed(&channel, shm_channel_mark(&channel)));
}

TEST(the_doorbell_rings_once_and_only_when_armed)
{
    eventfd_t rings;

    send_numbered(0, 0);
    channel.channel.ops->flush(&channel.channel);
    assert_int_equal(eventfd_read(doorbell, &rings), -1);
    assert_true(inbox.link.ops->arm(&inbox.link, true));
    assert_int_equal(poll_inbox(), 1);
    assert_false(inbox.link.ops->arm(&inbox.link, true));
    for (uint32_t number = 1; number < 3; number++) {
        send_numbered(0, number);
        channel.channel.ops->flush(&channel.channel);
    }
    assert_int_equal(eventfd_read(doorbell, &rings), 0);
    assert_int_equal(rings, 1);
}

static void flush_meanwhile(UNUSED int number)
{
    channel.doorbell = doorbell;
    channel.channel.ops->flush(&channel.channel);
}

// The first ring goes to a broken pipe, so the handler runs where that sender could be stopped.
TEST(a_sender_that_has_yet_to_ring_keeps_no_other_from_it)
{
    eventfd_t rings;
    int ends[2];

    assert_int_equal(pipe(ends), 0);
    close(ends[0]);
    channel.doorbell = ends[1];
    assert_false(inbox.link.ops->arm(&inbox.link, true));
    send_numbered(0, 0);
    signal(SIGPIPE, flush_meanwhile); // NOLINT(bugprone-signal-handler,cert-sig30-c)
    channel.channel.ops->flush(&channel.channel);
    signal(SIGPIPE, SIG_DFL);
    close(ends[1]);
    assert_int_equal(eventfd_read(doorbell, &rings), 0);
}

static void *revoke_while_cancelled(UNUSED void *nothing)
{
    pthread_cancel(pthread_self());
    shm_copy_revoke(segment, KEY, 0);
    return NULL;
}

// Its caller may hold a QP's lock.
TEST(waiting_for_a_copy_is_no_cancellation_point)
{
    struct shm_copy_slot *slot = shm_copy_announce(&channel, KEY, QP, 0, 1, false);
    pthread_t thread;
    void *result;

    assert_int_equal(pthread_create(&thread, NULL, revoke_while_cancelled, NULL), 0);
    while (__atomic_load_n(&slot->remote.iov_len, __ATOMIC_SEQ_CST))
        sched_yield();
    for (uint64_t until = clock_now() + 20 * MILLISECOND; clock_now() < until;)
        sched_yield(); // a copier that slept would not be waited for
    shm_copy_withdraw(slot);
    pthread_join(thread, &result);
    assert_null(result);
}

// As when a signal handler that blocks has interrupted it.
TEST(a_copier_that_sleeps_elsewhere_is_not_waited_for)
{
    struct shm_copy_slot *slot = shm_copy_announce(&channel, KEY, QP, 0, 1, false);
    struct timespec deadline = {.tv_sec = time(NULL) + 10};
    pthread_t thread;

    assert_int_equal(pthread_create(&thread, NULL, revoke_while_cancelled, NULL), 0);

    int error = pthread_timedjoin_np(thread, NULL, &deadline);
    shm_copy_withdraw(slot);
    if (error)
        pthread_join(thread, NULL);
    assert_int_equal(error, 0);
    assert_int_equal(slot->remote.iov_len, 0);
}

TEST(a_ring_whose_sender_died_in_mid_packet_serves_the_next)
{
    struct shm_ring *ring = channel.ring;

    send_numbered(0, 0);
    channel.reserved++; // a slot that will never be filled
    send_numbered(0, 7);
    shm_inbox_reclaim(&inbox, 0, &checker);
    assert_int_equal(received[0], 1);
    assert_true(shm_channel_open(&channel, segment, doorbell, shm_sender_id(2, 2)));
    assert_ptr_equal(channel.ring, ring);
    assert_int_equal(poll_inbox(), 0);
    send_numbered(0, 1);
    assert_int_equal(poll_inbox(), 1);
}

TEST(a_copy_that_was_announced_does_not_outlive_its_target)
{
    uint8_t source[200], target[sizeof source] = {0}, zeros[sizeof source] = {0};
    struct span_list local = {1, {{source, sizeof source, NULL}}};
    struct shm_copy_slot *slot =
        shm_copy_announce(&channel, KEY, QP, (uintptr_t)target, sizeof target, false);

    fill_pattern(source, sizeof source, 1);
    assert_true(shm_copy_is_allowed(&channel, segment));
    shm_copy_revoke(segment, KEY + 1, 0);
    shm_segment_revoke_all(segment_fd); // of no effect while the owner lives
    assert_in_range(shm_copy_run(&channel, slot, SHM_WRITE, &local, NULL),
                    sizeof source - CACHE_LINE, sizeof source);
    assert_memory_equal(target, source, sizeof source - CACHE_LINE);

    memset(target, 0, sizeof target);
    shm_segment_end_life(segment);
    assert_int_equal(shm_copy_run(&channel, slot, SHM_WRITE, &local, NULL), -ESRCH);
    shm_segment_revoke_all(segment_fd);
    shm_segment_begin_life(segment); // as if its thread id had come to name another
    assert_int_equal(shm_copy_run(&channel, slot, SHM_WRITE, &local, NULL), 0);
    assert_memory_equal(target, zeros, sizeof target);
}

TEST(a_detour_suits_a_destination_that_is_just_ahead_of_its_source)
{
    struct span local = {(uint8_t *)0x10ff0, SHM_DETOUR_MIN, NULL};

    for (int lead = -40; lead <= 40; lead++) {
        assert_int_equal(shm_detour_suits(&local, 0x5ff0 + lead, true), lead > 0 && lead < 32);
        assert_int_equal(shm_detour_suits(&local, 0x5ff0 - lead, false), lead > 0 && lead < 32);
    }
    local.kind = &(struct memory_kind){0}; // memcpy may not touch it
    assert_false(shm_detour_suits(&local, 0x6000, true));
}

TEST(a_detour_delivers_the_bytes_that_the_kernel_copied_and_no_others)
{
    static uint8_t source[SHM_DETOUR_MAX], target[sizeof source], zeros[sizeof source];

    for (unsigned round = 0; round < 20; round++) {
        bool writes = round % 2;
        uint32_t allowed = sizeof source - round / 2 * 14001;
        struct span local = {writes ? source : target, sizeof source, NULL};
        struct shm_copy_slot *slot = shm_copy_announce(
            &channel, KEY, QP, (uintptr_t)(writes ? target : source), allowed, false);

        fill_pattern(source, sizeof source, round);
        memset(target, 0, sizeof target);

        ssize_t copied = shm_detour_run(&channel, slot, writes, &local, NULL);
        assert_in_range(copied, allowed - CACHE_LINE, allowed);
        assert_memory_equal(target, source, copied);
        assert_memory_equal(target + copied, zeros, sizeof target - copied);
        shm_copy_withdraw(slot);
    }
}

#define CASE(name) cmocka_unit_test_setup_teardown(name, begin, end)

int main(void)
{
    const struct CMUnitTest tests[] = {
        CASE(threads_share_a_ring_and_each_keeps_its_order),
        CASE(a_full_ring_still_takes_an_ack),
        CASE(the_doorbell_rings_once_and_only_when_armed),
        CASE(a_sender_that_has_yet_to_ring_keeps_no_other_from_it),
        CASE(waiting_for_a_copy_is_no_cancellation_point),
        CASE(a_copier_that_sleeps_elsewhere_is_not_waited_for),
        CASE(a_ring_whose_sender_died_in_mid_packet_serves_the_next),
        CASE(a_copy_that_was_announced_does_not_outlive_its_target),
        CASE(a_detour_suits_a_destination_that_is_just_ahead_of_its_source),
        CASE(a_detour_delivers_the_bytes_that_the_kernel_copied_and_no_others),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
