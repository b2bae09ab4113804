#include "verbs_rules/scene.h"

#include "support/pattern.h"
#include "support/side_channel.h"

#include <sys/mman.h>
#include <unistd.h>

enum { MULTICAST_QPN = 0xffffff };

// In the order in which they can be destroyed.
enum kind { WINDOW, QP, HANDLE, SRQ, REGION, CQ, CHANNEL, DOMAIN, KINDS };

static struct {
    void *objects[32];
    unsigned count;
} owned[KINDS];

struct scene scene;

static void *own(enum kind kind, void *object)
{
    CHECK_ERRNO(object);
    CHECK(owned[kind].count < COUNT_OF(owned[kind].objects));
    return owned[kind].objects[owned[kind].count++] = object;
}

static int destroy(enum kind kind, void *object)
{
    switch (kind) {
    case WINDOW:
        return ibv_dealloc_mw(object);
    case QP:
        return ibv_destroy_qp(object);
    case HANDLE:
        return ibv_destroy_ah(object);
    case SRQ:
        return ibv_destroy_srq(object);
    case REGION:
        return ibv_dereg_mr(object);
    case CQ:
        return ibv_destroy_cq(object);
    case CHANNEL:
        return ibv_destroy_comp_channel(object);
    default:
        return ibv_dealloc_pd(object);
    }
}

void scene_begin(void)
{
    scene.settings = qp_default_settings(&scene.adapter);
    scene.cq = new_cq(256, NULL);
    scene.buffer = map_pages(BUFFER_SIZE);
    pattern_fill(scene.buffer, BUFFER_SIZE, scene.requests, 0);
    scene.mr = new_mr(scene.adapter.pd, scene.buffer, BUFFER_SIZE, (uintptr_t)scene.buffer,
                      FULL_ACCESS | IBV_ACCESS_MW_BIND);

    struct remote_memory mine = {(uintptr_t)scene.buffer, scene.mr->rkey};
    side_channel_swap(scene.side_channel, &mine, &scene.remote, sizeof mine);
}

void scene_end(void)
{
    struct ibv_wc unexpected;

    meet();
    CHECK_EQUAL(ibv_poll_cq(scene.cq, 1, &unexpected), 0);
    for (enum kind kind = 0; kind < KINDS; kind++)
        while (owned[kind].count)
            CHECK_OK(destroy(kind, owned[kind].objects[--owned[kind].count]));
    munmap(scene.buffer, BUFFER_SIZE);
}

void meet(void)
{
    side_channel_barrier(scene.side_channel);
}

uint64_t from_responder(uint64_t value)
{
    uint64_t theirs;

    side_channel_swap(scene.side_channel, &value, &theirs, sizeof value);
    return scene.requests ? theirs : value;
}

void pause_quietly(void)
{
    usleep(QUIET_MS * 1000);
}

struct ibv_qp_init_attr qp_init_attr(struct qp_shape shape)
{
    uint32_t depth = shape.depth ? shape.depth : 16;
    struct ibv_cq *cq = shape.cq ? shape.cq : scene.cq;

    return (struct ibv_qp_init_attr){.send_cq = cq,
                                     .recv_cq = cq,
                                     .srq = shape.srq,
                                     .cap = {depth, depth, 2, 2, 32},
                                     .qp_type = shape.type ? shape.type : IBV_QPT_RC};
}

struct ibv_qp *new_qp(struct qp_shape shape)
{
    struct ibv_qp_init_attr init = qp_init_attr(shape);

    return own(QP, ibv_create_qp(shape.pd ? shape.pd : scene.adapter.pd, &init));
}

struct ibv_pd *new_pd(void)
{
    return own(DOMAIN, ibv_alloc_pd(scene.adapter.context));
}

struct ibv_comp_channel *new_channel(void)
{
    return own(CHANNEL, ibv_create_comp_channel(scene.adapter.context));
}

struct ibv_cq *new_cq(int entries, struct ibv_comp_channel *channel)
{
    return own(CQ, ibv_create_cq(scene.adapter.context, entries, NULL, channel, 0));
}

struct ibv_srq *new_srq(struct ibv_pd *pd)
{
    return own(SRQ, ibv_create_srq(pd, &(struct ibv_srq_init_attr){.attr = {16, 1, 0}}));
}

struct ibv_mr *new_mr(struct ibv_pd *pd, void *start, size_t length, uint64_t iova, int access)
{
    return own(REGION, ibv_reg_mr_iova2(pd, start, length, iova, (unsigned)access));
}

struct ibv_mw *new_mw(enum ibv_mw_type type)
{
    return own(WINDOW, ibv_alloc_mw(scene.adapter.pd, type));
}

struct ibv_ah *new_ah(const struct qp_address *peer)
{
    struct ibv_ah_attr route = adapter_route(&scene.adapter, peer);

    if (peer->qpn == MULTICAST_QPN) { // a group is named by its GID, even within a subnet
        route.is_global = 1;
        route.grh.dgid = peer->gid;
    }
    return own(HANDLE, ibv_create_ah(scene.adapter.pd, &route));
}

struct ibv_qp *connect_up_to(struct ibv_qp *qp, enum ibv_qp_state state)
{
    struct qp_address mine = qp_address_of(&scene.adapter, qp, FIRST_PSN);

    side_channel_swap(scene.side_channel, &mine, &scene.peer, sizeof mine);
    for (enum ibv_qp_state next = IBV_QPS_INIT; next <= state; next++)
        step_to(qp, next);
    meet();
    return qp;
}

struct ibv_qp *connect_qp(struct ibv_qp *qp)
{
    return connect_up_to(qp, IBV_QPS_RTS);
}

struct ibv_qp *connected_qp(enum ibv_qp_type type)
{
    return connect_qp(new_qp((struct qp_shape){.type = type}));
}

void step_to(struct ibv_qp *qp, enum ibv_qp_state state)
{
    qp_step(&scene.adapter, qp, FIRST_PSN, &scene.peer, &scene.settings, state);
}

struct ibv_qp_attr attributes_of(struct ibv_qp *qp)
{
    struct ibv_qp_attr attr;
    struct ibv_qp_init_attr init;

    CHECK_OK(ibv_query_qp(qp, &attr, (IBV_QP_DEST_QPN << 1) - 1, &init));
    return attr;
}

bool is_ipv4(const union ibv_gid *gid)
{
    return memcmp(gid->raw, (uint8_t[12]){[10] = 0xff, 0xff}, 12) == 0;
}

struct qp_address multicast_group(void)
{
    static const union ibv_gid ipv4 = {.raw = {[10] = 0xff, 0xff, 239, 77, 0, 1}};
    static const union ibv_gid ipv6 = {.raw = {0xff, 0x12, [14] = 77, 1}};

    return (struct qp_address){
        .gid = is_ipv4(&scene.adapter.gid) ? ipv4 : ipv6, .lid = 0xc001, .qpn = MULTICAST_QPN};
}
