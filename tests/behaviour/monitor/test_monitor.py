"""The monitor, driven by hand as the driver would drive it."""

import io
import itertools
import json
import logging
import os
import shutil
import stat
import sys
import time
from html.parser import HTMLParser

import fsspec
import numpy as np
import pytest
import structlog
from structlog.testing import capture_logs

from raypipe.errors import GraphError, OutputError, SourceError
from raypipe.failures.records import Failure, FailureGroup
from raypipe.io.storage.files import locate
from raypipe.monitor import runs
from raypipe.monitor.diagram import MOST_STEPS
from raypipe.monitor.display import print_rows, rows_html
from raypipe.monitor.layout import HEIGHT, WIDTH
from raypipe.monitor.logs import configure_logging, log
from raypipe.monitor.monitor import Monitor
from raypipe.monitor.page import report_page
from raypipe.monitor.progress import Pace
from raypipe.monitor.report import BadFile, Report, Snapshot, StageProgress, StepStats
from raypipe.monitor.units import duration, size
from tests.support.processes import run_command, run_script, wait_until, write_files

HOSTILE = '"><script>alert(1)</script>\x1b[31m[/red]\u202e s3://me:hunter2@bucket/a'


@pytest.fixture(autouse=True)
def unconfigured_structlog():
    structlog.reset_defaults()
    yield
    structlog.reset_defaults()


def make_group(stage="map [Locate]", error="KeyError", count=7, text="'BQN'"):
    example = Failure(stage, error, text, ["in/b.csv"], 5, "node-1", {"name": "private value"})
    counts = {"in/b.csv": count - 1, "in/a.csv": 1}
    traceback = "job.py:7 in __call__: return zones[dest]"
    return FailureGroup(stage, error, count, list(counts), traceback, [example], counts, ["node-1"])


def make_report(**changes):
    steps = [
        StepStats("read_csv", "read", [], "default", 0, 100, 0, 1.0),
        StepStats("map [Locate]", "map", ["read_csv"], "default", 100, 93, 7, 3.0),
    ]
    report = Report("r1", "runs/r1", "job.py", "local", "succeeded", 0.0, 2.5, 1, 100, 93, 7)
    report.stages, report.failures = steps, [make_group()]
    vars(report).update(changes)
    return report


def make_snapshot(seconds, rows, share, state="running"):
    steps = [StepStats("read_csv", "read", [], "default", 0, rows, 2)]
    stages = [StageProgress("read_csv > map", ["read_csv"], state, share, 0)]
    return Snapshot(seconds, 1, rows, 2, 0, 0, steps, stages, {("read_csv", "ValueError"): 2})


def logged(folder):
    return [json.loads(line) for line in (folder / "log.jsonl").read().splitlines()]


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


def assert_harmless(text):
    assert "alert(1)" in text
    assert not any(bad in text for bad in ("\x1b", "\u202e", "hunter2"))


def test_a_plain_log_line_is_harmless(capsys):
    log("odd", "warning", text=HOSTILE + "\nmore", paths=[HOSTILE], count=0)
    out, err = capsys.readouterr()
    assert out == "" and err.count("\n") == 1
    assert err.startswith("raypipe warning: odd text=") and err.endswith(" count=0\n")
    assert_harmless(err)


def test_the_applications_structlog_is_used(capsys):
    with capture_logs() as events:
        log("hello", path="s3://me:hunter2@bucket/a")
    assert events == [{"event": "hello", "log_level": "info", "path": "s3://<redacted>@bucket/a"}]
    assert capsys.readouterr().err == ""


def test_configure_logging(capsys):
    configure_logging("json")
    log("hello", "warning", rows=3)
    event = json.loads(capsys.readouterr().err)
    assert (event["event"], event["level"], event["rows"]) == ("hello", "warning", 3)
    configure_logging("console")
    log("hello", rows=3)
    err = capsys.readouterr().err
    assert "rows=3" in err and "\x1b" not in err
    with pytest.raises(GraphError, match="Did you mean 'json'"):
        configure_logging("jsno")


