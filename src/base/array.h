// Arrays that keep only their count. Their room is the next power of two.
#pragma once

#include "base/compiler.h"

#include <stdlib.h>

// Makes room for one more element, and may move the array. Returns false without memory.
static inline bool array_make_room(void *array_pointer, uint32_t count, size_t size)
{
    void **array = array_pointer;

    if (count & (count - 1))
        return true;

    void *grown = reallocarray(*array, count ? 2 * (size_t)count : 1, size);
    if (grown)
        *array = grown;
    return grown;
}
