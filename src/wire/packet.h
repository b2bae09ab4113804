// A packet, decoded. The transport and the links exchange these; only a link that needs bytes
// encodes one. Fields are in host order, and only those that the opcode has are defined.
#pragma once

#include "base/route.h"
#include "wire/opcode.h"
#include "wire/telemetry.h"

enum {
    QP_NUMBER_MASK = 0xffffff,
    MULTICAST_QP = 0xffffff,
    DEFAULT_PKEY = 0xffff,
    MAX_PATH_MTU = 4096,
    LAST_GENERATION = 127, // it travels in the seven reserved bits before the PSN
};

enum packet_flag {
    PACKET_SOLICITED = 1 << 0,
    // The same bit, on a READ response under selective repeat: it differs from the first time.
    PACKET_CHANGED = PACKET_SOLICITED,
    PACKET_ACK_REQUEST = 1 << 1,
    PACKET_MIGRATED = 1 << 2, // the BTH's MigReq bit
    PACKET_FECN = 1 << 3,     // a link also sets it on a packet that arrives with IP's CE mark
    PACKET_BECN = 1 << 4,
    PACKET_PASSED_ON = 1 << 5, // not in the BTH: it came from a wire, and keeps its route in a ring
    PACKET_CARRIES_ACK = 1 << 6, // not in the BTH: an RC request in a ring, with `carried_ack`
    PACKET_DAMAGED = 1 << 7,     // not in the BTH: it is to be sent with a wrong ICRC
};

// The top byte of an AETH: a kind in three bits and a value in five (IBA 9.7.5.2.4).
enum syndrome {
    SYNDROME_ACK = 0x00,
    SYNDROME_RNR_NAK = 0x20,
    SYNDROME_NAK = 0x60,
    SYNDROME_KIND_MASK = 0xe0,
    SYNDROME_VALUE_MASK = 0x1f,

    SYNDROME_ACK_UNLIMITED = SYNDROME_ACK | 0x1f, // no end-to-end credits
    SYNDROME_NAK_SEQUENCE = SYNDROME_NAK | 0,
    SYNDROME_NAK_INVALID_REQUEST = SYNDROME_NAK | 1,
    SYNDROME_NAK_REMOTE_ACCESS = SYNDROME_NAK | 2,
    SYNDROME_NAK_REMOTE_OPERATION = SYNDROME_NAK | 3,
};

// All that a connected SEND needs. It is small so that one cache line can carry a short message.
struct packet_base {
    uint8_t opcode;
    uint8_t flags; // enum packet_flag
    uint16_t pkey;
    uint32_t dest_qp;
    uint32_t psn;
    // From the DETH. Without one: the sender's if the link knows it, else 0.
    uint32_t source_qp;
    union {
        uint32_t immediate;  // the ImmDt in network order, as verbs has it, or the IETH's R_Key
        uint32_t generation; // of a READ response under selective repeat, and else 0
    };
    uint16_t length;    // of the payload, without padding
    uint16_t is_placed; // only in a ring: a short cut has moved the bytes that it stands for
};

enum { SACK_BLOCKS = 3, SACK_BLOCK_PSNS = 64, SACK_PLACE_BITS = 10 };

struct packet_extension {
    union {
        uint32_t xrc_srq;     // XRCETH
        uint32_t carried_ack; // the PSN that the sender's responder expects
        // SACKETH: for each block, from the lowest bits up, the low bits of its first PSN / 64.
        uint32_t sack_places;
    };
    union {
        uint32_t rkey; // RETH, AtomicETH
        uint32_t qkey; // DETH
        struct {       // AETH
            uint32_t msn : 24;
            uint32_t syndrome : 8;
        };
    };
    union {
        struct {
            uint64_t address; // RETH, AtomicETH
            union {
                uint32_t dma_length; // RETH
                uint64_t swap_add;   // AtomicETH
                uint64_t original;   // AtomicAckETH
            };
            uint64_t compare; // AtomicETH
        };
        uint64_t sack_blocks[SACK_BLOCKS]; // SACKETH: a bit for each PSN that is held
    };
};

struct packet {
    struct packet_base base;
    struct packet_extension extension;
    // Of a received packet, and valid while it is being delivered. A packet to send has a
    // span_list beside it instead. It may be NULL where memory is absent.
    const uint8_t *payload;
    // NULL for a connected packet from this host, whose source_qp says more.
    const struct route *route;
    // Only HPCC looks at it. Of a received request or READ response: what the hops have added. Of
    // an acknowledgement, to send or received: that of the latest request. It may be NULL.
    const struct telemetry *telemetry;
};

static ALWAYS_INLINE uint32_t packet_traits(const struct packet *packet)
{
    return traits_of(packet->base.opcode);
}

static inline bool packet_is_nak(const struct packet *packet)
{
    return (packet_traits(packet) & HAS_AETH) && (packet->extension.syndrome & SYNDROME_KIND_MASK);
}

// QPs 0 and 1 lie under prefix 0, and multicast under 255. Each other prefix is one process's.
static inline uint8_t qp_number_prefix(uint32_t qp_number)
{
    return (uint8_t)(qp_number >> 16);
}
