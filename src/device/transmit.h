// Moves what an endpoint has to send onto its channel. Every function is called with it locked.
#pragma once

#include <stdbool.h>

struct endpoint;

// Sends a bounded amount: requests first, so that an ACK rides behind them. It leaves the rest on
// the pending list, and sets the timer. Returns whether it got anything done.
bool transmit(struct endpoint *endpoint);

// The same after a post, and quicker for the usual one.
void transmit_posted(struct endpoint *endpoint);

// Sends what the responder owes, before the QP stops being one.
void transmit_owed(struct endpoint *endpoint);

// Sends all that can go without waiting, before the QP is destroyed.
void transmit_last(struct endpoint *endpoint);
