#include "device/direct.h"

#include "device/copy_help.h"
#include "device/endpoint.h"
#include "device/gpu_direct.h"
#include "device/peer.h"
#include "device/progress.h"
#include "link/shm_detour.h"
#include "os/log.h"
#include "os/thread.h"
#include "transport/requester.h"

#include <errno.h>

enum { SHORT_WRITE = 1024 };

// The peer's QP, if it is on this host and takes this QP's packets. Else NULL.
static const struct qp_view *willing_responder(const struct endpoint *endpoint)
{
    struct direct_caller caller = direct_caller_of(&endpoint->transport);

    if (!endpoint->destination.peer || caller.type == IBV_QPT_UD)
        return NULL;
    return direct_responder(peer_published(endpoint->destination.peer), &caller);
}

void direct_learn_progress(struct endpoint *endpoint, uint64_t now)
{
    const struct qp_view *view = willing_responder(endpoint);

    // Where faults lose ACKs, they must be missed. But one that has gone can send no other.
    if (!view || (endpoint->destination.is_lossy && peer_is_alive(endpoint->destination.peer)))
        return;

    uint32_t expected = atomic_load(&view->expected_psn);

    // The program may have taken its completion and ended before the delivering thread went on.
    if (atomic_load(&view->delivered_psn) == psn_add(expected, 1) &&
        !peer_is_alive(endpoint->destination.peer))
        expected = psn_add(expected, 1);
    // Again, or that could be the PSN of a QP that has been reset in between.
    if (willing_responder(endpoint))
        requester_note_executed(&endpoint->transport, expected, now);
}

static bool peer_is_relaying(const struct endpoint *endpoint)
{
    const struct qp_view *view = published_qp(peer_published(endpoint->destination.peer),
                                              endpoint->transport.qp.attr.dest_qp_num);

    return view->is_relaying && atomic_load(&view->local_peer) == endpoint->number;
}

bool direct_peer_is_only_slow(struct endpoint *endpoint, uint64_t now)
{
    const struct destination *destination = &endpoint->destination;
    const struct requester *requester = &endpoint->transport.requester;

    if (destination->is_sought)
        return true;
    if (!destination->peer)
        return false;
    if (tap_fit_path(endpoint)) // it has been given faults, and probes will find what they took
        return true;

    // Asked first: what it has taken from the ring by now also shows in what it publishes.
    bool is_behind =
        !shm_channel_has_passed(&destination->peer->channel, destination->last_request);
    direct_learn_progress(endpoint, now);
    if (!peer_is_alive(destination->peer))
        return false;
    // It is as much behind if a retry has yet to find room in its ring.
    if (is_behind || peer_is_relaying(endpoint) || now < requester->deadline ||
        (requester->next_psn == requester->unacknowledged_psn && endpoint->is_pending))
        return true;

    // It may have stopped between reading a request and answering it. Else that has been lost.
    if (destination->is_lossy)
        return now >= requester->timeout_at && thread_is_stopped_or_gone(shm_segment_living_thread(
                                                   destination->peer->channel.segment));

    // It may have taken a READ, and still be sending the response.
    const struct qp_view *view = willing_responder(endpoint);
    uint32_t taken = view ? psn_distance(requester->unacknowledged_psn, view->expected_psn) : 0;
    return taken && taken <= psn_distance(requester->unacknowledged_psn, requester->fresh_psn);
}

// If the responder would allow the request, finds the bytes that are yet to be copied.
static bool target_allows(const struct endpoint *endpoint, const struct send_request *request,
                          struct direct_place *target)
{
    const struct peer *peer = endpoint->destination.peer;
    struct direct_request asked = direct_request_of(&endpoint->transport, request);

    if (!direct_target_allows(peer_published(peer), &asked, target))
        return false;
    target->address += endpoint->copied;
    return request->length || peer_is_alive(peer);
}

static bool kernel_can_copy(const struct qp *qp, const struct span_list *spans)
{
    // The kernel reports a missing page by itself, which is all that on-demand memory needs.
    for (uint32_t i = 0; i < spans->count; i++)
        if (spans->spans[i].kind && spans->spans[i].kind != qp->is.keys->kinds[MEMORY_ON_DEMAND])
            return false;
    return true;
}

static _Atomic uint64_t *placed_word(const struct endpoint *endpoint)
{
    return &published_qp(peer_published(endpoint->destination.peer),
                         endpoint->transport.qp.attr.dest_qp_num)
                ->placed;
}

// For a message that completes a receive: the target is to wait for a length. The top bit tells
// this from the zero that a reset leaves.
static uint64_t placing_mark(const struct endpoint *endpoint)
{
    return 1ULL << 63 | (uint64_t)endpoint->transport.requester.next_psn << 32;
}

// Returns false if the target has been reset since the first byte was placed.
static bool finish_placing(const struct endpoint *endpoint, const struct send_request *request)
{
    return atomic_compare_exchange_strong(
        placed_word(endpoint), &(uint64_t){placing_mark(endpoint)},
        (uint64_t)endpoint->transport.requester.next_psn << 32 | request->length);
}

