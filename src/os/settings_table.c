#include "os/settings_table.h"

#include <stdio.h>
#include <string.h>

#define FIELD(member) offsetof(struct settings, member)
#define CHOICES(...) ((const char *const[]){__VA_ARGS__, NULL})

#define STANCES CHOICES([MPA_ASK] = "ask", [MPA_ALLOW] = "allow", [MPA_REFUSE] = "refuse")

static bool add_netdev(struct settings *settings, const char *name, struct complaint *complaint)
{
    size_t length = strlen(name);

    if (length >= IF_NAMESIZE)
        return complain(complaint, "'%.32s' is too long; an interface's name has at most %d bytes",
                        name, IF_NAMESIZE - 1);
    if (length == 0 || strpbrk(name, "/: \t\n"))
        return complain(complaint, "'%s' cannot be the name of an interface", name);
    for (unsigned i = 0; i < settings->netdev_count; i++) {
        if (strcmp(settings->netdevs[i], name) == 0)
            return complain(complaint, "'%s' is named twice", name);
    }
    if (settings->netdev_count == MAX_PORTS)
        return complain(complaint, "at most %d interfaces can be named", MAX_PORTS);
    memcpy(settings->netdevs[settings->netdev_count++], name, length + 1);
    return true;
}

static bool add_fault(struct settings *settings, const char *text, struct complaint *complaint)
{
    return fault_rules_add(&settings->faults, text, complaint);
}

static const struct refused_choice simulated_cc[] = {
    {"hpcc", "it needs switches that add telemetry to each packet"},
    {"ib-cc", "it needs InfiniBand switches that set FECN"},
    {0},
};

static const struct refused_choice simulated_recovery[] = {
    {"go-back-0", "a peer that does not do the same could not follow it"},
    {0},
};

static bool set_fabric(struct settings *settings, const char *name, struct complaint *complaint)
{
    if (!fabric_name_is_valid(name, complaint))
        return false;
    snprintf(settings->fabric, sizeof settings->fabric, "%s", name);
    return true;
}

static bool set_host(struct settings *settings, const char *name, struct complaint *complaint)
{
    return snprintf(settings->host_name, HOST_NAME_SIZE, "%s", name) < HOST_NAME_SIZE ||
           complain(complaint, "'%.32s...' is longer than %d bytes; give the host's index", name,
                    HOST_NAME_SIZE - 1);
}

