// Opening a device and connecting QPs by hand, on RoCE or InfiniBand. Any error fails the program.
#pragma once

#include <infiniband/verbs.h>
#include <stdbool.h>

enum {
    ADAPTER_PORT = 1,
    DEFAULT_GID = -1, // on Ethernet index 1, which is IPv4 on rxe; on InfiniBand, LIDs alone
    TEST_QKEY = 0x1badcafe,
    REMOTE_ACCESS = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC,
    FULL_ACCESS = IBV_ACCESS_LOCAL_WRITE | REMOTE_ACCESS,
};

struct adapter {
    struct ibv_context *context;
    struct ibv_pd *pd;
    struct ibv_device_attr device;
    struct ibv_port_attr port;
    int gid_index; // negative if packets carry no GRH
    union ibv_gid gid;
};

// What a peer must know of a QP.
struct qp_address {
    union ibv_gid gid;
    uint32_t lid;
    uint32_t qpn;
    uint32_t psn; // the first that it sends
};

struct qp_settings {
    enum ibv_mtu mtu;
    unsigned access;
    uint8_t timeout;
    uint8_t retry_count;
    uint8_t rnr_retry;
    uint8_t rd_atomic;
    uint8_t service_level;
};

// A NULL name stands for the first device.
void adapter_open(struct adapter *adapter, const char *name, int gid_index);
void adapter_close(struct adapter *adapter);

static inline bool adapter_is_iwarp(const struct adapter *adapter)
{
    return adapter->context->device->transport_type == IBV_TRANSPORT_IWARP;
}

struct ibv_ah_attr adapter_route(const struct adapter *adapter, const struct qp_address *peer);
struct qp_address qp_address_of(const struct adapter *adapter, const struct ibv_qp *qp,
                                uint32_t psn);
// The port's MTU, all remote access, and patient retries.
struct qp_settings qp_default_settings(const struct adapter *adapter);

// Takes a QP of any type to INIT, RTR or RTS, from the state before.
void qp_step(const struct adapter *adapter, struct ibv_qp *qp, uint32_t psn,
             const struct qp_address *peer, const struct qp_settings *settings,
             enum ibv_qp_state state);
// Takes it from RESET to RTS.
void qp_connect(const struct adapter *adapter, struct ibv_qp *qp, uint32_t psn,
                const struct qp_address *peer, const struct qp_settings *settings);
// Takes it to a state that needs no other attribute, such as RESET or ERR.
void qp_force(struct ibv_qp *qp, enum ibv_qp_state state);
enum ibv_qp_state qp_state(struct ibv_qp *qp);

// Polls for one completion. False if none came in time.
bool cq_wait(struct ibv_cq *cq, struct ibv_wc *wc, unsigned timeout_ms);

// Zeroed private pages.
void *map_pages(size_t length);
