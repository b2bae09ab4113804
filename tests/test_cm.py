"""The connection manager: its likeness to Linux's, deaths, floods, and what it does on the wire."""

import errno
import struct

import pytest

from harness import cm, wait_until
from harness.cm import Peer, Policy, footprint
from harness.network import make_interface_again
from harness.roce import SEND_ONLY, UD, Capture, Impostor, bth
from harness.ways import one_host, two_hosts

TIMED_OUT, NO_SERVICE, CONSUMER = 4, 8, 28  # reasons of a REJ
REQ, MRA, REJ, REP, RTU, DREQ, DREP = range(0x10, 0x17)
GROWTH_KIB = 256


@pytest.fixture(params=[one_host, two_hosts])
def hosts(request, network):
    return request.param(network)


def connected(hosts, count=1):
    server = Peer(hosts.server, hosts.server.address).listen()
    client = Peer(hosts.client, hosts.server.address).connect(count)
    return server.expect("ESTABLISHED", count), client.expect("ESTABLISHED", count)


@pytest.mark.parametrize("options, address", [
    ("", "address"), ("", "address6"), ("--netdev eth0", "address"), ("--link ib", "address")])
def test_events_and_errors_are_those_of_linux(network, options, address):
    host = network.host(*options.split())
    network.cable(host, network.host())
    # librdmacm cannot free what the scenes leave on a closed channel.
    leaks = {"LSAN_OPTIONS": "detect_leaks=0"}
    output = host.run("cm_transcript", getattr(host, address), env=leaks).stdout
    assert output.splitlines() == cm.TRANSCRIPT.read_text().splitlines()


def test_ports_are_shared_out_between_processes(network):
    host = two_hosts(network).server
    first, second, wildcard = (Peer(host, at) for at in (host.address, host.address, "0.0.0.0"))
    assert first.bind(reuse=True) is None
    assert second.bind() == "EADDRINUSE"
    assert wildcard.bind() == "EADDRNOTAVAIL"
    assert second.bind(reuse=True) is None
    assert second.ask("listen") == errno.EADDRINUSE
    first.process.kill()
    assert second.ask("listen") == 0
    second.ask("unbind")
    assert wildcard.bind() is None
    assert Peer(host, host.address).bind() == "EADDRNOTAVAIL"
    assert Peer(host, host.address, port=80).bind() == "EACCES"


def test_a_request_goes_to_the_listener_of_its_address(network):
    pair = two_hosts(network)
    pair.server.ip("address add 10.77.1.9/24 dev eth0")
    listeners = {at: Peer(pair.server, at).listen() for at in (pair.server.address, "10.77.1.9")}
    for address, listener in listeners.items():
        for host in pair:
            Peer(host, address).connect().expect("ESTABLISHED")
        listener.expect("ESTABLISHED", 2)
    Peer(pair.client, pair.server.address6).connect().expect("REJECTED", status=NO_SERVICE)


@pytest.mark.parametrize("address, options", [("127.0.0.1", ["--netdev", "eth0"]), ("0.0.0.0", [])])
def test_the_wire_reaches_no_listener_that_is_meant_for_its_own_host(network, address, options):
    server, client = network.host(), network.host("--netdev", "eth0")
    network.cable(server, client)
    server.options = options
    Peer(server, address).listen()
    server.options = ["--netdev", "eth0"]
    Peer(server, "0.0.0.0", cm.PORT + 1).listen()
    Peer(client, server.address, cm.PORT + 1).connect().expect("ESTABLISHED")
    Peer(client, server.address).connect().expect("REJECTED", status=NO_SERVICE)


def test_hosts_settle_on_the_smaller_mtu(network):
    pair = two_hosts(network, mtu=9000)
    pair.server.ip("link set eth0 mtu 1500")
    connected(pair)
    for host in pair:
        assert [qp["mtu"] for qp in host.status()["processes"][0]["qps"]] == [1024]


def test_without_netdev_a_remote_address_names_the_option(network):
    near, far = network.host(), network.host()
    network.cable(near, far)
    peer = Peer(near, far.address).connect().expect("ADDR_ERROR", status=-errno.ENODEV)
    assert "--netdev eth0" in peer.process.stderr
    assert near.sockets("udp", "udp6", "tcp", "tcp6") == []


