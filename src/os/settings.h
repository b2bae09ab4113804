// The options of `uhca run`, each of which is also a UHCA_* variable.
#pragma once

#include "os/fabric_board.h"
#include "os/fault_rule.h"
#include "os/log.h"
#include "os/profile.h"

#include <limits.h>
#include <net/if.h>

enum { MAX_PORTS = 8, MAX_PATHS = 16 };

enum link_kind { LINK_ROCE, LINK_IB, LINK_ROCE_V1, LINK_IWARP };
enum mpa_stance { MPA_ASK, MPA_ALLOW, MPA_REFUSE };
enum path_choice { PATH_AUTO, PATH_PACKETS };
enum cc_choice { CC_AUTO, CC_DCQCN, CC_DCQCN_CONNECTX, CC_TIMELY, CC_NONE };
enum recovery_choice { RECOVER_AUTO, RECOVER_GO_BACK_N, RECOVER_SELECTIVELY };

struct settings {
    enum link_kind link;
    enum path_choice path;
    enum cc_choice cc;
    enum recovery_choice recovery;
    uint64_t paths; // source ports for each QP, up to MAX_PATHS
    enum mpa_stance mpa_crc, mpa_markers;
    uint64_t mpa_revision;
    enum log_level log;
    bool no_ptracer; // leave Yama's restriction on this process as it is
    bool share_pages;
    bool no_copy_help;
    bool xdp;
    bool no_batch;
    bool check;
    uint64_t check_exit;     // 0 for none; any other implies `check`
    uint32_t receive_buffer; // in bytes
    unsigned netdev_count;
    char netdevs[MAX_PORTS][IF_NAMESIZE];
    char runtime_dir[PATH_MAX]; // absolute, or empty for the default
    char capture[PATH_MAX];     // absolute, or empty for none
    struct fault_rules faults;
    uint64_t seed;
    bool memlock;                // enforce ulimit -l
    char profile_name[PATH_MAX]; // a built-in one's, an absolute path, or empty
    struct profile profile;
    char fabric[FABRIC_NAME_SIZE], host_name[HOST_NAME_SIZE]; // or empty
    const struct fabric_board *board;                         // NULL unless there are both
    uint32_t host;
    // False if a variable has a bad value. That has been reported, and there is no device.
    bool valid;
};

// Read from the environment on the first call.
const struct settings *settings_get(void);

// The private directory where this user's processes meet, and the one that it is by default.
void settings_runtime_path(const struct settings *settings, char path[PATH_MAX]);
void settings_default_runtime_path(char path[PATH_MAX]);
