"""Checked traffic goes on while its processes and the agent are killed and stopped at random.

SOAK_SEED repeats a run's choices, though not its timing. SOAK_SECONDS sets the length of each run,
and SOAK_XDP=1 adds the links with --xdp.
"""

import json
import os
import random
import re
import signal
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

import pytest

from bench import conditions
from harness import wait_until
from harness.fabric import Fabric
from harness.host import listener_pid
from harness.network import ROCE_PORT
from harness.process import descriptors
from harness.ways import LINKS

WORKERS = 4
SURVIVOR = 0  # the one that is never killed
LONGEST_STOP = 0.3
SHARING = ["uhca", "run", "--share-pages"]
COMMANDS = [["uhca", "run"], ["uhca", "run"], ["uhca", "run", "--path", "packets"],
            ["without_cma", "uhca", "run"], SHARING]
MISHAPS = ["--fault", "loss=0.5%", "--fault", "duplicate=0.5%", "--fault", "reorder=0.5%",
           "--fault", "corrupt=0.1%"]
FAULTS = [*MISHAPS, "--fault", "delay=20us,jitter=20us"]
# What is delayed on its way out is lost if the fabric, which is slow, has no room for it in time.
FABRIC_FAULTS = [*MISHAPS, "--fault", "delay=20us,jitter=20us,direction=in"]
# The few freed packets that it keeps would each pin a page, and pass for a leak.
NO_MALLOC_CACHE = {"GLIBC_TUNABLES": "glibc.malloc.tcache_count=0"}
# RoCEv2's QPs share so many sockets for sending. Each, with its buffer, is made on first use.
SENDING_SOCKETS, SENDING_BUFFER_KIB = 8, 64


class Site(NamedTuple):
    """Where a soak runs. The workers take the hosts in turn."""

    hosts: list
    commands: list = [["uhca", "run"]]  # the survivor takes the first
    ack_timeout: int = 10    # 4 ms, far less than a peer stays stopped
    patience: float = 1      # see programs/soak/main.c
    longest_calm: float = 0.06  # between strikes
    fabric: Fabric = None


def on_wire(hosts):
    # Here a stopped peer does use up retries. These last 4.3 s.
    return Site(hosts, ack_timeout=17, patience=0.02, longest_calm=0.15)


def on_tcp(network, stage, stack):
    """--fault does not reach the kernel's packets, so a router loses and delays them."""
    near, far = hosts = [LINKS["iwarp"].host(network) for _ in range(2)]
    near.address, far.address = conditions.NEAR_ADDRESS, conditions.FAR_ADDRESS
    conditions.build(stack, conditions.Condition(loss=0.005, round_trip_ms=1), near,
                     network.host(), far, stage.build)
    return Site(hosts, patience=0.5, longest_calm=0.15)


def on_fabric(machine, link):
    fabric = Fabric(machine, "star:hosts=2", link=link, rate="10G")
    # Its clock stands still while a worker is stopped, and timeouts follow that clock.
    return Site([fabric.host(0), fabric.host(1)], patience=0, longest_calm=0.3, fabric=fabric)


@pytest.fixture
def site(request, network, stage):
    with ExitStack() as stack:
        if request.param == "one-host":
            yield Site([network.host()], COMMANDS)
        elif request.param == "one-host-faults":
            yield Site([network.host(*FAULTS)], COMMANDS)
        elif request.param == "share-pages":
            yield Site([network.host()], [SHARING, SHARING, *COMMANDS])
        elif request.param == "one-host-ib":
            yield Site([network.host("--link", "ib")], COMMANDS)
        elif request.param == "one-host-iwarp":
            yield Site([network.host("--link", "iwarp")], patience=0.5)
        elif request.param == "iwarp":
            yield on_tcp(network, stage, stack)
        elif request.param.endswith("-fabric"):
            yield on_fabric(network.host(*FABRIC_FAULTS), request.param.removesuffix("-fabric"))
        else:
            yield on_wire(LINKS[request.param].two_hosts(network, *FAULTS, mtu=4200))


class Usage(NamedTuple):
    descriptors: int  # but for the next
    sending_sockets: int
    shared_mappings: int
    mappings: int
    private_kib: int


# The C library may yet add an arena or a stack. A leak for each death comes to much more.
SLACK = Usage(descriptors=0, sending_sockets=0, shared_mappings=0, mappings=6, private_kib=1024)
# A fabric keeps room for the most packets that it has held at once, in blocks of 2 MiB and up to
# three mappings. This allows it four.
FABRIC_SLACK = SLACK._replace(mappings=SLACK.mappings + 12, private_kib=SLACK.private_kib + 8192)


