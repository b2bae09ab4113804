"""The same programs between two hosts, on every link.

On UDP the tests that use `pair` run them at greater length.
"""

import ipaddress
import re

import pytest

import test_checking_pair
import test_cm_programs
import test_collectives
import test_field_cases
import test_libfabric
import test_lossy_networks
import test_stock_programs
import test_ucx
import test_verbs_rules
import test_xrc
from harness import cm, run_pair, wait_until
from harness.network import make_interface_again
from harness.puppet import Event, Opcode, Puppet, Status, connected, exchange
from harness.roce import IPV6_GID, wire_counters
from harness.ways import FRAMING_LINKS, on_links

ROCE_LINKS = ["udp", *FRAMING_LINKS]
# RoCEv1 through AF_XDP adds little to these two. iWARP has only RC, and only through librdmacm.
MAIN_LINKS = ["roce-v1", "xdp"]
WITH_IWARP = [*MAIN_LINKS, "iwarp"]


@pytest.fixture
def hosts(network, link):
    return link.two_hosts(network, mtu=9000)


@on_links(*ROCE_LINKS)
def test_the_gid_type_is_the_links(hosts, link):
    report = hosts.server.run("ibv_devinfo", "-v")
    assert set(re.findall(r"GID\[ *\d+\]:.*, (.*)", report.stdout)) == {link.gid_type}
    assert report.stderr == ""
    in_sysfs = hosts.server.run("cat", "/sys/class/infiniband/uhca0/ports/1/gid_attrs/types/1")
    assert in_sysfs.stdout.removeprefix("IB/") == f"{link.gid_type}\n"


@on_links(*ROCE_LINKS, "iwarp")
def test_every_byte_is_intact(hosts, link):
    kinds = ["rc", "rc-srq"] if "iwarp" in link.options else test_checking_pair.KINDS
    test_checking_pair.check(*hosts, "--max-size", "65K", "--rounds", 5, "--burst", "64K",
                             kinds=kinds)


@pytest.mark.parametrize("gid_index", [0, IPV6_GID], ids=["link-local", "global"])
@on_links("udp", full=MAIN_LINKS)
def test_every_byte_is_intact_over_ipv6_and_with_events(hosts, gid_index):
    test_checking_pair.check(*hosts, "--max-size", "65K", "--rounds", 5, "--burst", "64K",
                             "-g", gid_index, "--events")


@on_links(full=MAIN_LINKS)
def test_every_byte_is_intact_with_loss(network, link):
    hosts = link.two_hosts(network, "--fault", "loss=0.02", "--log", "quiet")
    test_checking_pair.check(*hosts, "--max-size", "33K", "--rounds", 3, "--lossy")


@on_links(*MAIN_LINKS)
def test_the_ends_agree_on_selective_repeat(hosts):
    test_lossy_networks.wait_for_agreement(hosts, *connected(hosts.client, hosts.server))


@on_links(full=MAIN_LINKS)
def test_the_rules_of_verbs(hosts):
    test_verbs_rules.check_rules(*hosts)


@on_links(full=MAIN_LINKS)
@pytest.mark.parametrize("kind", ["rc", "uc", "ud", "srq"])
def test_pingpong(hosts, kind):
    test_stock_programs.test_pingpong(hosts, kind, ["-e"])


@on_links(full=WITH_IWARP)
@pytest.mark.parametrize("program", ["ib_send_bw", "ib_write_bw", "ib_read_bw", "ib_write_lat",
                                     "ib_atomic_lat"])
def test_perftest(hosts, program):
    cm.run_perftest(program, *hosts, hosts.server.address)


@on_links(*FRAMING_LINKS, "iwarp")
def test_rping(hosts):
    cm.run_program("rping", *hosts, hosts.server.address)


@on_links(*FRAMING_LINKS)
def test_udaddy_over_ipv6(hosts):
    cm.run_program("udaddy", *hosts, hosts.server.address6)


@on_links(full=WITH_IWARP)
@pytest.mark.parametrize("program", ["ucmatose", "rdma_client", "rstream"])
def test_librdmacm_examples(hosts, program):
    cm.run_program(program, *hosts, hosts.server.address)


@on_links(full=MAIN_LINKS)
def test_xsrq_pingpong(hosts):
    for host in hosts:
        host.hide_tmp()
    test_xrc.test_xsrq_pingpong(hosts)


@on_links(full=MAIN_LINKS)
def test_forks_among_threads(hosts):
    test_field_cases.check_pair(hosts, "forks-among-threads")


@on_links(full=MAIN_LINKS)
def test_mckey(hosts):
    test_cm_programs.test_mckey((*hosts, hosts.server.address))


@on_links(full=MAIN_LINKS)
def test_ucx_tag_put_and_get(stage, hosts):
    test_ucx.test_tag_put_and_get(stage, hosts)


@on_links(full=WITH_IWARP)
@pytest.mark.parametrize("mode", ["msg", "rdm"])
def test_libfabric_pingpong(stage, hosts, mode):
    test_libfabric.check_pingpong(stage, hosts, mode, {})


