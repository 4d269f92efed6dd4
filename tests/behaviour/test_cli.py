"""The `raypipe` command."""

import json
import signal
import sys

import pytest
from click.testing import CliRunner

from raypipe.cli import main
from raypipe.io.storage.files import locate
from raypipe.monitor.report import BadFile, Report
from tests.support.processes import finish, run_command, start_command, wait_until, write_files

FILES = {
    "in/a.jsonl": '{"n": 1}\n{"n": 0}\n{"n": 4}\n{"n": 2}\n',
    "job/steps.py": """
        def invert(row):
            return {"inverse": 1 / row["n"]}
    """,
    "job/job.py": """
        import sys
        import raypipe as rp
        from steps import invert

        if __name__ == "__main__":
            print(sys.argv[1:])
            rp.read_jsonl("in").map(invert).write_jsonl("out")
    """,
    "job/job.yaml": """
        nodes:
          out: {op: write_jsonl, input: invert, folder: out}
          invert: {op: map, input: raw, fn: "steps:invert"}
          raw: {op: read_jsonl, paths: in}
    """,
}
JOBS = ["job/job.py", "job/job.yaml"]
COMMAND = (sys.executable, "-m", "raypipe")


@pytest.fixture
def raypipe(tmp_path):
    """Runs the command in a process of its own, beside FILES."""
    write_files(tmp_path, FILES)
    home = {"HOME": str(tmp_path)}
    return lambda *words: run_command(*COMMAND, *words, cwd=tmp_path, env=home, check=False)


def invoke(*words):
    return CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)


@pytest.mark.parametrize("job", JOBS)
@pytest.mark.slow
def test_run_then_look_at_the_latest_run(raypipe, tmp_path, job):
    done = raypipe("run", job, "--max-failures", "25%", "--log-format", "json")
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stderr.splitlines()[-1])["rows_written"] == 3
    (failure,) = map(json.loads, raypipe("failures", "--json").stdout.splitlines())
    assert (failure["paths"], failure["line"], failure["row"]) == (["in/a.jsonl"], 2, {"n": 0})
    shown = raypipe("report").stdout
    assert job.removeprefix("job/") in shown and "4 rows read, 3 written, 1 failed" in shown


@pytest.mark.parametrize("job", JOBS)
@pytest.mark.slow
def test_a_failed_job_exits_1_without_our_traceback(raypipe, job):
    done = raypipe("run", job)
    assert done.returncode == 1
    assert "raypipe.RowError" in done.stderr and "steps.py:2" in done.stderr
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize("job", JOBS)
@pytest.mark.slow
def test_explain_runs_nothing(raypipe, tmp_path, job):
    done = raypipe("explain", job)
    assert done.returncode == 0, done.stderr
    assert "invert" in done.stdout and not (tmp_path / "out").exists()


@pytest.mark.slow
def test_a_script_gets_its_arguments(raypipe):
    done = raypipe("run", "job/job.py", "--max-failures=1", "--", "--day", "3")
    assert (done.returncode, done.stdout) == (0, "['--day', '3']\n")


@pytest.mark.parametrize(
    ("command", "source", "code", "said"),
    [
        ("run", "def f():\n    1 / 0\nf()", 1, 'own.py", line 2, in f'),
        ("run", "def (", 1, "SyntaxError"),
        ("run", "raise SystemExit(7)", 7, ""),
        ("explain", "pass", 1, "ran no action"),
    ],
)
@pytest.mark.slow
def test_a_scripts_own_ending(raypipe, tmp_path, command, source, code, said):
    (tmp_path / "own.py").write_text(source)
    done = raypipe(command, "own.py")
    assert done.returncode == code and said in done.stderr
    assert "runpy" not in done.stderr and "cli.py" not in done.stderr


