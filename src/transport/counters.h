// What each QP counts. `uhca status` shows these under the same names.
#pragma once

#include <stdint.h>

#define QP_COUNTERS(X)                                                                             \
    X(packets_sent)                                                                                \
    X(bytes_sent)                                                                                  \
    X(packets_received)                                                                            \
    X(bytes_received)                                                                              \
    X(direct_operations) /* WRITEs and READs that took the same-host short cut */                  \
    X(direct_bytes)                                                                                \
    X(mapped_bytes) /* those of them that were copied with no system call */                       \
    X(helped_bytes) /* those of them that the target copied */                                     \
    X(retransmissions)                                                                             \
    X(probes) /* resends, ahead of the ACK timeout, after a suspicious silence */                  \
    X(timeouts)                                                                                    \
    X(duplicates)                                                                                  \
    X(out_of_sequence)                                                                             \
    X(duplicate_requests) /* this and the next are the responder's share of those two */           \
    X(requests_out_of_sequence)                                                                    \
    X(sequence_naks_sent)                                                                          \
    X(sequence_naks_received)                                                                      \
    X(rnr_naks_sent)                                                                               \
    X(rnr_naks_received)                                                                           \
    X(marked_packets) /* that arrived with CE or FECN */                                           \
    X(cnps_sent)                                                                                   \
    X(cnps_received)                                                                               \
    X(pkey_violations)                                                                             \
    X(qkey_violations)                                                                             \
    X(drops_for_no_receive) /* of UC and UD; these are among the drops too */                      \
    X(drops)                /* of any other packet that was of no use */

struct qp_counters {
#define X(name) uint64_t name;
    QP_COUNTERS(X)
#undef X
};
