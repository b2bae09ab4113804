#pragma once

#include <stdbool.h>

// From now on the system call fails with this errno, in this thread and in all that it starts.
bool refuse_system_call(unsigned number, unsigned error);
