#include "checking_pair/channel.h"
#include "support/wait.h"

#include "support/check.h"
#include "support/managed_qp.h"
#include "support/side_channel.h"

#include <strings.h>
#include <sys/param.h>

static void create_queues(struct channel *channel)
{
    const struct adapter *adapter = &channel->session->adapter;
    const struct limits *limits = &channel->session->limits;
    uint32_t depth = limits->max_requests + 1;

    channel->events = ibv_create_comp_channel(adapter->context);
    CHECK_ERRNO(channel->events);
    channel->cq = ibv_create_cq(adapter->context, 2 * (int)depth, channel, channel->events, 0);
    CHECK_ERRNO(channel->cq);
    if (kind_has_srq(channel->kind)) {
        struct ibv_srq_init_attr init = {.attr = {.max_wr = depth, .max_sge = limits->max_pieces}};

        channel->srq = ibv_create_srq(adapter->pd, &init);
        CHECK_ERRNO(channel->srq);
    }
}

// No query gives the inline limit, so ask for less until the adapter agrees.
static void create_qp(struct channel *channel)
{
    const struct limits *limits = &channel->session->limits;
    enum ibv_qp_type unreliable = kind_is_datagram(channel->kind) ? IBV_QPT_UD : IBV_QPT_UC;

    for (uint32_t max_inline = MAX_INLINE; !channel->qp; max_inline /= 2) {
        struct ibv_qp_init_attr init = {
            .qp_type = kind_is_reliable(channel->kind) ? IBV_QPT_RC : unreliable,
            .send_cq = channel->cq,
            .recv_cq = channel->cq,
            .srq = channel->srq,
            .cap.max_send_wr = limits->max_requests + 1,
            .cap.max_recv_wr = channel->srq ? 0 : limits->max_requests + 1,
            .cap.max_send_sge = limits->max_pieces,
            .cap.max_recv_sge = channel->srq ? 0 : limits->max_pieces,
            .cap.max_inline_data = max_inline,
        };

        channel->qp = ibv_create_qp(channel->session->adapter.pd, &init);
        CHECK_ERRNO(channel->qp || max_inline);
        channel->max_inline = MIN(init.cap.max_inline_data, MAX_INLINE);
    }
}

static void connect_qp(struct channel *channel, uint32_t psn)
{
    struct session *session = channel->session;
    struct qp_settings settings = qp_default_settings(&session->adapter);
    struct qp_address address = qp_address_of(&session->adapter, channel->qp, psn);
    uint32_t peer_inline;

    side_channel_swap(session->side_channel, &address, &channel->peer, sizeof address);
    settings.mtu = (enum ibv_mtu)ffs((int)session->limits.mtu / 256);
    settings.timeout = (uint8_t)session->workload.ack_timeout;
    settings.rd_atomic = (uint8_t)session->limits.rd_atomic;
    if (adapter_is_iwarp(&session->adapter))
        channel->id = managed_qp_connect(session->side_channel, session->side == SERVER,
                                         channel->qp, (uint8_t)session->limits.rd_atomic);
    else
        qp_connect(&session->adapter, channel->qp, psn, &channel->peer, &settings);
    if (kind_is_datagram(channel->kind)) {
        struct ibv_ah_attr route = adapter_route(&session->adapter, &channel->peer);

        channel->ah = ibv_create_ah(session->adapter.pd, &route);
        CHECK_ERRNO(channel->ah);
    }
    side_channel_swap(session->side_channel, &channel->max_inline, &peer_inline,
                      sizeof peer_inline);
    channel->max_inline = MIN(channel->max_inline, peer_inline);
}

void channel_open(struct channel *channel, struct session *session, enum qp_kind kind, uint32_t psn)
{
    *channel =
        (struct channel){.session = session, .kind = kind, .sleeps = session->options.events};
    create_queues(channel);
    create_qp(channel);
    connect_qp(channel, psn);
}

void channel_close(struct channel *channel)
{
    if (channel->id) // Linux's siw does not report a QP's state
        managed_qp_close(channel->session->side_channel, channel->id);
    else
        CHECK_EQUAL(qp_state(channel->qp), IBV_QPS_RTS);
    CHECK_OK(ibv_destroy_qp(channel->qp));
    if (channel->ah)
        CHECK_OK(ibv_destroy_ah(channel->ah));
    if (channel->srq)
        CHECK_OK(ibv_destroy_srq(channel->srq));
    CHECK_OK(ibv_destroy_cq(channel->cq));
    CHECK_OK(ibv_destroy_comp_channel(channel->events));
}

bool channel_take_event(struct channel *channel, int timeout_ms)
{
    struct ibv_cq *cq;
    void *context;

    if (!is_readable(channel->events->fd, timeout_ms))
        return false;
    CHECK_OK(ibv_get_cq_event(channel->events, &cq, &context));
    CHECK(cq == channel->cq && context == channel);
    ibv_ack_cq_events(cq, 1);
    channel->armed = false;
    return true;
}
