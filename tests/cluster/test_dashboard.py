"""A run on a real cluster, seen through Ray's dashboard, its page and a real Prometheus.

With SCREENSHOTS=docs/images, this file's browser test saves the pictures that the docs show.
"""

import contextlib
import json
import os
import re
import subprocess
import urllib.parse
import urllib.request
from itertools import pairwise

import pytest
import yaml
from playwright.sync_api import expect

from cluster.local_cluster import free_ports
from raypipe.io.storage.files import locate
from raypipe.monitor.metrics import step_labels
from raypipe.monitor.report import Report
from tests.support.browser import browser_page, needs, screenshot  # noqa: F401
from tests.support.processes import (
    REPOSITORY,
    finish,
    start_cluster,
    start_command,
    wait_until,
    write_files,
)

JOB = """
    import os, time
    import raypipe as rp

    HOLD = os.path.abspath("hold")

    def parse(row):
        return {**row, "amount": float(row["amount"])}

    class ToEuros:
        def __init__(self):
            self.rates = {"EUR": 1.0, "USD": 0.92, "GBP": 1.17}

        def __call__(self, row):
            if row["id"] % 10 == 0 and os.path.exists(HOLD):
                time.sleep(0.03)
            return {**row, "euros": row["amount"] * self.rates[row["currency"]]}

    orders = rp.read_jsonl("orders/*.jsonl").map(parse).map(ToEuros, workers=2)
    totals = orders.group_by("currency").aggregate(euros=rp.sum("euros"))
    sinks = orders.write_parquet("out/orders", lazy=True), totals.write_csv("out/totals", lazy=True)
    rp.run(*sinks, max_failures=0.05, run_dir="run")
"""
FILES, ROWS_PER_FILE = 60, 1000


def order(number):
    amount = "n/a" if number % 701 == 7 else f"{number % 9000 / 100:.2f}"
    currency = "CHF" if number % 211 == 4 else ("EUR", "USD", "GBP")[number % 3]
    return json.dumps({"id": number, "amount": amount, "currency": currency}) + "\n"


@pytest.fixture(scope="module")
def cluster():
    with start_cluster(1, 2, dashboard=True) as started:
        yield started


@pytest.fixture
def end_job(cluster, tmp_path):
    """Starts a job that dawdles. Calling this lets it finish, and returns its report."""
    files = {
        f"orders/{i:02}.jsonl": "".join(map(order, range(start, start + ROWS_PER_FILE)))
        for i, start in enumerate(range(0, FILES * ROWS_PER_FILE, ROWS_PER_FILE))
    }
    write_files(tmp_path, {**files, "orders.py": JOB, "hold": ""})
    # The dashboard shows the command as it was typed.
    path = os.pathsep.join([os.path.dirname(cluster.python), os.environ["PATH"]])
    env = cluster.environment | {"PATH": path}
    job = start_command("python", "orders.py", cwd=tmp_path, env=env)

    def end():
        assert job.poll() is None, job.communicate()
        (tmp_path / "hold").unlink()
        finish(job)
        return Report.load(locate(tmp_path / "run"))

    yield end
    job.kill()
    job.wait()


def fetch(url, **headers):
    with urllib.request.urlopen(urllib.request.Request(url, headers=headers), timeout=30) as reply:
        return json.load(reply)


