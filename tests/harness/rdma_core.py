"""rdma-core's own Python tests, which Debian ships among the documentation of python3-pyverbs."""

import gzip
import subprocess
import tempfile
from pathlib import Path

from .stage import CHECKOUT

PACKAGE = "python3-pyverbs"
PLACE = Path("usr/share/doc/rdma-core/tests")


def has_tests(root):
    return any((root / PLACE).glob("base.py*"))


def unpack_package(cache):
    """Downloads the version that is installed, once, and returns the root of its files."""
    version = subprocess.check_output(["dpkg-query", "-W", "-f", "${Version}", PACKAGE], text=True)
    root = cache / f"{PACKAGE}_{version}"
    if not has_tests(root):
        with tempfile.TemporaryDirectory() as directory:
            download = subprocess.run(["apt-get", "download", f"{PACKAGE}={version}"],
                                      cwd=directory, capture_output=True, text=True)
            assert download.returncode == 0, \
                f"/{PLACE} is missing, and so is the package; try apt-get update\n{download.stderr}"
            cache.mkdir(exist_ok=True)
            subprocess.run(["dpkg-deb", "-x", *Path(directory).glob("*.deb"), root], check=True)
    return root


def install(stage):
    """Returns a directory with the tests, and with the scripts of tests/rdma_core that run them."""
    # Minimal images tell dpkg to leave out /usr/share/doc.
    root = Path("/") if has_tests(Path("/")) else unpack_package(stage.build / "packages")
    directory = stage.private_directory("rdma-core-")
    (directory / "tests").mkdir()
    for path in (root / PLACE).glob("*.py*"):
        with (gzip.open if path.suffix == ".gz" else open)(path, "rb") as file:
            (directory / "tests" / path.name.removesuffix(".gz")).write_bytes(file.read())
    for path in (CHECKOUT / "tests/rdma_core").glob("*.py"):
        (directory / path.name).write_bytes(path.read_bytes())
    for path in directory.rglob("*"):
        path.chmod(0o755)
    return directory
