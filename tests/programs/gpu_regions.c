// Registration of dma-bufs and of GPU memory, and the questions that NCCL 2.30 asks of a device
// (its misc/ibvsymbols.cc and transport/net_ib/{init,gdr,reg}.cc). Prints what NCCL would conclude.
// With the argument `cuda` it loads the CUDA driver first.
#include "support/adapter.h"
#include "support/check.h"
#include "support/pattern.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

enum { SIZE = 1 << 20, OFFSET = 8192 + 24, IOVA = 0x70000000 + 24, NCCL_SIZE = 2 * SIZE };

static void *verbs;
static struct adapter adapter;
static struct ibv_qp *qp;

#define VERB(name, version) ((__typeof__(name) *)find_verb(#name, version))

static void *find_verb(const char *name, const char *version)
{
    void *verb = dlvsym(verbs, name, version);

    if (!verb)
        FAIL("%s", dlerror());
    return verb;
}

static void load_as_nccl(void)
{
    char names[] = "get_device_list free_device_list get_device_name open_device close_device "
                   "get_async_event ack_async_event query_device query_port query_gid query_qp "
                   "alloc_pd dealloc_pd reg_mr dereg_mr create_cq destroy_cq create_qp modify_qp "
                   "destroy_qp fork_init event_type_str";
    char symbol[64], *rest = names;

    verbs = dlopen("libibverbs.so", RTLD_NOW);
    CHECK(verbs);
    for (const char *name; (name = strsep(&rest, " "));) {
        snprintf(symbol, sizeof symbol, "ibv_%s", name);
        find_verb(symbol, "IBVERBS_1.1");
    }
    CHECK_OK(VERB(ibv_fork_init, "IBVERBS_1.1")());
}

static void probe_as_nccl(void)
{
    const char *name = adapter.context->device->name;
    char path[PATH_MAX], real[PATH_MAX];

    snprintf(path, sizeof path, "/sys/class/infiniband/%s/device", name);
    CHECK_ERRNO(realpath(path, real));
    CHECK(adapter.port.active_speed && adapter.port.active_width);
    errno = EOPNOTSUPP;
    CHECK(!VERB(ibv_reg_dmabuf_mr, "IBVERBS_1.12")(adapter.pd, 0, 0, 0, -1, 0));

    bool has_dmabuf = errno != EOPNOTSUPP && errno != EPROTONOSUPPORT;
    bool has_peer_memory = access("/sys/kernel/mm/memory_peers/nv_mem/version", F_OK) == 0;
    printf("%s: dma-buf %d, peer memory %d, driver loaded %d\n", name, has_dmabuf, has_peer_memory,
           dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD) != NULL);
}

// NCCL flushes by a READ on a QP that is connected to itself.
static void connect_to_self(void)
{
    struct ibv_cq *cq = ibv_create_cq(adapter.context, 4, NULL, NULL, 0);
    struct ibv_qp_init_attr init = {.send_cq = cq,
                                    .recv_cq = cq,
                                    .cap = {4, 4, 1, 1, 0},
                                    .qp_type = IBV_QPT_RC,
                                    .sq_sig_all = 1};
    struct qp_settings settings = qp_default_settings(&adapter);

    CHECK_ERRNO(qp = ibv_create_qp(adapter.pd, &init));

    struct qp_address self = qp_address_of(&adapter, qp, 0);
    qp_connect(&adapter, qp, 0, &self, &settings);
}

static void transfer(enum ibv_wr_opcode opcode, const struct ibv_mr *local, uint64_t local_address,
                     const struct ibv_mr *remote, uint64_t remote_address)
{
    struct ibv_sge sge = {local_address, SIZE, local->lkey};
    struct ibv_send_wr wr = {
        .sg_list = &sge, .num_sge = 1, .opcode = opcode, .wr.rdma = {remote_address, remote->rkey}};
    struct ibv_send_wr *bad;
    struct ibv_wc wc;

    CHECK_OK(ibv_post_send(qp, &wr, &bad));
    CHECK(cq_wait(qp->send_cq, &wc, 30000));
    CHECK_EQUAL(wc.status, IBV_WC_SUCCESS);
}