@needs("chromium")
def test_a_browser_sees_the_run_and_its_page(cluster, end_job, page, tmp_path):
    log = tmp_path / "run" / "log.jsonl"
    # Ray's viewer loads a log once, so every line that is looked for must be there by then.
    awaited = re.compile(r'"left":"\d.*hottest.*KeyError.*worst', re.S)
    wait_until(lambda: log.exists() and awaited.search(log.read_text()), 120)
    token = {"Authorization": f"Bearer {cluster.token_file.read_text()}"}
    assert page.request.post(f"{cluster.dashboard_url}/api/authenticate", headers=token).ok
    jobs = fetch(f"{cluster.dashboard_url}/api/jobs/", **token)
    (job,) = (job for job in jobs if job["status"] == "RUNNING")
    body = page.locator("body")

    page.goto(f"{cluster.dashboard_url}/#/jobs/{job['job_id']}")
    page.get_by_test_id("progress-bar-segment").first.click()
    # Tasks lie under their pool, and then under each of its actors.
    pool = page.get_by_role("row").filter(has_text=re.compile("raypipe_.*ToEuros"))
    for _ in ("pool", "actor"):
        pool.locator("svg", has_text="Expand").first.click()
    expect(body).to_contain_text("map [ToEuros] > write_parquet", timeout=30_000)

    name = f"raypipe-{job['job_id']}.log"
    nodes = fetch(f"{cluster.dashboard_url}/api/v0/nodes", **token)["data"]["result"]["result"]
    (head,) = (node["node_id"] for node in nodes if node["is_head_node"])
    where = f"nodeId={head}&fileName={name}"
    page.goto(f"{cluster.dashboard_url}/#/logs/viewer?{where}")
    for line in (
        r'INFO progress seconds=\d+ done=\d+% left="\d',
        r'INFO time by step steps="\d+% map \[ToEuros\], .*\d+% map \[parse\]',
        r'INFO hottest lines step="map \[ToEuros\]" lines="\d+% orders.py:\d+ .*sleep',
        r'WARNING worst files files="orders/\d\d.jsonl \(\d\), ',
        r'WARNING rows failing stage="map \[ToEuros\]" error=KeyError count=\d+ '
        r"first=orders/00.jsonl:5 reason='CHF' paths=.orders/\d\d.jsonl, ",
    ):
        # Only the lines in view are in the page.
        page.get_by_label("Keyword").fill(line.split()[1])
        expect(body).to_contain_text(re.compile(line), timeout=30_000)
    page.get_by_label("Keyword").clear()
    screenshot(page, "dashboard-log.png", 720)

    # The page is open from before the end, and is never reloaded by hand.
    live = page.context.browser.new_page(viewport={"width": 390, "height": 800})
    live.goto((tmp_path / "run" / "report.html").as_uri())
    expect(live.locator("h1 span")).to_have_text("running")
    expect(live.get_by_role("cell", name="orders/00.jsonl:5", exact=True)).to_be_visible()
    screenshot(live, "report-running.png", 1100)
    so_far = Report.load(locate(tmp_path / "run"))
    slow = next(step for step in so_far.stages if step.name == "map [ToEuros]")
    assert so_far.progress.share == pytest.approx(slow.rows_in / FILES / ROWS_PER_FILE, abs=0.1)

    report = end_job()
    expect(live.locator("h1 span")).to_have_text("succeeded", timeout=30_000)
    events = [json.loads(line) for line in log.read_text().splitlines()]
    times = [0, *(event["seconds"] for event in events if event["event"] == "progress")]
    assert max(b - a for a, b in pairwise([*times, report.seconds])) <= 10
    page.reload()
    page.get_by_label("Keyword").fill("rows failed")
    group = report.failures[0]
    logged = f'rows failed stage="{group.stage}" error=KeyError count={group.count} '
    expect(body).to_contain_text(logged, timeout=30_000)

    page.goto("about:blank")
    requested = []
    page.on("request", lambda request: requested.append(request.url))
    page.goto((tmp_path / "run" / "report.html").as_uri())
    assert requested == [page.url]
    expect(page.locator("svg .step")).to_have_count(len(report.stages))
    expect(page.locator("svg .slowest")).to_contain_text("map [ToEuros]")
    expect(page.get_by_role("cell", name="orders/00.jsonl:5", exact=True)).to_be_visible()
    screenshot(page, "report.png", 1090)


@pytest.fixture
def prometheus(cluster, tmp_path):
    """Runs the shipped configuration with this cluster's two paths. Gives a query function."""
    config = yaml.safe_load((REPOSITORY / "cluster" / "prometheus.yml").read_text())
    (scrape,) = config["scrape_configs"]
    scrape["authorization"]["credentials_file"] = str(cluster.token_file)
    (discovery,) = scrape["file_sd_configs"]
    discovery["files"] = [discovery["files"][0].replace("/tmp", str(cluster.folder))]
    (tmp_path / "prometheus.yml").write_text(yaml.safe_dump(config))
    address = f"127.0.0.1:{free_ports(1)[0]}"
    flags = ["--config.file=prometheus.yml", "--storage.tsdb.path=data"]
    command = ["prometheus", *flags, f"--web.listen-address={address}"]
    server = subprocess.Popen(command, cwd=tmp_path)

    def query(expression):
        return fetch(f"http://{address}/api/v1/query?query={urllib.parse.quote(expression)}")[
            "data"
        ]["result"]

    def is_up():
        with contextlib.suppress(OSError):
            return query("vector(1)")

    try:
        wait_until(is_up)
        yield query
    finally:
        server.kill()
        server.wait()


@needs("prometheus")
def test_prometheus_counts_equal_the_reports(prometheus, end_job, tmp_path):
    log = tmp_path / "run" / "log.jsonl"
    wait_until(lambda: log.exists() and "\n" in log.read_text())
    run = json.loads(log.read_text().splitlines()[0])["run_id"]
    grafana = (REPOSITORY / "cluster" / "grafana-dashboard.json").read_text()
    for variable, value in {"$pipeline": "orders.py", "$run": run, "$__range": "1h"}.items():
        grafana = grafana.replace(variable, value)
    # Without its fallback, a query over a misnamed metric returns nothing.
    queries = [
        target["expr"].removesuffix(" or vector(0)")
        for panel in json.loads(grafana)["panels"]
        for target in panel["targets"]
    ]
    assert len(queries) > 10
    for expression in queries:
        wait_until(lambda: prometheus(expression), timeout=45)  # noqa: B023

    def values(metric, *labels):
        found = prometheus(f'last_over_time(ray_raypipe_{metric}{{run="{run}"}}[1h])')
        return {tuple(s["metric"][name] for name in labels): float(s["value"][1]) for s in found}

    assert values("running") == {(): 1}
    report = end_job()
    wait_until(lambda: values("running") == {(): 0})
    assert report.rows_read == FILES * ROWS_PER_FILE
    for metric in ("rows_read", "bytes_read", "bytes_written"):
        assert values(metric) == {(): getattr(report, metric)}
    for metric, field in (
        ("rows_in", "rows_in"),
        ("rows_out", "rows_out"),
        ("busy_seconds", "seconds"),
    ):
        expected = {
            (step_labels(report.stages)[step.name],): getattr(step, field) for step in report.stages
        }
        assert values(metric, "step") == expected
    failed = {(group.stage, group.error): group.count for group in report.failures}
    assert values("rows_failed", "step", "error") == failed and len(failed) == 2
    series = prometheus('{__name__=~"ray_raypipe_.*"}')
    assert series and not any("/" in label for s in series for label in s["metric"].values())
