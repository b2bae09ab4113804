"""The HTML report, in a real browser."""

import html
import json
import os
import re
import subprocess

import pytest

from harness.sim import SCENARIOS, simulate, uhca

pytestmark = pytest.mark.full

HOSTILE = '</script><!--<img src=x onerror="errors.push(1)">\'&amp;@RUNS@'
WATCH = "<script>const errors = []; onerror = message => errors.push(message);</script>"
# It works every control, and then describes the page.
PROBE = """<script>
const all = selector => [...document.querySelectorAll(selector)];
const settle = () => new Promise(resolve => setTimeout(resolve, 50));
const colouredPixels = canvas => {
    const {data} = canvas.getContext('2d').getImageData(0, 0, canvas.width, canvas.height);
    return data.filter((red, at) => at % 4 === 0 && Math.abs(red - data[at + 2]) > 60).length;
};
(async () => {
    await settle();
    const charts = all('canvas').map(canvas => [canvas.ariaLabel, colouredPixels(canvas)]);
    const page = {charts: Object.fromEntries(charts), lines: all('svg path').length,
                  text: document.querySelector('main').textContent, title: document.title};
    for (let at = 0; at < all('select').length; at++) {
        const menu = all('select')[at];
        for (const option of menu.options) {
            option.selected = true;
            menu.onchange();
            await settle();
        }
    }
    for (const control of all('input, th.sorts')) {
        control.click();
        await settle();
    }
    Object.assign(page, {errors, foreign: all('img, main script').length,
                         fetched: performance.getEntriesByType('resource').length});
    document.documentElement.textContent = JSON.stringify(page);
})();
</script>"""


def load(path):
    text = path.read_text()
    path.write_text(text.replace("<main>", WATCH + "<main>").replace("</body>", PROBE + "</body>"))
    dom = subprocess.run(
        ["chromium", "--headless", "--disable-gpu", "--disable-quic", "--no-first-run",
         "--disable-background-networking", "--disable-component-update", "--disable-sync",
         *(["--no-sandbox"] if os.geteuid() == 0 else []), f"--user-data-dir={path.parent}/profile",
         "--window-size=1280,900", "--virtual-time-budget=60000", "--dump-dom", path.as_uri()],
        capture_output=True, text=True, check=True, timeout=240).stdout
    page = json.loads(html.unescape(re.search(r"<html[^>]*>(.*)</html>", dom, re.S)[1]))
    assert (page["errors"], page["foreign"], page["fetched"]) == ([], 0, 0)
    assert min(page["charts"].values()) > 100
    assert not re.search(r"undefined|NaN|null|\[object", page["text"])
    return page


def test_every_chart_is_drawn(tmp_path):
    uhca("sim", SCENARIOS / "incast.yaml", "--sweep", "flows.size=200KB,1MB",
         "--report", tmp_path / "a.html")
    page = load(tmp_path / "a.html")
    assert {*page["charts"]} >= {
        "Completion times", "Slowdown", "Where the time goes", "Goodput", "Deepest queue",
        "Ports stopped", "Pause frames", "Marks", "Drops", "Retransmissions"}
    assert "By flows.size" in page["text"] and page["lines"] > 8


def test_slowdown_is_drawn_by_size(tmp_path):
    uhca("sim", SCENARIOS / "congestion-control.yaml", "--sweep", "cc=none,hpcc",
         "--set", "flows.count=100", "--report", tmp_path / "a.html")
    assert "Slowdown by size" in load(tmp_path / "a.html")["charts"]


def with_hostile_text(value):
    if isinstance(value, dict):
        return {key: with_hostile_text(item) for key, item in value.items()}
    if isinstance(value, list):
        return [with_hostile_text(item) for item in value]
    return HOSTILE if isinstance(value, str) else value


def test_a_deadlock_is_shown_and_all_text_stays_text(tmp_path):
    results = with_hostile_text(simulate(SCENARIOS / "pfc-deadlock.yaml", status=1))
    results["runs"][0]["settings"][HOSTILE] = HOSTILE
    (tmp_path / "a.json").write_text(json.dumps(results))
    uhca("report", tmp_path / "a.json", "--report", tmp_path / "a.html")
    page = load(tmp_path / "a.html")
    assert page["title"] == HOSTILE
    assert f"Each of these 5 queues waits for the next:{HOSTILE} port" in page["text"]


def test_lists_that_are_cut_say_so(tmp_path):
    uhca("sim", "--topology", "ring:switches=70", "--flows", "permutation:shift=2,size=1MB",
         "--set", "cc=none", "--set", "pfc.xoff=50KB", "--report", tmp_path / "a.html", status=1)
    text = load(tmp_path / "a.html")["text"]
    assert "arrivedand 65 more" in text and "lane 3and 6 more" in text


def test_a_large_fabric_makes_a_small_report(tmp_path):
    uhca("sim", "--topology", "fat-tree:k=32", "--flows", "permutation:size=8KB",
         "--report", tmp_path / "a.html")
    assert (tmp_path / "a.html").stat().st_size < 350_000
    page = load(tmp_path / "a.html")
    assert "8,192 hosts" in page["text"] and 1000 < page["lines"] <= 1200
