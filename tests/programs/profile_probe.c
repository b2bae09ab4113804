// Checks that the device keeps to the limits that it reports: each is allowed, and one more is not.
//
// Usage: profile_probe limits     for a profile whose counts are small
//        profile_probe depths     for a profile whose queue depths are no powers of two
//        profile_probe fork       for a profile with one PD and 1 MiB of locked memory
//        profile_probe register BYTES...   prints each registration's errno, and keeps the region
//        profile_probe gids       prints each GID, or the errno of its query
#include "support/adapter.h"
#include "support/check.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

static struct adapter adapter;
static const struct ibv_device_attr *const limits = &adapter.device;
static struct ibv_cq *cq;
static struct ibv_mr *mr;

static struct ibv_qp *make_qp(struct ibv_qp_cap cap)
{
    struct ibv_qp_init_attr init = {
        .send_cq = cq, .recv_cq = cq, .cap = cap, .qp_type = IBV_QPT_RC};

    return ibv_create_qp(adapter.pd, &init);
}

static struct ibv_srq *make_srq(int depth, int sges)
{
    struct ibv_srq_init_attr init = {.attr = {depth, sges, 0}};

    return ibv_create_srq(adapter.pd, &init);
}

static void check_sizes(void)
{
    uint32_t depth = limits->max_qp_wr, sges = limits->max_sge;
    void *memory = map_pages(limits->max_mr_size + 1);

    CHECK_REFUSED(ibv_create_cq(adapter.context, limits->max_cqe + 1, NULL, NULL, 0), EINVAL);
    CHECK_REFUSED(ibv_create_cq(adapter.context, 1, NULL, NULL, adapter.context->num_comp_vectors),
                  EINVAL);
    CHECK_ERRNO(cq = ibv_create_cq(adapter.context, limits->max_cqe, NULL, NULL, 0));
    CHECK_EQUAL(ibv_resize_cq(cq, limits->max_cqe + 1), EINVAL);
    CHECK_REFUSED(ibv_reg_mr(adapter.pd, memory, limits->max_mr_size + 1, FULL_ACCESS), EINVAL);
    CHECK_ERRNO(mr = ibv_reg_mr(adapter.pd, memory, limits->max_mr_size, FULL_ACCESS));
    CHECK_REFUSED(make_qp((struct ibv_qp_cap){depth + 1, 1, 1, 1, 0}), EINVAL);
    CHECK_REFUSED(make_qp((struct ibv_qp_cap){1, depth + 1, 1, 1, 0}), EINVAL);
    CHECK_REFUSED(make_qp((struct ibv_qp_cap){1, 1, sges + 1, 1, 0}), EINVAL);
    CHECK_REFUSED(make_qp((struct ibv_qp_cap){1, 1, 1, sges + 1, 0}), EINVAL);
    CHECK_REFUSED(make_qp((struct ibv_qp_cap){1, 1, 1, 1, 1}), EINVAL);
    CHECK_REFUSED(make_srq(limits->max_srq_wr + 1, 1), EINVAL);
    CHECK_REFUSED(make_srq(1, limits->max_srq_sge + 1), EINVAL);
}

static void check_features(void)
{
    struct ibv_srq *srq = make_srq(limits->max_srq_wr, limits->max_srq_sge);
    struct ibv_xrcd_init_attr xrcd = {IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, -1,
                                      O_CREAT};

    CHECK_ERRNO(srq);
    CHECK_EQUAL(ibv_modify_srq(srq, &(struct ibv_srq_attr){.max_wr = 1}, IBV_SRQ_MAX_WR),
                EOPNOTSUPP);
    CHECK_OK(ibv_destroy_srq(srq));
    CHECK_REFUSED(ibv_alloc_mw(adapter.pd, IBV_MW_TYPE_1), EOPNOTSUPP);
    CHECK_REFUSED(ibv_reg_mr(adapter.pd, mr->addr, 8, IBV_ACCESS_ON_DEMAND), EOPNOTSUPP);
    CHECK_REFUSED(ibv_alloc_dm(adapter.context, &(struct ibv_alloc_dm_attr){.length = 8}),
                  EOPNOTSUPP);
    CHECK_REFUSED(ibv_open_xrcd(adapter.context, &xrcd), EOPNOTSUPP);
}

