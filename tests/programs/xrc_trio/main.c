// Checks XRC with the receiving QP in one process, an SRQ in another, and the sender in a third.
//
//     xrc_trio SCENARIO [SERVER]
#include "support/side_channel.h"
#include "support/wait.h"
#include "xrc_trio/trio.h"

#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

enum { PORT = 18515 };

static const struct scenario {
    const char *name;
    void (*check)(void);
    enum role child;
} scenarios[] = {
    {"traffic", check_traffic, TENANT},
    {"order", check_order, TENANT},
    {"errors", check_errors, TENANT},
    {"domains", check_domains, TENANT},
    {"handles", check_handles, TENANT},
    {"stopped-tenant", check_stopped_tenant, TENANT},
    {"dead-tenant", check_dead_tenant, TENANT},
    {"tenant-dying-at-work", check_tenant_dying_at_work, TENANT},
    {"dead-keeper", check_dead_keeper, KEEPER},
};

static const struct scenario *find_scenario(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(scenarios); i++)
        if (strcmp(scenarios[i].name, name) == 0)
            return &scenarios[i];
    FAIL("there is no scenario named %s", name);
}

static void become_server_and_child(void)
{
    int ends[2];

    CHECK_ERRNO(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
    trio.child = fork();
    CHECK_ERRNO(trio.child >= 0);
    close(ends[trio.child == 0]);
    if (trio.child == 0) {
        CHECK_OK(prctl(PR_SET_PDEATHSIG, SIGKILL));
        trio.role = trio.child_role;
        trio.channels[trio.server_role] = ends[0];
    } else {
        trio.role = trio.server_role;
        trio.channels[trio.child_role] = ends[1];
        trio.channels[SENDER] = side_channel_open(NULL, PORT, 2 * PATIENCE_MS / 1000);
    }
}

int main(int argc, char **argv)
{
    static const char *const role_names[] = {"keeper", "tenant", "sender"};

    if (argc < 2)
        FAIL("usage: xrc_trio SCENARIO [SERVER]");

    const struct scenario *scenario = find_scenario(argv[1]);
    trio.child_role = scenario->child;
    trio.server_role = scenario->child == TENANT ? KEEPER : TENANT;
    trio.role = SENDER;
    if (argc > 2)
        trio.channels[trio.server_role] = side_channel_open(argv[2], PORT, 2 * PATIENCE_MS / 1000);
    else
        become_server_and_child();
    check_context("in the %s", role_names[trio.role]);
    trio_open();
    scenario->check();
    trio_close();
    if (i_am(trio.server_role) && !trio.has_lost_child)
        await_success(trio.child);
    printf("the %s is satisfied\n", role_names[trio.role]);
    return 0;
}
