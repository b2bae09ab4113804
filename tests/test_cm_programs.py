"""Debian's own programs connect through librdmacm, on one host and between two."""

import copy
import os
import re
import subprocess

import pytest

from harness import cm, finish
from harness.ways import one_host, two_hosts

QPERF_PORT = 19765
GROUP = "239.1.1.1"


def on_one_host(address, *options):
    return lambda network: (*one_host(network, *options), address)


def on_one_of_two(address=None, options=()):
    def place(network):
        host = network.host(*options)
        network.cable(host, network.host())
        return host, host, address or host.address
    return place


def between_two(attribute, **options):
    def place(network):
        pair = two_hosts(network, **options)
        return *pair, getattr(pair.server, attribute)
    return place


# Each gives the server's host, the client's, and the server's address.
PLACES = {
    "loopback": on_one_host("127.0.0.1"),
    "loopback6": on_one_host("::1"),
    "infiniband": on_one_host("127.0.0.1", "--link", "ib"),
    "own-address": on_one_of_two(),
    "loopback-with-netdev": on_one_of_two("127.0.0.1", ["--netdev", "eth0"]),
    "loopback6-with-netdev": on_one_of_two("::1", ["--netdev", "eth0"]),
    "wire": between_two("address"),
    "wire6": between_two("address6"),
}


def at(*places):
    return pytest.mark.parametrize("place", places, indirect=True)


@pytest.fixture
def place(request, network):
    return PLACES[request.param](network)


@at(*PLACES)
@pytest.mark.parametrize("program", ["rping", "udaddy"])
def test_every_kind_of_address(place, program):
    cm.run_program(program, *place)


@at("loopback", "loopback6", "wire")
@pytest.mark.parametrize("program", ["ucmatose", "rdma_client", "rstream", "riostream"])
def test_librdmacm_examples(place, program):
    cm.run_program(program, *place)


def test_a_channel_can_be_closed_under_a_thread_that_has_just_had_an_event(host):
    # On one CPU, the thread that rping wakes to close the channel runs before its event thread.
    host.wrapper = ["taskset", "--cpu-list", min(os.sched_getaffinity(0))]
    for _ in range(20):
        cm.run_program("rping", host, host, host.address)


@pytest.mark.parametrize("with_netdev", [0, 1], ids=["server", "client"])
@pytest.mark.parametrize("program", ["rping", "udaddy"])
def test_processes_with_and_without_netdev_connect(network, program, with_netdev):
    host = network.host()
    network.cable(host, network.host())
    sides = [host, copy.copy(host)]
    sides[with_netdev].options = ["--netdev", "eth0"]
    cm.run_program(program, *sides, host.address)


def test_rping_over_a_link_local_address(network):
    cm.run_program("rping", *two_hosts(network), "fe80::1:1%eth0")


@at("loopback", "wire")
@pytest.mark.parametrize("test", ["ib_send_bw", "ib_write_bw", "ib_read_bw", "ib_send_lat",
                                  "ib_atomic_lat", "ib_write_bw -q 4", "ib_send_lat -c UD"])
def test_perftest(place, test):
    program, *options = test.split()
    cm.run_perftest(program, *place, *options)


@at("loopback", "wire")
def test_qperf(place):
    server, client, address = place
    tests = ["rc_bw", "rc_lat", "rc_rdma_read_lat"]
    server.start_server("qperf", port=QPERF_PORT)
    report = client.run("qperf", address, "-cm1", "-t", 1, *tests)
    assert re.findall(r"^(\w+):\n +\w+ += +[1-9]", report.stdout, re.MULTILINE) == tests
    assert "ibv_dealloc_pd" not in report.stderr  # it always tries that too soon


@at("loopback", "wire")
@pytest.mark.parametrize("verb", ["write", "read", "send"])
def test_fio(place, verb):
    *hosts, address = place
    fio = ["fio", "--name=t", "--ioengine=rdma", "--port=8998", "--bs=64k", "--size=4m"]
    # fio asks for no RNR retries, so its server must have a receive posted for every SEND.
    _, client = cm.run_cm_pair(
        *hosts, [*fio, "--rw=read", "--iodepth=64"],
        [*fio, "--rw=write", "--iodepth=4", f"--hostname={address}", f"--verb={verb}"])
    assert "io=4096KiB" in client.stdout


# It sleeps for three seconds.
@at("loopback", "wire", *(pytest.param(place, marks=pytest.mark.full)
                          for place in ("loopback6", "infiniband", "own-address", "wire6")))
def test_mckey(place):
    server, client, address = place
    command = ["stdbuf", "-oL", "mckey", "-m", "ff0e::1234" if ":" in address else GROUP, "-C", 50]
    receiver = server.start(*command, "-b", address)
    receiver.wait_for_output("joined dgid")
    own = address if client is server else client.address6 if ":" in address else client.address
    for side in finish(receiver, client.start(*command, "-s", "-b", own)):
        assert "return status 0" in side.stdout


@at("loopback", "wire")
def test_a_tcp_program_runs_on_rsockets(place):
    *hosts, address = place
    library = subprocess.check_output(["cc", "-print-file-name=rsocket/librspreload.so"], text=True)
    command = ["NPtcp", "-i", "-u", 300000, "-n", 3]
    _, client = cm.run_cm_pair(*hosts, command, [*command, "-h", address],
                               env={"LD_PRELOAD": library.strip()})
    assert client.stderr.count("Integrity check passed") > 20
    for host in hosts:  # the library falls back on TCP in silence
        assert host.admin("nstat", "-asz", "TcpActiveOpens").split()[-2] == "0"
