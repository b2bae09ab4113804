"""Random verbs calls, legal and not, have the effects that a reference model gives them.

MODEL_SEED and MODEL_STEPS choose another run.
"""

import os
import re

import pytest

from harness import run_pair
from harness.fabric import Fabric
from harness.ways import LINKS, on_links

SEED = os.environ.get("MODEL_SEED") or 1
STEPS = int(os.environ.get("MODEL_STEPS") or 2000)


def run_model(server, client, program="verbs_model", steps=STEPS):
    for side in run_pair(server, client, program, SEED, steps, timeout=60 + STEPS / 50):
        succeeded, failed = map(int, re.findall(r"\d+", side.stdout))
        assert succeeded > steps / 10 and failed > steps / 50


def test_on_one_host(same_host):
    run_model(same_host, same_host)


@pytest.mark.parametrize("kind", ["ib", "iwarp"])
def test_other_adapters_on_one_host(network, kind):
    host = network.host("--link", kind)
    run_model(host, host)


def test_on_shared_pages(network):
    host = network.host("--share-pages")
    run_model(host, host)


@pytest.mark.parametrize("options", [[], ["--share-pages"]], ids=["private", "shared"])
def test_with_long_transfers(network, options):
    host = network.host(*options)
    run_model(host, host, "verbs_model_large", STEPS // 4)


@on_links(*LINKS)
def test_between_hosts(network, link):
    run_model(*link.two_hosts(network))


@pytest.mark.parametrize("kind", ["roce", "roce-v1", "ib"])
def test_on_a_fabric(host, kind):
    fabric = Fabric(host, "star:hosts=2", link=kind)
    run_model(fabric.host(0), fabric.host(1))


def test_the_model_notices_a_completion_that_is_wrong(host):
    server = host.start_server("verbs_model", 1, STEPS, port=18515)
    client = host.run("verbs_model", 1, STEPS, host.address, expect=1,
                      options=["--fault", "fail=request,nth=40"])
    assert 'with "general error"; the model has' in client.stderr
    server.wait(expect=1)
