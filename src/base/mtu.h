// An MTU as verbs, path records and the CM's messages give it.
#pragma once

#include <infiniband/verbs.h>

// `bytes` is a power of two from 256 to 4096.
static inline enum ibv_mtu mtu_from_bytes(uint32_t bytes)
{
    return (enum ibv_mtu)(IBV_MTU_256 + __builtin_ctz(bytes / 256));
}
