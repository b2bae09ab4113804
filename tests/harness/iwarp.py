"""iWARP hosts, and a peer whose every byte the test chooses."""

import socket
import struct

from . import cm
from .roce import socket_in
from .ways import one_host, two_hosts

LINK = "--link", "iwarp"
REQUEST, REPLY = b"MPA ID Req Frame", b"MPA ID Rep Frame"
CRC, REJECT, ENHANCED = 0x40, 0x20, 0x10
WRITE, READ_REQUEST, READ_RESPONSE, SEND, TERMINATE = 0, 1, 2, 3, 7
PEER_TO_PEER = READY_BY_WRITE = 0x8000


def local_pair(network, *options):
    return one_host(network, *LINK, *options)


def wire_pair(network, *options, **wire):
    return two_hosts(network, *LINK, *options, **wire)


def crc32c(data):
    crc = 0xffffffff
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ (0x82f63b78 if crc & 1 else 0)
    return crc ^ 0xffffffff


def frame(key=REQUEST, flags=CRC | ENHANCED, revision=2, ird=1, ord=1, private=b""):
    data = (struct.pack("!HH", ird, ord) if flags & ENHANCED else b"") + private
    return key + struct.pack("!BBH", flags, revision, len(data)) + data


def fpdu(ulpdu):
    padded = struct.pack("!H", len(ulpdu)) + ulpdu + bytes(-(2 + len(ulpdu)) % 4)
    return padded + struct.pack("<I", crc32c(padded))


def tagged(opcode, stag=0, offset=0, payload=b"", control=0xc1):
    return struct.pack("!BBIQ", control, 0x40 | opcode, stag, offset) + payload


def untagged(opcode, queue, msn=1, offset=0, payload=b"", control=0x41, version=1):
    return struct.pack("!BB4I", control, version << 6 | opcode, 0, queue, msn, offset) + payload


def read_request(msn=1, length=0, stag=0, address=0):
    body = struct.pack("!IQIIQ", 7, 0, length, stag, address)
    return untagged(READ_REQUEST, 1, msn, payload=body)


EMPTY_WRITE = tagged(WRITE, 1)


class Stream:
    """A TCP connection, on which the test speaks MPA with the CRC on."""

    def __init__(self, connection):
        self.socket = connection
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._reads = 0

    @classmethod
    def to(cls, pair):
        """From the client's host to the server's."""
        connection = socket_in(pair.client, socket.AF_INET, socket.SOCK_STREAM)
        connection.connect((pair.server.address, cm.PORT))
        return cls(connection)

    def send(self, data):
        self.socket.sendall(data)
        return self

    def receive(self, length):
        """Fewer bytes if the stream ends."""
        data = b""
        try:
            while len(data) < length and (more := self.socket.recv(length - len(data))):
                data += more
        except ConnectionResetError:
            pass
        return data

    def receive_frame(self):
        """The flags, the revision and the private data."""
        flags, revision, length = struct.unpack("!16xBBH", self.receive(20))
        return flags, revision, self.receive(length)

    def establish(self, **request):
        assert not self.send(frame(**request)).receive_frame()[0] & REJECT
        return self

    def receive_ulpdu(self):
        field = self.receive(2)
        [length] = struct.unpack("!H", field)
        rest = self.receive(length + -(2 + length) % 4 + 4)
        assert field + rest == fpdu(rest[:length])
        return rest[:length]

    def check_alive(self):
        """An empty READ needs no key, and nothing of the program."""
        self._reads += 1
        self.send(fpdu(read_request(self._reads)))
        while (ulpdu := self.receive_ulpdu()) == EMPTY_WRITE:
            pass
        assert ulpdu == tagged(READ_RESPONSE, 7)

    def receive_terminate(self):
        """Its layer, type and code, once the stream has ended behind it."""
        ulpdu = self.receive_ulpdu()
        assert ulpdu.startswith(untagged(TERMINATE, 2))
        assert self.has_ended()
        return int.from_bytes(ulpdu[18:20], "big")

    def has_ended(self):
        with self.socket:
            return self.receive(1) == b""
