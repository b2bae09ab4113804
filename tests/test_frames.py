"""The links on which uhca makes whole frames: --link roce-v1 and --xdp."""

import ipaddress
import os
import re
import select
import socket
import struct

import pytest
from scapy.contrib.mac_control import MACControlClassBasedFlowControl
from scapy.layers.inet import IP, UDP
from scapy.layers.l2 import Ether

import test_checking_pair
from harness import run_pair, wait_until
from harness.network import ROCE_PORT, wait_for_carrier
from harness.process import TIMEOUT, descriptors
from harness.puppet import Opcode, Puppet, Status, connected, exchange
from harness.roce import (ACKNOWLEDGE, CE, CNP, ETHERNET, NEXT_HEADER_BTH, ROCE_V1, SEND_ONLY,
                          WRITE_ONLY, Capture, Impostor, assert_decoded, bth, descriptor_in,
                          has_good_icrc, icrc, is_roce, reth, socket_in, wire_counters)
from harness.ways import FRAMING_LINKS, LINKS, Pair, on_links
from test_doctor import doctor

VLAN = b"\x81\x00"
KERNEL = tuple(map(int, re.findall(r"\d+", os.uname().release)[:2]))
TUNSETIFF, TAP_WITHOUT_PREFIX = 0x400454ca, 0x1002


class Tap:
    """A host's eth0, at whose other end is the test. It is so slow that a pause lasts 33 s."""

    OURS, THEIRS = "10.77.1.2", "10.77.1.1"
    OUR_MAC, THEIR_MAC = "02:00:00:00:00:02", "02:00:00:00:00:01"

    def __init__(self, network, link):
        self.host = link.host(network)
        self._is_v1 = link.gid_type == "RoCE v1"
        self._fd = descriptor_in(self.host, f"""made = os.open("/dev/net/tun", os.O_RDWR)
fcntl.ioctl(made, {TUNSETIFF}, struct.pack("16sH22x", b"eth0", {TAP_WITHOUT_PREFIX}))""")
        self.host.admin("ethtool", "-s", "eth0", "speed", 1, "duplex", "full", "autoneg", "off")
        self.host.ip(f"link set eth0 address {self.THEIR_MAC} addrgenmode none", "link set eth0 up",
                     f"address add {self.THEIRS}/24 dev eth0",
                     f"neighbour add {self.OURS} lladdr {self.OUR_MAC} dev eth0")

    def puppet(self, **settings):
        puppet = Puppet(self.host)
        puppet.connect_to(self.OURS, Impostor.QPN, timeout=0, **settings)
        return puppet

    def frame(self, packet, ip_id=0, tos=0):
        if self._is_v1:
            ends = (ipaddress.ip_address(f"::ffff:{end}").packed
                    for end in (self.OURS, self.THEIRS))
            datagram = (struct.pack("!IHBB", 6 << 28, len(packet) + 4, NEXT_HEADER_BTH, 1)
                        + b"".join(ends) + packet)
        else:
            datagram = bytes(IP(src=self.OURS, dst=self.THEIRS, id=ip_id, tos=tos, flags="DF")
                             / UDP(dport=ROCE_PORT, chksum=0) / (packet + bytes(4)))[:-4]
        header = Ether(dst=self.THEIR_MAC, src=self.OUR_MAC, type=0x8915 if self._is_v1 else 0x800)
        return bytes(header) + datagram + icrc(datagram)

    def send(self, frame):
        os.write(self._fd, frame)

    def pause(self, priority, quanta):
        """Returns once every process has heard."""
        expected = wire_counters(self.host)["pfc_frames"] + 1 + self._is_v1  # RoCEv1's agent too
        self.send(bytes(Ether(dst="01:80:c2:00:00:01", src=self.OUR_MAC)
                        / MACControlClassBasedFlowControl(**{f"c{priority}_enabled": 1,
                                                             f"c{priority}_pause_time": quanta})))
        wait_until(lambda: wire_counters(self.host)["pfc_frames"] == expected, "the PFC frame")

    def receive(self, timeout=TIMEOUT):
        """The tag and the opcode of the next packet for a connected QP, or None."""
        while select.select([self._fd], [], [], timeout)[0]:
            frame, tag = os.read(self._fd, 1 << 16), None
            if frame[12:14] == VLAN:
                frame, tag = frame[:12] + frame[16:], int.from_bytes(frame[14:16], "big")
            packet = frame[ETHERNET + (40 if self._is_v1 else 28):]
            if is_roce(frame) and int.from_bytes(packet[5:8], "big") == Impostor.QPN:
                assert has_good_icrc(frame)
                assert Ether(frame).dst == self.OUR_MAC
                return tag, packet[0]
        return None

    def close(self):
        os.close(self._fd)