static int post(struct ibv_qp *qp, enum ibv_wr_opcode opcode, unsigned flags, int sges,
                uint32_t length)
{
    struct ibv_sge sge = {(uintptr_t)mr->addr, length, mr->lkey};
    struct ibv_sge list[] = {sge, sge};
    struct ibv_send_wr *bad, wr = {.sg_list = list,
                                   .num_sge = sges,
                                   .opcode = opcode,
                                   .send_flags = flags | IBV_SEND_SIGNALED,
                                   .wr.rdma = {(uintptr_t)mr->addr, mr->rkey}};

    return ibv_post_send(qp, &wr, &bad);
}

static void check_rd_atomic(struct ibv_qp *qp)
{
    struct ibv_qp_attr attr = {.max_rd_atomic = limits->max_qp_init_rd_atom + 1,
                               .max_dest_rd_atomic = limits->max_qp_rd_atom + 1};

    CHECK_EQUAL(ibv_modify_qp(qp, &attr, IBV_QP_MAX_QP_RD_ATOMIC), EINVAL);
    CHECK_EQUAL(ibv_modify_qp(qp, &attr, IBV_QP_MAX_DEST_RD_ATOMIC), EINVAL);
}

static void check_posts(void)
{
    uint32_t depth = limits->max_qp_wr, sges = limits->max_sge;
    struct ibv_qp *qp = make_qp((struct ibv_qp_cap){depth, depth, sges, sges, 0});
    struct qp_settings settings = qp_default_settings(&adapter);
    struct ibv_wc wc;

    CHECK_ERRNO(qp);

    struct qp_address self = qp_address_of(&adapter, qp, 0);
    check_rd_atomic(qp);
    settings.rd_atomic = 1;
    qp_connect(&adapter, qp, 0, &self, &settings);
    CHECK(post(qp, IBV_WR_RDMA_WRITE, IBV_SEND_INLINE, 1, 1));
    CHECK_EQUAL(post(qp, IBV_WR_RDMA_READ, 0, limits->max_sge_rd + 1, 8), EINVAL);
    CHECK_EQUAL(post(qp, IBV_WR_ATOMIC_FETCH_AND_ADD, 0, 1, 8), EINVAL);
    for (uint32_t excess = 0; excess < 2; excess++) {
        CHECK_OK(post(qp, IBV_WR_RDMA_WRITE, 0, 1, adapter.port.max_msg_sz + excess));
        CHECK(cq_wait(cq, &wc, 30000));
        CHECK_EQUAL(wc.status, excess ? IBV_WC_LOC_LEN_ERR : IBV_WC_SUCCESS);
    }
    CHECK_OK(ibv_destroy_qp(qp));
}

// A PD, a CQ and a region exist already.
static void check_counts(void)
{
    struct qp_address self = {.gid = adapter.gid};
    struct ibv_ah_attr route = adapter_route(&adapter, &self);

    CHECK_ROOM(limits->max_pd - 1, ibv_alloc_pd(adapter.context), ibv_dealloc_pd);
    CHECK_ROOM(limits->max_cq - 1, ibv_create_cq(adapter.context, 1, NULL, NULL, 0),
               ibv_destroy_cq);
    CHECK_ROOM(limits->max_mr - 1, ibv_reg_mr(adapter.pd, mr->addr, 8, 0), ibv_dereg_mr);
    CHECK_ROOM(limits->max_qp, make_qp((struct ibv_qp_cap){1, 1, 1, 1, 0}), ibv_destroy_qp);
    CHECK_ROOM(limits->max_srq, make_srq(1, 1), ibv_destroy_srq);
    CHECK_ROOM(limits->max_ah, ibv_create_ah(adapter.pd, &route), ibv_destroy_ah);
}

