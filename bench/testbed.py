"""Two hosts on this machine, and running a server and its client on them."""

import os
import shlex
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, NamedTuple

from . import conditions
from .conditions import MTU, NETDEV, Condition
from .parsers import BenchError
from .stats import Reading

BUILD = Path(__file__).resolve().parents[1] / os.environ.get("UHCA_BUILD", "build")
TIMEOUT = 30  # seconds for one measurement
READING_INTERVAL = 0.05  # seconds; any shorter, and watching would disturb what is watched


@dataclass(frozen=True)
class Host:
    pid: int  # of a process in its network namespace
    enter: Sequence[str]
    address: str

    def run(self, *command: str) -> None:
        result = subprocess.run([*self.enter, *command], capture_output=True, text=True)
        if result.returncode:
            raise BenchError(f"{shlex.join(command)}: {result.stderr.strip()}")

    def _table(self, name: str) -> list[list[str]]:
        path = Path(f"/proc/{self.pid}/net/{name}")
        return [row.split() for row in path.read_text().splitlines()] if path.exists() else []

    def tcp_states(self, port: int) -> list[str]:
        return [row[3] for row in self._table("tcp") + self._table("tcp6")
                if row[1].endswith(f":{port:04X}")]

    def is_listening(self, port: int) -> bool:
        return "0A" in self.tcp_states(port)

    def link_bytes(self) -> int:
        """Received and sent."""
        return sum(int(row[1]) + int(row[9]) for row in self._table("dev")
                   if row[0] == f"{NETDEV}:")


@dataclass(frozen=True)
class Job:
    process: "subprocess.Popen[bytes]"
    log: IO[bytes]
    command: Sequence[str]

    def output(self) -> str:
        return os.pread(self.log.fileno(), 1 << 24, 0).decode(errors="replace")

    def failure(self, what: str) -> BenchError:
        return BenchError(f"{shlex.join(self.command)} {what}:\n{self.output()[-2000:]}")

    def is_done(self) -> bool:
        if self.process.poll():
            raise self.failure(f"ended with status {self.process.returncode}")
        return self.process.returncode == 0

    def wait_until(self, condition: Callable[[], bool], otherwise: str) -> None:
        deadline = time.monotonic() + TIMEOUT
        while not condition():
            if self.is_done() or time.monotonic() > deadline:
                raise self.failure(otherwise)
            time.sleep(0.01)


class Pair(NamedTuple):
    server_command: Sequence[str]
    client_command: Sequence[str]
    port: int  # the TCP port on which the server listens


def choose_cpus() -> tuple[int, int]:
    """Two CPUs, on separate cores if there are two."""
    first, *others = sorted(os.sched_getaffinity(0))
    if not others:
        raise BenchError("needs two CPUs")

    def siblings(cpu: int) -> str:
        path = Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings")
        return path.read_text() if path.exists() else str(cpu)
    return first, next((cpu for cpu in others if siblings(cpu) != siblings(first)), others[0])


def busy_cpu_seconds() -> float:
    """Of the whole machine, so that the kernel's work on packets counts too."""
    user, nice, system, _, _, irq, softirq = map(int, Path("/proc/stat").read_text().split()[1:8])
    return (user + nice + system + irq + softirq) / os.sysconf("SC_CLK_TCK")


