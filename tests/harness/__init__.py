"""Runs real programs on uhca, unprivileged, in network namespaces of the test's own."""

from .host import Host, run_pair
from .network import Network, dropped_packets
from .process import Process, finish, wait_until
from .ways import SAME_HOST_WAYS, WAYS, Pair

__all__ = ["Host", "Network", "Pair", "Process", "SAME_HOST_WAYS", "WAYS", "dropped_packets",
           "finish", "run_pair", "wait_until"]
