// Small language helpers that every folder uses.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define CACHE_LINE 64

// For a symbol that programs see. libuhca.map must list it too.
#define EXPORT __attribute__((visibility("default")))
#define COLD __attribute__((cold, noinline))
// For the way of a short message. With link-time optimisation it works across files too.
#define ALWAYS_INLINE inline __attribute__((always_inline))
// Keeps a rarer branch of the data path from costing the usual one its registers.
#define NOINLINE __attribute__((noinline))
#define UNUSED __attribute__((unused))
// The library is loaded at start-up, so it can have the cheapest kind.
#define THREAD_LOCAL __thread __attribute__((tls_model("initial-exec")))
#define PRINTF_LIKE(format_at, arguments_at)                                                       \
    __attribute__((format(printf, format_at, arguments_at)))

#define likely(condition) __builtin_expect(!!(condition), 1)
#define unlikely(condition) __builtin_expect(!!(condition), 0)

#define ARRAY_SIZE(array) (sizeof(array) / sizeof((array)[0]))
#define container_of(pointer, type, member)                                                        \
    ((type *)(void *)((char *)(pointer)-offsetof(type, member)))

static inline uint64_t min_u64(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

static inline uint64_t max_u64(uint64_t a, uint64_t b)
{
    return a > b ? a : b;
}

static inline uint32_t min_u32(uint32_t a, uint32_t b)
{
    return a < b ? a : b;
}

static inline uint32_t max_u32(uint32_t a, uint32_t b)
{
    return a > b ? a : b;
}

// The alignment is a power of two.
static inline uint64_t align_up(uint64_t value, uint64_t alignment)
{
    return (value + alignment - 1) & ~(alignment - 1);
}

static inline uint32_t next_power_of_two(uint32_t value)
{
    return value <= 1 ? 1 : 1U << (32 - __builtin_clz(value - 1));
}

// Tells the CPU that this is a wait loop.
static inline void cpu_relax(void)
{
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

// Asks for a cache line that this CPU is about to write.
static inline void prefetch_for_write(const void *address)
{
#if defined(__x86_64__)
    // The builtin would only ask to read it, unless the build is for a recent CPU.
    __asm__ volatile("prefetchw %0" : : "m"(*(const char *)address));
#else
    __builtin_prefetch(address, 1);
#endif
}

// ThreadSanitizer sees one process. These tell it of an order that passes through another.
#if defined(__SANITIZE_THREAD__)
#include <sanitizer/tsan_interface.h>
#define HAPPENS_BEFORE(address) __tsan_release(address)
#define HAPPENS_AFTER(address) __tsan_acquire(address)
#else
#define HAPPENS_BEFORE(address) ((void)0)
#define HAPPENS_AFTER(address) ((void)0)
#endif

// Orders earlier stores before later loads. Unlike atomic_thread_fence(), it builds under TSan.
static inline void full_fence(void)
{
    __sync_synchronize();
}