@pytest.mark.parametrize("remote", [False, True])
def test_finish_logs_groups_and_saves_the_report(tmp_path, remote):
    folder = locate(tmp_path / "run", fsspec.filesystem("memory") if remote else None)
    for run_id in ("r0", "r1"):
        report = make_report(run_id=run_id)
        with capture_logs() as events:
            monitor = Monitor(report, folder, None)
            monitor.log("run started", executor="local")
            monitor.log("detail", "debug")
            monitor.finish(None)
    assert [event["event"] for event in events] == ["run started", "rows failed", "run finished"]
    group = {"count": 7, "first": "in/b.csv:5", "paths": ["in/b.csv", "in/a.csv"]}
    assert events[1] | group | {"nodes": ["node-1"]} == events[1]
    stored = logged(folder)
    assert [event["run_id"] for event in stored] == ["r0"] * 4 + ["r1"] * 4
    assert stored[1]["event"] == "detail"
    assert "private value" not in str([events, stored])
    assert Report.load(folder) == report
    assert b"private value" in (folder / "report.html").read()


def test_many_groups_make_few_lines(tmp_path, capsys):
    report = make_report(failures=[make_group(error=f"Error{i}") for i in range(500)])
    Monitor(report, locate(tmp_path), None).finish(None)
    lines = capsys.readouterr().err.splitlines()
    assert len(lines) == 12 and "groups=490 count=3430" in lines[-2]


def test_a_lone_surrogate_does_not_lose_the_report(tmp_path):
    Monitor(make_report(error="caf\udce9.csv"), locate(tmp_path), None).finish(None)
    assert Report.load(locate(tmp_path)).error == "caf?.csv"


def test_an_unwritable_run_dir(tmp_path, capsys):
    (tmp_path / "file").touch()
    with pytest.raises(OutputError, match="run_dir"):
        Monitor(make_report(), locate(tmp_path / "file" / "run"), None)
    monitor = Monitor(make_report(), locate(tmp_path), None)
    (tmp_path / "report.html").mkdir()
    monitor.finish(None)
    assert "report not saved" in capsys.readouterr().err


@pytest.mark.parametrize(("progress", "lines"), [(None, 7), (True, 10), (False, 0)])
def test_a_pipe_gets_a_line_now_and_then(tmp_path, capsys, progress, lines):
    monitor = Monitor(make_report(), locate(tmp_path), progress)
    assert not monitor.due()
    for second in range(1, 300):
        monitor.update(make_snapshot(second, second * 1000, second / 300))
    err = capsys.readouterr().err
    assert len(err.splitlines()) == lines and "\x1b" not in err
    events = logged(locate(tmp_path))
    assert max(b["seconds"] - a["seconds"] for a, b in itertools.pairwise(events)) <= 5
    assert "1,000 rows/s" in events[-1]["stages"][0]
    monitor.finish(None)


def test_time_left_ignores_start_up_and_follows_the_recent_rate():
    pace = Pace()
    for second in range(10):
        (view,) = pace.measure(make_snapshot(second, 0, 0.0))
    assert view.seconds_left is None
    (view,) = pace.measure(make_snapshot(10, 100, 0.01))
    assert (view.rows_per_second, view.seconds_left) == pytest.approx((100, 99))
    for second in range(1, 51):
        (view,) = pace.measure(make_snapshot(10 + second, 100 + second * 10, 0.01 + second / 1000))
    assert (view.rows_per_second, view.seconds_left) == pytest.approx((10, 940))


def test_the_stage_after_a_shuffle_counts_only_its_own_rows():
    snapshot = make_snapshot(1, 1000, 0.5)
    snapshot.steps.append(StepStats("sort", "sort", ["read_csv"], "default", 1000, 0))
    snapshot.stages[0].steps.append("sort")
    snapshot.stages.append(StageProgress("sort", ["sort"], "waiting", 0.0, 0))
    assert [view.rows for view in Pace().measure(snapshot)] == [1000, 0]


class Terminal(io.StringIO):
    def isatty(self):
        return True


