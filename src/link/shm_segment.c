#include "link/shm_segment.h"

#include "os/fd.h"

#include <errno.h>
#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

// Raise this with any change to what lies in a segment, published area included.
enum { LAYOUT_VERSION = 3 };

_Static_assert(sizeof(struct shm_slot) == SHM_APART, "a slot is two cache lines");
_Static_assert(sizeof(struct route) <= SHM_ROUTE_ROOM, "a route fits its room");

static size_t size_with(size_t published_size)
{
    return sizeof(struct shm_segment) + published_size;
}

static uint64_t layout_with(size_t published_size)
{
    return (uint64_t)LAYOUT_VERSION << 48 | size_with(published_size);
}

static struct shm_segment *map(int fd, size_t size)
{
    struct stat status;

    if (fstat(fd, &status))
        return NULL;
    if ((size_t)status.st_size < size) {
        errno = EPROTO;
        return NULL;
    }

    void *segment = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_NORESERVE, fd, 0);
    if (segment == MAP_FAILED)
        return NULL;
    madvise(segment, size, MADV_DONTFORK);
    madvise(segment, size, MADV_DONTDUMP); // a core dump would fill every hole
    return segment;
}

static void init_life(pthread_mutex_t *life)
{
    pthread_mutexattr_t attributes;

    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
    pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
    pthread_mutex_init(life, &attributes);
    pthread_mutexattr_destroy(&attributes);
}

struct shm_segment *shm_segment_create(size_t published_size, uint64_t instance, int *fd)
{
    *fd = fd_create_memory_file("uhca", size_with(published_size));

    struct shm_segment *segment = *fd < 0 ? NULL : map(*fd, size_with(published_size));
    if (!segment) {
        fd_close(fd);
        return NULL;
    }

    struct shm_header *header = &segment->header;
    struct stat namespace;

    header->layout = layout_with(published_size);
    header->instance = instance;
    header->instance_address = (uintptr_t)&header->instance;
    header->pid_namespace = stat("/proc/self/ns/pid", &namespace) == 0 ? namespace.st_ino : 0;
    header->pid = getpid();
    init_life(&header->life);
    return segment;
}

struct shm_segment *shm_segment_map(int fd, size_t published_size)
{
    struct shm_segment *segment = map(fd, size_with(published_size));

    if (segment && segment->header.layout != layout_with(published_size)) {
        shm_segment_unmap(segment, published_size);
        errno = EPROTO;
        return NULL;
    }
    return segment;
}

void shm_segment_unmap(struct shm_segment *segment, size_t published_size)
{
    munmap(segment, size_with(published_size));
}

void shm_segment_begin_life(struct shm_segment *segment)
{
    pthread_mutex_lock(&segment->header.life);
}

void shm_segment_end_life(struct shm_segment *segment)
{
    pthread_mutex_unlock(&segment->header.life);
}

// A robust futex holds its owner's thread id, which the kernel clears when that thread ends.
pid_t shm_segment_living_thread(const struct shm_segment *segment)
{
    return __atomic_load_n(&segment->header.life.__data.__lock, __ATOMIC_SEQ_CST) & FUTEX_TID_MASK;
}

void shm_segment_revoke_all(int fd)
{
    struct shm_segment *segment = map(fd, size_with(0));

    if (!segment)
        return;
    if (segment->header.layout >> 48 == LAYOUT_VERSION && !shm_segment_living_thread(segment))
        for (uint32_t ring = 0; ring < shm_rings_used(segment); ring++)
            for (int i = 0; i < SHM_COPY_SLOTS; i++)
                __atomic_store_n(&segment->rings[ring].copies[i].remote.iov_len, 0,
                                 __ATOMIC_SEQ_CST);
    shm_segment_unmap(segment, 0);
}
