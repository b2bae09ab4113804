#include "hca/keys.h"

#include <errno.h>

void key_table_init(struct key_table *table, struct key_directory *directory, uint32_t capacity,
                    uint64_t seed)
{
    *table = (struct key_table){.directory = directory, .slots.limit = capacity, .random = {seed}};
    directory->multiplier = (uint32_t)random_next(&table->random) | 1;
    directory->offset = (uint32_t)random_next(&table->random);
    directory->mask = capacity - 1;
}

void key_table_free(struct key_table *table)
{
    id_pool_free(&table->slots);
}

// Newton's method doubles the number of correct bits at each step.
static uint32_t inverse_of_odd(uint32_t value)
{
    uint32_t inverse = value;

    for (int step = 0; step < 4; step++)
        inverse *= 2 - value * inverse;
    return inverse;
}

// The bits that key_slot() ignores are random. No tag makes the key 0 or the same as its last.
static uint32_t make_key(struct key_table *table, uint32_t slot)
{
    const struct key_directory *directory = table->directory;
    uint32_t index = (slot - directory->offset) * inverse_of_odd(directory->multiplier);
    uint32_t fixed = directory->mask << 8;
    uint32_t key;

    do
        key = (index << 8 & fixed) | ((uint32_t)random_next(&table->random) & ~fixed);
    while (key <= KEY_TAG_MASK || key >> 8 == directory->entries[slot].name >> 8);
    return key;
}

static struct key_entry *entry_of(struct key_table *table, uint32_t key)
{
    return &table->directory->entries[key_slot(table->directory, key)];
}

int key_table_add(struct key_table *table, const struct key_grant *grant, uint32_t *key,
                  struct refusal *why)
{
    uint32_t slot;

    lock_acquire(&table->lock);
    bool taken = id_pool_take(&table->slots, &slot);
    if (taken) {
        struct key_entry *entry = &table->directory->entries[slot];

        *key = entry->name = make_key(table, slot);
        entry->grant = *grant;
        if (grant->type == KEY_REGION)
            atomic_store(&entry->key, *key);
    }
    lock_release(&table->lock);
    if (!taken)
        return refuse(why, ENOMEM, "the process has all the %u regions and windows that it may",
                      table->slots.limit);
    return 0;
}

static void unbind(struct key_table *table, struct key_entry *entry)
{
    atomic_store(&entry->key, 0);
    if (entry->region)
        entry_of(table, entry->region)->windows--;
    entry->region = 0;
}

int key_table_revoke(struct key_table *table, uint32_t key, struct refusal *why)
{
    struct key_entry *entry = entry_of(table, key);

    lock_acquire(&table->lock);
    uint32_t windows = entry->windows;
    if (windows == 0) {
        unbind(table, entry);
        entry->grant.domain = 0; // so that a bind that is still queued fails
    }
    lock_release(&table->lock);
    return windows ? refuse(why, EBUSY, "%u memory windows are bound to the region", windows) : 0;
}

void key_table_remove(struct key_table *table, uint32_t key)
{
    lock_acquire(&table->lock);
    id_pool_give_back(&table->slots, key_slot(table->directory, key));
    lock_release(&table->lock);
}

void key_table_restore(struct key_table *table, uint32_t key, const struct key_grant *grant)
{
    struct key_entry *entry = entry_of(table, key);

    lock_acquire(&table->lock);
    entry->grant = *grant;
    atomic_store(&entry->key, key);
    lock_release(&table->lock);
}

// IBA 10.6.7.2
static const char *check_window(const struct key_entry *window, const struct key_bind *bind,
                                uint32_t domain)
{
    if (window->grant.type == KEY_REGION || (window->name ^ bind->window) > KEY_TAG_MASK ||
        window->grant.domain != domain)
        return "the window is not in the QP's protection domain";
    if (window->grant.type == KEY_WINDOW_2 && window->region)
        return "a type 2 window must be invalidated before it is bound again";
    if (window->grant.type == KEY_WINDOW_2 && bind->length == 0)
        return "a type 2 window cannot be bound to 0 bytes";
    if (window->grant.type == KEY_WINDOW_1 && (bind->access & IBV_ACCESS_ZERO_BASED))
        return "a type 1 window cannot be zero-based";
    return NULL;
}

