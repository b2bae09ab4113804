"""The ways in which a client's bytes can reach a server."""

from typing import NamedTuple

import pytest

from .host import Host
from .stage import IS_ROOT


class Pair(NamedTuple):
    server: Host
    client: Host


def one_host(network, *options, wrapper=()):
    host = network.host(*options, wrapper=wrapper)
    return Pair(host, host)


def two_hosts(network, *options, mtu=1500, loss=0.0):
    pair = Pair(*(network.host("--netdev", "eth0", *options) for _ in range(2)))
    if loss:
        network.switch(*pair, mtu=mtu, loss=loss)
    else:
        network.cable(*pair, mtu=mtu)
    return pair


class Link(NamedTuple):
    """A kind of adapter between hosts."""

    options: tuple   # of `uhca run`
    capabilities: tuple
    path: str        # as `uhca status` shows it for a host's first process
    gid_type: str    # as ibv_devinfo shows it

    def equip(self, host):
        if "bpf" in self.capabilities and not IS_ROOT:
            pytest.skip("only the real root can load an XDP program")
        host.options += self.options
        host.grant(*self.capabilities)
        return host

    def host(self, network, *options):
        return self.equip(network.host("--netdev", "eth0", *options))

    def two_hosts(self, network, *options, **cable):
        return Pair(*map(self.equip, two_hosts(network, *options, **cable)))


XDP_CAPABILITIES = "net_raw", "net_admin", "bpf", "ipc_lock"

LINKS = {
    "udp": Link((), (), "udp", "RoCE v2"),
    "roce-v1": Link(("--link", "roce-v1"), ("net_raw",), "raw", "RoCE v1"),
    "xdp": Link(("--xdp",), XDP_CAPABILITIES, "xdp", "RoCE v2"),
    "roce-v1-xdp": Link(("--link", "roce-v1", "--xdp"), XDP_CAPABILITIES, "xdp", "RoCE v1"),
    "iwarp": Link(("--link", "iwarp"), (), "tcp", ""),
}
FRAMING_LINKS = "roce-v1", "xdp", "roce-v1-xdp"  # on which uhca makes whole frames


def on_links(*quick, full=()):
    """Has a test run on these links, and in the full tier on those too."""
    return pytest.mark.parametrize(
        "link", [*quick, *(pytest.param(name, marks=pytest.mark.full) for name in full)],
        indirect=True)


SAME_HOST_WAYS = {
    "direct": one_host,
    "packets": lambda network: one_host(network, "--path", "packets"),
    "refused": lambda network: one_host(network, wrapper=["without_cma"]),
}

# A test that uses the `pair` fixture runs once for each of these.
WAYS = {
    **SAME_HOST_WAYS,
    "wire": lambda network: two_hosts(network, mtu=9000),
}
