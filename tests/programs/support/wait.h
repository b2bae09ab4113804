#pragma once

#include "support/check.h"

#include <poll.h>
#include <stdbool.h>
#include <sys/wait.h>

// Within that time. The end of the input counts.
static inline bool is_readable(int fd, int timeout_ms)
{
    return poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, timeout_ms) > 0;
}

// Takes what fork() returned to the parent.
static inline void await_success(pid_t child)
{
    int status;

    CHECK_ERRNO(child > 0 && waitpid(child, &status, 0) == child);
    CHECK_EQUAL(status, 0);
}