static bool is_plain(const struct span_list *spans)
{
    for (uint32_t i = 0; i < spans->count; i++)
        if (spans->spans[i].kind)
            return false;
    return true;
}

// What is copied in one go.
struct piece {
    struct direct_place target;
    uint8_t *mapped; // where that lies in this process, or NULL
    uint32_t length;
    uint32_t helped; // bytes behind those, that the target has copied
    enum shm_copy_way way;
    bool detours;
    struct span_list local;
};

static bool is_on_gpu(const struct direct_place *place)
{
    return place->memory >= MEMORY_GPU;
}

// Returns the bytes copied, which may be none, or minus an errno value.
static ssize_t announce_and_copy(struct endpoint *endpoint, const struct send_request *request,
                                 const struct piece *piece)
{
    struct shm_channel *channel = &endpoint->destination.peer->channel;
    const struct direct_place *target = &piece->target;
    struct direct_place confirmed = {0};
    bool writes = piece->way != SHM_READ;
    struct shm_copy_slot *slot =
        shm_copy_announce(channel, target->key, endpoint->transport.qp.attr.dest_qp_num,
                          target->address, piece->length, is_on_gpu(target));
    ssize_t copied = -EINVAL;

    if (!slot)
        return 0;
    if (target_allows(endpoint, request, &confirmed) && confirmed.address == target->address &&
        confirmed.key == target->key && confirmed.sharing == target->sharing) {
        if (unlikely(is_on_gpu(target)))
            copied = gpu_direct_copy(endpoint, writes, &piece->local, target->address)
                         ? (ssize_t)piece->length
                         : -EINVAL;
        else if (unlikely(piece->detours))
            copied = shm_detour_run(channel, slot, writes, piece->local.spans, piece->mapped);
        else
            copied = shm_copy_run(channel, slot, piece->way, &piece->local, piece->mapped);
    }
    shm_copy_withdraw(slot);
    return copied;
}

// The same, for a piece that the target may copy the second half of.
static ssize_t copy_with_help(struct endpoint *endpoint, const struct send_request *request,
                              struct piece *piece)
{
    struct help help = copy_help_ask(endpoint, request, piece->mapped, &piece->length);

    if (!help.length)
        return announce_and_copy(endpoint, request, piece);
    piece->local.spans[0].length = piece->length;
    if (piece->way == SHM_WRITE)
        piece->way = SHM_WRITE_IN_ANY_ORDER;

    ssize_t copied = announce_and_copy(endpoint, request, piece);
    uint32_t helped = copy_help_settle(endpoint, &help);

    if (copied != piece->length)
        return copied;
    piece->helped = helped;
    return copied + helped;
}

// And the same, for the next piece of the request. It also says how many the target has copied.
static ssize_t copy_piece(struct endpoint *endpoint, struct send_request *request, bool on_gpu,
                          uint32_t *helped)
{
    const struct qp *qp = &endpoint->transport.qp;
    bool writes = !(request->traits & REQUEST_READS);
    struct piece piece;

    piece.target = (struct direct_place){0};
    piece.helped = 0;
    piece.way = writes ? SHM_WRITE : SHM_READ;
    piece.length =
        min_u32(request->length - endpoint->copied, on_gpu ? GPU_DIRECT_PIECE : DIRECT_PIECE);
    if (!target_allows(endpoint, request, &piece.target) || is_on_gpu(&piece.target) != on_gpu)
        return -EINVAL;
    piece.mapped =
        peer_pages_map(endpoint->device, endpoint->destination.peer, &piece.target, &piece.length);
    if (qp_find_send(qp, request, endpoint->copied, piece.length, &piece.local) != KEY_OK ||
        (!on_gpu && !kernel_can_copy(qp, &piece.local)))
        return -EINVAL;
    if (piece.length == 0)
        return 0;
    if (piece.mapped && !is_plain(&piece.local))
        piece.mapped = NULL;
    if (unlikely(!request_is_one_sided(request)) && endpoint->copied == 0)
        *placed_word(endpoint) = placing_mark(endpoint);

    struct span *first = piece.local.spans;
    piece.detours =
        !on_gpu && shm_detour_suits(first, piece.target.address, writes) && shm_detour_suits_cpu();
    if (unlikely(piece.detours))
        piece.length = first->length = min_u32(first->length, SHM_DETOUR_MAX);

    ssize_t copied = on_gpu || piece.length < COPY_HELP_MIN
                         ? announce_and_copy(endpoint, request, &piece)
                         : copy_with_help(endpoint, request, &piece);
    endpoint->destination.mapped_rkey = piece.mapped ? piece.target.key : 0;
    endpoint->destination.mapped_shift =
        (uintptr_t)piece.mapped - endpoint->copied - request->remote_address;
    if (piece.mapped && copied > 0)
        endpoint->transport.counters->mapped_bytes += (uint64_t)copied;
    *helped = piece.helped;
    return copied;
}

