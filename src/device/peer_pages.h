// Those pages of a peer's regions that are mapped here, so that a direct copy needs no system call.
//
// Loans are looked up and used with any endpoint locked, and take no other lock. When a region
// goes, its owner says so, and the progress thread unmaps it.
#pragma once

#include "base/lock.h"
#include "os/borrowed_pages.h"

struct device;
struct direct_place;
struct peer;

enum { LOAN_BUCKETS = 64 };

// The part of a region that lies in one of the peer's mappings.
struct page_loan {
    struct page_loan *_Atomic next;
    uint32_t key, sharing;
    uint64_t start, end; // in the peer
    uint8_t *mapped;     // where `start` lies here, or NULL if the kernel has to make the copies
    struct borrowed_pages pages;
    struct page_loan *next_to_free;
};

// Zeroed memory has none.
struct peer_pages {
    struct page_loan *_Atomic buckets[LOAN_BUCKETS]; // by `sharing`
    _Atomic uint64_t interest[4 * LOAN_BUCKETS];     // `sharing` << 32 | copies made without a loan
    struct lock lock;                                // for changes
    unsigned count;
};

// Returns where a place of the peer's lies in this process, or NULL. Either way it may cut the
// length short. It makes a loan once the region has been used often enough to be worth it.
uint8_t *peer_pages_map(struct device *device, struct peer *peer, const struct direct_place *place,
                        uint32_t *length);

// For the owner of a region that has gone.
void peer_pages_tell_borrowers(struct device *device);

// For the progress thread, each time that it wakes.
void peer_pages_attend(struct device *device);

void peer_pages_free(struct peer_pages *pages);
