// Puts an arriving message into the receive that a QP holds, for every kind of service.
#pragma once

#include "hca/qp.h"
#include "wire/packet.h"

// Copies bytes to `offset` in the receive. A failure has been explained, but not yet reported.
enum ibv_wc_status delivery_place(struct qp *qp, uint32_t offset, const void *data, uint32_t length,
                                  bool ends);

// Completes the receive, for a message of `length` bytes that ends with this packet.
void delivery_complete(struct qp *qp, const struct packet *packet, uint32_t traits,
                       uint32_t length);
