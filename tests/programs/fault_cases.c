// Short programs that print what they meet, for tests that give them faults. The argument names
// one.
#include "support/adapter.h"
#include "support/check.h"
#include "support/wait.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { QPS = 4, REQUESTS = 200, OUTSTANDING = 10, PATIENCE_MS = 30000 };

// Four QPs, made first, each of which writes to one of four more.
static struct {
    struct adapter adapter;
    struct ibv_cq *cq;
    struct ibv_mr *mr;
    struct ibv_qp *qps[2 * QPS];
    uint64_t numbers[REQUESTS], arrived[QPS][REQUESTS];
} rig;

static struct ibv_qp *make_qp(void)
{
    struct ibv_qp_init_attr init = {.send_cq = rig.cq,
                                    .recv_cq = rig.cq,
                                    .cap = {OUTSTANDING, 1, 1, 1, 0},
                                    .qp_type = IBV_QPT_RC,
                                    .sq_sig_all = 1};
    struct ibv_qp *qp = ibv_create_qp(rig.adapter.pd, &init);

    CHECK_ERRNO(qp);
    return qp;
}

static void set_up(void)
{
    adapter_open(&rig.adapter, NULL, DEFAULT_GID);
    CHECK_ERRNO(rig.cq = ibv_create_cq(rig.adapter.context, 256, NULL, NULL, 0));
    CHECK_ERRNO(rig.mr = ibv_reg_mr(rig.adapter.pd, &rig, sizeof rig, FULL_ACCESS));
    for (int i = 0; i < 2 * QPS; i++)
        rig.qps[i] = make_qp();

    struct qp_settings settings = qp_default_settings(&rig.adapter);

    for (int i = 0; i < 2 * QPS; i++) {
        struct qp_address peer = qp_address_of(&rig.adapter, rig.qps[(i + QPS) % (2 * QPS)], 0);

        qp_connect(&rig.adapter, rig.qps[i], 0, &peer, &settings);
    }
}

static void tear_down(void)
{
    for (int i = 0; i < 2 * QPS; i++)
        CHECK_OK(ibv_destroy_qp(rig.qps[i]));
    CHECK_OK(ibv_dereg_mr(rig.mr));
    CHECK_OK(ibv_destroy_cq(rig.cq));
    adapter_close(&rig.adapter);
}

static void post_batch(int qp, int first)
{
    struct ibv_send_wr wrs[OUTSTANDING], *bad;
    struct ibv_sge sges[OUTSTANDING];

    for (int i = 0; i < OUTSTANDING; i++) {
        rig.numbers[first + i] = first + i + 1;
        sges[i] = (struct ibv_sge){(uintptr_t)&rig.numbers[first + i], 8, rig.mr->lkey};
        wrs[i] =
            (struct ibv_send_wr){.wr_id = qp * REQUESTS + first + i,
                                 .next = i + 1 < OUTSTANDING ? &wrs[i + 1] : NULL,
                                 .sg_list = &sges[i],
                                 .num_sge = 1,
                                 .opcode = IBV_WR_RDMA_WRITE,
                                 .wr.rdma = {(uintptr_t)&rig.arrived[qp][first + i], rig.mr->rkey}};
    }
    CHECK_OK(ibv_post_send(rig.qps[qp], wrs, &bad));
}

// Each request must complete once and in order, and have its effect only if it succeeds.
static void write_all(int statuses[QPS][REQUESTS])
{
    int completed[QPS] = {0};
    struct ibv_wc wc;

    for (int first = 0; first < REQUESTS; first += OUTSTANDING) {
        for (int qp = 0; qp < QPS; qp++)
            post_batch(qp, first);
        for (int i = 0; i < QPS * OUTSTANDING; i++) {
            CHECK(cq_wait(rig.cq, &wc, PATIENCE_MS));

            uint64_t qp = wc.wr_id / REQUESTS, index = wc.wr_id % REQUESTS;

            CHECK_EQUAL(index, completed[qp]++);
            CHECK_EQUAL(rig.arrived[qp][index], wc.status == IBV_WC_SUCCESS ? index + 1 : 0);
            statuses[qp][index] = wc.status;
        }
    }
    CHECK(!cq_wait(rig.cq, &wc, 10));
}

