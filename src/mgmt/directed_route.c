#include "mgmt/directed_route.h"

#include "base/route.h"

static bool is_returning(const struct umad_smp *smp)
{
    return be16toh(smp->status) & UMAD_SMP_DIRECTION;
}

static struct smp_step end_at(uint16_t lid)
{
    return (struct smp_step){lid == PERMISSIVE_LID ? SMP_IS_HERE : SMP_BY_LID, lid};
}

static struct smp_step step_out(struct umad_smp *smp)
{
    if (smp->hop_ptr > smp->hop_cnt)
        return end_at(PERMISSIVE_LID);
    if (++smp->hop_ptr > smp->hop_cnt)
        return end_at(be16toh(smp->dr_dlid));
    return (struct smp_step){SMP_BY_PORT, smp->initial_path[smp->hop_ptr]};
}

static struct smp_step step_back(struct umad_smp *smp)
{
    if (smp->hop_ptr == 0)
        return end_at(PERMISSIVE_LID);
    if (--smp->hop_ptr == 0)
        return end_at(be16toh(smp->dr_slid));
    return (struct smp_step){SMP_BY_PORT, smp->return_path[smp->hop_ptr]};
}

static struct smp_step step(struct umad_smp *smp)
{
    if (smp->hop_cnt >= UMAD_SMP_MAX_HOPS || smp->hop_ptr > smp->hop_cnt + 1)
        return (struct smp_step){SMP_DISCARD, 0};
    return is_returning(smp) ? step_back(smp) : step_out(smp);
}

struct smp_step directed_route_start(struct umad_smp *smp, uint16_t lid)
{
    uint16_t own_end = be16toh(is_returning(smp) ? smp->dr_dlid : smp->dr_slid);

    return own_end == PERMISSIVE_LID ? step(smp) : (struct smp_step){SMP_BY_LID, lid};
}

struct smp_step directed_route_arrive(struct umad_smp *smp, uint8_t port, bool may_go_on)
{
    if (!is_returning(smp) && smp->hop_ptr && smp->hop_ptr <= smp->hop_cnt &&
        smp->hop_ptr < UMAD_SMP_MAX_HOPS)
        smp->return_path[smp->hop_ptr] = port;

    struct smp_step next = step(smp);
    if (!may_go_on && next.kind != SMP_IS_HERE)
        next.kind = SMP_DISCARD;
    return next;
}
