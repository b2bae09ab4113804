"""Packets made by hand, good and bad, sent to a QP in another namespace of the test's own."""

import struct

import pytest

from harness import wait_until
from harness.puppet import Event, Opcode, Puppet, QpType, Status
from harness.roce import (ACKNOWLEDGE, FETCH_ADD, IPV4_GID, IPV6_GID, NAK_INVALID_REQUEST,
                          NAK_REMOTE_ACCESS, NAK_SEQUENCE, READ_REQUEST, READ_RESPONSE_ONLY,
                          SEND_MIDDLE, SEND_ONLY, UC, UD, WRITE_FIRST, WRITE_LAST, WRITE_ONLY,
                          Impostor, bth, reth, wire_counters)

START, LENGTH = 8192, 65536  # of a target's region, within its memory
MTU = 1024
FULL = b"x" * MTU
MIGRATED = 0x40
REFUSALS = "drops", "udp_bad_destination"
QKEY = 0x1badcafe


class Target(Puppet):
    """A puppet with a region."""

    def __init__(self, host, **kind):
        super().__init__(host, **kind)
        self.number = self.qpn()
        self.address, self.rkey = self.register(START, LENGTH)

    def other_key(self, **how):
        return self.register(START, LENGTH, **how).rkey

    def stale_key(self):
        key = self.other_key()
        self.deregister()
        return key


class Scene:
    """A host with uhca, cabled to one whose port 4791 the test holds."""

    def __init__(self, network, ipv6):
        self.host, self.far = network.host("--netdev", "eth0"), network.host()
        network.cable(self.host, self.far)
        self.gid_index = IPV6_GID if ipv6 else IPV4_GID
        self.peer = (Impostor(self.far, self.far.address6, self.host.address6) if ipv6
                     else Impostor(self.far, self.far.address, self.host.address))

    def puppet(self, qp_type=QpType.RC, **settings):
        puppet = Target(self.host, qp_type=qp_type, gid_index=self.gid_index)
        puppet.connect_to(self.peer.address, Impostor.QPN, **settings)
        return puppet

    def expect_answer(self, syndrome, psn=0):
        reply = self.peer.receive()
        assert (reply.opcode, reply.qpn, reply.psn) == (ACKNOWLEDGE, Impostor.QPN, psn)
        assert reply.syndrome == syndrome if syndrome else reply.syndrome < 0x20

    def expect_ack(self, psn=0):
        self.expect_answer(None, psn)


@pytest.fixture
def scene(network, request):
    made = Scene(network, ipv6=getattr(request, "param", "ipv4") == "ipv6")
    yield made
    made.peer.close()


both_families = pytest.mark.parametrize("scene", ["ipv4", "ipv6"], indirect=True)


def write(qp, offset=0, data=b"data", rkey=None, length=None, opcode=WRITE_ONLY, **header):
    return (bth(opcode, qp.number, **header)
            + reth(qp.address + offset, rkey or qp.rkey, length or len(data)) + data)


def read(qp, offset, length, rkey=None):
    return bth(READ_REQUEST, qp.number) + reth(qp.address + offset, rkey or qp.rkey, length)


def fetch_add(qp, offset):
    return bth(FETCH_ADD, qp.number) + struct.pack("!QIQQ", qp.address + offset, qp.rkey, 1, 0)


@both_families
def test_migreq_is_accepted_set_or_clear(scene):
    qp = scene.puppet()
    scene.peer.send(write(qp, 0, b"good"))
    scene.expect_ack()
    scene.peer.send(write(qp, 4, b"also", psn=1, flags=MIGRATED))
    scene.expect_ack(1)
    assert qp.peek(START, 8) == b"goodalso"


@pytest.mark.parametrize("scene", ["ipv6"], indirect=True)
def test_udp_checksum_zero_is_accepted_over_ipv6(scene):
    qp = scene.puppet()
    scene.peer.omit_checksums()
    scene.peer.send(write(qp))
    scene.expect_ack()


