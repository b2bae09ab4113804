// Copies straight to and from another process's memory, in a way that its owner can revoke.
//
// The copier checks that it may, announces the copy, checks again, and then runs it. The owner
// first makes those checks fail, and then revokes. Whichever way the two race, either the second
// check fails or the owner sees the announcement.
#pragma once

#include "link/shm_channel.h"

enum shm_copy_way {
    SHM_READ,
    SHM_WRITE, // its last cache line lands last
    SHM_WRITE_IN_ANY_ORDER,
};

// Whether the kernel lets this process copy to and from the channel's receiver.
bool shm_copy_is_allowed(const struct shm_channel *channel, const struct shm_segment *own);

// Returns NULL if too many threads are copying already.
struct shm_copy_slot *shm_copy_announce(struct shm_channel *channel, uint32_t key, uint32_t qp,
                                        uint64_t address, uint32_t length, bool is_by_gpu);

// Returns the bytes copied, which are fewer if it was revoked or met a fault, or minus an errno
// value. The spans are plain memory. `mapped` is where the slot's address lies in this process, if
// it does and shm_mapped_copy_works(); else NULL.
ssize_t shm_copy_run(const struct shm_channel *channel, struct shm_copy_slot *slot,
                     enum shm_copy_way way, const struct span_list *local, uint8_t *mapped);

void shm_copy_withdraw(struct shm_copy_slot *slot);

// Returns once no copy that was allowed by this key, or through this QP, can touch memory. It does
// not wait for a copier that is stopped, unless a GPU makes the copy. Pass 0 for the one that does
// not apply.
void shm_copy_revoke(struct shm_segment *own, uint32_t key, uint32_t qp);
