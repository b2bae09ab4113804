"""Every speed figure of uhca's, with its peer, its target and the machine's limit.

Iteration counts aim at about half a second.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from . import links
from .conditions import Condition
from .contests import Across, Incast, Outcome, Rivalry
from .parsers import BenchError, Unit
from .probes import AtMtu, Connections, Iperf, Limit, Mpi, Perftest, Probe, Ucx
from .scale import AllToAll, IdleQps, Registration
from .simulator import Stated, htsim_figure, uhca_figure
from .stats import COMPLETES, Target, at_least, at_most
from .storage import IscsiReads


@dataclass(frozen=True)
class Row:
    name: str  # GROUP/WORK
    unit: Unit
    uhca: Probe
    peer: Probe
    target: Target | None = None
    limit: Probe | None = None


PAGE, MIB, GIB = 2**12, 2**20, 2**30
LATENCY, BANDWIDTH, RATE = Unit.MICROSECONDS, Unit.GIGABITS, Unit.MILLIONS
VERBS = "send", "write", "read"
SHARE_PAGES = ("--share-pages",)

CACHE_LINE = Limit("cache_line_one_way", "cache line")
MEMCPY = Limit("memcpy_1m", "`memcpy`")
SMALL_CMA = Limit("process_vm_writev_8", "`process_vm_writev`")
LARGE_CMA = Limit("process_vm_writev_1m", "`process_vm_writev`")
RING = Limit("ring_two_copies", "ring, two copies")
RING_MESSAGES = Limit("ring_messages_8", "bare ring")
UDP_LATENCY = Limit("udp_polling_one_way", "UDP")
UDP_BATCHES = Limit("udp_stream_4k_batched", "UDP batches")


def wire_bandwidth(verb: str) -> Probe:
    return Perftest(f"ib_{verb}_bw", MIB, 1500, wire=True)


def mpi_row(work: str, operation: str, size: int, iterations: int) -> Row:
    return Row(f"mpi/{work}", LATENCY, Mpi(operation, size, iterations),
               Mpi(operation, size, iterations, tcp=True))


GIGABIT_PORT = Condition(gigabits=1)
LONG_PATH = Condition(gigabits=1, queue_kib=2500, round_trip_ms=20)  # the queue holds a round trip
# For each loss, as many messages as go-back-N moves in about half a second.
SWEEP = {0: 500, 0.001: 300, 0.02: 30, 0.1: 5}


def with_loss(loss: float, verb: str = "write", iterations: int = 1200, *options: str) -> Probe:
    return Across(Condition(loss),
                  Perftest(f"ib_{verb}_bw", MIB, iterations, wire=True, options=options))


def tcp_with_loss(loss: float, congestion: str) -> Probe:
    return Across(Condition(loss), Iperf(wire=True, congestion=congestion))


def incast_row(figure: str, meaning: str, unit: Unit, least: float) -> Row:
    work = f"8 × `ib_write_bw`, {GIGABIT_PORT}: {meaning}"
    return Row(f"congested/incast_{figure}", unit, Outcome(Incast(GIGABIT_PORT, 8), figure, work),
               Outcome(Incast(GIGABIT_PORT, 8, tcp=True), figure, "8 CUBIC streams"),
               at_least(least, unit.value))


BESIDE_CUBIC = Outcome(Rivalry(GIGABIT_PORT), "uhca", f"`ib_write_bw` beside CUBIC, {GIGABIT_PORT}")
BESIDE_UHCA = Outcome(Rivalry(GIGABIT_PORT), "cubic", "the CUBIC flow beside it")

IMPERFECT_NETWORKS = [
    *(Row(f"lossy/{verb}_{loss:.0%}", BANDWIDTH, with_loss(loss, verb), with_loss(0, verb),
          at_least(share)) for verb in VERBS for loss, share in ((0.02, 0.8), (0.1, 0.5))),
    *(Row(f"lossy/{verb}_2%_{tcp}", BANDWIDTH, with_loss(0.02, verb), tcp_with_loss(0.02, tcp),
          at_least(1)) for verb in VERBS for tcp in ("bbr", "cubic")),
    Row("lossy/small_buffer", BANDWIDTH, with_loss(0, "write", 1200, "--receive-buffer", "208KiB"),
        with_loss(0), at_least(0.85)),

    incast_row("total", "in total", BANDWIDTH, 0.9),
    incast_row("fairness", "Jain's index", Unit.INDEX, 0.95),
    incast_row("sent_once", "packets that are no retransmission", Unit.PERCENT, 98),
    Row("congested/long_path", BANDWIDTH,
        Across(LONG_PATH, Perftest("ib_write_bw", MIB, 300, wire=True)),
        Across(LONG_PATH, Iperf(wire=True, seconds=2)), at_least(0.85, BANDWIDTH.value)),
    Row("congested/beside_cubic", BANDWIDTH, BESIDE_CUBIC, BESIDE_UHCA,
        at_least(0.15, BANDWIDTH.value)),
    Row("congested/cubic_beside", BANDWIDTH, BESIDE_UHCA, BESIDE_CUBIC,
        at_least(0.15, BANDWIDTH.value)),

    *(Row(f"sweep/selective_{100 * loss:g}%", BANDWIDTH, with_loss(loss),
          tcp_with_loss(loss, "bbr")) for loss in SWEEP),
    *(Row(f"sweep/go_back_n_{100 * loss:g}%", BANDWIDTH,
          with_loss(loss, "write", iterations, "--recovery", "go-back-n"),
          tcp_with_loss(loss, "cubic")) for loss, iterations in SWEEP.items()),
]

OTHER_LINKS = [
    Row("links/udp_lat", LATENCY, links.UDP.latency, links.TCP.latency),
    Row("links/udp_bw", BANDWIDTH, links.UDP.bandwidth, links.TCP.bandwidth),
    *(row for name, link in links.LINKS.items() for row in (
        Row(f"links/{name}_lat", LATENCY, link.latency, links.UDP.latency,
            at_most(1) if "xdp" in name else None),
        Row(f"links/{name}_bw", BANDWIDTH, link.bandwidth, links.UDP.bandwidth))),
    Row("iwarp/send_lat", LATENCY, links.LINKS["iwarp"].latency, links.TCP.latency, at_most(1.2)),
    Row("iwarp/write_lat", LATENCY,
        Perftest("ib_write_lat", 8, 10_000, wire=True, options=("--link", "iwarp"),
                 arguments=("-R",)), Perftest("ib_write_lat", 8, 10_000, wire=True)),
    Row("iwarp/write_bw", BANDWIDTH, links.LINKS["iwarp"].bandwidth, links.TCP.bandwidth,
        at_least(0.8)),
    *(Row(f"iwarp/{name}", BANDWIDTH,
          Perftest(program, MIB, 1000, wire=True, options=("--link", "iwarp", *options),
                   arguments=("-R",)), links.TCP.bandwidth) for name, program, options in (
        ("read_bw", "ib_read_bw", ()),
        ("no_crc", "ib_write_bw", ("--mpa-crc", "allow")),
        ("segment_sized", "ib_write_bw", ("--no-batch",)))),
]

IDLE_QPS, IDLE_QPS_ON_WIRE = IdleQps(10_000, 200_000), IdleQps(10_000, 15_000, wire=True)

SCALE = [
    *(row for place, idle in (("", IDLE_QPS), ("_wire", IDLE_QPS_ON_WIRE)) for row in (
        Row(f"scale/idle_lat{place}", LATENCY, *idle.among_and_alone("latency", "SEND, 8 B"),
            at_most(1.1)),
        Row(f"scale/idle_memory{place}", Unit.KIBIBYTES, idle.figure("memory", "memory of each"),
            Stated(16, "budget"), at_most(1)))),
    Row("scale/idle_register", LATENCY,
        *IDLE_QPS.among_and_alone("registration", "`ibv_reg_mr` and `ibv_dereg_mr`, 4 KiB")),
    Row("scale/busy", RATE, Perftest("ib_send_bw", 8, 4000, arguments=("-q", "1000")),
        Perftest("ib_send_bw", 8, 2_000_000), at_least(0.7)),
    Row("scale/register", LATENCY, Registration(GIB), Registration(PAGE),
        at_most(1000, LATENCY.value)),
    Row("scale/all_to_all", Unit.THOUSANDS, AllToAll(64, 5), AllToAll(2, 10_000), COMPLETES),
    Row("scale/all_to_all_wire", Unit.THOUSANDS, AllToAll(64, 3, wire=True),
        AllToAll(2, 2000, wire=True), COMPLETES),
]


def simulator_rows(htsim: Path | None) -> list[Row]:
    def beside_htsim(hosts: int, figure: str, unit: Unit, target: Target) -> Row:
        return Row(f"sim/{figure}_{hosts}", unit, uhca_figure(hosts, figure),
                   htsim_figure(htsim, hosts, figure), target)

    return [beside_htsim(128, "rate", Unit.THOUSANDS, at_least(5)),
            beside_htsim(1024, "rate", Unit.THOUSANDS, at_least(10)),
            beside_htsim(1024, "memory", Unit.MEBIBYTES, at_most(1)),
            *(Row(f"sim/{figure}_8192", unit, uhca_figure(8192, figure), Stated(most, "budget"),
                  at_most(1)) for figure, unit, most in (("seconds", Unit.SECONDS, 60),
                                                         ("memory", Unit.MEBIBYTES, 1024)))]


ROWS = [
    Row("host/send_lat", LATENCY, Perftest("ib_send_lat", 8, 200_000), Ucx("tag_lat", 8, 500_000),
        at_most(1.25), CACHE_LINE),
    *(Row(f"host/{verb}_lat", LATENCY, Perftest(f"ib_{verb}_lat", 8, 100_000), SMALL_CMA,
          at_most(1.6), SMALL_CMA) for verb in ("write", "read")),
    *(Row(f"host/{verb}_bw", BANDWIDTH, Perftest(f"ib_{verb}_bw", MIB, 3000),
          Ucx("tag_bw", MIB, 3000), at_least(1.5), RING if verb == "send" else LARGE_CMA)
      for verb in VERBS),
    Row("host/send_rate", RATE, Perftest("ib_send_bw", 8, 2_000_000), Ucx("tag_bw", 8, 4_000_000),
        at_least(0.8), RING_MESSAGES),

    Row("shared/write_lat", LATENCY, Perftest("ib_write_lat", 8, 200_000, options=SHARE_PAGES),
        Ucx("ucp_put_lat", 8, 500_000), at_most(1.5), CACHE_LINE),
    Row("shared/read_lat", LATENCY, Perftest("ib_read_lat", 8, 200_000, options=SHARE_PAGES),
        Perftest("ib_read_lat", 8, 100_000)),
    *(Row(f"shared/{verb}_bw", BANDWIDTH,
          Perftest(f"ib_{verb}_bw", MIB, 15_000, options=SHARE_PAGES),
          MEMCPY, at_least(0.9) if verb == "write" else None) for verb in VERBS),
    Row("shared/register", LATENCY, Registration(GIB, SHARE_PAGES), Registration(GIB)),

    *(Row(f"refused/{verb}_bw", BANDWIDTH, Perftest(f"ib_{verb}_bw", MIB, 3000, refuse_cma=True),
          Iperf(), at_least(1.5), RING) for verb in VERBS),

    *(Row(f"wire/{verb}_bw", BANDWIDTH, wire_bandwidth(verb), Iperf(wire=True),
          at_least(1 if verb == "write" else 0.8), UDP_BATCHES) for verb in VERBS),
    Row("wire/write_bw_1500", BANDWIDTH, AtMtu(1500, Perftest("ib_write_bw", MIB, 1000, wire=True)),
        AtMtu(1500, Iperf(wire=True)), at_least(1), UDP_BATCHES),
    *(Row(f"wire/{verb}_bw_cubic", BANDWIDTH, wire_bandwidth(verb),
          Iperf(wire=True, congestion="cubic"), None, UDP_BATCHES) for verb in VERBS),
    Row("wire/send_lat", LATENCY, Perftest("ib_send_lat", 8, 30_000, wire=True),
        Ucx("tag_lat", 8, 30_000, wire=True), at_most(1), UDP_LATENCY),
    *(Row(f"wire/{name}", BANDWIDTH,
          Perftest("ib_write_bw", MIB, iterations, wire=True, options=options, arguments=arguments),
          Iperf(wire=True), None, UDP_BATCHES) for name, iterations, options, arguments in (
        ("small_buffer", 1000, ("--receive-buffer", "208KiB"), ()),
        ("mtu_1024", 500, (), ("-m", "1024")),
        ("mtu_1024_unbatched", 100, ("--no-batch",), ("-m", "1024")))),

    *IMPERFECT_NETWORKS,
    *OTHER_LINKS,
    *SCALE,

    *(Row(f"connect/{work}", Unit.THOUSANDS, Connections(at_once), Connections(at_once, tcp=True),
          at_least(2, Unit.THOUSANDS.value)) for work, at_once in (("serial", 1), ("burst", 1000))),

    *(Row(f"storage/iser_{place}_{work}", unit, IscsiReads(size, wire),
          IscsiReads(size, wire, tcp=True)) for place, wire in (("host", False), ("wire", True))
      for work, unit, size in (("bw", BANDWIDTH, 256 * 1024), ("rate", Unit.THOUSANDS, 4096))),

    mpi_row("latency", "pingpong", 8, 20_000),
    mpi_row("allreduce_8", "allreduce", 8, 20_000),
    mpi_row("allreduce_1m", "allreduce", MIB, 300),

    *simulator_rows(None),
]


def select(names: Sequence[str], htsim: Path | None = None) -> list[Row]:
    """The rows that any of the names picks: by group, by work, or by both. No names pick all."""
    def picks(name: str, row: Row) -> bool:
        return name in (row.name, *row.name.split("/"))

    for name in names:
        if not any(picks(name, row) for row in ROWS):
            raise BenchError(f"no group or row is named {name!r}; --list shows them")
    rows = {row.name: row for row in (*ROWS, *simulator_rows(htsim))}.values()
    return [row for row in rows if not names or any(picks(name, row) for name in names)]