// A line for each QP: its state, and its completions as runs of COUNTxSTATUS.
static void writes(void)
{
    static int statuses[QPS][REQUESTS];

    set_up();
    memset(rig.arrived, 0, sizeof rig.arrived);
    write_all(statuses);
    for (int qp = 0; qp < QPS; qp++) {
        printf("%d", qp_state(rig.qps[qp]));
        for (int start = 0, end = 0; start < REQUESTS; start = end) {
            while (end < REQUESTS && statuses[qp][end] == statuses[qp][start])
                end++;
            printf(" %dx%d", end - start, statuses[qp][start]);
        }
        putchar('\n');
    }
    tear_down();
}

static void reset_twice(void)
{
    struct ibv_qp_attr attr = {.qp_state = IBV_QPS_RESET, .port_num = ADAPTER_PORT};

    adapter_open(&rig.adapter, NULL, DEFAULT_GID);
    CHECK_ERRNO(rig.cq = ibv_create_cq(rig.adapter.context, 1, NULL, NULL, 0));

    struct ibv_qp *qp = make_qp();

    printf("%d", ibv_modify_qp(qp, &attr, IBV_QP_STATE));
    attr.qp_state = IBV_QPS_INIT;
    printf(" %d",
           ibv_modify_qp(qp, &attr,
                         IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
    printf(" %d\n", qp_state(qp));
}

static enum ibv_event_type next_event(struct ibv_context *context)
{
    struct ibv_async_event event;

    CHECK_ERRNO(ibv_get_async_event(context, &event) == 0);
    ibv_ack_async_event(&event);
    return event.event_type;
}

static void print_port(struct ibv_context *context)
{
    struct ibv_port_attr port;
    char text[32];

    CHECK_OK(ibv_query_port(context, ADAPTER_PORT, &port));

    FILE *file = fopen("/sys/class/infiniband/uhca0/ports/1/state", "r");

    CHECK_ERRNO(file && fgets(text, sizeof text, file));
    fclose(file);
    printf("%s, %s", ibv_port_state_str(port.state), text);
}

// The port's state as verbs and sysfs have it: at first, and with each event.
static void watch_port(void)
{
    struct ibv_device **list = ibv_get_device_list(NULL);
    struct ibv_context *context = ibv_open_device(list[0]);

    CHECK_ERRNO(context);
    for (;;) {
        print_port(context);
        printf("%s: ", ibv_event_type_str(next_event(context)));
    }
}

// Waits, with a receive on every QP, for the device to fail. Then it recovers.
static void survive(void)
{
    struct ibv_recv_wr receive = {0}, *bad;
    struct ibv_wc wc;

    set_up();
    for (int i = 0; i < 2 * QPS; i++)
        CHECK_OK(ibv_post_recv(rig.qps[i], &receive, &bad));
    puts("ready");
    CHECK_EQUAL(next_event(rig.adapter.context), IBV_EVENT_DEVICE_FATAL);
    post_batch(0, 0);
    for (int i = 0; i < 2 * QPS + OUTSTANDING; i++)
        CHECK(cq_wait(rig.cq, &wc, 0) && wc.status == IBV_WC_WR_FLUSH_ERR);
    CHECK(!cq_wait(rig.cq, &wc, 10));
    for (int i = 0; i < 2 * QPS; i++)
        CHECK_EQUAL(qp_state(rig.qps[i]), IBV_QPS_ERR);
    CHECK_REFUSED(ibv_alloc_pd(rig.adapter.context), EIO);
    tear_down();
    writes();
}

static void await_fatal(void)
{
    struct ibv_device **list = ibv_get_device_list(NULL);
    struct ibv_context *context = ibv_open_device(list[0]);

    CHECK_ERRNO(context);
    CHECK_EQUAL(next_event(context), IBV_EVENT_DEVICE_FATAL);
    CHECK_OK(ibv_close_device(context));
    ibv_free_device_list(list);
}

// The parent has its device open twice in turn, and forks a child that opens its own.
static void reopen_and_fork(void)
{
    struct adapter held;

    writes();
    adapter_open(&held, NULL, DEFAULT_GID);

    pid_t child = fork();

    CHECK_ERRNO(child >= 0);
    writes();
    if (child)
        await_success(child);
}

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        void (*run)(void);
    } cases[] = {{"writes", writes},           {"reset-twice", reset_twice},
                 {"watch-port", watch_port},   {"survive", survive},
                 {"await-fatal", await_fatal}, {"reopen-and-fork", reopen_and_fork}};

    setvbuf(stdout, NULL, _IOLBF, 0);
    for (size_t i = 0; argc == 2 && i < COUNT_OF(cases); i++) {
        if (strcmp(cases[i].name, argv[1]) == 0) {
            cases[i].run();
            return 0;
        }
    }
    FAIL("name one case");
}
