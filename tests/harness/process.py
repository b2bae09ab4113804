"""A child process whose output is kept, and waiting with a deadline."""

import os
import re
import shlex
import signal
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

TIMEOUT = 60  # seconds; only a hang should ever reach it, even on a busy machine
SHOWN_CHARACTERS = 6000


def wait_until(condition, what, timeout=TIMEOUT):
    """Returns the first true result of condition()."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"waited {timeout} s for {what}"
        time.sleep(0.005)
    return result


def finish(*sides, timeout=TIMEOUT):
    """Waits for all to succeed, or for one to fail."""
    wait_until(lambda: any(side.returncode for side in sides)
               or all(side.returncode == 0 for side in sides), f"the end of {sides[-1].name}",
               timeout)
    for side in sides:
        assert not side.returncode, side.describe()
    return sides


def descriptors(pid):
    """What each path in /proc/PID/fd leads to."""
    found = {}
    for path in Path(f"/proc/{pid}/fd").iterdir():
        with suppress(FileNotFoundError):
            found[path] = os.readlink(path)
    return found


def thread_states(pid):
    """The kernel's state letter of each thread."""
    states = []
    for stat in Path(f"/proc/{pid}/task").glob("*/stat"):
        try:
            states.append(stat.read_text().rpartition(")")[2].split()[0])
        except (FileNotFoundError, ProcessLookupError):
            pass
    return states


class Process:
    """Runs prefix + command. The prefix must exec the command, so that `pid` is the command's."""

    def __init__(self, command, prefix=(), env=None, cwd=None):
        self.command = [str(word) for word in command]
        # Files, because a pipe would block a child that nobody is reading from.
        self._stdout = tempfile.TemporaryFile("ab+")
        self._stderr = tempfile.TemporaryFile("ab+")
        self._popen = subprocess.Popen(
            [*map(str, prefix), *self.command], stdin=subprocess.PIPE, stdout=self._stdout,
            stderr=self._stderr, env=env, cwd=cwd, bufsize=0, start_new_session=True)
        self.pid = self._popen.pid
        self._answers_read = 0

    @staticmethod
    def _read(file):
        size = os.fstat(file.fileno()).st_size
        return os.pread(file.fileno(), size, 0).decode(errors="replace")

    @property
    def stdout(self):
        return self._read(self._stdout)

    @property
    def stderr(self):
        return self._read(self._stderr)

    @property
    def returncode(self):
        """None while it runs, and minus the signal's number if one ended it."""
        return self._popen.poll()

    def wait(self, timeout=TIMEOUT, expect=0):
        """Waits for the end and checks the exit status, unless expect is None."""
        wait_until(lambda: self.returncode is not None, f"the end of {self.name}", timeout)
        assert expect in (None, self.returncode), f"expected status {expect}\n{self.describe()}"
        return self

    def wait_for(self, condition, what, timeout=TIMEOUT):
        """wait_until(), but it fails at once if the process ends first."""
        def attempt():
            ended = self.returncode is not None
            result = condition()
            assert result or not ended, f"ended before {what}\n{self.describe()}"
            return result
        return wait_until(attempt, f"{what} from {self.name}", timeout)

    def wait_for_output(self, pattern, timeout=TIMEOUT):
        """Returns the first match of a regular expression in standard output."""
        return self.wait_for(lambda: re.search(pattern, self.stdout, re.MULTILINE),
                             f"output {pattern!r}", timeout)

    def tell(self, line):
        """Writes one line to standard input."""
        self._popen.stdin.write(f"{line}\n".encode())

    def answer(self):
        """The numbers of the next line of standard output that starts with an equals sign."""
        def unread():
            return re.findall(r"^=(.*)\n", self.stdout, re.MULTILINE)[self._answers_read:]
        line = self.wait_for(unread, "an answer")[0]
        self._answers_read += 1
        return [int(word) for word in line.split()]

    def close_input(self):
        self._popen.stdin.close()

    def signal(self, number):
        self._popen.send_signal(number)

    def stop(self):
        """Returns once every thread has stopped."""
        self.signal(signal.SIGSTOP)
        self.wait_for(lambda: set(thread_states(self.pid)) == {"T"}, "a stop")

    def resume(self):
        self.signal(signal.SIGCONT)

    def kill(self):
        self._popen.kill()
        self._popen.wait(TIMEOUT)

    def close(self):
        self.kill()
        for file in self._popen.stdin, self._stdout, self._stderr:
            file.close()

    @property
    def name(self):
        return shlex.join(self.command)

    def describe(self):
        state = "still running" if self.returncode is None else f"status {self.returncode}"
        output = self.stdout[-SHOWN_CHARACTERS:] + self.stderr[-SHOWN_CHARACTERS:]
        return f"$ {self.name}    [pid {self.pid}, {state}]\n{output}"
