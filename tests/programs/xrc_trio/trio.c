#include "xrc_trio/trio.h"
#include "support/wait.h"

#include "support/pattern.h"
#include "support/side_channel.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

enum { FIRST_PSN = 0xffffc0 };

struct trio trio;

static bool takes_part(enum role role)
{
    return role != trio.child_role || !trio.has_lost_child;
}

// The server passes everything on.
void share(enum role from, void *data, size_t size)
{
    if (!i_am(trio.server_role)) {
        if (i_am(from))
            side_channel_send(trio.channels[trio.server_role], data, size);
        side_channel_receive(trio.channels[trio.server_role], data, size);
        return;
    }
    if (!i_am(from))
        side_channel_receive(trio.channels[from], data, size);
    for (enum role role = 0; role < ROLES; role++)
        if (!i_am(role) && takes_part(role))
            side_channel_send(trio.channels[role], data, size);
}

void meet(void)
{
    for (enum role role = 0; role < ROLES; role++)
        if (takes_part(role))
            share(role, &(char){0}, 1);
}

void stop_child(void)
{
    meet();
    if (i_am(trio.child_role)) {
        CHECK_OK(raise(SIGSTOP));
        return;
    }
    if (i_am(trio.server_role))
        CHECK_ERRNO(waitpid(trio.child, NULL, WUNTRACED) == trio.child);
    trio.has_lost_child = true;
    meet();
}

void resume_child(void)
{
    if (!i_am(trio.child_role))
        meet();
    if (i_am(trio.server_role))
        CHECK_ERRNO(kill(trio.child, SIGCONT) == 0);
    trio.has_lost_child = false;
}

void kill_child(void)
{
    meet();
    while (i_am(trio.child_role))
        pause();
    if (i_am(trio.server_role))
        CHECK_ERRNO(kill(trio.child, SIGKILL) == 0 && waitpid(trio.child, NULL, 0) == trio.child);
    trio.has_lost_child = true;
    meet();
}

struct ibv_xrcd *open_domain(const char *file, int flags)
{
    struct ibv_xrcd_init_attr init = {IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS,
                                      file ? open(file, O_RDONLY | O_CREAT, 0600) : -1, flags};

    CHECK_ERRNO(!file || init.fd >= 0);

    struct ibv_xrcd *domain = ibv_open_xrcd(trio.adapter.context, &init);
    if (file)
        close(init.fd);
    return domain;
}

struct ibv_srq *create_srq(struct ibv_xrcd *domain)
{
    struct ibv_srq_init_attr_ex init = {
        .attr = {QUEUE_DEPTH, 1, 0},
        .comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD | IBV_SRQ_INIT_ATTR_XRCD |
                     IBV_SRQ_INIT_ATTR_CQ,
        .srq_type = IBV_SRQT_XRC,
        .pd = trio.adapter.pd,
        .xrcd = domain,
        .cq = trio.cq,
    };
    struct ibv_srq *srq = ibv_create_srq_ex(trio.adapter.context, &init);

    CHECK_ERRNO(srq);
    return srq;
}

void trio_open(void)
{
    struct target *own = &trio.targets[trio.role];

    adapter_open(&trio.adapter, NULL, DEFAULT_GID);
    CHECK(trio.adapter.device.device_cap_flags & IBV_DEVICE_XRC);
    trio.settings = qp_default_settings(&trio.adapter);
    trio.buffer = map_pages(BUFFER_SIZE);
    pattern_fill(trio.buffer, BUFFER_SIZE, trio.role, 0);
    trio.cq = ibv_create_cq(trio.adapter.context, 2 * QUEUE_DEPTH, NULL, NULL, 0);
    trio.mr = ibv_reg_mr(trio.adapter.pd, trio.buffer, BUFFER_SIZE, FULL_ACCESS);
    CHECK_ERRNO(trio.cq && trio.mr);
    if (!i_am(SENDER)) {
        trio.domain = open_domain(DOMAIN_FILE, O_CREAT);
        CHECK_ERRNO(trio.domain);
        trio.srq = create_srq(trio.domain);
        *own = (struct target){(uintptr_t)trio.buffer, trio.mr->rkey, 0};
        CHECK_OK(ibv_get_srq_num(trio.srq, &own->srq));
    }
    share(KEEPER, &trio.targets[KEEPER], sizeof *own);
    share(TENANT, &trio.targets[TENANT], sizeof *own);
}

void trio_close(void)
{
    struct ibv_wc unexpected;

    meet();
    CHECK_EQUAL(ibv_poll_cq(trio.cq, 1, &unexpected), 0);
    if (!i_am(SENDER)) {
        CHECK_OK(ibv_destroy_srq(trio.srq));
        CHECK_OK(ibv_close_xrcd(trio.domain));
    }
    CHECK_OK(ibv_destroy_cq(trio.cq));
    CHECK_OK(ibv_dereg_mr(trio.mr));
    adapter_close(&trio.adapter);
}

