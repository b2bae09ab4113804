// How domains and receiving QPs are shared.
#include "xrc_trio/trio.h"

#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#define OTHER_FILE "xrc_trio.other"
#define OTHER_NAME "xrc_trio.link"

static bool can_open(const char *file, int flags)
{
    struct ibv_xrcd *domain = open_domain(file, flags);

    if (domain)
        CHECK_OK(ibv_close_xrcd(domain));
    return domain;
}

static void check_bad_arguments(void)
{
    struct ibv_xrcd_init_attr closed = {IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, 999999,
                                        O_CREAT};
    struct ibv_qp_init_attr_ex no_domain = {.qp_type = IBV_QPT_XRC_RECV};
    struct ibv_qp_init_attr on_xrc_srq = {
        .send_cq = trio.cq, .recv_cq = trio.cq, .srq = trio.srq, .qp_type = IBV_QPT_RC};
    struct ibv_srq_init_attr_ex srq = {.attr = {1, 1, 0},
                                       .comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD |
                                                    IBV_SRQ_INIT_ATTR_XRCD,
                                       .srq_type = IBV_SRQT_XRC,
                                       .pd = trio.adapter.pd,
                                       .xrcd = trio.domain};
    uint32_t number;

    CHECK_REFUSED(ibv_open_xrcd(trio.adapter.context, &closed), EBADF);
    CHECK_REFUSED(ibv_create_qp_ex(trio.adapter.context, &no_domain), EINVAL);
    CHECK_REFUSED(ibv_create_qp(trio.adapter.pd, &on_xrc_srq), EINVAL);
    CHECK_REFUSED(ibv_create_srq_ex(trio.adapter.context, &srq), EINVAL); // it has no CQ
    CHECK_EQUAL(ibv_close_xrcd(trio.domain), EBUSY);
    CHECK_EQUAL(ibv_destroy_cq(trio.cq), EBUSY);

    srq.srq_type = IBV_SRQT_BASIC;

    struct ibv_srq *basic = ibv_create_srq_ex(trio.adapter.context, &srq);
    CHECK_ERRNO(basic);
    CHECK_EQUAL(ibv_get_srq_num(basic, &number), EOPNOTSUPP);
    CHECK_OK(ibv_destroy_srq(basic));
}

// A child that lives on does not keep its parent's domain in existence.
static void check_fork(void)
{
    struct ibv_xrcd *domain = open_domain(OTHER_FILE, O_CREAT | O_EXCL);
    int status;

    CHECK_ERRNO(domain);

    pid_t child = fork();
    CHECK_ERRNO(child >= 0);
    if (child == 0)
        _exit(raise(SIGSTOP));
    CHECK_ERRNO(waitpid(child, &status, WUNTRACED) == child);
    CHECK(can_open(OTHER_FILE, 0));
    CHECK_OK(ibv_close_xrcd(domain));

    bool exists = can_open(OTHER_FILE, 0);
    CHECK_ERRNO(kill(child, SIGKILL) == 0 && waitpid(child, &status, 0) == child);
    CHECK(!exists);
}

// A domain belongs to the inode, and lasts for as long as any process has it open.
void check_domains(void)
{
    struct ibv_xrcd *domain = NULL;

    if (i_am(KEEPER)) {
        check_bad_arguments();
        check_fork();
        domain = open_domain(OTHER_FILE, O_CREAT | O_EXCL);
        CHECK_ERRNO(domain && link(OTHER_FILE, OTHER_NAME) == 0);
        CHECK(!can_open(OTHER_FILE, O_CREAT | O_EXCL));
    }
    meet();
    if (i_am(TENANT)) {
        CHECK(!can_open(OTHER_NAME, O_CREAT | O_EXCL));
        CHECK_ERRNO(open_domain(OTHER_NAME, 0));
    }
    meet();
    if (domain) {
        CHECK_OK(ibv_close_xrcd(domain));
        CHECK(can_open(OTHER_FILE, 0) && !can_open(OTHER_FILE, O_CREAT | O_EXCL));
    }
    kill_child();
    if (i_am(KEEPER))
        CHECK(!can_open(OTHER_FILE, 0) && can_open(OTHER_FILE, O_CREAT | O_EXCL));
}

static void check_misuse(struct ibv_qp *qp)
{
    struct ibv_xrcd *other = open_domain(NULL, O_CREAT);
    struct ibv_send_wr *bad_send, send = {.opcode = IBV_WR_SEND};

    CHECK_ERRNO(other);
    CHECK_REFUSED(open_qp(other, qp->qp_num), EINVAL);
    CHECK_REFUSED(open_qp(trio.domain, qp->qp_num ^ 0x4000), EINVAL);
    CHECK_REFUSED(open_qp(trio.domain, 0), EINVAL);
    CHECK_OK(ibv_close_xrcd(other));
    CHECK_EQUAL(ibv_post_send(qp, &send, &bad_send), EINVAL);
    CHECK_EQUAL(ibv_modify_qp(qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_RTS}, IBV_QP_STATE),
                EINVAL);
}

static void send_to_tenant(struct ibv_qp *qp, uint32_t offset)
{
    if (i_am(SENDER))
        post(qp, IBV_WR_SEND, trio.targets[TENANT], offset, 64);
    if (i_am(TENANT))
        post_receive(offset, 64);
    if (!i_am(KEEPER)) {
        expect(offset, IBV_WC_SUCCESS);
        CHECK(holds_bytes_of(SENDER, offset, 64));
    }
    meet();
}

// The tenant connects the keeper's QP, and keeps it going after the keeper has let go.
void check_handles(void)
{
    struct ibv_qp *qp = create_qps(KEEPER);
    struct ibv_recv_wr *bad, receive = {0};
    uint32_t number = qp->qp_num;

    if (!i_am(SENDER))
        check_misuse(qp);
    meet();
    connect_qps(qp, TENANT);
    CHECK_EQUAL(qp_state(qp), IBV_QPS_RTS);
    CHECK(ibv_post_recv(qp, &receive, &bad) == EINVAL && bad == &receive);
    send_to_tenant(qp, 0);
    if (i_am(KEEPER))
        CHECK_OK(ibv_destroy_qp(qp));
    else
        qp_force(qp, IBV_QPS_RESET);
    connect_qps(i_am(KEEPER) ? &(struct ibv_qp){0} : qp, TENANT);
    send_to_tenant(qp, 64);
    if (!i_am(KEEPER))
        CHECK_OK(ibv_destroy_qp(qp));
    CHECK(!i_am(TENANT) || !open_qp(trio.domain, number));
}
