#pragma once

#include "support/adapter.h"
#include "support/check.h"

enum { PATIENCE_MS = 40000 };

// Two RC QPs of one process that are connected to each other.
struct loop {
    struct ibv_cq *cq;
    struct ibv_qp *qps[2];
    struct ibv_mr *mr;
};

void loop_open(struct loop *loop, const struct adapter *adapter, void *buffer, size_t length);
void loop_close(struct loop *loop);
// Sends a pattern from the start of the buffer to its end, and reads it back. It uses 3 x `length`.
void loop_transfer(struct loop *loop, uint32_t length, uint64_t key);

// Opens the device, makes one transfer and closes it again.
void use_the_device_once(void);

// Forks a child that checks what it has inherited and uses the device anew. `allowed` is a socket
// of the program's own, or -1.
void check_a_child(int allowed);

// Makes, uses and destroys objects of every kind, once. Threads share the loop.
void churn(const struct adapter *adapter, struct loop *shared);

// The cases. `server` is NULL in the server.
void check_threads(const char *server);
void check_forks_among_threads(const char *server);
void check_forks_while_opening(const char *server);
void check_fork_handlers(const char *server);
void check_half_a_page(const char *server);
void check_a_gibibyte(const char *server);
void check_flush_cycles(const char *server);
