"""Multicast groups, through tests/programs/group_member.c. test_cm_programs.py runs mckey."""

import errno
import signal

import pytest

from harness.ways import on_links

GROUP = "::ffff:239.1.1.1"


class Member:
    def __init__(self, host, group=GROUP, attach=(0,), options=()):
        self.process = host.start("group_member", group, options=options)
        for qp in attach:
            assert self.do("attach", qp) == 0

    def _ask(self, command, argument):
        self.process.tell(f"{command} {argument}")
        return self.process.answer()

    def do(self, command, argument):
        return self._ask(command, argument)[0]

    def has(self, first, second=0):
        """Whether its two QPs come to have just that many messages."""
        return self._ask("await", first + second)[1:] == [first, second]


@on_links("udp", full=["roce-v1", "xdp"])
def test_each_member_on_a_bridge_gets_one_copy_and_a_leaver_no_more(network, link):
    hosts = [link.host(network) for _ in range(4)]
    network.switch(*hosts)
    sender = Member(hosts[0], attach=())
    *stayers, leaver = (Member(host) for host in (hosts[0], hosts[1], *hosts[1:]))
    sender.do("send", 20)
    assert all(member.has(20) for member in (*stayers, leaver))
    assert leaver.do("detach", 0) == 0
    sender.do("send", 20)
    assert all(member.has(40) for member in stayers)
    assert leaver.has(20) and sender.has(0)
    assert ["01:00:5e:01:01:01" in host.admin("ip", "maddress") for host in hosts[2:]] == [
        True, False]
    assert ("010101EF" in hosts[2].admin("cat", "/proc/net/igmp")) == (link.gid_type == "RoCE v2")


@pytest.mark.parametrize("options, group", [((), GROUP), (("--link", "ib"), "ff12:4001:ffff::1")])
def test_a_group_on_one_host_needs_no_socket(network, options, group):
    host = network.host(*options)
    twice, both = Member(host, group, attach=(0, 0)), Member(host, group, attach=(0, 1))
    stranger = Member(host, group[:-1] + "2")
    twice.do("send", 5000)
    assert twice.has(5000) and both.has(5000, 5000) and stranger.has(0)
    assert host.sockets("udp", "udp6") == []


def test_processes_with_and_without_netdev_share_a_group(network):
    host = network.host()
    network.cable(host, network.host())
    members = Member(host), Member(host, options=["--netdev", "eth0"])
    for member in members:
        member.do("send", 3)
    assert all(member.has(6) for member in members)


def test_a_member_cannot_be_destroyed_but_its_device_can_be_closed(host):
    member = Member(host, attach=(0, 1, 1))
    assert member.do("destroy", 1) == errno.EBUSY
    assert member.do("detach", 1) == 0
    assert member.do("detach", 1) == errno.EINVAL
    assert member.do("destroy", 1) == 0
    member.process.close_input()
    member.process.wait()
    assert Member(host, "::ffff:10.0.0.1", attach=()).do("attach", 0) == errno.EINVAL


def test_a_dead_or_stopped_member_or_a_dead_agent_costs_the_others_nothing(host):
    dead, stopped, alive, sender = (Member(host) for _ in range(4))
    dead.process.kill()
    host.signal(host.agent_pid(), signal.SIGKILL)
    sender.do("send", 1)
    assert stopped.has(1)
    stopped.process.stop()
    sender.do("send", 7999)
    assert alive.has(8000)
