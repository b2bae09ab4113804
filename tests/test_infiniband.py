"""OpenSM, infiniband-diags and librdmacm on a live InfiniBand fabric."""

import re
import signal

import pytest
from harness import cm, finish, run_pair, wait_until
from harness.fabric import Fabric, address_of, port_of
from harness.host import assert_intact
from harness.process import TIMEOUT
from harness.roce import tshark
from harness.subnet import Subnet, cables, fields
from test_sim_files import SAMPLES, needs_samples

full = pytest.mark.full
ENGINES = [pytest.param("minhop", marks=full), pytest.param("updn", marks=full), "ftree"]
MANAGERS = ["built-in", pytest.param("external", marks=full)]

MESSAGES, MESSAGE_BYTES = 50, 65536


def managed_by(host, manager, topology="fat-tree:k=4"):
    subnet = Subnet(host, topology, sm=manager)
    if manager == "external":
        subnet.start_opensm()
    return subnet


def write_between(subnet, source, destination):
    run_pair(subnet.host(destination), subnet.host(source), "ib_write_bw", "-F",
             "-n", MESSAGES, "-s", MESSAGE_BYTES)


def assert_perftest_follows_the_routes(subnet, source, destination):
    hops = subnet.hops(source, destination)
    write_between(subnet, source, destination)
    busy = [port["peer"] for port in subnet.status()["ports"]
            if port["bytes"] >= MESSAGES * MESSAGE_BYTES]
    assert len(hops) > 2 and set(hops) <= set(busy)
    return hops, busy


@pytest.mark.parametrize("engine", ENGINES)
def test_opensm_brings_up_a_fat_tree(host, engine):
    subnet = Subnet(host, sm="external")
    assert subnet.port(15)["State"] == "Initializing"
    cores = re.findall(r'(0x\w+) ports 4 "core', subnet.ask(0, "ibswitches"))
    subnet.start_opensm("-R", engine, "-a", subnet.write("roots", "\n".join(cores) + "\n"))

    log = subnet.log.read_text()
    assert f"{engine} tables configured on all switches" in log and "ERR" not in log
    assert subnet.port(15)["State"] == "Active"
    assert subnet.ask(15, "iblinkinfo").count("Active/  LinkUp") == 2 * 48
    assert f"sm lid {subnet.lid(0)} " in subnet.ask(15, "sminfo")
    hops, busy = assert_perftest_follows_the_routes(subnet, 1, 15)
    assert sorted(hops) == sorted(busy)


@full
@needs_samples
@pytest.mark.parametrize("engine", ["minhop", "updn", "ftree"])
def test_opensm_brings_up_a_real_cluster(host, engine):
    dump = (SAMPLES / "permissive/topograph/example.out").read_text()
    (host.directory / "dump").write_text(dump)
    subnet = Subnet(host, "dump", sm="external")
    assert cables(subnet.ask(0, "ibnetdiscover")) == cables(dump) and len(cables(dump)) == 2228

    # Its spines have adapters of their own, so ftree must be told which nodes are which.
    def guids(name, pattern):
        return subnet.write(name, "".join(f"0x{guid}\n" for guid in re.findall(pattern, dump)))
    subnet.start_opensm("-R", engine, "-a", guids("roots", r'Switch\s+\d+ "S-(\w+)".*SPINE'),
                        "-u", guids("hosts", r'Ca\s+\d+ "H-(\w+)"(?!.*Aggregation)'))
    assert f"{engine} tables configured on all switches" in subnet.log.read_text()
    assert subnet.ask(0, "iblinkinfo").count("Active/  LinkUp") == 2228
    assert_perftest_follows_the_routes(subnet, 1, 500)


def test_ibnetdiscover_returns_what_went_in(host):
    dump = Subnet(host).ask(3, "ibnetdiscover")
    assert len(cables(dump)) == 2 * 48
    dump = dump.replace("4xEDR", "2xHDR").replace("275686300", "2c9000300")
    (host.directory / "dump").write_text(dump)
    again = Subnet(host, "dump", name="copy").ask("h3", "ibnetdiscover")
    assert cables(again) == cables(dump)
    names_and_lids = re.compile(r'# ".*" lid \d+')
    assert sorted(names_and_lids.findall(again)) == sorted(names_and_lids.findall(dump))


