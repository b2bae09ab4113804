"""Programs on --link iwarp: what they see, what they may do, and what tshark makes of it."""

import re

import pytest

from harness import cm, iwarp, run_pair, wait_until
from harness.cm import Peer, Policy
from harness.iwarp import local_pair, wire_pair
from harness.roce import Capture, tshark

ECONNRESET, ECONNREFUSED = -104, -111


@pytest.fixture(params=[local_pair, wire_pair], ids=["local", "wire"])
def hosts(request, network):
    return request.param(network)


def test_the_device_is_an_rnic(network):
    host = local_pair(network).server
    report = host.run("ibv_devinfo", "-v").stdout
    for line in (r"transport:\s+iWARP", r"max_sge_rd:\s+1\n", r"max_ah:\s+0\n",
                 r"gid_tbl_len:\s+1\n", r"pkey_tbl_len:\s+0\n", r"link_layer:\s+Ethernet"):
        assert re.search(line, report)
    assert not re.search(r"\tXRC\n|RNR_NAK|RoCE", report)
    assert host.run("cat", "/sys/class/infiniband/uhca0/node_type").stdout == "4: RNIC\n"


@pytest.mark.parametrize("program, explanation", [
    ("ibv_ud_pingpong", "an iWARP device has only RC, not UD"),
    ("ibv_uc_pingpong", "an iWARP device has only RC, not UC"),
    ("ibv_xsrq_pingpong", "an iWARP device has only RC, not XRC"),
])
def test_other_services_are_refused(network, program, explanation):
    assert explanation in local_pair(network, "--log", "info").server.run(program, expect=1).stderr


def test_a_qp_cannot_be_connected_by_hand(network):
    host = local_pair(network).server
    server = host.start_server("ibv_rc_pingpong", "-g", 0, port=18515)
    host.run("ibv_rc_pingpong", "-g", 0, host.address, expect=1)
    assert "only the connection manager can connect an iWARP QP" in server.wait(expect=1).stderr


def test_what_iwarp_follows_of_verbs_and_the_cm(hosts):
    for host in hosts:
        assert host.run("iwarp_rules", host.address).stdout == "kept\n"


@pytest.mark.parametrize("options", [
    pytest.param([], id="default"),
    *(pytest.param(options.split(), id=options[2:], marks=pytest.mark.full) for options in (
        "--mpa-markers ask", "--mpa-crc allow", "--mpa-revision 1", "--no-batch", "--check")),
])
def test_every_byte_arrives(hosts, options):
    # READ limits every list to one entry, so the others get a run without it.
    for operations in [], ["--operations", "send,write,write-imm"]:
        for side in run_pair(*hosts, "checking_pair", "--max-size", 140000, "--rounds", 10,
                             "--types", "rc" if operations else "rc,rc-srq", *operations,
                             options=options):
            assert side.stdout.endswith("intact\n") and side.stderr == ""


@pytest.mark.full
@pytest.mark.parametrize("arguments", ["--events",
                                       "--min-size 64M --max-size 64M --rounds 0 --types rc"])
def test_sleepers_and_messages_beyond_any_socket_buffer(hosts, arguments):
    run_pair(*hosts, "checking_pair", *arguments.split())


@pytest.mark.parametrize("address", ["address6", "fe80::1:1%eth0"])
def test_ipv6(network, address):
    pair = wire_pair(network)
    cm.run_program("rping", *pair, getattr(pair.server, address, address))


def test_one_host_needs_no_network_socket(network):
    host = network.host(*iwarp.LINK)
    network.cable(host, network.host())
    server = Peer(host, "0.0.0.0").listen()
    Peer(host, host.address).connect().expect("ESTABLISHED")
    server.expect("ESTABLISHED")
    assert host.sockets("tcp", "tcp6", "udp", "udp6") == []
    assert host.paths() == ["unix", "unix"]


def test_status_shows_the_path(network):
    pair = wire_pair(network)
    Peer(pair.server, pair.server.address).listen()
    Peer(pair.client, pair.server.address).connect().expect("ESTABLISHED")
    assert pair.client.paths() == ["tcp"]
    assert "iwarp" in pair.client.run_plain("uhca", "status").stdout


def test_listening_twice_fails_and_harms_nothing(hosts):
    assert Peer(hosts.server, hosts.server.address).listen().ask("listen") != 0
    Peer(hosts.client, hosts.server.address).connect().expect("ESTABLISHED")


def test_nobody_listens(hosts):
    client = Peer(hosts.client, hosts.server.address)
    client.connect().expect("REJECTED", status=ECONNREFUSED)
    assert "nothing listens there for iWARP" in client.process.stderr


@pytest.mark.parametrize("program", ["ib_send_bw", "ib_write_lat"])
def test_perftest_whose_server_listens_late(hosts, program):
    cm.run_perftest(program, *hosts, hosts.server.address, "-s", 64)


def test_a_request_that_is_dropped_or_beyond_the_backlog_is_rejected(hosts):
    server = Peer(hosts.server, hosts.server.address).listen(Policy.REJECT, backlog=2)
    client = Peer(hosts.client, hosts.server.address)
    client.connect().expect("REJECTED", status=ECONNRESET)
    server.ask("policy", Policy.READ_NO_EVENTS)
    client.connect(3).expect("REJECTED", 2, status=ECONNRESET)
    server.ask("unbind")
    client.expect("REJECTED", 4, status=ECONNRESET)


