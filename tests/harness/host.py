"""One machine, as a user of uhca sees it."""

import json
import os
import select
import shutil
import signal
import socket
import struct

from .namespace import SYSTEM_ENV, Namespace
from .process import TIMEOUT, Process, finish

MEMLOCK_BYTES = 64 * 1024
INHERITED_VARIABLES = "ASAN_OPTIONS", "UBSAN_OPTIONS", "TSAN_OPTIONS", "LSAN_OPTIONS", "UHCA_LOG"


class Host(Namespace):
    """A network namespace and a runtime directory. Network.host() makes one.

    Commands run as a user with no capabilities, under `ulimit -l 64`, in `directory`. Their PATH
    holds `uhca` and the programs of tests/programs.
    """

    def __init__(self, stage, identities, options=(), wrapper=()):
        super().__init__(identities)
        self.options = list(options)  # of `uhca run`
        self.wrapper = list(wrapper)  # a command that execs `uhca run`
        # Where others reach this host. Joining it to a network replaces them.
        self.address, self.address6 = "127.0.0.1", "::1"
        self.directory = stage.private_directory("home-")
        self.runtime_directory = stage.private_directory("run-")
        self.env = {
            **SYSTEM_ENV,
            **{name: os.environ[name] for name in INHERITED_VARIABLES if name in os.environ},
            "PATH": f"{stage.bin}:{SYSTEM_ENV['PATH']}",
            "HOME": str(self.directory),
            "UHCA_RUNTIME_DIR": str(self.runtime_directory),
        }
        self.processes = []
        self._identities = identities
        self.grant()

    def grant(self, *capabilities):
        """From now on commands have these capabilities and no others."""
        self._as_user = [*self.enter, *self._identities.user_with(capabilities), "setpriv",
                         "--no-new-privs", "--pdeathsig=KILL", "--",
                         "prlimit", f"--memlock={MEMLOCK_BYTES}", "--"]

    def hide_tmp(self):
        """From now on each command has a /tmp of its own, for one that uses a fixed name there."""
        script = ('exec 3<"$0" && mount -t tmpfs tmpfs /tmp && mkdir "$0" && '
                  'mount --no-canonicalize --bind /proc/self/fd/3 "$0" && exec "$@" 3<&-')
        self._as_user[len(self.enter):len(self.enter)] = [
            "unshare", "--mount", "--", "sh", "-c", script, self.directory.parent]

    def start_plain(self, *command, env=None):
        """Starts a command as it is, without `uhca run`."""
        process = Process(command, self._as_user, {**self.env, **(env or {})}, self.directory)
        self.processes.append(process)
        return process

    def start(self, *command, options=(), env=None):
        """Starts a command under `uhca run`, with the host's options and then these."""
        return self.start_plain(*self.wrapper, "uhca", "run", *self.options, *options, "--",
                                *command, env=env)

    def run_plain(self, *command, env=None, timeout=TIMEOUT, expect=0):
        return self.start_plain(*command, env=env).wait(timeout, expect)

    def run(self, *command, options=(), env=None, timeout=TIMEOUT, expect=0):
        return self.start(*command, options=options, env=env).wait(timeout, expect)

    def start_server(self, *command, port, options=(), env=None):
        """start(), which returns once the command listens on a TCP port."""
        server = self.start(*command, options=options, env=env)
        server.wait_for(lambda: self.is_listening(port), f"listening on port {port}")
        return server

    def forget(self, process):
        """Frees its three descriptors, and leaves it out of the report of a failure."""
        self.processes.remove(process)
        process.close()

    def report(self, *command):
        """The JSON that a command prints. It may be polled, so its process is not kept."""
        process = self.run_plain(*command)
        found = json.loads(process.stdout)
        self.forget(process)
        return found

    def status(self):
        return self.report("uhca", "status", "--json")

    def status_of(self, process):
        return next(each for each in self.status()["processes"] if each["pid"] == process.pid)

    def total(self, counter):
        """Over every process."""
        return sum(process["counters"][counter] for process in self.status()["processes"])

    def paths(self):
        """Of every QP of every process."""
        return [qp["path"] for process in self.status()["processes"] for qp in process["qps"]]

    def agent_pid(self):
        """The process behind the socket in the runtime directory, or None."""
        for path in self.runtime_directory.iterdir():
            if path.is_socket() and (pid := listener_pid(path)):
                return pid
        return None

    def kill_agent(self):
        """Returns once its sockets have closed, which is after it has left the namespace."""
        pid = self.agent_pid()
        pidfd, death = os.pidfd_open(pid), select.poll()
        try:
            death.register(pidfd, select.POLLIN)
            self.signal(pid, signal.SIGKILL)
            assert death.poll(1000 * TIMEOUT), f"waited {TIMEOUT} s for the agent's death"
        finally:
            os.close(pidfd)

    def close(self):
        for process in self.processes:
            process.close()
        super().close()
        shutil.rmtree(self.directory)
        shutil.rmtree(self.runtime_directory, ignore_errors=True)


def listener_pid(path):
    for kind in socket.SOCK_SEQPACKET, socket.SOCK_STREAM:
        with socket.socket(socket.AF_UNIX, kind | socket.SOCK_NONBLOCK) as connection:
            if connection.connect_ex(str(path)) == 0:
                credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
                return struct.unpack("3i", credentials)[0]
    return None


def run_pair(server_host, client_host, *command, port=18515, client_command=None, options=(),
             env=None, timeout=TIMEOUT):
    """Runs a server and its client, checks that both succeed, and returns the two processes.

    Unless client_command is given, the client's command is the server's and then its address.
    """
    server = server_host.start_server(*command, port=port, options=options, env=env)
    client = client_host.start(*(client_command or [*command, server_host.address]),
                               options=options, env=env)
    return finish(server, client, timeout=timeout)


def assert_intact(sides):
    """Of the two sides of checking_pair."""
    for side in sides:
        assert side.stdout.endswith("intact\n"), side.describe()
