// Pieces of a program's memory, and the only way in which payload is copied to and from them.
#pragma once

#include "base/compiler.h"

#include <string.h>

enum { SPAN_LIST_MAX = 32 };

struct span;

// Memory that memcpy cannot be trusted with. Each function returns false on a fault.
struct memory_kind {
    bool (*read)(const struct span *span, void *to);
    bool (*write)(const struct span *span, const void *from);
    // Stores `desired` if the word holds *expected, and leaves what it held in *expected.
    bool (*compare_swap)(const struct span *word, uint64_t *expected, uint64_t desired);
    // Only where each copy is dear. Returns NULL if all are taken.
    struct stage *(*take_stage)(const struct memory_kind *kind);
};

// Stands in for such memory during one message, and reads ahead or writes behind (hca/staging.h).
struct stage {
    struct memory_kind kind;
    const struct memory_kind *memory;
    const uint8_t *read_limit;
    // Returns once no copy is left to make, or false if any has failed.
    bool (*settle)(struct stage *stage);
    void (*give_back)(struct stage *stage);
};

struct span {
    uint8_t *start;
    uint32_t length;
    const struct memory_kind *kind; // NULL for plain memory
};

struct span_list {
    uint32_t count;
    struct span spans[SPAN_LIST_MAX];
};

// memcpy(), without the call for the lengths that headers and flags have.
static ALWAYS_INLINE void copy_payload(uint8_t *to, const uint8_t *from, uint32_t length)
{
    if (length >= 8 && length <= 16) {
        memcpy(to, from, 8);
        memcpy(to + length - 8, from + length - 8, 8);
    } else if (length) {
        memcpy(to, from, length);
    }
}

static ALWAYS_INLINE bool span_read(const struct span *span, void *to)
{
    if (unlikely(span->kind))
        return span->kind->read(span, to);
    copy_payload(to, span->start, span->length);
    return true;
}

static ALWAYS_INLINE bool span_write(const struct span *span, const void *from)
{
    if (unlikely(span->kind))
        return span->kind->write(span, from);
    copy_payload(span->start, from, span->length);
    return true;
}

// For kinds of memory that hold nothing.
bool span_read_nothing(const struct span *span, void *to);
bool span_write_nothing(const struct span *span, const void *from);

// Of the widest aligned unit, up to eight bytes, that ends a range which is not empty.
static inline uint32_t span_last_width(const uint8_t *start, size_t length)
{
    uint32_t width = sizeof(uint64_t);

    while (width > length || ((uintptr_t)(start + length) & (width - 1)))
        width /= 2;
    return width;
}

// Like span_write(), but another CPU that sees the last byte sees all the others: programs poll on
// the end of an RDMA WRITE.
bool span_write_in_order(const struct span *span, const void *from);

// Atomics on a span of eight aligned bytes. Each gives the value that it found.
bool span_compare_swap(const struct span *span, uint64_t compare, uint64_t swap, uint64_t *found);
bool span_fetch_add(const struct span *span, uint64_t add, uint64_t *found);

static ALWAYS_INLINE bool span_list_gather(const struct span_list *list, void *buffer)
{
    uint8_t *to = buffer;

    if (likely(list->count == 1))
        return span_read(list->spans, to);
    for (uint32_t i = 0; i < list->count; to += list->spans[i++].length)
        if (!span_read(&list->spans[i], to))
            return false;
    return true;
}

static ALWAYS_INLINE bool span_list_scatter(const struct span_list *list, const void *buffer)
{
    const uint8_t *from = buffer;

    if (likely(list->count == 1))
        return span_write(list->spans, from);
    for (uint32_t i = 0; i < list->count; from += list->spans[i++].length)
        if (!span_write(&list->spans[i], from))
            return false;
    return true;
}
