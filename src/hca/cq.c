#include "hca/cq.h"

#include "hca/limits.h"

#include <errno.h>
#include <stdlib.h>

static struct completion *entry_at(const struct cq *cq, uint32_t position)
{
    return &cq->entries[(cq->head + position) & cq->capacity];
}

static void set_count(struct cq *cq, uint32_t count)
{
    atomic_store_explicit(&cq->count, count, memory_order_relaxed);
}

int cq_init(struct cq *cq, int entries, const struct cq_hooks *hooks, struct refusal *why)
{
    *cq = (struct cq){.hooks = hooks};
    return cq_resize(cq, entries, why);
}

void cq_free(struct cq *cq)
{
    free(cq->entries);
}

int cq_resize(struct cq *cq, int entries, struct refusal *why)
{
    if (entries < 1 || entries > HCA_MAX_CQE)
        return refuse(why, EINVAL, "cqe is %d; it must be 1 to %d", entries, HCA_MAX_CQE);

    uint32_t size = next_power_of_two((uint32_t)entries + 1);
    struct completion *spare = malloc(size * sizeof *spare);
    if (!spare)
        return refuse(why, ENOMEM, "no memory for %d completions", entries);

    lock_acquire(&cq->lock);
    uint32_t count = cq_count(cq);
    bool fits = count <= (uint32_t)entries;
    if (fits) {
        struct completion *old = cq->entries;

        for (uint32_t i = 0; i < count; i++)
            spare[i] = *entry_at(cq, i);
        cq->entries = spare;
        cq->head = 0;
        cq->capacity = size - 1;
        spare = old;
    }
    lock_release(&cq->lock);
    free(spare);
    return fits ? 0 : refuse(why, EINVAL, "cqe is %d, but %u completions wait", entries, count);
}

static void release_send_slots(const struct completion *completion)
{
    if (completion->freed)
        atomic_store_explicit(completion->freed, completion->freed_up_to, memory_order_release);
}

// Returns whether there is room now.
static COLD bool handle_overrun(struct cq *cq)
{
    if (cq->ignores_overrun) {
        release_send_slots(entry_at(cq, 0));
        cq->head++;
        set_count(cq, cq_count(cq) - 1);
        return true;
    }
    if (!cq->overrun)
        cq->hooks->overrun(cq);
    cq->overrun = true;
    return false;
}

// Field by field. As a whole, it would be put together on the stack and read back, which stalls.
static ALWAYS_INLINE void copy_completion(struct completion *to, const struct completion *from)
{
    to->wc.wr_id = from->wc.wr_id;
    to->wc.status = from->wc.status;
    to->wc.opcode = from->wc.opcode;
    to->wc.vendor_err = from->wc.vendor_err;
    to->wc.byte_len = from->wc.byte_len;
    to->wc.imm_data = from->wc.imm_data;
    to->wc.qp_num = from->wc.qp_num;
    to->wc.src_qp = from->wc.src_qp;
    to->wc.wc_flags = from->wc.wc_flags;
    to->wc.pkey_index = from->wc.pkey_index;
    to->wc.slid = from->wc.slid;
    to->wc.sl = from->wc.sl;
    to->wc.dlid_path_bits = from->wc.dlid_path_bits;
    to->freed = from->freed;
    to->freed_up_to = from->freed_up_to;
    to->time = from->time;
}

ALWAYS_INLINE void cq_add(struct cq *cq, const struct completion *completion, bool solicited)
{
    lock_acquire(&cq->lock);
    if (likely(cq_count(cq) < cq->capacity && !cq->overrun) || handle_overrun(cq)) {
        struct completion *entry = entry_at(cq, cq_count(cq));

        copy_completion(entry, completion);
        if (unlikely(cq->timestamp))
            entry->time = cq->timestamp();
        set_count(cq, cq_count(cq) + 1);
        if (unlikely(cq->arming != CQ_UNARMED) &&
            (cq->arming == CQ_ARMED_ANY || solicited || completion->wc.status != IBV_WC_SUCCESS)) {
            cq->arming = CQ_UNARMED;
            cq->hooks->notify(cq);
        }
    }
    lock_release(&cq->lock);
}

ALWAYS_INLINE int cq_poll(struct cq *cq, int most, struct ibv_wc *wc)
{
    if (cq_count(cq) == 0 || most <= 0)
        return 0;

    lock_acquire(&cq->lock);
    uint32_t taken = min_u32(cq_count(cq), (uint32_t)most);
    for (uint32_t i = 0; i < taken; i++) {
        wc[i] = entry_at(cq, i)->wc;
        release_send_slots(entry_at(cq, i));
    }
    cq->head += taken;
    set_count(cq, cq_count(cq) - taken);
    lock_release(&cq->lock);
    return (int)taken;
}

bool cq_poll_one(struct cq *cq, struct completion *completion)
{
    if (cq_count(cq) == 0)
        return false;

    lock_acquire(&cq->lock);
    bool found = cq_count(cq) != 0;
    if (found) {
        *completion = *entry_at(cq, 0);
        release_send_slots(completion);
        cq->head++;
        set_count(cq, cq_count(cq) - 1);
    }
    lock_release(&cq->lock);
    return found;
}

bool cq_arm(struct cq *cq, bool solicited_only)
{
    lock_acquire(&cq->lock);
    bool was_unarmed = cq->arming == CQ_UNARMED;
    if (was_unarmed || !solicited_only)
        cq->arming = solicited_only ? CQ_ARMED_SOLICITED : CQ_ARMED_ANY;
    lock_release(&cq->lock);
    return was_unarmed;
}

void cq_forget_qp(struct cq *cq, uint32_t qp_number)
{
    uint32_t kept = 0;

    lock_acquire(&cq->lock);
    for (uint32_t i = 0; i < cq_count(cq); i++)
        if (entry_at(cq, i)->wc.qp_num != qp_number)
            *entry_at(cq, kept++) = *entry_at(cq, i);
    set_count(cq, kept);
    lock_release(&cq->lock);
}
