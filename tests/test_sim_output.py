"""What `uhca sim` and `uhca report` print and write."""

import json
import os
import pty
import re
import resource
import signal
import subprocess

import pytest

from harness import wait_until
from harness.roce import tshark
from harness.sim import UHCA, compare, read_csv, simulate, uhca
from harness.stage import CHECKOUT

INCAST = "--topology", "star:hosts=5", "--flows", "incast:senders=4,size=400KB"
ENDLESS = "--topology", "star:hosts=2", "--flows", "permutation:size=900GB"
HOSTILE = ['=HYPERLINK("x","y")', "+1", "-1", " @a", "it's $(touch pwned) `x`", "a,b;\"c\"",
           "\x1b[2J", "</script><b>é"]


@pytest.fixture(autouse=True)
def in_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_hostile_scenario(path):
    flows = [{"name": name, "source": 0, "destination": 1, "size": "10KB"} for name in HOSTILE]
    path.write_text(json.dumps({
        "version": 1, "name": HOSTILE[-1], "topology": "star:hosts=2", "flows": flows,
        "compare": {name: {"seed": seed} for seed, name in enumerate(HOSTILE)}}))


def test_the_json_agrees_with_the_csv():
    run = simulate(*INCAST, "--set", "loss=1%", "--csv", "flows.csv")
    rows = read_csv("flows.csv")
    times = sorted(float(row["fct_us"]) for row in rows)
    assert (run["version"], run["flows"], run["flows_completed"], len(rows)) == (1, 4, 4, 4)
    assert run["finish_us"] == max(float(row["finish_us"]) for row in rows)
    assert run["retransmissions"] == sum(int(row["retransmissions"]) for row in rows) > 0
    assert run["drops"] == run["drops_by_cause"]["link_loss"] == sum(run["series"]["drops"]) > 0
    assert [run["fct_us"][key] for key in ("min", "p50", "p99", "mean")] == pytest.approx(
        [times[0], times[1], times[3], sum(times) / 4], rel=1e-5)
    assert sum(run["latency_us"].values()) == pytest.approx(run["fct_us"]["mean"], rel=1e-4)
    assert run["goodput_gbps"] == pytest.approx(8 * 1600e3 / run["duration_us"] / 1000, rel=1e-5)
    for row in rows:
        parts = (float(row[f"{part}_us"]) for part in run["latency_us"])
        assert sum(parts) == pytest.approx(float(row["fct_us"]))


def test_the_hottest_link_of_an_incast_is_the_receivers():
    run = simulate(*INCAST, "--set", "cc=none", "--csv", "flows.csv")
    hottest, cells = run["hot_ports"][0], run["map"]["cells"]
    assert hottest["peer"] == read_csv("flows.csv")[0]["destination"]
    assert hottest["utilisation"] > 0.9
    assert hottest["peak_queue_bytes"] == max(run["series"]["deepest_queue_bytes"])
    assert {cells[end]["name"] for end in run["map"]["edges"][0][:2]} == {hottest["node"],
                                                                          hottest["peer"]}


def test_output_does_not_depend_on_the_number_of_jobs(tmp_path):
    def outputs(jobs, seed):
        printed = uhca("sim", *INCAST, "--set", "loss=1%", "--sweep", "link=roce,ib,tcp", "--sweep",
                       "flows.size=2MB,10KB", "--seed", seed, "--jobs", jobs, "--output", "a.json",
                       "--csv", "a.csv", "--report", "a.html", "--pcap", "a.pcapng").stdout
        return printed, {path.name: path.read_bytes() for path in tmp_path.iterdir()}

    first = outputs(1, 7)
    assert len(first[1]) == 3 + 6
    assert outputs(4, 7) == first != outputs(4, 8)


def test_a_sweep_has_every_combination():
    runs = compare(*INCAST, "--sweep", "link=ib,roce", "--sweep", "rate=100G",
                   "--sweep", "rate=50G")
    assert list(runs) == ["link=ib, rate=100G", "link=ib, rate=50G", "link=roce, rate=100G",
                          "link=roce, rate=50G"]
    assert runs["link=ib, rate=50G"] == simulate(*INCAST, "--set", "link=ib", "--set", "rate=50G",
                                                 "--name", "link=ib, rate=50G")
    runs = compare("--flows", "permutation:size=1KB",
                   "--sweep", "topology=star:hosts=3;leaf-spine:leaves=2,hosts=4")
    assert [run["topology"]["switches"] for run in runs.values()] == [1, 4]


