// Goes to each of uhca's own limits and one beyond, which must be refused. docs/limits.md has them.
//
// Usage: own_limits sizes|qps|keys|xrc_srqs|groups|processes
#include "support/adapter.h"
#include "support/check.h"

#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MOST_INLINE = 1024, MOST_XRC_SRQS = 65536, MOST_PROCESSES = 254, DEVICE_MEMORY = 256 << 10 };

static struct adapter adapter;
static const struct ibv_device_attr *const limits = &adapter.device;
static struct ibv_cq *cq;

// `make` takes `size`.
#define CHECK_SIZE(limit, make)                                                                    \
    do {                                                                                           \
        uint32_t size = limit;                                                                     \
        CHECK_ERRNO(make);                                                                         \
        size++;                                                                                    \
        CHECK_REFUSED(make, EINVAL);                                                               \
    } while (0)

static struct ibv_qp *make_qp(uint32_t sends, uint32_t receives, uint32_t sges, uint32_t inlined)
{
    struct ibv_qp_init_attr init = {.send_cq = cq,
                                    .recv_cq = cq,
                                    .cap = {sends, receives, sges, sges, inlined},
                                    .qp_type = IBV_QPT_UD};

    return ibv_create_qp(adapter.pd, &init);
}

static struct ibv_srq *make_srq(uint32_t depth, uint32_t sges)
{
    return ibv_create_srq(adapter.pd, &(struct ibv_srq_init_attr){.attr = {depth, sges, 0}});
}

static void check_sizes(void)
{
    CHECK_SIZE(limits->max_qp_wr, make_qp(size, 1, 1, 0));
    CHECK_SIZE(limits->max_qp_wr, make_qp(1, size, 1, 0));
    CHECK_SIZE(limits->max_sge, make_qp(1, 1, size, 0));
    CHECK_SIZE(MOST_INLINE, make_qp(1, 1, 1, size));
    CHECK_SIZE(limits->max_srq_wr, make_srq(size, 1));
    CHECK_SIZE(limits->max_srq_sge, make_srq(1, size));
    CHECK_SIZE(limits->max_cqe, ibv_create_cq(adapter.context, size, NULL, NULL, 0));
    CHECK_ERRNO(
        ibv_alloc_dm(adapter.context, &(struct ibv_alloc_dm_attr){.length = DEVICE_MEMORY}));
    CHECK_REFUSED(ibv_alloc_dm(adapter.context, &(struct ibv_alloc_dm_attr){.length = 4}), ENOMEM);
}

static void check_qps(void)
{
    CHECK_ROOM(limits->max_qp, make_qp(1, 1, 1, 0), ibv_destroy_qp);
}

static void check_keys(void)
{
    CHECK_ROOM(limits->max_mw, ibv_alloc_mw(adapter.pd, IBV_MW_TYPE_1), ibv_dealloc_mw);
    CHECK_REFUSED(ibv_reg_mr(adapter.pd, &adapter, sizeof adapter, 0), ENOMEM);
}

static void check_xrc_srqs(void)
{
    struct ibv_xrcd_init_attr domain = {IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, -1,
                                        O_CREAT};
    struct ibv_srq_init_attr_ex init = {.attr = {1, 1, 0},
                                        .comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD |
                                                     IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ,
                                        .srq_type = IBV_SRQT_XRC,
                                        .pd = adapter.pd,
                                        .xrcd = ibv_open_xrcd(adapter.context, &domain),
                                        .cq = cq};

    CHECK_ROOM(MOST_XRC_SRQS, ibv_create_srq_ex(adapter.context, &init), ibv_destroy_srq);
}

static void check_groups(void)
{
    struct ibv_qp *qp = make_qp(1, 1, 1, 0);

    CHECK_ERRNO(qp);
    for (int group = 0; group <= limits->max_mcast_grp; group++) {
        union ibv_gid gid = {.raw = {0xff, 0x0e, [14] = group >> 8, [15] = group & 0xff}};

        CHECK_EQUAL(ibv_attach_mcast(qp, &gid, 0), group < limits->max_mcast_grp ? 0 : ENOMEM);
    }
}

// Each child reports whether it has the device, and keeps it until the parent closes a pipe.
static void check_processes(void)
{
    int report[2], hold[2], error;

    CHECK_ERRNO(pipe(report) == 0 && pipe(hold) == 0);
    for (int others = 1; others <= MOST_PROCESSES; others++) {
        pid_t child = fork();

        if (child == 0) {
            close(hold[1]);
            error = ibv_open_device(ibv_get_device_list(NULL)[0]) ? 0 : errno;
            _exit(write(report[1], &error, sizeof error) < 0 || read(hold[0], &error, 1) < 0);
        }
        CHECK_ERRNO(child > 0 && read(report[0], &error, sizeof error) == sizeof error);
        CHECK_EQUAL(error, others < MOST_PROCESSES ? 0 : EUSERS);
    }
    close(hold[1]);
    while (wait(&error) > 0)
        CHECK_EQUAL(error, 0);
}

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        void (*check)(void);
    } cases[] = {{"sizes", check_sizes},   {"qps", check_qps},
                 {"keys", check_keys},     {"xrc_srqs", check_xrc_srqs},
                 {"groups", check_groups}, {"processes", check_processes}};

    CHECK(argc == 2);
    adapter_open(&adapter, NULL, DEFAULT_GID);
    CHECK_ERRNO(cq = ibv_create_cq(adapter.context, 1, NULL, NULL, 0));
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        if (strcmp(cases[i].name, argv[1]) == 0) {
            cases[i].check();
            return 0;
        }
    }
    FAIL("there is no case '%s'", argv[1]);
}
