"""Loss, congestion and delay that the network makes, and what two uhca ends agree on."""

import json
import struct
from contextlib import ExitStack

import pytest

from bench import conditions, rows
from bench.conditions import FAR_ADDRESS, FAR_PORT, NEAR_ADDRESS, NEAR_PORT, Condition, add_rule
from harness import dropped_packets, run_pair, wait_until
from harness.puppet import Opcode, Puppet, Status
from harness.roce import (ACKNOWLEDGE, CE, CNP, ECT, NAK_SEQUENCE, SEND_ONLY, UD, Capture, Impostor,
                          bth, tshark, wire_counters)
from harness.ways import Pair, two_hosts

CHECK = "checking_pair", "--types", "rc", "--max-size", "300K", "--rounds", 5
SELECTIVE_ACK = 0xd1
MIB = 1 << 20


def far_and_near(network, *options):
    hosts = Pair(*(network.host("--netdev", "eth0", *options) for _ in range(2)))
    hosts.server.address, hosts.client.address = FAR_ADDRESS, NEAR_ADDRESS
    return hosts


@pytest.fixture
def routed(network, stage):
    """Makes two hosts and the router between them, as the benchmark does."""
    with ExitStack() as stack:
        def make(condition, *options):
            hosts, router = far_and_near(network, *options), network.host()
            conditions.build(stack, condition, hosts.client, router, hosts.server, stage.build)
            return hosts, router
        yield make


def check_data(hosts, *arguments):
    for side in run_pair(*hosts, *CHECK, *arguments):
        assert side.stdout.endswith("intact\n") and not side.stderr, side.describe()


def only_qp(host, puppet):
    return host.status_of(puppet.process)["qps"][0]


def control(host, puppet):
    return only_qp(host, puppet)["control"]


def write_and_check(writer, target, key=1, length=MIB):
    writer.fill(key)
    assert writer.perform(Opcode.WRITE, length, target.register(0, length)) == Status.SUCCESS
    assert target.holds(0, length, key, 0)


def connected(hosts, *options):
    """A puppet on the client, which alone has the options, and one on the server."""
    near, far = Puppet(hosts.client, options), Puppet(hosts.server)
    near.connect(far)
    return near, far


def recoveries(hosts, near, far):
    return control(hosts.client, near)["recovery"], control(hosts.server, far)["recovery"]


def wait_for_agreement(hosts, near, far):
    def is_agreed():
        write_and_check(near, far, length=8)
        return recoveries(hosts, near, far) == ("selective", "selective")
    wait_until(is_agreed, "an agreement")


def queue_drops(router):
    return json.loads(router.admin("tc", "-json", "-stats", "qdisc", "show", "dev", FAR_PORT))[0][
        "drops"]


@pytest.mark.parametrize("loss", [0.02, 0.1])
def test_data_is_intact_with_loss(routed, loss):
    hosts, router = routed(Condition(loss))
    check_data(hosts)
    assert dropped_packets(router) > 100


@pytest.mark.full
@pytest.mark.parametrize("recovery", ["go-back-n", "selective"])
@pytest.mark.parametrize("cc", ["auto", "dcqcn", "dcqcn-connectx", "timely", "none"])
def test_data_is_intact_with_every_choice(routed, cc, recovery):
    hosts, router = routed(Condition(0.005, marks_above=20000), "--cc", cc, "--recovery", recovery)
    check_data(hosts, "--max-size", "70K")
    assert dropped_packets(router) > 0


@pytest.mark.full
def test_data_is_intact_when_eight_senders_share_a_port(routed):
    hosts, router = routed(rows.GIGABIT_PORT)
    commands = {port: (*CHECK, "--events", "--port", port) for port in range(18600, 18608)}
    servers = [hosts.server.start_server(*command, port=port) for port, command in commands.items()]
    clients = [hosts.client.start(*command, FAR_ADDRESS) for command in commands.values()]
    assert all(side.wait().stdout.endswith("intact\n") for side in clients + servers)
    assert queue_drops(router) > 0


@pytest.mark.full
def test_data_is_intact_beside_cubic(routed):
    hosts, router = routed(rows.GIGABIT_PORT)
    server = hosts.server.start_plain("iperf3", "--server")
    server.wait_for(lambda: hosts.server.is_listening(5201), "listening")
    # Only an administrator may choose CUBIC, and a route can do so for everybody.
    hosts.client.ip(f"route add {FAR_ADDRESS} via 192.0.2.254 congctl cubic")
    rival = hosts.client.start_plain("iperf3", "--client", FAR_ADDRESS, "--time", 60)
    rival.wait_for(lambda: queue_drops(router), "a full queue")
    check_data(hosts, "--events")
    assert rival.returncode is None


