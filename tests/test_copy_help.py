"""The target's help with long direct copies: it adds speed, and nothing depends on it."""

import contextlib
import os
import platform
import time
from pathlib import Path

import pytest

from harness import wait_until
from harness.puppet import PATTERN_KEYS, Opcode, Puppet, Status

MIB = 1 << 20
SHARE_PAGES, NO_HELP = ["--share-pages"], ["--no-copy-help"]

each_way = pytest.mark.parametrize("options", [
    pytest.param([], id="kernel"),
    pytest.param(SHARE_PAGES, id="mapped", marks=pytest.mark.skipif(
        platform.machine() != "x86_64", reason="only x86-64 maps regions"))])


def each(*opcodes):
    return pytest.mark.parametrize("opcode", opcodes, ids=lambda opcode: opcode.name)


def connected(host, initiator_options, target_options):
    initiator, target = Puppet(host, initiator_options), Puppet(host, target_options)
    initiator.connect(target)
    return initiator, target


def copy_and_check(initiator, target, opcode, region, length):
    """Between offsets 100 and 8292, which lie alike in their pages, so that it takes no detour."""
    ours, theirs = next(PATTERN_KEYS), next(PATTERN_KEYS)
    initiator.fill(ours)
    target.fill(theirs)
    if opcode == Opcode.SEND:
        target.post_receive(length, offset=8292)
    assert initiator.perform(opcode, length, region.at(8292), offset=100) == Status.SUCCESS
    if opcode == Opcode.SEND:
        assert target.completion() == Status.SUCCESS

    source, destination, start, own, moved, moved_from = (
        (target, initiator, 100, ours, theirs, 8292) if opcode == Opcode.READ else
        (initiator, target, 8292, theirs, ours, 100))
    assert destination.holds(start, length, moved, moved_from)
    assert destination.holds(0, start, own, 0)
    assert destination.holds(start + length, MIB, own, start + length)
    assert not source.changed()


@each_way
@each(Opcode.WRITE, Opcode.READ, Opcode.SEND)
def test_every_byte_arrives_when_the_target_helps(host, options, opcode):
    initiator, target = connected(host, options, options)
    region = target.register(0, 8 * MIB)

    def helped():
        for length in 5 * MIB + 1, 6 * MIB + 4099:
            copy_and_check(initiator, target, opcode, region, length)
        return host.total("helped_bytes")

    for _ in range(3):  # by then both ends have mapped what they can
        helped()
    before = host.total("helped_bytes")
    wait_until(lambda: helped() > before, "help", timeout=120)
    for length in 256 << 10, (256 << 10) + 1, 2 * MIB - 1:
        copy_and_check(initiator, target, opcode, region, length)
    assert host.total("helped_bytes") < host.total("direct_bytes") / 2


@contextlib.contextmanager
def stopped(process):
    process.stop()
    yield
    process.resume()


@contextlib.contextmanager
def frozen(process):
    """As `docker pause` does it."""
    mounts = [line.split() for line in Path("/proc/mounts").read_text().splitlines()]
    root = next((Path(mount[1]) for mount in mounts if mount[2] == "cgroup2"), None)
    own = Path("/proc/self/cgroup").read_text().partition("0::/")[2].strip()
    if not Path(f"/proc/{process.pid}/wchan").exists():
        pytest.skip("the kernel does not show where a thread waits")
    if not root or not os.access(root / own / "cgroup.procs", os.W_OK):
        pytest.skip("it takes a cgroup v2 that this user may write to")
    group = root / own / f"uhca-test-{process.pid}"
    group.mkdir()
    try:
        (group / "cgroup.procs").write_text(str(process.pid))
        (group / "cgroup.freeze").write_text("1")
        wait_until(lambda: "frozen 1" in (group / "cgroup.events").read_text(), "a freeze")
        yield
    finally:
        (group.parent / "cgroup.procs").write_text(str(process.pid))
        group.rmdir()


def start_helped_stream(host, initiator, opcode, region, key):
    before = host.total("helped_bytes")
    initiator.start_stream(opcode, 6 * MIB, region, key)
    wait_until(lambda: host.total("helped_bytes") > before, "help", timeout=120)


@each_way
@each(Opcode.WRITE, Opcode.READ)
@pytest.mark.parametrize("halted", [stopped, frozen])
def test_a_target_that_halts_in_mid_copy_delays_nothing_and_copies_no_more(
        host, options, opcode, halted):
    initiator, target = connected(host, options, options)
    region = target.register(0, 8 * MIB)
    for _ in range(4):
        before, after = next(PATTERN_KEYS), next(PATTERN_KEYS)
        target.fill(before)
        start_helped_stream(host, initiator, opcode, region, before)
        with halted(target.process):
            assert initiator.interrupt_stream() == Status.SUCCESS
            initiator.fill(after)
            assert initiator.perform(Opcode.WRITE, 7 * MIB, region) == Status.SUCCESS
            initiator.fill(before)
        time.sleep(0.02)  # for a copy that must not go on
        assert target.holds(0, 7 * MIB, after, 0)
        assert not initiator.changed()


@each_way
@each(Opcode.WRITE, Opcode.READ)
def test_deregistering_ends_the_help_too(host, options, opcode):
    initiator, target = connected(host, options, options)
    key = next(PATTERN_KEYS)
    target.fill(key)
    start_helped_stream(host, initiator, opcode, target.register(0, 8 * MIB), key)
    target.deregister()
    if opcode == Opcode.READ:
        target.fill(next(PATTERN_KEYS))
    assert initiator.end_of_stream() == Status.REM_ACCESS_ERR
    assert not target.changed()


@each_way
@each(Opcode.WRITE, Opcode.READ)
def test_a_stream_ends_when_its_helper_is_killed(host, options, opcode):
    initiator, target = connected(host, options, options)
    key = next(PATTERN_KEYS)
    target.fill(key)
    start_helped_stream(host, initiator, opcode, target.register(0, 8 * MIB), key)
    target.process.kill()
    assert initiator.end_of_stream() == Status.RETRY_EXC_ERR


@pytest.mark.parametrize("ends", [(NO_HELP, []), ([], NO_HELP)], ids=["initiator", "target"])
def test_either_end_can_do_without(host, ends):
    initiator, target = connected(host, *ends)
    initiator.start_stream(Opcode.WRITE, 6 * MIB, target.register(0, 8 * MIB))
    wait_until(lambda: host.total("direct_operations") > 200, "200 WRITEs")
    assert initiator.interrupt_stream() == Status.SUCCESS
    assert host.total("helped_bytes") == 0
