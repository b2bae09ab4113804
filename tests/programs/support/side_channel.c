#include "support/side_channel.h"
#include "support/wait.h"

#include "support/check.h"
#include "support/clock.h"

#include <netdb.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <unistd.h>

static void set_option(int fd, int level, int name, int value)
{
    CHECK_ERRNO(setsockopt(fd, level, name, &value, sizeof value) == 0);
}

static int accept_client(uint16_t port)
{
    struct sockaddr_in6 any6 = {.sin6_family = AF_INET6, .sin6_port = htons(port)};
    struct sockaddr_in any4 = {.sin_family = AF_INET, .sin_port = htons(port)};
    int listener = socket(AF_INET6, SOCK_STREAM | SOCK_CLOEXEC, 0);
    bool has_ipv6 = listener >= 0;

    if (has_ipv6)
        set_option(listener, IPPROTO_IPV6, IPV6_V6ONLY, 0);
    else
        listener = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    CHECK_ERRNO(listener >= 0);
    set_option(listener, SOL_SOCKET, SO_REUSEADDR, 1);
    if (has_ipv6)
        CHECK_ERRNO(bind(listener, (struct sockaddr *)&any6, sizeof any6) == 0);
    else
        CHECK_ERRNO(bind(listener, (struct sockaddr *)&any4, sizeof any4) == 0);
    CHECK_ERRNO(listen(listener, 1) == 0);

    int channel = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
    CHECK_ERRNO(channel >= 0);
    close(listener);
    return channel;
}

static int connect_to_any(const struct addrinfo *addresses)
{
    for (const struct addrinfo *address = addresses; address; address = address->ai_next) {
        int channel = socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);

        if (channel < 0)
            continue;
        if (connect(channel, address->ai_addr, address->ai_addrlen) == 0)
            return channel;
        close(channel);
    }
    return -1;
}

static int connect_to_server(const char *server, uint16_t port, unsigned timeout_s)
{
    uint64_t deadline = now_us() + timeout_s * 1000000ULL;
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM}, *addresses;
    char service[8];
    int channel;

    snprintf(service, sizeof service, "%u", port);
    int error = getaddrinfo(server, service, &hints, &addresses);
    if (error)
        FAIL("%s: %s", server, gai_strerror(error));
    while ((channel = connect_to_any(addresses)) < 0) {
        if (now_us() > deadline)
            FAIL("cannot connect to %s, port %u: %s", server, port, strerror(errno));
        usleep(20000);
    }
    freeaddrinfo(addresses);
    return channel;
}

int side_channel_open(const char *server, uint16_t port, unsigned timeout_s)
{
    int channel = server ? connect_to_server(server, port, timeout_s) : accept_client(port);
    struct timeval timeout = {.tv_sec = timeout_s};

    set_option(channel, IPPROTO_TCP, TCP_NODELAY, 1);
    CHECK_ERRNO(setsockopt(channel, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout) == 0);
    return channel;
}

void side_channel_send(int channel, const void *data, size_t length)
{
    if (send(channel, data, length, MSG_NOSIGNAL) != (ssize_t)length)
        FAIL("the peer has gone");
}

void side_channel_receive(int channel, void *data, size_t length)
{
    for (size_t done = 0; done < length;) {
        ssize_t count = recv(channel, (char *)data + done, length - done, 0);

        if (count > 0)
            done += (size_t)count;
        else if (count < 0 && errno == EAGAIN)
            FAIL("the peer does not answer");
        else if (count == 0 || errno != EINTR)
            FAIL("the peer has gone");
    }
}

void side_channel_swap(int channel, const void *mine, void *theirs, size_t length)
{
    side_channel_send(channel, mine, length);
    side_channel_receive(channel, theirs, length);
}

void side_channel_barrier(int channel)
{
    char token = 0;

    side_channel_swap(channel, &token, &token, sizeof token);
}

bool side_channel_wait(int channel, int timeout_ms)
{
    return is_readable(channel, timeout_ms);
}