def test_no_route_names_both_ends(network):
    host = two_hosts(network).client
    failure = host.run("ucmatose", "-b", host.address, "-s", "10.78.0.1", expect=255)
    assert f"no route from {host.address} to 10.78.0.1" in failure.stderr


@pytest.mark.parametrize("address", ["10.77.1.99", "fd77:1::99"])
def test_an_address_that_nobody_has_times_out(network, address):
    peer = Peer(two_hosts(network).client, address)
    peer.ask("connect_within", 100)
    peer.expect("ADDR_ERROR", status=-errno.ETIMEDOUT)


def test_a_sandbox_without_netlink_still_connects(network):
    pair = two_hosts(network)
    pair.client.wrapper = ["without_netlink"]
    connected(pair)


@pytest.mark.parametrize("victim", [0, 1], ids=["server", "client"])
def test_peers_hear_of_a_death(hosts, victim):
    sides = connected(hosts, 20)
    sides[victim].process.kill()
    sides[1 - victim].expect("DISCONNECTED", 20)


@pytest.mark.parametrize("bare_fork", [False, True])
def test_a_child_does_not_keep_connections_alive(network, bare_fork):
    server, client = connected(one_host(network))
    assert client.ask("fork", bare_fork) > 0
    client.process.kill()
    server.expect("DISCONNECTED")


def test_exec_disconnects(hosts):
    server, client = connected(hosts)
    client.ask("exec")
    server.expect("DISCONNECTED")
    assert client.process.returncode is None


def test_a_death_rejects_the_requests_that_wait(hosts):
    server = Peer(hosts.server, hosts.server.address).listen(Policy.KEEP_WAITING)
    client = Peer(hosts.client, hosts.server.address).connect()
    server.expect("CONNECT_REQUEST").ask("quiet")
    server.process.kill()
    client.expect("REJECTED", status=CONSUMER)


def test_deaths_are_heard_of_over_a_lossy_link(network):
    server, client = connected(two_hosts(network, loss=0.1), 30)
    client.process.kill()
    server.expect("DISCONNECTED", 30)


def test_listeners_and_connections_outlive_the_agent(hosts):
    server, client = connected(hosts, 3)
    for host in set(hosts):
        host.kill_agent()
    assert Peer(hosts.server, hosts.server.address).bind() is not None
    late = Peer(hosts.client, hosts.server.address).connect().expect("ESTABLISHED")
    client.connect().expect("ESTABLISHED", 4)
    server.expect("ESTABLISHED", 5)
    assert server.seen("DISCONNECTED") == client.seen("DISCONNECTED") == 0
    client.process.kill()
    server.expect("DISCONNECTED", 4)
    server.process.kill()
    late.expect("DISCONNECTED")


def test_a_stopped_listener_keeps_its_port_through_the_agents_death(host):
    server = Peer(host, host.address).listen()
    server.process.stop()
    host.kill_agent()
    assert Peer(host, host.address).bind() is not None
    client = Peer(host, host.address).connect()
    wait_until(lambda: cm.counters(host)["retransmissions"], "a second try")
    server.process.resume()
    client.expect("ESTABLISHED")


def test_a_death_along_with_the_agents_is_heard_of(network):
    pair = one_host(network)
    server, client = connected(pair)
    client.process.stop()
    pair.server.kill_agent()
    client.process.kill()
    server.expect("DISCONNECTED")


def test_a_listener_with_no_device_outlives_its_interface(network):
    pair = two_hosts(network)
    Peer(pair.server, "0.0.0.0").listen()
    make_interface_again(*pair)
    Peer(pair.client, pair.server.address).connect().expect("ESTABLISHED")


def test_a_connection_outlives_its_interface(network):
    pair = two_hosts(network)
    server, client = connected(pair)
    make_interface_again(*pair)
    client.connect().expect("ESTABLISHED", 2)
    server.expect("ESTABLISHED", 2)
    client.process.kill()
    server.expect("DISCONNECTED", 2)


def test_a_thousand_connections_at_once(hosts):
    server, client = connected(hosts, 1000)
    client.process.kill()
    server.expect("DISCONNECTED", 1000)


