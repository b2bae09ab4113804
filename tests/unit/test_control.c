// The client and a real agent, in a runtime directory of the test's own.
#include "support/refused_call.h"
#include "support/unit.h"

#include "control/call.h"
#include "control/claims.h"
#include "control/client.h"
#include "os/clock.h"
#include "os/fd.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

enum { HANG_MS = 30000 };

#define WAIT_UNTIL(condition)                                                                      \
    for (int waited_ms = 0; !(condition); waited_ms++)                                             \
    wait_a_moment(waited_ms)

static void wait_a_moment(int waited_ms)
{
    assert_true(waited_ms < HANG_MS);
    clock_sleep(MILLISECOND);
}

// Longer than a socket's address can be.
static char directory[] = "/tmp/uhca-test-control-"
                          "0123456789012345678901234567890123456789012345678901234567890123456789"
                          "0123456789012345678901234567890123456789-XXXXXX";

struct joined {
    struct member member;
    int connection;
};

static int prepare_member(struct member *member)
{
    *member = (struct member){
        .instance = clock_now(),
        .segment_fd = memfd_create("test", MFD_CLOEXEC),
        .doorbell_fd = eventfd(0, EFD_CLOEXEC),
    };
    return control_claim_prefix(&member->prefix);
}

static int try_join(struct joined *joined)
{
    int error = prepare_member(&joined->member);

    return error ? error : control_register(&joined->member, &joined->connection);
}

static struct joined join(void)
{
    struct joined joined = {0};

    assert_int_equal(try_join(&joined), 0);
    return joined;
}

static void close_member(struct member *member)
{
    fd_close(&member->segment_fd);
    fd_close(&member->doorbell_fd);
}

static void leave(struct joined *joined)
{
    fd_close(&joined->connection);
    close_member(&joined->member);
    control_release_prefix(joined->member.prefix);
}

static bool is_found(const struct member *wanted)
{
    struct member found;

    if (control_lookup(wanted->prefix, &found) != LOOKUP_FOUND)
        return false;
    close_member(&found);
    return found.instance == wanted->instance;
}

static struct notice await_notice(int connection)
{
    assert_int_equal(poll(&(struct pollfd){connection, POLLIN, 0}, 1, HANG_MS), 1);
    return control_next_notice(connection);
}

static void expect_gone(int connection, uint8_t prefix)
{
    struct notice notice = await_notice(connection);

    assert_int_equal(notice.kind, NOTICE_MEMBER_GONE);
    assert_int_equal(notice.prefix, prefix);
}

static pid_t agent_pid(void)
{
    struct holder agent;

    return claims_holder(AGENT_BYTE, &agent) ? 0 : agent.pid;
}

static void signal_agent(int number)
{
    pid_t agent = agent_pid();

    assert_true(agent > 0);
    assert_int_equal(kill(agent, number), 0);
}

static void end_agent(int number)
{
    signal_agent(number);
    WAIT_UNTIL(agent_pid() == 0);
}

// An agent that has just started learns of no earlier test's departures.
static int fresh_agent(void **fixture UNUSED)
{
    if (agent_pid())
        end_agent(SIGKILL);
    return 0;
}

static int count_entries(const char *path)
{
    DIR *listing = opendir(path);
    int count = 0;

    assert_non_null(listing);
    while (readdir(listing))
        count++;
    closedir(listing);
    return count - 2;
}

static void expect_success(pid_t child)
{
    int status;

    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
}

static pid_t fork_child(void)
{
    pid_t child = fork();

    assert_true(child >= 0);
    if (child == 0)
        prctl(PR_SET_PDEATHSIG, SIGKILL);
    return child;
}

// Another process, which registers and then waits for its link to close.
struct other {
    pid_t pid;
    int link;
    struct member member;
};

enum habit { PLAIN, FORKS, EXECS };

static struct other start_other(enum habit habit)
{
    struct other other;
    struct joined joined;
    int ends[2];
    char byte;

    assert_int_equal(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends), 0);
    other.pid = fork_child();
    if (other.pid == 0) {
        close(ends[0]);
        if (try_join(&joined))
            _exit(1);
        if (habit != FORKS || fork() > 0)
            send(ends[1], &joined.member, sizeof joined.member, 0);
        recv(ends[1], &byte, 1, 0);
        if (habit == EXECS)
            execlp("sleep", "sleep", "60", NULL);
        _exit(0);
    }
    close(ends[1]);
    other.link = ends[0];
    assert_int_equal(recv(other.link, &other.member, sizeof other.member, 0), sizeof other.member);
    return other;
}

