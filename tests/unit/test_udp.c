// The UDP link, on the loopback interface of a network namespace of the test's own.
#include "support/refused_call.h"
#include "support/unit.h"

#include "link/udp_group.h"
#include "link/udp_multicast.h"
#include "link/udp_receiver.h"
#include "link/udp_sender.h"
#include "link/udp_socket.h"

#include <errno.h>
#include <net/if.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { LOOPBACK = 1, PATIENCE_MS = 5000, TRAFFIC_CLASS = 0x68 };

static struct udp_counters counters;
static struct udp_group group;
static struct udp_senders *senders;
static bool held[256];

static bool is_held(uint8_t prefix)
{
    return held[prefix];
}

static struct route route_to(const char *source, const char *destination)
{
    struct route route = {.kind = ROUTE_IPV4, .traffic_class = TRAFFIC_CLASS};

    route.source = gid_from_ipv4(source);
    route.destination = gid_from_ipv4(destination);
    return route;
}

#define IPV4_ROUTE route_to("\x7f\0\0\x01", "\x7f\0\0\x02")
#define IPV6_ROUTE                                                                                 \
    ((struct route){.kind = ROUTE_IPV6,                                                            \
                    .source.raw[15] = 1,                                                           \
                    .destination.raw[15] = 1,                                                      \
                    .traffic_class = TRAFFIC_CLASS})

// Each packet's payload follows from its PSN.
static void send_packets(struct route route, uint32_t qp, uint32_t count, uint32_t length)
{
    struct channel *channel = udp_path_channel(senders, route.kind, 0, 0);
    uint8_t payload[MAX_PATH_MTU];
    struct span_list spans = {1, {{payload, length, NULL}}};
    struct packet packet = {.base = {.opcode = OP_SEND_ONLY, .dest_qp = qp, .length = length},
                            .route = &route};

    for (; packet.base.psn < count; packet.base.psn++) {
        fill_pattern(payload, length, packet.base.psn);
        channel->ops->send(channel, &packet, &spans);
    }
    channel->ops->flush(channel);
}

struct checker {
    struct packet_sink sink;
    struct route route;
    uint32_t qp, count;
};

static void check_packet(struct packet_sink *sink, const struct packet *packet)
{
    struct checker *checker = container_of(sink, struct checker, sink);
    uint8_t payload[MAX_PATH_MTU];

    assert_int_equal(packet->base.dest_qp, checker->qp);
    assert_int_equal(packet->base.psn, checker->count++);
    fill_pattern(payload, packet->base.length, packet->base.psn);
    assert_memory_equal(packet->payload, payload, packet->base.length);
    assert_int_equal(packet->route->kind, checker->route.kind);
    assert_true(gid_equal(&packet->route->source, &checker->route.source));
    assert_true(gid_equal(&packet->route->destination, &checker->route.destination));
    assert_int_equal(packet->route->traffic_class, TRAFFIC_CLASS);
    assert_true(packet->route->hop_limit > 0);
}

static void expect_packets(struct link *link, struct route route, uint32_t qp, uint32_t count)
{
    struct checker checker = {{check_packet}, route, qp, 0};

    while (checker.count < count) {
        assert_int_equal(poll(&(struct pollfd){link->fd, POLLIN, 0}, 1, PATIENCE_MS), 1);
        link->ops->poll(link, &checker.sink);
    }
    assert_int_equal(link->ops->poll(link, &checker.sink), 0);
}

// As a process would, it keeps a descriptor of its own.
static struct link *join(uint8_t prefix)
{
    int fd;

    held[prefix] = true;
    assert_int_equal(udp_group_assign(&group, prefix, is_held, &fd), 0);
    struct link *link = udp_receiver_create(dup(fd), &counters);
    assert_true(udp_receiver_widen(link, 200000) > 0);
    return link;
}

static void leave(struct link *link, uint8_t prefix)
{
    held[prefix] = false;
    close(link->fd);
    udp_receiver_destroy(link);
}

static void expect_steered(struct link *link, uint8_t prefix)
{
    uint32_t qp = (uint32_t)prefix << 16 | 9;

    send_packets(IPV4_ROUTE, qp, 3, 100);
    expect_packets(link, IPV4_ROUTE, qp, 3);
}

TEST(packets_arrive_intact_and_in_batches)
{
    const struct route routes[] = {IPV4_ROUTE, IPV6_ROUTE};
    const uint32_t lengths[] = {0, 1, 61, 1024, MAX_PATH_MTU};
    struct link *link = join(7);

    for (size_t i = 0; i < ARRAY_SIZE(routes); i++)
        for (size_t k = 0; k < ARRAY_SIZE(lengths); k++) {
            send_packets(routes[i], 0x070011, 30, lengths[k]);
            expect_packets(link, routes[i], 0x070011, 30);
        }
    assert_int_equal(counters.values[UDP_SENT], 300);
    assert_int_equal(counters.values[UDP_RECEIVED], 300);
    assert_int_equal(counters.values[UDP_SEND_CALLS], 12);
    leave(link, 7);
}

