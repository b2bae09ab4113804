#include "hca/send_queue.h"

#include <errno.h>
#include <stdlib.h>

enum {
    RELIABLE = 1 << IBV_QPT_RC | 1 << IBV_QPT_XRC_SEND,
    CONNECTED = RELIABLE | 1 << IBV_QPT_UC,
    ANY = CONNECTED | 1 << IBV_QPT_UD,
};

// Every QP gets at least this much inline room, as on hardware, where it shares space with SGEs.
enum { LEAST_INLINE = 64 };

// clang-format off
const struct request_kind request_kinds[REQUEST_KINDS] = {
    [IBV_WR_SEND] =
        {"SEND", REQUEST_SENDS, IBV_WC_SEND, ANY},
    [IBV_WR_SEND_WITH_IMM] =
        {"SEND_WITH_IMM", REQUEST_SENDS | REQUEST_IMMEDIATE, IBV_WC_SEND, ANY},
    [IBV_WR_SEND_WITH_INV] =
        {"SEND_WITH_INV", REQUEST_SENDS | REQUEST_INVALIDATES, IBV_WC_SEND, RELIABLE},
    [IBV_WR_RDMA_WRITE] =
        {"RDMA_WRITE", REQUEST_WRITES, IBV_WC_RDMA_WRITE, CONNECTED},
    [IBV_WR_RDMA_WRITE_WITH_IMM] =
        {"RDMA_WRITE_WITH_IMM", REQUEST_WRITES | REQUEST_IMMEDIATE, IBV_WC_RDMA_WRITE, CONNECTED},
    [IBV_WR_RDMA_READ] =
        {"RDMA_READ", REQUEST_READS, IBV_WC_RDMA_READ, RELIABLE},
    [IBV_WR_ATOMIC_CMP_AND_SWP] =
        {"ATOMIC_CMP_AND_SWP", REQUEST_ATOMIC, IBV_WC_COMP_SWAP, RELIABLE},
    [IBV_WR_ATOMIC_FETCH_AND_ADD] =
        {"ATOMIC_FETCH_AND_ADD", REQUEST_ATOMIC, IBV_WC_FETCH_ADD, RELIABLE},
    [IBV_WR_ATOMIC_WRITE] =
        {"ATOMIC_WRITE", REQUEST_ATOMIC_WRITE, IBV_WC_ATOMIC_WRITE, RELIABLE},
    [IBV_WR_LOCAL_INV] =
        {"LOCAL_INV", REQUEST_LOCAL, IBV_WC_LOCAL_INV, CONNECTED},
    [IBV_WR_BIND_MW] =
        {"BIND_MW", REQUEST_LOCAL, IBV_WC_BIND_MW, CONNECTED},
};
// clang-format on

int send_queue_init(struct send_queue *queue, const struct ibv_qp_cap *cap, struct refusal *why)
{
    *queue = (struct send_queue){
        .depth = cap->max_send_wr ? next_power_of_two(cap->max_send_wr) : 0,
        .max_sge = max_u32(cap->max_send_sge, 1),
        .max_read_sge = HCA_MAX_SGE,
        .max_message = HCA_MAX_MESSAGE,
        .max_inline = max_u32(cap->max_inline_data, LEAST_INLINE),
    };

    uint32_t room = max_u32(queue->max_sge * sizeof(struct ibv_sge), queue->max_inline);
    queue->stride = (uint16_t)align_up(sizeof(struct send_request) + room, CACHE_LINE);
    if (queue->depth == 0)
        return 0;
    queue->index_mask = queue->depth - 1;
    queue->slots = aligned_alloc(CACHE_LINE, (size_t)queue->depth * queue->stride);
    return queue->slots ? 0 : refuse(why, ENOMEM, "no memory for %u sends", cap->max_send_wr);
}

void send_queue_free(struct send_queue *queue)
{
    free(queue->slots);
}

static int copy_inline(const struct send_queue *queue, struct send_request *request,
                       const struct ibv_send_wr *wr, struct refusal *why)
{
    uint8_t *to = (uint8_t *)request->sges;

    if (unlikely(request->traits & (REQUEST_READS | REQUEST_ATOMIC)))
        return refuse(why, EINVAL, "%s cannot be IBV_SEND_INLINE", request_kinds[wr->opcode].name);
    if (unlikely(request->length > queue->max_inline))
        return refuse(why, ENOMEM, "%u bytes are inline; the QP's max_inline_data is %u",
                      request->length, queue->max_inline);
    for (int i = 0; i < wr->num_sge; to += wr->sg_list[i++].length)
        if (wr->sg_list[i].length)
            copy_payload(to, (const void *)(uintptr_t)wr->sg_list[i].addr, wr->sg_list[i].length);
    return 0;
}

static ALWAYS_INLINE int copy_buffers(const struct send_queue *queue, struct send_request *request,
                                      const struct ibv_send_wr *wr, struct refusal *why)
{
    uint64_t length = 0;

    if (unlikely((uint32_t)wr->num_sge > queue->max_sge))
        return refuse(why, EINVAL, "num_sge is %d; the QP's max_send_sge is %u", wr->num_sge,
                      queue->max_sge);
    if (unlikely(wr->num_sge && !wr->sg_list))
        return refuse(why, EINVAL, "num_sge is %d, but sg_list is NULL", wr->num_sge);
    if (likely(wr->num_sge == 1)) {
        __builtin_prefetch((const void *)(uintptr_t)wr->sg_list->addr);
        length = wr->sg_list->length;
        request->sges[0] = *wr->sg_list;
    } else {
        for (int i = 0; i < wr->num_sge; i++) {
            length += wr->sg_list[i].length;
            request->sges[i] = wr->sg_list[i];
        }
    }
    // Hardware takes a message that is too long, and fails it later.
    request->length = (uint32_t)min_u64(length, UINT32_MAX);
    return wr->send_flags & IBV_SEND_INLINE ? copy_inline(queue, request, wr, why) : 0;
}

