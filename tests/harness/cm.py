"""Programs that connect through librdmacm, and tests/programs/cm_peer.c."""

import errno
import os
import re
from enum import IntEnum
from pathlib import Path

from .process import finish
from .rxe import Guest
from .stage import CHECKOUT

PORT = 7174
FIRST_LISTENER_LOCK = 1 << 62  # see src/control/cm_registry.c
# What Linux prints. test_cm_rxe.py checks that it still does.
TRANSCRIPT = CHECKOUT / "tests/cm_transcript.txt"

Policy = IntEnum("Policy", "ACCEPT REJECT KEEP_WAITING READ_NO_EVENTS", start=0)


def is_listening(host):
    """Whether any process of a uhca host has a listener."""
    files = {path.stat().st_ino for path in host.runtime_directory.glob("*.cm")}
    locks = re.findall(r":(\d+) (\d+) \d+$", Path("/proc/locks").read_text(), re.MULTILINE)
    return any(int(inode) in files and int(start) >= FIRST_LISTENER_LOCK for inode, start in locks)


def start_listener(machine, *command, env=None):
    """start(), which returns once the machine has a listener. It may be a Host or a Guest."""
    server = machine.start(*command, env=env)
    if isinstance(machine, Guest):
        watcher = machine.start("eval", "until [[ $(rdma resource show cm_id) == *LISTEN* ]]; "
                                        "do sleep 0.05; done")
        server.wait_for(lambda: watcher.returncode == 0, "a listener")
    else:
        server.wait_for(lambda: is_listening(machine), "a listener")
    return server


def run_cm_pair(server_machine, client_machine, server_command, client_command, env=None):
    server = start_listener(server_machine, *server_command, env=env)
    return finish(server, client_machine.start(*client_command, env=env))


def wildcard_for(address):
    return "::" if ":" in address else "0.0.0.0"


# Stock programs: the commands for a server's address, and what the client prints if all went well.
PROGRAMS = {
    "rping": lambda at, count=10: (
        ["rping", "-s", "-a", at, "-C", count, "-V"],
        ["rping", "-c", "-a", at, "-C", count, "-V", "-v"], rf"rdma-ping-{count - 1}: "),
    "ucmatose": lambda at, count=10: (
        ["ucmatose", "-b", at, "-c", 4, "-C", count],
        ["ucmatose", "-s", at, "-c", 4, "-C", count], "return status 0"),
    "udaddy": lambda at: (["udaddy", "-b", at], ["udaddy", "-s", at], "return status 0"),
    "rdma_client": lambda at: (
        ["rdma_server", "-s", wildcard_for(at)], ["rdma_client", "-s", at], "rdma_client: end 0"),
    "rstream": lambda at: (
        ["rstream", "-b", at, "-S", 70000, "-C", 20, "-I", 2, "-T", "v"],
        ["rstream", "-s", at, "-S", 70000, "-C", 20, "-I", 2, "-T", "v"], r"custom +68k +20 +2 "),
    "riostream": lambda at: (
        ["riostream", "-b", at, "-S", 4096, "-C", 100, "-I", 2],
        ["riostream", "-s", at, "-S", 4096, "-C", 100, "-I", 2], r"custom +4k +100 +2 "),
}


def run_program(name, server_machine, client_machine, address, **sizes):
    *commands, success = PROGRAMS[name](address, **sizes)
    server, client = run_cm_pair(server_machine, client_machine, *commands)
    assert re.search(success, client.stdout), client.describe()
    for side in server, client:
        assert not re.search("uhca:|mismatch|verification failed", side.stdout + side.stderr)


def run_perftest(program, server_machine, client_machine, address, *options):
    command = [program, "-F", "-R", "-n", 100, *options]
    _, client = run_cm_pair(server_machine, client_machine, command, [*command, address])
    assert re.search(r"^ \d+ +\d+00 +\d", client.stdout, re.MULTILINE), client.describe()


def counters(host):
    """The connection manager's, without their prefix."""
    return {name.removeprefix("cm_"): value
            for name, value in host.status()["agent_counters"].items() if name.startswith("cm_")}


def footprint(pid):
    """A process's descriptors, and its private memory in KiB."""
    status = Path(f"/proc/{pid}/status").read_text()
    return len(os.listdir(f"/proc/{pid}/fd")), int(re.search(r"RssAnon:\s+(\d+)", status)[1])


class Peer:
    """It listens on the address, or connects to it. It destroys each id whose connection ends."""

    def __init__(self, host, address, port=PORT, env=None):
        self.process = host.start("cm_peer", address, port, env=env)

    def ask(self, command, argument=0):
        self.process.tell(f"{command} {int(argument)}")
        return self.process.answer()[0]

    def bind(self, reuse=False):
        """The name of the error, or None."""
        return errno.errorcode.get(self.ask("bind", reuse))

    def listen(self, policy=Policy.ACCEPT, backlog=0):
        self.ask("policy", policy)
        assert self.bind() is None
        assert self.ask("listen", backlog) == 0
        return self

    def connect(self, count=1):
        """Does not wait."""
        self.ask("connect", count)
        return self

    def seen(self, event, status=0):
        return self.process.stdout.splitlines().count(f"{event} {status}")

    def expect(self, event, count=1, status=0):
        """Waits until it has had that many since it started."""
        self.process.wait_for(lambda: self.seen(event, status) >= count, f"{count} of {event}")
        assert self.seen(event, status) == count
        return self
