"""--fault and `uhca fault`."""

import errno
import re
import time

import pytest

from harness import run_pair, wait_until
from harness.puppet import Event, Opcode, Puppet, State, Status
from harness.stage import CHECKOUT
from test_multicast import Member
from test_xrc import play

MIB = 2**20
ALL_WELL = f"{State.RTS:d} 200x{Status.SUCCESS:d}"
VERBS = re.findall(r'\{"(ibv_\w+)"', (CHECKOUT / "src/os/fault_rule.c").read_text())

each_link = pytest.mark.parametrize("way", ["direct", "wire"])


def faults(*specs):
    return [word for spec in specs for word in ("--fault", spec)]


def change(host, process, *specs):
    host.run_plain("uhca", "fault", process.pid, *specs)


class Connection:
    """An initiator with data, and a target with a region of zeros."""

    def __init__(self, pair, initiator=(), target=(), options=(), **settings):
        self.pair = pair
        self.initiator = Puppet(pair.client, [*faults(*initiator), *options])
        self.target = Puppet(pair.server, [*faults(*target), *options])
        self.initiator.fill(1)
        self.initiator.connect(self.target, **settings)
        self.region = self.target.register(0, 4 * MIB)

    def write(self, length=8):
        return self.initiator.perform(Opcode.WRITE, length, self.region)

    def of_initiator(self):
        return self.pair.client.status_of(self.initiator.process)

    def of_target(self):
        return self.pair.server.status_of(self.target.process)

    def resends(self):
        return self.of_initiator()["counters"]["retransmissions"]


@each_link
@pytest.mark.parametrize("spec", [
    "loss=0.5%", "loss=0.2%,burst=5", "loss=0.5%,direction=in", "corrupt=0.5%",
    "duplicate=20%,direction=both", "reorder=1%", "delay=50us,jitter=50us,direction=both",
    "rate=2Gbit", "loss=0.2%,corrupt=0.2%,duplicate=2%,reorder=1%,delay=20us,direction=both"])
def test_the_checking_pair_is_intact(pair, spec):
    # A datagram that is duplicated or overtaken is rightly delivered so, but the pair objects.
    types = "rc" if re.search("duplicate|reorder", spec) else "rc,uc,ud"
    for side in run_pair(*pair, "checking_pair", "--types", types, "--lossy", "--max-size", "33K",
                         "--rounds", 5, options=faults(spec)):
        assert side.stdout.endswith("intact\n")


@each_link
def test_xrc_is_intact(pair):
    play(*pair, "traffic", options=faults("loss=0.2%,duplicate=1%,delay=20us,direction=both"))


def test_a_group_meets_the_faults_of_sender_and_member(host):
    sender = Member(host, attach=(), options=faults("loss=1,nth=1,count=3"))
    member = Member(host, options=faults("loss=1,direction=in,nth=1,count=2"))
    sender.do("send", 20)
    assert member.has(15)


@each_link
@pytest.mark.parametrize("spec, counter", [
    ("loss=1", "fault_lost"), ("corrupt=1", "fault_corrupted"),
    ("reorder=1,by=1s", "fault_reordered")])
@pytest.mark.parametrize("recovery, naks", [("go-back-n", 1), ("selective", 0)])
def test_a_missing_packet_is_sent_again(pair, spec, counter, recovery, naks):
    for host in set(pair):
        host.options += ["--recovery", recovery]
    connection = Connection(pair, initiator=[f"{spec},nth=3"])
    assert connection.write(64 * 1024) == Status.SUCCESS
    assert connection.target.holds(0, 64 * 1024, 1, 0)
    process = connection.of_initiator()
    assert process["counters"][counter] == process["faults"][0]["hits"] == 1
    assert process["counters"]["sequence_naks_received"] == naks
    assert connection.of_target()["counters"]["udp_bad_icrc"] == (spec == "corrupt=1")


@each_link
def test_a_duplicated_atomic_runs_once(pair):
    connection = Connection(pair, initiator=["duplicate=1"])
    assert connection.initiator.perform(Opcode.FETCH_ADD, 8, connection.region) == Status.SUCCESS
    wait_until(lambda: connection.of_target()["counters"]["duplicates"], "the duplicate")
    assert connection.target.peek(0, 8) == (1).to_bytes(8, "little")


