"""The user that runs the programs, and a copy of the build that this user can reach."""

import os
import pwd
import shutil
import tempfile
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]
BUILD = CHECKOUT / os.environ.get("UHCA_BUILD", "build")
PYTHON = "/usr/bin/python3"
SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
IS_ROOT = os.geteuid() == 0


def unused_uid():
    taken = {entry.pw_uid for entry in pwd.getpwall()}
    return next(uid for uid in range(50000 + os.getpid() % 10000, 65000) if uid not in taken)


class Stage:
    """Holds uhca, libuhca.so, the examples and tests/programs, side by side in `bin`."""

    def __init__(self):
        self.uid = unused_uid() if IS_ROOT else os.geteuid()
        self.gid = self.uid if IS_ROOT else os.getegid()
        self.build = BUILD
        # Not under TMPDIR, which may be private, or too long for a socket's name.
        self.directory = Path(tempfile.mkdtemp(prefix="uhca-test-", dir="/tmp"))
        self.directory.chmod(0o755)
        self.bin = self.directory / "bin"
        self.bin.mkdir()
        self.bin.chmod(0o755)
        for path in (self.build / "uhca", self.build / "libuhca.so",
                     *self.build.glob("tests/programs/*"), *self.build.glob("examples/*")):
            if path.is_file() and os.access(path, os.X_OK):
                shutil.copyfile(path, self.bin / path.name)
                (self.bin / path.name).chmod(0o755)

    def private_directory(self, prefix):
        """A new directory that belongs to the programs' user."""
        path = Path(tempfile.mkdtemp(prefix=prefix, dir=self.directory))
        os.chown(path, self.uid, self.gid)
        return path

    def close(self):
        shutil.rmtree(self.directory)
