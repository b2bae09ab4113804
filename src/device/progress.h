// Who does the device's work, and when. A program that polls does it all itself, with no system
// call. The progress thread does it when the program does not.
#pragma once

#include "base/lock.h"
#include "base/timer_queue.h"
#include "os/clock.h"

#include <pthread.h>

struct device;
struct endpoint;

// A descriptor and a deadline that the progress thread attends to. Once it is being watched, only
// `attend` may change them. It is called if the descriptor is readable or the deadline has come.
struct watcher {
    int fd;            // or -1
    uint64_t deadline; // or NEVER
    void (*attend)(struct device *device, struct watcher *watcher);
};

enum { MAX_WATCHERS = 16 };

enum thread_state {
    THREAD_WORKING,
    THREAD_NAPPING, // the program polls, so nothing need wake it: it looks again within a nap
    THREAD_ASLEEP,  // the links are armed, and anything else that is left for it must wake it
};

struct progress {
    // Read on every poll, and seldom written.
    _Atomic bool polled;
    _Atomic int state; // enum thread_state
    _Atomic int armed_cqs;
    _Atomic uint64_t next_deadline;
    _Atomic uint64_t wakes_at; // if it is asleep
    // Endpoints that have something to send, linked by next_pending.
    _Alignas(CACHE_LINE) struct endpoint *_Atomic pending;
    struct endpoint *_Atomic postponed; // those that a poll took from there, and did not get to
    _Atomic unsigned respite;           // polls for which all that is pending can wait

    _Alignas(CACHE_LINE) struct lock lock; // for the timers, and for adding a watcher
    struct timer_queue timers;
    _Atomic uint64_t *shown_deadline; // or NULL
    struct watcher *watchers[MAX_WATCHERS];
    _Atomic unsigned watcher_count;
    _Atomic uint32_t rounds; // times that the thread has run out of work
    _Atomic bool stopping;
    bool started;
    pthread_t thread;
};

// A live fabric's clock, which the transport then follows; else NULL.
extern const _Atomic uint64_t *_Atomic progress_clock;

// The transport's time. It never goes back, even when a fabric's clock is left.
static inline uint64_t progress_now(void)
{
    const _Atomic uint64_t *clock = progress_clock;

    return unlikely(clock) ? *clock : clock_now();
}

// A cheap time that is never behind that, so no timeout that starts from it is short.
static inline uint64_t progress_time(void)
{
    return unlikely(progress_clock) ? progress_now() : clock_coarse() + CLOCK_COARSE_LAG;
}

// Takes a fabric's clock, and shows it the next deadline there; or with NULLs the machine's.
void progress_follow_clock(struct device *device, const _Atomic uint64_t *clock,
                           _Atomic uint64_t *deadline);

// For a program's thread that polls: does a bounded amount of the device's work.
void progress_poll(struct device *device);

// Whether a poll costs so much more than reading the clock that each one runs the timers too.
bool progress_polls_are_dear(const struct device *device);

// For a program's thread that has unlocked an endpoint and may now do anything: makes sure that
// whatever is pending will be done.
void progress_hand_over(struct device *device);

// For a program's thread that holds no lock: delivers what has arrived so far.
void progress_catch_up(struct device *device);

// A CQ has been armed, and the program may sleep; or it is armed no longer.
void progress_cq_armed(struct device *device);
void progress_cq_disarmed(struct device *device);

static inline bool progress_has_pending(const struct progress *progress)
{
    return progress->pending || progress->postponed;
}

// These three are called with the endpoint locked. The second is for an ACK that was not asked for,
// and that can wait until the packets pause.
void progress_add_pending(struct endpoint *endpoint);
void progress_add_patient(struct endpoint *endpoint);
void progress_set_timer(struct endpoint *endpoint, uint64_t deadline);

// Sends what is pending, then takes what has arrived. Returns how much it did.
unsigned progress_work(struct device *device);
void progress_run_timers(struct device *device, uint64_t now);

// The thread. Starting returns 0 or an errno value, having logged the cause.
int progress_start(struct device *device);
void progress_stop(struct device *device);
void progress_wake(struct device *device);

// Waits until the thread rests, and keeps it so; or lets it go on. The caller holds NO_FORK.
void progress_hold(bool holds);

// For a forked child.
void progress_forget(void);

// The watcher lasts as long as the device.
void progress_watch(struct device *device, struct watcher *watcher);

// Has the thread send what is pending and see to its watchers. It waits for that, but not for long.
void progress_flush(struct device *device);
