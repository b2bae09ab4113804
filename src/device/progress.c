// The work itself, whichever thread does it.
#include "device/progress.h"

#include "device/copy_help.h"
#include "device/device.h"
#include "device/endpoint.h"
#include "device/fabric_port.h"

#include <limits.h>
#include <sched.h>

enum {
    // Counted in polls that find nothing, which take some ten nanoseconds each.
    IDLE_POLLS_PER_TIMER_CHECK = 128,
    IDLE_POLLS_PER_YIELD = 1024,
    DEAR_POLL_WEIGHT = 32, // what one that makes a system call counts for
    // Enough to empty a full ring.
    MOST_BATCHES_TO_DRAIN = 64,
    TIMERS_PER_DRAIN = 16,
    RESPITE_POLLS = 16,
    VAIN_TURNS_PER_POLL = 2,
};

// The process has then been stopped, or starved.
#define LONG_OVERDUE (10 * MILLISECOND)

const _Atomic uint64_t *_Atomic progress_clock;

static void push_pending(struct progress *progress, struct endpoint *endpoint)
{
    endpoint->next_pending = atomic_load_explicit(&progress->pending, memory_order_relaxed);
    while (!atomic_compare_exchange_weak(&progress->pending, &endpoint->next_pending, endpoint))
        ;
}

static ALWAYS_INLINE void add_pending(struct endpoint *endpoint, unsigned respite)
{
    struct progress *progress = &endpoint->device->progress;

    atomic_store_explicit(&progress->respite, respite, memory_order_relaxed);
    if (endpoint->is_pending)
        return;
    endpoint->is_pending = true;
    push_pending(progress, endpoint);
}

ALWAYS_INLINE void progress_add_pending(struct endpoint *endpoint)
{
    add_pending(endpoint, 0);
}

ALWAYS_INLINE void progress_add_patient(struct endpoint *endpoint)
{
    struct progress *progress = &endpoint->device->progress;
    bool others_can_wait = atomic_load_explicit(&progress->respite, memory_order_relaxed) ||
                           !progress_has_pending(progress);

    add_pending(endpoint, others_can_wait ? RESPITE_POLLS : 0);
}

// Gives each endpoint of a list its turn. After so many turns in vain, which means a full ring, it
// postpones the rest, so that thousands that wait for room do not hold up the poll.
static NOINLINE unsigned take_turns(struct progress *progress, struct endpoint *_Atomic *list,
                                    unsigned most_in_vain)
{
    unsigned done = 0, in_vain = 0;

    for (struct endpoint *endpoint = atomic_exchange(list, NULL), *next; endpoint;
         endpoint = next) {
        if (in_vain == most_in_vain &&
            atomic_compare_exchange_strong(&progress->postponed, &(struct endpoint *){NULL},
                                           endpoint))
            break;
        next = endpoint->next_pending;
        if (!lock_try(&endpoint->lock)) {
            push_pending(progress, endpoint);
            continue;
        }
        endpoint->is_pending = false;
        if (endpoint->number && endpoint->resume(endpoint))
            done++;
        else
            in_vain += endpoint->is_pending;
        lock_release(&endpoint->lock);
    }
    return done;
}

// Taking the list turns it round, so no endpoint is always the last to find room in a ring.
static unsigned send_pending(struct progress *progress)
{
    unsigned done = 0;

    if (atomic_load_explicit(&progress->postponed, memory_order_relaxed))
        done += take_turns(progress, &progress->postponed, UINT_MAX);
    if (atomic_load_explicit(&progress->pending, memory_order_relaxed))
        done += take_turns(progress, &progress->pending, UINT_MAX);
    return done;
}

// A poll's share of that.
static ALWAYS_INLINE unsigned send_some_pending(struct progress *progress)
{
    if (unlikely(atomic_load_explicit(&progress->postponed, memory_order_relaxed)))
        return take_turns(progress, &progress->postponed, VAIN_TURNS_PER_POLL);
    if (!atomic_load_explicit(&progress->pending, memory_order_relaxed))
        return 0;

    unsigned respite = atomic_load_explicit(&progress->respite, memory_order_relaxed);
    if (!respite)
        return take_turns(progress, &progress->pending, VAIN_TURNS_PER_POLL);
    atomic_store_explicit(&progress->respite, respite - 1, memory_order_relaxed);
    return 0;
}

static ALWAYS_INLINE unsigned poll_links(struct device *device)
{
    unsigned count = device->link_count;
    unsigned packets = shm_inbox_poll(&device->inbox, &device->sink);

    for (unsigned i = 1; i < count; i++)
        packets += device->links[i]->ops->poll(device->links[i], &device->sink);
    return packets;
}

static void drain_links(struct device *device)
{
    for (int batch = 0; batch < MOST_BATCHES_TO_DRAIN && poll_links(device); batch++)
        ;
}

// A poll passes over a port that another thread is reading, even one that has lost its CPU.
static void wait_for_wire_readers(struct device *device)
{
    for (size_t i = 0; i < ARRAY_SIZE(device->wire_ports); i++)
        wire_port_catch_up(&device->wire_ports[i], MOST_BATCHES_TO_DRAIN);
}