// A seccomp filter can come at any time, and can refuse writing alone.
static COLD void give_up_copies(struct endpoint *endpoint, int error)
{
    struct peer *peer = endpoint->destination.peer;

    if (atomic_exchange(&peer->allows_copies, false))
        log_info("cannot copy to or from process %d (%s), so WRITE and READ go as packets",
                 peer->channel.segment->header.pid, strerror(error));
    endpoint->transport.path.has_shortcut = false;
    endpoint_publish(endpoint);
}

// Of a message in host memory that completes a receive.
static bool is_worth_placing(struct endpoint *endpoint, const struct send_request *request)
{
    struct copy_race *race = &endpoint->destination.race;

    if (request->length < LONG_MESSAGE || endpoint->transport.service != SERVICE_RC ||
        (request->traits & REQUEST_AWAITS_REPLY))
        return false;
    if (!race->began)
        copy_race_begin(race, request->length, clock_now());
    return race->way == COPY_DIRECTLY;
}

enum direct_result direct_advance(struct endpoint *endpoint, uint32_t *moved)
{
    struct transport *transport = &endpoint->transport;

    if (unlikely(peer_published(endpoint->destination.peer)->faults.demand)) {
        tap_fit_path(endpoint);
        return DIRECT_ADVANCED;
    }

    struct send_request *request = requester_offered(transport);
    bool on_gpu = qp_has_stages(&transport->qp) && gpu_direct_applies(endpoint);

    if (unlikely(!on_gpu && !request_is_one_sided(request)) &&
        !is_worth_placing(endpoint, request)) {
        endpoint->copied = 0;
        requester_shortcut_declined(transport);
        return DIRECT_ADVANCED;
    }
    if (!requester_is_settled(transport)) {
        direct_learn_progress(endpoint, progress_time());
        if (requester_is_settled(transport))
            return DIRECT_ADVANCED;
        // An ACK that was not asked for is slower than another look.
        return transport->requester.since_ack_asked ? DIRECT_BUSY : DIRECT_WAITS;
    }

    uint32_t helped = 0;
    ssize_t copied = copy_piece(endpoint, request, on_gpu, &helped);

    if (unlikely(copied < 0)) {
        if (copied != -EINVAL && copied != -EFAULT && copied != -ESRCH && copied != -ENOMEM)
            give_up_copies(endpoint, (int)-copied);
        endpoint->copied = 0;
        requester_shortcut_declined(transport);
        return DIRECT_ADVANCED;
    }
    *moved = (uint32_t)copied - helped;
    endpoint->copied += (uint32_t)copied;
    transport->counters->helped_bytes += helped;
    if (endpoint->copied < request->length)
        return copied ? DIRECT_ADVANCED : DIRECT_BUSY;
    endpoint->copied = 0;
    if (likely(request_is_one_sided(request)))
        requester_shortcut_done(transport);
    else if (finish_placing(endpoint, request))
        requester_shortcut_placed(transport);
    else
        requester_shortcut_declined(transport);
    return DIRECT_ADVANCED;
}

// A mapped copy needs no address in its announcement, so one check after that is enough.
NOINLINE bool direct_write_predicted(struct endpoint *endpoint)
{
    struct transport *transport = &endpoint->transport;
    struct peer *peer = endpoint->destination.peer;
    struct span_list local;

    if (!endpoint->destination.mapped_rkey || !requester_predicts_write(transport) ||
        endpoint->copied || peer_published(peer)->faults.demand)
        return false;

    const struct send_request *request = requester_offered(transport);
    uint32_t length = request->length;

    local.count = 1;
    local.spans[0] =
        (struct span){(uint8_t *)qp_find_plain_send(&transport->qp, request), length, NULL};
    if (unlikely(length == 0 || length > SHORT_WRITE || !local.spans[0].start))
        return false;

    struct direct_request asked = direct_request_of(transport, request);
    struct direct_place target = {0};
    struct shm_copy_slot *slot =
        shm_copy_announce(&peer->channel, asked.rkey, asked.caller.dest_qp, 0, length, false);
    uint8_t *mapped;
    ssize_t copied = 0;

    if (unlikely(!slot))
        return false;
    if (likely(direct_target_allows(peer_published(peer), &asked, &target) &&
               (mapped = peer_pages_map(endpoint->device, peer, &target, &length)) &&
               length == asked.length))
        copied = shm_copy_run(&peer->channel, slot, SHM_WRITE, &local, mapped);
    shm_copy_withdraw(slot);
    if (unlikely(copied <= 0))
        return false;
    transport->counters->mapped_bytes += (uint64_t)copied;
    if (unlikely(copied < asked.length))
        endpoint->copied = (uint32_t)copied;
    else
        requester_shortcut_done(transport);
    return true;
}

void direct_show_receive(struct endpoint *endpoint)
{
    const struct qp *qp = &endpoint->transport.qp;
    struct receive_view *view = &endpoint->view->next_receive;
    const struct ibv_sge *first = qp->holds_receive ? NULL : receive_queue_peek(&qp->receives);

    if (first) {
        atomic_store_explicit(&view->address, first->addr, memory_order_relaxed);
        atomic_store_explicit(&view->key, first->lkey, memory_order_relaxed);
    }
    atomic_store_explicit(&view->length, first ? first->length : 0, memory_order_release);
}