def test_a_key_that_is_set_is_not_swept_however_it_is_spelt(tmp_path):
    (tmp_path / "s.yaml").write_text("sweep: {pfc.alpha: [0.1, 0.2]}\n")
    run = simulate(tmp_path / "s.yaml", *INCAST, "--set", "PFC_alpha=0.5")
    assert (run["name"], run["settings"]["pfc.alpha"]) == ("", "0.5")


def test_printed_commands_give_the_same_runs(tmp_path):
    scenario = tmp_path / "my 'own' $file.yaml"
    write_hostile_scenario(scenario)
    scenario.write_text(json.dumps(json.loads(scenario.read_text()) | {
        "sweep": {"mtu": [1024, 4096], "delay": ["1us", "2us"]}}))
    words = scenario.name, "--set", "delay=3us", "--sweep", "cc=none,dcqcn"
    commands = uhca("sim", *words, "--print-commands").stdout
    assert len(commands.splitlines()) == 4 * len(HOSTILE) and len(os.listdir()) == 1
    subprocess.run(["sh", "-e"], input=commands, text=True, check=True)
    files = sorted(tmp_path.glob("run-*.json"))
    assert len(os.listdir()) == 1 + len(files)
    uhca("sim", *words, "--report", "direct.html")
    assert uhca("report", *files, "--json", "--report", "merged.html").stdout == uhca(
        "sim", *words, "--json").stdout
    assert (tmp_path / "merged.html").read_bytes() == (tmp_path / "direct.html").read_bytes()


def test_names_stay_text(tmp_path):
    write_hostile_scenario(tmp_path / "a.yaml")
    printed = uhca("sim", "a.yaml", "--csv", "a.csv", "--report", "a.html", "--output", "a.json")
    safe = ["'" + name for name in HOSTILE[:4]] + HOSTILE[4:]
    assert [(row["run"], row["name"]) for row in read_csv("a.csv")] == [
        (run, name) for run in safe for name in safe]
    assert [run["name"] for run in json.loads((tmp_path / "a.json").read_text())["runs"]] == HOSTILE
    assert "\x1b" not in printed.stdout and r"\x1b[2J" in printed.stdout
    assert "<b>" not in (tmp_path / "a.html").read_text()


def test_the_summary_says_what_happened():
    one = uhca("sim", *INCAST).stdout
    assert re.search(r"Completed +4 of 4 flows in \d+ us", one) and "1.60 MB in all" in one
    several = uhca("sim", *INCAST, "--sweep", "loss=0,1", status=1).stdout
    assert re.search(r"loss=0 +all .*\n +loss=1 +0/4 ", several)
    assert "loss=1: 4 flows did not complete\n  4 flows, retries_exceeded" in several
    assert max(map(len, (one + several).splitlines())) <= 100
    assert "retries_exceeded" in uhca("sim", *INCAST, "--set", "loss=1", "--json", status=1).stderr


def simulate_with_summary(tmp_path, flows):
    (tmp_path / "a.yaml").write_text(
        json.dumps({"version": 1, "topology": "star:hosts=2", "flows": flows}))
    summary = uhca("sim", "a.yaml", "--output", "a.json").stdout
    return json.loads((tmp_path / "a.json").read_text()), summary


@pytest.mark.parametrize("count, listed, notes", [
    (32, 32, []), (33, 0, ["left out: flows by name, as there are more than 32 names"])])
def test_too_many_names_are_said_to_be_left_out(tmp_path, count, listed, notes):
    run, summary = simulate_with_summary(tmp_path, [
        {"name": f"f{i}", "source": 0, "destination": 1, "size": 100} for i in range(count)])
    assert (len(run["groups"]), run["notes"]) == (listed, notes)
    assert re.findall("left out.*", summary) == notes


@pytest.mark.parametrize("count, notes", [
    (64, []),
    (66, ["left out: 2 collectives, beyond the first 64 that differ in kind, size or ranks"])])
def test_too_many_collectives_are_said_to_be_left_out(tmp_path, count, notes):
    run, summary = simulate_with_summary(
        tmp_path, [f"allreduce:size={100 + 2 * i}" for i in range(count)])
    assert (len(run["collectives"]), run["notes"]) == (64, notes)
    assert re.findall("left out.*", summary) == notes


def test_a_long_deadlock_says_how_many_queues_are_not_listed():
    summary = uhca("sim", "--topology", "ring:switches=70", "--set", "cc=none",
                   "--flows", "permutation:shift=2,size=1MB", "--set", "pfc.xoff=50KB",
                   status=1).stdout
    assert re.search(r"these 70 queues .*\n(.* lane 3\n){64} +and 6 more\n", summary)


