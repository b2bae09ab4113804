#include "device/inspect.h"

#include "hca/qp.h"
#include "os/clock.h"
#include "os/doorbell.h"

#include <errno.h>
#include <stdio.h>

#define CENSUS_PATIENCE SECOND

static uint32_t views_used(const struct published *published)
{
    return min_u32(atomic_load(&published->qps_used), MAX_QPS);
}

// In the order opposite to that in which a QP is retired.
static void sum_by_port(const struct published *published, struct qp_counters sums[MAX_PORTS])
{
    memcpy(sums, published->retired, sizeof published->retired);
    atomic_thread_fence(memory_order_acquire);
    for (uint32_t i = 0; i < views_used(published); i++)
        if (published->qps[i].exists)
            qp_counters_add(&sums[published->qps[i].port % MAX_PORTS], &published->qps[i].counters);
}

int inspect_ports(int segment_fd, struct ports_report *report)
{
    struct shm_segment *segment = shm_segment_map(segment_fd, PUBLISHED_SIZE);

    if (!segment)
        return errno ? errno : ENOMEM;
    report->is_alive = shm_segment_living_thread(segment);
    for (unsigned i = 0; i < MAX_PORTS; i++)
        report->identities[i] = published_in(segment)->port_identities[i];
    sum_by_port(published_in(segment), report->counters);
    shm_segment_unmap(segment, PUBLISHED_SIZE);
    return 0;
}

int inspect_open(int segment_fd, struct process_report *process)
{
    struct shm_segment *segment = shm_segment_map(segment_fd, PUBLISHED_SIZE);

    if (!segment)
        return errno;

    const struct published *published = published_in(segment);
    struct qp_counters sums[MAX_PORTS];

    *process = (struct process_report){.link = published->link,
                                       .packets_to_unknown_qp = published->packets_to_unknown_qp,
                                       .segment = segment};
    memcpy(process->program, published->program, sizeof published->program);
    for (size_t i = 0; i < UDP_COUNTER_COUNT; i++)
        process->udp[i] = published->udp.values[i];
    sum_by_port(published, sums);
    for (unsigned i = 0; i < MAX_PORTS; i++)
        qp_counters_add(&process->counters, &sums[i]);
    if (shm_segment_living_thread(segment))
        return 0;
    inspect_close(process);
    return ESRCH;
}

void inspect_close(struct process_report *process)
{
    shm_segment_unmap(process->segment, PUBLISHED_SIZE);
}

static bool is_stopped(pid_t pid)
{
    char path[32], line[128] = "";

    snprintf(path, sizeof path, "/proc/%d/stat", pid);

    FILE *file = fopen(path, "re");
    if (!file)
        return false;

    const char *name_end = fread(line, 1, sizeof line - 1, file) ? strrchr(line, ')') : NULL;
    fclose(file);
    return name_end && (strncmp(name_end, ") T", 3) == 0 || strncmp(name_end, ") t", 3) == 0);
}

void inspect_ask_for_queues(struct process_report *process, pid_t pid, int doorbell)
{
    struct published *published = published_in(process->segment);
    uint64_t give_up = clock_now() + CENSUS_PATIENCE;
    uint32_t asked = ++published->census_asked;

    if (views_used(published) == 0)
        return;
    do {
        doorbell_ring(doorbell); // each time, since the thread may clear it unawares
        clock_sleep(200 * MICROSECOND);
        process->has_answered = (int32_t)(published->census_answered - asked) >= 0;
    } while (!process->has_answered && shm_segment_living_thread(process->segment) &&
             !is_stopped(pid) && clock_now() < give_up);
}

static const char *path_name(uint8_t path)
{
    static const char *const names[] = {
        [PATH_KIND_NONE] = "none", [PATH_KIND_DIRECT] = "direct", [PATH_KIND_PACKETS] = "packets",
        [PATH_KIND_TCP] = "tcp",   [PATH_KIND_UNIX] = "unix",     [PATH_KIND_UDP] = "udp",
        [PATH_KIND_RAW] = "raw",   [PATH_KIND_XDP] = "xdp",       [PATH_KIND_FABRIC] = "fabric"};

    return names[path < ARRAY_SIZE(names) ? path : PATH_KIND_NONE];
}

bool inspect_next_qp(const struct process_report *process, uint8_t prefix, uint32_t *cursor,
                     struct qp_report *qp)
{
    const struct published *published = published_in(process->segment);

    while (*cursor < views_used(published)) {
        uint32_t index = (*cursor)++;
        const struct qp_view *view = &published->qps[index];

        if (!view->exists)
            continue;
        *qp = (struct qp_report){.number = (uint32_t)prefix << 16 | index,
                                 .peer = view->peer,
                                 .type = qp_type_name(view->type),
                                 .state = qp_state_name(view->state),
                                 .path = path_name(view->path),
                                 .port = view->port,
                                 .gid_index = view->gid_index,
                                 .mtu = view->mtu,
                                 .mtu_limit = view->mtu_limit,
                                 .gid = view->gid,
                                 .peer_gid = view->peer_gid,
                                 .queues = view->queues,
                                 .control = view->control,
                                 .counters = view->counters};
        qp->queues.is_known &= process->has_answered;
        return true;
    }
    return false;
}