def test_overlapping_runs_share_the_terminal_and_give_it_back(tmp_path, monkeypatch):
    screen = Terminal()
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", screen)
    handler = logging.StreamHandler(screen)
    monitors = [Monitor(make_report(name=name), locate(tmp_path), None) for name in ("one", "two")]
    for monitor in monitors:
        monitor.update(make_snapshot(1, 10, 0.5))
    frame = screen.getvalue().rpartition("\x1b[J")[2]
    assert "one" in frame and "two" in frame
    handler.emit(logging.makeLogRecord({"msg": "[/mine]"}))
    assert screen.getvalue().endswith("\x1b[J\x1b[A[/mine]\n")
    print("Go on? ", end="", file=screen)
    monitors[0].update(make_snapshot(2, 20, 0.6))
    assert screen.getvalue().endswith("Go on? ")
    for monitor in monitors:
        monitor.finish(None)
    assert vars(screen) == {}


@pytest.mark.skipif(not shutil.which("tmux"), reason="tmux is not on PATH")
@pytest.mark.slow
def test_a_real_terminal_shows_progress_and_keeps_prints(tmp_path):
    job = """
        import os, time
        import raypipe as rp

        def slow(row):
            if row["id"] % 100 == 0:
                print("at", row["id"])
            time.sleep(0 if os.path.exists("hurry") else 0.01)
            return {"inverse": 1 / (row["id"] % 10)}

        print("counted", rp.range(5000).map(slow).count(executor="local", max_failures=0.5))
        input()
    """
    write_files(tmp_path, {"job.py": job})

    def tmux(*words):
        return run_command("tmux", "-S", "socket", *words, cwd=tmp_path).stdout

    def screen():
        return tmux("capture-pane", "-p", "-J", "-S", "-")

    tmux("-f", os.devnull, "new", "-d", "-x", "90", "-y", "12", sys.executable, "job.py")
    try:
        wait_until(lambda: all(s in screen() for s in ("rows/s", "failed in map [slow]")), 30)
        (tmp_path / "hurry").touch()
        wait_until(lambda: "counted 4500" in screen(), 30)
        lines = screen().splitlines()
    finally:
        tmux("kill-session")
    others = [line.rstrip() for line in lines if line.strip() and not line.startswith("raypipe")]
    assert others == [*(f"at {i}" for i in range(0, 5000, 100)), "counted 4500"]


def test_the_page_shows_the_bottleneck_failures_and_worst_files():
    text = Page(report_page(make_report(status="failed", error="Too many."))).text
    assert "The bottleneck is map [Locate], with 75%" in text
    for expected in ("Too many.", "7 rows in map [Locate]: KeyError", "in/b.csv:5", "zones[dest]"):
        assert expected in text
    assert "Worst filesFileFailedin/b.csv6in/a.csv1" in text


def test_all_text_is_escaped(capsys):
    group = make_group(HOSTILE, HOSTILE, text=HOSTILE)
    group.traceback, group.paths, group.nodes = HOSTILE, [HOSTILE] * 2, [HOSTILE]
    group.path_counts, group.examples[0].row = {HOSTILE: 1}, {HOSTILE: HOSTILE}
    report = make_report(
        **dict.fromkeys(["name", "status", "error", "run_dir", "run_id"], HOSTILE),
        stages=[StepStats(HOSTILE, HOSTILE, [], HOSTILE, seconds=1)],
        failures=[group],
        bad_files=[BadFile(HOSTILE, HOSTILE, HOSTILE)],
        outputs={HOSTILE: 1},
    )
    rows = [{HOSTILE: HOSTILE}]
    for html in (report_page(report), report._repr_html_(), rows_html(rows, more=False)):
        assert "script" not in dict(Page(html).tags)
        assert_harmless(html)
    print_rows(rows)
    for text in (str(report), repr(report), capsys.readouterr().out):
        assert_harmless(text)