REFUSED = {
    "unknown-key": (NAK_REMOTE_ACCESS, lambda qp: write(qp, rkey=qp.rkey ^ 1)),
    "stale-key": (NAK_REMOTE_ACCESS, lambda qp: write(qp, rkey=qp.stale_key())),
    "local-key": (NAK_REMOTE_ACCESS, lambda qp: write(qp, rkey=qp.other_key(access=0))),
    "foreign-key": (NAK_REMOTE_ACCESS, lambda qp: write(qp, rkey=qp.other_key(other_pd=True))),
    "before-region": (NAK_REMOTE_ACCESS, lambda qp: write(qp, -1)),
    "across-end": (NAK_REMOTE_ACCESS, lambda qp: write(qp, LENGTH - 3)),
    "address-wraps": (NAK_REMOTE_ACCESS, lambda qp: write(qp, -qp.address - 2)),
    "ends-outside": (NAK_REMOTE_ACCESS, lambda qp: write(qp, LENGTH - MTU, FULL,
                                                         length=MTU + 4, opcode=WRITE_FIRST)),
    "read-across-end": (NAK_REMOTE_ACCESS, lambda qp: read(qp, 1, LENGTH)),
    "atomic-outside": (NAK_REMOTE_ACCESS, lambda qp: fetch_add(qp, LENGTH)),
    "atomic-misaligned": (NAK_INVALID_REQUEST, lambda qp: fetch_add(qp, 4)),
    "longer-than-said": (NAK_INVALID_REQUEST, lambda qp: write(qp, LENGTH - 4, b"too long",
                                                               length=4)),
    "shorter-than-said": (NAK_INVALID_REQUEST, lambda qp: write(qp, length=8)),
    "above-mtu": (NAK_INVALID_REQUEST, lambda qp: write(qp, data=b"x" * (MTU + 4))),
    "middle-first": (NAK_INVALID_REQUEST, lambda qp: bth(SEND_MIDDLE, qp.number) + FULL),
    "last-first": (NAK_INVALID_REQUEST, lambda qp: bth(WRITE_LAST, qp.number) + b"last"),
}


def test_a_bad_request_gets_its_nak_and_touches_nothing(scene):
    for name, (syndrome, make) in REFUSED.items():
        print(name)
        qp = scene.puppet()
        scene.peer.send(make(qp))
        scene.expect_answer(syndrome)
        assert qp.event() == (Event.QP_ACCESS_ERR if syndrome == NAK_REMOTE_ACCESS
                              else Event.QP_REQ_ERR)
        assert not qp.changed()


def test_a_send_stops_at_the_end_of_its_receive(scene):
    qp = scene.puppet()
    qp.post_receive(4)
    scene.peer.send(bth(SEND_ONLY, qp.number) + b"x" * 64)
    scene.expect_answer(NAK_INVALID_REQUEST)
    assert qp.completion() == Status.LOC_LEN_ERR
    assert qp.changes().stop <= 4


def test_a_read_response_stops_at_the_end_of_its_buffer(scene):
    qp = scene.puppet()
    qp.post(Opcode.READ, 4)
    assert scene.peer.receive().opcode == READ_REQUEST
    scene.peer.send(bth(READ_RESPONSE_ONLY, qp.number) + bytes(4) + b"x" * 64)
    assert qp.completion() == Status.BAD_RESP_ERR
    assert not qp.changed()


def test_a_gap_gets_a_sequence_nak(scene):
    qp = scene.puppet()
    scene.peer.send(write(qp, psn=1))
    scene.expect_answer(NAK_SEQUENCE)
    assert not qp.changed()


def flip(data, index):
    return data[:index] + bytes([data[index] ^ 1]) + data[index + 1:]


@both_families
def test_a_packet_that_cannot_be_answered_is_dropped_and_counted(scene):
    qp, peer = scene.puppet(), scene.peer
    good = write(qp, 64)
    cases = [
        ("udp_bad_icrc", flip(peer.seal(good), 30)),
        ("udp_bad_icrc", flip(peer.seal(good), 33)),
        ("udp_bad_length", b""),
        ("udp_bad_length", good[:11]),
        ("udp_bad_length", peer.seal(good[:20])),
        ("udp_bad_length", peer.seal(good + b"x")),
        ("udp_bad_length", peer.seal(read(qp, 0, 4) + bytes(4))),
        ("udp_bad_length", peer.seal(bth(SEND_ONLY, qp.number) + bytes(8192))),
        ("udp_bad_opcode", peer.seal(write(qp, 64, opcode=0x1f))),
        ("udp_bad_version", peer.seal(write(qp, 64, flags=1))),
        ("packets_to_unknown_qp", peer.seal(bth(SEND_ONLY, qp.number ^ 0x8000))),
        ("udp_bad_destination", peer.seal(bth(SEND_ONLY, qp.number ^ 0x400000))),
        ("udp_bad_destination", peer.seal(bth(SEND_ONLY, 0))),
        ("drops", peer.seal(write(qp, 64, opcode=UC | WRITE_ONLY))),
        ("pkey_violations", peer.seal(write(qp, 64, pkey=0x8001))),
    ]
    for counter, packet in cases:
        before = wire_counters(scene.host)[counter]
        peer.send_bytes(packet)
        wait_until(lambda: wire_counters(scene.host)[counter] == before + 1,
                   f"{counter} to count {packet[:40].hex()}")
    # The first reply of all is to this one.
    peer.send(write(qp, 0))
    scene.expect_ack()
    assert qp.changes() == range(START, START + 4)


