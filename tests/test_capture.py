"""--capture, judged by tshark and by a reader that shares nothing with the writer."""

import os
import re
import struct
import zlib
from typing import NamedTuple

import pytest

from harness import run_pair, wait_until
from harness.puppet import Opcode, Puppet, Status
from harness.roce import ACKNOWLEDGE, ETHERNET, SEND_ONLY, assert_decoded, has_good_icrc, tshark

MIB = 2**20
IPV4_BTH = ETHERNET + 28
ERF_HEADER = 16
STATISTICS, PACKET = 5, 6
INBOUND, OUTBOUND = 1, 2
CHECK_SUMS = "-oip.check_checksum:TRUE", "-oudp.check_checksum:TRUE"


class Recording(NamedTuple):
    packets: list  # of a direction and a frame
    missed: int

    def frames(self, direction):
        return [frame for way, frame in self.packets if way == direction]


def read(path, keep=None):
    """The file must be whole blocks, and end with statistics that account for every packet."""
    packets, kind = [], None
    with open(path, "rb") as file:
        while head := file.read(8):
            kind, size = struct.unpack("=II", head)
            body = file.read(size - 8)
            assert body[-4:] == head[4:]
            if kind == PACKET:
                length, = struct.unpack_from("=I", body, 12)
                packets.append((body[-12], body[20:20 + length][:keep]))
    assert kind == STATISTICS
    seen, missed = struct.unpack_from("=4xQ4xQ", body, 12)
    assert seen == len(packets) + missed
    return Recording(packets, missed)


def reported(process):
    """How many it captured, where, and how many it missed."""
    count, path, missed = re.findall(r"^uhca: captured (\d+) packets in (.*), and missed (\d+)$",
                                     process.stderr, re.MULTILINE)[-1]
    return int(count), path, int(missed)


def recording_of(process, keep=None):
    count, path, missed = reported(process)
    recording = read(path, keep)
    assert (len(recording.packets), recording.missed) == (count, missed)
    return recording


def check_with_capture(pair, *arguments, options=()):
    return run_pair(*pair, "checking_pair", *arguments, "--types", "rc,uc,ud", "--mtu", 1024,
                    "--min-size", 1, "--max-size", 4000, "--rounds", 2,
                    options=[*options, "--capture", "%p.pcapng"])


@pytest.mark.parametrize("way", ["direct", "wire"])
@pytest.mark.parametrize("gid_index", [1, 0], ids=["ipv4", "ipv6"])
def test_wireshark_decodes_it(pair, gid_index):
    server, client = check_with_capture(pair, "-g", gid_index)
    assert reported(client)[1] == str(pair.client.directory / f"{client.pid}.pcapng")
    ours, theirs = recording_of(client), recording_of(server)
    assert ours.missed == theirs.missed == 0
    assert all(has_good_icrc(frame) for _, frame in ours.packets + theirs.packets)
    # The ICRC covers the addresses too.
    assert {frame[-4:] for frame in ours.frames(INBOUND)} <= \
        {frame[-4:] for frame in theirs.frames(OUTBOUND)}
    assert_decoded(reported(client)[1], len(ours.packets), *CHECK_SUMS)


@pytest.mark.parametrize("way", ["direct"])
@pytest.mark.parametrize("addressing", [[], ["-g", 0]], ids=["lid", "gid"])
def test_wireshark_decodes_infiniband(pair, addressing):
    _, client = check_with_capture(pair, *addressing, options=["--link", "ib"])
    recording = recording_of(client)
    assert_decoded(reported(client)[1], len(recording.packets), *CHECK_SUMS)
    for _, frame in recording.packets:
        masked = bytearray(frame[ERF_HEADER:-6])
        masked[0] |= 0xf0
        if addressing:
            masked[:12], masked[15] = b"\xff" * 8 + b"\x6f\xff\xff\xff", 0xff
        masked[52 if addressing else 12] = 0xff
        assert zlib.crc32(masked).to_bytes(4, "little") == frame[-6:-2]


def connect(host, initiator=(), target=()):
    puppets = Puppet(host, initiator), Puppet(host, target)
    puppets[0].fill(1)
    puppets[0].connect(puppets[1])
    return *puppets, puppets[1].register(0, 4 * MIB)


def finish(puppet):
    puppet.leave()
    return puppet.process.wait()