static const char *check_region(const struct key_table *table, const struct key_bind *bind,
                                uint32_t domain, struct key_grant *grant)
{
    struct key_use use = {.key = bind->region,
                          .domain = domain,
                          .access = IBV_ACCESS_MW_BIND,
                          .address = bind->address,
                          .length = bind->length};

    if (bind->access & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC))
        use.access |= IBV_ACCESS_LOCAL_WRITE;
    switch (key_check(table->directory, &use, grant)) {
    case KEY_OK:
        return NULL;
    case KEY_NO_ACCESS:
        return "the region lacks IBV_ACCESS_MW_BIND, or IBV_ACCESS_LOCAL_WRITE for a window that "
               "can be written";
    case KEY_OUT_OF_RANGE:
        return "the window would reach outside the region";
    default:
        return "the region is not registered in the QP's protection domain";
    }
}

const char *key_table_bind(struct key_table *table, const struct key_bind *bind, uint32_t domain,
                           uint32_t qp)
{
    struct key_entry *window = entry_of(table, bind->window);
    struct key_grant grant = {0};

    lock_acquire(&table->lock);
    const char *problem = check_window(window, bind, domain);
    if (!problem && bind->length)
        problem = check_region(table, bind, domain, &grant);
    if (!problem) {
        unbind(table, window);
        window->name = (window->name & ~(uint32_t)KEY_TAG_MASK) | (bind->new_key & KEY_TAG_MASK);
    }
    if (!problem && bind->length) {
        grant.base = bind->access & IBV_ACCESS_ZERO_BASED ? 0 : bind->address;
        grant.access = bind->access & ACCESS_REMOTE;
        grant.type = window->grant.type;
        grant.qp = qp;
        full_fence(); // a check that reads the new grant must not see the old key after it
        window->grant = grant;
        window->region = bind->region;
        entry_of(table, bind->region)->windows++;
        atomic_store(&window->key, window->name);
    }
    lock_release(&table->lock);
    return problem;
}

const char *key_table_invalidate(struct key_table *table, uint32_t key, uint32_t domain)
{
    struct key_entry *window = entry_of(table, key);

    lock_acquire(&table->lock);
    bool allowed =
        window->name == key && window->grant.type == KEY_WINDOW_2 && window->grant.domain == domain;
    if (allowed)
        unbind(table, window);
    lock_release(&table->lock);
    return allowed ? NULL
                   : "the key to invalidate is not a type 2 window's in this protection domain";
}

const char *key_verdict_text(enum key_verdict verdict)
{
    static const char *const texts[] = {
        [KEY_OK] = "is good",
        [KEY_UNKNOWN] = "is not registered, or no longer",
        [KEY_WRONG_DOMAIN] = "belongs to another protection domain",
        [KEY_WRONG_QP] = "is of a type 2 window that another QP bound",
        [KEY_NO_ACCESS] = "was registered without the access flag that this needs",
        [KEY_OUT_OF_RANGE] = "does not cover that address and length",
        [KEY_UNWRITTEN] = "names memory that could not be written",
    };

    return texts[verdict];
}

enum key_verdict key_resolve_pieces(const struct key_table *table, const struct sge_list *list,
                                    uint32_t offset, uint32_t length, struct span_list *spans)
{
    spans->count = 0;
    for (const struct ibv_sge *sge = list->entries; length; sge++) {
        if (offset >= sge->length) {
            offset -= sge->length;
            continue;
        }
        struct key_use use = {.key = sge->lkey,
                              .domain = list->domain,
                              .access = list->access,
                              .address = sge->addr + offset,
                              .length = min_u32(length, sge->length - offset)};
        enum key_verdict verdict = key_resolve(table, &use, &spans->spans[spans->count++]);

        if (unlikely(verdict != KEY_OK))
            return verdict;
        length -= (uint32_t)use.length;
        offset = 0;
    }
    return KEY_OK;
}