unsigned progress_work(struct device *device)
{
    unsigned done = send_pending(&device->progress);

    done += poll_links(device);
    return done + copy_help_attend(device);
}

// The caller holds the lock.
static void note_deadline(struct progress *progress)
{
    progress->next_deadline = timer_queue_deadline(&progress->timers);
    if (progress->shown_deadline)
        *progress->shown_deadline = progress->next_deadline;
}

void progress_follow_clock(struct device *device, const _Atomic uint64_t *clock,
                           _Atomic uint64_t *deadline)
{
    lock_acquire(&device->progress.lock);
    progress_clock = clock;
    device->progress.shown_deadline = deadline;
    note_deadline(&device->progress);
    lock_release(&device->progress.lock);
}

static NOINLINE void advance_timer(struct endpoint *endpoint, uint64_t deadline)
{
    struct progress *progress = &endpoint->device->progress;

    endpoint->timer_deadline = deadline;
    lock_acquire(&progress->lock);
    timer_set(&progress->timers, &endpoint->timer, deadline);
    note_deadline(progress);
    lock_release(&progress->lock);
    if (progress->state == THREAD_ASLEEP && deadline < progress->wakes_at && !progress_clock)
        progress_wake(endpoint->device);
}

// A deadline that moves later, as it does with every ACK, leaves the timer where it is.
ALWAYS_INLINE void progress_set_timer(struct endpoint *endpoint, uint64_t deadline)
{
    if (unlikely(deadline < endpoint->timer_deadline))
        advance_timer(endpoint, deadline);
}

static struct endpoint *pop_timer(struct progress *progress, uint64_t now)
{
    lock_acquire(&progress->lock);
    struct timer *timer = timer_queue_pop(&progress->timers, now);
    note_deadline(progress);
    lock_release(&progress->lock);
    return timer ? container_of(timer, struct endpoint, timer) : NULL;
}

void progress_run_timers(struct device *device, uint64_t now)
{
    uint64_t deadline = device->progress.next_deadline;
    struct endpoint *endpoint;

    if (now < deadline)
        return;
    // This process may be the one that was slow, with the answers waiting.
    if (unlikely(now - deadline > LONG_OVERDUE) && !progress_clock)
        wait_for_wire_readers(device);
    drain_links(device);
    for (unsigned count = 1; (endpoint = pop_timer(&device->progress, now)); count++) {
        lock_acquire(&endpoint->lock);
        endpoint->timer_deadline = NEVER;
        if (endpoint->number)
            endpoint_expire(endpoint, now);
        lock_release(&endpoint->lock);
        // Thousands can be due together. Two such ends would overflow each other's sockets.
        if (count % TIMERS_PER_DRAIN == 0)
            drain_links(device);
    }
}

// The thread says that it is asleep and then looks at the list. Others fill the list and then look
// at the thread.
static ALWAYS_INLINE bool thread_would_miss_pending(const struct progress *progress)
{
    return progress->state == THREAD_ASLEEP && progress_has_pending(progress);
}

ALWAYS_INLINE void progress_hand_over(struct device *device)
{
    if (unlikely(thread_would_miss_pending(&device->progress)))
        progress_wake(device);
}

static NOINLINE void idle(struct device *device, unsigned polls)
{
    if (unlikely(progress_clock)) {
        fabric_port_await(device);
        return;
    }
    if (atomic_load_explicit(&device->progress.next_deadline, memory_order_relaxed) != NEVER)
        progress_run_timers(device, clock_now());
    // Whoever has to answer may be waiting for this very CPU.
    if (polls % IDLE_POLLS_PER_YIELD == 0)
        sched_yield();
}

bool progress_polls_are_dear(const struct device *device)
{
    return device->link_count > 1 && !progress_clock;
}

NOINLINE void progress_poll(struct device *device)
{
    static THREAD_LOCAL unsigned idle_polls;
    struct progress *progress = &device->progress;

    if (!atomic_load_explicit(&progress->polled, memory_order_relaxed))
        atomic_store_explicit(&progress->polled, true, memory_order_relaxed);

    unsigned sent = send_some_pending(progress);
    if (sent + poll_links(device) || copy_help_attend(device)) {
        idle_polls = 0;
    } else {
        idle_polls = (uint32_t)align_up(idle_polls + 1,
                                        progress_polls_are_dear(device) ? DEAR_POLL_WEIGHT : 1);
        if (idle_polls % IDLE_POLLS_PER_TIMER_CHECK == 0)
            idle(device, idle_polls);
    }
    if (progress_polls_are_dear(device))
        progress_run_timers(device, clock_now());
    // Sending the ACKs that are owed costs less than waking the thread to do it.
    if (unlikely(thread_would_miss_pending(progress))) {
        send_pending(progress);
        progress_hand_over(device);
    }
}

void progress_catch_up(struct device *device)
{
    shm_inbox_catch_up(&device->inbox, &device->sink);
    wait_for_wire_readers(device);
    drain_links(device);
    progress_hand_over(device);
}

void progress_cq_armed(struct device *device)
{
    struct progress *progress = &device->progress;

    progress->armed_cqs++;
    if (progress->state == THREAD_NAPPING)
        progress_wake(device);
}

void progress_cq_disarmed(struct device *device)
{
    device->progress.armed_cqs--;
}