static void kill_other(struct other *other)
{
    kill(other->pid, SIGKILL);
    waitpid(other->pid, NULL, 0);
}

TEST(looking_starts_no_agent_and_makes_no_file)
{
    struct member member;

    for (unsigned prefix = 0; prefix <= UINT8_MAX; prefix++) {
        assert_int_equal(control_peek((uint8_t)prefix, &member), LOOKUP_NOBODY);
        assert_int_equal(control_lookup((uint8_t)prefix, &member), LOOKUP_NOBODY);
    }
    assert_int_equal(count_entries(directory), 0);
}

TEST(each_prefix_is_given_once_and_lookups_lose_none)
{
    bool taken[UINT8_MAX + 1] = {0};
    struct member member;
    uint8_t prefix;

    for (int i = FIRST_PREFIX; i <= LAST_PREFIX; i++) {
        assert_int_equal(control_claim_prefix(&prefix), 0);
        assert_true(prefix_is_valid(prefix) && !taken[prefix]);
        taken[prefix] = true;
        assert_int_equal(control_peek(prefix, &member), LOOKUP_UNKNOWN);
    }
    assert_int_equal(control_claim_prefix(&prefix), EUSERS);
    control_release_prefix(77);

    pid_t child = fork_child();

    if (child == 0)
        _exit(control_claim_prefix(&prefix) || prefix != 77 ||
              control_claim_prefix(&prefix) != EUSERS);
    expect_success(child);
    assert_int_equal(control_peek(77, &member), LOOKUP_NOBODY);
    assert_int_equal(agent_pid(), 0);
    for (int i = FIRST_PREFIX; i <= LAST_PREFIX; i++)
        control_release_prefix((uint8_t)i);
}

TEST(a_lookup_gives_the_members_own_memory_and_doorbell)
{
    int descriptors = count_entries("/proc/self/fd");
    struct joined self = join();
    struct member found;
    eventfd_t rings;
    char text[6] = "";

    assert_int_equal(control_peek(self.member.prefix, &found), LOOKUP_FOUND);
    assert_int_equal(found.instance, self.member.instance);
    assert_int_equal(pwrite(self.member.segment_fd, "bytes", 5, 0), 5);
    assert_int_equal(pread(found.segment_fd, text, 5, 0), 5);
    assert_string_equal(text, "bytes");
    assert_int_equal(eventfd_write(found.doorbell_fd, 7), 0);
    assert_int_equal(eventfd_read(self.member.doorbell_fd, &rings), 0);
    assert_int_equal(rings, 7);
    assert_int_equal(fcntl(found.segment_fd, F_GETFD), FD_CLOEXEC);
    assert_int_equal(fcntl(self.connection, F_GETFD), FD_CLOEXEC);
    assert_int_equal(control_next_notice(self.connection).kind, NOTICE_NONE);
    close_member(&found);
    leave(&self);
    assert_int_equal(count_entries("/proc/self/fd"), descriptors);
}

TEST(death_is_announced_even_if_a_child_keeps_the_connection)
{
    struct joined self = join();
    struct member found;

    for (enum habit habit = PLAIN; habit <= FORKS; habit++) {
        struct other other = start_other(habit);

        assert_true(is_found(&other.member));
        kill_other(&other);
        expect_gone(self.connection, other.member.prefix);
        assert_int_equal(control_lookup(other.member.prefix, &found), LOOKUP_NOBODY);
        close(other.link);
    }
    leave(&self);
}

// The agent inherits its starter's seccomp filter.
static bool start_agent_without_pidfd(void)
{
    char stem[PATH_MAX];

    return refuse_system_call(SYS_pidfd_open, ENOSYS) && !control_hold_agent(stem, sizeof stem);
}

TEST(death_is_announced_without_pidfd_too)
{
    pid_t starter = fork_child();

    if (starter == 0)
        _exit(!start_agent_without_pidfd());
    expect_success(starter);
    death_is_announced_even_if_a_child_keeps_the_connection(NULL);
}

