"""The hosts of one test, and the cables between them."""

import json

from .host import Host
from .namespace import Identities, Namespace
from .process import wait_until

NETDEV = "eth0"
ROCE_PORT = 4791


class Network:
    """Owns every namespace and process of a test. The `network` fixture makes one."""

    def __init__(self, stage):
        self._stage = stage
        self._identities = Identities(stage.uid, stage.gid)
        self._switches = []
        self._subnets = 0
        self.hosts = []

    def host(self, *options, wrapper=()):
        """A new host with only a loopback interface. The options are those of `uhca run`."""
        self.hosts.append(Host(self._stage, self._identities, options, wrapper))
        return self.hosts[-1]

    def cable(self, first, second, mtu=1500, netdev=NETDEV, batches=True):
        """Joins two hosts by a veth pair.

        A batch of UDP segments crosses a veth as one packet, unless `batches` is false.
        """
        add_veth(first, netdev, second, netdev, mtu)
        self._configure([first, second], netdev, batches)

    def switch(self, *hosts, mtu=1500, loss=0.0, netdev=NETDEV, batches=True):
        """Joins hosts through a bridge, which drops a share `loss` of single RoCEv2 packets.

        Returns the bridge's namespace, whose ports are port0, port1 and so on.
        """
        middle = Namespace(self._identities)
        self._switches.append(middle)
        middle.ip("link add bridge0 up type bridge mcast_snooping 0")
        ports = [f"port{index}" for index in range(len(hosts))]
        for host, port in zip(hosts, ports):
            add_veth(host, netdev, middle, port, mtu)
            middle.ip(f"link set {port} master bridge0 up")
        if loss:
            drop_at_random(middle, ports, loss)
        self._configure(hosts, netdev, batches and not loss)
        for port in ports:
            wait_for_carrier(middle, port)
        return middle

    def _configure(self, hosts, netdev, batches):
        """Gives host N of subnet S the addresses 10.77.S.N and fd77:S::N, counting from 1."""
        self._subnets += 1
        for number, host in enumerate(hosts, 1):
            address, address6 = f"10.77.{self._subnets}.{number}", f"fd77:{self._subnets}::{number}"
            if not batches:
                host.admin("ethtool", "-K", netdev, "tso", "off", "tx-udp-segmentation", "off",
                           "gro", "on")
            # No address is ever tentative, so none appears while a test runs.
            host.ip(f"link set {netdev} addrgenmode none",
                    f"address add {address}/24 dev {netdev}",
                    f"address add {address6}/64 dev {netdev} nodad",
                    f"address add fe80::{self._subnets}:{number}/64 dev {netdev} nodad",
                    f"link set {netdev} up")
            if host.address == "127.0.0.1":
                host.address, host.address6 = address, address6
        for host in hosts:
            wait_for_carrier(host, netdev)

    def describe(self):
        return "\n".join(f"host {index}: {process.describe()}"
                         for index, host in enumerate(self.hosts)
                         for process in host.processes[-20:])

    def close(self):
        for namespace in self.hosts + self._switches:
            namespace.close()
        self._identities.close()


def add_veth(first, first_name, second, second_name, mtu):
    # The kernel reports a carrier up to a second late if both ends have the same index.
    index = 100 + 2 * len(json.loads(first.admin("ip", "-json", "link")))
    first.ip(f"link add {first_name} index {index} mtu {mtu} type veth "
             f"peer name {second_name} mtu {mtu} netns {second.pid}")


def wait_for_carrier(namespace, netdev):
    wait_until(lambda: namespace.interface(netdev)["operstate"] == "UP", f"a carrier on {netdev}")


def make_interface_again(here, there):
    """Replaces the cable between two hosts by one with other indices and the same IPv4 ends."""
    here.ip(f"link delete {NETDEV}")
    here.ip(f"link add {NETDEV} index 300 up type veth peer name {NETDEV} netns {there.pid}")
    there.ip(f"link set {NETDEV} up")
    for host in here, there:
        host.ip(f"address add {host.address}/24 dev {NETDEV}")


def drop_at_random(namespace, ports, loss):
    chains = (f"""chain {port} {{
                      type filter hook ingress device {port} priority 0
                      udp dport {ROCE_PORT} numgen random mod 100000 < {round(loss * 100000)} \
                          counter drop
                  }}""" for port in ports)
    namespace.admin("nft", "-f", "-", input="table netdev loss {\n%s\n}\n" % "\n".join(chains))


def dropped_packets(switch):
    """How many packets a lossy switch has dropped."""
    items = json.loads(switch.admin("nft", "--json", "list", "ruleset"))["nftables"]
    return sum(step["counter"]["packets"] for item in items if "rule" in item
               for step in item["rule"]["expr"] if "counter" in step)