@on_links(full=WITH_IWARP)
def test_mpi_with_two_ranks_on_each_host(stage, hosts, link):
    stack = "libfabric" if "iwarp" in link.options else "ucx"  # UCX cannot use iWARP
    test_collectives.test_all_reduce_all_to_all_and_one_sided(stage, hosts, stack)


@on_links("udp", "xdp", full=["roce-v1", "roce-v1-xdp"])
def test_many_processes_share_one_address(network, link):
    hosts = link.two_hosts(network)
    pairs = [connected(*hosts) for _ in range(12)]
    for one, other in pairs:
        exchange(one, other)
        exchange(other, one)


@on_links(*ROCE_LINKS)
def test_a_peer_on_the_same_host_takes_the_same_host_path(network, link):
    here, there = link.two_hosts(network)
    near, far = Puppet(here), Puppet(there)
    exchange(*connected(here, here))
    assert wire_counters(here)["udp_sent"] == 0
    near.connect(far)
    exchange(near, far)
    assert sorted(here.paths()) == ["direct", "direct", link.path]


@on_links("udp", full=FRAMING_LINKS)
def test_traffic_goes_on_while_agents_are_killed(network, link):
    hosts = link.two_hosts(network)
    reader, target = connected(*hosts)
    target.fill(1)
    reader.start_stream(Opcode.READ, 100000, target.register(0, 100000), key=1)
    for host in [*hosts] * 2:
        host.kill_agent()
        wait_until(lambda: wire_counters(host)["udp_received"], "the next agent")
        before = wire_counters(host)["udp_received"]
        wait_until(lambda: wire_counters(host)["udp_received"] > before, "more traffic")
    exchange(*connected(*hosts))
    target.deregister()
    assert reader.end_of_stream() == Status.REM_ACCESS_ERR


@on_links("udp", full=FRAMING_LINKS)
def test_the_gid_table_follows_the_addresses(network, link):
    here, there = link.two_hosts(network)
    watcher = Puppet(here)
    before = watcher.gids()
    assert {gid for gid in before if int(gid)} == set(map(ipaddress.ip_address, [
        "fe80::1:1", f"::ffff:{here.address}", here.address6]))

    here.ip("address add 10.77.1.11/24 dev eth0")
    assert watcher.event() == Event.GID_CHANGE
    added = ipaddress.ip_address("::ffff:10.77.1.11")
    assert added in watcher.gids()
    index = Puppet(here).gids().index(added)  # a later process numbers them afresh
    local, remote = Puppet(here, gid_index=index), Puppet(there)
    local.connect(remote)
    exchange(remote, local)

    here.ip("address delete 10.77.1.11/24 dev eth0")
    assert watcher.event() == Event.GID_CHANGE
    assert watcher.gids() == before


@on_links("udp", full=FRAMING_LINKS)
def test_the_port_follows_the_carrier_and_the_mtu(network, link):
    here, there = link.two_hosts(network)
    local, remote = connected(here, there)
    assert local.port() == (True, 1024)
    there.ip("link set eth0 down")
    assert (local.event(), local.port()) == (Event.PORT_ERR, (False, 1024))
    there.ip("link set eth0 up")
    assert (local.event(), local.port()) == (Event.PORT_ACTIVE, (True, 1024))
    exchange(local, remote)
    # A veth under native XDP takes no jumbo frames.
    mtu, path_mtu = (3000, 2048) if link.path == "xdp" else (9000, 4096)
    here.ip(f"link set eth0 mtu {mtu}")
    assert (local.event(), local.port()) == (Event.PORT_ACTIVE, (True, path_mtu))


@on_links("udp", full=FRAMING_LINKS)
def test_an_interface_that_is_made_again_carries_traffic(network, link):
    here, there = link.two_hosts(network)
    local, remote = connected(here, there)
    exchange(local, remote)
    make_interface_again(here, there)
    exchange(local, remote)


@on_links("udp", "xdp")
def test_a_router_is_crossed_whatever_hop_limit_is_asked_for(network, link):
    server, client = (link.equip(network.host("--netdev", netdev)) for netdev in ("eth0", "eth1"))
    router = network.host()
    network.cable(server, router)
    network.cable(client, router, netdev="eth1")
    router.admin("sysctl", "-w", "net.ipv4.ip_forward=1")
    server.ip("route add default via 10.77.1.2")
    client.ip("route add default via 10.77.2.2")
    run_pair(server, client, "ibv_rc_pingpong", "-g", 1, "-n", 20)


@on_links("udp", full=FRAMING_LINKS)
def test_the_loss_of_one_host_disturbs_no_other(network, link):
    here, kept, lost = (link.host(network) for _ in range(3))
    switch = network.switch(here, kept, lost)
    working, doomed = connected(here, kept), connected(here, lost, retries=1)
    exchange(*doomed)
    switch.ip("link delete port2")
    doomed[0].post(Opcode.SEND, 4)
    assert doomed[0].completion() == Status.RETRY_EXC_ERR
    exchange(*working)
