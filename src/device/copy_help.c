#include "device/copy_help.h"

#include "device/endpoint.h"
#include "link/shm_copy.h"
#include "transport/requester.h"

enum {
    PAGE = 4096,
    KEPT_AT_END = PAGE, // since a region's last page may be the one that is not mapped
    // The split moves by one share at a time, towards where both would finish together.
    SHARES = 64,
    MOST_HANDICAP = 16,
    // An offer that nobody takes costs a system call or two, so then most are left out.
    TRIES = 4,
    PIECES_PER_TRIES = 64,
};

// Longer than a part usually takes. After it, the target is suspected of having stopped.
#define PATIENCE (300 * MICROSECOND)

union terms {
    struct {
        struct direct_request request;
        struct direct_place local; // of the offered part, in the initiator
        uint64_t instance;         // the initiator's
        uint32_t offset, length;   // of that part
        bool is_mapped;
    };
    uint64_t words[OFFER_TERM_WORDS];
};

_Static_assert(sizeof(union terms) == sizeof(((struct copy_offer *)0)->terms), "the terms fit");

static struct copy_offer *offer_of(const struct endpoint *initiator)
{
    return &peer_published(initiator->destination.peer)
                ->offers[initiator->device->membership.self.prefix];
}

static bool change_state(struct copy_offer *offer, uint64_t status, enum offer_state from,
                         enum offer_state to)
{
    uint64_t serial = status - status % OFFER_STATES;

    return atomic_compare_exchange_strong(&offer->status, &(uint64_t){serial + from}, serial + to);
}

// Only for a request whose bytes are one piece of plain memory.
static bool find_local(const struct qp *qp, const struct send_request *request, uint32_t offset,
                       struct direct_place *place)
{
    const struct ibv_sge *sge = request->sges;
    struct key_use use = {.key = sge->lkey,
                          .domain = qp->is.domain,
                          .access = request->traits & REQUEST_READS ? IBV_ACCESS_LOCAL_WRITE : 0,
                          .address = sge->addr,
                          .length = request->length};
    struct key_grant grant;

    if (sge->length != request->length ||
        key_check(qp->is.keys->directory, &use, &grant) != KEY_OK ||
        qp->is.keys->kinds[grant.memory])
        return false;
    *place = (struct direct_place){grant.start + offset, use.key, grant.sharing, grant.memory};
    return true;
}

struct help copy_help_ask(struct endpoint *endpoint, const struct send_request *request,
                          bool is_mapped, uint32_t *length)
{
    struct peer *peer = endpoint->destination.peer;
    uint32_t own = (uint32_t)align_up(*length / SHARES * (SHARES / 2 + peer->handicap), PAGE);
    union terms terms = {.words = {0}};

    if (settings_get()->no_copy_help || peer_published(peer)->gives_no_help ||
        !find_local(&endpoint->transport.qp, request, endpoint->copied + own, &terms.local) ||
        (is_mapped && !terms.local.sharing) || !lock_try(&peer->offering))
        return (struct help){0};
    if (peer->unhelped++ % PIECES_PER_TRIES >= TRIES) {
        lock_release(&peer->offering);
        return (struct help){0};
    }
    terms.request = direct_request_of(&endpoint->transport, request);
    terms.instance = endpoint->device->membership.self.instance;
    terms.offset = endpoint->copied + own;
    terms.length = *length - own - KEPT_AT_END;
    terms.is_mapped = is_mapped;
    *length = own;

    struct copy_offer *offer = offer_of(endpoint);
    // The serial goes on from an earlier holder of this prefix, which may have died at any point.
    uint64_t closed = (offer->status / OFFER_STATES + 1) * OFFER_STATES + OFFER_CLOSED;

    offer->status = closed;
    for (size_t i = 0; i < OFFER_TERM_WORDS; i++)
        atomic_store_explicit(&offer->terms[i], terms.words[i], memory_order_release);
    atomic_store_explicit(&offer->status, closed + OFFER_OPEN, memory_order_release);
    atomic_store_explicit(&peer_published(peer)->offered_by,
                          endpoint->device->membership.self.prefix, memory_order_release);
    shm_channel_flush(&peer->channel);
    return (struct help){closed, terms.length};
}

