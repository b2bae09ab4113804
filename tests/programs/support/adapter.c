#include "support/adapter.h"

#include "support/check.h"
#include "support/clock.h"

#include <sched.h>
#include <sys/mman.h>
#include <sys/param.h>

static struct ibv_context *open_device(const char *name)
{
    struct ibv_device **list = ibv_get_device_list(NULL), **device = list;

    CHECK_ERRNO(list);
    while (*device && name && strcmp(ibv_get_device_name(*device), name) != 0)
        device++;
    if (!*device)
        FAIL("there is no RDMA device%s%s", name ? " named " : "", name ? name : "");

    struct ibv_context *context = ibv_open_device(*device);
    CHECK_ERRNO(context);
    ibv_free_device_list(list);
    return context;
}

void adapter_open(struct adapter *adapter, const char *name, int gid_index)
{
    *adapter = (struct adapter){.context = open_device(name), .gid_index = gid_index};
    CHECK_OK(ibv_query_device(adapter->context, &adapter->device));
    CHECK_OK(ibv_query_port(adapter->context, ADAPTER_PORT, &adapter->port));
    CHECK_EQUAL(adapter->port.state, IBV_PORT_ACTIVE);
    if (gid_index == DEFAULT_GID && adapter->port.link_layer == IBV_LINK_LAYER_ETHERNET &&
        !adapter_is_iwarp(adapter))
        adapter->gid_index = 1;
    if (adapter->gid_index >= 0)
        CHECK_OK(ibv_query_gid(adapter->context, ADAPTER_PORT, adapter->gid_index, &adapter->gid));
    adapter->pd = ibv_alloc_pd(adapter->context);
    CHECK_ERRNO(adapter->pd);
}

void adapter_close(struct adapter *adapter)
{
    CHECK_OK(ibv_dealloc_pd(adapter->pd));
    CHECK_OK(ibv_close_device(adapter->context));
}

struct ibv_ah_attr adapter_route(const struct adapter *adapter, const struct qp_address *peer)
{
    struct ibv_ah_attr route = {.dlid = (uint16_t)peer->lid, .port_num = ADAPTER_PORT};

    if (adapter->gid_index >= 0) {
        route.is_global = 1;
        route.grh.dgid = peer->gid;
        route.grh.sgid_index = (uint8_t)adapter->gid_index;
        route.grh.hop_limit = 64;
    }
    return route;
}

struct qp_address qp_address_of(const struct adapter *adapter, const struct ibv_qp *qp,
                                uint32_t psn)
{
    return (struct qp_address){
        .gid = adapter->gid, .lid = adapter->port.lid, .qpn = qp->qp_num, .psn = psn};
}

struct qp_settings qp_default_settings(const struct adapter *adapter)
{
    int rd_atomic = MIN(adapter->device.max_qp_rd_atom, adapter->device.max_qp_init_rd_atom);

    return (struct qp_settings){
        .mtu = adapter->port.active_mtu,
        .access =
            adapter->device.atomic_cap ? REMOTE_ACCESS : REMOTE_ACCESS & ~IBV_ACCESS_REMOTE_ATOMIC,
        .timeout = 14,
        .retry_count = 7,
        .rnr_retry = 7,
        .rd_atomic = (uint8_t)MIN(rd_atomic, 16),
    };
}

void qp_step(const struct adapter *adapter, struct ibv_qp *qp, uint32_t psn,
             const struct qp_address *peer, const struct qp_settings *settings,
             enum ibv_qp_state state)
{
    bool connected = qp->qp_type != IBV_QPT_UD, reliable = connected && qp->qp_type != IBV_QPT_UC;
    int init = IBV_QP_PKEY_INDEX | IBV_QP_PORT | (connected ? IBV_QP_ACCESS_FLAGS : IBV_QP_QKEY);
    int rtr = connected ? IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN : 0;
    int rts = IBV_QP_SQ_PSN;
    struct ibv_qp_attr attr = {
        .qp_state = state,
        .port_num = ADAPTER_PORT,
        .qkey = TEST_QKEY,
        .qp_access_flags = settings->access & (reliable ? ~0U : IBV_ACCESS_REMOTE_WRITE),
        .ah_attr = adapter_route(adapter, peer),
        .path_mtu = settings->mtu,
        .dest_qp_num = peer->qpn,
        .rq_psn = peer->psn,
        .sq_psn = psn,
        .max_dest_rd_atomic = settings->rd_atomic,
        .max_rd_atomic = settings->rd_atomic,
        .min_rnr_timer = 10, // 0.32 ms
        .timeout = settings->timeout,
        .retry_cnt = settings->retry_count,
        .rnr_retry = settings->rnr_retry,
    };

    if (reliable && qp->qp_type != IBV_QPT_XRC_SEND)
        rtr |= IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
    if (reliable)
        rts |= IBV_QP_TIMEOUT;
    if (reliable && qp->qp_type != IBV_QPT_XRC_RECV)
        rts |= IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY;

    const int masks[] = {[IBV_QPS_INIT] = init, [IBV_QPS_RTR] = rtr, [IBV_QPS_RTS] = rts};
    attr.ah_attr.sl = settings->service_level;
    CHECK_OK(ibv_modify_qp(qp, &attr, IBV_QP_STATE | masks[state]));
}

void qp_connect(const struct adapter *adapter, struct ibv_qp *qp, uint32_t psn,
                const struct qp_address *peer, const struct qp_settings *settings)
{
    for (enum ibv_qp_state state = IBV_QPS_INIT; state <= IBV_QPS_RTS; state++)
        qp_step(adapter, qp, psn, peer, settings, state);
}

void qp_force(struct ibv_qp *qp, enum ibv_qp_state state)
{
    CHECK_OK(ibv_modify_qp(qp, &(struct ibv_qp_attr){.qp_state = state}, IBV_QP_STATE));
}

enum ibv_qp_state qp_state(struct ibv_qp *qp)
{
    struct ibv_qp_attr attr;
    struct ibv_qp_init_attr init;

    CHECK_OK(ibv_query_qp(qp, &attr, IBV_QP_STATE, &init));
    return attr.qp_state;
}

bool cq_wait(struct ibv_cq *cq, struct ibv_wc *wc, unsigned timeout_ms)
{
    uint64_t deadline = now_us() + timeout_ms * 1000ULL;

    for (;;) {
        bool late = now_us() >= deadline;
        int count = ibv_poll_cq(cq, 1, wc);

        CHECK(count >= 0);
        if (count || late)
            return count;
        sched_yield();
    }
}

void *map_pages(size_t length)
{
    void *pages = mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    CHECK_ERRNO(pages != MAP_FAILED);
    return pages;
}
