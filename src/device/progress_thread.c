// The thread that does the device's work when the program does not, and when it may sleep.
#include "device/progress.h"

#include "device/device.h"
#include "device/endpoint.h"
#include "device/faults.h"
#include "os/doorbell.h"
#include "os/fork_gate.h"
#include "os/log.h"
#include "os/thread.h"

#include <poll.h>
#include <sched.h>
#include <sys/prctl.h>

// A program can stop polling at any moment, and this is how long that can go unnoticed.
#define NAP MILLISECOND
// With no program at work, the next packet is worth waiting for awake.
#define LINGER (30 * MICROSECOND)
// So is a stream's next batch, for longer: its sender would pay for the wake-up, and wait for ACKs.
#define STREAM_LINGER (250 * MICROSECOND)
// A full ring rings no bell when it empties, so look again after this, and then less often.
#define FIRST_RETRY (20 * MICROSECOND)
#define LAST_RETRY (10 * MILLISECOND)
// For a thread that holds a link's lock to have its CPU back. sched_yield() need not give it.
#define STEP_ASIDE (50 * MICROSECOND)
#define FLUSH_PATIENCE (200 * MILLISECOND)

// A program that polls, and then waits on memory for a WRITE, would wait a nap each time. So after
// the thread has had to serve such a program, it stays armed for this many fruitless wake-ups.
enum { VIGILANCE = 8 };
// After so many, the thread has probably taken the CPU of one that was reading the link.
enum { VAIN_CALLS = 2 };
enum { STREAM_PACKETS = 8 }; // without a rest
enum { SPINNING_NAPS = 4 };  // in a row, which show a program that does not wait for events

struct shift {
    struct device *device;
    bool program_polls;
    uint64_t polling_judged_at;
    unsigned vigilance;
    unsigned naps;     // rests since it last found a CQ armed
    unsigned streamed; // packets since it last ran out of work
    uint64_t retry_after;
    unsigned vain_calls; // times in a row that a link had packets, and yet gave it none
};

// The thread has the first while it is awake, and passes the second on its way there. They are
// not in the device, whose pages may be the ones that are being moved.
static pthread_mutex_t awake = PTHREAD_MUTEX_INITIALIZER, turnstile = PTHREAD_MUTEX_INITIALIZER;

void progress_hold(bool holds)
{
    if (holds) {
        pthread_mutex_lock(&turnstile);
        pthread_mutex_lock(&awake);
        pthread_mutex_unlock(&turnstile);
    } else {
        pthread_mutex_unlock(&awake);
    }
}

void progress_forget(void)
{
    awake = turnstile = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
}

void progress_wake(struct device *device)
{
    if (device->progress.started)
        doorbell_ring(device->membership.self.doorbell_fd);
}

void progress_watch(struct device *device, struct watcher *watcher)
{
    struct progress *progress = &device->progress;

    lock_acquire(&progress->lock);
    progress->watchers[progress->watcher_count] = watcher;
    progress->watcher_count++;
    lock_release(&progress->lock);
    progress_wake(device);
}

static void judge_polling(struct shift *shift, uint64_t now)
{
    _Atomic bool *polled = &shift->device->progress.polled;

    if (shift->program_polls && now - shift->polling_judged_at < NAP / 2)
        return;
    shift->program_polls = atomic_load(polled) && atomic_exchange(polled, false);
    shift->polling_judged_at = now;
}

// Works until there is none, the program is doing it, or it is time to see to the watchers. Returns
// whether there was any, and says in *more whether it left some.
static bool work(struct shift *shift, bool *more)
{
    struct device *device = shift->device;
    struct progress *progress = &device->progress;
    uint64_t began = clock_now(), last_work = 0;

    for (uint64_t now = began;; now = clock_now()) {
        unsigned done = progress_work(device);

        *more = done;
        shift->streamed = min_u32(shift->streamed + done, STREAM_PACKETS);
        progress_run_timers(device, progress_clock ? progress_now() : now);
        judge_polling(shift, now);
        if (*more)
            last_work = clock_now(); // help with a copy takes longer than LINGER
        else if (!last_work || shift->program_polls || progress->armed_cqs > 0 || progress_clock ||
                 now - last_work > (shift->streamed == STREAM_PACKETS ? STREAM_LINGER : LINGER))
            break;
        // A program that spins on its CQ may have lost its CPU to this thread, and has receives to
        // post. One that sleeps for events does better with whole batches.
        if (!*more || (shift->program_polls && shift->naps == SPINNING_NAPS && !progress_clock))
            sched_yield();
        if (now - began > NAP && *more)
            return true;
    }
    shift->streamed = 0;
    return last_work;
}

static bool arm_links(struct device *device, bool armed)
{
    unsigned count = device->link_count;
    bool packets_wait = false;

    for (unsigned i = 0; i < count; i++)
        packets_wait |= device->links[i]->ops->arm(device->links[i], armed);
    return packets_wait;
}

// A fabric starts a round when its clock comes to a deadline.
static uint64_t wall_deadline(const struct progress *progress)
{
    return progress_clock ? NEVER : progress->next_deadline;
}