@pytest.mark.parametrize("manager", MANAGERS)
def test_the_diagnostic_tools(host, manager):
    subnet = managed_by(host, manager)
    own, far = subnet.port(1), subnet.lid(14)
    assert (own["State"], own["Rate"], own["Link layer"]) == ("Active", "100", "InfiniBand")
    assert len(subnet.ask(1, "ibhosts").splitlines()) == 16
    leaf = re.search(r'"leaf0" .* lid (\d+)', subnet.ask(1, "ibswitches"))[1]
    assert re.search(rf"^0x{int(own['Base lid']):04x} 002 .*'h1'", subnet.ask(1, "ibroute", leaf),
                     re.MULTILINE)
    assert subnet.ask(1, "smpquery", "nodedesc", far).endswith(".h14\n")
    assert subnet.ask(1, "smpquery", "-D", "nodedesc", "0,1,1").endswith(".h0\n")
    assert re.match(rf"sminfo: sm lid {own['SM lid']} .*SMINFO_MASTER", subnet.ask(1, "sminfo"))

    assert subnet.ask(1, "saquery", "NR").count("NodeRecord dump") == 36
    assert subnet.ask(1, "saquery", "LR").count("LinkRecord dump") == 2 * 48
    assert fields(subnet.ask(1, "saquery", "PIR", far))["LinkState"] == "Active"
    assert fields(subnet.ask(1, "saquery", "-s"))["EndPortLid"] == own["SM lid"]
    path = fields(subnet.ask(1, "saquery", "--src-to-dst", f"{own['Base lid']}:{far}"))
    assert (path["dlid"], path["mtu"], path["rate"]) == (far, "0x85", "0x90")
    assert subnet.ask(1, "saquery", "-p").count("PathRecord dump") == 36 * 36

    def words_sent():
        return int(fields(subnet.ask(1, "perfquery", "-x", own["Base lid"], 1))["PortXmitData"])
    before = words_sent()
    write_between(subnet, 1, 14)
    assert 4 * (words_sent() - before) == pytest.approx(1.01 * MESSAGES * MESSAGE_BYTES, rel=0.01)

    subnet.host(14).start("ibping", "-S")
    ping = "ibping", "-c", 1, far
    wait_until(lambda: "Pong from" in subnet.host(1).run(*ping, expect=None).stdout, "a pong")


def test_perfquery_shows_the_bytes_that_were_sent(host):
    subnet = Subnet(host, "star:hosts=3")
    write_between(subnet, 0, 1)
    packets = MESSAGES * MESSAGE_BYTES // 4096
    words = (MESSAGES * (MESSAGE_BYTES + 16) + packets * (8 + 12 + 4)) // 4
    switch = subnet.port(2)["SM lid"]
    for options in [], ["-x"]:
        counters = fields(subnet.ask(2, "perfquery", *options, switch, 2))
        assert (int(counters["PortXmitData"]), int(counters["PortXmitPkts"])) == (words, packets)
    received = int(fields(subnet.ask(2, "perfquery", "-r", subnet.lid(1), 1))["PortRcvData"])
    assert 0 < received - words < 1000  # with the queries themselves
    assert int(fields(subnet.ask(2, "perfquery", subnet.lid(1), 1))["PortRcvData"]) < 1000


def test_opensm_reroutes_round_a_link_that_is_cut_during_a_transfer(host):
    subnet = managed_by(host, "external")
    _, up, core, *_ = subnet.hops(1, 15)
    check = "checking_pair", "--types", "rc", "--max-size", 200000, "--ack-timeout", 18
    server = subnet.host(15).start_server(*check, port=18515)
    client = subnet.host(1).start(*check, "localhost")

    def is_held_in_mid_transfer():
        server.stop()
        return port_of(subnet.status(), up, core).get("bytes", 0) > 500000 or server.resume()

    wait_until(is_held_in_mid_transfer, "traffic")
    subnet.control("down", f"{up}:{core}")
    server.resume()
    subnet.await_log("num:128 (Link state change)")
    assert_intact([server.wait(), client.wait()])
    hops = subnet.hops(1, 15)
    assert hops[1:3] != [up, core]
    assert port_of(subnet.status(), *hops[1:3])["bytes"] > 500000


