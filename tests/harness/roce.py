"""RoCE from the outside: a peer played by the test, and a capture.

Nothing here shares code with uhca. Every socket belongs to a namespace of the test's own.
"""

import ipaddress
import socket
import struct
import subprocess
import tempfile
import zlib
from collections import Counter
from typing import NamedTuple

from .network import NETDEV, ROCE_PORT
from .process import TIMEOUT

IPV4_GID, IPV6_GID = 1, 2

SEND_MIDDLE, SEND_ONLY = 0x01, 0x04
WRITE_FIRST, WRITE_LAST, WRITE_ONLY = 0x06, 0x08, 0x0a
READ_REQUEST, READ_RESPONSE_ONLY, ACKNOWLEDGE, FETCH_ADD = 0x0c, 0x10, 0x11, 0x14
UC, UD, CNP = 0x20, 0x60, 0x81
VENDOR_CLASSES = range(0x30, 0x50)
NAK_SEQUENCE, NAK_INVALID_REQUEST, NAK_REMOTE_ACCESS = 0x60, 0x61, 0x62

ETHERNET = 14  # the length of its header
ECT, CE = 2, 3
UDP_NO_CHECK6_TX, UDP_SEGMENT = 101, 103
ROCE_V1, NEXT_HEADER_BTH = b"\x89\x15", 0x1b

MAKER = """
import fcntl, os, socket, struct, sys
{}
with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as courier:
    courier.connect(sys.argv[1])
    socket.send_fds(courier, [b"."], [made])
"""


def descriptor_in(namespace, statements):
    """Runs Python in a namespace, and brings back the descriptor that it calls `made`."""
    with tempfile.TemporaryDirectory(dir="/tmp") as directory, \
            socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as inbox:
        inbox.bind(f"{directory}/inbox")
        namespace.admin("/usr/bin/python3", "-ISc", MAKER.format(statements), f"{directory}/inbox")
        return socket.recv_fds(inbox, 1, 1)[1][0]


def socket_in(namespace, family, kind, protocol=0):
    made = socket.socket(fileno=descriptor_in(
        namespace, f"made = socket.socket({int(family)}, {int(kind)}, {protocol}).detach()"))
    made.settimeout(TIMEOUT)
    return made


def icrc(datagram):
    """Of an IP datagram (IBA A17.3.3), or RoCEv1's from the GRH on, but for the last four bytes."""
    data = bytearray(datagram)
    if data[0] >> 4 == 6:
        data[0] |= 0x0f
        variant = (1, 2, 3, 7, 44) if data[6] == NEXT_HEADER_BTH else (1, 2, 3, 7, 46, 47, 52)
    else:
        variant = 1, 8, 10, 11, 26, 27, 32
    for offset in variant:
        data[offset] = 0xff
    return zlib.crc32(b"\xff" * 8 + data).to_bytes(4, "little")


def has_good_icrc(frame):
    return icrc(frame[ETHERNET:-4]) == frame[-4:]


def bth(opcode, qpn, psn=0, flags=0, pkey=0xffff):
    """It always asks for an ACK."""
    return struct.pack("!BBHII", opcode, flags, pkey, qpn, 1 << 31 | psn)


def reth(address, rkey, length):
    return struct.pack("!QII", address % 2**64, rkey, length)


def tshark(path, *arguments):
    # Left to itself, it guesses which upper protocol a payload of random bytes belongs to.
    guessers = ("rpcordma", "nvme-rdma", "smb_direct", "iser", "infiniband_sdp", "lnet", "fcoib",
                "smc")
    return subprocess.run(["tshark", "-nr", path, "--disable-heuristic", "eth_over_ib",
                           "--disable-heuristic", "mellanox_eoib",
                           *(f"--disable-protocol={name}" for name in guessers), *arguments],
                          capture_output=True, text=True, check=True).stdout.splitlines()


def assert_decoded(path, count, *arguments, excused=None):
    """tshark finds so many packets, every opcode of RC, UC and UD, and nothing to remark on.

    Returns each packet's values of the fields that the arguments add.
    """
    rows = [row.split("\t") for row in tshark(
        path, "-Tfields", "-e", "infiniband.bth.opcode", "-e", "_ws.malformed",
        "-e", "_ws.expert.message", *arguments)]
    assert len(rows) == count
    assert [row for row in rows if row[1] or (row[2] and not (excused and excused in row[2]))] == []
    assert {int(row[0]) for row in rows} == {*range(0x15), *range(0x20, 0x2c), 0x64, 0x65}
    return [row[3:] for row in rows]


