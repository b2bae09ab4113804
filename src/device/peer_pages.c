#include "device/peer_pages.h"

#include "device/device.h"
#include "device/direct_target.h"
#include "link/shm_mapped_copy.h"
#include "os/doorbell.h"
#include "os/errno_guard.h"
#include "os/fork_gate.h"

#include <stdlib.h>

enum {
    // Mapping costs as much as some tens of small copies, and many regions serve only one.
    COPIES_BEFORE_LOAN = 16,
    BYTES_PER_COPY = 64 << 10, // a longer one counts as several
    MOST_LOANS = 256,          // from each peer, for the kernel limits a process's mappings
};

static const struct key_entry *entry_of(const struct peer *peer, uint32_t key)
{
    const struct key_directory *keys = published_keys(peer_published(peer));

    return &keys->entries[key_slot(keys, key)];
}

// Threads may race here, and only delay the loan.
static bool is_worth_a_loan(struct peer_pages *pages, uint32_t sharing, uint32_t length)
{
    _Atomic uint64_t *interest = &pages->interest[sharing % ARRAY_SIZE(pages->interest)];
    uint64_t seen = atomic_load_explicit(interest, memory_order_relaxed);
    uint32_t copies = seen >> 32 == sharing ? (uint32_t)seen : 0;

    if (copies < COPIES_BEFORE_LOAN)
        atomic_store_explicit(interest,
                              (uint64_t)sharing << 32 | (copies + 1 + length / BYTES_PER_COPY),
                              memory_order_relaxed);
    return copies >= COPIES_BEFORE_LOAN;
}

// If the region is changing meanwhile, the loan is of a `sharing` that nothing will use again.
static void map_around(const struct peer *peer, uint64_t address, struct page_loan *loan)
{
    struct key_grant grant = entry_of(peer, loan->key)->grant;
    uintptr_t page = (uintptr_t)getpagesize(), end = align_up(grant.start + grant.length, page);
    pid_t thread = shm_segment_living_thread(peer->channel.segment);
    struct mapping mapping = {.end = grant.start / page * page};
    struct mapping_reader reader;

    loan->end = UINT64_MAX;
    if (!thread || !mappings_open(&reader, thread))
        return;
    while (mappings_next(&reader, mapping.end, end, &mapping) && mapping.end <= address)
        ;
    if (mapping.start <= address && address < mapping.end) {
        loan->start = mapping.start;
        loan->end = mapping.end;
        loan->mapped = borrowed_pages_map(thread, &mapping, grant.access & IBV_ACCESS_LOCAL_WRITE,
                                          &loan->pages);
    }
    mappings_close(&reader);
}

// Returns NULL unless the region has been used often enough to be worth it.
static NOINLINE const struct page_loan *borrow(struct device *device, struct peer *peer,
                                               uint32_t key, uint32_t sharing, uint64_t address,
                                               uint32_t length)
{
    struct peer_pages *pages = &peer->pages;

    if (!is_worth_a_loan(pages, sharing, length) || !lock_try(&pages->lock))
        return NULL;

    KEEP_ERRNO;
    struct page_loan *loan = pages->count < MOST_LOANS ? calloc(1, sizeof *loan) : NULL;
    if (loan) {
        NO_FORK;

        loan->key = key;
        loan->sharing = sharing;
        map_around(peer, address, loan);
        loan->next = pages->buckets[sharing % LOAN_BUCKETS];
        pages->buckets[sharing % LOAN_BUCKETS] = loan;
        pages->count++;
    }
    lock_release(&pages->lock);
    if (loan) { // the sweep introduces this process as a borrower
        device->published->has_loans_to_check = true;
        progress_wake(device);
    }
    return loan;
}

ALWAYS_INLINE uint8_t *peer_pages_map(struct device *device, struct peer *peer,
                                      const struct direct_place *place, uint32_t *length)
{
    uint64_t address = place->address;

    if (!place->sharing || !shm_mapped_copy_works())
        return NULL;

    const struct page_loan *loan = peer->pages.buckets[place->sharing % LOAN_BUCKETS];
    while (loan &&
           (loan->sharing != place->sharing || address < loan->start || address >= loan->end))
        loan = loan->next;
    if (unlikely(!loan))
        loan = borrow(device, peer, place->key, place->sharing, address, *length);
    if (!loan)
        return NULL;
    *length = (uint32_t)min_u64(*length, loan->end - address);
    return loan->mapped ? loan->mapped + (address - loan->start) : NULL;
}

void peer_pages_tell_borrowers(struct device *device)
{
    for (unsigned prefix = FIRST_PREFIX; prefix <= LAST_PREFIX; prefix++) {
        _Atomic bool *borrows = &device->published->borrowers[prefix];
        struct peer *peer;

        if (*borrows && atomic_exchange(borrows, false) &&
            (peer = peer_table_get(&device->peers, (uint8_t)prefix))) {
            peer_published(peer)->has_loans_to_check = true;
            doorbell_ring(peer->channel.doorbell);
            peer_put(peer);
        }
    }
}

static void free_loan(struct page_loan *loan)
{
    borrowed_pages_unmap(&loan->pages);
    free(loan);
}

static void sweep(struct device *device, struct peer *peer)
{
    struct peer_pages *pages = &peer->pages;
    struct page_loan *ended = NULL;

    lock_acquire(&pages->lock);
    // The owner revokes a key and then reads this. We write this and then read the keys.
    if (pages->count)
        peer_published(peer)->borrowers[device->membership.self.prefix] = true;
    for (size_t i = 0; i < LOAN_BUCKETS; i++) {
        struct page_loan *_Atomic *link = &pages->buckets[i];

        for (struct page_loan *loan; (loan = *link);) {
            const struct key_entry *entry = entry_of(peer, loan->key);

            if (entry->key == loan->key && entry->grant.sharing == loan->sharing) {
                link = &loan->next;
                continue;
            }
            *link = loan->next;
            loan->next_to_free = ended;
            ended = loan;
            pages->count--;
        }
    }
    lock_release(&pages->lock);
    if (ended)
        endpoint_table_wait_for_holders(&device->endpoints);
    for (struct page_loan *next; ended; ended = next) {
        next = ended->next_to_free;
        free_loan(ended);
    }
}

void peer_pages_attend(struct device *device)
{
    _Atomic bool *is_asked = &device->published->has_loans_to_check;

    if (!*is_asked || !atomic_exchange(is_asked, false))
        return;
    for (unsigned prefix = FIRST_PREFIX; prefix <= LAST_PREFIX; prefix++) {
        struct peer *peer = peer_table_get(&device->peers, (uint8_t)prefix);

        if (peer) {
            sweep(device, peer);
            peer_put(peer);
        }
    }
}

void peer_pages_free(struct peer_pages *pages)
{
    for (size_t i = 0; i < LOAN_BUCKETS; i++) {
        for (struct page_loan *loan = pages->buckets[i], *next; loan; loan = next) {
            next = loan->next;
            free_loan(loan);
        }
    }
}