@full
def test_hosts_in_different_partitions_cannot_talk(host):
    subnet = Subnet(host, "star:hosts=4", sm="external")
    guids = [subnet.port(index)["Port GUID"] for index in range(4)]
    subnet.start_opensm("-P", subnet.write("partitions", f"""
        Default=0x7fff : ALL=limited, SELF=full;
        red=0x11 : {guids[1]}=full, {guids[2]}=full;
        blue=0x22 : {guids[3]}=full;
        """))
    assert subnet.ask(3, "cat", "/sys/class/infiniband/uhca0/ports/1/pkeys/1") == "0x8022\n"

    def write(destination, index):
        command = "ib_write_bw", "-F", "-n", 5, "-u", 8, f"--pkey_index={index}"
        server = subnet.host(destination).start_server(*command, port=18515)
        client = subnet.host(1).run(*command, "localhost", expect=None)
        server.wait(expect=None)
        return client

    assert write(2, 1).returncode == 0
    for destination, index in (3, 1), (3, 0), (2, 0):
        assert "Failed status 12" in write(destination, index).stderr  # retries ran out
    refused = fields(subnet.ask(0, "perfquery", "-a",
                                re.search(r"lid (\d+)", subnet.ask(0, "ibswitches"))[1]))
    assert int(refused["PortXmitConstraintErrors"]) > 0

    cm.run_program("rping", subnet.host(2), subnet.host(1), address_of(2))
    stranger = subnet.host(3).run("rping", "-c", "-a", address_of(2), "-C", 1, expect=None)
    assert "RDMA_CM_EVENT_ROUTE_ERROR" in stranger.stderr and "partition" in stranger.stderr


@pytest.mark.parametrize("manager", MANAGERS)
def test_a_connection_takes_its_path_from_the_administrator(host, manager):
    subnet = managed_by(host, manager)
    capture = host.directory / "link.pcapng"
    subnet.control("capture", "h1:leaf0", capture)
    subnet.ask(1, "smpquery", "-D", "nodeinfo", "0,1")
    cm.run_program("rping", subnet.host(15), subnet.host(1), address_of(15))
    subnet.control("capture", "h1:leaf0", "off")

    assert tshark(capture, "-Y", "_ws.malformed") == []
    lanes = dict(row.split("\t") for row in tshark(
        capture, "-Tfields", "-e", "_ws.col.Info", "-e", "infiniband.lrh.vl"))
    for message in "SubnAdmGetResp(PathRecord)", "CM: ConnectRequest", "CM: ReadyToUse":
        assert any(message in row and lane == "0x00" for row, lane in lanes.items()), lanes
    assert any("SubnGetResp(NodeInfo)" in row and lane == "0x0f" for row, lane in lanes.items())


@pytest.mark.parametrize("link", ["ib", "roce", pytest.param("roce-v1", marks=full)])
@pytest.mark.parametrize("program", [
    name if name == "udaddy" else pytest.param(name, marks=full) for name in cm.PROGRAMS])
def test_librdmacm_programs(host, link, program):
    fabric = Fabric(host, "star:hosts=3", link=link)
    cm.run_program(program, fabric.host(2), fabric.host(1), address_of(2))


def test_a_dead_peer_is_disconnected_and_hosts_have_ports_of_their_own(host):
    subnet = Subnet(host, "star:hosts=3")
    servers = [cm.Peer(subnet.host(index), address_of(index)).listen() for index in (0, 1)]
    clients = [cm.Peer(subnet.host(index), address_of(1)).connect() for index in (1, 2)]
    servers[1].expect("ESTABLISHED", 2).process.kill()
    for client in clients:
        client.expect("DISCONNECTED")
    lost = subnet.host(2).run("rping", "-c", "-a", address_of(3), expect=None)
    assert "is no host of the fabric" in lost.stderr


