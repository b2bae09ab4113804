#include "wire/codec.h"

#include "wire/big_endian.h"
#include "wire/psn.h"

#include <endian.h>

// The flags of the BTH's three words (IBA 9.2). Reserved bits are sent as zero and ignored, but
// for a READ response's generation.
#define BTH_SOLICITED (1U << 23)
#define BTH_MIGRATED (1U << 22)
#define BTH_PAD_SHIFT 20
#define BTH_VERSION_MASK (0xfU << 16)
#define BTH_FECN (1U << 31)
#define BTH_BECN (1U << 30)
#define BTH_ACK_REQUEST (1U << 31)
#define BTH_GENERATION_SHIFT 24

// Gives `to` if `from` is among the bits.
static uint32_t translate(uint32_t bits, uint32_t from, uint32_t to)
{
    return bits & from ? to : 0;
}

uint32_t packet_headers_length(uint8_t opcode)
{
    uint32_t traits = opcode_traits[opcode];

    return BTH_LENGTH + translate(traits, HAS_DETH, 8) + translate(traits, HAS_XRCETH, 4) +
           translate(traits, HAS_RETH, 16) + translate(traits, HAS_ATOMIC_ETH, 28) +
           translate(traits, HAS_AETH, 4) + translate(traits, HAS_ATOMIC_ACK_ETH, 8) +
           translate(traits, HAS_IMMEDIATE | HAS_IETH, 4) +
           translate(traits, HAS_SACKETH, 4 + 8 * SACK_BLOCKS);
}

static uint32_t generation_mask(uint8_t opcode)
{
    return (~opcode_traits[opcode] & (IS_RESPONSE | HAS_PAYLOAD)) ? 0 : LAST_GENERATION;
}

static void encode_bth(uint8_t **at, const struct packet_base *base, uint32_t pad)
{
    put32(at, (uint32_t)base->opcode << 24 | pad << BTH_PAD_SHIFT | base->pkey |
                  translate(base->flags, PACKET_SOLICITED, BTH_SOLICITED) |
                  translate(base->flags, PACKET_MIGRATED, BTH_MIGRATED));
    put32(at, (base->dest_qp & QP_NUMBER_MASK) | translate(base->flags, PACKET_FECN, BTH_FECN) |
                  translate(base->flags, PACKET_BECN, BTH_BECN));
    put32(at, (base->psn & PSN_MASK) | translate(base->flags, PACKET_ACK_REQUEST, BTH_ACK_REQUEST) |
                  (base->generation & generation_mask(base->opcode)) << BTH_GENERATION_SHIFT);
}

static void encode_extensions(uint8_t **at, const struct packet *packet)
{
    const struct packet_extension *extension = &packet->extension;
    uint32_t traits = packet_traits(packet);

    if (traits & HAS_DETH) {
        put32(at, extension->qkey);
        put32(at, packet->base.source_qp & QP_NUMBER_MASK);
    }
    if (traits & HAS_XRCETH)
        put32(at, extension->xrc_srq & QP_NUMBER_MASK);
    if (traits & (HAS_RETH | HAS_ATOMIC_ETH)) {
        put64(at, extension->address);
        put32(at, extension->rkey);
    }
    if (traits & HAS_RETH)
        put32(at, extension->dma_length);
    if (traits & HAS_ATOMIC_ETH) {
        put64(at, extension->swap_add);
        put64(at, extension->compare);
    }
    if (traits & HAS_AETH)
        put32(at, (uint32_t)extension->syndrome << 24 | extension->msn);
    if (traits & HAS_ATOMIC_ACK_ETH)
        put64(at, extension->original);
    if (traits & HAS_IMMEDIATE)
        put32(at, be32toh(packet->base.immediate));
    if (traits & HAS_IETH)
        put32(at, packet->base.immediate);
    if (traits & HAS_SACKETH) {
        put32(at, extension->sack_places);
        for (int block = 0; block < SACK_BLOCKS; block++)
            put64(at, extension->sack_blocks[block]);
    }
}