const struct setting settings_table[] = {
    {
        .name = "netdev",
        .variable = "UHCA_NETDEV",
        .kind = SETTING_LIST,
        .placeholder = "IF",
        .add = add_netdev,
        .help = "also reach other hosts through IF; repeat it for more devices",
    },
    {
        .name = "link",
        .variable = "UHCA_LINK",
        .kind = SETTING_CHOICE,
        .field = FIELD(link),
        .default_value = "roce",
        .choices = CHOICES([LINK_ROCE] = "roce", [LINK_IB] = "ib", [LINK_ROCE_V1] = "roce-v1",
                           [LINK_IWARP] = "iwarp"),
        .help = "the kind of adapter: RoCEv2, InfiniBand, RoCEv1 or iWARP",
    },
    {
        .name = "xdp",
        .variable = "UHCA_XDP",
        .kind = SETTING_FLAG,
        .field = FIELD(xdp),
        .help = "frames go through AF_XDP instead of the kernel's network stack",
    },
    {
        .name = "fabric",
        .variable = "UHCA_FABRIC",
        .kind = SETTING_TEXT,
        .placeholder = "NAME",
        .add = set_fabric,
        .help = "plug into a running 'uhca fabric'",
    },
    {
        .name = "host",
        .variable = "UHCA_HOST",
        .kind = SETTING_TEXT,
        .placeholder = "HOST",
        .add = set_host,
        .help = "as this host of that fabric: a name, or an index from 0",
    },
    {
        .name = "path",
        .variable = "UHCA_PATH",
        .kind = SETTING_CHOICE,
        .field = FIELD(path),
        .default_value = "auto",
        .choices = CHOICES([PATH_AUTO] = "auto", [PATH_PACKETS] = "packets"),
        .help = "'packets' takes no same-host short cut",
    },
    {
        .name = "share-pages",
        .variable = "UHCA_SHARE_PAGES",
        .kind = SETTING_FLAG,
        .field = FIELD(share_pages),
        .help = "move registered pages to shared memory, which peers on this host map",
    },
    {
        .name = "cc",
        .variable = "UHCA_CC",
        .kind = SETTING_CHOICE,
        .field = FIELD(cc),
        .default_value = "auto",
        .choices = CHOICES([CC_AUTO] = "auto", [CC_DCQCN] = "dcqcn",
                           [CC_DCQCN_CONNECTX] = "dcqcn-connectx", [CC_TIMELY] = "timely",
                           [CC_NONE] = "none"),
        .refused = simulated_cc,
        .help = "congestion control; 'auto' needs no tuning and no help from switches",
    },
    {
        .name = "recovery",
        .variable = "UHCA_RECOVERY",
        .kind = SETTING_CHOICE,
        .field = FIELD(recovery),
        .default_value = "auto",
        .choices = CHOICES([RECOVER_AUTO] = "auto", [RECOVER_GO_BACK_N] = "go-back-n",
                           [RECOVER_SELECTIVELY] = "selective"),
        .refused = simulated_recovery,
        .help = "loss recovery; 'auto' is selective repeat if the peer is uhca, else go-back-N",
    },
    {
        .name = "paths",
        .variable = "UHCA_PATHS",
        .kind = SETTING_COUNT,
        .field = FIELD(paths),
        .default_value = "1",
        .most = MAX_PATHS,
        .placeholder = "N",
        .help = "spread each QP over N source ports, and so over ECMP's paths, if the peer is uhca",
    },
    {
        .name = "mpa-crc",
        .variable = "UHCA_MPA_CRC",
        .kind = SETTING_CHOICE,
        .field = FIELD(mpa_crc),
        .default_value = "ask",
        .choices = STANCES,
        .help = "iWARP's CRC-32C, which is on if either end asks",
    },
    {
        .name = "mpa-markers",
        .variable = "UHCA_MPA_MARKERS",
        .kind = SETTING_CHOICE,
        .field = FIELD(mpa_markers),
        .default_value = "allow",
        .choices = STANCES,
        .help = "iWARP's markers, which an end gets if it asks",
    },
    {
        .name = "mpa-revision",
        .variable = "UHCA_MPA_REVISION",
        .kind = SETTING_COUNT,
        .field = FIELD(mpa_revision),
        .default_value = "2",
        .most = 2,
        .placeholder = "N",
        .help = "1 connects to an iWARP peer that lacks RFC 6581",
    },
    {
        .name = "fault",
        .variable = "UHCA_FAULT",
        .kind = SETTING_LIST,
        .placeholder = "SPEC",
        .add = add_fault,
        .help = "inject a fault, such as loss=0.02; repeatable. 'uhca fault --help' lists them",
    },
    {
        .name = "seed",
        .variable = "UHCA_SEED",
        .kind = SETTING_NUMBER,
        .field = FIELD(seed),
        .default_value = "1",
        .placeholder = "N",
        .help = "the same seed gives the same faults for the same packets",
    },
    {
        .name = "capture",
        .variable = "UHCA_CAPTURE",
        .kind = SETTING_PATH,
        .field = FIELD(capture),
        .placeholder = "FILE",
        .help = "write this process's packets for Wireshark; %p is the pid",
    },
    {
        .name = "check",
        .variable = "UHCA_CHECK",
        .kind = SETTING_FLAG,
        .field = FIELD(check),
        .help = "report misuse of verbs, and scramble what the specification leaves undefined",
    },
    {
        .name = "check-exit",
        .variable = "UHCA_CHECK_EXIT",
        .kind = SETTING_COUNT,
        .most = UINT8_MAX,
        .field = FIELD(check_exit),
        .placeholder = "N",
        .help = "as --check, and a process in which it finds an error exits with N",
    },
    {
        .name = "log",
        .variable = "UHCA_LOG",
        .kind = SETTING_CHOICE,
        .field = FIELD(log),
        .default_value = "warn",
        .choices = CHOICES([LOG_LEVEL_QUIET] = "quiet", [LOG_LEVEL_WARN] = "warn",
                           [LOG_LEVEL_INFO] = "info", [LOG_LEVEL_DEBUG] = "debug"),
        .help = "what goes to standard error",
    },
    {
        .name = "profile",
        .variable = "UHCA_PROFILE",
        .kind = SETTING_PROFILE,
        .field = FIELD(profile_name),
        .placeholder = "NAME|FILE",
        .help = "take another adapter's limits: rxe, minimal, YAML, or saved `ibv_devinfo -v`",
    },
    {
        .name = "memlock",
        .variable = "UHCA_MEMLOCK",
        .kind = SETTING_FLAG,
        .field = FIELD(memlock),
        .help = "hold registered memory to ulimit -l, as the kernel does",
    },
    {
        .name = "no-copy-help",
        .variable = "UHCA_NO_COPY_HELP",
        .kind = SETTING_FLAG,
        .field = FIELD(no_copy_help),
        .help = "leave all of a long same-host copy to its initiator",
    },
    {
        .name = "no-ptracer",
        .variable = "UHCA_NO_PTRACER",
        .kind = SETTING_FLAG,
        .field = FIELD(no_ptracer),
        .help = "keep Yama's ptrace restriction; where it applies, WRITE and READ go as packets",
    },
    {
        .name = "no-batch",
        .variable = "UHCA_NO_BATCH",
        .kind = SETTING_FLAG,
        .field = FIELD(no_batch),
        .help = "send each packet or FPDU by itself, so that captures and filters see it so",
    },
    {
        .name = "receive-buffer",
        .variable = "UHCA_RECEIVE_BUFFER",
        .kind = SETTING_SIZE,
        .field = FIELD(receive_buffer),
        .default_value = "4MiB",
        .placeholder = "SIZE",
        .help = "the socket buffer to ask for on each interface; net.core.rmem_max caps it",
    },
    {
        .name = "runtime-dir",
        .variable = "UHCA_RUNTIME_DIR",
        .kind = SETTING_PATH,
        .field = FIELD(runtime_dir),
        .placeholder = "DIR",
        .help = "the private directory where processes meet, instead of /tmp/uhca-UID",
    },
    {0},
};
