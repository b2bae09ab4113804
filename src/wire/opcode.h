// The opcodes of the base transport header, and what each implies (IBA 9.2.1, table 38).
#pragma once

#include "base/compiler.h"

// An opcode is a service plus an operation.
enum opcode_service {
    SERVICE_RC = 0x00,
    SERVICE_UC = 0x20,
    SERVICE_UD = 0x60,
    SERVICE_CNP = 0x80,
    SERVICE_XRC = 0xa0,
    SERVICE_MASK = 0xe0,
};

enum opcode_operation {
    OP_SEND_FIRST = 0x00,
    OP_SEND_MIDDLE = 0x01,
    OP_SEND_LAST = 0x02,
    OP_SEND_LAST_IMMEDIATE = 0x03,
    OP_SEND_ONLY = 0x04,
    OP_SEND_ONLY_IMMEDIATE = 0x05,
    OP_WRITE_FIRST = 0x06,
    OP_WRITE_MIDDLE = 0x07,
    OP_WRITE_LAST = 0x08,
    OP_WRITE_LAST_IMMEDIATE = 0x09,
    OP_WRITE_ONLY = 0x0a,
    OP_WRITE_ONLY_IMMEDIATE = 0x0b,
    OP_READ_REQUEST = 0x0c,
    OP_READ_RESPONSE_FIRST = 0x0d,
    OP_READ_RESPONSE_MIDDLE = 0x0e,
    OP_READ_RESPONSE_LAST = 0x0f,
    OP_READ_RESPONSE_ONLY = 0x10,
    OP_ACKNOWLEDGE = 0x11,
    OP_ATOMIC_ACKNOWLEDGE = 0x12,
    OP_COMPARE_SWAP = 0x13,
    OP_FETCH_ADD = 0x14,
    OP_SEND_LAST_INVALIDATE = 0x16,
    OP_SEND_ONLY_INVALIDATE = 0x17,
    OP_ATOMIC_WRITE = 0x1d,
    OP_MASK = 0x1f,
};

// The usual packet, for which the data path is compiled apart.
enum { OPCODE_RC_SEND_ONLY = SERVICE_RC | OP_SEND_ONLY };

// RoCEv2's congestion notification packet (IBA A17.9.3).
enum { OPCODE_CNP = SERVICE_CNP | 0x01 };

// uhca's own, among the opcodes that are left to manufacturers: an RC ACK that also says which
// later packets have arrived. Only a peer that has agreed to selective repeat gets one.
enum { OPCODE_SELECTIVE_ACK = 0xc0 | OP_ACKNOWLEDGE };

enum opcode_trait {
    // The headers that follow the BTH, in this order.
    HAS_DETH = 1 << 0,
    HAS_XRCETH = 1 << 1,
    HAS_RETH = 1 << 2,
    HAS_ATOMIC_ETH = 1 << 3,
    HAS_AETH = 1 << 4,
    HAS_ATOMIC_ACK_ETH = 1 << 5,
    HAS_IMMEDIATE = 1 << 6,
    HAS_IETH = 1 << 7,
    HAS_PAYLOAD = 1 << 8,

    STARTS_MESSAGE = 1 << 9,
    ENDS_MESSAGE = 1 << 10,

    IS_SEND = 1 << 11,
    IS_WRITE = 1 << 12,
    IS_READ = 1 << 13,
    IS_ATOMIC = 1 << 14,
    IS_ATOMIC_WRITE = 1 << 15,
    IS_RESPONSE = 1 << 16,
    IS_NOTIFICATION = 1 << 17,

    HAS_SACKETH = 1 << 18, // after the AETH

    IS_REQUEST = IS_SEND | IS_WRITE | IS_READ | IS_ATOMIC | IS_ATOMIC_WRITE,
    SEND_ONLY_TRAITS = IS_SEND | HAS_PAYLOAD | STARTS_MESSAGE | ENDS_MESSAGE,
};

// Indexed by opcode. Zero for one that is reserved or that uhca does not speak.
extern const uint32_t opcode_traits[256];

// The same, and a constant wherever the compiler knows that the opcode is the usual one.
static ALWAYS_INLINE uint32_t traits_of(uint8_t opcode)
{
    return __builtin_constant_p(opcode) && opcode == OPCODE_RC_SEND_ONLY ? SEND_ONLY_TRAITS
                                                                         : opcode_traits[opcode];
}
