// One RC QP and one remote region, worked by commands on standard input, so that a test can put
// signals and other programs between the steps. tests/harness/puppet.py is the other end.
//
// Usage: puppet [QP_TYPE GID_INDEX], both as numbers, for another kind of QP or another address.
// A command is a name and numbers. Its answer is one line that starts with "=".
#include "support/adapter.h"
#include "support/check.h"
#include "support/pattern.h"

#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <unistd.h>

enum {
    // Fixed, so that the image that follows an exec has memory where the last one had its region.
    MEMORY_ADDRESS = 0x40000000,
    MEMORY_SIZE = 8 << 20,
    SNAPSHOT_STEP = 64 << 10,
    QUEUE_DEPTH = 16,
    PATIENCE_MS = 30000,
    MAX_ARGUMENTS = 8,
};

static struct adapter adapter;
static struct ibv_cq *cq;
static struct ibv_qp *qp;
static struct ibv_mr *local_mr, *region;
static uint8_t *memory, *snapshot;

// Where a named file of shared memory is to be.
static const char *shared_file(void)
{
    const char *path = getenv("PUPPET_FILE");

    CHECK(path);
    return path;
}

// From the end, so as to meet a copy that is still on its way there.
static void take_snapshot(void)
{
    for (size_t end = MEMORY_SIZE; end > 0; end -= SNAPSHOT_STEP)
        memcpy(snapshot + end - SNAPSHOT_STEP, memory + end - SNAPSHOT_STEP, SNAPSHOT_STEP);
}

static void address(__attribute__((unused)) const uint64_t *arguments)
{
    printf(" %" PRIu64 " %" PRIu64 " %u %u", (uint64_t)adapter.gid.global.subnet_prefix,
           (uint64_t)adapter.gid.global.interface_id, adapter.port.lid, qp->qp_num);
}

// The peer's address, then the timeout, the retry count and the QP's access flags.
static void connect_to(const uint64_t *arguments)
{
    struct qp_settings settings = qp_default_settings(&adapter);
    struct qp_address peer = {
        .gid.global = {arguments[0], arguments[1]}, .lid = arguments[2], .qpn = arguments[3]};

    settings.timeout = arguments[4];
    settings.retry_count = arguments[5];
    settings.access = arguments[6];
    settings.service_level = arguments[7];
    qp_connect(&adapter, qp, 0, &peer, &settings);
}

static void reset(__attribute__((unused)) const uint64_t *arguments)
{
    CHECK_OK(ibv_modify_qp(qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_RESET}, IBV_QP_STATE));
}

// Offset, length, access flags, and whether it is to be in another protection domain than the QP.
static void register_region(const uint64_t *arguments)
{
    struct ibv_pd *pd = arguments[3] ? ibv_alloc_pd(adapter.context) : adapter.pd;

    CHECK_ERRNO(pd);
    region = ibv_reg_mr(pd, memory + arguments[0], arguments[1], (unsigned)arguments[2]);
    CHECK_ERRNO(region);
    printf(" %" PRIuPTR " %u", (uintptr_t)region->addr, region->rkey);
}

static void deregister(__attribute__((unused)) const uint64_t *arguments)
{
    CHECK_OK(ibv_dereg_mr(region));
    take_snapshot();
}

enum sharing { MEMFD, NAMED_FILE, UNLINKED_FILE, SYSTEM_V, ANONYMOUS };

static int open_shared_file(enum sharing kind)
{
    int fd =
        kind == MEMFD ? memfd_create("puppet", 0) : open(shared_file(), O_RDWR | O_CREAT, 0600);

    CHECK_ERRNO(fd >= 0 && ftruncate(fd, 2L * MEMORY_SIZE) == 0);
    CHECK_ERRNO(kind != UNLINKED_FILE || unlink(shared_file()) == 0);
    return fd;
}

// Puts zeroed shared memory of this kind in place of all that it has.
static void share(const uint64_t *arguments)
{
    enum sharing kind = arguments[0];

    if (kind == SYSTEM_V) {
        int id = shmget(IPC_PRIVATE, MEMORY_SIZE, 0600);

        CHECK_ERRNO(shmat(id, memory, SHM_REMAP) == memory && shmctl(id, IPC_RMID, NULL) == 0);
        return;
    }

    int fd = kind == ANONYMOUS ? -1 : open_shared_file(kind);
    int flags = MAP_SHARED | MAP_FIXED | (fd < 0 ? MAP_ANONYMOUS : 0);

    CHECK_ERRNO(mmap(memory, MEMORY_SIZE, PROT_READ | PROT_WRITE, flags, fd, MEMORY_SIZE) ==
                memory);
    if (kind == NAMED_FILE)
        close(fd);
}

