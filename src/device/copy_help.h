// One CPU cannot make a long direct copy as fast as two. So the initiator offers the second half to
// the target, and copies the first. A target that has a thread at hand makes the responder's checks
// itself, claims the offer, and copies in the other direction (shm_copy.h).
//
// Nothing depends on it. The initiator takes back what has not been claimed, and revokes the copy
// of a target that stops in the middle.
#pragma once

#include "device/device.h"
#include "device/direct_target.h"

struct endpoint;

enum { COPY_HELP_MIN = 256 << 10 };

// Zeroed memory is no offer.
struct help {
    uint64_t status;
    uint32_t length;
};

// For the initiator, with the endpoint locked, before it copies `*length` bytes of the request, and
// at least COPY_HELP_MIN. It may offer some of those, and then cuts the length to what comes before
// them. It never offers the last of them, which must land last. `is_mapped` asks for a copy with no
// system call.
struct help copy_help_ask(struct endpoint *endpoint, const struct send_request *request,
                          bool is_mapped, uint32_t *length);

// After its own copy. Returns how many bytes the target has copied: all that were offered, or none.
// Either way the target is done with them.
uint32_t copy_help_settle(struct endpoint *endpoint, const struct help *help);

// For the target, with no lock held. Returns whether it has looked at an offer.
bool copy_help_take_offer(struct device *device);

static inline bool copy_help_attend(struct device *device)
{
    return unlikely(atomic_load_explicit(&device->published->offered_by, memory_order_relaxed)) &&
           copy_help_take_offer(device);
}