def count_descriptors(pid):
    """Returns how many are not UDP sockets for sending, and how many are."""
    targets = descriptors(pid).values()
    rows = [row.split() for row in Path(f"/proc/{pid}/net/udp").read_text().splitlines()[1:]]
    senders = {f"socket:[{row[9]}]" for row in rows if not row[1].endswith(f":{ROCE_PORT:04X}")}
    sending = sum(target in senders for target in targets)
    return len(targets) - sending, sending


def usage(pid):
    process = Path(f"/proc/{pid}")
    maps = (process / "maps").read_text()
    private_kib = int(re.search(r"RssAnon:\s+(\d+)", (process / "status").read_text())[1])
    mappings = maps.count("\n")
    if re.search(r"/lib[at]san\.", maps):  # a sanitizer holds on to freed memory
        mappings = private_kib = 0
    return Usage(*count_descriptors(pid), maps.count("/memfd:"), mappings, private_kib)


def assert_no_growth(pid, before, slack):
    """A process hears of its peers' deaths a little later, so this allows it some time."""
    if before.sending_sockets:
        buffers_kib = (SENDING_SOCKETS - before.sending_sockets) * SENDING_BUFFER_KIB
        before = before._replace(sending_sockets=SENDING_SOCKETS,
                                 private_kib=before.private_kib + buffers_kib)

    def excess():
        return {name: (old, new) for name, old, new, allowed
                in zip(Usage._fields, before, usage(pid), slack) if new > old + allowed}
    deadline = time.monotonic() + 10
    while (grown := excess()) and time.monotonic() < deadline:
        time.sleep(0.02)
    assert not grown, Path(f"/proc/{pid}/cmdline").read_text().split("\0")


def agent_of(host):
    """The hosts of a fabric share a runtime directory, where each has its agent."""
    if "--host" not in host.options:
        return host.agent_pid()
    variable = f"UHCA_HOST={host.options[host.options.index('--host') + 1]}"
    for path in host.runtime_directory.glob("v*"):
        with suppress(FileNotFoundError, ProcessLookupError, PermissionError):
            if path.is_socket() and (pid := listener_pid(path)) and \
                    variable in Path(f"/proc/{pid}/environ").read_text().split("\0"):
                return pid
    return None


