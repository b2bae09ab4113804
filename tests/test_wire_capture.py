"""What uhca puts on a wire, judged by decoders that share nothing with it."""

import pytest
from scapy.contrib.roce import BTH
from scapy.layers.inet import IP
from scapy.layers.l2 import Ether

from harness import run_pair
from harness.roce import (ACKNOWLEDGE, ECT, ETHERNET, IPV4_GID, IPV6_GID, Capture, assert_decoded,
                          has_good_icrc)


def record(network, path, *command, options=()):
    """What a standard peer would get, as a switch's port sees it: with every batch split."""
    hosts = [network.host("--netdev", "eth0", "--recovery", "go-back-n", *options)
             for _ in range(2)]
    switch = network.switch(*hosts, batches=False)
    capture = Capture(switch, "port0")
    run_pair(*hosts, *command)
    return capture.finish(path)


@pytest.mark.parametrize("options", [[], ["--no-batch"]], ids=["batched", "single"])
@pytest.mark.parametrize("gid_index", [IPV4_GID, IPV6_GID], ids=["ipv4", "ipv6"])
def test_other_decoders_agree(network, tmp_path, gid_index, options):
    path = tmp_path / "wire.pcap"
    frames = record(network, path, "checking_pair", "-g", gid_index, "--types", "rc,uc,ud",
                    "--min-size", 1, "--max-size", 5000, "--rounds", 2, options=options)
    for frame in frames:
        assert has_good_icrc(frame)

    if gid_index == IPV4_GID:
        # scapy is slow, so it gets one packet of each opcode with each IPv4 ID.
        kinds = {(frame[18:20], frame[42]): frame for frame in frames}
        packets = [Ether(frame) for frame in kinds.values()]
        assert all(packet[BTH].compute_icrc(b"") == packet.original[-4:] for packet in packets)
        assert all(packet[IP].flags == "DF" for packet in packets)
        assert (max(packet[IP].id for packet in packets) > 0) == (options == [])

    # tshark takes some ephemeral ports for traceroute's.
    assert_decoded(path, len(frames), excused="traceroute")


def test_the_traffic_class_reaches_the_ip_header(network, tmp_path):
    frames = record(network, tmp_path / "wire.pcap", "ib_write_bw", "-F", "-n", 5, "-s", 4096,
                    "--tclass", 104)
    assert {frame[ETHERNET + 1] for frame in frames} == {104 | ECT}


def test_a_qp_that_is_destroyed_repeats_its_last_ack(network, tmp_path):
    frames = record(network, tmp_path / "wire.pcap", "ibv_rc_pingpong", "-g", IPV4_GID, "-n", 1)
    assert sum(Ether(frame)[BTH].opcode == ACKNOWLEDGE for frame in frames) >= 2 * 4
