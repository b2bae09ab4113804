#include "os/thread.h"

#include "os/cancel_guard.h"
#include "os/errno_guard.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *argument)
{
    KEEP_ERRNO;
    sigset_t all, before;

    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int error = pthread_create(thread, NULL, run, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (!error)
        pthread_setname_np(*thread, name);
    return error;
}

// Reads the start of one of a thread's files in /proc, as a string. Returns false if it has none.
static bool read_about(pid_t thread, const char *name, char *text, size_t size)
{
    KEEP_ERRNO;
    NO_CANCEL;
    char path[64];

    snprintf(path, sizeof path, "/proc/%d/task/%d/%s", thread, thread, name);

    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return false;

    ssize_t length = read(fd, text, size - 1);
    close(fd);
    text[length > 0 ? length : 0] = '\0';
    return true;
}

static bool is_gone_or_in(pid_t thread, const char *states)
{
    KEEP_ERRNO;
    char line[128];

    if (!read_about(thread, "stat", line, sizeof line))
        return kill(thread, 0) != 0; // not ours any more, if it is anyone's

    // The state follows the name, which may itself hold any character.
    const char *name_end = strrchr(line, ')');
    return name_end && name_end[1] && name_end[2] && strchr(states, name_end[2]);
}

// Cgroup v2 freezes a thread where it would take a signal. Its state then shows only a sleep.
static bool is_frozen(pid_t thread)
{
    char place[32];

    return read_about(thread, "wchan", place, sizeof place) &&
           (strcmp(place, "do_freezer_trap") == 0 || strcmp(place, "get_signal") == 0);
}

bool thread_is_stopped_or_gone(pid_t thread)
{
    return is_gone_or_in(thread, "TtZX") || is_frozen(thread);
}

bool thread_is_gone(pid_t thread)
{
    return is_gone_or_in(thread, "ZX");
}

bool thread_sleeps_outside(pid_t thread, long call, long other_call)
{
    KEEP_ERRNO;
    char line[32];
    char *end;

    if (!read_about(thread, "syscall", line, sizeof line))
        return false;

    // It starts with "running", or with the number of the call.
    long number = strtol(line, &end, 10);
    return end != line && number != call && number != other_call;
}