struct ibv_qp *open_qp(struct ibv_xrcd *domain, uint32_t number)
{
    struct ibv_qp_open_attr attr = {IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD |
                                        IBV_QP_OPEN_ATTR_TYPE,
                                    number, domain, NULL, IBV_QPT_XRC_RECV};

    return ibv_open_qp(trio.adapter.context, &attr);
}

struct ibv_qp *create_qps(enum role maker)
{
    struct ibv_qp_init_attr_ex receiving = {
        .qp_type = IBV_QPT_XRC_RECV, .comp_mask = IBV_QP_INIT_ATTR_XRCD, .xrcd = trio.domain};
    struct ibv_qp_init_attr_ex sending = {
        .send_cq = trio.cq,
        .cap = {.max_send_wr = QUEUE_DEPTH, .max_send_sge = 2},
        .qp_type = IBV_QPT_XRC_SEND,
        .sq_sig_all = 1,
        .comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
        .pd = trio.adapter.pd,
        .send_ops_flags = IBV_QP_EX_WITH_RDMA_WRITE,
    };
    struct ibv_qp *qp = NULL;

    if (i_am(SENDER) || i_am(maker)) {
        qp = ibv_create_qp_ex(trio.adapter.context, i_am(SENDER) ? &sending : &receiving);
        CHECK_ERRNO(qp);
    }

    uint32_t number = qp ? qp->qp_num : 0;
    share(maker, &number, sizeof number);
    if (!qp)
        qp = open_qp(trio.domain, number);
    CHECK_ERRNO(qp);
    return qp;
}

void connect_qps(struct ibv_qp *qp, enum role by)
{
    struct qp_address sending = qp_address_of(&trio.adapter, qp, FIRST_PSN), receiving = sending;

    share(SENDER, &sending, sizeof sending);
    share(by, &receiving, sizeof receiving);
    if (i_am(SENDER) || i_am(by))
        qp_connect(&trio.adapter, qp, FIRST_PSN, i_am(by) ? &sending : &receiving, &trio.settings);
    meet();
}

struct ibv_qp *connected_qps(void)
{
    struct ibv_qp *qp = create_qps(KEEPER);

    connect_qps(qp, KEEPER);
    return qp;
}

void destroy_qps(struct ibv_qp *qp)
{
    meet();
    CHECK_OK(ibv_destroy_qp(qp));
}

void post(struct ibv_qp *qp, enum ibv_wr_opcode opcode, struct target to, uint32_t offset,
          uint32_t length)
{
    struct ibv_sge sge = {(uintptr_t)trio.buffer + offset, length, trio.mr->lkey};
    struct ibv_send_wr *bad, wr = {.wr_id = offset,
                                   .sg_list = &sge,
                                   .num_sge = length != 0,
                                   .opcode = opcode,
                                   .imm_data = offset,
                                   .wr.rdma = {to.address + offset, to.rkey},
                                   .qp_type.xrc.remote_srqn = to.srq};

    CHECK_OK(ibv_post_send(qp, &wr, &bad));
}

void post_receive(uint32_t offset, uint32_t length)
{
    struct ibv_sge sge = {(uintptr_t)trio.buffer + offset, length, trio.mr->lkey};
    struct ibv_recv_wr *bad, wr = {offset, NULL, &sge, length != 0};

    CHECK_OK(ibv_post_srq_recv(trio.srq, &wr, &bad));
}

struct ibv_wc expect(uint32_t offset, enum ibv_wc_status status)
{
    struct ibv_wc wc;

    if (!cq_wait(trio.cq, &wc, PATIENCE_MS))
        FAIL("the request at %u does not complete", offset);
    if (wc.wr_id != offset || wc.status != status)
        FAIL("expected the request at %u with \"%s\", not that at %u with \"%s\"", offset,
             ibv_wc_status_str(status), (uint32_t)wc.wr_id, ibv_wc_status_str(wc.status));
    return wc;
}

enum ibv_event_type next_event(const struct ibv_qp *qp)
{
    struct ibv_async_event event;

    CHECK(is_readable(trio.adapter.context->async_fd, PATIENCE_MS));
    CHECK_OK(ibv_get_async_event(trio.adapter.context, &event));
    ibv_ack_async_event(&event);
    CHECK(event.element.qp == qp);
    return event.event_type;
}

bool holds_bytes_of(enum role role, uint32_t offset, uint32_t length)
{
    return pattern_compare(trio.buffer + offset, length, role, offset) == length;
}