def test_the_target_of_a_write_sees_it(host):
    initiator, target, region = connect(host, target=["--capture", "target.pcapng"])
    assert initiator.perform(Opcode.WRITE, 100, region) == Status.SUCCESS
    recording = recording_of(finish(target))
    assert [frame[-104:-4] for frame in recording.frames(INBOUND)] == [initiator.peek(0, 100)]
    assert [frame[IPV4_BTH] for frame in recording.frames(OUTBOUND)] == [ACKNOWLEDGE]


@pytest.mark.parametrize("way", ["packets", "wire"])
def test_a_connections_first_replies_follow_their_acks(pair):
    """As on hardware. tgt refuses a command that overtakes the ACK of its login response."""
    exchanges = 12
    server, _ = run_pair(*pair, "ibv_rc_pingpong", "-g", 1, "-s", 8, "-n", exchanges,
                         options=["--capture", "%p.pcapng"])
    acknowledged, replies = set(), set()
    for frame in recording_of(server).frames(OUTBOUND):
        opcode, psn = frame[IPV4_BTH], frame[IPV4_BTH + 9:IPV4_BTH + 12]
        if opcode == SEND_ONLY:
            replies.add(psn)
        elif opcode == ACKNOWLEDGE:
            acknowledged.add(psn)
        assert len(replies) <= len(acknowledged)
    assert len(replies) == exchanges


def test_a_corrupted_packet_has_a_bad_icrc(host):
    initiator, _, region = connect(host, ["--capture", "a.pcapng", "--fault", "corrupt=1,nth=1"])
    assert initiator.perform(Opcode.WRITE, 8, region) == Status.SUCCESS
    first, *others = recording_of(finish(initiator)).frames(OUTBOUND)
    assert not has_good_icrc(first) and others and all(map(has_good_icrc, others))


def test_no_file_is_overwritten(host):
    earlier = host.directory / "a.pcapng"
    earlier.write_text("precious")
    host.run("fault_cases", "reopen-and-fork", options=["--capture", earlier])
    assert earlier.read_text() == "precious"
    parent, child = (read(host.directory / f"a-{number}.pcapng") for number in (2, 3))
    writes = [sum(frame[IPV4_BTH] != ACKNOWLEDGE for frame in recording.frames(OUTBOUND))
              for recording in (parent, child)]
    assert writes == [1600, 800]


def test_a_file_that_cannot_grow_keeps_its_count(host):
    initiator, _, region = connect(host, ["--capture", "a.pcapng"])
    host.run_plain("prlimit", "--pid", initiator.process.pid, f"--fsize={MIB}")
    assert initiator.perform(Opcode.WRITE, 4 * MIB, region) == Status.SUCCESS
    process = finish(initiator)
    recording = recording_of(process)
    assert len(recording.packets) > 200 and recording.missed > 700
    assert "File too large" in process.stderr
    assert len(tshark(reported(process)[1])) == len(recording.packets)


@pytest.mark.parametrize("path, words", [("/dev/full", "No space left"),
                                         ("missing/a.pcapng", "cannot capture to")])
def test_the_program_outlives_a_bad_file(host, path, words):
    assert words in host.run("fault_cases", "writes", options=["--capture", path]).stderr


@pytest.mark.parametrize("reader", ["closes", "stalls"])
def test_the_program_outlives_the_reader_of_a_pipe(host, reader):
    host.run_plain("mkfifo", "pipe")
    pipe = os.open(host.directory / "pipe", os.O_RDWR | os.O_NONBLOCK)
    with os.fdopen(pipe, "rb", buffering=0) as file:
        initiator, _, region = connect(host, ["--capture", "pipe"])
        assert wait_until(lambda: file.read(4), "the header") == b"\n\r\r\n"
        if reader == "closes":
            file.close()
        assert initiator.perform(Opcode.WRITE, MIB, region) == Status.SUCCESS
        assert reported(finish(initiator))[2] > 200


@pytest.mark.full
@pytest.mark.parametrize("way", ["direct", "wire"])
def test_a_gibibyte_is_accounted_for(pair):
    command = "ib_write_bw", "-F", "-m", 4096, "-s", MIB, "-n", 1024
    server = pair.server.start_server(*command, port=18515)
    client = pair.client.run(*command, pair.server.address, options=["--capture", "big.pcapng"])
    server.wait()
    recording = recording_of(client, keep=IPV4_BTH + 12)
    psns = {frame[-3:] for frame in recording.frames(OUTBOUND)}
    assert 0 < len(psns) <= 2**18 <= len(psns) + recording.missed