def test_ctrl_c_exits_130_and_leaves_a_report(tmp_path):
    job = """
        import pathlib, time
        import raypipe as rp

        rp.range(9).map(lambda row: (pathlib.Path("began").touch(), time.sleep(60))).count()
    """
    write_files(tmp_path, {"job.py": job})
    process = start_command(
        *(*COMMAND, "run", "job.py", "--run-dir", "run"),
        cwd=tmp_path,
        # A shell starts background jobs, this test run perhaps, with the signal ignored.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    wait_until((tmp_path / "began").exists)
    process.send_signal(signal.SIGINT)
    done = finish(process, check=False)
    assert done.returncode == 130 and "Traceback" not in done.stderr
    assert Report.load(locate(tmp_path / "run")).status == "stopped"


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("run missing.py", "does not exist"),
        ("run in/a.jsonl", ".py, .yaml or .yml"),
        ("run job/job.py --max-failures 1.5", "not a count"),
        ("run job/job.py --max-failures nan", "not a count"),
        ("run job/job.py --workers 0", "--workers"),
        ("run job/job.yaml extra", "takes no arguments"),
    ],
)
def test_a_wrong_command_line_exits_2(tmp_path, monkeypatch, words, said):
    write_files(tmp_path, FILES)
    monkeypatch.chdir(tmp_path)
    done = invoke(*words.split())
    assert done.exit_code == 2 and said in done.stderr


def test_submit_passes_the_run_flags_on(tmp_path, monkeypatch):
    calls = []
    monkeypatch.setattr("raypipe.api.submit.submit", lambda *a, **k: calls.append((a, k)) or 3)
    write_files(tmp_path, FILES)
    monkeypatch.chdir(tmp_path)
    flags = "--max-failures 100% --no-optimize --address http://head:8265 --run-dir runs -- -x"
    assert invoke("submit", "job/job.py", *flags.split()).exit_code == 3
    passed = ["--max-failures", "1.0", "--no-optimize", "--", "-x"]
    assert calls == [
        (("job/job.py", "http://head:8265", passed), {"working_dir": None, "run_dir": "runs"})
    ]


@pytest.fixture
def run_dir(tmp_path):
    """300 failures, and the start of one more."""
    records = (
        {
            "stage": "map [Locate]" if line % 3 else "read_csv",
            "error": "KeyError" if line % 2 else "ValueError",
            "message": "\x1b[2Jbad\nvalue",
            "paths": [f"in/{line % 10}.csv"],
            "line": line,
            "node": "n",
            "row": {"secret": line},
        }
        for line in range(1, 301)
    )
    (tmp_path / "failures.jsonl").write_text("\n".join([*map(json.dumps, records), '{"sta']))
    report = Report("r", "elsewhere", "job.py", "ray", "succeeded", 0.0, rows_failed=300)
    report.bad_files = [BadFile("in/cut.gz", "OSError", "truncated")]
    report.save(locate(tmp_path))
    (tmp_path / "report.html").touch()
    return tmp_path


@pytest.mark.parametrize(
    ("filters", "count"),
    [
        ("", 300),
        ("--step locate", 200),
        ("--error KeyError", 150),
        ("--error Error", 0),
        ("--path 3.csv", 30),
        ("--path [12].csv", 60),
        ("--step read --error KeyError --path in/3", 10),
        ("--limit 4", 4),
    ],
)
def test_failures_filters(run_dir, filters, count):
    lines = invoke("failures", run_dir, "--json", *filters.split()).stdout.splitlines()
    assert len(list(map(json.loads, lines))) == count


def test_failures_lists_a_few_and_counts_all(run_dir):
    text = invoke("failures", run_dir).stdout
    assert text.startswith("in/1.csv:1  map [Locate]  KeyError: \\x1b[2Jbad\\nvalue\n")
    for expected in ("and 250 more", "300 failures", "100  map [Locate]  KeyError", "in/cut.gz"):
        assert expected in text
    assert "secret" not in text
    assert '{"secret":1}' in invoke("failures", run_dir, "--rows").stdout


def test_report_opens_the_page_when_asked(run_dir, monkeypatch):
    opened = []
    monkeypatch.setattr("webbrowser.open", opened.append)
    assert "300 failed" in invoke("report", run_dir).stdout
    assert json.loads(invoke("report", run_dir, "--json").stdout)["rows_failed"] == 300
    assert opened == []
    invoke("report", run_dir, "--open")
    assert opened == [(run_dir / "report.html").as_uri()]


@pytest.mark.parametrize("command", ["failures", "report"])
def test_a_wrong_folder_is_an_error(tmp_path, command):
    done = invoke(command, tmp_path)
    assert done.exit_code == 1 and "is not a run's folder" in done.stderr