@pytest.mark.full
def test_data_is_intact_with_a_small_receive_buffer(routed):
    check_data(routed(Condition(), "--receive-buffer", "208KiB")[0], "--max-size", "2M")


@pytest.mark.full
def test_data_is_intact_on_a_long_path(routed):
    hosts, _ = routed(rows.LONG_PATH)
    near, far = connected(hosts)
    write_and_check(near, far, length=8 * MIB)
    assert control(hosts.client, near)["round_trip_ns"] >= 20e6
    check_data(hosts, "--events", "--operations", "send,write,read", "--min-size", "200K")


@pytest.mark.parametrize("opcode", [Opcode.SEND, Opcode.WRITE, Opcode.READ])
def test_only_what_is_lost_is_sent_again(routed, opcode):
    hosts, router = routed(Condition(0.05))
    near, far = connected(hosts)
    wait_for_agreement(hosts, near, far)
    far.post_receive(8 * MIB)
    assert near.perform(opcode, 8 * MIB, far.register(0, 8 * MIB)) == Status.SUCCESS
    source = hosts.server if opcode == Opcode.READ else hosts.client
    # Go-back-N sends a window again for each.
    assert 0 < wire_counters(source)["retransmissions"] < 2 * dropped_packets(router)


def test_marks_bring_standard_cnps_and_dcqcn_slows_down(routed, tmp_path):
    hosts, router = routed(Condition(marks_above=2000), "--cc", "dcqcn")
    capture = Capture(hosts.server)
    near, far = connected(hosts)
    assert control(hosts.client, near)["rate"] is None
    write_and_check(near, far, length=MIB // 2)
    capture.finish(path := tmp_path / "marks.pcap")
    fields = ("ip.src", "ip.dsfield.ecn", "infiniband.bth.opcode", "infiniband.bth.destqp",
              "udp.length")
    packets = [row.split("\t") for row in
               tshark(path, "-Tfields", *(f"-e{field}" for field in fields))]
    assert {int(ecn) for source, ecn, *_ in packets if source == NEAR_ADDRESS} == {ECT, CE}
    cnps = {(source, int(qpn, 0), int(length))
            for source, _, opcode, qpn, length in packets if int(opcode) == CNP}
    assert cnps == {(FAR_ADDRESS, near.qpn(), 8 + 12 + 16 + 4)}
    received = wire_counters(hosts.client)["cnps_received"]
    assert wire_counters(hosts.server)["cnps_sent"] >= received > 0
    near.start_stream(Opcode.WRITE, 65536, far.register(0, 65536))
    wait_until(lambda: 0 < (control(hosts.client, near)["rate"] or 0) < 1e9, "a lower rate")


def test_without_congestion_control_no_marks_are_asked_for(routed, tmp_path):
    hosts, router = routed(Condition(), "--cc", "none")
    capture = Capture(router, NEAR_PORT)
    write_and_check(*connected(hosts), length=10000)
    assert {frame[15] for frame in capture.finish(tmp_path / "plain.pcap")} == {0}


@pytest.mark.parametrize("gid_index, family", [(1, "ip"), (2, "ip6")])
@pytest.mark.parametrize("level, priority", [(3, 3), (7, 6)])
def test_class_and_level_reach_dscp_and_priority(network, gid_index, family, level, priority):
    hosts = two_hosts(network)
    hosts.client.admin("nft", "-f", "-", input=f"""table inet classes {{ chain output {{
        type filter hook output priority 0
        udp dport 4791 meta priority 0:{priority} {family} dscp 26 accept
        udp dport 4791 drop
    }}; }}""")
    run_pair(*hosts, "ib_write_bw", "-F", "-n", 5, "-x", gid_index, "--tclass", 104, "--sl", level)


def test_two_ends_agree_though_one_is_ready_later(network):
    hosts = two_hosts(network)
    near, far = Puppet(hosts.client), Puppet(hosts.server)
    near.connect_to(hosts.server.address, far.qpn())
    wait_until(lambda: wire_counters(hosts.server)["udp_received"], "the early greeting")
    assert control(hosts.client, near)["recovery"] == "go-back-n"
    far.connect_to(hosts.client.address, near.qpn())
    wait_until(lambda: recoveries(hosts, near, far) == ("selective", "selective"), "an agreement")
    assert "selective repeat, cc auto" in hosts.client.run_plain("uhca", "status").stdout


def test_two_ends_agree_through_the_connection_manager(network):
    hosts = two_hosts(network)
    hosts.server.start("rping", "-s", "-a", hosts.server.address)

    def recoveries_in_use():
        if not hosts.client.processes or hosts.client.processes[0].returncode is not None:
            hosts.client.processes.insert(0, hosts.client.start(
                "rping", "-c", "-a", hosts.server.address))
        return [(qp["control"] or {}).get("recovery") for host in hosts
                for process in host.status()["processes"] for qp in process["qps"]]
    wait_until(lambda: recoveries_in_use() == ["selective"] * 2, "an agreement")


def test_two_ends_agree_though_the_first_greetings_are_lost(routed):
    hosts, router = routed(Condition())
    add_rule(router, f"@th,64,8 {UD | SEND_ONLY} numgen inc mod 1000 < 5 counter drop")
    wait_for_agreement(hosts, *connected(hosts))
    assert dropped_packets(router) == 5


def test_a_qp_that_is_reset_agrees_anew_with_each_peer(routed):
    hosts, _ = routed(Condition(0.02))
    near = Puppet(hosts.client)
    for key, recovery in enumerate(["auto", "go-back-n", "auto"]):
        far = Puppet(hosts.server, ["--recovery", recovery])
        near.connect(far)
        if recovery == "auto":
            wait_for_agreement(hosts, near, far)
        write_and_check(near, far, key)
        assert set(recoveries(hosts, near, far)) == {recovery.replace("auto", "selective")}
        near.reset()
        assert control(hosts.client, near) is None


@pytest.fixture
def standard_peer(network):
    """A puppet, its host, and the impostor to which it is connected."""
    host, far = network.host("--netdev", "eth0"), network.host()
    network.cable(host, far)
    peer, puppet = Impostor(far, far.address, host.address), Puppet(host, ["--paths", 4])
    puppet.connect_to(far.address, Impostor.QPN)
    yield puppet, host, peer
    peer.close()


def test_a_standard_peer_gets_go_back_n_and_few_greetings(standard_peer):
    puppet, host, peer = standard_peer
    for _ in range(3):
        puppet.post_receive(4)
    peer.send(bth(SEND_ONLY, puppet.qpn(), 1) + b"late")
    assert peer.receive()[:4] == (ACKNOWLEDGE, Impostor.QPN, 0, NAK_SEQUENCE)
    peer.send(bth(SEND_ONLY, puppet.qpn(), 0) + b"data")
    assert peer.receive()[:3] == (ACKNOWLEDGE, Impostor.QPN, 0), "packet 1 must not have been held"

    puppet.post(Opcode.SEND, 4 * 1024)
    assert [peer.receive().psn for _ in range(4)] == [0, 1, 2, 3]
    peer.acknowledge(puppet.qpn(), 1, NAK_SEQUENCE)
    wait_until(lambda: peer.receive().psn == 3, "all that follows the gap")
    assert control(host, puppet)["recovery"] == "go-back-n"
    assert len(peer.source_ports) == 1
    # Version 1, a vendor's class with an OUI, and the method Send, which wants no answer.
    assert {(mad[0], mad[1] in range(0x30, 0x50), mad[3], len(mad)) for mad in peer.mads} == {
        (1, True, 3, 256)}


def send_greeting(peer, to_qp, from_qp=Impostor.QPN, paths=1):
    """The first that the peer has had, turned round."""
    mad = bytearray(peer.mads[0])
    mad[41:48] = to_qp.to_bytes(3, "big") + bytes([paths]) + from_qp.to_bytes(3, "big")
    peer.send(bth(UD | SEND_ONLY, 1) + struct.pack("!II", 0x80010000, 1) + mad)


def test_a_greeting_counts_only_from_the_connected_qp(standard_peer):
    puppet, host, peer = standard_peer
    peer.send(bth(SEND_ONLY, puppet.qpn(), 1))
    peer.receive()

    def greet(from_qp, paths):
        before = wire_counters(host)["udp_received"]
        send_greeting(peer, puppet.qpn(), from_qp, paths)
        wait_until(lambda: wire_counters(host)["udp_received"] > before, "the greeting")
        return control(host, puppet)
    assert greet(Impostor.QPN + 1, 1)["recovery"] == "go-back-n"
    agreed = greet(Impostor.QPN, 255)
    assert (agreed["recovery"], agreed["paths"]) == ("selective", 16)


def test_what_a_peer_sent_before_it_was_reset_is_not_carried_out(standard_peer):
    puppet, _, peer = standard_peer
    qpn = puppet.qpn()
    for _ in range(2):
        puppet.post_receive(4)
    peer.send(bth(SEND_ONLY, qpn, 1))
    peer.receive()
    send_greeting(peer, qpn)
    peer.send(bth(SEND_ONLY, qpn, 1) + b"past")
    assert peer.receive().opcode == SELECTIVE_ACK
    send_greeting(peer, qpn)
    peer.send(bth(SEND_ONLY, qpn, 0) + b"anew")
    assert peer.receive()[:3] == (ACKNOWLEDGE, Impostor.QPN, 0)


@pytest.mark.parametrize("recovery, expected", [("auto", "selective"), ("go-back-n", "go-back-n")])
def test_a_ring_with_faults_uses_what_both_ends_allow(host, recovery, expected):
    hosts = Pair(host, host)
    near, far = connected(hosts, "--fault", "loss=0.05", "--recovery", recovery)
    write_and_check(near, far)
    assert recoveries(hosts, near, far) == (expected, expected)
    assert (only_qp(host, near)["counters"]["sequence_naks_received"] > 0) == (recovery != "auto")


class TwoLinks:
    """Each host has a router, and ECMP spreads flows over two links between those."""

    NAMES = "link1", "link2"

    def __init__(self, network):
        self.hosts = far_and_near(network)
        self.routers = network.host(), network.host()
        for name in self.NAMES:
            network.cable(*self.routers, mtu=conditions.MTU, netdev=name, batches=False)
        for other, host, router in zip((2, 1), self.hosts, self.routers):
            conditions.attach(host, host.address, router, "host0")
            router.admin("sysctl", "net.ipv4.ip_forward=1", "net.ipv4.fib_multipath_hash_policy=1",
                         *(f"net.ipv4.conf.{name}.rp_filter=0" for name in ("all", *self.NAMES)))
            router.ip(f"route add default nexthop via 10.77.1.{other} nexthop via 10.77.2.{other}")

    def least_carried(self):
        links = json.loads(self.routers[0].admin("ip", "-json", "-stats", "link"))
        return min(link["stats64"]["tx"]["bytes"] for link in links if link["ifname"] in self.NAMES)

    def break_one(self):
        """In silence, so that the routes stay."""
        for router in self.routers:
            add_rule(router, "oifname link1 udp dport 4791 counter drop")

    def mend(self):
        for router in self.routers:
            router.admin("nft", "flush", "ruleset")


def test_one_qp_uses_both_links_and_leaves_a_dead_one(network):
    links = TwoLinks(network)
    hosts = links.hosts
    near, far = connected(hosts, "--paths", 16)
    far.fill(1)
    near.start_stream(Opcode.READ, 100000, far.register(0, 100000), key=1)
    wait_until(lambda: links.least_carried() > 10 * MIB, "data on both links")

    def data_lost_of_the_next(packets):
        before = wire_counters(hosts.server)
        wait_until(lambda: wire_counters(hosts.server)["packets_sent"] >
                   before["packets_sent"] + packets, "more data")
        return wire_counters(hosts.server)["retransmissions"] - before["retransmissions"]
    links.break_one()
    wait_until(lambda: 0 < control(hosts.server, far)["live_paths"] < 16, "dead paths to be found")
    wait_until(lambda: data_lost_of_the_next(2000) < 20, "data to keep to the live link")
    links.mend()
    wait_until(lambda: control(hosts.server, far)["live_paths"] == 16, "the paths to come back")


@pytest.mark.full
def test_data_is_intact_though_a_link_is_dead_from_the_start(network):
    links = TwoLinks(network)
    links.break_one()
    for host in links.hosts:
        host.options += ["--paths", 16]
    check_data(links.hosts)
    assert all(dropped_packets(router) for router in links.routers)


@pytest.mark.parametrize("option, value, message", [
    ("--cc", "hpcc", "needs switches that add telemetry"),
    ("--cc", "dcqnc", "did you mean 'dcqcn'?"),
    ("--recovery", "go-back-0", "only in 'uhca sim'"),
    ("--paths", "17", "1 to 16"),
])
def test_what_cannot_work_is_refused(host, option, value, message):
    assert message in host.run("true", options=[option, value], expect=125).stderr