def wire_counters(host):
    """Each counter of `uhca status`, summed over the agent and the processes."""
    status = host.status()
    return sum((Counter(process["counters"]) for process in status["processes"]),
               Counter(status["agent_counters"]))


class Reply(NamedTuple):
    opcode: int
    qpn: int
    psn: int
    syndrome: int  # meaningful if the opcode has an AETH
    body: bytes    # between the BTH and the ICRC


class Impostor:
    """Port 4791 of a host on which no uhca runs."""

    QPN = 0x123456

    def __init__(self, host, address, target, port=ROCE_PORT):
        self.address, self.target = address, target
        family = socket.AF_INET6 if ":" in address else socket.AF_INET
        self.socket = socket_in(host, family, socket.SOCK_DGRAM)
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4 << 20)
        self.socket.bind((address, port))
        self.mads = []  # the vendor-class MADs that have come
        self.source_ports = set()  # of all else

    def omit_checksums(self):
        self.socket.setsockopt(socket.IPPROTO_UDP, UDP_NO_CHECK6_TX, 1)

    def set_traffic_class(self, value):
        self.socket.setsockopt(socket.IPPROTO_IP, socket.IP_TOS, value)

    def seal(self, packet, ip_id=0x4d2):
        """Adds the ICRC. A receiver cannot see the IPv4 ID, so any will do."""
        length = 8 + len(packet) + 4
        udp = struct.pack("!4H", self.socket.getsockname()[1], ROCE_PORT, length, 0)
        ends = b"".join(ipaddress.ip_address(end).packed for end in (self.address, self.target))
        if ":" in self.address:
            header = struct.pack("!IHBB", 6 << 28, length, 17, 0)
        else:
            header = struct.pack("!BBHHHBBH", 0x45, 0, 20 + length, ip_id, 0x4000, 0, 17, 0)
        return packet + icrc(header + ends + udp + packet)

    def send_bytes(self, data):
        self.socket.sendto(data, (self.target, ROCE_PORT))

    def send(self, packet):
        self.send_bytes(self.seal(packet))

    def send_batch(self, packets):
        """One UDP_SEGMENT call, which a veth carries whole."""
        sealed = [self.seal(packet, ip_id) for ip_id, packet in enumerate(packets)]
        segment = socket.IPPROTO_UDP, UDP_SEGMENT, struct.pack("H", len(sealed[0]))
        self.socket.sendmsg([b"".join(sealed)], [segment], 0, (self.target, ROCE_PORT))

    def acknowledge(self, qpn, psn, syndrome=0x1f):
        self.send(bth(ACKNOWLEDGE, qpn, psn) + struct.pack("!I", syndrome << 24))

    def receive(self):
        """The next packet that is not a vendor's MAD, which a standard QP1 drops."""
        while True:
            data, source = self.socket.recvfrom(65536)
            opcode, qpn, psn = struct.unpack_from("!B3xII", data)
            if qpn & 0xffffff != 1 or data[21] not in VENDOR_CLASSES:
                break
            self.mads.append(data[20:-4])
        self.source_ports.add(source[1])
        return Reply(opcode, qpn & 0xffffff, psn & 0xffffff, data[12], data[12:-4])

    def close(self):
        self.socket.close()


def is_roce(frame):
    """Of a frame that has no VLAN tag."""
    protocol, port = (23, 36) if frame[12:14] == b"\x08\x00" else (20, 56)
    return frame[12:14] == ROCE_V1 or (
        frame[protocol] == 17 and frame[port:port + 2] == ROCE_PORT.to_bytes(2, "big"))


class Capture:
    """The RoCE frames that pass an interface, or those wanted, up to a few megabytes of them."""

    ETH_P_ALL = 3

    def __init__(self, namespace, netdev=NETDEV, wanted=is_roce):
        self._wanted = wanted
        self._socket = socket_in(namespace, socket.AF_PACKET, socket.SOCK_RAW)
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4 << 20)
        self._socket.bind((netdev, self.ETH_P_ALL))
        self._socket.setblocking(False)
        self.frames = []

    def collect(self):
        while True:
            try:
                frame = self._socket.recv(1 << 17)
            except BlockingIOError:
                return
            if self._wanted(frame):
                self.frames.append(frame)

    def finish(self, path):
        """Writes a pcap file, and returns the frames."""
        self.collect()
        self._socket.close()
        header = struct.pack("IHHiIII", 0xa1b2c3d4, 2, 4, 0, 0, 1 << 17, 1)
        path.write_bytes(header + b"".join(struct.pack("4I", 0, 0, len(frame), len(frame)) + frame
                                           for frame in self.frames))
        return self.frames
