"""A running `uhca fabric`, and its hosts."""

import copy

from .process import wait_until


class Fabric:
    """It runs on `machine`, a Host, and so do the programs of all its hosts."""

    def __init__(self, machine, topology, *arguments, name="lab", **settings):
        self.machine, self.name = machine, name
        sets = [word for key, value in settings.items() for word in ("--set", f"{key}={value}")]
        self.process = machine.start_plain("uhca", "fabric", "--name", name, "--topology", topology,
                                           *sets, *arguments)
        self.process.wait_for(lambda: "is running" in self.process.stderr, "its start")

    def host(self, name):
        """A Host whose programs plug in there. Its `address` is still the machine's, for TCP."""
        host = copy.copy(self.machine)
        host.options = [*host.options, "--fabric", self.name, "--host", name]
        return host

    def control(self, *words, expect=0):
        return self.machine.run_plain("uhca", "fabricctl", self.name, *words, expect=expect)

    def status(self):
        return self.machine.report("uhca", "fabricctl", self.name, "status", "--json")

    def status_when(self, condition, what):
        return wait_until(lambda: condition(status := self.status()) and status, what)

    def status_at(self, microseconds):
        """Waits for the fabric's clock."""
        return self.status_when(lambda status: status["time_us"] >= microseconds, "fabric time")

    def stop(self):
        self.control("stop")
        return self.process.wait()


def address_of(index):
    """On a fabric of either kind."""
    return f"10.0.{(index + 1) // 256}.{(index + 1) % 256}"


def port_of(status, node, peer):
    """The counters of the first port that leads from one to the other, or nothing."""
    return next((port for port in status["ports"] if (port["node"], port["peer"]) == (node, peer)),
                {})