// Locks the file of NAMED_FILE.
static void lock(__attribute__((unused)) const uint64_t *arguments)
{
    CHECK_ERRNO(lockf(open(shared_file(), O_RDWR), F_LOCK, 0) == 0);
}

// The pattern's key.
static void fill(const uint64_t *arguments)
{
    pattern_fill(memory, MEMORY_SIZE, arguments[0], 0);
    take_snapshot();
}

// Offset, length, and the pattern's key and offset.
static void holds(const uint64_t *arguments)
{
    size_t length = arguments[1];

    printf(" %d",
           pattern_compare(memory + arguments[0], length, arguments[2], arguments[3]) == length);
}

// Whether the memory differs from when it was last filled, or the region deregistered.
static void changed(__attribute__((unused)) const uint64_t *arguments)
{
    printf(" %d", memcmp(memory, snapshot, MEMORY_SIZE) != 0);
}

// The offsets of the first such byte and of the one after the last, or nothing.
static void changes(__attribute__((unused)) const uint64_t *arguments)
{
    size_t first = 0, end = MEMORY_SIZE;

    while (first < end && memory[first] == snapshot[first])
        first++;
    while (first < end && memory[end - 1] == snapshot[end - 1])
        end--;
    if (first < end)
        printf(" %zu %zu", first, end);
}

static void print_bytes(const uint8_t *bytes, size_t count)
{
    for (size_t i = 0; i < count; i++)
        printf(" %u", bytes[i]);
}

// Offset and length.
static void peek(const uint64_t *arguments)
{
    print_bytes(memory + arguments[0], arguments[1]);
}

// Whether it is active, its MTU, and the bytes of its GID table.
static void port(__attribute__((unused)) const uint64_t *arguments)
{
    struct ibv_port_attr attr;

    CHECK_OK(ibv_query_port(adapter.context, ADAPTER_PORT, &attr));
    printf(" %d %d", attr.state == IBV_PORT_ACTIVE, 128 << attr.active_mtu);
    for (int i = 0; i < attr.gid_tbl_len; i++) {
        union ibv_gid gid = {0};

        ibv_query_gid(adapter.context, ADAPTER_PORT, i, &gid);
        print_bytes(gid.raw, sizeof gid.raw);
    }
}

// Opcode, local offset, length, remote address and key; and after a gap, whether it is unsignaled.
static void post(const uint64_t *arguments)
{
    struct ibv_sge sge = {(uintptr_t)memory + arguments[1], arguments[2], local_mr->lkey};
    struct ibv_send_wr *bad, wr = {.opcode = arguments[0],
                                   .sg_list = &sge,
                                   .num_sge = 1,
                                   .send_flags = arguments[6] ? 0 : IBV_SEND_SIGNALED,
                                   .wr.rdma = {arguments[3], arguments[4]}};

    if (wr.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
        wr.wr.atomic.compare_add = 1;
        wr.wr.atomic.rkey = arguments[4];
    }
    CHECK_OK(ibv_post_send(qp, &wr, &bad));
}

// Offset and length.
static void post_receive(const uint64_t *arguments)
{
    struct ibv_sge sge = {(uintptr_t)memory + arguments[0], arguments[1], local_mr->lkey};
    struct ibv_recv_wr *bad, wr = {.sg_list = &sge, .num_sge = 1};

    CHECK_OK(ibv_post_recv(qp, &wr, &bad));
}

// Milliseconds. Answers with the status, or with nothing.
static void completion(const uint64_t *arguments)
{
    struct ibv_wc wc;

    if (cq_wait(cq, &wc, arguments[0]))
        printf(" %d", wc.status);
}

// Milliseconds. Answers with the type of an asynchronous event, or with nothing.
static void event(const uint64_t *arguments)
{
    struct pollfd readable = {.fd = adapter.context->async_fd, .events = POLLIN};
    struct ibv_async_event async;

    if (poll(&readable, 1, (int)arguments[0]) <= 0)
        return;
    CHECK_OK(ibv_get_async_event(adapter.context, &async));
    if (async.event_type <= IBV_EVENT_SQ_DRAINED)
        CHECK(async.element.qp == qp);
    else
        CHECK_EQUAL(async.element.port_num, ADAPTER_PORT);
    printf(" %d", async.event_type);
    ibv_ack_async_event(&async);
}