uint8_t *packet_encode(const struct packet *packet, uint8_t *bytes)
{
    uint32_t pad = -(uint32_t)packet->base.length % 4;

    encode_bth(&bytes, &packet->base, pad);
    encode_extensions(&bytes, packet);
    if (pad)
        memset(bytes + packet->base.length, 0, pad);
    return bytes;
}

static void decode_extensions(const uint8_t **at, struct packet *packet)
{
    struct packet_extension *extension = &packet->extension;
    uint32_t traits = packet_traits(packet);

    *extension = (struct packet_extension){0};
    if (traits & HAS_DETH) {
        extension->qkey = get32(at);
        packet->base.source_qp = get32(at) & QP_NUMBER_MASK;
    }
    if (traits & HAS_XRCETH)
        extension->xrc_srq = get32(at) & QP_NUMBER_MASK;
    if (traits & (HAS_RETH | HAS_ATOMIC_ETH)) {
        extension->address = get64(at);
        extension->rkey = get32(at);
    }
    if (traits & HAS_RETH)
        extension->dma_length = get32(at);
    if (traits & HAS_ATOMIC_ETH) {
        extension->swap_add = get64(at);
        extension->compare = get64(at);
    }
    if (traits & HAS_AETH) {
        uint32_t word = get32(at);
        extension->syndrome = word >> 24;
        extension->msn = word & PSN_MASK;
    }
    if (traits & HAS_ATOMIC_ACK_ETH)
        extension->original = get64(at);
    if (traits & HAS_IMMEDIATE)
        packet->base.immediate = htobe32(get32(at));
    if (traits & HAS_IETH)
        packet->base.immediate = get32(at);
    if (traits & HAS_SACKETH) {
        extension->sack_places = get32(at);
        for (int block = 0; block < SACK_BLOCKS; block++)
            extension->sack_blocks[block] = get64(at);
    }
}

enum decode_result packet_decode(struct packet *packet, const uint8_t *bytes, size_t length)
{
    if (length < BTH_LENGTH + ICRC_LENGTH || length % 4)
        return DECODE_BAD_LENGTH;

    uint32_t first = get32(&bytes);
    uint32_t second = get32(&bytes);
    uint32_t third = get32(&bytes);
    uint8_t opcode = (uint8_t)(first >> 24);
    if (first & BTH_VERSION_MASK)
        return DECODE_BAD_VERSION;
    if (!opcode_traits[opcode])
        return DECODE_BAD_OPCODE;

    uint32_t overhead = packet_headers_length(opcode) + ICRC_LENGTH;
    uint32_t pad = first >> BTH_PAD_SHIFT & 3;
    uint32_t most = opcode_traits[opcode] & HAS_PAYLOAD ? MAX_PATH_MTU : 0;
    if (length < overhead + pad || length > overhead + most)
        return DECODE_BAD_LENGTH;

    packet->base = (struct packet_base){
        .opcode = opcode,
        .flags = (uint8_t)(translate(first, BTH_SOLICITED, PACKET_SOLICITED) |
                           translate(first, BTH_MIGRATED, PACKET_MIGRATED) |
                           translate(second, BTH_FECN, PACKET_FECN) |
                           translate(second, BTH_BECN, PACKET_BECN) |
                           translate(third, BTH_ACK_REQUEST, PACKET_ACK_REQUEST)),
        .pkey = (uint16_t)first,
        .dest_qp = second & QP_NUMBER_MASK,
        .psn = third & PSN_MASK,
        .generation = third >> BTH_GENERATION_SHIFT & generation_mask(opcode),
        .length = (uint32_t)length - overhead - pad,
    };
    decode_extensions(&bytes, packet);
    packet->payload = bytes;
    packet->telemetry = NULL;
    return DECODE_OK;
}