@pytest.fixture
def tap(network, link):
    made = Tap(network, link)
    yield made
    made.close()


@on_links(*FRAMING_LINKS)
def test_the_service_level_is_the_priority_and_pfc_pauses_only_that(tap):
    puppet = tap.puppet(service_level=3)
    tap.pause(4, 0xffff)
    puppet.post(Opcode.SEND, 4)
    assert tap.receive(timeout=10) == (3 << 13, SEND_ONLY)
    tap.pause(3, 0xffff)
    puppet.post(Opcode.SEND, 4)
    assert tap.receive(timeout=0.1) is None
    tap.pause(3, 0)
    assert tap.receive(timeout=10) == (3 << 13, SEND_ONLY)
    tap.pause(3, 400)  # a fifth of a second
    puppet.post(Opcode.SEND, 4)
    assert tap.receive(timeout=10) == (3 << 13, SEND_ONLY)


@on_links(*FRAMING_LINKS)
def test_a_frame_is_taken_only_whole_and_with_all_of_its_icrc_right(tap, link):
    puppet = tap.puppet()
    header = bth(WRITE_ONLY, puppet.qpn()) + reth(*puppet.register(0, 4), 4)
    bad = tap.frame(header + b"evil")
    # A UDP socket would take the last: its ICRC is right for another IPv4 ID.
    wrong = [bad[:-1] + bytes([bad[-1] ^ 0x80]), bad[:-5] + b"L" + bad[-4:],
             *([bad[:-4] + tap.frame(header + b"evil", ip_id=7)[-4:]] * (link is LINKS["xdp"]))]
    other_vlan = bad[:12] + VLAN + b"\x00\x05" + bad[12:]
    other_host = b"\x06" + bad[1:]
    for frame in *wrong, other_vlan, other_host, *(bad[:cut] for cut in range(ETHERNET, len(bad))):
        tap.send(frame)
    good = tap.frame(header + b"good")
    tap.send(good[:12] + VLAN + b"\x60\x00" + good[12:] + b"padding")
    assert tap.receive() == (None, ACKNOWLEDGE)
    assert puppet.peek(0, 4) == b"good"
    assert wire_counters(tap.host)["udp_bad_icrc"] == len(wrong)


@on_links("xdp")
def test_a_congestion_mark_is_answered_with_a_cnp(tap):
    tap.host.options += ["--cc", "dcqcn"]
    puppet = tap.puppet()
    puppet.post_receive(4)
    tap.send(tap.frame(bth(SEND_ONLY, puppet.qpn()) + b"data", tos=CE))
    assert {tap.receive()[1] for _ in range(2)} == {ACKNOWLEDGE, CNP}


@on_links("roce-v1", full=["xdp"])
def test_other_decoders_agree(network, link, tmp_path):
    hosts = [link.host(network) for _ in range(2)]
    capture = Capture(network.switch(*hosts), "port0")
    run_pair(*hosts, "checking_pair", "--types", "rc,uc,ud", "--min-size", 1, "--max-size", 5000,
             "--rounds", 2, options=["--recovery", "go-back-n"])
    frames = capture.finish(tmp_path / "wire.pcap")
    for frame in frames:
        assert (frame[12:14] == ROCE_V1) == (link.gid_type == "RoCE v1")
        assert has_good_icrc(frame)
    ends = assert_decoded(tmp_path / "wire.pcap", len(frames), "-e", "infiniband.grh.dgid",
                          "-e", "ip.dst")
    assert {gid.removeprefix("::ffff:") or address for gid, address in ends} == {
        host.address for host in hosts}