def test_a_terminal_gets_a_progress_bar_and_a_killed_run_leaves_nothing(tmp_path):
    (tmp_path / "a.json").write_text("earlier")
    terminal, its_end = pty.openpty()
    os.set_blocking(terminal, False)
    shown = bytearray()

    def has_bar():
        try:
            shown.extend(os.read(terminal, 4096))
        except BlockingIOError:
            pass
        return re.search(rb"\r.* +0%  0 of 2 flows at", shown)

    process = subprocess.Popen([UHCA, "sim", *ENDLESS, "--output", "a.json", "--csv", "a.csv",
                                "--report", "a.html"], stderr=its_end, env={"TERM": "xterm"})
    try:
        wait_until(has_bar, "the progress bar")
    finally:
        process.kill()
        process.wait()
        os.close(terminal)
        os.close(its_end)
    assert os.listdir() == ["a.json"] and (tmp_path / "a.json").read_text() == "earlier"


def test_a_file_that_does_not_fit_is_left_as_it_was(tmp_path):
    def limit_files():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    (tmp_path / "a.html").write_text("earlier")
    process = uhca("sim", *INCAST, "--report", "a.html", "--csv", "a.csv", status=1,
                   preexec_fn=limit_files)
    assert "cannot write a.html" in process.stderr and "4 of 4" in process.stdout
    assert (tmp_path / "a.html").read_text() == "earlier"
    assert sorted(os.listdir()) == ["a.csv", "a.html"]


@pytest.mark.parametrize("words, message", [
    ("sim a.yaml --report ./a.yaml", "it is an input"),
    ("sim a.yaml --pcap link", "it is an input"),
    ("sim a.yaml --csv x --output ./x", "it is another output"),
    ("sim a.yaml --csv x --pcap x", "it is another output"),
    ("sim a.yaml --csv none/x", "cannot write none/x: No such file"),
    ("sim a.yaml --csv .", "Is a directory"),
    ("sim a.yaml --csv - --json", "only one thing can go to standard output"),
    ("sim a.yaml --pcap - --sweep seed=1,2", "cannot be '-'"),
    ("sim a.yaml --csv", "--csv needs a value"),
    ("sim a.yaml --set cc", "--set needs a value: KEY=VALUE"),
    ("sim a.yaml cc=none", "Put --set before it"),
    ("sim a.yaml --reprot x", "did you mean '--report'"),
    ("sim a.yaml --sweep rate=100G,fast", "rate=fast: "),
    ("sim a.yaml --sweep buffer=32MB,16KiB --jobs 1", "buffer=16KiB: the buffer of"),
    ("sim a.yaml --set buffer=16KiB --print-commands", "of PFC headroom"),
    ("sim a.yaml --sweep rate=100G,", "an empty value"),
    ("sim a.yaml --sweep seed=1,2 --seed 3", "given a value too"),
    ("sim a.yaml" + "".join(f" --sweep {key}=" + ",".join("123456789") for key in "abcd"),
     "at most 4096 runs"),
    ("sim a.yaml --only x", "'compare' has no entries"),
    ("sim a.yaml --pcap x --pcap-link 99", "99"),
    ("sim", "needs a scenario"),
    ("report", "needs the JSON"),
    ("report a.yaml --report link", "it is an input"),
    ("report a.yaml", "a.yaml:1: not JSON"),
])
def test_a_mistake_is_refused_before_anything_runs(tmp_path, words, message):
    scenario = f"version: 1\ntopology: {ENDLESS[1]}\nflows: {ENDLESS[3]}\n"
    (tmp_path / "a.yaml").write_text(scenario)
    (tmp_path / "link").symlink_to("a.yaml")
    process = uhca(*words.split(), status=2)
    assert message in process.stderr and not process.stdout
    assert sorted(os.listdir()) == ["a.yaml", "link"]
    assert (tmp_path / "a.yaml").read_text() == scenario


