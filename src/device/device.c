#include "device/device.h"

#include "device/endpoint.h"
#include "device/fabric_port.h"
#include "device/faults.h"
#include "device/membership.h"
#include "device/memory_kinds.h"
#include "device/shared_regions.h"
#include "device/xrc.h"
#include "link/capture.h"
#include "link/shm_copy.h"
#include "os/cancel_guard.h"
#include "os/clock.h"
#include "os/fd.h"
#include "os/fork_gate.h"
#include "os/guarded_copy.h"
#include "os/log.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/prctl.h>
#include <sys/random.h>
#include <unistd.h>

static pthread_mutex_t lifetime_lock = PTHREAD_MUTEX_INITIALIZER;
static struct device *_Atomic running;

static uint64_t secret_seed(void)
{
    uint64_t seed;

    if (getrandom(&seed, sizeof seed, GRND_NONBLOCK) == sizeof seed)
        return seed;
    return clock_now() ^ (uint64_t)getpid() << 40 ^ (uintptr_t)&seed;
}

static int open_segment(struct device *device)
{
    struct member *self = &device->membership.self;

    self->instance = secret_seed();
    self->doorbell_fd = fd_move_aside(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
    if (self->doorbell_fd >= 0)
        device->segment = shm_segment_create(PUBLISHED_SIZE, self->instance, &self->segment_fd);
    if (!device->segment) {
        int error = errno;

        log_warn("cannot make the device's shared memory, a sparse file of %llu MiB: %s; see "
                 "ulimit -f, -v and -n",
                 (sizeof(struct shm_segment) + PUBLISHED_SIZE) / MIB, strerror(error));
        return error ? error : ENOMEM;
    }
    device->published = published_in(device->segment);
    device->published->speaks_selective = settings_get()->recovery != RECOVER_GO_BACK_N;
    device->published->gives_no_help = settings_get()->no_copy_help;
    device->published->link = (uint8_t)settings_get()->link;
    strncpy(device->published->program, program_invocation_short_name,
            sizeof device->published->program - 1);
    key_table_init(&device->keys, published_keys(device->published), HCA_MAX_KEYS, secret_seed());
    memory_kinds_install(&device->keys);
    shm_inbox_init(&device->inbox, device->segment);
    device_add_link(device, &device->inbox.link);
    return 0;
}

static void close_descriptors(struct device *device)
{
    fd_close(&device->port_events.watcher.fd);
    fd_close(&device->membership.watcher.fd);
    fd_close(&device->membership.self.segment_fd);
    fd_close(&device->membership.self.doorbell_fd);
    guarded_copy_stop();
}

// Undoes as much of start() as was done.
static void stop(struct device *device)
{
    xrc_finish(device);
    progress_stop(device);
    faults_stop();
    xrc_stop(device);
    wire_ports_stop(device);
    fabric_port_stop(device, false);
    stream_set_stop(device);
    multicast_stop(&device->multicast);
    peer_table_free(&device->peers);
    endpoint_table_free(&device->endpoints);
    key_table_free(&device->keys);
    if (device->segment)
        shm_segment_unmap(device->segment, PUBLISHED_SIZE);
    // First the claim, so that a peer that hears the news finds nobody under the prefix.
    if (device->membership.self.prefix)
        control_release_prefix(device->membership.self.prefix);
    close_descriptors(device);
    free(device);
}

static int start(struct device *device)
{
    const struct settings *settings = settings_get();

    device->sink.deliver = endpoint_deliver;
    device->membership =
        (struct membership){.watcher.fd = -1, .self = {.segment_fd = -1, .doorbell_fd = -1}};
    device->port_events.watcher.fd = -1;
    // Yama lets only ancestors copy to and from a process, unless it names others.
    if (settings->path == PATH_AUTO && !settings->no_ptracer)
        prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY, 0, 0, 0);

    int error = open_segment(device);
    if (!error)
        error = endpoint_table_init(&device->endpoints);
    if (!error)
        error = xrc_start(device);
    if (!error)
        error = control_claim_prefix(&device->membership.self.prefix);
    if (!error)
        error = progress_start(device);
    if (!error)
        error = membership_join(device);
    if (!error)
        error = settings->board                ? fabric_port_start(device)
                : settings->link == LINK_IWARP ? stream_set_start(device)
                                               : wire_ports_start(device);
    if (!error)
        port_events_start(device);
    if (!error)
        faults_start(device);
    return error;
}

// The child has none of the threads or mappings. Its copy of the heap is left as it is, since
// another thread may have been changing it.
static void forget_in_child(void)
{
    struct device *device = running;

    lifetime_lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    running = NULL;
    faults_forget();
    progress_forget();
    shared_regions_forget();
    if (device) {
        peer_table_close_descriptors(&device->peers);
        wire_ports_stop(device);
        fabric_port_stop(device, true);
        stream_set_stop(device);
        multicast_stop(&device->multicast);
        close_descriptors(device);
    }
}

static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, forget_in_child);
}

// Or the peer of a program that has finished would see a retry error.
__attribute__((destructor)) static void flush_at_exit(void)
{
    if (running && pthread_mutex_trylock(&lifetime_lock) == 0) {
        tap_hurry();
        if (running) {
            progress_flush(running);
            stream_set_linger(running);
        }
        capture_flush();
        pthread_mutex_unlock(&lifetime_lock);
    }
}

static int start_running(void)
{
    NO_FORK;
    struct device *device = aligned_alloc(_Alignof(struct device), sizeof *device);

    if (!device)
        return ENOMEM;
    memset(device, 0, sizeof *device);

    int error = start(device);
    if (error)
        stop(device);
    else
        running = device;
    return error;
}

int device_acquire(struct device **device)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    NO_CANCEL;

    pthread_once(&once, watch_forks);
    pthread_mutex_lock(&lifetime_lock);
    int error = running ? 0 : start_running();
    if (!error) {
        *device = running;
        (*device)->users++;
    }
    pthread_mutex_unlock(&lifetime_lock);
    return error;
}

void device_release(struct device *device)
{
    NO_CANCEL;

    pthread_mutex_lock(&lifetime_lock);
    if (--device->users == 0) {
        NO_FORK;

        running = NULL;
        stop(device);
    }
    pthread_mutex_unlock(&lifetime_lock);
}

void device_add_link(struct device *device, struct link *link)
{
    lock_acquire(&device->progress.lock);
    device->links[device->link_count] = link;
    device->link_count++;
    lock_release(&device->progress.lock);
    progress_wake(device);
}

uint32_t device_new_domain(struct device *device)
{
    uint32_t domain;

    do
        domain = ++device->last_domain;
    while (domain == 0);
    return domain;
}

int device_revoke_key(struct device *device, uint32_t key, struct refusal *why)
{
    int error = key_table_revoke(&device->keys, key, why);

    if (error)
        return error;
    // Within this process, keys are checked and used only under an endpoint's lock.
    endpoint_table_wait_for_holders(&device->endpoints);
    shm_copy_revoke(device->segment, key, 0);
    return 0;
}

int device_remove_key(struct device *device, uint32_t key, struct refusal *why)
{
    int error = device_revoke_key(device, key, why);

    if (!error)
        key_table_remove(&device->keys, key);
    return error;
}
