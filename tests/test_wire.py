"""Hosts that reach each other with --netdev. test_links.py has what holds on every link."""

import signal
import socket

import pytest

from harness import dropped_packets, run_pair, wait_until
from harness.host import assert_intact
from harness.network import ROCE_PORT
from harness.process import thread_states
from harness.puppet import Opcode, Puppet, Status, connected, exchange
from harness.roce import socket_in, wire_counters
from harness.ways import two_hosts

SHORT_CHECK = "checking_pair", "--max-size", "300K", "--rounds", 10


def test_data_is_intact_with_two_percent_loss(network):
    hosts = [network.host("--netdev", "eth0") for _ in range(2)]
    switch = network.switch(*hosts, loss=0.02)
    assert_intact(run_pair(*hosts, *SHORT_CHECK, "--lossy"))
    assert dropped_packets(switch) > 100


@pytest.mark.parametrize("program", ["ib_send_bw", "ib_write_bw", "ib_read_bw", "ib_atomic_bw",
                                     "ib_send_lat", "ib_write_lat", "ib_read_lat"])
def test_perftest_passes_with_two_percent_loss(network, program):
    size = [] if "atomic" in program else ["-s", 8192]
    run_pair(*two_hosts(network, loss=0.02), program, "-F", "-n", 300, *size)


def bytes_sent(host):
    return host.interface("eth0")["stats64"]["tx"]["bytes"]


@pytest.mark.parametrize("qps", [1, 64])
@pytest.mark.parametrize("program", ["ib_write_bw", "ib_read_bw"])
def test_the_window_fits_a_small_receive_buffer(network, program, qps):
    """Without that, go-back-N would send nearly everything many times over."""
    hosts = two_hosts(network, "--receive-buffer", "208KiB", mtu=9000)
    run_pair(*hosts, program, "-F", "-s", 1 << 19, "-q", qps, "-n", 320 // qps)
    assert 320 << 19 < sum(map(bytes_sent, hosts)) < 3 * 320 << 19


def test_data_is_intact_when_the_receive_buffer_overflows(network):
    hosts = two_hosts(network, "--receive-buffer", "16KiB", mtu=9000)
    sender, receiver = connected(*hosts)
    sender.fill(1)
    receiver.post_receive(1 << 20)
    receiver.process.stop()
    sender.post(Opcode.SEND, 1 << 20)
    receiver.process.resume()
    assert (sender.completion(), receiver.completion()) == (Status.SUCCESS, Status.SUCCESS)
    assert receiver.holds(0, 1 << 20, 1, 0)
    assert wire_counters(hosts.client)["udp_overflow"] > 0
    assert_intact(run_pair(*hosts, *SHORT_CHECK, "--types", "rc"))


def test_each_interface_is_a_device(network):
    middle = network.host("--netdev", "eth0", "--netdev", "eth1")
    ends = network.host("--netdev", "eth0"), network.host("--netdev", "eth1")
    for end, netdev in zip(ends, ("eth0", "eth1")):
        network.cable(end, middle, netdev=netdev)
    for number, end in enumerate(ends):
        assert_intact(run_pair(end, middle, *SHORT_CHECK, client_command=[
            *SHORT_CHECK, "--max-size", "10K", "-d", f"uhca{number}", end.address]))


def test_steering_survives_deaths_that_no_agent_sees(network):
    here, there = two_hosts(network)
    pairs = [connected(here, there) for _ in range(3)]
    # Stopped, they cannot start a successor.
    for local, _ in pairs:
        local.process.stop()
    here.kill_agent()
    pairs.pop(0)[0].process.kill()
    for local, _ in pairs:
        local.process.resume()
    pairs += [connected(here, there) for _ in range(2)]
    for local, remote in pairs:
        exchange(remote, local)


def test_a_successor_is_shown_the_port_before_anything_else(network):
    """It takes a port that none of its members has shown it for a stranger's."""
    here, there = two_hosts(network)
    holder = Puppet(here).process
    holder.stop()
    here.kill_agent()
    here.start_plain("uhca", "run", "puppet").wait_for_output("^=")  # it starts the successor
    agent = here.agent_pid()
    here.signal(agent, signal.SIGSTOP)
    wait_until(lambda: thread_states(agent) == ["T"], "the agent to stop")

    def has_asked():
        rows = map(str.split, here.admin("ss", "--unix", "--processes").splitlines())
        is_unread = any(f"pid={holder.pid}," in row[-1] and row[3] != "0" for row in rows)
        return is_unread or thread_states(agent) != ["T"]  # a silent agent is sent SIGCONT

    holder.resume()
    wait_until(has_asked, "a first request")
    holder.stop()
    here.signal(agent, signal.SIGCONT)
    exchange(*connected(here, there))


def test_a_peer_that_is_not_scheduled_causes_no_retry_error(network):
    """Its eight timeouts of 8 microseconds are long past when the peer runs again."""
    hosts = two_hosts(network)
    sender, receiver = connected(*hosts, timeout=1)
    receiver.post_receive(4)
    receiver.process.stop()
    sender.post(Opcode.SEND, 4)
    assert sender.completion(500) is None
    receiver.process.resume()
    assert sender.completion() == Status.SUCCESS


def test_a_sender_that_was_not_scheduled_reads_its_ack_first(network):
    sender, receiver = connected(*two_hosts(network), timeout=18, retries=0)
    receiver.post_receive(4)
    receiver.process.stop()
    sender.post(Opcode.SEND, 4)
    sender.process.stop()
    receiver.process.resume()
    assert receiver.completion() == Status.SUCCESS
    assert receiver.completion(1200) is None
    sender.process.resume()
    assert sender.completion() == Status.SUCCESS


def test_a_remote_address_without_netdev_names_the_option(network):
    here, there = network.host(), network.host("--netdev", "eth0")
    network.cable(here, there)
    there.start_server("ibv_rc_pingpong", "-g", 1, port=18515)
    client = here.start("ibv_rc_pingpong", "-g", 1, there.address)
    wait_until(lambda: "--netdev" in client.stderr, "the message")
    assert there.address in client.stderr
    assert here.sockets("udp", "udp6") == []


@pytest.mark.parametrize("owner", ["stranger", "uhca"])
def test_a_port_that_is_taken_names_the_likely_owner_and_the_cure(network, owner, stage):
    here, there = two_hosts(network)
    env = {"UHCA_RUNTIME_DIR": str(stage.private_directory("other-"))}
    with socket_in(here, socket.AF_INET, socket.SOCK_DGRAM) as stranger:
        if owner == "stranger":
            stranger.bind(("0.0.0.0", ROCE_PORT))
        else:
            first = connected(there, here)
        message = here.run("puppet", env=env, expect=1).stderr
    assert "UDP port 4791 on eth0 is taken, probably by" in message
    assert "network namespace" in message
    if owner == "uhca":
        exchange(*first)


def test_no_socket_outlives_the_last_process_that_needs_it(network):
    here, there = two_hosts(network)
    local, remote = connected(here, there)
    exchange(local, remote)
    here.options = []
    bystander = Puppet(here)
    local.process.kill()
    wait_until(lambda: not here.sockets("udp", "udp6"), "the sockets to close")
    assert bystander.process.returncode is None and here.agent_pid()
