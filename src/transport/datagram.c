#include "transport/datagram.h"

#include "transport/delivery.h"
#include "wire/grh.h"

void datagram_receive(struct transport *transport, const struct packet *packet)
{
    struct qp *qp = &transport->qp;

    if (unlikely(packet->extension.qkey != qp->attr.qkey)) {
        transport->counters->qkey_violations++;
        return;
    }
    if (unlikely(!packet->route || !qp_take_receive(qp))) {
        transport->counters->drops++;
        transport->counters->drops_for_no_receive += packet->route != NULL;
        return;
    }

    // The payload starts 40 bytes in, whether or not there is a header to fill them.
    enum ibv_wc_status status =
        delivery_place(qp, GRH_LENGTH, packet->payload, packet->base.length, true);
    if (status == IBV_WC_SUCCESS && packet->route->kind != ROUTE_LID) {
        uint8_t grh[GRH_LENGTH];

        grh_of_datagram(packet, grh);
        status = delivery_place(qp, 0, grh, GRH_LENGTH, true);
    }
    if (likely(status == IBV_WC_SUCCESS))
        delivery_complete(qp, packet, packet_traits(packet), GRH_LENGTH + packet->base.length);
    else
        qp_fail_receive(qp, status);
}