static int copy_datagram(struct send_request *request, const struct ibv_send_wr *wr,
                         struct refusal *why)
{
    if (unlikely(!wr->wr.ud.ah))
        return refuse(why, EINVAL, "wr.ud.ah is NULL");
    request->datagram.route = container_of(wr->wr.ud.ah, struct address_handle, ibv)->route;
    request->datagram.qp = wr->wr.ud.remote_qpn;
    request->datagram.qkey = wr->wr.ud.remote_qkey;
    return 0;
}

static int copy_bind(struct send_request *request, const struct ibv_send_wr *wr,
                     struct refusal *why)
{
    const struct ibv_mw_bind_info *info = &wr->bind_mw.bind_info;

    if (!wr->bind_mw.mw || (!info->mr && info->length))
        return refuse(why, EINVAL, "bind_mw needs a window and a region");
    if (info->mw_access_flags & ~(ACCESS_REMOTE | IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_ZERO_BASED))
        return refuse(why, EINVAL, "mw_access_flags %#x has flags that a window cannot",
                      info->mw_access_flags);
    request->bind = (struct key_bind){.address = info->addr,
                                      .length = info->length,
                                      .window = wr->bind_mw.mw->handle,
                                      .new_key = wr->bind_mw.rkey,
                                      .region = info->mr ? info->mr->lkey : 0,
                                      .access = info->mw_access_flags};
    return 0;
}

static void copy_remote(struct send_request *request, const struct ibv_send_wr *wr)
{
    request->xrc_srq = wr->qp_type.xrc.remote_srqn;
    if (request->traits & REQUEST_ATOMIC) {
        bool adds = wr->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;

        request->remote_address = wr->wr.atomic.remote_addr;
        request->rkey = wr->wr.atomic.rkey;
        request->atomic.swap_add = adds ? wr->wr.atomic.compare_add : wr->wr.atomic.swap;
        request->atomic.compare = adds ? 0 : wr->wr.atomic.compare_add;
    } else {
        request->remote_address = wr->wr.rdma.remote_addr;
        request->rkey = wr->wr.rdma.rkey;
    }
}

static int check_reply_request(const struct send_queue *queue, const struct ibv_send_wr *wr,
                               struct refusal *why)
{
    if (wr->opcode == IBV_WR_RDMA_READ && wr->num_sge > (int)queue->max_read_sge)
        return refuse(why, EINVAL, "num_sge is %d; for a READ the device's max_sge_rd is %u",
                      wr->num_sge, queue->max_read_sge);
    if (wr->opcode != IBV_WR_RDMA_READ && queue->lacks_atomics)
        return refuse(why, EINVAL, "%s needs atomics, but the device's atomic_cap is NONE",
                      request_kinds[wr->opcode].name);
    return 0;
}

static COLD int refuse_opcode(enum ibv_wr_opcode opcode, struct refusal *why)
{
    if ((unsigned)opcode >= REQUEST_KINDS || !request_kinds[opcode].name)
        return refuse(why, EINVAL, "opcode %d is not one that this device has", opcode);
    return refuse(why, EINVAL, "a QP of this type cannot do %s", request_kinds[opcode].name);
}

ALWAYS_INLINE int send_queue_post(struct send_queue *queue, enum ibv_qp_type type,
                                  const struct ibv_send_wr *wr, struct refusal *why)
{
    if (unlikely((unsigned)wr->opcode >= REQUEST_KINDS ||
                 !(request_kinds[wr->opcode].qp_types & 1U << type)))
        return refuse_opcode(wr->opcode, why);
    if (unlikely(queue->missing_opcodes >> wr->opcode & 1))
        return refuse(why, EINVAL, "the device's transport has no %s",
                      request_kinds[wr->opcode].name);
    if (unlikely(queue->posted - atomic_load_explicit(&queue->freed, memory_order_acquire) ==
                 queue->depth))
        return refuse(why, ENOMEM,
                      "the send queue is full, with %u requests; a slot comes free only when its "
                      "completion or a later one is polled",
                      queue->depth);

    struct send_request *request = send_queue_at(queue, queue->posted);
    int error = 0;

    prefetch_for_write(send_queue_at(queue, queue->posted + SEND_QUEUE_PREFETCH));
    prefetch_for_write(send_queue_at(queue, queue->posted + SEND_QUEUE_PREFETCH)->sges);
    request->wr_id = wr->wr_id;
    request->immediate = wr->imm_data;
    request->length = 0;
    request->opcode = (uint8_t)wr->opcode;
    request->traits = request_kinds[wr->opcode].traits;
    request->flags = (uint8_t)wr->send_flags;
    request->status = IBV_WC_SUCCESS;
    request->is_placed = false;
    if (type == IBV_QPT_UD)
        error = copy_datagram(request, wr, why);
    else if (unlikely(wr->opcode == IBV_WR_BIND_MW))
        error = copy_bind(request, wr, why);
    else
        copy_remote(request, wr);
    if (request->traits & REQUEST_AWAITS_REPLY)
        error = check_reply_request(queue, wr, why);
    if (likely(!error && !(request->traits & REQUEST_LOCAL)))
        error = copy_buffers(queue, request, wr, why);
    if (likely(!error))
        queue->posted++;
    return error;
}
