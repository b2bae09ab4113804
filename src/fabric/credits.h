// InfiniBand's link-level flow control (IBA 7.9): a packet starts only if the lane's buffer at the
// other end has room for all of it.
#pragma once

#include "fabric/fabric.h"

enum { CREDIT_BLOCK_BYTES = 64, MAX_CREDIT_BLOCKS = 2048 };

static inline int32_t blocks_of(uint32_t bytes)
{
    return (int32_t)((bytes + CREDIT_BLOCK_BYTES - 1) / CREDIT_BLOCK_BYTES);
}

// Pays for the lane's first frame, or else stops the lane until it can.
bool credits_take(struct fabric_port *port, unsigned lane);

// Whether the lane has credits for fewer than two of the largest frames.
bool credits_are_short(const struct fabric_port *port, const struct lane *lane);

void credits_give_back(const struct frame *frame, uint64_t freed_at);

// The frame's room at its ingress port, if it has taken credits for any, is free at that time.
static inline void credits_return(const struct frame *frame, uint64_t freed_at)
{
    if (frame->ingress && frame->ingress->program)
        credits_give_back(frame, freed_at);
}

// A host keeps the credits for what it receives on a lane, or returns all that it has kept.
void credits_withhold(struct fabric_port *port, unsigned lane, bool withholds);

// The link starts afresh.
void credits_restart(struct fabric_port *port);
