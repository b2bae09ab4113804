// Scenes of the event channel, and of the styles that hide it.
#include "cm_transcript/transcript.h"
#include "support/wait.h"

#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/epoll.h>
#include <sys/stat.h>
#include <unistd.h>

enum { SIGNALS = 20, SIGNAL_PAUSE_US = 2000 };

static struct rdma_cm_id *cause_event(struct rdma_event_channel *channel)
{
    union socket_address here = socket_address(own_host, 1);
    struct rdma_cm_id *id = new_id(channel, RDMA_PS_TCP);

    CHECK_ERRNO(rdma_resolve_addr(id, NULL, &here.any, CM_TIMEOUT_MS) == 0);
    return id;
}

static void close_with_a_listener(void)
{
    struct rdma_event_channel *channel = new_channel();
    union socket_address address = socket_address(own_host, 0);
    static struct rdma_cm_id *orphan; // librdmacm cannot free it once the channel has gone
    struct rdma_cm_id *id = new_id(server, RDMA_PS_TCP);

    orphan = new_listener(channel, RDMA_PS_TCP, address, 0);
    address = address_of(orphan);
    SHOW(rdma_bind_addr(id, &address.any));
    puts("-- its descriptor is replaced");
    CHECK_ERRNO(dup2(STDOUT_FILENO, channel->fd) >= 0);
    CHECK_ERRNO(write(channel->fd, "it is output now\n", 17) == 17);
    SHOW(rdma_bind_addr(id, &address.any));
    destroy_id(id);
    rdma_destroy_event_channel(channel);
}

void scene_channel(void)
{
    struct epoll_event edge = {.events = EPOLLIN | EPOLLET};
    struct rdma_cm_event *event;
    struct stat status;
    int epoll = epoll_create1(EPOLL_CLOEXEC);

    CHECK_ERRNO(fstat(client->fd, &status) == 0);
    printf("character device: %d, close on exec: %d\n", S_ISCHR(status.st_mode),
           fcntl(client->fd, F_GETFD));
    SHOW(write(client->fd, "short", 5) < 0);
    CHECK_ERRNO(fcntl(client->fd, F_SETFL, O_NONBLOCK) == 0);
    SHOW(rdma_get_cm_event(client, &event));

    CHECK_ERRNO(epoll_ctl(epoll, EPOLL_CTL_ADD, client->fd, &edge) == 0);
    struct rdma_cm_id *first = cause_event(client);
    printf("edges: %d\n", epoll_wait(epoll, &edge, 1, CM_TIMEOUT_MS));
    struct rdma_cm_id *second = cause_event(client);
    printf("edges: %d\n", epoll_wait(epoll, &edge, 1, CM_TIMEOUT_MS));
    close(epoll);
    CHECK(show_event(client) == first);
    printf("readable: %d\n", event_waits(client, 0));
    destroy_id(second);
    printf("readable: %d\n", event_waits(client, 0));
    destroy_id(first);
    close_with_a_listener();
}

static _Atomic bool waiter_returned;

static void *wait_for_event(void *unused __attribute__((unused)))
{
    struct rdma_cm_event *event = NULL;

    SHOW(rdma_get_cm_event(client, &event));
    if (event)
        rdma_ack_cm_event(event);
    waiter_returned = true;
    return NULL;
}

static void ignore(int number __attribute__((unused)))
{
}

static pthread_t start_waiter(int signal_flags)
{
    pthread_t waiter;

    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = ignore, .sa_flags = signal_flags}, NULL);
    waiter_returned = false;
    CHECK_OK(pthread_create(&waiter, NULL, wait_for_event, NULL));
    return waiter;
}

void scene_signals(void)
{
    pthread_t waiter = start_waiter(0);

    while (!waiter_returned && usleep(SIGNAL_PAUSE_US) == 0)
        pthread_kill(waiter, SIGUSR1);
    pthread_join(waiter, NULL);

    waiter = start_waiter(SA_RESTART);
    for (int i = 0; i < SIGNALS && usleep(SIGNAL_PAUSE_US) == 0; i++)
        pthread_kill(waiter, SIGUSR1);

    struct rdma_cm_id *id = cause_event(client);
    pthread_join(waiter, NULL);
    destroy_id(id);

    void *result;
    waiter = start_waiter(0);
    usleep(SIGNAL_PAUSE_US);
    pthread_cancel(waiter);
    pthread_join(waiter, &result);
    printf("cancelled: %d\n", result == PTHREAD_CANCELED);
    cause_event(client);
    destroy_id(show_event(client));
}

void scene_migrate(void)
{
    struct rdma_cm_id *id = cause_event(server);

    CHECK(event_waits(server, CM_TIMEOUT_MS));
    SHOW(rdma_migrate_id(id, client));
    show_silence(server);
    show_event(client);
    SHOW(rdma_migrate_id(id, NULL));
    SHOW(rdma_resolve_route(id, CM_TIMEOUT_MS));
    printf("it holds %s\n", rdma_event_str(id->event->event));
    SHOW(rdma_migrate_id(id, NULL));
    SHOW(rdma_migrate_id(id, server));
    destroy_id(id);
}

void scene_fork(void)
{
    struct rdma_cm_id *listener = listen_here(RDMA_PS_TCP, 0), *id;
    pid_t child = fork();

    if (child == 0) {
        union socket_address taken = address_of(listener);

        SHOW(rdma_create_id(server, &id, NULL, RDMA_PS_TCP));
        rdma_destroy_event_channel(server);
        id = new_id(new_channel(), RDMA_PS_TCP);
        SHOW(rdma_bind_addr(id, &taken.any));
        _exit(0);
    }
    await_success(child);
    SHOW(rdma_connect(new_caller(listener), saying("still there")));
    destroy_id(show_event(server));
    destroy_id(show_event(client));
    destroy_id(listener);
}

static struct rdma_cm_id *new_endpoint(const char *port, int flags)
{
    struct rdma_addrinfo hints = {.ai_flags = flags, .ai_port_space = RDMA_PS_TCP}, *found;
    struct ibv_qp_init_attr attributes = {.cap = {1, 1, 1, 1, 0}};
    struct rdma_cm_id *id;

    CHECK(rdma_getaddrinfo(own_host, port, &hints, &found) == 0);
    SHOW(rdma_create_ep(&id, found, NULL, &attributes));
    rdma_freeaddrinfo(found);
    return id;
}

static void *accept_one(void *listener)
{
    struct rdma_cm_id *id;

    CHECK_ERRNO(rdma_get_request(listener, &id) == 0);
    CHECK_ERRNO(rdma_accept(id, saying("come in")) == 0);
    return id;
}

void scene_endpoints(void)
{
    struct rdma_cm_id *caller = new_endpoint("18601", 0), *listener;
    pthread_t acceptor;
    void *callee;

    SHOW(rdma_connect(caller, NULL));
    rdma_destroy_ep(caller);

    listener = new_endpoint("18601", RAI_PASSIVE);
    SHOW(rdma_listen(listener, 0));
    CHECK_OK(pthread_create(&acceptor, NULL, accept_one, listener));
    caller = new_endpoint("18601", 0);
    SHOW(rdma_connect(caller, NULL));
    printf("it holds %s \"%s\"\n", rdma_event_str(caller->event->event),
           (const char *)caller->event->param.conn.private_data);
    pthread_join(acceptor, &callee);
    show_transfer(caller, callee);
    rdma_destroy_ep(callee);
    SHOW(rdma_disconnect(caller));
    printf("it holds %s\n", rdma_event_str(caller->event->event));
    rdma_destroy_ep(caller);
    rdma_destroy_ep(listener);
}
