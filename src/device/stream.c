// The life of an iWARP QP: its states, and how it gets and loses its connection.
#include "device/stream.h"

#include "base/mtu.h"
#include "device/device.h"
#include "device/endpoint.h"
#include "link/stream_socket.h"
#include "os/fast_crc.h"
#include "transport/iwarp/iwarp.h"

#include <errno.h>
#include <stdlib.h>

int stream_create(struct endpoint *endpoint, struct refusal *why)
{
    struct qp *qp = &endpoint->transport.qp;

    if (qp->is.type != IBV_QPT_RC)
        return refuse(why, EOPNOTSUPP, "an iWARP device has only RC, not %s",
                      qp_type_name(qp->is.type));
    endpoint->stream = malloc(sizeof *endpoint->stream);
    if (!endpoint->stream)
        return refuse(why, ENOMEM, "out of memory");
    *endpoint->stream = (struct stream){.fd = -1};
    qp->sends.max_read_sge = 1;
    qp->sends.missing_opcodes = 1U << IBV_WR_SEND_WITH_IMM | 1U << IBV_WR_ATOMIC_WRITE;
    return 0;
}

// The QP must not be flushed under the transport's feet, so the rest is left for its next turn.
static void end_connection(struct endpoint *endpoint)
{
    struct stream *stream = endpoint->stream;
    struct stream_observer *observer = stream->observer;

    if (stream->iwarp) {
        stream->iwarp->is_closed = true;
        progress_add_pending(endpoint);
    }
    stream->observer = NULL;
    if (observer)
        observer->ended(observer);
}

void stream_follow_state(struct endpoint *endpoint)
{
    if (endpoint->transport.qp.state == IBV_QPS_RTS)
        endpoint->view->path = endpoint->stream->path;
    else
        end_connection(endpoint);
}

static void drop_socket(struct endpoint *endpoint)
{
    end_connection(endpoint);
    stream_transmit(endpoint);
    stream_linger(endpoint);
    stream_set_remove(endpoint);
}

void stream_destroy(struct endpoint *endpoint)
{
    struct stream *stream = endpoint->stream;

    drop_socket(endpoint);
    endpoint->stream = NULL;
    free(stream);
}

static bool is_unconnected(const struct qp *qp)
{
    return qp->state < IBV_QPS_RTS;
}

// As on Linux, attributes that mean nothing to iWARP are ignored, and SQD closes the connection.
int stream_modify(struct endpoint *endpoint, const struct qp_change *change, struct refusal *why)
{
    struct qp *qp = &endpoint->transport.qp;
    enum ibv_qp_state state = change->mask & IBV_QP_STATE ? change->attr->qp_state : qp->state;

    if ((change->mask & (IBV_QP_AV | IBV_QP_DEST_QPN)) ||
        (state == IBV_QPS_RTS && is_unconnected(qp)))
        return refuse(why, EINVAL,
                      "only the connection manager can connect an iWARP QP; use rdma_connect and "
                      "rdma_accept (in perftest, -R)");
    if (change->mask & IBV_QP_RATE_LIMIT)
        return refuse(why, EOPNOTSUPP, "an iWARP QP has no rate limit");
    if (state == IBV_QPS_SQD || state == IBV_QPS_SQE)
        state = IBV_QPS_ERR;
    if (state != qp->state && state != IBV_QPS_RESET && state != IBV_QPS_ERR &&
        (state > IBV_QPS_ERR || !is_unconnected(qp)))
        return refuse(why, EINVAL, "no transition leads from %s to %s", qp_state_name(qp->state),
                      qp_state_name(state));
    if (change->mask & IBV_QP_ACCESS_FLAGS)
        qp->attr.qp_access_flags = change->attr->qp_access_flags;
    qp->attr.port_num = 1;
    if (state == IBV_QPS_RESET)
        drop_socket(endpoint);
    qp_enter_state(qp, state);
    stream_transmit(endpoint);
    return 0;
}

