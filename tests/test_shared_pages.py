"""Regions that peers map: those in shared memory, and with --share-pages the private ones too."""

import fcntl
import platform
import tempfile
from pathlib import Path

import pytest

from harness import wait_until
from harness.puppet import Opcode, Puppet, Sharing, Status

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="only x86-64 maps regions")

MIB = 1 << 20
INITIATOR_DATA, TARGET_DATA, OTHER_DATA = 1, 2, 3
WARM_UP = 20  # copies, after which a region is mapped
MOVED = "moved"  # in place of a Sharing: private memory, with --share-pages


@pytest.fixture
def env():
    with tempfile.TemporaryDirectory(dir="/dev/shm") as directory:
        Path(directory).chmod(0o777)  # for the user that hosts run as
        yield {"PUPPET_FILE": f"{directory}/memory"}


def connected(host, sharing, env=None, **settings):
    initiator = Puppet(host, env=env)
    target = Puppet(host, options=["--share-pages"] if sharing == MOVED else [], env=env)
    if isinstance(sharing, Sharing):
        target.share(sharing)
    initiator.fill(INITIATOR_DATA)
    target.fill(TARGET_DATA)
    initiator.connect(target, **settings)
    return initiator, target


def warm_up(initiator, region):
    for _ in range(WARM_UP):
        assert initiator.perform(Opcode.READ, 8, region, offset=7 * MIB) == Status.SUCCESS


def name_of(value):
    return getattr(value, "name", None)


@pytest.mark.parametrize("sharing", [*Sharing, MOVED, "private"], ids=name_of)
def test_every_byte_arrives_however_it_is_shared(host, env, sharing):
    initiator, target = connected(host, sharing, env)
    region = target.register(4097, 4 * MIB)
    warm_up(initiator, region)
    before, lengths = host.total("mapped_bytes"), [1, 2, 6, 8, 4099, 3 * MIB + 1]

    for length in lengths:
        target.fill(TARGET_DATA)
        assert initiator.perform(Opcode.READ, length, region.at(3), offset=4 * MIB) == 0
        assert initiator.holds(4 * MIB, length, TARGET_DATA, 4100)
        assert initiator.perform(Opcode.WRITE, length, region.at(3)) == 0
        assert target.holds(4100, length, INITIATOR_DATA, 0)
        assert target.holds(0, 4100, TARGET_DATA, 0)
        assert target.holds(4100 + length, 4096, TARGET_DATA, 4100 + length)
    is_mapped = sharing not in (Sharing.ANONYMOUS, "private")
    assert host.total("mapped_bytes") - before == is_mapped * 2 * sum(lengths)


@pytest.mark.parametrize("sharing", [MOVED, "private"])
def test_long_sends_try_both_ways(host, sharing):
    sender, receiver = connected(host, sharing)
    for key in range(10, 13):
        sender.fill(key)
        receiver.post_receive(4 * MIB, offset=7)
        assert sender.perform(Opcode.SEND, 3 * MIB + 1) == receiver.completion() == Status.SUCCESS
        assert receiver.holds(7, 3 * MIB + 1, key, 0)
        assert receiver.holds(3 * MIB + 8, MIB, TARGET_DATA, 3 * MIB + 8)
    assert host.total("direct_bytes") > 3 * MIB < host.total("bytes_sent")
    assert bool(host.total("mapped_bytes")) == (sharing == MOVED)


def test_a_mapping_gives_no_more_than_its_region(host):
    initiator, target = connected(host, Sharing.MEMFD)
    region = target.register(0, 100)
    warm_up(initiator, region)
    assert initiator.perform(Opcode.WRITE, 101, region) == Status.REM_ACCESS_ERR
    assert host.total("mapped_bytes") and not target.changed()


@pytest.mark.parametrize("opcode", [Opcode.WRITE, Opcode.READ], ids=name_of)
@pytest.mark.parametrize("stopped", [False, True], ids=["running", "stopped"])
def test_deregistering_ends_a_stream_at_once(host, opcode, stopped):
    """An initiator that is stopped is all but sure to be in the middle of a copy."""
    initiator, target = connected(host, Sharing.MEMFD)
    region = target.register(0, 6 * MIB)
    warm_up(initiator, region)
    initiator.start_stream(opcode, 6 * MIB, region, TARGET_DATA)
    if stopped:
        initiator.process.stop()
    target.deregister()
    target.fill(OTHER_DATA)
    initiator.process.resume()

    assert initiator.end_of_stream() == Status.REM_ACCESS_ERR
    assert host.total("mapped_bytes") >= 6 * MIB and not target.changed()


def borrows(puppet):
    maps = Path(f"/proc/{puppet.process.pid}/maps").read_text()
    return "/memfd:puppet" in maps or "/memfd:uhca-pages" in maps


@pytest.mark.parametrize("sharing", [Sharing.MEMFD, MOVED], ids=name_of)
@pytest.mark.parametrize("ending", ["deregister", "kill"])
def test_an_idle_peer_lets_go_of_the_pages(host, sharing, ending):
    initiator, target = connected(host, sharing, timeout=0)
    region = target.register(0, MIB)
    warm_up(initiator, region)
    assert borrows(initiator)

    if ending == "kill":
        target.process.kill()
    else:
        target.deregister()
    wait_until(lambda: not borrows(initiator), "the mapping to go")
    assert initiator.perform(Opcode.WRITE, 8, region) == (
        Status.RETRY_EXC_ERR if ending == "kill" else Status.REM_ACCESS_ERR)


def test_a_lock_on_the_file_survives(host, env):
    initiator, target = connected(host, Sharing.NAMED_FILE, env)
    initiator.lock_file()
    warm_up(initiator, target.register(0, MIB))
    with open(env["PUPPET_FILE"], "r+b") as file, pytest.raises(BlockingIOError):
        fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)


def test_what_a_program_sees_of_its_own_memory(host):
    assert not host.run("moved_pages", options=["--share-pages"]).stderr
