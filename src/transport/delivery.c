#include "transport/delivery.h"

#include <inttypes.h>

// What mlx5 puts in wc.sl for a RoCEv2 datagram. Middleware reads it to find the IP header.
enum { ROCE_HEADER_IPV6 = 1, ROCE_HEADER_IPV4 = 2 };

ALWAYS_INLINE enum ibv_wc_status delivery_place(struct qp *qp, uint32_t offset, const void *data,
                                                uint32_t length, bool ends)
{
    uint64_t needed = (uint64_t)offset + length;
    struct span_list spans;

    if (unlikely(needed > qp->receive.length)) {
        qp_explain(qp,
                   "the receive with wr_id %" PRIu64 " holds %u bytes, but needs at least %" PRIu64,
                   qp->receive.wr_id, qp->receive.length, needed);
        return IBV_WC_LOC_LEN_ERR;
    }

    enum key_verdict verdict = qp_resolve_receive(qp, offset, length, &spans);
    if (likely(verdict == KEY_OK && qp_stage_arrival(qp, spans.spans, spans.count, ends) &&
               span_list_scatter(&spans, data)))
        return IBV_WC_SUCCESS;
    qp_explain(qp, "the receive with wr_id %" PRIu64 " has an lkey that %s", qp->receive.wr_id,
               verdict == KEY_OK ? "names unmapped memory" : key_verdict_text(verdict));
    return IBV_WC_LOC_PROT_ERR;
}

static void describe_datagram(const struct packet *packet, struct ibv_wc *wc)
{
    const struct route *route = packet->route;

    wc->src_qp = packet->base.source_qp;
    wc->slid = route->source_lid;
    wc->sl = route->service_level;
    if (route->kind != ROUTE_LID)
        wc->wc_flags |= IBV_WC_GRH;
    if (route->kind == ROUTE_IPV4 || route->kind == ROUTE_IPV6)
        wc->sl = route->kind == ROUTE_IPV4 ? ROCE_HEADER_IPV4 : ROCE_HEADER_IPV6;
}

ALWAYS_INLINE void delivery_complete(struct qp *qp, const struct packet *packet, uint32_t traits,
                                     uint32_t length)
{
    struct completion completion = {
        .wc = {.opcode = traits & IS_WRITE ? IBV_WC_RECV_RDMA_WITH_IMM : IBV_WC_RECV,
               .byte_len = length,
               .src_qp = qp->attr.dest_qp_num,
               .pkey_index = qp->attr.pkey_index,
               .slid = qp->route.destination_lid,
               .sl = qp->route.service_level}};

    if (traits & (HAS_IMMEDIATE | HAS_IETH)) {
        completion.wc.imm_data = packet->base.immediate;
        completion.wc.wc_flags = traits & HAS_IETH ? IBV_WC_WITH_INV : IBV_WC_WITH_IMM;
    }
    if (traits & HAS_DETH)
        describe_datagram(packet, &completion.wc);
    qp_complete_receive(qp, &completion, packet->base.flags & PACKET_SOLICITED);
}