// Twice, so that the indices pass the end of the slots.
static void fill_and_drain(struct ibv_qp *qp, int depth)
{
    struct ibv_send_wr *bad, wr = {.opcode = IBV_WR_SEND, .send_flags = IBV_SEND_SIGNALED};
    struct ibv_recv_wr *bad_receive, receive = {0};
    uint64_t next[2] = {0};
    struct ibv_wc wc;

    for (int round = 0; round < 2; round++) {
        for (int i = 0; i < depth; i++, receive.wr_id++)
            CHECK_OK(ibv_post_recv(qp, &receive, &bad_receive));
        CHECK_EQUAL(ibv_post_recv(qp, &receive, &bad_receive), ENOMEM);
        for (int i = 0; i < depth; i++, wr.wr_id++)
            CHECK_OK(ibv_post_send(qp, &wr, &bad));
        CHECK_EQUAL(ibv_post_send(qp, &wr, &bad), ENOMEM);
        for (int i = 0; i < 2 * depth; i++) {
            CHECK(cq_wait(cq, &wc, 30000) && wc.status == IBV_WC_SUCCESS);

            uint64_t expected = next[wc.opcode == IBV_WC_RECV]++;
            CHECK_EQUAL(wc.wr_id, expected);
        }
    }
}

// Programs use the attributes that were written back to make the next one.
static void check_depths(void)
{
    int depth = limits->max_qp_wr;
    struct qp_settings settings = qp_default_settings(&adapter);
    struct ibv_srq_init_attr shared = {.attr = {limits->max_srq_wr, 1, 0}};

    CHECK_ERRNO(cq = ibv_create_cq(adapter.context, 2 * depth, NULL, NULL, 0));

    struct ibv_qp_init_attr init = {
        .send_cq = cq, .recv_cq = cq, .cap = {depth, depth, 1, 1, 0}, .qp_type = IBV_QPT_RC};
    CHECK_ERRNO(ibv_create_qp(adapter.pd, &init));
    CHECK_ERRNO(ibv_create_srq(adapter.pd, &shared));

    struct ibv_qp *qp = ibv_create_qp(adapter.pd, &init);
    struct ibv_srq *srq = ibv_create_srq(adapter.pd, &shared);
    CHECK_ERRNO(qp && srq);
    CHECK_OK(ibv_modify_srq(srq, &shared.attr, IBV_SRQ_MAX_WR));
    CHECK_EQUAL(shared.attr.max_wr, limits->max_srq_wr);

    struct qp_address self = qp_address_of(&adapter, qp, 0);
    qp_connect(&adapter, qp, 0, &self, &settings);
    fill_and_drain(qp, depth);
}

static void check_fork(void)
{
    size_t size = 1 << 20;
    void *memory = map_pages(size);
    int status;

    CHECK_ERRNO(ibv_reg_mr(adapter.pd, memory, size, FULL_ACCESS));
    if (fork() == 0) {
        adapter_open(&adapter, NULL, DEFAULT_GID);
        CHECK_ERRNO(ibv_reg_mr(adapter.pd, memory, size, FULL_ACCESS));
        CHECK_REFUSED(ibv_alloc_pd(adapter.context), ENOMEM);
        return;
    }
    CHECK(wait(&status) > 0 && status == 0);
}

static void register_each(char **sizes)
{
    for (; *sizes; sizes++) {
        size_t size = strtoull(*sizes, NULL, 0);

        printf("%d\n", ibv_reg_mr(adapter.pd, map_pages(size), size, FULL_ACCESS) ? 0 : errno);
    }
}

static void print_gids(void)
{
    for (int index = 0; index < adapter.port.gid_tbl_len; index++) {
        struct ibv_gid_entry entry;
        char text[INET6_ADDRSTRLEN];
        int error = ibv_query_gid_ex(adapter.context, ADAPTER_PORT, index, &entry, 0);

        if (error)
            printf("%d\n", error);
        else
            puts(inet_ntop(AF_INET6, &entry.gid, text, sizeof text));
    }
}

int main(int argc, char **argv)
{
    CHECK(argc >= 2);
    adapter_open(&adapter, NULL, strcmp(argv[1], "gids") == 0 ? 0 : DEFAULT_GID);
    if (strcmp(argv[1], "register") == 0) {
        register_each(argv + 2);
    } else if (strcmp(argv[1], "gids") == 0) {
        print_gids();
    } else if (strcmp(argv[1], "depths") == 0) {
        check_depths();
    } else if (strcmp(argv[1], "fork") == 0) {
        check_fork();
    } else {
        check_sizes();
        check_features();
        check_posts();
        check_counts();
    }
    return 0;
}