def new_host(stack: ExitStack, unshare: Sequence[str], address: str) -> Host:
    """Its namespace lasts until the holder's input ends, so not beyond this process."""
    holder = stack.enter_context(subprocess.Popen(
        [*unshare, "sh", "-c", "echo && exec cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE,
        stderr=subprocess.PIPE, text=True))
    assert holder.stdout and holder.stderr
    if not holder.stdout.readline():
        raise BenchError(f"cannot make a network namespace: {holder.stderr.read().strip()}")
    user = ["--user", "--preserve-credentials"] if os.geteuid() else []
    host = Host(holder.pid, ["nsenter", f"--target={holder.pid}", "--net", "--uts", *user],
                address)
    host.run("ip", "link", "set", "lo", "up")
    return host


def new_hosts(stack: ExitStack, first: str, *others: str) -> list[Host]:
    """One for each address, all in one user namespace."""
    user = ["--map-root-user"] if os.geteuid() else []
    host = new_host(stack, ["unshare", "--net", "--uts", *user], first)
    return [host, *(new_host(stack, [*host.enter, "unshare", "--net", "--uts"], address)
                    for address in others)]


def routed_hosts(stack: ExitStack, condition: Condition) -> tuple[Host, Host]:
    near, router, far = new_hosts(stack, conditions.NEAR_ADDRESS, "", conditions.FAR_ADDRESS)
    conditions.build(stack, condition, near, router, far, BUILD)
    return near, far


def cabled_hosts(stack: ExitStack, mtu: int) -> tuple[Host, Host]:
    near, far = new_hosts(stack, "192.0.2.1", "192.0.2.2")
    # The kernel reports a carrier up to a second late if both ends have the same index.
    near.run("ip", "link", "add", NETDEV, "index", "100", "type", "veth",
             "peer", "name", NETDEV, "netns", str(far.pid))
    for name, host in ("near", near), ("far", far):
        host.run("hostname", name)
        host.run("ip", "address", "add", f"{host.address}/24", "dev", NETDEV)
        host.run("ip", "link", "set", NETDEV, "mtu", str(mtu), "up")
    return near, far


class Testbed:
    """Clients run on `near`. So do servers, unless they are to be reached over the wire.

    Where namespaces are forbidden, as in most containers, `near` is the machine itself and there is
    no wire.
    """

    def __init__(self, stack: ExitStack, pinned: bool, condition: Condition | None = None,
                 mtu: int = MTU) -> None:
        self.unread_figures: dict[object, dict[str, float]] = {}  # of runs that give several
        self._stack = stack
        self._others: dict[tuple[Condition | None, int], Testbed] = {}
        self.cpus = choose_cpus()
        self.pinned = pinned
        self._last_port = 18600
        self._far: Host | BenchError
        try:
            self.near, self._far = (routed_hosts(stack, condition) if condition
                                    else cabled_hosts(stack, mtu))
        except BenchError as error:
            self.near, self._far = Host(os.getpid(), [], "127.0.0.1"), error
        # Settings in the caller's environment would change what is measured, and not show.
        self._env = {name: value for name, value in os.environ.items()
                     if not name.startswith(("UHCA_", "UCX_", "OMPI_", "LD_PRELOAD"))}
        self._env["UHCA_RUNTIME_DIR"] = stack.enter_context(
            tempfile.TemporaryDirectory(prefix="uhca-bench-", ignore_cleanup_errors=True))
        # Open MPI names its directory there after the uid, which is 0 in anyone's user namespace.
        self._env["TMPDIR"] = stack.enter_context(
            tempfile.TemporaryDirectory(prefix="uhca-bench-", ignore_cleanup_errors=True))

    def _other(self, condition: Condition | None, mtu: int) -> "Testbed":
        if (condition, mtu) not in self._others:
            self._others[condition, mtu] = Testbed(self._stack, self.pinned, condition, mtu)
        return self._others[condition, mtu]

    def routed(self, condition: Condition) -> "Testbed":
        """Another testbed, whose wire crosses a router."""
        return self._other(condition, MTU)

    def cabled(self, mtu: int) -> "Testbed":
        """Another testbed, whose wire has that MTU."""
        return self._other(None, mtu)

    def server_host(self, wire: bool) -> Host:
        if not wire:
            return self.near
        if isinstance(self._far, BenchError):
            raise self._far
        return self._far

    def server_address(self, wire: bool) -> str:
        return self.server_host(wire).address if wire else "127.0.0.1"

    def new_port(self, wire: bool) -> int:
        self._last_port += 1
        while self.server_host(wire).tcp_states(self._last_port):
            self._last_port += 1
        return self._last_port

    @contextmanager
    def _start(self, host: Host, cpus: Sequence[int], command: Sequence[str]) -> Iterator[Job]:
        pin = ["taskset", "--cpu-list", ",".join(map(str, cpus))] if cpus else []
        with tempfile.TemporaryFile() as log, subprocess.Popen(
                [*host.enter, "setpriv", "--pdeathsig=KILL", *pin, *command], env=self._env,
                stdin=subprocess.DEVNULL, stdout=log, stderr=log) as process:
            try:
                yield Job(process, log, command)
            finally:
                process.kill()

    def _watch(self, *jobs: Job) -> list[Reading]:
        readings: list[Reading] = []
        while True:
            done = all([job.is_done() for job in jobs])
            readings.append(Reading(time.monotonic(), busy_cpu_seconds(), self.near.link_bytes()))
            if done:
                return readings
            if readings[-1].seconds - readings[0].seconds > TIMEOUT:
                raise jobs[0].failure(f"did not end in {TIMEOUT} s")
            time.sleep(READING_INTERVAL)

    def run_alone(self, command: Sequence[str]) -> str:
        """Runs a program that has both CPUs to itself, and returns its output."""
        with self._start(self.near, self.cpus, command) as job:
            self._watch(job)
            return job.output()

    def _start_client(self, command: Sequence[str]) -> AbstractContextManager[Job]:
        return self._start(self.near, self.cpus[:1] if self.pinned else [], command)

    @contextmanager
    def serve(self, command: Sequence[str], port: int, wire: bool) -> Iterator[Job]:
        """Keeps a server running, from when it listens on that TCP port."""
        host = self.server_host(wire)
        with self._start(host, self.cpus[1:] if self.pinned else [], command) as server:
            server.wait_until(lambda: host.is_listening(port), f"did not listen on port {port}")
            yield server

    def run_client(self, command: Sequence[str]) -> tuple[str, list[Reading]]:
        """For a server that does not end with its client. Returns the client's output."""
        with self._start_client(command) as client:
            readings = self._watch(client)
            return client.output(), readings

    def _start_pairs(self, stack: ExitStack, pairs: Sequence[Pair],
                     wire: bool) -> tuple[list[Job], list[Job]]:
        """Starts the clients once the servers listen. Returns both."""
        servers = [stack.enter_context(self.serve(pair.server_command, pair.port, wire))
                   for pair in pairs]
        return [stack.enter_context(self._start_client(pair.client_command))
                for pair in pairs], servers

    def run_together(self, pairs: Sequence[Pair],
                     meanwhile: Callable[[], str]) -> tuple[list[str], str]:
        """Calls `meanwhile` once data crosses the wire. Returns the clients' output, and its."""
        with ExitStack() as stack:
            clients, servers = self._start_pairs(stack, pairs, wire=True)
            start = self.near.link_bytes()
            clients[0].wait_until(lambda: self.near.link_bytes() - start > 2**20, "sent nothing")
            result = meanwhile()
            self._watch(*clients, *servers)
            outputs = [client.output() for client in clients]
        return outputs, result

    def run_pair(self, server_command: Sequence[str], client_command: Sequence[str], port: int,
                 wire: bool) -> tuple[str, list[Reading]]:
        """Returns the client's output."""
        with ExitStack() as stack:
            [client], [server] = self._start_pairs(
                stack, [Pair(server_command, client_command, port)], wire)
            readings = self._watch(client, server)
            output = client.output()
        return output, readings