@pytest.mark.parametrize("change, message", [
    (lambda run: run.update(version=2), "has version 2"),
    (lambda run: run.pop("flows"), "is not what 'uhca sim --json' writes"),
    (lambda run: run.pop("drops"), "drops is missing"),
    (lambda run: run["fct_us"].update(p99="1"), "fct_us.p99 should be a number"),
    (lambda run: run["series"]["drops"].insert(1, -1), "series.drops[1] should be a number"),
    (lambda run: run["settings"].update(link=1), "settings.link should be a string"),
    (lambda run: run["map"]["edges"][0].pop(), "map.edges[0] has the wrong number"),
    (lambda run: run["map"]["cells"].pop(), "names a cell that there is not"),
    (lambda run: run.update(deadlock={}), "deadlock.found_us is missing"),
    (lambda run: run.update(runs=[]), "holds no runs"),
])
def test_damaged_results_are_refused(tmp_path, change, message):
    run = simulate(*INCAST)
    change(run)
    (tmp_path / "a.json").write_text(json.dumps(run))
    assert message in uhca("report", "a.json", "--report", "a.html", status=2).stderr
    assert os.listdir() == ["a.json"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_results_saved_on_windows_read_the_same(tmp_path, encoding):
    printed = uhca("sim", *INCAST, "--name", "né", "--json").stdout
    (tmp_path / "a.json").write_bytes(printed.replace("\n", "\r\n").encode(encoding))
    assert uhca("report", "a.json", "--json").stdout == printed


def test_results_pass_through_pipes(tmp_path):
    summary = uhca("sim", *INCAST, "--csv", "a.csv").stdout
    assert uhca("sim", *INCAST, "--csv", "-").stdout == (tmp_path / "a.csv").read_text()
    printed = uhca("sim", *INCAST, "--output", "-").stdout
    as_reals = json.dumps(json.loads(printed, parse_int=float))
    assert uhca("report", "/dev/stdin", input=as_reals).stdout == summary
    assert "is empty" in uhca("report", "/dev/stdin", input="", status=2).stderr


def test_the_manual_has_every_option_key_and_column():
    manual = (CHECKOUT / "docs/simulator.md").read_text()
    words = [*re.findall(r"^  (--[\w-]+)", uhca("sim", "--help").stdout, re.M),
             *simulate(*INCAST, "--csv", "a.csv"), *read_csv("a.csv")[0]]
    assert "--sweep" in words and [word for word in words if f"`{word}" not in manual] == []


def decode(path, *fields):
    checks = "-o", "ip.check_checksum:TRUE", "-o", "tcp.check_checksum:TRUE"
    fields = *fields, "_ws.malformed", "ip.checksum.status", "tcp.checksum.status"
    rows = [line.split("\t") for line in tshark(path, *checks, "-Tfields",
                                                *(f"-e{field}" for field in fields))]
    assert rows and {cell for row in rows for cell in row[-3:]} <= {"", "1"}
    return [row[:-3] for row in rows]


@pytest.mark.parametrize("link, protocols, length", [
    ("roce", "eth:ethertype:ip:udp:infiniband", 4154),
    pytest.param("roce-v1", "eth:ethertype:infiniband", 4166, marks=pytest.mark.full),
    ("ib", "erf:infiniband", 4122),
    ("iwarp", "eth:ethertype:ip:tcp:iwarp_mpa:iwarp_ddp_rdmap", None),
    pytest.param("tcp", "eth:ethertype:ip:tcp", None, marks=pytest.mark.full),
])
def test_wireshark_decodes_a_capture(link, protocols, length):
    run = simulate(*INCAST, "--set", f"link={link}", "--pcap", "a.pcapng")
    rows = decode("a.pcapng", "frame.protocols", "frame.len", "frame.time_epoch")
    data = [row for row in rows if int(row[1]) > 100]
    assert len(data) == run["data_packets"]
    assert all(row[0].startswith(protocols) for row in data)
    assert length in (None, int(data[len(data) // 2][1]))
    assert 0 < run["finish_us"] - 1e6 * float(data[-1][2]) < 50


@pytest.mark.full
def test_a_capture_has_iwarps_messages_and_tcps_options():
    simulate("--topology", "back-to-back", "--pcap", "a.pcapng", "--flows",
             "[{source: 0, destination: 1, size: 300001, count: 3, connection: one}]",
             *(f"--set={pair}" for pair in ("link=iwarp", "operation=send", "ipv6=on", "vlan=on",
                                            "loss=5%", "mtu=1500")))
    rows = decode("a.pcapng", "vlan.priority", "ipv6.nxt", "iwarp_rdma.opcode", "iwarp_ddp.msn",
                  "tcp.options.sack.count")
    priorities, protocols, opcodes, messages, sacks = map(set, zip(*rows))
    assert (priorities, protocols, opcodes) == ({"3"}, {"6"}, {"", "0x03"})
    assert messages == {"", "1", "2", "3"} and "1" in sacks


def test_a_capture_has_the_marks():
    run = simulate(*INCAST, "--set", "ecn.min=5KB", "--set", "ecn.max=20KB", "--pcap", "a.pcapng")
    assert decode("a.pcapng", "ip.dsfield.ecn").count(["3"]) == run["marks"] > 0


def test_a_capture_has_the_pauses():
    run = simulate(*INCAST, "--set", "cc=none", "--set", "pfc.xoff=30KB", "--pcap", "a.pcapng",
                   "--pcap-link", "h1:s0")
    times = [time for time, in decode("a.pcapng", "macc.cbfc.pause_time.c3")]
    assert times.count("65535") == times.count("0") > 1
    assert times.count("0") == pytest.approx(run["pause_frames"] / 4, abs=1)