TEST(exec_is_announced_and_frees_the_prefix)
{
    struct joined self = join();
    struct other other = start_other(EXECS);
    struct member found;

    close(other.link);
    expect_gone(self.connection, other.member.prefix);
    WAIT_UNTIL(control_lookup(other.member.prefix, &found) == LOOKUP_NOBODY);
    kill_other(&other);
    leave(&self);
}

TEST(claims_outlive_the_agent_and_a_successor_takes_over)
{
    struct joined self = join();
    struct other other = start_other(PLAIN);
    struct member found;

    end_agent(SIGKILL);
    assert_int_equal(await_notice(self.connection).kind, NOTICE_AGENT_GONE);
    assert_int_equal(control_peek(other.member.prefix, &found), LOOKUP_UNKNOWN);
    assert_int_equal(agent_pid(), 0);
    fd_close(&self.connection);
    assert_int_equal(control_register(&self.member, &self.connection), 0);
    assert_true(is_found(&self.member));
    assert_int_equal(control_lookup(other.member.prefix, &found), LOOKUP_UNKNOWN);
    kill_other(&other);
    assert_int_equal(control_lookup(other.member.prefix, &found), LOOKUP_NOBODY);
    close(other.link);
    leave(&self);
}

static void ignore_signal(int number UNUSED)
{
}

TEST(a_stopped_agent_is_woken_however_often_the_wait_is_interrupted)
{
    struct itimerval often = {{0, 2000}, {0, 2000}};
    struct joined self = join();
    pid_t agent = agent_pid();

    sigaction(SIGALRM, &(struct sigaction){.sa_handler = ignore_signal}, NULL);
    setitimer(ITIMER_REAL, &often, NULL);
    signal_agent(SIGSTOP);
    assert_true(is_found(&self.member));
    setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL);
    assert_int_equal(agent_pid(), agent);
    leave(&self);
}

static atomic_bool finished;

static void *kill_agents(void *unused UNUSED)
{
    for (unsigned kills = 0; kills < 100;) {
        pid_t agent = agent_pid();

        clock_sleep(kills % 8 * 100 * MICROSECOND);
        kills +=
            agent > 0 && agent == agent_pid() && kill(agent, kills % 3 ? SIGTERM : SIGKILL) == 0;
    }
    finished = true;
    return NULL;
}

TEST(calls_succeed_while_agents_die_or_leave_as_they_start)
{
    pthread_t killer;

    finished = false;
    assert_int_equal(pthread_create(&killer, NULL, kill_agents, NULL), 0);
    while (!finished) {
        struct joined self = join();

        leave(&self);
    }
    pthread_join(killer, NULL);
}

// Does what a leaving agent does, but stops half way.
static bool leave_with_a_stop(void)
{
    struct runtime runtime;
    char name[RUNTIME_NAME_SIZE];
    int home;

    if (runtime_locate(&runtime) || runtime_open(&runtime, false, &home))
        return false;
    runtime_name(&runtime, RUNTIME_LOCK, name);
    return !lock_file_take_all(lock_file_open(home, name, true)) && !raise(SIGSTOP) &&
           !unlinkat(home, name, 0);
}

TEST(an_agent_that_is_stopped_while_leaving_is_woken_and_replaced)
{
    struct member found;
    int status;
    pid_t leaver = fork_child();

    if (leaver == 0)
        _exit(!leave_with_a_stop());
    assert_int_equal(waitpid(leaver, &status, WUNTRACED), leaver);
    assert_true(WIFSTOPPED(status));
    assert_int_equal(control_lookup(FIRST_PREFIX, &found), LOOKUP_NOBODY);

    struct joined self = join();

    expect_success(leaver);
    assert_true(is_found(&self.member));
    leave(&self);
}

TEST(a_member_that_does_not_read_blocks_nobody_and_learns_that_it_missed_notices)
{
    struct joined deaf = join();
    struct notice notice;

    // More than a socket of any usual size holds.
    for (int i = 0; i < 3000; i++) {
        struct joined brief = join();

        leave(&brief);
    }
    do {
        notice = await_notice(deaf.connection);
        assert_int_equal(notice.kind, NOTICE_MEMBER_GONE);
    } while (notice.prefix != 0);
    leave(&deaf);
}