class Soak:
    def __init__(self, site, seed):
        self.site = site
        self.directory = site.hosts[0].directory
        self.random = random.Random(seed)
        self.workers = {}
        self.dead = []  # the latest, for the report of a failure
        self.stopped = {}  # when to continue each host's pid
        self.kills = self.agent_kills = 0

    def host_of(self, index):
        return self.site.hosts[index % len(self.site.hosts)]

    def start(self, index):
        site, host = self.site, self.host_of(index)
        command = site.commands[0] if index == SURVIVOR else self.random.choice(site.commands)
        worker = self.workers[index] = host.start_plain(
            *command, *host.options, "soak", self.directory, index, WORKERS,
            self.random.getrandbits(63), site.ack_timeout, site.patience, host.address,
            env=NO_MALLOC_CACHE if index == SURVIVOR else None)
        (self.directory / f"doomed-{worker.pid}").unlink(missing_ok=True)  # pids come round again

    def kill(self, index):
        worker = self.workers.pop(index)
        # An error completion is a failure unless its peer was marked like this.
        (self.directory / f"doomed-{worker.pid}").touch()
        worker.kill()
        assert worker.returncode == -signal.SIGKILL, worker.describe()
        self.kills += 1
        self.dead.append((self.host_of(index), worker))
        if len(self.dead) > WORKERS:
            host, oldest = self.dead.pop(0)
            host.forget(oldest)

    def stop(self, host, pid):
        if (host, pid) not in self.stopped:
            self.stopped[host, pid] = time.monotonic() + self.random.uniform(0, LONGEST_STOP)
            host.signal(pid, signal.SIGSTOP)

    def resume(self, due_by):
        for host, pid in [key for key, due in self.stopped.items() if due <= due_by]:
            host.signal(pid, signal.SIGCONT)
            del self.stopped[host, pid]

    def assert_alive(self):
        for worker in self.workers.values():
            assert worker.returncode is None, worker.describe()

    def strike(self, spare_agents):
        action, = self.random.choices(["kill", "stop", "kill agent", "stop agent"], [4, 4, 1, 1])
        index = self.random.randrange(SURVIVOR + 1 if action == "kill" else 0, WORKERS)
        host = self.host_of(index)
        if action == "kill":
            self.kill(index)
            self.start(index)
        elif action == "stop":
            self.stop(host, self.workers[index].pid)
        elif agent := agent_of(host):
            if action == "kill agent" and not spare_agents:
                host.signal(agent, signal.SIGKILL)
                self.agent_kills += 1
            else:
                self.stop(host, agent)

    def rage(self, seconds, spare_agents):
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            time.sleep(self.random.uniform(0, self.site.longest_calm))
            self.resume(time.monotonic())
            self.assert_alive()
            self.strike(spare_agents)
        self.resume(float("inf"))

    def endure(self, seconds, spare_agents):
        deadline = time.monotonic() + seconds
        while (left := deadline - time.monotonic()) > 0:
            self.rage(min(left, 2), spare_agents)
            self.prove()

    def order(self, workers, letter, answer):
        counts = {worker: worker.stdout.count(answer) for worker in workers}
        for worker in workers:
            worker.tell(letter)

        def answered():
            self.assert_alive()
            return all(worker.stdout.count(answer) > count for worker, count in counts.items())
        wait_until(answered, answer)

    def prove(self):
        """Starts the workers that are missing, and sees each do a round with each."""
        for index in sorted(set(range(WORKERS)) - set(self.workers)):
            self.start(index)
        self.order(list(self.workers.values()), "p", "proved")

    def leave_survivor_alone(self):
        """Returns the pids of the survivor, its agent and any fabric."""
        for index in sorted(set(self.workers) - {SURVIVOR}):
            self.kill(index)
        self.order([self.workers[SURVIVOR]], "r", "resting")
        agent = wait_until(lambda: agent_of(self.host_of(SURVIVOR)), "an agent")
        fabric = self.site.fabric
        return [self.workers[SURVIVOR].pid, agent, *([fabric.process.pid] if fabric else [])]

    def survivors_faults(self):
        status = json.loads(self.host_of(SURVIVOR).run("uhca", "status", "--json").stdout)
        survivor, = (each for each in status["processes"]
                     if each["pid"] == self.workers[SURVIVOR].pid)
        return {name: count for name, count in survivor["counters"].items()
                if name.startswith("fault_") and count}

    def end(self):
        for worker in self.workers.values():
            worker.close_input()
        for worker in self.workers.values():
            worker.wait()
        if self.site.fabric:
            self.site.fabric.stop()
        for host in self.site.hosts:
            wait_until(lambda: not host.pids(), "the agent to leave")
            assert not [path for path in host.runtime_directory.iterdir() if path.is_socket()]


def in_full_tier(name, seconds):
    return pytest.param(name, seconds, marks=pytest.mark.full)


OTHER_SITES = ["one-host-faults", "share-pages", "one-host-ib", "one-host-iwarp", "udp", "roce-v1",
               "iwarp", "ib-fabric", "roce-fabric",
               *(["xdp", "roce-v1-xdp"] if os.environ.get("SOAK_XDP") == "1" else [])]


@pytest.mark.parametrize("site, seconds", [
    ("one-host", 6), in_full_tier("one-host", 45), *(in_full_tier(name, 4) for name in OTHER_SITES),
], indirect=["site"])
def test_soak(site, seconds):
    seconds = float(os.environ.get("SOAK_SECONDS") or seconds)
    seed = int(os.environ.get("SOAK_SEED") or random.getrandbits(32))
    print(f"SOAK_SEED={seed}")
    soak = Soak(site, seed)
    soak.prove()
    baselines = [usage(pid) for pid in soak.leave_survivor_alone()]

    soak.prove()
    soak.endure(seconds * 2 / 3, spare_agents=False)
    # One agent must live long enough to show a leak.
    soak.endure(seconds / 3, spare_agents=True)
    slacks = SLACK, SLACK, FABRIC_SLACK
    for pid, baseline, slack in zip(soak.leave_survivor_alone(), baselines, slacks):
        assert_no_growth(pid, baseline, slack)
        print(f"from {baseline}\n  to {usage(pid)}")
    faults = soak.survivors_faults()
    assert ("fault_delayed" in faults) == ("--fault" in site.hosts[0].options)
    print(f"{soak.kills} workers and {soak.agent_kills} agents killed; the survivor was",
          soak.workers[SURVIVOR].stdout.splitlines()[-1], faults)

    soak.prove()
    soak.end()
