// How a test program fails: one line on standard error, and status 1.
#pragma once

#include <errno.h>
#include <stdint.h>
#include <string.h>

#define COUNT_OF(array) (sizeof(array) / sizeof *(array))

// An entry of a table of names and functions.
// clang-format off
#define NAMED(function) {#function, function}
// clang-format on

#define FAIL(...) fail_at(__FILE__, __LINE__, __VA_ARGS__)
#define CHECK(condition) ((condition) ? (void)0 : FAIL("%s is false", #condition))
// For calls that say why they failed in errno.
#define CHECK_ERRNO(condition)                                                                     \
    ((condition) ? (void)0 : FAIL("%s is false: %s", #condition, strerror(errno)))
// For calls that return 0 or an errno value, as most verbs do.
#define CHECK_OK(call) check_ok_at(__FILE__, __LINE__, #call, call)
#define CHECK_EQUAL(actual, expected)                                                              \
    check_equal_at(__FILE__, __LINE__, #actual, (uint64_t)(actual), (uint64_t)(expected))

// For calls that return NULL. An errno that is left from before does not pass.
#define CHECK_REFUSED(call, error)                                                                 \
    (errno = 0, (call) ? FAIL("%s succeeds", #call) : CHECK_EQUAL(errno, error))

// Makes `room` objects, is refused one more, and finds that destroying one helps.
#define CHECK_ROOM(room, make, destroy)                                                            \
    do {                                                                                           \
        __typeof__(make) last = NULL;                                                              \
        for (int count = 0; count < (room); count++)                                               \
            CHECK_ERRNO(last = (make));                                                            \
        CHECK_REFUSED(make, ENOMEM);                                                               \
        CHECK(last &&destroy(last) == 0 && (make));                                                \
    } while (0)

// Says what the program is doing. A failure repeats it.
__attribute__((format(printf, 1, 2))) void check_context(const char *format, ...);

__attribute__((format(printf, 3, 4))) _Noreturn void fail_at(const char *file, int line,
                                                             const char *format, ...);
void check_ok_at(const char *file, int line, const char *call, int error);
void check_equal_at(const char *file, int line, const char *what, uint64_t actual,
                    uint64_t expected);