static void state(__attribute__((unused)) const uint64_t *arguments)
{
    printf(" %d", qp_state(qp));
}

static bool has_command(void)
{
    return poll(&(struct pollfd){.fd = STDIN_FILENO, .events = POLLIN}, 1, 0) > 0;
}

// As post, and then the key of the pattern that a READ must fetch. It repeats the request until one
// fails or a command comes. It answers after the first, and again with the status of the last.
static void stream(const uint64_t *arguments)
{
    uint64_t request[MAX_ARGUMENTS], length = arguments[2];
    struct ibv_wc wc = {0};

    memcpy(request, arguments, sizeof request);
    for (uint64_t count = 0; wc.status == IBV_WC_SUCCESS && !has_command(); count++) {
        if (count == 1)
            printf("\n=");
        request[1] = count % 256; // so that each WRITE changes the target
        post(request);
        CHECK(cq_wait(cq, &wc, PATIENCE_MS));
        if (wc.status == IBV_WC_SUCCESS && request[0] == IBV_WR_RDMA_READ)
            CHECK_EQUAL(pattern_compare(memory + request[1], length, arguments[5], 0), length);
    }
    printf(" %d", wc.status);
}

// Whether to skip the exit handlers, and whether to wait for a completion first. No answer.
static void leave(const uint64_t *arguments)
{
    struct ibv_wc wc;

    if (arguments[1]) {
        CHECK(cq_wait(cq, &wc, PATIENCE_MS));
        CHECK_EQUAL(wc.status, IBV_WC_SUCCESS);
    }
    if (arguments[0])
        _exit(0);
    exit(0);
}

// The new image's greeting is the answer.
static void execute(__attribute__((unused)) const uint64_t *arguments)
{
    execl("/proc/self/exe", "puppet", NULL);
    FAIL("exec: %s", strerror(errno));
}

static const struct command {
    const char *name;
    void (*run)(const uint64_t *arguments);
} commands[] = {
    {"address", address},
    {"connect", connect_to},
    {"register", register_region},
    {"deregister", deregister},
    {"fill", fill},
    {"holds", holds},
    {"changed", changed},
    {"post", post},
    {"receive", post_receive},
    {"completion", completion},
    {"event", event},
    {"state", state},
    {"stream", stream},
    {"leave", leave},
    {"exec", execute},
    {"reset", reset},
    {"changes", changes},
    {"peek", peek},
    {"port", port},
    {"share", share},
    {"lock", lock},
};

static void obey(char *line)
{
    const char *name = strsep(&line, " \n");
    uint64_t arguments[MAX_ARGUMENTS] = {0};

    check_context("%s", name);
    for (int i = 0; line && i < MAX_ARGUMENTS; i++)
        arguments[i] = strtoull(line, &line, 0);
    for (size_t i = 0; i < COUNT_OF(commands); i++) {
        if (strcmp(name, commands[i].name) == 0) {
            printf("=");
            commands[i].run(arguments);
            printf("\n");
            return;
        }
    }
    FAIL("there is no such command");
}

static void set_up(enum ibv_qp_type type, int gid_index)
{
    memory = mmap((void *)MEMORY_ADDRESS, MEMORY_SIZE, PROT_READ | PROT_WRITE,
                  MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0);
    CHECK_ERRNO(memory != MAP_FAILED);
    snapshot = map_pages(MEMORY_SIZE);
    adapter_open(&adapter, NULL, gid_index);
    local_mr = ibv_reg_mr(adapter.pd, memory, MEMORY_SIZE, IBV_ACCESS_LOCAL_WRITE);
    CHECK_ERRNO(local_mr);
    cq = ibv_create_cq(adapter.context, 2 * QUEUE_DEPTH, NULL, NULL, 0);
    CHECK_ERRNO(cq);

    struct ibv_qp_init_attr init = {
        .qp_type = type, .send_cq = cq, .recv_cq = cq, .cap = {QUEUE_DEPTH, QUEUE_DEPTH, 1, 1, 0}};
    qp = ibv_create_qp(adapter.pd, &init);
    CHECK_ERRNO(qp);
}

int main(int argc, char **argv)
{
    char line[256];

    setlinebuf(stdout);
    if (argc == 3)
        set_up(strtol(argv[1], NULL, 0), (int)strtol(argv[2], NULL, 0));
    else
        set_up(IBV_QPT_RC, DEFAULT_GID);
    printf("=\n");
    while (fgets(line, sizeof line, stdin))
        obey(line);
    return 0;
}
