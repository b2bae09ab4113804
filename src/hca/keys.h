// Memory keys: the table that says what each L_Key and R_Key allows.
//
// Checks take no lock. The directory holds no pointer, so a peer on the same host can map it and
// make the very check that the responder would.
#pragma once

#include "base/id_pool.h"
#include "base/lock.h"
#include "base/random.h"
#include "base/refusal.h"
#include "base/span.h"

#include <infiniband/verbs.h>

enum {
    KEY_TAG_MASK = 0xff, // the bits of a window's key that change from one bind to the next
    ACCESS_REMOTE = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC,
};

enum key_type { KEY_REGION, KEY_WINDOW_1 = IBV_MW_TYPE_1, KEY_WINDOW_2 = IBV_MW_TYPE_2 };

enum { MAX_GPU_CONTEXTS = 32 };

enum memory_type {
    MEMORY_PLAIN,
    MEMORY_ON_DEMAND,
    MEMORY_ABSENT,
    MEMORY_GPU, // and one more for each further CUDA context
    MEMORY_TYPES = MEMORY_GPU + MAX_GPU_CONTEXTS,
};

// What a key gives access to.
struct key_grant {
    uint64_t base;   // the address by which requests name the first byte
    uint64_t length; // in bytes
    uint64_t start;  // where that byte is in the process
    uint32_t domain; // its PD
    uint32_t access; // enum ibv_access_flags
    uint32_t qp;     // the only QP that a type 2 window serves
    // 0 unless peers may map some of a region's pages. It is new for each registration.
    uint32_t sharing;
    uint8_t type;   // enum key_type
    uint8_t memory; // enum memory_type
};

struct key_entry {
    _Alignas(CACHE_LINE) _Atomic uint32_t key; // 0 while it allows nothing
    uint32_t name;                             // its latest key, for as long as the entry is taken
    struct key_grant grant;
    uint32_t region;  // of a bound window: the region's key
    uint32_t windows; // of a region: how many are bound to it
};

struct key_directory {
    // A secret permutation leads from a key to its entry, so that keys are hard to guess.
    uint32_t multiplier, offset, mask;
    struct key_entry entries[];
};

struct key_table {
    struct key_directory *directory;
    _Atomic bool has_stages; // some kind has had them, so QPs must look out for it
    const struct memory_kind *kinds[MEMORY_TYPES];
    struct lock lock; // for changes
    struct id_pool slots;
    struct random random;
};

// An attempt to use a key.
struct key_use {
    uint32_t key;
    uint32_t domain;
    uint32_t qp;
    uint32_t access; // a remote flag, IBV_ACCESS_LOCAL_WRITE, or 0 for a local read
    uint64_t address;
    uint64_t length;
};

enum key_verdict {
    KEY_OK,
    KEY_UNKNOWN,
    KEY_WRONG_DOMAIN,
    KEY_WRONG_QP,
    KEY_NO_ACCESS,
    KEY_OUT_OF_RANGE,
    KEY_UNWRITTEN, // a stage has failed
};

static inline size_t key_directory_size(uint32_t capacity)
{
    return sizeof(struct key_directory) + capacity * sizeof(struct key_entry);
}

// The directory is zeroed memory of the caller's, for a capacity that is a power of two.
void key_table_init(struct key_table *table, struct key_directory *directory, uint32_t capacity,
                    uint64_t seed);
void key_table_free(struct key_table *table);

// Adds a region, or a window that is not bound yet.
int key_table_add(struct key_table *table, const struct key_grant *grant, uint32_t *key,
                  struct refusal *why);

// Makes every later check fail. A copy that began earlier may still be running: wait for those,
// then remove the key, or restore a region's with a new grant.
int key_table_revoke(struct key_table *table, uint32_t key, struct refusal *why);
void key_table_remove(struct key_table *table, uint32_t key);
void key_table_restore(struct key_table *table, uint32_t key, const struct key_grant *grant);

// A request to bind a window, made on a QP of the given domain.
struct key_bind {
    uint64_t address, length;
    uint32_t window; // any key that it has had
    uint32_t new_key;
    uint32_t region;
    uint32_t access;
};

// Each returns NULL, or the reason why it may not be done.
const char *key_table_bind(struct key_table *table, const struct key_bind *bind, uint32_t domain,
                           uint32_t qp);
const char *key_table_invalidate(struct key_table *table, uint32_t key, uint32_t domain);

// Completes "the key ...".
const char *key_verdict_text(enum key_verdict verdict);

static inline uint32_t key_slot(const struct key_directory *directory, uint32_t key)
{
    return ((key >> 8) * directory->multiplier + directory->offset) & directory->mask;
}

// On success the grant is narrowed to the bytes asked for.
static ALWAYS_INLINE enum key_verdict key_check(const struct key_directory *directory,
                                                const struct key_use *use, struct key_grant *grant)
{
    const struct key_entry *entry = &directory->entries[key_slot(directory, use->key)];

    if (unlikely(use->key == 0 || atomic_load(&entry->key) != use->key))
        return KEY_UNKNOWN;
    *grant = entry->grant;
    if (unlikely(grant->type != KEY_REGION)) {
        if (!(use->access & ACCESS_REMOTE))
            return KEY_UNKNOWN;
        // A window can be bound anew at any moment, so make sure that the copy is of one binding.
        full_fence();
        if (atomic_load(&entry->key) != use->key)
            return KEY_UNKNOWN;
        if (grant->type == KEY_WINDOW_2 && grant->qp != use->qp)
            return KEY_WRONG_QP;
    }
    if (unlikely(grant->domain != use->domain))
        return KEY_WRONG_DOMAIN;
    if (unlikely(use->access & ~grant->access))
        return KEY_NO_ACCESS;

    uint64_t offset = use->address - grant->base;
    if (unlikely(use->address < grant->base || offset > grant->length ||
                 use->length > grant->length - offset))
        return KEY_OUT_OF_RANGE;
    grant->start += offset;
    grant->length = use->length;
    return KEY_OK;
}

static ALWAYS_INLINE enum key_verdict key_resolve(const struct key_table *table,
                                                  const struct key_use *use, struct span *span)
{
    struct key_grant grant;
    enum key_verdict verdict = key_check(table->directory, use, &grant);

    if (likely(verdict == KEY_OK))
        *span = (struct span){(uint8_t *)(uintptr_t)grant.start, (uint32_t)use->length,
                              table->kinds[grant.memory]};
    return verdict;
}

// A work request's own buffers.
struct sge_list {
    const struct ibv_sge *entries;
    uint32_t domain;
    uint32_t access;
};

enum key_verdict key_resolve_pieces(const struct key_table *table, const struct sge_list *list,
                                    uint32_t offset, uint32_t length, struct span_list *spans);

// Finds `length` bytes, `offset` bytes into the list, which must have that many.
static ALWAYS_INLINE enum key_verdict key_resolve_list(const struct key_table *table,
                                                       const struct sge_list *list, uint32_t offset,
                                                       uint32_t length, struct span_list *spans)
{
    const struct ibv_sge *first = list->entries;

    if (unlikely(length == 0 || (uint64_t)offset + length > first->length))
        return key_resolve_pieces(table, &(struct sge_list){first, list->domain, list->access},
                                  offset, length, spans);

    struct key_use use = {.key = first->lkey,
                          .domain = list->domain,
                          .access = list->access,
                          .address = first->addr + offset,
                          .length = length};
    spans->count = 1;
    return key_resolve(table, &use, spans->spans);
}
