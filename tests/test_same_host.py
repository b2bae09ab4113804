"""What one host promises: no need of the target, no stray byte, and no waiting for the dead."""

import re
import time
from pathlib import Path

import pytest

from harness import run_pair, wait_until
from harness.puppet import REMOTE_ACCESS, Access, Event, Opcode, Puppet, Region, State, Status

MIB = 1 << 20
PORT = 18515
# Keys of the patterns that the two sides' memories start with.
INITIATOR_DATA, TARGET_DATA, OTHER_DATA = 1, 2, 3
NEEDED_ACCESS = {Opcode.WRITE: Access.REMOTE_WRITE, Opcode.READ: Access.REMOTE_READ,
                 Opcode.FETCH_ADD: Access.REMOTE_ATOMIC}


def each(*opcodes):
    return pytest.mark.parametrize("opcode", opcodes, ids=lambda opcode: opcode.name)


def connected(host, **settings):
    initiator, target = Puppet(host), Puppet(host)
    initiator.fill(INITIATOR_DATA)
    target.fill(TARGET_DATA)
    initiator.connect(target, **settings)
    return initiator, target


@pytest.mark.parametrize("length", [8, 3 * MIB + 1])
def test_write_and_read_complete_while_the_target_is_stopped(host, length):
    initiator, target = connected(host)
    region = target.register(0, 4 * MIB)
    target.process.stop()

    assert initiator.perform(Opcode.READ, length, region.at(5), offset=4 * MIB) == Status.SUCCESS
    assert initiator.holds(4 * MIB, length, TARGET_DATA, 5)
    assert initiator.perform(Opcode.WRITE, length, region.at(5)) == Status.SUCCESS

    target.process.resume()
    assert target.holds(5, length, INITIATOR_DATA, 0)


@each(Opcode.SEND, Opcode.FETCH_ADD)
def test_a_stopped_peer_causes_no_retry_error(same_host, opcode):
    initiator, target = connected(same_host, timeout=1, retries=0)  # 8 microseconds, once
    region = target.register(0, MIB)
    target.post_receive(MIB)
    target.process.stop()

    initiator.post(opcode, MIB if opcode == Opcode.SEND else 8, region)
    assert initiator.completion(timeout_ms=300) is None
    target.process.resume()
    assert initiator.completion() == Status.SUCCESS
    assert target.changed()


def test_a_write_follows_an_unsignaled_send_with_no_timer(same_host):
    initiator, target = connected(same_host, timeout=0)
    region = target.register(0, MIB)
    target.post_receive(MIB)
    target.process.stop()
    initiator.post_unsignaled(Opcode.SEND, 8, region)
    initiator.post(Opcode.WRITE, 8, region)
    target.process.resume()
    assert initiator.completion() == target.completion() == Status.SUCCESS


def test_an_unsignaled_send_is_acknowledged_all_the_same(host):
    initiator, target = connected(host, timeout=0)
    target.post_receive(MIB)
    initiator.post_unsignaled(Opcode.SEND, 8, Region(0, 0))
    wait_until(lambda: host.status_of(initiator.process)["counters"]["packets_received"], "an ACK")


def test_hundreds_of_qps_all_get_their_turn_at_a_full_ring(same_host):
    _, client = run_pair(same_host, same_host, "ib_send_bw", "-F", "--noPeak", "-q", 300, "-s", 8,
                         "-n", 300, "-u", 0, "-p", PORT, port=PORT)
    assert re.search(r"^ 8 +90000 ", client.stdout, re.MULTILINE)


def assert_refused(initiator, target, request, status=Status.REM_ACCESS_ERR,
                   event=Event.QP_ACCESS_ERR):
    initiator.fill(OTHER_DATA)
    target.fill(TARGET_DATA)
    assert initiator.perform(*request) == status
    assert target.event() == event
    assert (initiator.state(), target.state()) == (State.ERR, State.ERR)
    assert not target.changed() and not initiator.changed()


@each(*NEEDED_ACCESS)
@pytest.mark.parametrize("fault", ["key", "before", "after", "wrap", "deregistered"])
def test_a_bad_request_touches_nothing(same_host, opcode, fault):
    initiator, target = connected(same_host)
    region = target.register(MIB, MIB)
    atomic = opcode == Opcode.FETCH_ADD
    length, step = (8, 8) if atomic else (MIB, 1)
    # The initiator may now think that it knows this region.
    assert initiator.perform(opcode, length, region) == Status.SUCCESS

    if fault == "deregistered":
        target.deregister()
    remote = {
        "key": region._replace(rkey=region.rkey ^ 1),
        "before": region.at(-step),
        "after": region.at(MIB - length + step),  # all of it but the end is within the region
        "wrap": region._replace(address=2**64 - 8),
        "deregistered": region,
    }[fault]
    assert_refused(initiator, target, (opcode, length, remote))


@each(*NEEDED_ACCESS)
@pytest.mark.parametrize("fault", ["access", "domain", "short"])
def test_a_region_gives_no_more_than_it_was_registered_for(same_host, opcode, fault):
    initiator, target = connected(same_host)
    access = REMOTE_ACCESS ^ NEEDED_ACCESS[opcode] if fault == "access" else REMOTE_ACCESS
    region = target.register(MIB, 7 if fault == "short" else 8, access, other_pd=fault == "domain")
    assert_refused(initiator, target, (opcode, 8, region))


