// The responder's checks for a direct copy (direct.h), made against what its process publishes.
#pragma once

#include "device/published.h"
#include "transport/transport.h"

// Who asks: all that the responder would see in a packet's headers.
struct direct_caller {
    uint32_t qp, dest_qp, psn;
    uint16_t mtu, pkey;
    uint8_t type; // enum ibv_qp_type
};

struct direct_request {
    struct direct_caller caller;
    uint32_t traits; // enum request_trait
    uint32_t rkey, length;
    uint64_t remote_address;
};

// Where some registered bytes lie in their process.
struct direct_place {
    uint64_t address;
    uint32_t key, sharing;
    uint8_t memory; // enum memory_type
};

static ALWAYS_INLINE struct direct_caller direct_caller_of(const struct transport *transport)
{
    const struct qp *qp = &transport->qp;

    return (struct direct_caller){.qp = qp->is.number,
                                  .dest_qp = qp->attr.dest_qp_num,
                                  .psn = transport->requester.next_psn,
                                  .mtu = (uint16_t)qp->mtu,
                                  .pkey = qp->pkey,
                                  .type = (uint8_t)qp->is.type};
}

static ALWAYS_INLINE struct direct_request direct_request_of(const struct transport *transport,
                                                             const struct send_request *request)
{
    return (struct direct_request){direct_caller_of(transport), request->traits, request->rkey,
                                   request->length, request->remote_address};
}

// The target's QP, if it takes the caller's packets. Else NULL.
static ALWAYS_INLINE const struct qp_view *direct_responder(struct published *target,
                                                            const struct direct_caller *caller)
{
    const struct qp_view *view = published_qp(target, caller->dest_qp);
    bool is_willing = atomic_load(&view->local_peer) == caller->qp && view->type == caller->type &&
                      pkeys_match(view->pkey, caller->pkey);

    return is_willing ? view : NULL;
}

// Returns whether the responder would allow the request. Unless that is empty, it says where it is.
static ALWAYS_INLINE bool direct_target_allows(struct published *target,
                                               const struct direct_request *request,
                                               struct direct_place *place)
{
    const struct qp_view *view = direct_responder(target, &request->caller);
    bool sends = request->traits & REQUEST_SENDS;
    uint32_t access =
        request->traits & REQUEST_WRITES ? IBV_ACCESS_REMOTE_WRITE : IBV_ACCESS_REMOTE_READ;

    if (unlikely(!view || atomic_load(&view->expected_psn) != request->caller.psn ||
                 view->mtu != request->caller.mtu ||
                 (sends ? view->next_receive.length < request->length
                        : !(atomic_load(&view->access) & access))))
        return false;
    if (unlikely(request->length == 0))
        return true;

    struct key_use use = {.key = sends ? view->next_receive.key : request->rkey,
                          .domain = view->domain,
                          .access = sends ? IBV_ACCESS_LOCAL_WRITE : access,
                          .address = sends ? view->next_receive.address : request->remote_address,
                          .length = request->length};
    struct key_grant grant;

    // A window is revoked on the data path, where nothing can wait for a copy to end.
    if (unlikely(key_check(published_keys(target), &use, &grant) != KEY_OK ||
                 grant.type != KEY_REGION || grant.memory == MEMORY_ABSENT))
        return false;
    *place = (struct direct_place){grant.start, use.key, grant.sharing, grant.memory};
    return true;
}