def has_xdp_program(host):
    return "xdp" in host.interface("eth0")


def kernel_udp_packets(host):
    lines = host.admin("nstat", "-asz", "UdpInDatagrams", "UdpInErrors", "Udp6InDatagrams",
                       "Udp6InErrors").splitlines()[1:]
    return sum(int(line.split()[1]) for line in lines)


@on_links("xdp")
def test_xdp_takes_only_rdma_and_is_gone_after_a_crash(network, link):
    here, there = link.two_hosts(network, mtu=9000)
    local, remote = connected(here, there)
    assert has_xdp_program(here) and local.port() == (True, 4096 if KERNEL >= (6, 6) else 2048)
    for _ in range(20):
        exchange(remote, local)
    assert kernel_udp_packets(here) < 20
    # It differs from RoCE only in its port.
    datagram = bth(SEND_ONLY, local.qpn()) + bytes(8000)
    with socket_in(here, socket.AF_INET, socket.SOCK_DGRAM) as listener, \
            socket_in(there, socket.AF_INET, socket.SOCK_DGRAM) as caller:
        listener.bind((here.address, ROCE_PORT + 1))
        caller.sendto(datagram, listener.getsockname())
        assert listener.recv(1 << 16) == datagram
    local.process.kill()
    wait_until(lambda: not has_xdp_program(here), "the program to go")


@on_links("xdp", full=["roce-v1-xdp"])
def test_the_queues_pass_to_a_process_that_had_only_a_packet_socket(network, link):
    here, there = link.two_hosts(network)
    first = Puppet(here)
    local, remote = connected(here, there)
    exchange(remote, local)
    assert [path for path in here.paths() if path != "none"] == ["raw"]
    first.process.kill()
    wait_until(lambda: "anon_inode:bpf_link" in descriptors(local.process.pid).values(),
               "its turn")
    before = kernel_udp_packets(here)
    for _ in range(20):
        exchange(remote, local)
        exchange(local, remote)
    assert kernel_udp_packets(here) - before < 20


@pytest.mark.full
def test_xdp_takes_every_queue(network):
    hosts = Pair(*(LINKS["xdp"].host(network) for _ in range(2)))
    queues = "numrxqueues 4 numtxqueues 4"
    hosts.server.ip(f"link add eth0 index 100 up {queues} type veth "
                    f"peer name eth0 {queues} netns {hosts.client.pid}")
    for number, host in enumerate(hosts, 1):
        host.address = f"10.77.1.{number}"
        host.ip(f"address add {host.address}/24 dev eth0", "link set eth0 up")
    hosts.client.options.remove("--xdp")  # so that the kernel spreads its flows
    wait_for_carrier(hosts.server, "eth0")
    server, _ = run_pair(*hosts, "ib_write_bw", "-F", "-x", 1, "-q", 8, "-n", 50,
                         options=["--log", "info"])
    assert "AF_XDP has 4 of the 4 queues of eth0: native" in server.stderr
    assert kernel_udp_packets(hosts.server) < 100


@on_links("xdp")
@pytest.mark.parametrize("mtu, mode", [(1500, "native"), (3000, "native"), (9000, "generic")])
def test_a_veth_is_not_asked_for_frames_in_pieces(network, link, mtu, mode):
    """That can panic Linux. A veth refuses any other program when its frames exceed a page."""
    here, _ = link.two_hosts(network, "--log", "info", mtu=mtu)
    said = here.run("ibv_devinfo").stderr
    assert f"queues of eth0: {mode if KERNEL >= (6, 6) else 'native'}" in said