@each(*NEEDED_ACCESS)
def test_a_qp_gives_no_more_than_its_access_flags(same_host, opcode):
    initiator, target = connected(same_host, access=REMOTE_ACCESS ^ NEEDED_ACCESS[opcode])
    # Adapters differ on which of the two errors this is.
    assert initiator.perform(opcode, 8, target.register(0, 8)) in (Status.REM_ACCESS_ERR,
                                                                   Status.REM_INV_REQ_ERR)
    assert target.event() in (Event.QP_ACCESS_ERR, Event.QP_REQ_ERR)
    assert not target.changed() and not initiator.changed()


def test_a_misaligned_atomic_is_invalid(same_host):
    initiator, target = connected(same_host)
    request = Opcode.FETCH_ADD, 8, target.register(0, 64).at(4)
    assert_refused(initiator, target, request, Status.REM_INV_REQ_ERR, Event.QP_REQ_ERR)


@each(Opcode.WRITE, Opcode.READ)
@pytest.mark.parametrize("stopped", [False, True], ids=["running", "stopped"])
@pytest.mark.parametrize("length", [8, 6 * MIB])
def test_deregistering_ends_a_stream_at_once(same_host, opcode, stopped, length):
    initiator, target = connected(same_host)
    initiator.start_stream(opcode, length, target.register(0, length), TARGET_DATA)
    if stopped:
        initiator.process.stop()
    target.deregister()
    if opcode == Opcode.READ:
        target.fill(OTHER_DATA)
    initiator.process.resume()

    assert initiator.end_of_stream() == Status.REM_ACCESS_ERR
    assert not target.changed()


def end(target, how):
    if how == "exec":
        target.exec()
    elif how == "kill":
        target.process.kill()
    else:
        target.leave()
        target.process.wait()


@each(Opcode.SEND, *NEEDED_ACCESS)
@pytest.mark.parametrize("how", ["exit", "kill", "exec"])
def test_a_request_to_a_dead_peer_fails(same_host, opcode, how):
    initiator, target = connected(same_host, timeout=0)  # which means never
    region = target.register(0, MIB)
    target.post_receive(8)
    assert initiator.perform(opcode, 8, region) == Status.SUCCESS

    end(target, how)
    initiator.fill(OTHER_DATA)
    assert initiator.perform(opcode, 8, region) == Status.RETRY_EXC_ERR
    assert not initiator.changed()
    assert how != "exec" or not target.changed()


@each(Opcode.WRITE, Opcode.READ)
@pytest.mark.parametrize("how", ["exit", "kill", "exec"])
def test_a_stream_ends_with_its_target(same_host, opcode, how):
    initiator, target = connected(same_host, timeout=0)
    initiator.start_stream(opcode, 6 * MIB, target.register(0, 6 * MIB), TARGET_DATA)
    end(target, how)
    assert initiator.end_of_stream() == Status.RETRY_EXC_ERR
    assert how != "exec" or not target.changed()


def test_an_outstanding_request_fails_when_the_peer_dies(same_host):
    initiator, target = connected(same_host, timeout=0)
    target.process.stop()
    initiator.post(Opcode.SEND, MIB)
    initiator.post(Opcode.SEND, 8)
    target.process.kill()
    assert initiator.completion() == Status.RETRY_EXC_ERR
    assert initiator.completion() == Status.WR_FLUSH_ERR


@pytest.mark.parametrize("exit_handlers", [True, False], ids=["exit", "_exit"])
@pytest.mark.parametrize("length", [8, MIB])
def test_a_receiver_may_exit_on_its_completion(same_host, exit_handlers, length):
    sender, receiver = connected(same_host)
    receiver.post_receive(length)
    receiver.leave(exit_handlers, after_completion=True)
    assert sender.perform(Opcode.SEND, length) == Status.SUCCESS
    receiver.process.wait()


def test_a_reconnected_qp_takes_nothing_from_its_last_connection(host):
    host.run("same_host_cases", "reconnect")


def test_one_stopped_receiver_does_not_hold_up_datagrams_to_another(host):
    host.run("same_host_cases", "stopped-receiver")


def exchange(initiator, target):
    region = target.register(0, MIB)
    target.post_receive(MIB)
    for opcode in Opcode:
        length = 8 if opcode == Opcode.FETCH_ADD else MIB
        assert initiator.perform(opcode, length, region) == Status.SUCCESS
    assert target.completion() == Status.SUCCESS


def activity(pids):
    """The context switches and clock ticks of each thread."""
    def of_thread(task):
        switches = [line for line in (task / "status").read_text().splitlines() if "ctxt" in line]
        return switches, (task / "stat").read_text().rpartition(")")[2].split()[11:13]
    return {task: of_thread(task) for pid in pids for task in Path(f"/proc/{pid}/task").iterdir()}


def test_an_idle_device_uses_no_cpu(same_host):
    exchange(*connected(same_host))
    pids = same_host.pids()
    assert len(pids) == 3  # with the agent

    def stays_still(seconds):
        before = activity(pids)
        time.sleep(seconds)
        return activity(pids) == before
    wait_until(lambda: stays_still(0.2) and stays_still(1.1), "a second of rest", timeout=10)


def test_no_network_socket_is_open(same_host):
    exchange(*connected(same_host))
    assert same_host.sockets("tcp", "tcp6", "udp", "udp6", "raw", "raw6", "packet") == []


def test_status_shows_the_path(same_host, same_host_way):
    initiator, target = connected(same_host)
    exchange(initiator, target)
    process, = (process for process in same_host.status()["processes"]
                if process["pid"] == initiator.process.pid)
    expected = "direct" if same_host_way == "direct" else "packets"
    assert [qp["path"] for qp in process["qps"]] == [expected]
