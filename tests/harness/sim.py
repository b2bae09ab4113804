"""Runs `uhca sim` and `uhca report`, which need no host of their own."""

import csv
import json
import subprocess

from .stage import BUILD, CHECKOUT

UHCA = BUILD / "uhca"
SCENARIOS = CHECKOUT / "examples/scenarios"
INPUTS = CHECKOUT / "tests/fuzz/corpus/inputs"


def uhca(*words, status=0, **options):
    process = subprocess.run([UHCA, *map(str, words)], capture_output=True, text=True, timeout=300,
                             **options)
    assert process.returncode == status, process.stderr
    return process


def simulate(*words, status=0, **options):
    """What `uhca sim --json` prints."""
    return json.loads(uhca("sim", *words, "--json", status=status, **options).stdout)


def compare(*words, status=0):
    """Several runs, by name."""
    return {run["name"]: run for run in simulate(*words, status=status)["runs"]}


def read_csv(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def topo(*words):
    """What `uhca topo --json` prints."""
    return json.loads(uhca("topo", *words, "--json").stdout)


def refusal(*words):
    return uhca(*words, status=2).stderr


def flows_of(tmp_path, topology, flows, *words):
    """The rows of a run's CSV."""
    uhca("sim", "--topology", topology, "--flows", flows, "--csv", tmp_path / "out.csv", *words)
    return read_csv(tmp_path / "out.csv")