// Returns it locked, or NULL.
static struct endpoint *find(struct device *device, uint32_t qp)
{
    struct endpoint *endpoint = device->endpoints.by_index[qp % MAX_QPS];

    if (!endpoint)
        return NULL;
    lock_acquire(&endpoint->lock);
    if (endpoint->number == qp && endpoint->stream)
        return endpoint;
    lock_release(&endpoint->lock);
    return NULL;
}

static void leave(struct device *device, struct endpoint *endpoint)
{
    if (endpoint)
        lock_release(&endpoint->lock);
    progress_hand_over(device);
}

static int check_connectable(const struct endpoint *endpoint, uint32_t qp, struct refusal *why)
{
    if (!endpoint)
        return refuse(why, EINVAL, "this process has no QP %#x", qp);
    if (!is_unconnected(&endpoint->transport.qp))
        return refuse(why, EINVAL, "QP %#x is in %s; it must be new, or have been reset", qp,
                      qp_state_name(endpoint->transport.qp.state));
    return 0;
}

int stream_check_qp(struct device *device, uint32_t qp, struct refusal *why)
{
    struct endpoint *endpoint = find(device, qp);
    int error = check_connectable(endpoint, qp, why);

    leave(device, endpoint);
    return error;
}

static void enter_rts(struct endpoint *endpoint, const struct stream_connection *connection)
{
    const struct mpa_terms *terms = &connection->terms;
    struct qp *qp = &endpoint->transport.qp;
    struct port port;

    port_get(endpoint->port, &port);
    qp->route = connection->route;
    qp->mtu = port.mtu;
    qp->attr.path_mtu = mtu_from_bytes(port.mtu);
    qp->attr.max_rd_atomic = (uint8_t)terms->ord;
    qp->attr.max_dest_rd_atomic = (uint8_t)terms->ird;
    qp_enter_state(qp, terms->objection ? IBV_QPS_ERR : IBV_QPS_RTS);
}

static int attach(struct endpoint *endpoint, const struct stream_connection *connection,
                  struct stream_observer *observer, struct refusal *why)
{
    const struct mpa_terms *terms = &connection->terms;
    crc32_function *crc32c = terms->has_crc ? fast_crc32c() : NULL;
    struct iwarp *iwarp = iwarp_create(&endpoint->transport.qp, &endpoint->view->counters, terms,
                                       crc32c ? crc32c : crc32c_portable);
    int error = iwarp ? stream_set_add(endpoint, connection->fd) : ENOMEM;

    if (error) {
        iwarp_destroy(iwarp);
        return refuse(why, error, "cannot take the connection: %s", strerror(error));
    }
    *endpoint->stream = (struct stream){
        .iwarp = iwarp,
        .fd = connection->fd,
        .path = connection->is_tcp ? PATH_KIND_TCP : PATH_KIND_UNIX,
        .connected_at = clock_now(),
        .observer = observer,
    };
    // A new socket has room for it. If the peer has gone, reading will show that.
    if (connection->reply)
        stream_socket_send(connection->fd,
                           &(struct iovec){(void *)connection->reply, connection->reply_length}, 1,
                           true);
    enter_rts(endpoint, connection);
    stream_transmit(endpoint);
    return 0;
}

int stream_connect(struct device *device, uint32_t qp, const struct stream_connection *connection,
                   struct stream_observer *observer, struct refusal *why)
{
    if (connection->terms.has_crc)
        fast_crc32c(); // it may load a library, which is not to be done under the lock

    struct endpoint *endpoint = find(device, qp);
    int error = check_connectable(endpoint, qp, why);

    if (endpoint && !error)
        error = attach(endpoint, connection, observer, why);
    leave(device, endpoint);
    return error;
}

void stream_disconnect(struct device *device, uint32_t qp, struct stream_observer *observer)
{
    struct endpoint *endpoint = find(device, qp);

    if (endpoint && endpoint->stream->observer == observer) {
        qp_enter_state(&endpoint->transport.qp, IBV_QPS_ERR);
        stream_transmit(endpoint);
    }
    leave(device, endpoint);
}
