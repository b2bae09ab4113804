// When an object can be destroyed.
#include "verbs_rules/rules.h"

#include <pthread.h>
#include <stdatomic.h>

static void keep_what_a_qp_needs(void)
{
    struct ibv_context *context = scene.adapter.context;
    struct ibv_pd *pd = ibv_alloc_pd(context);
    struct ibv_comp_channel *channel = ibv_create_comp_channel(context);

    CHECK_ERRNO(pd && channel);

    struct ibv_cq *cq = ibv_create_cq(context, 16, NULL, channel, 0);
    struct ibv_srq *srq = ibv_create_srq(pd, &(struct ibv_srq_init_attr){.attr = {16, 1, 0}});
    CHECK_ERRNO(cq && srq);

    struct ibv_qp_init_attr init = qp_init_attr((struct qp_shape){.cq = cq, .srq = srq});
    struct ibv_qp *qp = ibv_create_qp(pd, &init);
    CHECK_ERRNO(qp);

    CHECK_EQUAL(ibv_destroy_cq(cq), EBUSY);
    CHECK_EQUAL(ibv_destroy_srq(srq), EBUSY);
    CHECK_OK(ibv_destroy_qp(qp));
    CHECK_EQUAL(ibv_destroy_comp_channel(channel), EBUSY);
    CHECK_OK(ibv_destroy_cq(cq));
    CHECK_OK(ibv_destroy_comp_channel(channel));
    CHECK_EQUAL(ibv_dealloc_pd(pd), EBUSY);
    CHECK_OK(ibv_destroy_srq(srq));
    CHECK_OK(ibv_dealloc_pd(pd));
}

static void keep_a_qp_in_a_group(void)
{
    struct ibv_qp_init_attr init = qp_init_attr((struct qp_shape){.type = IBV_QPT_UD});
    struct ibv_qp *qp = ibv_create_qp(scene.adapter.pd, &init);
    struct qp_address group = multicast_group();

    CHECK_ERRNO(qp);
    CHECK_OK(ibv_attach_mcast(connect_qp(qp), &group.gid, (uint16_t)group.lid));
    CHECK_EQUAL(ibv_destroy_qp(qp), EBUSY);
    CHECK_OK(ibv_detach_mcast(qp, &group.gid, (uint16_t)group.lid));
    CHECK_OK(ibv_destroy_qp(qp));
}

static void keep_a_region_under_a_window(void)
{
    struct ibv_qp *qp = connected_qp(IBV_QPT_RC);
    struct ibv_mr *mr = ibv_reg_mr(scene.adapter.pd, scene.buffer, 64, IBV_ACCESS_MW_BIND);
    struct ibv_mw *mw = ibv_alloc_mw(scene.adapter.pd, IBV_MW_TYPE_1);
    struct ibv_mw_bind bind = {
        1, IBV_SEND_SIGNALED, {mr, (uintptr_t)scene.buffer, 64, IBV_ACCESS_REMOTE_READ}};

    CHECK_ERRNO(mr && mw);
    CHECK_OK(ibv_bind_mw(qp, mw, &bind));
    EXPECT(1, IBV_WC_SUCCESS);
    CHECK_EQUAL(ibv_dereg_mr(mr), EBUSY);
    CHECK_OK(ibv_dealloc_mw(mw));
    CHECK_OK(ibv_dereg_mr(mr));
}

static void what_is_in_use_cannot_be_destroyed(void)
{
    keep_what_a_qp_needs();
    keep_a_qp_in_a_group();
    keep_a_region_under_a_window();
}

// One of the objects is set.
struct destruction {
    struct ibv_cq *cq;
    struct ibv_qp *qp;
    struct ibv_srq *srq;
    atomic_bool is_done;
};

static void *destroy(void *argument)
{
    struct destruction *job = argument;

    if (job->cq)
        CHECK_OK(ibv_destroy_cq(job->cq));
    else
        CHECK_OK(job->qp ? ibv_destroy_qp(job->qp) : ibv_destroy_srq(job->srq));
    job->is_done = true;
    return NULL;
}

// With no asynchronous event, it is the CQ's completion event that is unacknowledged.
static void check_that_it_waits(struct destruction *job, struct ibv_async_event *event)
{
    pthread_t thread;

    CHECK_OK(pthread_create(&thread, NULL, destroy, job));
    pause_quietly();
    CHECK(!job->is_done);
    if (event)
        ibv_ack_async_event(event);
    else
        ibv_ack_cq_events(job->cq, 1);
    CHECK_OK(pthread_join(thread, NULL));
}

static void destroying_waits_for_acknowledgements(void)
{
    struct ibv_comp_channel *channel = new_channel();
    struct ibv_cq *cq = ibv_create_cq(scene.adapter.context, 16, NULL, channel, 0), *notified;
    struct ibv_srq *srq =
        ibv_create_srq(scene.adapter.pd, &(struct ibv_srq_init_attr){.attr = {16, 1, 0}});
    struct ibv_qp_init_attr init = qp_init_attr((struct qp_shape){.cq = cq, .srq = srq});
    struct ibv_qp *qp = ibv_create_qp(scene.adapter.pd, &init);
    void *cq_context;

    CHECK_ERRNO(cq && srq && qp);
    POST_SHARED(srq, receive(1, 0, 0));
    CHECK_OK(ibv_modify_srq(srq, &(struct ibv_srq_attr){.srq_limit = 1}, IBV_SRQ_LIMIT));
    CHECK_OK(ibv_req_notify_cq(cq, 0));
    POST(connect_qp(qp), unsignaled(request(IBV_WR_SEND, 2, 0)));
    CHECK_OK(ibv_get_cq_event(channel, &notified, &cq_context));

    struct ibv_async_event limit = next_event();
    meet();
    qp_force(qp, IBV_QPS_ERR);

    struct ibv_async_event last = next_event();
    CHECK(limit.element.srq == srq && last.element.qp == qp && notified == cq);
    check_that_it_waits(&(struct destruction){.qp = qp}, &last);
    check_that_it_waits(&(struct destruction){.srq = srq}, &limit);
    check_that_it_waits(&(struct destruction){.cq = cq}, NULL);
}

const struct rule lifetime_rules[] = {
    NAMED(what_is_in_use_cannot_be_destroyed),
    NAMED(destroying_waits_for_acknowledgements),
    {0},
};
