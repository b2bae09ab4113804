#include "hca/receive_queue.h"

#include <errno.h>
#include <stdlib.h>

// The queues and buffers of many QPs outgrow the cache.
enum { PREFETCH_AHEAD = 8 };

static struct receive_request *slot_at(const struct receive_queue *queue, uint32_t index)
{
    return (void *)(queue->slots + (size_t)(index & queue->index_mask) * queue->stride);
}

int receive_queue_init(struct receive_queue *queue, uint32_t depth, uint32_t max_sge,
                       struct refusal *why)
{
    *queue = (struct receive_queue){0};
    if (depth == 0)
        return 0;
    queue->depth = next_power_of_two(depth);
    queue->index_mask = queue->depth - 1;
    queue->max_sge = max_u32(max_sge, 1);
    queue->stride =
        offsetof(struct receive_request, sges) + queue->max_sge * sizeof(struct ibv_sge);
    queue->slots = malloc((size_t)queue->depth * queue->stride);
    return queue->slots ? 0 : refuse(why, ENOMEM, "no memory for %u receives", depth);
}

void receive_queue_free(struct receive_queue *queue)
{
    free(queue->slots);
}

ALWAYS_INLINE int receive_queue_post(struct receive_queue *queue, const struct ibv_recv_wr *wr,
                                     struct refusal *why)
{
    if (unlikely(receive_queue_count(queue) == queue->depth))
        return refuse(why, ENOMEM, "the receive queue is full, with %u requests", queue->depth);
    if (unlikely((uint32_t)wr->num_sge > queue->max_sge))
        return refuse(why, EINVAL, "num_sge is %d; the queue was made for at most %u", wr->num_sge,
                      queue->max_sge);
    if (unlikely(wr->num_sge && !wr->sg_list))
        return refuse(why, EINVAL, "num_sge is %d, but sg_list is NULL", wr->num_sge);

    struct receive_request *request = slot_at(queue, queue->posted++);
    uint64_t length = 0;

    prefetch_for_write(slot_at(queue, queue->posted + PREFETCH_AHEAD));
    request->wr_id = wr->wr_id;
    request->sge_count = (uint32_t)wr->num_sge;
    for (int i = 0; i < wr->num_sge; i++) {
        request->sges[i] = wr->sg_list[i];
        length += wr->sg_list[i].length;
    }
    request->length = (uint32_t)min_u64(length, HCA_MAX_MESSAGE);
    queue->longest = max_u32(queue->longest, request->length);
    return 0;
}

ALWAYS_INLINE bool receive_queue_take(struct receive_queue *queue, struct receive_request *request)
{
    if (receive_queue_count(queue) == 0)
        return false;

    const struct receive_request *oldest = slot_at(queue, queue->taken++);

    __builtin_prefetch(slot_at(queue, queue->taken + PREFETCH_AHEAD));
    if (receive_queue_count(queue) > 1 && slot_at(queue, queue->taken + 1)->sge_count)
        prefetch_for_write((void *)(uintptr_t)slot_at(queue, queue->taken + 1)->sges->addr);
    request->wr_id = oldest->wr_id;
    request->length = oldest->length;
    request->sge_count = oldest->sge_count;
    if (likely(oldest->sge_count == 1))
        request->sges[0] = oldest->sges[0];
    else
        memcpy(request->sges, oldest->sges, oldest->sge_count * sizeof *oldest->sges);
    return true;
}

const struct ibv_sge *receive_queue_peek(const struct receive_queue *queue)
{
    if (receive_queue_count(queue) == 0)
        return NULL;

    const struct receive_request *oldest = slot_at(queue, queue->taken);
    return oldest->sge_count ? oldest->sges : NULL;
}
