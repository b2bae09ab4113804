"""`uhca status`."""

import json
import os
import re

import pytest

from harness import wait_until
from harness.puppet import Opcode, Puppet, QpType, Status, connected
from harness.stage import CHECKOUT


def processes(host):
    return {process["pid"]: process for process in host.status()["processes"]}


def keys_in(value):
    if isinstance(value, dict):
        return set(value).union(*map(keys_in, value.values()))
    return set().union(*map(keys_in, value)) if isinstance(value, list) else set()


def test_with_nothing_running_it_starts_and_makes_nothing(host):
    status = host.status()
    assert (status["version"], status["agent_pid"], status["processes"]) == (1, None, [])
    device, = status["devices"]
    assert (device["name"], device["link"], device["state"]) == ("uhca0", "roce", "active")
    assert {"index": 1, "gid": "::ffff:127.0.0.1"} in device["gids"]
    assert "no process has a device open" in host.run_plain("uhca", "status").stdout
    assert not host.pids() and not list(host.runtime_directory.iterdir())


def test_options_choose_the_devices_and_the_directory(host):
    Puppet(host)
    status = json.loads(host.run_plain("uhca", "status", "--link", "ib", "--json",
                                       "--runtime-dir", "other").stdout)
    assert (status["devices"][0]["link"], status["devices"][0]["lid"]) == ("ib", 1)
    assert (status["runtime_dir"], status["processes"]) == (f"{host.directory}/other", [])


def test_mistakes_are_reported(host):
    assert "did you mean '--json'?" in host.run_plain("uhca", "status", "--jsno", expect=2).stderr
    assert "only options" in host.run_plain("uhca", "status", "json", expect=2).stderr
    refused = host.run_plain("uhca", "status", "--runtime-dir", "/usr", expect=1)
    assert refused.stdout == "" and refused.stderr.count("belongs to user") == 1


def test_it_reads_stopped_processes(host):
    initiator, target = connected(host, host)
    numbers = initiator.qpn(), target.qpn()
    assert initiator.perform(Opcode.WRITE, 12345, target.register(0, 20000)) == Status.SUCCESS
    for puppet in initiator, target:
        puppet.process.stop()

    found = processes(host)
    assert set(found) == {initiator.process.pid, target.process.pid}
    process = found[initiator.process.pid]
    assert (process["program"], process["link"], process["readable"]) == ("puppet", "roce", True)
    qp, = process["qps"]
    assert (qp["qpn"], qp["peer_qpn"]) == numbers and qp["qpn"] >> 16 == process["prefix"]
    assert (qp["type"], qp["state"], qp["device"], qp["path"]) == ("RC", "RTS", "uhca0", "direct")
    assert qp["counters"]["direct_bytes"] == process["counters"]["direct_bytes"] == 12345
    assert host.status()["agent_pid"] == host.agent_pid()

    text = host.run_plain("uhca", "status").stdout
    assert f"process {initiator.process.pid} (puppet): roce\n" in text
    line = r"QP 0x%06x: RC, RTS, on uhca0, to QP 0x%06x, MTU \d+, path direct\n" % numbers
    assert re.search(line, text)
    assert "direct_bytes=12345" in text and "=0" not in text


@pytest.mark.parametrize("options, arguments, mtu, limit, reason", [
    ([], [], 4096, "maximum", "the largest there is"),
    ([], ["-m", "512"], 512, "program", "limited by the program's path_mtu"),
    (["--netdev", "eth0"], [], 1024, "interface", "limited by the interface's MTU"),
    (["--netdev", "eth0", "--profile", "small.yaml"], [], 512, "profile", "limited by the profile"),
])
def test_it_shows_the_gid_and_what_limits_the_mtu(network, options, arguments, mtu, limit, reason):
    host = network.host(*options)
    network.cable(host, network.host())
    (host.directory / "small.yaml").write_text("active_mtu: 512\n")
    command = "ib_write_bw", "-F", "--run_infinitely", *arguments
    host.start_server(*command, port=18515)
    client = host.start(*command, "127.0.0.1")
    qp, = client.wait_for(lambda: [qp for qp in processes(host).get(client.pid, {}).get("qps", [])
                                   if qp["state"] == "RTS"], "a connection")
    client.stop()

    device, = json.loads(host.run("uhca", "status", "--json").stdout)["devices"]
    assert {"index": qp["gid_index"], "gid": qp["gid"]} in device["gids"]
    assert (qp["peer_gid"], qp["mtu"], qp["mtu_limit"]) == (qp["gid"], mtu, limit)
    assert device["mtu_limit"] == limit.replace("program", "maximum")
    text = host.run_plain("uhca", "status").stdout
    assert f"from GID {qp['gid_index']} ({qp['gid']}) to" in text
    assert f"MTU {mtu} is {reason}\n" in text