def assert_flat(work, *pids):
    work()
    before = [footprint(pid) for pid in pids]
    work()
    for pid, (descriptors, memory) in zip(pids, before):
        wait_until(lambda: footprint(pid)[0] <= descriptors, "the descriptors to be closed")
        assert footprint(pid)[1] - memory < GROWTH_KIB


def test_thousands_of_connections_leave_memory_and_descriptors_flat(hosts):
    server = Peer(hosts.server, hosts.server.address).listen()
    client = Peer(hosts.client, hosts.server.address)
    server.ask("quiet", 1)
    client.ask("churn", 1)

    def churn():
        for _ in range(10):
            client.ask("churn", 300)
        # How many are in TIMEWAIT at once, and so the heap's peak, follows the machine's speed.
        client.ask("outlast_timewait")
        for side in server, client:
            side.ask("trim")

    assert_flat(churn, server.process.pid, client.process.pid,
                *(host.agent_pid() for host in hosts))


def mad(kind, body):
    header = struct.pack("!4B4xQH6x", 1, 7, 2, 3, 1, kind)
    return (header + body).ljust(256, b"\0")


class Stranger(Impostor):
    """A connection manager that is played by hand."""

    def __init__(self, pair):
        super().__init__(pair.client, pair.client.address, pair.server.address)

    def post(self, payload):
        self.send(bth(UD | SEND_ONLY, 1) + struct.pack("!II", 0x80010000, 1) + payload)

    def request(self, number, port=cm.PORT):
        ends = [bytes(map(int, end.split("."))) for end in (self.address, self.target)]
        body = struct.pack("!I4xQQ8xI8xIHBB4x", number, 0x0106 << 16 | port, 1, number << 8,
                           20 << 3, 0xffff, 3 << 4, 15 << 4)
        body += b"".join(bytes(10) + b"\xff\xff" + end for end in ends)
        body = body.ljust(140, b"\0") + struct.pack("!BBH", 0, 4 << 4, 40000)
        self.post(mad(REQ, body + b"".join(bytes(12) + end for end in ends)))

    def answer(self):
        """Its kind, its sender's ID and its receiver's."""
        kind, sender, receiver = struct.unpack_from("!8x16xH6xII", self.receive().body)
        return kind, sender, receiver

    def await_answer(self, kind, receiver):
        while (answer := self.answer())[::2] != (kind, receiver):
            pass
        return answer[1]

    def probe(self):
        """Sends what the agent answers at once."""
        self.post(mad(DREQ, struct.pack("!I", 1)))

    def settle(self):
        """Returns once the agent has read all that was sent."""
        self.probe()
        self.await_answer(DREP, 1)


@pytest.fixture
def wire(network):
    pair = two_hosts(network)
    stranger = Stranger(pair)
    yield pair.server, stranger
    stranger.close()


@pytest.mark.parametrize("policy", [Policy.READ_NO_EVENTS, Policy.REJECT, None])
def test_a_flood_that_nobody_accepts_leaves_memory_and_descriptors_flat(wire, policy):
    host, stranger = wire
    server = Peer(host, host.address).listen(policy or Policy.ACCEPT, backlog=64)
    server.ask("quiet", 1)
    numbers = iter(range(2, 1 << 20))

    def flood():
        for _ in range(100):
            for _ in range(50):
                stranger.request(next(numbers), cm.PORT if policy else cm.PORT + 1)
            stranger.settle()

    assert_flat(flood, server.process.pid, host.agent_pid())
    if policy == Policy.READ_NO_EVENTS:
        wait_until(lambda: cm.counters(host)["overflows"] == 10000 - 64, "the count")