@pytest.mark.parametrize("ending", ["kill", "exec"])
def test_the_peer_hears_of_a_death_though_a_child_lives(hosts, ending):
    server = Peer(hosts.server, hosts.server.address).listen()
    client = Peer(hosts.client, hosts.server.address).connect(3).expect("ESTABLISHED", 3)
    client.ask("fork")
    if ending == "kill":
        client.process.kill()
    else:
        client.ask("exec")
    server.expect("DISCONNECTED", 3)


def test_a_child_gets_no_socket_that_is_being_accepted(network):
    pair = wire_pair(network)
    server = Peer(pair.server, pair.server.address).listen()
    client = Peer(pair.client, pair.server.address)
    for _ in range(100):
        client.process.tell("connect 4")
        server.ask("fork")
    client.expect("ESTABLISHED", 400)
    server.process.kill()
    client.expect("DISCONNECTED", 400)


def test_connections_leave_no_descriptor_behind(hosts):
    server = Peer(hosts.server, hosts.server.address).listen()
    client = Peer(hosts.client, hosts.server.address)
    client.ask("churn", 1)
    server.expect("DISCONNECTED")
    before = {side: cm.footprint(side.process.pid)[0] for side in (server, client)}
    client.ask("churn", 300)
    server.expect("DISCONNECTED", 301)
    for side, descriptors in before.items():
        wait_until(lambda: cm.footprint(side.process.pid)[0] <= descriptors, "the sockets to close")


def test_a_tcp_port_that_is_taken(network):
    host = wire_pair(network).server
    host.start_server("qperf", "-lp", cm.PORT, port=cm.PORT)
    assert "iWARP shares its ports" in host.run("rping", "-s", expect=None).stderr


@pytest.mark.parametrize("option", ["--mpa-crc", "--mpa-markers"])
@pytest.mark.parametrize("refuser, status", [(0, ECONNRESET), (1, ECONNREFUSED)],
                         ids=["server", "client"])
def test_what_one_end_asks_the_other_may_refuse(network, option, refuser, status):
    pair = wire_pair(network)
    pair[refuser].options += [option, "refuse"]
    pair[1 - refuser].options += [option, "ask"]
    sides = Peer(pair.server, pair.server.address).listen(), Peer(pair.client, pair.server.address)
    sides[1].connect().expect("REJECTED", status=status)
    assert f"what {option} refuses" in sides[refuser].process.stderr


def test_a_fault_in_a_request_ends_the_connection(hosts):
    server = cm.start_listener(hosts.server, "rping", "-s", "-a", hosts.server.address)
    client = hosts.client.start("rping", "-c", "-a", hosts.server.address,
                                options=["--fault", "fail=request,nth=3"])
    client.wait_for(lambda: "because of --fault" in client.stderr, "the fault")
    server.wait_for(lambda: "the peer terminated the connection" in server.stderr, "a Terminate")


@pytest.mark.parametrize("option", ["--capture=out.pcapng", "--fault=loss=0.1"])
def test_what_needs_packets_says_so(network, option):
    result = local_pair(network).server.run("ibv_devinfo", options=[option])
    assert "iWARP's packets are the kernel's" in result.stderr


def test_uhca_fault_refuses_what_needs_packets(network):
    host = local_pair(network).server
    pid = Peer(host, host.address).listen().connect().expect("ESTABLISHED", 2).process.pid
    result = host.run_plain("uhca", "fault", pid, "loss=0.1", expect=1)
    assert "iWARP's packets are the kernel's" in result.stderr


@pytest.mark.parametrize("options", [["--no-batch"], ["--mpa-markers", "ask"]],
                         ids=["crc", "markers"])
def test_tshark_accepts_the_stream(network, tmp_path, options):
    path = tmp_path / "iwarp.pcap"
    hosts = [network.host("--netdev", "eth0", *iwarp.LINK, *options) for _ in range(2)]
    capture = Capture(network.switch(*hosts, batches=False), "port0", wanted=lambda frame: True)
    run_pair(*hosts, "checking_pair", "--types", "rc", "--min-size", 3000, "--max-size", 4000,
             "--rounds", 1, "--operations", "send,write,read,fetch-add,compare-swap")
    capture.finish(path)
    wanted = "tcp.len > 0 && tcp.port != 18515 && !tcp.analysis.retransmission"
    if "--mpa-markers" in options:
        # tshark counts a marker between two FPDUs into both, where RFC 5044 gives it to the second.
        wanted += " && (tcp.seq <= 25 || (tcp.seq % 512 != 25 && tcp.nxtseq % 512 != 25))"
    text = "\n".join(tshark(path, "-Y", wanted, "-O", "iwarp_mpa,iwarp_ddp_rdmap",
                            "-o", "tcp.try_heuristic_first:TRUE"))
    assert not re.search("Bad CRC|Malformed|invalid", text)
    assert text.count("Good CRC32") == text.count("ULPDU length:") > 50
    assert ("FPDU back pointer" in text) == ("--mpa-markers" in options)
    assert set(re.findall(r"OpCode: .* \(0x(.)\)", text)) >= set("0123ab")
    # RFC 7306 5.2.1: a plain FetchAdd has no add mask, and a plain CmpSwap has both of its masks.
    for field, value in ("Add Mask", 0), ("Swap Mask", 2**64 - 1), ("Compare Mask", 2**64 - 1):
        assert {int(each, 0) for each in re.findall(rf"{field}: (\w+)", text)} == {value}
    assert {int(each, 0) % 8 for each in re.findall(r"Remote Tagged Offset: (\w+)", text)} == {0}