// Tells the other threads how it is going to rest, and returns until when.
static uint64_t prepare_to_rest(struct shift *shift, uint64_t now)
{
    struct progress *progress = &shift->device->progress;
    uint64_t until = shift->program_polls ? now + NAP : NEVER;

    shift->naps = progress->armed_cqs > 0 ? 0 : min_u32(shift->naps + 1, SPINNING_NAPS);
    if (shift->program_polls && !shift->vigilance) {
        progress->state = THREAD_NAPPING;
        // A paced QP always has a timer that is about to go off.
        if (progress->armed_cqs <= 0 && progress_polls_are_dear(shift->device))
            return until;
        if (progress->armed_cqs <= 0)
            return min_u64(until, max_u64(wall_deadline(progress), now + NAP / 8));
    }
    if (!shift->vigilance)
        until = NEVER;
    progress->wakes_at = NEVER;
    progress->state = THREAD_ASLEEP;
    until = min_u64(until, wall_deadline(progress));
    if (progress_has_pending(progress)) {
        until = min_u64(until, now + shift->retry_after);
        shift->retry_after = min_u64(2 * shift->retry_after, LAST_RETRY);
    }
    progress->wakes_at = until;
    if (!arm_links(shift->device, true))
        return until;
    shift->vain_calls++;
    return now;
}

static void attend(struct device *device, struct watcher *watcher)
{
    NO_FORK;

    watcher->attend(device, watcher);
}

static bool any_ready(const struct pollfd *fd, const struct pollfd *end)
{
    while (fd < end && !fd->revents)
        fd++;
    return fd < end;
}

// Waits until the time, the doorbell, a watcher or an armed link, and then sees to the watchers.
static void rest(struct shift *shift, uint64_t until)
{
    struct device *device = shift->device;
    struct progress *progress = &device->progress;
    struct pollfd fds[MAX_WATCHERS + 1 + MAX_LINKS];
    unsigned watchers = progress->watcher_count, count = 0;
    int doorbell = device->membership.self.doorbell_fd;
    bool armed = progress->state == THREAD_ASLEEP;

    for (; count < watchers; count++) {
        fds[count] = (struct pollfd){.fd = progress->watchers[count]->fd, .events = POLLIN};
        until = min_u64(until, progress->watchers[count]->deadline);
    }
    fds[count++] = (struct pollfd){.fd = doorbell, .events = POLLIN};
    for (unsigned i = 0; armed && i < device->link_count; i++)
        fds[count++] = (struct pollfd){.fd = device->links[i]->fd, .events = POLLIN};

    uint64_t now = clock_now();
    struct timespec timeout = clock_timespec(until > now ? until - now : 0);

    progress_hold(false);
    ppoll(fds, count, until == NEVER ? NULL : &timeout, NULL);
    progress_hold(true);
    progress->state = THREAD_WORKING;
    if (armed)
        arm_links(device, false);
    shift->vain_calls += any_ready(fds + watchers + 1, fds + count);
    if (fds[watchers].revents & POLLNVAL) // the program has closed it, so do not spin
        clock_sleep(LAST_RETRY);
    else if (fds[watchers].revents)
        doorbell_clear(doorbell);
    faults_attend(device);
    peer_pages_attend(device);
    now = clock_now();
    for (unsigned i = 0; i < watchers; i++)
        if (fds[i].revents || progress->watchers[i]->deadline <= now)
            attend(device, progress->watchers[i]);
}

static void *run(void *argument)
{
    struct device *device = argument;
    struct progress *progress = &device->progress;
    struct shift shift = {.device = device, .retry_after = FIRST_RETRY};

    prctl(PR_SET_TIMERSLACK, MICROSECOND);
    shm_segment_begin_life(device->segment);
    progress_hold(true);
    while (!progress->stopping) {
        unsigned served = endpoint_writes_served();
        bool more;

        if (work(&shift, &more)) {
            shift.retry_after = FIRST_RETRY;
            shift.vain_calls = 0;
        } else if (shift.vain_calls >= VAIN_CALLS) {
            shift.vain_calls = 0;
            progress_hold(false);
            clock_sleep(STEP_ASIDE);
            progress_hold(true);
            continue;
        }
        if (endpoint_writes_served() != served)
            shift.vigilance = VIGILANCE;
        else if (shift.vigilance)
            shift.vigilance--;
        progress->rounds += !more;
        rest(&shift, more ? 0 : prepare_to_rest(&shift, clock_now()));
    }
    progress_hold(false);
    shm_segment_end_life(device->segment);
    return NULL;
}

int progress_start(struct device *device)
{
    struct progress *progress = &device->progress;

    progress->next_deadline = NEVER;

    int error = thread_start(&progress->thread, "uhca", run, device);
    if (error) {
        log_warn("cannot start the device's thread: %s", strerror(error));
        return error;
    }
    progress->started = true;
    // Peers take a segment without a living thread for a dead process's.
    while (!shm_segment_living_thread(device->segment))
        clock_sleep(10 * MICROSECOND);
    return 0;
}

void progress_stop(struct device *device)
{
    if (!device->progress.started)
        return;
    device->progress.stopping = true;
    progress_wake(device);
    pthread_join(device->progress.thread, NULL);
}

// The thread does the sending, because exit() may have come from a signal handler that interrupted
// the holder of a lock. Two rounds, since one may be under way already.
void progress_flush(struct device *device)
{
    struct progress *progress = &device->progress;
    uint64_t give_up = clock_now() + FLUSH_PATIENCE;
    uint32_t rounds = progress->rounds;

    while ((progress_has_pending(progress) || progress->rounds - rounds < 2) &&
           clock_now() < give_up) {
        progress_wake(device);
        clock_sleep(FIRST_RETRY);
    }
}
