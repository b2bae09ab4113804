// --print-commands: a plan as commands for a shell.
#pragma once

#include "cli/sim_plan.h"

// One line for each run.
int sim_commands_print(const struct sim_plan *plan, const struct sim_options *options,
                       struct refusal *why);