def test_a_packet_from_or_to_another_address_is_dropped(scene):
    qp = scene.puppet()
    scene.far.ip("address add 10.77.1.22/24 dev eth0")
    scene.host.ip("address add 10.77.1.11/24 dev eth0")
    for source, target in ("10.77.1.22", scene.host.address), ("10.77.1.2", "10.77.1.11"):
        stranger = Impostor(scene.far, source, target, port=0)
        stranger.send(write(qp))
        stranger.close()
    wait_until(lambda: sum(map(wire_counters(scene.host).__getitem__, REFUSALS)) == 2, "two drops")
    assert not qp.changed()


def test_a_connection_within_the_host_takes_nothing_from_a_socket(scene):
    """Any user of the host can send from its address."""
    qp, partner = Target(scene.host), Target(scene.host)
    qp.connect(partner)
    neighbour = Impostor(scene.host, scene.host.address, scene.host.address, port=0)
    neighbour.send(write(qp))
    neighbour.close()
    wait_until(lambda: wire_counters(scene.host)["drops"] == 1, "a drop")
    assert not qp.changed()


def datagram(qpn, qkey=QKEY, data=b"datagram"):
    return bth(UD | SEND_ONLY, qpn) + struct.pack("!II", qkey, Impostor.QPN) + data


def test_a_datagram_comes_with_its_ip_header(scene):
    qp = scene.puppet(QpType.UD)
    qp.post_receive(100)
    scene.peer.set_traffic_class(0x48)
    scene.peer.send(datagram(qp.number, QKEY + 1, b"refused!"))
    scene.peer.send(datagram(qp.number))
    assert qp.completion() == Status.SUCCESS
    received = qp.peek(0, 48)
    assert received[20:22] == b"\x45\x48" and received[28:30] == bytes([64, 17])
    assert received[32:] == bytes([10, 77, 1, 2, 10, 77, 1, 1]) + b"datagram"
    assert wire_counters(scene.host)["qkey_violations"] == 1


def test_a_batch_for_several_processes_reaches_each(scene):
    """The kernel gives all of it to the first, but one without --netdev must get none."""
    qps = [scene.puppet() for _ in range(3)]
    scene.host.options = []
    hidden = Target(scene.host, qp_type=QpType.UD)
    hidden.connect_to(scene.host.address, 0)
    hidden.post_receive(100)
    packets = [write(qp, 0, b"%4d" % n) for n, qp in enumerate(qps)]
    scene.peer.send_batch([*packets, datagram(hidden.number)])
    for _ in qps:
        scene.expect_ack()
    assert [qp.peek(START, 4) for qp in qps] == [b"   0", b"   1", b"   2"]
    wait_until(lambda: wire_counters(scene.host)["drops"] == 1, "a drop")
    assert wire_counters(scene.host)["udp_passed_on"] == 3
    assert not hidden.changed()


def test_remote_keys_are_hard_to_guess(host):
    """Every bit varies: from process to process, and from one key to the next."""
    def varying_bits(keys):
        return sum(len({key >> bit & 1 for key in keys}) == 2 for bit in range(32))

    puppets = [Target(host) for _ in range(32)]
    assert varying_bits([puppet.rkey for puppet in puppets]) == 32
    keys = [puppets[0].other_key() for _ in range(64)]
    steps = {(after - before) % 2**32 for before, after in zip(keys, keys[1:])}
    assert varying_bits(keys) >= 28 and len(steps) > 48


def test_the_ack_that_is_owed_goes_out_at_exit(scene):
    qp = scene.puppet()
    qp.post_receive(4)
    qp.leave(after_completion=True)
    scene.peer.send(bth(SEND_ONLY, qp.number) + b"last")
    qp.process.wait()
    scene.expect_ack()


def test_a_silent_peer_is_probed_before_the_timeout(scene):
    qp = scene.puppet(timeout=31)
    qp.post(Opcode.SEND, 4)
    assert [scene.peer.receive().psn for _ in range(3)] == [0, 0, 0]
    scene.peer.acknowledge(qp.number, 0)
    assert qp.completion() == Status.SUCCESS