static int connect_raw(void)
{
    struct runtime runtime;
    int opened, fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);

    assert_int_equal(claims_locate(&runtime), 0);
    assert_int_equal(runtime_open(&runtime, false, &opened), 0);

    struct sockaddr_un address = runtime_socket_address(&runtime, opened);

    assert_int_equal(connect(fd, (struct sockaddr *)&address, sizeof address), 0);
    close(opened);
    return fd;
}

static int refusal(uint32_t type, uint64_t prefix, unsigned fd_count, int fd)
{
    struct call call = {
        .request = {{.type = type, .member.prefix = prefix}, fd_count, {fd, fd, fd, fd}},
    };

    assert_int_equal(call_agent(&call), 0);
    assert_int_equal(call.reply.fd_count, 0);
    return call.reply.message.error;
}

TEST(bad_requests_are_refused_and_leak_nothing)
{
    struct joined self = join();
    struct other other = start_other(PLAIN);
    int memory = self.member.segment_fd, silent = connect_raw();
    uint8_t mine = self.member.prefix;
    pid_t agent = agent_pid();
    char agent_fds[64], garbage[2 * sizeof(struct message)];

    snprintf(agent_fds, sizeof agent_fds, "/proc/%d/fd", agent);
    assert_int_equal(refusal(0, mine, 0, -1), EOPNOTSUPP);

    int descriptors = count_entries(agent_fds);

    assert_int_equal(refusal(UINT32_MAX, mine, 4, memory), EOPNOTSUPP);
    assert_int_equal(refusal(MESSAGE_MEMBER_GONE, mine, 0, -1), EOPNOTSUPP);
    assert_int_equal(refusal(MESSAGE_LOOKUP, mine, 1, memory), EINVAL);
    assert_int_equal(refusal(MESSAGE_LOOKUP, mine + 256, 0, -1), ENOENT);
    assert_int_equal(refusal(MESSAGE_REGISTER, mine, 1, memory), EINVAL);
    assert_int_equal(refusal(MESSAGE_REGISTER, 0, 2, memory), EINVAL);
    assert_int_equal(refusal(MESSAGE_REGISTER, mine + 256, 2, memory), EINVAL);
    assert_int_equal(refusal(MESSAGE_REGISTER, mine, 2, self.member.doorbell_fd), EINVAL);
    assert_int_equal(refusal(MESSAGE_REGISTER, other.member.prefix, 2, memory), EPERM);
    for (size_t length = 0; length <= sizeof garbage; length++) {
        int fd = connect_raw();

        fill_pattern(garbage, sizeof garbage, length);
        assert_int_equal(send(fd, garbage, length, 0), length);
        assert_int_equal(recv(fd, garbage, sizeof garbage, 0) > 0,
                         length == sizeof(struct message));
        close(fd);
    }
    WAIT_UNTIL(count_entries(agent_fds) <= descriptors);
    assert_true(is_found(&self.member) && is_found(&other.member));
    assert_int_equal(agent_pid(), agent);
    close(silent);
    kill_other(&other);
    close(other.link);
    leave(&self);
}

static void *look_up_until_finished(void *member)
{
    while (!finished) {
        if (!is_found(member))
            return NULL;
    }
    return member;
}

TEST(a_child_forked_during_another_threads_call_starts_afresh)
{
    struct joined self = join();
    pthread_t thread;
    void *result;

    finished = false;
    assert_int_equal(pthread_create(&thread, NULL, look_up_until_finished, &self.member), 0);
    for (int i = 0; i < 100; i++) {
        pid_t child = fork_child();

        if (child == 0) {
            struct joined own;

            control_release_prefix(self.member.prefix);
            _exit(try_join(&own) || own.member.prefix == self.member.prefix);
        }
        expect_success(child);
    }
    finished = true;
    pthread_join(thread, &result);
    assert_non_null(result);
    leave(&self);
}

static void *join_while_cancelled(void *joined)
{
    pthread_cancel(pthread_self());
    try_join(joined);
    return NULL;
}

TEST(a_call_is_not_a_cancellation_point)
{
    struct joined self = {0};
    pthread_t thread;
    void *result;

    assert_int_equal(pthread_create(&thread, NULL, join_while_cancelled, &self), 0);
    pthread_join(thread, &result);
    assert_null(result);
    assert_true(is_found(&self.member));
    leave(&self);
}

