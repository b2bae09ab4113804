"""The agent, as programs and other users meet it. tests/unit/test_control.c has its protocol."""

import os
import re
import shutil
import signal
import socket
import stat
from pathlib import Path

import pytest

from harness import wait_until
from harness.process import descriptors, thread_states
from harness.stage import IS_ROOT, PYTHON

needs_root = pytest.mark.skipif(not IS_ROOT, reason="only root can act as a second user")

PRELUDE = """
import ctypes, os, resource, signal, sys
verbs = ctypes.CDLL(None)
verbs.ibv_get_device_list.restype = ctypes.POINTER(ctypes.c_void_p)
verbs.ibv_open_device.argtypes = [ctypes.c_void_p]
verbs.ibv_open_device.restype = ctypes.c_void_p

def open_device():
    devices = verbs.ibv_get_device_list(None)
    if not devices or not devices[0] or not verbs.ibv_open_device(devices[0]):
        sys.exit("no device")
"""

OPEN = PRELUDE + "open_device()"
HOLD = OPEN + "; print('open', flush=True); sys.stdin.read()"

WATCH_FOR_CHILDREN = PRELUDE + """
signal.pthread_sigmask(signal.SIG_SETMASK, [signal.SIGCHLD])
open_device()
print("open", flush=True)
input()
assert signal.pthread_sigmask(signal.SIG_BLOCK, []) == {signal.SIGCHLD}
assert not signal.sigpending()
try:
    sys.exit(f"a stranger: {os.waitpid(-1, os.WNOHANG | 0x40000000)}")  # __WALL
except ChildProcessError:
    pass
"""

HOLD_WITH_ODD_STATE = PRELUDE + """
kept = os.open("kept", os.O_CREAT | os.O_WRONLY)
for number in 9, 700:
    os.dup2(kept, number)
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
signal.signal(signal.SIGUSR2, signal.SIG_IGN)
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
resource.setrlimit(resource.RLIMIT_NOFILE, (100, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
os.umask(0)
open_device()
print("open", flush=True)
sys.stdin.read()
"""

OPEN_WITHOUT_STANDARD_STREAMS = PRELUDE + """
os.closerange(0, 3)
open_device()
os._exit([os.open("/dev/null", os.O_RDONLY) for _ in range(3)] != [0, 1, 2])
"""

PING = """
import socket, struct, sys
def is_answered(size):
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as connection:
        connection.connect(sys.argv[1])
        try:
            connection.send(struct.pack("I", 1) + bytes(size - 4))
            return connection.recv(4096)
        except ConnectionError:
            return False
try:
    # One of these is the size of a message.
    print("answered" if any(map(is_answered, range(8, 1024, 8))) else "hung up")
except PermissionError:
    print("denied")
"""

COUNT_READABLE = """
import os, sys
def readable(path):
    try:
        os.close(os.open(path, os.O_RDONLY))
    except PermissionError:
        return False
    return True
print(sum(map(readable, sys.argv[1:])))
"""


def hold(host, script=HOLD, env=None):
    process = host.start(PYTHON, "-c", script, env=env)
    process.wait_for_output("open")
    return process


def failure_to_open(host, env=None):
    return host.run(PYTHON, "-c", OPEN, env=env, expect=1).stderr


def proc_status(pid):
    return dict(re.findall(r"^(\w+):\s*(.*)$", Path(f"/proc/{pid}/status").read_text(), re.M))


def stem(host):
    inode = os.stat(f"/proc/{host.pid}/ns/net").st_ino
    return f"-net{inode}-"


def test_the_program_sees_no_child(host):
    program = hold(host, WATCH_FOR_CHILDREN)
    agent = host.agent_pid()
    host.signal(agent, signal.SIGKILL)
    wait_until(lambda: host.agent_pid() not in (None, agent), "a successor")
    program.tell("look")
    program.wait()