def test_the_fabrics_death_ends_connections_and_joins(host):
    subnet = Subnet(host, "star:hosts=3")
    server = cm.Peer(subnet.host(0), address_of(0)).listen()
    client = cm.Peer(subnet.host(1), address_of(0)).connect()
    server.expect("ESTABLISHED")
    subnet.control("loss", "h2:s0", "100%")
    joiner = subnet.host(2).start("mckey", "-m", "239.1.2.3", "-b", address_of(2))
    subnet.status_when(lambda status: status["drops"], "a lost join")
    subnet.process.kill()
    for side in server, client:
        side.expect("DISCONNECTED")
    assert "cannot join the group" in joiner.wait(expect=None).stderr


def test_an_idle_host_refuses_a_connection(host):
    caller = Subnet(host, "star:hosts=2").host(0)
    assert "nothing listens" in caller.run("rping", "-c", "-a", address_of(1), expect=None).stderr


def test_opensm_outlives_its_fabric_quietly(host):
    subnet = managed_by(host, "external", "star:hosts=2")
    subnet.process.kill()
    subnet.opensm.signal(signal.SIGHUP)  # for a sweep
    subnet.await_log("IB_TIMEOUT")
    assert subnet.log.read_text().count("recv error") < 10


def test_a_request_in_flight_times_out_when_the_fabric_dies(host):
    subnet = Subnet(host, "star:hosts=2")
    subnet.control("loss", "h0:s0", "100%")
    tool = subnet.host(0).start("ibnetdiscover", "-t", 1000 * 10 * TIMEOUT)
    subnet.status_when(lambda status: status["drops"], "a lost request")
    subnet.process.kill()
    assert tool.wait().stderr.count("Connection timed out") == 1  # and none that had its answer


def test_a_datagram_outlives_a_sender_that_left_another_unread(host):
    subnet = Subnet(host, "star:hosts=2")
    sender = subnet.host(0).start("umad_rules", subnet.lid(1))
    sender.wait_for_output("unread")
    subnet.process.stop()
    sender.close_input()
    sender.wait()
    subnet.process.resume()
    subnet.status_when(lambda status: port_of(status, "s0", "h1").get("frames"), "the datagram")


@pytest.mark.parametrize("manager", MANAGERS)
def test_multicast_reaches_those_who_join(host, manager):
    subnet = managed_by(host, manager)

    def mckey(index, *options):
        return subnet.host(index).start("stdbuf", "-oL", "mckey", "-m", "239.1.2.3", "-C", 20,
                                        "-b", address_of(index), *options)

    def is_a_group():
        return "ff12:4001:ffff::f01:203" in subnet.ask(0, "saquery", "-g")

    receivers = [mckey(index) for index in (2, 15)]
    for receiver in receivers:
        receiver.wait_for_output("joined dgid")
    assert is_a_group()
    for side in finish(*receivers, mckey(7, "-s")):
        assert "return status 0" in side.stdout
    if manager == "built-in":  # which sends nothing to a bystander
        assert not port_of(subnet.status(), "leaf7", "h14")

    wait_until(lambda: not is_a_group(), "the group's end")
    doomed = mckey(2)
    doomed.wait_for_output("joined dgid")
    doomed.kill()
    wait_until(lambda: not is_a_group(), "a dead process's leave")


def test_opensm_stands_by_for_the_built_in_manager_and_has_its_port_alone(host):
    subnet = Subnet(host, "star:hosts=2")
    subnet.start_opensm(awaiting="Entering STANDBY state")
    assert "SMINFO_STANDBY" in subnet.ask(1, "sminfo", subnet.lid(0))
    second = subnet.host(0).run("dd", "if=/dev/infiniband/issm0", "iflag=nonblock", expect=1)
    assert "Resource temporarily unavailable" in second.stderr
    subnet.opensm.kill()
    wait_until(lambda: "IsSM\n" not in subnet.ask(1, "smpquery", "portinfo", 1), "IsSM to go")


def test_the_umad_device_keeps_the_rules_of_linux(host):
    assert Subnet(host, "star:hosts=2").host(0).run("umad_rules").stdout == "kept\n"