def test_it_shows_a_queue_full_of_unsignaled_writes(host):
    initiator, target = connected(host, host)
    region = target.register(0, 8)

    def queues(puppet):
        return processes(host)[puppet.process.pid]["qps"][0]["queues"]

    assert initiator.perform(Opcode.WRITE, 8, region) == Status.SUCCESS
    for _ in range(16):
        initiator.post_unsignaled(Opcode.WRITE, 8, region)
    for _ in range(3):
        initiator.post_receive(8)
    assert wait_until(lambda: queues(initiator), "an answer") == {
        "send_depth": 16, "sends_outstanding": 16, "signaled_outstanding": 0,
        "receive_depth": 16, "receives_posted": 3, "srq": False}
    wait_until(lambda: "full with no signaled request" in host.run_plain("uhca", "status").stdout,
               "the diagnosis")

    target.post(Opcode.WRITE, 8, initiator.register(0, 8))
    assert wait_until(lambda: queues(target), "an answer")["signaled_outstanding"] == 1
    initiator.process.stop()
    assert queues(initiator) is None
    assert "is full" not in host.run_plain("uhca", "status").stdout


def test_a_qp_without_a_peer_has_no_path(host):
    puppet = Puppet(host, qp_type=QpType.UC, options=["--link", "ib"])
    process = processes(host)[puppet.process.pid]
    qp, = process["qps"]
    assert (process["link"], qp["type"], qp["peer_qpn"], qp["path"]) == ("ib", "UC", None, "none")


def test_the_dead_are_not_shown(host):
    survivor, victim = connected(host, host)
    victim.process.kill()
    assert set(processes(host)) == {survivor.process.pid}


def test_a_process_that_has_not_met_the_new_agent_is_still_listed(host):
    puppet = Puppet(host)
    pid = puppet.process.pid
    puppet.process.stop()
    host.kill_agent()

    assert (processes(host)[pid]["readable"], host.status()["agent_pid"]) == (False, None)
    assert f"process {pid}: cannot be read" in host.run_plain("uhca", "status").stdout
    puppet.process.resume()
    wait_until(lambda: processes(host)[pid]["qps"], "it to register again")


@pytest.mark.parametrize("name", [b'"},\\ %s%n', b"\033[2J\nagent 1\x7f", b"\xff\xc2\x9b\xc3\xa9",
                                  "ééééééééé".encode()])
def test_a_programs_name_stays_text(host, stage, name):
    link = host.directory / os.fsdecode(name)
    link.symlink_to(stage.bin / "puppet")
    program = host.start(link, int(QpType.RC), -1)
    program.wait_for_output("^=")
    assert processes(host)[program.pid]["program"] == name[:15].decode(errors="replace")
    text = host.run_plain("uhca", "status").stdout
    assert text.replace("\n", "").isprintable()
    assert re.search(rf"^process {program.pid} \(.+\): roce$", text, re.MULTILINE)


def test_the_manual_has_every_key(host):
    connected(host, host)
    manual = "".join((CHECKOUT / f"docs/{page}.md").read_text() for page in ("monitoring", "roce"))
    keys = keys_in(host.status())
    assert "direct_bytes" in keys
    assert [key for key in keys if f"`{key}`" not in manual] == []