@each_link
def test_a_lost_atomic_acknowledgement(pair):
    connection = Connection(pair)
    initiator, target = connection.initiator, connection.target
    for _ in range(5):
        assert initiator.perform(Opcode.FETCH_ADD, 8, connection.region) == Status.SUCCESS
    change(pair.server, target.process, "loss=1,opcode=atomic-ack,nth=1")
    assert initiator.perform(Opcode.FETCH_ADD, 8, connection.region) == Status.SUCCESS
    assert initiator.peek(0, 8) == (5).to_bytes(8, "little")
    assert target.peek(0, 8) == (6).to_bytes(8, "little")
    assert connection.of_target()["counters"]["fault_lost"] == 1 <= connection.resends()


@pytest.mark.parametrize("way", ["direct"])
@pytest.mark.parametrize("side, spec, later", [
    ("initiator", "loss=1", False), ("initiator", "loss=1", True), ("initiator", "port=down", True),
    ("target", "loss=1", False), ("target", "loss=1", True), ("target", "port=down", True),
    ("target", "loss=1,direction=in", False)])
def test_no_short_cut_hides_total_loss(pair, side, spec, later):
    connection = Connection(pair, **({} if later else {side: [spec]}), timeout=10, retries=2)
    if later:
        assert connection.write() == Status.SUCCESS
        change(pair.server, getattr(connection, side).process, spec)
    assert connection.write() == Status.RETRY_EXC_ERR
    process = connection.of_initiator()
    assert process["counters"]["timeouts"] == 3
    assert process["counters"]["direct_operations"] == later
    assert process["qps"][0]["path"] == "packets"
    assert "--fault" in connection.initiator.process.stderr


@pytest.mark.parametrize("way", ["direct"])
@pytest.mark.parametrize("spec", ["loss=0", "delay=1ms", "loss=1,nth=1"])
@pytest.mark.parametrize("opcode", [Opcode.SEND, Opcode.READ])
def test_a_stopped_peer_still_causes_no_retry_error(pair, spec, opcode):
    # Eight timeouts of 17 ms would fail it. With faults, a wait for a CPU can cost one.
    connection = Connection(pair, initiator=[spec], timeout=1, retries=7)
    connection.target.post_receive(MIB)
    connection.target.process.stop()
    connection.initiator.post(opcode, MIB, connection.region)
    assert connection.initiator.completion(timeout_ms=400) is None
    connection.target.process.resume()
    assert connection.initiator.completion() == Status.SUCCESS


@each_link
def test_a_delayed_acknowledgement_leaves_at_exit(pair):
    connection = Connection(pair, target=["delay=1000s"], timeout=20)
    connection.target.post_receive(8)
    connection.target.leave(after_completion=True)
    assert connection.initiator.perform(Opcode.SEND, 8) == Status.SUCCESS


@each_link
@pytest.mark.parametrize("spec", ["delay=300ms", "rate=1Mbit"])
def test_packets_do_not_come_early(pair, spec):
    connection = Connection(pair, initiator=[spec], timeout=20)
    began = time.monotonic()
    assert connection.write(37500) == Status.SUCCESS
    assert time.monotonic() - began >= 0.3


@each_link
def test_write_bandwidth_with_loss_and_delay(pair):
    options = [*faults("loss=1%", "delay=50us"), "--seed", 7]
    command = "ib_write_bw", "-F", "--run_infinitely", "-D", 1
    pair.server.start_server(*command, port=18515, options=options)
    client = pair.client.start(*command, pair.server.address, options=options)

    def has_recovered():
        return any(all(each["counters"].get(name, 0) > 100
                       for name in ("fault_lost", "fault_delayed", "retransmissions"))
                   for each in pair.client.status()["processes"] if each["pid"] == client.pid)

    client.wait_for(has_recovered, "losses and retransmissions")
    assert pair.client.status_of(client)["counters"]["direct_operations"] == 0
    assert re.search(r"^  fault loss=1%: hit [1-9]\d+ of \d+, seed 7$",
                     pair.client.run_plain("uhca", "status").stdout, re.MULTILINE)


@pytest.mark.parametrize("way", ["direct"])
def test_the_seed_chooses_the_packets(pair):
    def duplicated(seed):
        # With no ACK timeout, nothing is sent twice for any other reason.
        connection = Connection(pair, initiator=["duplicate=0.5"], options=["--seed", seed],
                                timeout=0)
        counts = []
        for _ in range(4):
            assert connection.write(MIB) == Status.SUCCESS
            counts.append(connection.of_initiator()["counters"]["fault_duplicated"])
        return counts

    assert duplicated(5) == duplicated(5) != duplicated(6)