static void check_dmabuf(const struct ibv_mr *host)
{
    int fd = memfd_create("buffer", 0), ends[2];
    uint8_t *seen = map_pages(SIZE);

    CHECK_ERRNO(ftruncate(fd, OFFSET + SIZE) == 0 && pipe(ends) == 0);
    CHECK_REFUSED(ibv_reg_dmabuf_mr(adapter.pd, OFFSET, NCCL_SIZE, IOVA, fd, FULL_ACCESS), EINVAL);
    CHECK_REFUSED(ibv_reg_dmabuf_mr(adapter.pd, OFFSET, SIZE, IOVA + 1, fd, FULL_ACCESS), EINVAL);
    CHECK_REFUSED(ibv_reg_dmabuf_mr(adapter.pd, OFFSET, 0, IOVA, fd, FULL_ACCESS), EINVAL);
    CHECK_REFUSED(ibv_reg_dmabuf_mr(adapter.pd, 0, SIZE, 0, ends[0], FULL_ACCESS), EINVAL);
    CHECK_REFUSED(ibv_reg_dmabuf_mr(adapter.pd, 0, SIZE, 0, 9999, FULL_ACCESS), EBADF);

    int lent = dup(fd);
    struct ibv_mr *mr = ibv_reg_dmabuf_mr(adapter.pd, OFFSET, SIZE, IOVA, lent, FULL_ACCESS);
    CHECK_ERRNO(mr && close(lent) == 0);
    pattern_fill(host->addr, SIZE, 1, 0);
    transfer(IBV_WR_RDMA_WRITE, host, (uintptr_t)host->addr, mr, IOVA);
    CHECK_EQUAL(pread(fd, seen, SIZE, OFFSET), SIZE);
    CHECK_EQUAL(pattern_compare(seen, SIZE, 1, 0), SIZE);
    CHECK_OK(ibv_dereg_mr(mr));
    CHECK_ERRNO(close(fd) == 0);
}

// Its GPU dma-buf cannot be mapped, and is named by the device pointer.
static void check_gpu(void *driver, const struct ibv_mr *host)
{
    unsigned (*retain)(void **, int) = dlsym(driver, "cuDevicePrimaryCtxRetain");
    unsigned (*push)(void *) = dlsym(driver, "cuCtxPushCurrent_v2");
    unsigned (*allocate)(uint64_t *, size_t) = dlsym(driver, "cuMemAlloc_v2");
    unsigned access = FULL_ACCESS | IBV_ACCESS_RELAXED_ORDERING;
    uint64_t gpu = 0;
    void *context;
    int ends[2];

    CHECK(!retain(&context, 0) && !push(context) && !allocate(&gpu, NCCL_SIZE) && !pipe(ends));
    CHECK(write(ends[1], (void *)gpu, 1) < 0 && errno == EFAULT);
    CHECK_REFUSED(ibv_reg_mr(adapter.pd, (void *)gpu, 2UL * NCCL_SIZE, FULL_ACCESS), EFAULT);
    CHECK_REFUSED(ibv_reg_mr(adapter.pd, (void *)4096, SIZE, FULL_ACCESS), EFAULT);

    struct ibv_mr *first =
        VERB(ibv_reg_mr_iova2, "IBVERBS_1.8")(adapter.pd, (void *)gpu, SIZE, gpu, access);
    struct ibv_mr *second =
        ibv_reg_dmabuf_mr(adapter.pd, 0, SIZE, gpu + SIZE, ends[0], (int)access);
    CHECK_ERRNO(first && second);
    CHECK(ibv_rereg_mr(first, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, 0) != 0);
    pattern_fill(host->addr, SIZE, 2, 0);
    transfer(IBV_WR_RDMA_WRITE, host, (uintptr_t)host->addr, first, gpu);
    transfer(IBV_WR_RDMA_WRITE, first, gpu, second, gpu + SIZE);
    memset(host->addr, 0, SIZE);
    transfer(IBV_WR_RDMA_READ, host, (uintptr_t)host->addr, second, gpu + SIZE);
    CHECK_EQUAL(pattern_compare(host->addr, SIZE, 2, 0), SIZE);
    CHECK_OK(ibv_dereg_mr(first));
    CHECK_OK(ibv_dereg_mr(second));
}

int main(int argc, char **argv)
{
    bool has_cuda = argc > 1 && strcmp(argv[1], "cuda") == 0;
    void *driver = has_cuda ? dlopen("libcuda.so.1", RTLD_NOW) : NULL;

    CHECK(driver || !has_cuda);
    load_as_nccl();
    adapter_open(&adapter, NULL, DEFAULT_GID);
    connect_to_self();

    struct ibv_mr *host = ibv_reg_mr(adapter.pd, map_pages(SIZE), SIZE, FULL_ACCESS);
    CHECK_ERRNO(host);
    check_dmabuf(host);
    if (driver)
        check_gpu(driver, host);
    probe_as_nccl();
    return 0;
}
