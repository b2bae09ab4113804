// Unreliable datagrams.
#include "verbs_rules/rules.h"

#include <netinet/ip.h>

enum { GRH_SIZE = sizeof(struct ibv_grh), ROOM = 8192 };

static bool header_names_both_ends(void)
{
    const struct ibv_grh *grh = (const void *)scene.buffer;
    const struct iphdr *ip = (const void *)(scene.buffer + GRH_SIZE - sizeof *ip);
    struct ibv_gid_entry own;

    CHECK_OK(ibv_query_gid_ex(scene.adapter.context, ADAPTER_PORT,
                              (uint32_t)scene.adapter.gid_index, &own, 0));
    if (!is_ipv4(&scene.peer.gid) || own.gid_type == IBV_GID_TYPE_ROCE_V1)
        return scene.buffer[0] >> 4 == 6 && memcmp(grh->sgid.raw, scene.peer.gid.raw, 16) == 0 &&
               memcmp(grh->dgid.raw, scene.adapter.gid.raw, 16) == 0;
    return ip->version == 4 && ip->ihl == 5 && ip->protocol == IPPROTO_UDP &&
           memcmp(&ip->saddr, scene.peer.gid.raw + 12, 4) == 0 &&
           memcmp(&ip->daddr, scene.adapter.gid.raw + 12, 4) == 0;
}

static void a_payload_starts_40_bytes_in(void)
{
    enum { LENGTH = 101 };
    struct ibv_qp *qp = connected_qp(IBV_QPT_UD);

    POST_RECEIVE(qp, receive(1, 0, ROOM));
    meet();
    if (scene.requests) {
        RUN(qp, datagram(2, LENGTH), IBV_WC_SUCCESS);
        return;
    }

    struct ibv_wc wc = EXPECT(1, IBV_WC_SUCCESS);
    CHECK_EQUAL(wc.byte_len, GRH_SIZE + LENGTH);
    CHECK_EQUAL(wc.src_qp, scene.peer.qpn);
    CHECK(holds_peers_bytes(GRH_SIZE, LENGTH, 0) && is_untouched(GRH_SIZE + LENGTH, 64));
    CHECK_EQUAL(!!(wc.wc_flags & IBV_WC_GRH), scene.adapter.gid_index >= 0);
    CHECK(!(wc.wc_flags & IBV_WC_GRH) || header_names_both_ends());
}

static void send_to(struct ibv_qp *qp, uint32_t qpn, uint32_t qkey, uint32_t length)
{
    struct ibv_send_wr *wr = datagram(9, length);

    wr->wr.ud.remote_qpn = qpn;
    wr->wr.ud.remote_qkey = qkey;
    RUN(qp, wr, IBV_WC_SUCCESS);
}

// Datagrams are told apart by their lengths. When one has arrived, those before it are gone.
static void undeliverable_datagrams_vanish(void)
{
    struct ibv_qp *unready = connected_qp(IBV_QPT_UD);
    uint32_t unready_qpn = scene.peer.qpn;
    struct ibv_qp *qp = connected_qp(IBV_QPT_UD);

    POST_RECEIVE(qp, receive(1, 0, ROOM));
    meet();
    if (scene.requests) {
        send_to(qp, scene.peer.qpn, TEST_QKEY + 1, 1);
        send_to(qp, scene.peer.qpn ^ 0x8000, TEST_QKEY, 2);
        send_to(qp, unready_qpn, TEST_QKEY, 3);
        send_to(qp, scene.peer.qpn, 0x80000000, 4);
    } else {
        CHECK_EQUAL(EXPECT(1, IBV_WC_SUCCESS).byte_len, GRH_SIZE + 4);
        POST_RECEIVE(unready, receive(2, 0, ROOM));
    }
    meet();
    if (scene.requests)
        send_to(qp, unready_qpn, TEST_QKEY, 5);
    else
        CHECK_EQUAL(EXPECT(2, IBV_WC_SUCCESS).byte_len, GRH_SIZE + 5);
}

static void a_datagram_is_one_packet_and_one_copy(void)
{
    uint32_t mtu = 128U << scene.adapter.port.active_mtu;
    struct ibv_qp *qp = connected_qp(IBV_QPT_UD);

    scene.peer = multicast_group();
    if (scene.requests) {
        meet();
        RUN(qp, datagram(1, mtu), IBV_WC_SUCCESS);
        RUN(qp, datagram(2, mtu + 1), IBV_WC_LOC_LEN_ERR);
        CHECK_EQUAL(qp_state(qp), IBV_QPS_SQE);
        return;
    }
    for (uint32_t i = 0; i < 2; i++) {
        CHECK_OK(ibv_attach_mcast(qp, &scene.peer.gid, (uint16_t)scene.peer.lid));
        POST_RECEIVE(qp, receive(i, i * ROOM, ROOM));
    }
    meet();
    CHECK_EQUAL(EXPECT(0, IBV_WC_SUCCESS).byte_len, GRH_SIZE + mtu);
    CHECK(holds_peers_bytes(GRH_SIZE, mtu, 0) && stays_empty(scene.cq));
    CHECK_OK(ibv_detach_mcast(qp, &scene.peer.gid, (uint16_t)scene.peer.lid));
}

const struct rule datagram_rules[] = {
    NAMED(a_payload_starts_40_bytes_in),
    NAMED(undeliverable_datagrams_vanish),
    NAMED(a_datagram_is_one_packet_and_one_copy),
    {0},
};