static void await_helper(struct endpoint *endpoint, const struct copy_offer *offer)
{
    uint64_t give_up = clock_now() + PATIENCE;

    while (offer->status % OFFER_STATES == OFFER_CLAIMED) {
        if (clock_now() > give_up) {
            shm_copy_revoke(endpoint->device->segment, 0, endpoint->number);
            return;
        }
        cpu_relax();
    }
}

uint32_t copy_help_settle(struct endpoint *endpoint, const struct help *help)
{
    struct peer *peer = endpoint->destination.peer;
    struct copy_offer *offer = offer_of(endpoint);

    if (offer->status % OFFER_STATES != OFFER_DONE)
        peer->handicap += peer->handicap < MOST_HANDICAP;
    else
        peer->handicap -= peer->handicap > 0;
    if (!change_state(offer, help->status, OFFER_OPEN, OFFER_CLOSED))
        await_helper(endpoint, offer);

    bool is_done = atomic_exchange(&offer->status, help->status) % OFFER_STATES == OFFER_DONE;
    if (is_done)
        peer->unhelped = 0;
    lock_release(&peer->offering);
    return is_done ? help->length : 0;
}

// Whether the terms are ones that this endpoint can meet. If so, it finds its side of the copy.
static bool accepts(const struct endpoint *endpoint, const union terms *terms, struct span *span)
{
    const struct device *device = endpoint->device;
    const struct peer *peer = endpoint->destination.peer;
    struct direct_place place = {0};

    if (endpoint->number != terms->request.caller.dest_qp ||
        !endpoint->transport.path.has_shortcut ||
        peer->channel.segment->header.instance != terms->instance || terms->length == 0 ||
        (uint64_t)terms->offset + terms->length > terms->request.length ||
        !direct_target_allows(device->published, &terms->request, &place) ||
        device->keys.kinds[place.memory])
        return false;
    *span = (struct span){(uint8_t *)(uintptr_t)place.address + terms->offset, terms->length, NULL};
    return true;
}

// The endpoint's lock keeps its keys and its state as they were checked.
static void help(struct endpoint *endpoint, struct copy_offer *offer, uint64_t status,
                 const union terms *terms)
{
    struct peer *peer = endpoint->destination.peer;
    struct span_list own;

    own.count = 1;
    if (!accepts(endpoint, terms, own.spans))
        return;

    uint32_t mapped_length = terms->length;
    uint8_t *mapped = peer_pages_map(endpoint->device, peer, &terms->local, &mapped_length);
    if (mapped_length < terms->length)
        mapped = NULL;
    if (terms->is_mapped && !mapped) // the initiator would be sooner done alone
        return;

    // Announced first, so that the initiator can revoke whatever has been claimed.
    struct shm_copy_slot *slot =
        shm_copy_announce(&peer->channel, terms->local.key, terms->request.caller.qp,
                          terms->local.address, terms->length, false);
    if (!slot)
        return;
    if (change_state(offer, status, OFFER_OPEN, OFFER_CLAIMED)) {
        enum shm_copy_way way =
            terms->request.traits & REQUEST_READS ? SHM_WRITE_IN_ANY_ORDER : SHM_READ;
        bool is_done = shm_copy_run(&peer->channel, slot, way, &own, mapped) == terms->length;

        change_state(offer, status, OFFER_CLAIMED, is_done ? OFFER_DONE : OFFER_CLOSED);
    }
    shm_copy_withdraw(slot);
}

NOINLINE bool copy_help_take_offer(struct device *device)
{
    uint8_t prefix = atomic_exchange(&device->published->offered_by, 0);
    struct copy_offer *offer = &device->published->offers[prefix];
    uint64_t status = offer->status;
    union terms terms;

    if (status % OFFER_STATES != OFFER_OPEN)
        return prefix;
    for (size_t i = 0; i < OFFER_TERM_WORDS; i++)
        terms.words[i] = atomic_load_explicit(&offer->terms[i], memory_order_acquire);

    struct endpoint *endpoint = device->endpoints.by_index[terms.request.caller.dest_qp % MAX_QPS];
    if (offer->status == status && endpoint && lock_try(&endpoint->lock)) {
        help(endpoint, offer, status, &terms);
        lock_release(&endpoint->lock);
    }
    return true;
}
