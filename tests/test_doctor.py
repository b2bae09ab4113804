"""`uhca doctor`, on machines that really have each trouble."""

import json
import shutil

import pytest

from harness.network import wait_for_carrier
from harness.puppet import Puppet
from harness.stage import CHECKOUT


def doctor(host, *options, wrapper=(), command="uhca", expect=0):
    report = json.loads(host.run_plain(*wrapper, command, "doctor", "--json", *options,
                                       expect=expect).stdout)
    assert report["version"] == 1 and (report["verdict"] == "stop") == (expect == 1)
    for finding in report["findings"]:
        assert finding["cure"] or finding["verdict"] in ("ok", "note")
    return {finding["check"]: finding for finding in report["findings"]}


@pytest.fixture
def wired(network):
    host = network.host()
    network.cable(host, network.host())
    return host


@pytest.mark.parametrize("wrapper", [[], ["uhca", "run"]], ids=["plain", "preloaded"])
def test_a_healthy_machine(host, wrapper):
    found = doctor(host, wrapper=wrapper)
    for check in "library", "libibverbs", "runtime_dir", "device", "direct_path", "isal":
        assert found[check]["verdict"] == "ok"
    assert "uhca0" not in found["real_devices"]["text"]
    assert "ok    device " in host.run_plain(*wrapper, "uhca", "doctor").stdout


def test_bad_usage(host):
    assert "did you mean '--json'?" in host.run_plain("uhca", "doctor", "--jsno", expect=2).stderr
    assert "only options" in host.run_plain("uhca", "doctor", "now", expect=2).stderr


def test_a_missing_library(host, stage):
    shutil.copy(stage.bin / "uhca", host.directory)
    found = doctor(host, command="./uhca", expect=1)
    assert "cannot read libuhca.so" in found["library"]["text"]


def test_a_bad_runtime_directory_stays_text(host):
    (host.directory / "a\033[2J").touch()
    options = "--log", "quiet", "--runtime-dir", "a\033[2J"
    assert "is not a directory" in doctor(host, *options, expect=1)["runtime_dir"]["text"]
    text = host.run_plain("uhca", "doctor", *options, expect=1).stdout
    assert "stop  runtime_dir" in text and "cure:" in text and "\033" not in text


def test_a_file_size_limit(host):
    found = doctor(host, wrapper=["prlimit", "--fsize=1000000"], expect=1)
    assert found["ulimit_f"]["verdict"] == found["device"]["verdict"] == "stop"


def test_few_descriptors(host):
    assert doctor(host, wrapper=["prlimit", "--nofile=200"])["ulimit_n"]["verdict"] == "note"
    assert doctor(host, wrapper=["prlimit", "--nofile=6"], expect=1)["device"]["verdict"] == "stop"


def test_a_seccomp_filter(host):
    finding = doctor(host, wrapper=["without_cma"])["direct_path"]
    assert finding["verdict"] == "slow" and "seccomp" in finding["text"]


def test_one_cpu(host):
    cpu = host.run_plain("sh", "-c", "taskset -cp $$ | grep -o '[0-9]*$'").stdout.strip()
    assert doctor(host, wrapper=["taskset", "-c", cpu])["cpus"]["verdict"] == "slow"


def test_a_working_interface_is_examined_in_silence(network):
    host = network.host()
    host.admin("sysctl", "-qw", "net.ipv6.conf.default.disable_ipv6=1")  # it would chatter
    host.ip("link add eth0 type veth peer name eth1", "address add 10.77.0.1/24 dev eth0",
            "link set eth1 up", "link set eth0 up")
    wait_for_carrier(host, "eth0")
    found = doctor(host, "--netdev", "eth0", "--receive-buffer", "1GiB")
    assert host.interface("eth0")["stats64"]["tx"]["packets"] == 0
    assert found["udp_port"]["verdict"] == found["segmentation"]["verdict"] == "ok"
    assert "::ffff:10.77.0.1" in found["addresses"]["text"]
    assert found["mtu"]["verdict"] == "slow" and "carry 1024 bytes" in found["mtu"]["text"]
    assert found["rmem_max"]["cure"] == "sysctl net.core.rmem_max=1073741824"
    manual = (CHECKOUT / "docs/monitoring.md").read_text()
    assert [check for check in found if f"`{check}`" not in manual] == []


def test_a_broken_interface(wired):
    assert "no interface" in doctor(wired, "--netdev", "eth9", expect=1)["interface"]["text"]
    wired.ip("link set eth0 mtu 300")
    assert doctor(wired, "--netdev", "eth0", expect=1)["mtu"]["verdict"] == "stop"
    wired.ip("address flush dev eth0", "link set eth0 down")
    found = doctor(wired, "--netdev", "eth0", expect=1)
    assert found["interface"]["verdict"] == found["addresses"]["verdict"] == "stop"


def test_who_holds_the_port(wired):
    ours = Puppet(wired, options=["--netdev", "eth0"])
    assert doctor(wired, "--netdev", "eth0")["udp_port"]["verdict"] == "ok"
    found = doctor(wired, "--netdev", "eth0", "--runtime-dir", "other", expect=1)
    holders = wired.agent_pid(), ours.process.pid
    assert any(f"process {pid} (" in found["udp_port"]["text"] for pid in holders)


def test_a_stranger_on_the_port(wired):
    stranger = wired.start_plain("/usr/bin/python3", "-uc", """if True:
        import socket
        holder = socket.socket(type=socket.SOCK_DGRAM)
        holder.bind(("", 4791))
        input("bound")""")
    stranger.wait_for_output("bound")
    finding = doctor(wired, "--netdev", "eth0", expect=1)["udp_port"]
    assert f"process {stranger.pid} (python3) has UDP port 4791" in finding["text"]
