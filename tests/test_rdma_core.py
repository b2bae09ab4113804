"""The vendor-neutral tests of rdma-core 44. docs/compatibility.md explains each skip."""

import json
from pathlib import Path

import pytest

from harness import rdma_core
from harness.stage import CHECKOUT, PYTHON
from harness.ways import two_hosts

DEVICE = "--dev", "uhca0", "--gid", 1
TEST_COUNT = 170

NEED_DMA_BUF = [
    *(f"test_mr.DmaBufMRTest.test_dmabuf_{name}" for name in (
        "dereg_mr", "dereg_mr_twice", "lkey", "read", "reg_mr", "reg_mr_bad_flags", "rkey",
        "write")),
    "test_mr.DmaBufTestCase.test_dmabuf_rc_traffic",
    "test_mr.DmaBufTestCase.test_dmabuf_rdma_traffic",
]
NEED_RAW_PACKET_QPS = [
    *(f"test_flow.FlowTest.test_{kind}_spec_flow_traffic"
      for kind in ("eth", "ipv4", "ipv6", "tcp", "udp")),
    *(f"test_qp.QPTest.test_create_raw_qp_{name}"
      for name in ("ex_no_attr", "ex_with_attr", "no_attr", "with_attr")),
    "test_qp.QPTest.test_query_raw_qp",
    "test_rss_traffic.RSSTrafficTest.test_rss_traffic",
]
NEED_TAG_MATCHING = [f"test_tag_matching.TMTest.test_tm_{name}"
                     for name in ("no_tag", "rndv", "traffic", "unexpected_tag")]
NEED_IMPORT = [
    "test_device.SharedDMTest.test_import_dm",
    "test_shared_pd.SharedPDTestCase.test_imported_rc_ex_rdma_write",
]
NEED_HUGE_PAGES = [
    "test_odp.OdpTestCase.test_odp_rc_huge_traffic",
    "test_odp.OdpTestCase.test_odp_rc_huge_user_addr_traffic",
    "test_parent_domain.ParentDomainTrafficTest.test_huge_page_traffic",
]
UNSUPPORTED = NEED_DMA_BUF + NEED_RAW_PACKET_QPS + NEED_TAG_MATCHING + NEED_IMPORT


@pytest.fixture(scope="module")
def scripts(stage):
    return rdma_core.install(stage)


def has_huge_pages():
    count = Path("/sys/kernel/mm/hugepages/hugepages-2048kB/nr_hugepages")
    return count.exists() and int(count.read_text()) > 0


@pytest.mark.parametrize("netdev", [False, True], ids=["one-host", "netdev"])
def test_all_pass_but_the_known_skips(network, scripts, netdev):
    host = two_hosts(network).server if netdev else network.host()
    host.run(PYTHON, scripts / "neutral_tests.py", *DEVICE, timeout=120)
    outcomes = json.loads((host.directory / "outcomes.json").read_text())
    skips = UNSUPPORTED + ([] if has_huge_pages() else NEED_HUGE_PAGES)
    assert {name: outcome for name, outcome in outcomes.items() if outcome != "pass"} == \
        dict.fromkeys(skips, "skip")
    assert len(outcomes) == TEST_COUNT


def test_the_manual_accounts_for_every_skip():
    manual = (CHECKOUT / "docs/compatibility.md").read_text()
    for name in UNSUPPORTED + NEED_HUGE_PAGES:
        assert f"`{name.rpartition('.')[2]}`" in manual


def repeat_odp_while_unmapping(host, scripts, rounds):
    report = host.run(PYTHON, scripts / "odp_while_unmapping.py", rounds, *DEVICE, timeout=300)
    assert report.stdout == "15 pass 2 skip 0 fail\n" * rounds


def test_odp_while_another_thread_unmaps(same_host, scripts):
    repeat_odp_while_unmapping(same_host, scripts, 2)


@pytest.mark.full
def test_odp_100_times_while_another_thread_unmaps(host, scripts):
    repeat_odp_while_unmapping(host, scripts, 100)