@each_link
def test_faults_change_under_a_stream(pair):
    connection = Connection(pair)
    initiator, target = connection.initiator, connection.target
    target.fill(2)
    initiator.start_stream(Opcode.READ, MIB, connection.region, key=2)
    change(pair.server, target.process, "loss=2%", "reorder=2%")
    wait_until(lambda: connection.resends() > 10, "retransmissions")
    assert [each["spec"] for each in connection.of_target()["faults"]] == ["loss=2%", "reorder=2%"]

    change(pair.server, target.process, "none")
    before = connection.of_target()["counters"]
    wait_until(lambda: connection.of_target()["counters"]["packets_sent"]
               > before["packets_sent"] + 2000, "more traffic")
    assert connection.of_target()["counters"]["fault_lost"] == before["fault_lost"] > 0
    assert connection.of_target()["faults"] == []
    target.deregister()
    assert initiator.end_of_stream() == Status.REM_ACCESS_ERR


@pytest.mark.parametrize("others", [[], ["loss=1%"]], ids=["direct", "lossy"])
@pytest.mark.parametrize("nth", [100, 95, 1])  # the last, the middle and the first of ten
def test_one_request_fails_on_one_of_four_qps(host, nth, others):
    options = faults(f"fail=request,nth={nth},qp=2,status=REM_ACCESS_ERR", *others)
    runs = [(nth - 1, Status.SUCCESS), (1, Status.REM_ACCESS_ERR), (200 - nth, Status.WR_FLUSH_ERR)]
    failed = f"{State.ERR:d} " + " ".join(f"{count}x{status:d}" for count, status in runs if count)
    for _ in range(2):
        run = host.run("fault_cases", "writes", options=options)
        assert run.stdout.splitlines() == [ALL_WELL, failed, ALL_WELL, ALL_WELL]
        assert f"wr_id {199 + nth} fails because of --fault" in run.stderr


def test_packets_can_be_chosen_by_qp(host):
    lines = host.run("fault_cases", "writes", options=faults("loss=1,qp=3")).stdout.splitlines()
    failed = f"{State.ERR:d} 1x{Status.RETRY_EXC_ERR:d} 199x{Status.WR_FLUSH_ERR:d}"
    assert lines == [ALL_WELL, ALL_WELL, failed, ALL_WELL]


def test_each_verb_fails_in_turn(host):
    assert host.run("every_verb").stdout == ""
    assert len(VERBS) > 40
    runs = {verb: host.run("every_verb", options=faults(f"fail={verb},nth=2,errno=EBUSY"))
            for verb in VERBS}
    assert {verb: run.stdout for verb, run in runs.items()
            if run.stdout != f"{verb} 2 EBUSY\n" or f"--fault fail={verb}" not in run.stderr} == {}


def test_a_verb_can_fail_several_times(host):
    run = host.run("every_verb", env={"UHCA_FAULT": "fail=ibv_reg_mr,nth=2,count=2;"
                                                    "fail=ibv_poll_cq,nth=1"})
    assert run.stdout.splitlines() == ["ibv_poll_cq 1 Input/output error",
                                       "ibv_reg_mr 2 Cannot allocate memory",
                                       "ibv_reg_mr 3 Cannot allocate memory"]


def test_a_rule_rejects_the_second_modify(host):
    assert host.run("fault_cases", "reset-twice").stdout == f"0 0 {State.INIT:d}\n"
    run = host.run("fault_cases", "reset-twice",
                   options=faults("fail=ibv_modify_qp,nth=2,errno=EINVAL"))
    assert run.stdout == f"0 {errno.EINVAL} {State.RESET:d}\n"


@each_link
def test_the_port_starts_down_and_is_raised(pair):
    watcher = pair.server.start("fault_cases", "watch-port", options=faults("port=down"))
    watcher.wait_for_output(r"\Adown, 1: DOWN\n")
    change(pair.server, watcher, "port=up")
    watcher.wait_for_output(r"^port active: active, 4: ACTIVE\n")
    change(pair.server, watcher, "port=down,at=50ms")
    watcher.wait_for_output(r"^port error: down, 1: DOWN\n")
    assert len(watcher.stdout.splitlines()) == 3