@pytest.mark.parametrize("mtu", [1500, 9000], ids=["native", "generic"])
@pytest.mark.parametrize("family", ["ipv4", pytest.param("ipv6", marks=pytest.mark.full)])
def test_xdp_talks_to_plain_udp(network, family, mtu):
    hosts = LINKS["xdp"].host(network), LINKS["udp"].host(network)
    network.cable(*hosts, mtu=mtu)
    test_checking_pair.check(*hosts, "--max-size", "65K", "--rounds", 5, "--burst", "64K",
                             "-g", 1 if family == "ipv4" else 2)


def test_a_process_without_the_queues_takes_whole_batches(network):
    """While no XDP program is attached, a veth does not split them."""
    here, there = LINKS["xdp"].host(network), LINKS["udp"].host(network)
    network.cable(here, there)
    index = here.interface("eth0")["ifindex"]
    with socket_in(here, socket.AF_UNIX, socket.SOCK_STREAM) as token:
        token.bind(f"\0uhca-xdp-{index}")  # as the process that has them would
        local, remote = connected(here, there)
        exchange(remote, local)
        assert not has_xdp_program(here)
        counters = wire_counters(here)
    if KERNEL >= (6, 2):  # older ones will not say where a batch's packets end
        assert wire_counters(there)["udp_send_calls"] < counters["udp_received"]
        assert counters["udp_bad_icrc"] == counters["udp_bad_length"] == 0


@on_links(full=["roce-v1", "xdp"])
def test_a_neighbour_that_changes_its_mac_address_is_followed(network, link):
    here, there = link.two_hosts(network)
    local, remote = connected(here, there, timeout=17)
    exchange(local, remote)
    there.ip("link set eth0 address 02:00:00:00:00:77")
    here.ip("neighbour flush dev eth0")
    exchange(local, remote)


@on_links(full=["roce-v1"])
def test_roce_v1_says_that_it_cannot_cross_a_router(network, link):
    here, there = link.two_hosts(network)
    here.ip(f"route add default via {there.address}")
    puppet = Puppet(here)
    puppet.connect_to("10.77.9.9", Impostor.QPN, retries=0)
    assert puppet.perform(Opcode.SEND, 4) == Status.RETRY_EXC_ERR
    assert "behind a router, which RoCEv1 cannot cross" in puppet.process.stderr


@pytest.mark.parametrize("link, missing", [
    ("roce-v1", "--link roce-v1 needs CAP_NET_RAW, which"),
    ("xdp", "--xdp needs CAP_NET_RAW, CAP_NET_ADMIN, CAP_BPF, CAP_IPC_LOCK, which")],
    indirect=["link"], ids=["roce-v1", "xdp"])
def test_missing_capabilities_are_named_with_the_cure(network, link, missing):
    host = network.host("--netdev", "eth0", *link.options)
    network.cable(host, network.host())
    cure = "--ambient-caps=" + ",".join(f"+{name}" for name in link.capabilities)
    message = host.run("puppet", expect=1).stderr
    assert missing in message and cure in message
    finding = doctor(host, *host.options, expect=1)["capabilities"]
    assert missing in finding["text"] and cure in finding["cure"]
    assert doctor(link.equip(host), "--netdev", "eth0", *link.options)["frames"]["verdict"] == "ok"


@on_links("roce-v1")
def test_roce_v1_on_an_interface_has_one_agent(network, link, stage):
    here, there = link.two_hosts(network)
    pair = connected(here, there)
    env = {"UHCA_RUNTIME_DIR": str(stage.private_directory("other-"))}
    assert "another user's uhca has it" in here.run("puppet", env=env, expect=1).stderr
    exchange(*pair)


@on_links(full=["roce-v1", "xdp"])
def test_an_interface_that_is_not_ethernet_is_refused(network, link):
    host = link.equip(network.host("--netdev", "lo"))
    assert "it is not Ethernet" in host.run("puppet", expect=1).stderr
