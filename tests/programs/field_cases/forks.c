// fork() at any moment leaves the parent undisturbed, and the child free to start afresh.
#include "field_cases/cases.h"
#include "support/pattern.h"
#include "support/wait.h"

#include <dirent.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

static void for_each_descriptor(void (*visit)(int fd, const char *target, void *argument),
                                void *argument)
{
    DIR *directory = opendir("/proc/self/fd");

    CHECK_ERRNO(directory);
    for (struct dirent *entry; (entry = readdir(directory));) {
        char target[256] = "";
        int fd = (int)strtol(entry->d_name, NULL, 10);

        if (fd > STDERR_FILENO && fd != dirfd(directory) &&
            readlinkat(dirfd(directory), entry->d_name, target, sizeof target - 1) > 0)
            visit(fd, target, argument);
    }
    closedir(directory);
}

// A context's own descriptors are the program's to see, and another thread may be reading a file.
static void refuse_sockets_and_memory(int fd, const char *target, void *allowed)
{
    if (fd != *(int *)allowed && (strstr(target, "socket:") || strstr(target, "memfd:")))
        FAIL("the child has inherited %s", target);
}

static void refuse_all_but_the_contexts(int fd, const char *target, void *argument)
{
    const struct ibv_context *context = argument;

    if (fd != context->async_fd && fd != context->cmd_fd)
        FAIL("the child has inherited %s", target);
}

void check_a_child(int allowed)
{
    pid_t child = fork();

    if (child == 0) {
        alarm(PATIENCE_MS / 1000);
        for_each_descriptor(refuse_sockets_and_memory, &allowed);
        use_the_device_once();
        exit(0);
    }
    await_success(child);
}

static void *open_and_close(void *stop)
{
    while (!*(atomic_bool *)stop)
        use_the_device_once();
    return NULL;
}

void check_forks_while_opening(__attribute__((unused)) const char *server)
{
    atomic_bool stop = false;
    pthread_t thread;

    CHECK_OK(pthread_create(&thread, NULL, open_and_close, &stop));
    for (int i = 0; i < 40; i++)
        check_a_child(-1);
    stop = true;
    CHECK_OK(pthread_join(thread, NULL));
}

static pthread_mutex_t programs_lock = PTHREAD_MUTEX_INITIALIZER;
static atomic_bool is_locked, is_forking;

static void lock_for_fork(void)
{
    is_forking = true;
    pthread_mutex_lock(&programs_lock);
}

static void unlock_after_fork(void)
{
    pthread_mutex_unlock(&programs_lock);
}

static void *use_the_device_under_lock(void *unused)
{
    pthread_mutex_lock(&programs_lock);
    is_locked = true;
    while (!is_forking)
        usleep(100);
    use_the_device_once();
    pthread_mutex_unlock(&programs_lock);
    return unused;
}

// The program's fork handler, which is older than its device, waits for a thread that is in verbs.
void check_fork_handlers(__attribute__((unused)) const char *server)
{
    pthread_t thread;

    alarm(PATIENCE_MS / 1000);
    CHECK_OK(pthread_atfork(lock_for_fork, unlock_after_fork, unlock_after_fork));
    use_the_device_once();
    CHECK_OK(pthread_create(&thread, NULL, use_the_device_under_lock, NULL));
    while (!is_locked)
        usleep(100);
    check_a_child(-1);
    CHECK_OK(pthread_join(thread, NULL));
}

// What it has inherited refuses work, and can be destroyed without harm to the parent.
static void tidy_up_in_child(struct adapter *adapter, struct loop *loop)
{
    struct ibv_send_wr *bad, wr = {.opcode = IBV_WR_SEND};
    struct ibv_wc wc;

    CHECK(ibv_post_send(loop->qps[0], &wr, &bad) > 0 && ibv_poll_cq(loop->cq, 1, &wc) < 0);
    CHECK(!ibv_alloc_pd(adapter->context));
    loop_close(loop);
    adapter_close(adapter);
}

void check_half_a_page(__attribute__((unused)) const char *server)
{
    size_t half = (size_t)sysconf(_SC_PAGESIZE) / 2;
    uint8_t *page = map_pages(2 * half);
    struct adapter adapter;
    struct loop loop;

    CHECK_OK(ibv_fork_init());
    adapter_open(&adapter, NULL, DEFAULT_GID);
    loop_open(&loop, &adapter, page, half);
    loop_transfer(&loop, 500, 1);
    pattern_fill(page + half, half, 2, 0);

    pid_t child = fork();
    if (child == 0) {
        for_each_descriptor(refuse_all_but_the_contexts, adapter.context);
        memset(page + half, 0, half);
        tidy_up_in_child(&adapter, &loop);
        use_the_device_once();
        CHECK_EQUAL(pattern_compare(page, 500, 1, 0), 500);
        exit(0);
    }
    loop_transfer(&loop, 500, 3);
    await_success(child);
    loop_transfer(&loop, 500, 4);
    CHECK_EQUAL(pattern_compare(page + half, half, 2, 0), half);
    loop_close(&loop);
    adapter_close(&adapter);
}