def test_the_port_comes_up_by_itself(host):
    assert "PORT_DOWN" in host.run("ibv_devinfo", options=faults("port=down")).stdout
    watcher = host.start("fault_cases", "watch-port", options=faults("port=down,for=100ms"))
    watcher.wait_for_output(r"^port active: active, 4: ACTIVE\n")


@each_link
def test_a_connection_outlasts_a_short_outage(pair):
    connection = Connection(pair, timeout=18)
    change(pair.server, connection.target.process, "port=down")
    assert connection.target.event() == Event.PORT_ERR
    connection.initiator.post(Opcode.WRITE, 8, connection.region)
    wait_until(lambda: connection.of_target()["counters"]["fault_lost_while_down"], "a loss")
    assert not connection.target.changed()
    change(pair.server, connection.target.process, "none")
    assert connection.target.event() == Event.PORT_ACTIVE
    assert connection.initiator.completion() == Status.SUCCESS


def test_a_fatal_error_flushes_every_qp(host):
    survivor = host.start("fault_cases", "survive")
    survivor.wait_for_output("^ready")
    change(host, survivor, "fatal")
    assert survivor.wait().stdout.splitlines() == ["ready", *[ALL_WELL] * 4]


@pytest.mark.parametrize("spec", ["fatal", "fatal,at=50ms"])
def test_a_fatal_error_comes_at_its_time(host, spec):
    assert "--fault fatal" in host.run("fault_cases", "await-fatal", options=faults(spec)).stderr


def test_a_fatal_error_with_no_time_has_struck_when_the_device_is_open(host):
    for _ in range(10):
        stderr = host.run("mistakes", "no_grh", options=faults("fatal"), expect=1).stderr
        assert "uhca: ibv_alloc_pd:" in stderr


def test_a_fault_on_a_device_that_is_not_there_is_refused(host):
    refused = host.run("true", options=faults("port=down,device=uhca5"), expect=125)
    assert "the last is uhca0" in refused.stderr


@pytest.mark.parametrize("spec, words", [
    ("los=0.1", "column 1: 'los' is unknown; did you mean 'loss'?"),
    ("loss=0.1,opcode=akc", "column 10: 'akc' is unknown; did you mean 'ack'?"),
    ("fail=ibv_reg_rm", "did you mean 'ibv_reg_mr'?"),
    ("delay=50", "such as 50us"),
    ("port=down,for=0s", "lasts no time"),
    ("loss=2", "such as 0.02 or 2%"),
    ("loss=\x1b[0m", r"\x1b[0m")])
def test_a_mistyped_fault_is_refused(host, spec, words):
    for run in (host.run("echo", "started", options=faults(spec), expect=125),
                host.run("echo", "started", env={"UHCA_FAULT": f"delay=1us;{spec}"}, expect=125),
                host.run_plain("uhca", "fault", 1, spec, expect=2)):
        assert run.stdout == "" and words in run.stderr


def test_the_command_needs_a_process_with_a_device(host):
    idle = host.start("sleep", 60)
    assert "no device open" in host.run_plain("uhca", "fault", idle.pid, "none", expect=1).stderr
    assert "the pid 'x'" in host.run_plain("uhca", "fault", "x", "none", expect=2).stderr
    assert "needs a pid" in host.run_plain("uhca", "fault", idle.pid, expect=2).stderr


def test_the_manual_lists_every_verb():
    manual = (CHECKOUT / "docs/faults.md").read_text()
    assert [verb for verb in VERBS if f"`{verb}`" not in manual] == []


@pytest.mark.parametrize("way", ["direct", "packets", "wire"])
def test_the_survivor_of_64_busy_qps_gets_errors(pair):
    command = "ib_write_bw", "-F", "-q", 64, "-s", 8192, "--run_infinitely", "-D", 1
    server = pair.server.start_server(*command, port=18515)
    client = pair.client.start(*command, pair.server.address)

    def are_all_busy():
        qps = [qp for each in pair.client.status()["processes"] if each["pid"] == client.pid
               for qp in each["qps"]]
        return sum(qp["counters"]["packets_sent"] + qp["counters"]["direct_operations"] > 0
                   for qp in qps) == 64

    client.wait_for(are_all_busy, "traffic on every QP")
    server.kill()
    assert f"Failed status {Status.RETRY_EXC_ERR:d}" in client.wait(expect=None).stderr
    assert client.returncode > 0
    run_pair(*pair, "ibv_rc_pingpong", "-g", 1, "-p", 18516, port=18516)