def test_bad_management_packets_are_counted_and_dropped(wire):
    host, stranger = wire
    server = Peer(host, host.address).listen()
    stranger.request(7)
    ids = struct.pack("!II", 7, stranger.await_answer(REP, 7))
    stranger.post(mad(RTU, ids))
    server.expect("ESTABLISHED")

    malformed = [mad(REJ, ids + b"\x80")[:length] for length in (0, 4, 24, 252)]
    malformed += [mad(REJ, ids + b"\x80") + bytes(4), mad(0x99, ids), bytes(256)]
    out_of_state = [mad(kind, ids) for kind in (MRA, REP, DREP, DREQ)] + [mad(RTU, bytes(8))]
    for payload in malformed + out_of_state:
        stranger.post(payload)
    expected = {"malformed": len(malformed), "out_of_state": len(out_of_state)}
    wait_until(lambda: expected.items() <= cm.counters(host).items(), "the counts")
    assert server.process.stdout.splitlines()[-1] == "ESTABLISHED 0"
    stranger.post(mad(REJ, ids + struct.pack("!BxH", 0x80, CONSUMER)))
    server.expect("REJECTED", status=CONSUMER)


def test_a_duplicate_request_gets_a_receipt_even_once_its_listener_has_gone(wire):
    host, stranger = wire
    server = Peer(host, host.address).listen(Policy.KEEP_WAITING)
    stranger.request(7)
    server.expect("CONNECT_REQUEST").ask("unbind")
    wait_until(lambda: stranger.request(7) or stranger.answer()[0] == MRA, "an MRA")
    assert server.seen("CONNECT_REQUEST") == 1


def test_a_request_that_comes_just_before_the_listener_waits_for_it(wire):
    host, stranger = wire
    Peer(host, host.address, cm.PORT + 1).listen()
    server = Peer(host, host.address)
    numbers = iter(range(2, 100))

    def is_taken():
        """It is not if this machine is so busy that the listener comes too late."""
        assert server.bind() is None
        stranger.request(next(numbers))
        stranger.settle()
        server.ask("listen")
        taken = stranger.answer()[0] == REP
        server.ask("unbind")
        return taken

    wait_until(is_taken, "a REP")


def test_a_withdrawn_request_is_no_warning(wire):
    host, stranger = wire
    server = Peer(host, host.address).listen()
    stranger.request(7)
    answer = stranger.await_answer(REP, 7)
    stranger.post(mad(REJ, struct.pack("!IIBxH", 7, answer, 0x80, TIMED_OUT)))
    server.expect("REJECTED", status=TIMED_OUT)
    assert "uhca:" not in server.process.stderr


def test_a_request_that_is_given_up_while_it_waits_reaches_no_listener(wire):
    host, stranger = wire
    Peer(host, host.address, cm.PORT + 1).listen()
    server = Peer(host, host.address)
    assert server.bind() is None
    stranger.request(7)
    stranger.post(mad(REJ, struct.pack("!IIBxH", 7, 0, 0x80, TIMED_OUT)))
    stranger.settle()
    server.ask("listen")
    stranger.request(8)
    stranger.await_answer(REP, 8)
    # This waits behind the first, if that is still there.
    stranger.request(9, cm.PORT + 2)
    stranger.await_answer(REJ, 9)
    server.ask("unbind")
    assert server.seen("CONNECT_REQUEST") == 1


def test_the_agent_sends_receipts_for_a_stopped_listener(wire):
    host, stranger = wire
    server = Peer(host, host.address).listen()
    server.process.stop()

    def repeat_request():
        stranger.request(7)
        stranger.probe()
        return stranger.answer()[0] == MRA

    wait_until(repeat_request, "an MRA")
    server.process.resume()
    stranger.await_answer(REP, 7)
    server.expect("CONNECT_REQUEST")


def test_tshark_reads_our_handshake(network, tmp_path):
    pair = two_hosts(network, "--recovery", "go-back-n")  # so that there are no greetings
    capture = Capture(pair.server)
    server = Peer(pair.server, pair.server.address).listen()
    Peer(pair.client, pair.server.address).ask("churn", 1)
    server.expect("DISCONNECTED")
    capture.finish(tmp_path / "cm.pcap")
    listing = pair.server.admin("tshark", "-r", tmp_path / "cm.pcap", "-T", "fields", "-e",
                                "_ws.col.Info", "-e", "_ws.expert.message")
    steps = "ConnectRequest", "ConnectReply", "ReadyToUse", "DisconnectRequest", "DisconnectReply"
    assert {line.strip() for line in listing.splitlines()} - {"CM: MsgRcptAck"} == {
        f"CM: {step}" for step in steps}
