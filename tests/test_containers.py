"""uhca works where little is installed and much is forbidden."""

import re
import shutil
import subprocess
from pathlib import Path

from harness import cm, run_pair, wait_until
from harness.middleware import Meter
from harness.puppet import Opcode, Puppet, Status

# As a rootless container runtime does it.
ENTER_IMAGE = """
mount --rbind /proc "$0/proc" && mount --bind /dev/null "$0/dev/null" &&
exec chroot "$0" "$@"
"""


def make_image(stage, host, *programs):
    """A root directory with the programs, their libraries, glibc's libm, and uhca in /opt/uhca."""
    image = host.directory / "image"
    paths = [shutil.which(program, path=host.env["PATH"]) for program in programs]
    libraries = re.findall(r"(/\S+) \(0x", host.run_plain("ldd", *paths).stdout)
    libraries += [path.replace("libc.so", "libm.so") for path in libraries]
    host.run_plain("mkdir", "-p", *(image / name for name in ("proc", "dev", "tmp")))
    host.run_plain("touch", image / "dev/null")
    host.run_plain("cp", "--parents", *paths, *set(libraries), image)
    subprocess.run(["cmake", "--install", stage.build, "--prefix", image / "opt/uhca"],
                   check=True, capture_output=True, umask=0o022)
    assert not (image / "etc").exists() and not (image / "sys").exists()
    return image


def start_in_image(host, image, *command):
    return host.start_plain("unshare", "--map-root-user", "--mount", "sh", "-c", ENTER_IMAGE, image,
                            "/opt/uhca/bin/uhca", "run", *command, env={"UHCA_RUNTIME_DIR": ""})


def test_the_install_directory_is_all_that_a_minimal_image_needs(stage, host):
    image = make_image(stage, host, "ibv_devinfo", "ibv_rc_pingpong")
    report = start_in_image(host, image, "ibv_devinfo").wait()
    assert re.search(r"^hca_id:\s+uhca0$.*PORT_ACTIVE", report.stdout, re.MULTILINE | re.DOTALL)
    assert report.stderr == ""

    server = start_in_image(host, image, "ibv_rc_pingpong", "-g", 1)
    server.wait_for(lambda: host.is_listening(18515), "listening")
    for side in start_in_image(host, image, "ibv_rc_pingpong", "-g", 1, host.address), server:
        assert "\n1000 iters in" in side.wait().stdout
        assert side.stderr == ""


def test_a_sandbox_without_cross_memory_attach_or_netlink_takes_packets(stage, network):
    host = network.host(wrapper=["without_cma", "without_netlink"])
    meter = Meter(stage, [host])
    for side in run_pair(host, host, "checking_pair", "--types", "rc", "--max-size", 70000):
        assert "intact" in side.stdout
    for counters in meter.check(processes=2, payload=70000):
        assert counters["direct_operations"] == 0

    initiator, target = Puppet(host), Puppet(host)
    initiator.connect(target)
    region = target.register(0, 8)
    assert initiator.perform(Opcode.WRITE, 8, region) == Status.SUCCESS
    assert [qp["path"] for qp in host.status_of(initiator.process)["qps"]] == ["packets"]


def test_rping_leaves_nothing_behind(host):
    def shared_memory_files():
        return [path for path in Path("/dev/shm").iterdir() if path.lstat().st_uid == uid]
    uid = host.directory.stat().st_uid
    before = shared_memory_files()
    cm.run_program("rping", host, host, "127.0.0.1")
    wait_until(lambda: not host.pids(), "the agent's end")
    assert host.sockets("unix", "tcp", "tcp6", "udp", "udp6") == []
    assert list(host.runtime_directory.iterdir()) == list(host.directory.iterdir()) == []
    assert set(shared_memory_files()) <= set(before)