TEST(a_deleted_lock_file_is_made_again_with_its_claims)
{
    struct joined self = join();
    struct runtime runtime;
    char path[2 * PATH_MAX];

    assert_int_equal(claims_locate(&runtime), 0);
    snprintf(path, sizeof path, "%s/%s" RUNTIME_LOCK, runtime.path, runtime.stem);
    assert_int_equal(unlink(path), 0);

    struct other other = start_other(PLAIN);

    assert_int_equal(await_notice(self.connection).kind, NOTICE_AGENT_GONE);
    kill_other(&other);
    close(other.link);
    fd_close(&self.connection);
    assert_int_equal(control_register(&self.member, &self.connection), 0);
    assert_true(is_found(&self.member));
    leave(&self);
}

// Leaves a read-only tree that links to a file which is not the agent's.
static bool lease_and_make_tree(void)
{
    char stem[PATH_MAX], tree[PATH_MAX + 8];

    if (control_hold_agent(stem, 8) != ENAMETOOLONG || control_hold_agent(stem, sizeof stem))
        return false;
    snprintf(tree, sizeof tree, "%s-tree", stem);
    return !mkdir(tree, 0700) && !chdir(tree) && !mkdir("inner", 0700) &&
           !symlink("../../keep", "inner/link") && !chmod("inner", 0500) && !chmod(".", 0500);
}

TEST(the_agent_removes_what_is_its_own_or_abandoned_once_the_last_lease_ends)
{
    static const char *const files[] = {"keep/file", "v1-net1-lock", "v1-net1-socket"};
    int home = open(directory, O_PATH | O_CLOEXEC), status;

    assert_int_equal(mkdirat(home, "keep", 0700), 0);
    for (size_t i = 0; i < ARRAY_SIZE(files); i++)
        assert_int_equal(mknodat(home, files[i], S_IFREG | 0600, 0), 0);

    pid_t child = fork_child();

    if (child == 0)
        _exit(!lease_and_make_tree() || raise(SIGSTOP));
    assert_int_equal(waitpid(child, &status, WUNTRACED), child);
    assert_true(WIFSTOPPED(status));
    end_agent(SIGTERM);
    assert_int_equal(count_entries(directory), 6);
    assert_int_equal(refusal(MESSAGE_PING, 0, 0, -1), 0);
    kill(child, SIGCONT);
    expect_success(child);
    WAIT_UNTIL(count_entries(directory) == 1);
    assert_int_equal(unlinkat(home, "keep/file", 0), 0);
    assert_int_equal(unlinkat(home, "keep", AT_REMOVEDIR), 0);
    close(home);
}

#define CASE(name) cmocka_unit_test_setup(name, fresh_agent)

int main(void)
{
    const struct CMUnitTest tests[] = {
        CASE(looking_starts_no_agent_and_makes_no_file),
        CASE(each_prefix_is_given_once_and_lookups_lose_none),
        CASE(a_lookup_gives_the_members_own_memory_and_doorbell),
        CASE(death_is_announced_even_if_a_child_keeps_the_connection),
        CASE(death_is_announced_without_pidfd_too),
        CASE(exec_is_announced_and_frees_the_prefix),
        CASE(claims_outlive_the_agent_and_a_successor_takes_over),
        CASE(a_stopped_agent_is_woken_however_often_the_wait_is_interrupted),
        CASE(calls_succeed_while_agents_die_or_leave_as_they_start),
        CASE(an_agent_that_is_stopped_while_leaving_is_woken_and_replaced),
        CASE(a_member_that_does_not_read_blocks_nobody_and_learns_that_it_missed_notices),
        CASE(bad_requests_are_refused_and_leak_nothing),
        CASE(a_child_forked_during_another_threads_call_starts_afresh),
        CASE(a_call_is_not_a_cancellation_point),
        CASE(a_deleted_lock_file_is_made_again_with_its_claims),
        CASE(the_agent_removes_what_is_its_own_or_abandoned_once_the_last_lease_ends),
    };

    if (!mkdtemp(directory) || setenv("UHCA_RUNTIME_DIR", directory, 1))
        return 1;

    int failures = cmocka_run_group_tests(tests, NULL, NULL);

    rmdir(directory);
    return failures;
}