static void *send_without_sendmsg(void *unused UNUSED)
{
    if (refuse_system_call(SYS_sendmsg, EIO))
        send_packets(IPV4_ROUTE, 0x070011, 20, 4096);
    return NULL;
}

TEST(a_batch_that_the_device_refuses_goes_singly)
{
    struct link *link = join(7);
    pthread_t thread;

    assert_int_equal(pthread_create(&thread, NULL, send_without_sendmsg, NULL), 0);
    pthread_join(thread, NULL);
    expect_packets(link, IPV4_ROUTE, 0x070011, 20);
    leave(link, 7);
}

TEST(every_prefix_has_its_own_socket)
{
    struct link *links[255] = {udp_receiver_create(group.sockets[0], &counters)};

    for (unsigned prefix = 254; prefix > 0; prefix--)
        links[prefix] = join((uint8_t)prefix);
    for (unsigned prefix = 0; prefix < 255; prefix++)
        expect_steered(links[prefix], (uint8_t)prefix);
    for (unsigned prefix = 1; prefix < 255; prefix++)
        leave(links[prefix], (uint8_t)prefix);
    udp_receiver_destroy(links[0]);
}

TEST(steering_outlives_the_agent_and_other_members)
{
    struct link *early = join(30), *middle = join(20), *late = join(10);
    int anchor[2] = {dup(group.anchor[0]), dup(group.anchor[1])};

    udp_group_close(&group);
    leave(early, 30);
    send_packets(IPV4_ROUTE, 30 << 16, 1, 8);
    expect_steered(middle, 20);
    expect_steered(late, 10);

    assert_int_equal(udp_group_create(&group, LOOPBACK), EADDRINUSE);
    assert_int_equal(udp_group_adopt(&group, LOOPBACK, anchor), 0);
    struct link *reused = join(40), *added = join(50);
    assert_int_equal(group.count, 5);
    expect_steered(reused, 40);
    expect_steered(added, 50);
    expect_steered(middle, 20);
    expect_steered(late, 10);

    leave(reused, 40);
    leave(added, 50);
    leave(middle, 20);
    leave(late, 10);
    close(anchor[0]);
    close(anchor[1]);
}

TEST(each_member_of_a_multicast_group_gets_one_copy)
{
    struct route route = route_to("\x7f\0\0\x01", "\xef\x01\x02\x03");
    struct link *unicast = join(7);
    struct link *first = udp_multicast_join(LOOPBACK, &route.destination, &counters);
    struct link *second = udp_multicast_join(LOOPBACK, &route.destination, &counters);

    assert_non_null(first);
    assert_non_null(second);
    send_packets(route, MULTICAST_QP, 5, 64);
    expect_packets(first, route, MULTICAST_QP, 5);
    expect_packets(second, route, MULTICAST_QP, 5);
    udp_multicast_leave(first);
    udp_multicast_leave(second);
    expect_steered(unicast, 7);
    leave(unicast, 7);
}

static int set_up(void **fixture UNUSED)
{
    memset(&counters, 0, sizeof counters);
    senders = udp_senders_create(LOOPBACK, &counters);
    return udp_group_create(&group, LOOPBACK);
}

static int tear_down(void **fixture UNUSED)
{
    udp_senders_destroy(senders);
    udp_group_close(&group);
    return 0;
}

static bool enter_private_network(void)
{
    struct ifreq request = {.ifr_name = "lo", .ifr_flags = IFF_UP};

    if (unshare(CLONE_NEWNET) && unshare(CLONE_NEWUSER | CLONE_NEWNET))
        return false;
    int fd = socket(AF_INET, SOCK_DGRAM, 0);
    bool up = ioctl(fd, SIOCSIFFLAGS, &request) == 0;
    close(fd);
    return up;
}

int main(void)
{
#define UDP_TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)
    const struct CMUnitTest tests[] = {
        UDP_TEST(packets_arrive_intact_and_in_batches),
        UDP_TEST(a_batch_that_the_device_refuses_goes_singly),
        UDP_TEST(every_prefix_has_its_own_socket),
        UDP_TEST(steering_outlives_the_agent_and_other_members),
        UDP_TEST(each_member_of_a_multicast_group_gets_one_copy),
    };

    if (!enter_private_network()) {
        perror("cannot make a network namespace");
        return 1;
    }
    return cmocka_run_group_tests(tests, NULL, NULL);
}
