// One worker of tests/test_soak.py. It keeps up checked traffic with each other worker, and with
// whichever process replaces one. It fails on a wrong byte, a hang, or an error with no cause.
//
// usage: soak DIRECTORY INDEX WORKERS SEED ACK-TIMEOUT PATIENCE ADDRESS
//
// All workers share DIRECTORY. PATIENCE is the share of lost peers whose requests are left to fail
// by themselves, which takes seconds on a wire; the others are flushed. ADDRESS is this host's.
//
// On standard input, "p" has it print "proved" once it has done a new round with every peer. "r"
// has it close its QPs, print "resting after N rounds" and wait for the next letter. The end of
// input ends it.
#include "base/random.h"
#include "soak/dial.h"
#include "soak/traffic.h"
#include "support/check.h"
#include "support/clock.h"
#include "support/wait.h"

#include <inttypes.h>
#include <malloc.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { HANG_US = 15000000, MAX_ROUNDS = 400 };

struct peer {
    unsigned index;
    struct traffic traffic;
    struct dial dial;
    uint64_t last_round; // after which this side closes the QP with no warning
    uint64_t progress_time;
    uint64_t shown_receives; // on the board
    bool owes_proof, flushes;
};

static struct adapter adapter;
static struct random draws;
static unsigned self, peer_count, ack_timeout;
static double patience;
static const char *own_address;
static uint64_t rounds_done;
static struct peer peers[MAX_WORKERS];

static void open_peer(struct peer *peer)
{
    traffic_open(&peer->traffic, &adapter, random_next(&draws) | 1);
    peer->last_round = 1 + random_below(&draws, MAX_ROUNDS);
    peer->shown_receives = 0;
    peer->flushes = !random_chance(&draws, patience);
    if (adapter_is_iwarp(&adapter))
        peer->traffic.mine.listener = dial_open(&peer->dial, own_address);
    board_write(self, peer->index, &peer->traffic.mine);
}

static void close_peer(struct peer *peer)
{
    board_write(self, peer->index, &(struct offer){0});
    if (adapter_is_iwarp(&adapter))
        dial_close(&peer->dial);
    traffic_close(&peer->traffic);
}

static void accept_offer(struct peer *peer, const struct offer *offer)
{
    struct traffic *traffic = &peer->traffic;
    struct qp_settings settings = qp_default_settings(&adapter);

    settings.timeout = (uint8_t)ack_timeout;
    traffic->theirs = *offer;
    traffic->mine.peer_id = offer->id;
    if (adapter_is_iwarp(&adapter))
        qp_force(traffic->qp, IBV_QPS_INIT);
    else
        qp_connect(&adapter, traffic->qp, traffic->mine.address.psn, &offer->address, &settings);
    board_write(self, peer->index, &traffic->mine);
}

// iWARP has no RNR retry, so a round starts only when the board shows a receive for its SEND.
static bool is_iwarp_ready(struct peer *peer, const struct offer *offer)
{
    struct traffic *traffic = &peer->traffic;

    dial_advance(&peer->dial, traffic->qp, &traffic->mine, offer);
    if (peer->dial.state == DIAL_FAILED)
        traffic->error = IBV_WC_GENERAL_ERR;
    return peer->dial.state == DIAL_CONNECTED && offer->receives > traffic_rounds(traffic);
}

static void converse(struct peer *peer, const struct offer *offer)
{
    struct traffic *traffic = &peer->traffic;

    traffic_listen(traffic);
    if (peer->shown_receives != traffic->mine.receives) {
        peer->shown_receives = traffic->mine.receives;
        board_write(self, peer->index, &traffic->mine);
    }
    if (!adapter_is_iwarp(&adapter) || is_iwarp_ready(peer, offer))
        traffic_post(traffic);
}

