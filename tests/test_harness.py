"""The conditions that every other test takes for granted."""

import errno
import os
import re
from pathlib import Path

import pytest

from harness import dropped_packets, wait_until
from harness.stage import PYTHON

READ_OWN_MEMORY = """
import ctypes, os
libc = ctypes.CDLL(None, use_errno=True)
libc.process_vm_readv(os.getpid(), None, 0, None, 0, 0)
print(ctypes.get_errno())
"""

SEND_DATAGRAMS = """
import socket, sys
sender = socket.socket(socket.AF_INET6 if ":" in sys.argv[1] else socket.AF_INET, socket.SOCK_DGRAM)
sender.setsockopt(socket.SOL_UDP, 103, 100)  # UDP_SEGMENT
for _ in range(10):
    sender.sendto(bytes(2000), (sys.argv[1], 4791))
"""

ACCEPT_TWICE = """
import socket
listener = socket.create_server(("", 7000), family=socket.AF_INET6, dualstack_ipv6=True)
listener.accept(), listener.accept()
"""


def test_programs_are_unprivileged(host):
    report = host.run_plain("sh", "-c", "id -u; ulimit -l; cat /proc/self/status").stdout
    uid, memlock = report.split()[:2]
    assert uid != "0" and memlock == "64"
    assert re.search(r"^CapPrm:\s0+$", report, re.MULTILINE)


def test_a_process_keeps_its_pid(host):
    shell = host.run_plain("sh", "-c", "echo $$")
    assert int(shell.stdout) == shell.pid


def test_a_failure_shows_its_output(host):
    with pytest.raises(AssertionError, match="forty-two"):
        host.run_plain("sh", "-c", "echo forty-$0 >&2; exit 3", "two")


def test_a_host_knows_its_daemons(host):
    daemon = int(host.run_plain("sh", "-c", "sleep 60 & echo $!").stdout)
    assert host.pids() == [daemon]
    assert os.getpid() not in host.pids() and Path(f"/proc/{daemon}").exists()


def test_without_cma_refuses(host):
    assert int(host.run_plain(PYTHON, "-c", READ_OWN_MEMORY).stdout) == 0
    assert int(host.run_plain("without_cma", PYTHON, "-c", READ_OWN_MEMORY).stdout) == errno.EPERM


@pytest.mark.parametrize("join", ["cable", "switch"])
def test_joined_hosts_reach_each_other(network, join):
    server, client = network.host(), network.host()
    getattr(network, join)(server, client, mtu=9000)
    listener = server.start_plain(PYTHON, "-c", ACCEPT_TWICE)
    wait_until(lambda: server.is_listening(7000), "the server")
    for address in server.address, server.address6:
        client.run_plain("bash", "-c", f"exec 3<>/dev/tcp/{address}/7000")
    listener.wait()


@pytest.mark.parametrize("family", ["address", "address6"])
def test_a_switch_drops_single_packets(network, family):
    server, client = network.host(), network.host()
    switch = network.switch(server, client, loss=0.5)
    client.run_plain(PYTHON, "-c", SEND_DATAGRAMS, getattr(server, family))
    # Of 10 batches, or 200 packets.
    wait_until(lambda: dropped_packets(switch) > 10, "drops")
    assert dropped_packets(switch) < 200