def test_a_pipeline_ends_while_the_agent_that_it_started_stays(host):
    script = 'uhca run "$@" 2>&1 3>&1 | cat'
    pipeline = host.start_plain("sh", "-c", script, "-", PYTHON, "-c", HOLD)
    pipeline.wait_for_output("open")
    agent = host.agent_pid()
    hold(host)
    pipeline.close_input()
    pipeline.wait()
    assert host.agent_pid() == agent


def test_the_agent_inherits_nothing(host):
    program = hold(host, HOLD_WITH_ODD_STATE)
    agent = host.agent_pid()
    proc, status = Path(f"/proc/{agent}"), proc_status(agent)
    assert os.getsid(agent) == agent and int(status["PPid"]) != program.pid
    assert os.readlink(proc / "cwd") == "/"
    assert [os.readlink(proc / f"fd/{fd}") for fd in range(3)] == ["/dev/null"] * 3
    assert not [path for path in descriptors(agent).values() if path.endswith("/kept")]
    assert not int(status["SigBlk"], 16) & 1 << signal.SIGUSR1 - 1
    assert not int(status["SigIgn"], 16) & 1 << signal.SIGUSR2 - 1
    assert status["Umask"] == "0077"
    assert os.sched_getaffinity(agent) >= os.sched_getaffinity(0)
    assert os.sched_getscheduler(agent) == os.SCHED_OTHER
    assert re.search(r"^Max open files +(\d+) +\1 ", (proc / "limits").read_text(), re.M)
    assert "libuhca" not in (proc / "maps").read_text()
    assert (proc / "environ").read_text().split("\0") == [
        f"UHCA_RUNTIME_DIR={host.runtime_directory}", "UHCA_FABRIC=", "UHCA_HOST=", ""]


def test_closed_standard_streams_stay_free(host):
    host.run(PYTHON, "-c", OPEN_WITHOUT_STANDARD_STREAMS)


def test_programs_that_start_together_share_one_agent(host):
    programs = [host.start(PYTHON, "-c", HOLD) for _ in range(8)]
    for program in programs:
        program.wait_for_output("open")
    expected = {host.agent_pid(), *(program.pid for program in programs)}
    wait_until(lambda: set(host.pids()) == expected, "the other agents to give way")
    assert [program.stderr for program in programs] == [""] * 8


def test_an_agent_with_members_never_wakes(host):
    hold(host)
    agent = host.agent_pid()

    def sleeps_for_a_second():
        before = proc_status(agent)["voluntary_ctxt_switches"]
        host.run_plain("sleep", "1")
        return proc_status(agent)["voluntary_ctxt_switches"] == before
    wait_until(sleeps_for_a_second, "a quiet second", timeout=20)


def test_a_stopped_agent_delays_nobody_for_long(host):
    hold(host)
    agent = host.agent_pid()
    host.signal(agent, signal.SIGSTOP)
    wait_until(lambda: thread_states(agent) == ["T"], "a stop")
    assert host.run(PYTHON, "-c", OPEN).stderr == ""
    assert host.agent_pid() == agent


@pytest.mark.full
def test_an_agent_that_never_answers_is_given_up_on(host):
    program = hold(host)
    path = next(host.runtime_directory.glob("*-socket"))
    path.unlink()
    message = failure_to_open(host)
    assert re.search(r"the agent, process \d+, has not answered", message)
    assert program.returncode is None


def test_nothing_is_left_after_the_last_process(host, stage):
    directory = Path(f"/tmp/uhca-{stage.uid}")
    was_there = directory.exists()
    program = hold(host, env={"UHCA_RUNTIME_DIR": ""})
    assert stat.S_IMODE(directory.stat().st_mode) == 0o700
    assert list(directory.glob(f"*{stem(host)}socket"))
    host.run("ls", "/sys/class/infiniband/uhca0", env={"UHCA_RUNTIME_DIR": ""})
    program.kill()
    wait_until(lambda: not host.pids(), "the agent to leave")
    assert not list(directory.glob(f"*{stem(host)}*"))
    assert was_there or not directory.exists()


