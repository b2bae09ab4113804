"""Network namespaces, for root and for an ordinary user alike."""

import json
import os
import signal
import subprocess
from pathlib import Path

from .process import TIMEOUT, Process
from .stage import IS_ROOT, SYSTEM_PATH

SYSTEM_ENV = {"PATH": SYSTEM_PATH, "LC_ALL": "C"}


def hold(prefix):
    """A process that keeps a namespace alive. It ends with its input, so also if pytest dies."""
    holder = Process(["sh", "-c", "echo ready && exec cat"], prefix, SYSTEM_ENV, "/")
    holder.wait_for_output("ready")
    return holder


def enter_user_namespace(holder):
    return ["nsenter", f"--target={holder.pid}", "--user", "--preserve-credentials", "--"]


class Identities:
    """Command prefixes for the administrator of a test's networks and for their plain user.

    An ordinary user is root in one user namespace, and itself again in a second inside that. All
    programs share the second, because process_vm_writev does not cross between siblings.
    """

    def __init__(self, uid, gid):
        self._holders = []
        self._ids = f"--reuid={uid}", f"--regid={gid}", "--clear-groups"
        if IS_ROOT:
            self.admin = []
            self.user = self.user_with(())
        else:
            self.admin = self._unshare([], "--map-root-user")
            self.user = self._unshare(self.admin, f"--map-user={uid}", f"--map-group={gid}")

    def user_with(self, capabilities):
        """The plain user with these, by setpriv's names. Without root that is the administrator."""
        if not IS_ROOT:
            return [] if capabilities else self.user
        granted = ",".join(["-all", *(f"+{name}" for name in capabilities)])
        return ["setpriv", *self._ids, f"--inh-caps={granted}", f"--ambient-caps={granted}",
                f"--bounding-set={granted}", "--"]

    def _unshare(self, prefix, *mapping):
        self._holders.append(hold([*prefix, "unshare", "--user", *mapping, "--"]))
        return enter_user_namespace(self._holders[-1])

    def close(self):
        for holder in self._holders:
            holder.close()


class Namespace:
    """A new network namespace with its loopback interface up. Its host name can be set too."""

    def __init__(self, identities):
        self._holder = hold([*identities.admin, "unshare", "--net", "--uts", "--"])
        self.pid = self._holder.pid
        self._identity = os.readlink(f"/proc/{self.pid}/ns/net")
        assert self._identity != os.readlink("/proc/self/ns/net")
        self.enter = [*identities.admin, "nsenter", f"--target={self.pid}", "--net", "--uts", "--"]
        self.admin("ip", "link", "set", "lo", "up")

    def admin(self, *command, input=""):
        """Runs a command with the right to configure this namespace, and returns its output."""
        result = subprocess.run([*self.enter, *map(str, command)], input=input, env=SYSTEM_ENV,
                                capture_output=True, text=True, timeout=TIMEOUT, cwd="/")
        assert result.returncode == 0, f"{command} {input}: {result.stderr}"
        return result.stdout

    def ip(self, *lines):
        self.admin("ip", "-batch", "-", input="\n".join(lines) + "\n")

    def interface(self, name):
        """As `ip link` describes it, with its statistics."""
        return json.loads(self.admin("ip", "-json", "-stats", "link", "show", name))[0]

    def sockets(self, *protocols):
        """The rows of /proc/net/PROTOCOL, each split into its columns."""
        tables = [Path(f"/proc/{self.pid}/net/{protocol}") for protocol in protocols]
        return [row.split() for table in tables if table.exists()
                for row in table.read_text().splitlines()[1:]]

    def is_listening(self, port):
        return any(row[1].endswith(f":{port:04X}") and row[3] == "0A"
                   for row in self.sockets("tcp", "tcp6"))

    def _contains(self, pid):
        try:
            return os.readlink(f"/proc/{pid}/ns/net") == self._identity
        except OSError:
            return False

    def pids(self):
        """The live processes in here. Each descends from one that the test started."""
        everyone = (int(name) for name in os.listdir("/proc") if name.isdigit())
        return [pid for pid in everyone if pid != self.pid and self._contains(pid)]

    def signal(self, pid, number):
        """Signals a process if it is still one of this namespace's."""
        try:
            pidfd = os.pidfd_open(pid)
        except ProcessLookupError:
            return
        try:
            if self._contains(pid):
                signal.pidfd_send_signal(pidfd, number)
        except ProcessLookupError:
            pass
        finally:
            os.close(pidfd)

    def close(self):
        while pids := self.pids():
            for pid in pids:
                self.signal(pid, signal.SIGKILL)
        self._holder.close()