// Returns whether anything completed.
static bool check_completions(struct peer *peer)
{
    struct traffic *traffic = &peer->traffic;
    bool completed = traffic_poll(traffic);

    if (completed || traffic->posted == traffic->completed)
        peer->progress_time = now_us();
    else if (now_us() - peer->progress_time > HANG_US)
        FAIL("a request to process %u hangs", traffic->theirs.pid);
    return completed;
}

static bool tend(struct peer *peer)
{
    struct traffic *traffic = &peer->traffic;
    uint64_t rounds = traffic_rounds(traffic);
    struct offer offer;

    check_context("with worker %u", peer->index);
    bool busy = check_completions(peer);
    if (!traffic->error && traffic_rounds(traffic) > rounds) {
        peer->owes_proof = false;
        rounds_done++;
    }
    // After the poll, because a peer withdraws its offer before it does what causes an error.
    if (!board_read(peer->index, self, &offer))
        return busy;

    bool available = offer.id && (!offer.peer_id || offer.peer_id == traffic->mine.id);
    bool withdrawn = !available || offer.id != traffic->theirs.id;
    if (!traffic->theirs.id) {
        if (available)
            accept_offer(peer, &offer);
    } else if (withdrawn ? traffic->posted == traffic->completed : rounds >= peer->last_round) {
        close_peer(peer);
        open_peer(peer);
    } else if (withdrawn && peer->flushes) {
        traffic_flush(traffic);
        peer->flushes = false;
    } else if (!withdrawn && traffic->error && !board_is_doomed(offer.pid)) {
        FAIL("\"%s\" from process %u, which lives", ibv_wc_status_str(traffic->error), offer.pid);
    } else if (!withdrawn && offer.peer_id) {
        converse(peer, &offer);
    }
    return busy;
}

// The next letter of input, 0 if none comes in time, or EOF.
static int next_order(int timeout_ms)
{
    char letter;

    if (!is_readable(STDIN_FILENO, timeout_ms))
        return 0;
    if (read(STDIN_FILENO, &letter, 1) != 1)
        return EOF;
    return letter == '\n' ? 0 : letter;
}

// Returns the order that ends the work.
static int work(int order)
{
    bool proving = false;

    for (; order != EOF && order != 'r'; order = next_order(0)) {
        bool busy = false, proved = true;

        proving |= order == 'p';
        for (struct peer *peer = peers; peer < peers + peer_count; peer++) {
            peer->owes_proof |= order == 'p';
            busy |= tend(peer);
            proved &= !peer->owes_proof;
        }
        if (proving && proved) {
            puts("proved");
            proving = false;
        }
        if (!busy)
            sched_yield();
    }
    return order;
}

int main(int argc, char **argv)
{
    if (argc != 8)
        FAIL("usage: soak DIRECTORY INDEX WORKERS SEED ACK-TIMEOUT PATIENCE ADDRESS");
    CHECK_ERRNO(chdir(argv[1]) == 0);
    self = strtoul(argv[2], NULL, 0);
    peer_count = strtoul(argv[3], NULL, 0) - 1;
    draws.state = strtoull(argv[4], NULL, 0);
    ack_timeout = strtoul(argv[5], NULL, 0);
    patience = strtod(argv[6], NULL);
    own_address = argv[7];
    CHECK(self <= peer_count && peer_count < MAX_WORKERS);

    mallopt(M_ARENA_MAX, 1); // malloc_trim() leaves the free end of any other
    setlinebuf(stdout);
    board_open();
    adapter_open(&adapter, NULL, DEFAULT_GID);
    for (int order = 0; order != EOF;) {
        for (unsigned i = 0; i < peer_count; i++) {
            peers[i].index = i < self ? i : i + 1;
            open_peer(&peers[i]);
        }
        order = work(order);
        for (unsigned i = 0; i < peer_count; i++)
            close_peer(&peers[i]);
        malloc_trim(0); // packets that were held for a while are no leak
        printf("resting after %" PRIu64 " rounds\n", rounds_done);
        while (order == 'r' || order == 0)
            order = next_order(-1);
    }
    adapter_close(&adapter);
    return 0;
}