def test_each_network_namespace_has_its_own_agent(network):
    first, second = network.host(), network.host()
    env = {"UHCA_RUNTIME_DIR": str(first.directory / ("long" * 50))}
    leaver, stayer = hold(first, env=env), hold(second, env=env)
    assert len(first.pids()) == len(second.pids()) == 2
    directory = Path(env["UHCA_RUNTIME_DIR"])
    kept = {path for path in directory.iterdir() if stem(second) in path.name}
    leaver.kill()
    wait_until(lambda: not first.pids(), "the first agent to leave")
    assert kept and set(directory.iterdir()) == kept
    assert stayer.returncode is None and len(second.pids()) == 2


@pytest.mark.parametrize("set_up, message", [
    ("mkdir -m 755 bad", "has mode 0755, not 0700"),
    ("mkdir -m 1777 bad", "has mode 0777, not 0700"),
    ("mkdir -m 700 real; ln -s real bad", "is a symbolic link"),
    ("ln -s real bad", "is a symbolic link"),
    ("mkfifo bad", "is not a directory"),
    ("chmod 500 .", "cannot create the runtime directory"),
])
def test_an_unsafe_runtime_directory_is_refused(host, set_up, message):
    host.run_plain("sh", "-c", set_up)
    before = set(host.directory.rglob("*"))
    assert message in failure_to_open(host, {"UHCA_RUNTIME_DIR": "bad/"})
    assert set(host.directory.rglob("*")) == before and not host.pids()
    host.directory.chmod(0o700)


def test_another_users_runtime_directory_is_refused(host):
    assert "belongs to user" in failure_to_open(host, {"UHCA_RUNTIME_DIR": "/usr"})


def test_a_missing_command_is_reported(host, stage):
    shutil.copy(stage.bin / "libuhca.so", host.directory)
    env = {"LD_PRELOAD": "./libuhca.so", "ASAN_OPTIONS": "verify_asan_link_order=0"}
    script = PRELUDE + "os.chdir('/'); open_device()"
    process = host.run_plain(PYTHON, "-c", script, env=env, expect=1)
    assert f"the uhca command is not in {host.directory}" in process.stderr


def test_an_agent_that_cannot_start_says_why(host):
    program = hold(host)
    path = next(host.runtime_directory.glob("*-socket"))
    program.stop()
    host.kill_agent()
    path.unlink()
    host.run_plain("mkdir", path)
    assert "the agent did not start: the agent cannot serve in" in failure_to_open(host)


@needs_root
def test_another_user_reaches_neither_the_agent_nor_any_memory(host, stage):
    def run_as(uid, script, *arguments):
        return host.admin("setpriv", f"--reuid={uid}", f"--regid={uid}", "--clear-groups", "--",
                          PYTHON, "-c", script, *arguments).strip()

    program, stranger = hold(host), stage.uid + 1
    pids = program.pid, host.agent_pid()
    memory = [path for pid in pids for path, target in descriptors(pid).items()
              if target.startswith("/memfd:")]
    assert len(memory) >= 2
    memory.append(f"/proc/{program.pid}/mem")
    assert run_as(stage.uid, COUNT_READABLE, *memory) == str(len(memory))
    assert run_as(stranger, COUNT_READABLE, *memory) == "0"

    path = next(host.runtime_directory.glob("*-socket"))
    assert run_as(stage.uid, PING, path) == "answered"
    assert run_as(stranger, PING, path) == "denied"
    # The agent checks for itself, whatever the modes allow.
    host.runtime_directory.chmod(0o755)
    path.chmod(0o777)
    assert run_as(stranger, PING, path) == "hung up"


@needs_root
def test_another_users_socket_gets_nothing(host):
    hold(host)
    path = next(host.runtime_directory.glob("*-socket"))
    path.unlink()
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as impostor:
        impostor.bind(str(path))
        impostor.listen()
        path.chmod(0o777)
        assert "belongs to another user's process" in failure_to_open(host)
        with impostor.accept()[0] as connection:
            assert connection.recv(4096) == b""
