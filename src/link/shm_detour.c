#include "link/shm_detour.h"

enum { PAGE = 4096, BUFFERS = 8 };

// They take no memory until they are used.
static uint8_t buffers[BUFFERS][SHM_DETOUR_MAX + PAGE];
static atomic_bool taken[BUFFERS];

static ssize_t run_by_way_of(uint8_t *buffer, const struct shm_channel *channel,
                             struct shm_copy_slot *slot, bool writes, const struct span *local,
                             uint8_t *mapped)
{
    // Half a page from the program's memory, since memcpy may use the same instruction.
    uint8_t *stop = buffer + ((uintptr_t)local->start + PAGE / 2 - (uintptr_t)buffer) % PAGE;

    if (writes)
        memcpy(stop, local->start, local->length);

    ssize_t copied = shm_copy_run(channel, slot, writes ? SHM_WRITE : SHM_READ,
                                  &(struct span_list){1, {{stop, local->length, NULL}}}, mapped);
    if (!writes && copied > 0)
        memcpy(local->start, stop, (size_t)copied);
    return copied;
}

ssize_t shm_detour_run(const struct shm_channel *channel, struct shm_copy_slot *slot, bool writes,
                       const struct span *local, uint8_t *mapped)
{
    for (int i = 0; i < BUFFERS; i++) {
        if (atomic_exchange(&taken[i], true))
            continue;

        ssize_t copied = run_by_way_of(buffers[i], channel, slot, writes, local, mapped);
        atomic_store_explicit(&taken[i], false, memory_order_release);
        return copied;
    }
    return shm_copy_run(channel, slot, writes ? SHM_WRITE : SHM_READ,
                        &(struct span_list){1, {*local}}, mapped);
}