def test_a_graph_of_thousands_of_steps_keeps_what_matters():
    steps = [
        StepStats(f"s{i}", "map", [f"s{j}" for j in (i - 1, i // 2) if 0 <= j < i], "p", seconds=1)
        for i in range(10_000)
    ]
    steps[7000].seconds, steps[9000].rows_failed = 50, 1
    html = report_page(make_report(stages=steps))
    picture = Page(html[html.index("<svg") : html.index("</svg>")])
    assert len(html) < 300_000
    assert "s7000" in picture.text and "s9000" in picture.text
    corners = [
        tuple(map(int, attributes["transform"][len("translate(") : -1].split()))
        for tag, attributes in picture.tags
        if tag == "g"
    ]
    assert len(corners) == MOST_STEPS
    for i, (x, y) in enumerate(corners):
        assert all(abs(x - u) >= WIDTH or abs(y - v) >= HEIGHT for u, v in corners[:i])


def test_a_report_reads_well():
    report = make_report(outputs={"out": 93}, bad_files=[BadFile("c.gz", "OSError", "cut off")])
    assert repr(report) == (
        "<Report: job.py succeeded in 2.5 s: 100 rows read, 93 written, 7 failed>"
    )
    assert str(report).splitlines()[1:] == [
        "  93 rows in out",
        "",
        "7 rows failed in map [Locate] with KeyError",
        "  in/b.csv:5: 'BQN'",
        "    job.py:7 in __call__: return zones[dest]",
        "  files: in/b.csv (6), in/a.csv (1)",
        "  1 of 7 shown: raypipe failures runs/r1 --step 'map [Locate]' --error KeyError",
        "",
        "1 file could not be read",
        "  c.gz: OSError: cut off",
        "",
        "Details are in runs/r1",
    ]


def test_rows_are_shown_briefly(capsys):
    rows = [
        {"id": 2**70, "image": np.zeros((64, 64, 3), "uint8"), "text": "x" * 10_000},
        {"id": None, "late": b"\0" * 5000},
    ]
    print_rows(rows)
    for text in (capsys.readouterr().out, Page(rows_html(rows, more=True)).text):
        for expected in (str(2**70), "<uint8 (64, 64, 3)>", "None", "<5,000 bytes>"):
            assert expected in text
        assert len(text) < 1000
    assert "The first 2 rows" in text
    print_rows([])
    assert capsys.readouterr().out == "(0 rows)\n"


def test_units_round_into_the_next_one():
    seconds = [0, 0.0002, 0.9999, 59.99, 3599.9]
    assert list(map(duration, seconds)) == ["0 ms", "<1 ms", "1.0 s", "1 min 0 s", "1 h 0 min"]
    assert list(map(size, [0, 999, 999_999, 1234e6])) == ["0 B", "999 B", "1 MB", "1.23 GB"]


def test_default_folders_are_private_and_pruned(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    with pytest.raises(SourceError, match="No run is in"):
        runs.latest_run_dir()

    def finished(name, **changes):
        folder = runs.new_run_dir(name)
        make_report(**changes).save(folder)
        return folder

    failed, plain, killed = finished("failed"), finished("plain"), runs.new_run_dir("killed")
    (failed / "failures.jsonl").write(b"{}\n")
    kept = [failed, finished("cut", bad_files=[BadFile("a", "b", "c")]), runs.new_run_dir("busy")]
    for folder, days in [(killed, 30), (plain, 1), *((folder, 1) for folder in kept)]:
        os.utime(folder.path, (time.time() - days * 86400,) * 2)
    for number in range(100):
        last = finished(f"run{number}")
    os.utime(last.path, (time.time() + 1,) * 2)
    runs.new_run_dir("under way")
    assert stat.S_IMODE(os.stat(last.path).st_mode) == 0o700
    assert all(folder.exists() for folder in kept) and not plain.exists() and not killed.exists()
    assert len(os.listdir(os.path.dirname(last.path))) <= runs.KEPT_RUNS + runs.PRUNE_EVERY + 3
    assert runs.latest_run_dir().path == last.path


def test_a_short_run_imports_nothing_heavy(tmp_path):
    job = """
        import sys
        import raypipe as rp

        rp.range(1000).map(lambda row: row).write_jsonl("out")
        print([name for name in ("ray", "structlog", "rich", "click") if name in sys.modules])
    """
    assert run_script(job, tmp_path).stdout == "[]\n"
