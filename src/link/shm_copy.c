#include "link/shm_copy.h"

#include "link/shm_mapped_copy.h"
#include "os/cancel_guard.h"
#include "os/clock.h"
#include "os/errno_guard.h"
#include "os/thread.h"

#include <sys/syscall.h>
#include <unistd.h>

enum { SPINS_BEFORE_ASKING = 200 };

// Copies are addressed to the receiver's progress thread, not to its pid. That thread ends before
// exec replaces the memory, so a late copy fails and cannot land in the new program.
static ssize_t transfer(const struct shm_channel *channel, bool writes, const struct iovec *local,
                        size_t count, const struct iovec *remote)
{
    KEEP_ERRNO;
    pid_t thread = shm_segment_living_thread(channel->segment);

    if (!thread)
        return -ESRCH;

    ssize_t copied = writes ? process_vm_writev(thread, local, count, remote, 1, 0)
                            : process_vm_readv(thread, local, count, remote, 1, 0);
    return copied < 0 ? -errno : copied;
}

bool shm_copy_is_allowed(const struct shm_channel *channel, const struct shm_segment *own)
{
    const struct shm_header *header = &channel->segment->header;
    uint64_t seen = 0;
    struct iovec local = {&seen, sizeof seen};
    struct iovec remote = {(void *)(uintptr_t)header->instance_address, sizeof seen};

    // Thread ids mean nothing across pid namespaces.
    return header->pid_namespace == own->header.pid_namespace &&
           transfer(channel, false, &local, 1, &remote) == sizeof seen && seen == header->instance;
}

// A forked child has another sender id, and so does not use its parent's answer.
static pid_t own_thread(uint64_t sender)
{
    static THREAD_LOCAL uint64_t asked_as;
    static THREAD_LOCAL pid_t thread;

    if (unlikely(asked_as != sender)) {
        thread = gettid();
        asked_as = sender;
    }
    return thread;
}

ALWAYS_INLINE struct shm_copy_slot *shm_copy_announce(struct shm_channel *channel, uint32_t key,
                                                      uint32_t qp, uint64_t address,
                                                      uint32_t length, bool is_by_gpu)
{
    pid_t thread = own_thread(channel->sender);

    for (unsigned i = 0; i < SHM_COPY_SLOTS; i++) {
        struct shm_copy_slot *slot =
            &channel->ring->copies[((unsigned)thread + i) % SHM_COPY_SLOTS];
        pid_t nobody = 0;

        if (atomic_compare_exchange_strong(&slot->thread, &nobody, thread)) {
            atomic_store_explicit(&slot->key, key, memory_order_relaxed);
            atomic_store_explicit(&slot->qp, qp, memory_order_relaxed);
            atomic_store_explicit(&slot->is_by_gpu, is_by_gpu, memory_order_relaxed);
            slot->remote.iov_base = (void *)(uintptr_t)address;
            __atomic_store_n(&slot->remote.iov_len, length, __ATOMIC_SEQ_CST);
            return slot;
        }
    }
    return NULL;
}

void shm_copy_withdraw(struct shm_copy_slot *slot)
{
    atomic_store_explicit(&slot->thread, 0, memory_order_release);
}

// The kernel copies one local piece after another, but the bytes of one piece in any order. So cut
// the pieces where the destination's last cache line begins.
static size_t cut_for_last_line(struct iovec *pieces, size_t count, uintptr_t destination)
{
    for (size_t i = 0; i + 1 < count; i++)
        destination += pieces[i].iov_len;

    struct iovec *last = &pieces[count - 1];
    size_t tail = (destination + last->iov_len - 1) % CACHE_LINE + 1;

    if (tail >= last->iov_len)
        return count;
    last->iov_len -= tail;
    pieces[count] = (struct iovec){(uint8_t *)last->iov_base + last->iov_len, tail};
    return count + 1;
}

static ssize_t run_in_kernel(const struct shm_channel *channel, struct shm_copy_slot *slot,
                             enum shm_copy_way way, const struct span_list *local)
{
    struct iovec pieces[SPAN_LIST_MAX + 1];
    size_t count = local->count;

    if (count == 0)
        return 0;
    for (size_t i = 0; i < count; i++)
        pieces[i] = (struct iovec){local->spans[i].start, local->spans[i].length};
    if (way == SHM_WRITE)
        count = cut_for_last_line(pieces, count, (uintptr_t)slot->remote.iov_base);
#if !defined(__x86_64__)
    // Other CPUs may reorder the kernel's stores, so the last piece takes a call of its own, which
    // the caller makes on seeing the short count.
    if (way == SHM_WRITE && count > 1)
        count--;
    full_fence();
#endif
    return transfer(channel, way != SHM_READ, pieces, count, &slot->remote);
}

ALWAYS_INLINE ssize_t shm_copy_run(const struct shm_channel *channel, struct shm_copy_slot *slot,
                                   enum shm_copy_way way, const struct span_list *local,
                                   uint8_t *mapped)
{
    if (!mapped)
        return run_in_kernel(channel, slot, way, local);
    // The pages outlive their owner.
    if (unlikely(!shm_segment_living_thread(channel->segment)))
        return -ESRCH;
    return (ssize_t)shm_mapped_copy_run(slot, way != SHM_READ, local, mapped);
}

// A stopped copier is outside the system call, so it will read the length of 0. So is one that
// sleeps in a signal handler.
static bool is_harmless(const struct shm_copy_slot *slot, pid_t thread)
{
    if (slot->is_by_gpu)
        return thread_is_gone(thread);
    return thread_is_stopped_or_gone(thread) ||
           thread_sleeps_outside(thread, SYS_process_vm_writev, SYS_process_vm_readv);
}

// A copier that has refilled the slot has also checked again since.
static void call_off(struct shm_copy_slot *slot, pid_t thread)
{
    NO_CANCEL;

    __atomic_store_n(&slot->remote.iov_len, 0, __ATOMIC_SEQ_CST);
    for (unsigned spins = 0; atomic_load(&slot->thread) == thread &&
                             __atomic_load_n(&slot->remote.iov_len, __ATOMIC_SEQ_CST) == 0;
         spins++) {
        if (spins < SPINS_BEFORE_ASKING)
            cpu_relax();
        else if (is_harmless(slot, thread))
            return;
        else
            clock_sleep(10 * MICROSECOND);
    }
}

void shm_copy_revoke(struct shm_segment *own, uint32_t key, uint32_t qp)
{
    for (uint32_t ring = 0; ring < shm_rings_used(own); ring++) {
        if (!atomic_load(&own->header.senders[ring]))
            continue;
        for (int i = 0; i < SHM_COPY_SLOTS; i++) {
            struct shm_copy_slot *slot = &own->rings[ring].copies[i];
            pid_t thread = atomic_load(&slot->thread);

            if (thread && (atomic_load(&slot->key) == key || atomic_load(&slot->qp) == qp))
                call_off(slot, thread);
        }
    }
}
