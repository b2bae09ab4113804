// The rules, by topic. Each list ends with a rule that has no name.
#pragma once

#include "verbs_rules/work.h"

extern const struct rule flush_rules[], posting_rules[], state_rules[], transfer_rules[],
    error_rules[], region_rules[], lifetime_rules[], completion_queue_rules[],
    shared_receive_rules[], datagram_rules[], window_rules[];
