"""report.html: one page with no scripts and nothing to fetch."""

import time
from collections import Counter

import msgspec

from raypipe.core.errors import shortlist
from raypipe.core.failures import FailureGroup
from raypipe.monitor.diagram import MOST_STEPS, diagram, notable
from raypipe.monitor.markup import Html, join, table, tag
from raypipe.monitor.report import Report
from raypipe.monitor.units import counted, duration, size

MOST_TABLE_STEPS = 500
MOST_GROUPS = 50
MOST_FILES = 10
MOST_BAD_FILES = 100

_HEAD = Html("""<meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<style>
:root { color-scheme: light dark; --page: #f6f7f9; --card: #fff; --ink: #1c2330; --soft: #5d6778;
  --line: #d9dee6; --bad: #c0262d; --good: #18794e; --slow: #b45309; --time: #3b74d9 }
@media (prefers-color-scheme: dark) { :root { --page: #14171c; --card: #1d2128; --ink: #e6e9ef;
  --soft: #9aa4b5; --line: #39404d; --bad: #ff8589; --good: #4cc38a; --slow: #f5a94a } }
body { max-width: 1080px; margin: 0 auto; padding: 24px; background: var(--page);
  color: var(--ink); font: 14px/1.45 system-ui, sans-serif; overflow-wrap: anywhere }
h1 { margin: 0; font-size: 22px } h2 { margin: 0 0 8px; font-size: 16px } p { margin: 4px 0 12px }
h1 span { margin-left: 12px; font-size: 15px } small, th, dt, .soft { color: var(--soft) }
.succeeded { color: var(--good) } .stopped { color: var(--slow) }
.failed, .bad { color: var(--bad); fill: var(--bad) }
section, dl div { padding: 14px 18px; background: var(--card); border: 1px solid var(--line);
  border-radius: 8px } section { margin-top: 14px; overflow-x: auto }
dl { display: flex; flex-wrap: wrap; gap: 14px; margin: 0 } dl div { flex: 1; white-space: nowrap }
dd { margin: 0; font-size: 20px; font-weight: 600 }
table { width: 100%; margin-top: 8px; border-collapse: collapse }
th, td { padding: 5px 16px 5px 0; border-bottom: 1px solid var(--line); text-align: left;
  vertical-align: top } th { font-weight: 500; white-space: nowrap }
tbody tr:last-child td { border: 0 } td:first-child { min-width: 160px }
.numbers :is(td, th):not(:first-child), .steps :is(td, th):nth-child(n+3) { text-align: right;
  white-space: nowrap; font-variant-numeric: tabular-nums }
.examples td:nth-child(2) { min-width: 160px }
pre, code { font: 12px/1.5 ui-monospace, monospace; white-space: pre-wrap }
pre { margin: 8px 0; padding: 10px 12px; background: var(--page); border-radius: 6px }
details { padding: 8px 0; border-top: 1px solid var(--line) } summary { cursor: pointer }
svg { display: block; margin: 0 auto } text { fill: var(--soft); font-size: 12px }
.name { fill: var(--ink); font-size: 13px; font-weight: 600 } .time { fill: var(--time) }
.box { fill: var(--page); stroke: var(--line) } .slowest .time { fill: var(--slow) }
.slowest .box { stroke: var(--slow); stroke-width: 2 }
.edge { fill: none; stroke: var(--soft); stroke-linejoin: round }
.indirect { stroke-dasharray: 3 3 }
</style>""")


def report_page(report: Report, siblings: object = ()) -> str:
    started = time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(report.started))
    where = f"{report.executor} executor, {counted(report.workers, 'worker')}"
    body = tag(
        "body",
        tag("h1", report.name, " ", tag("span", report.status, class_=report.status)),
        tag("p", f"{started} · {where} · run {report.run_id}", class_="soft"),
        _totals(report),
        _section("Why it ended", tag("pre", report.error)) if report.error else None,
        _graph(report) if report.stages else None,
        _failures(report) if report.failures else None,
        _worst_files(report),
        _bad_files(report) if report.bad_files else None,
        _section("Steps", _steps(report, MOST_TABLE_STEPS)) if report.stages else None,
        _outputs(report) if report.outputs else None,
    )
    head = tag("head", _HEAD, tag("title", f"{report.name}: raypipe run"))
    return f"<!doctype html>{tag('html', head, body, lang='en')}"


def report_fragment(report: Report) -> str:
    """For a notebook, whose own style it takes."""
    groups = [_group(group, is_open=False) for group in report.failures[:MOST_FILES]]
    return str(
        tag(
            "div",
            tag("p", tag("b", report.headline)),
            tag("pre", report.error) if report.error else None,
            _steps(report, MOST_STEPS),
            *groups,
            _bad_files(report) if report.bad_files else None,
            tag("small", f"Details are in {report.run_dir}"),
        )
    )


def _section(title: str, *content: object) -> Html:
    return tag("section", tag("h2", title), *content)


def _omitted(total: int, most: int, noun: str) -> Html | None:
    text = f"{most:,} of {counted(total, noun)} are shown. report.json has them all."
    return tag("p", text, class_="soft") if total > most else None


def _totals(report: Report) -> Html:
    def total(label: str, value: str, bad: bool = False) -> Html:
        return tag("div", tag("dt", label), tag("dd", value, class_="bad" if bad else ""))

    return tag(
        "dl",
        total("Rows read", f"{report.rows_read:,}"),
        total("Rows written", f"{report.rows_written:,}"),
        total("Rows failed", f"{report.rows_failed:,}", bad=report.rows_failed > 0),
        total("Read", size(report.bytes_read)),
        total("Written", size(report.bytes_written)),
        total("Time", duration(report.seconds)),
    )


def _graph(report: Report) -> Html:
    verdict = None
    if slowest := report.bottleneck:
        share = slowest.seconds / sum(step.seconds for step in report.stages)
        cost = f", with {share:.0%} of the workers' busy time ({duration(slowest.seconds)})."
        verdict = tag("p", "The bottleneck is ", tag("b", slowest.name), cost)
    omitted = _omitted(len(report.stages), MOST_STEPS, "step")
    return _section("Graph", verdict, omitted, diagram(report.stages, slowest))


def _steps(report: Report, most: int) -> Html:
    rows = [
        (
            step.name,
            step.pool,
            f"{step.rows_in:,}",
            f"{step.rows_out:,}",
            tag("span", f"{step.rows_failed:,}", class_="bad") if step.rows_failed else 0,
            duration(step.seconds),
        )
        for step in notable(report.stages, most)
    ]
    headings = ["Step", "Pool", "Rows in", "Rows out", "Failed", "Busy time"]
    return join([_omitted(len(report.stages), most, "step"), table(headings, rows, "steps")])


def _failures(report: Report) -> Html:
    groups = [_group(group, is_open=i < 3) for i, group in enumerate(report.failures[:MOST_GROUPS])]
    return _section("Failures", _omitted(len(report.failures), MOST_GROUPS, "group"), *groups)


def _group(group: FailureGroup, is_open: bool) -> Html:
    count = tag("b", counted(group.count, "row"), class_="bad")
    examples = [
        (example.location, example.message, tag("code", _row_text(example.row)))
        for example in group.examples
    ]
    places = [f"Files: {shortlist(group.paths)}."] if group.paths else []
    places += [f"Nodes: {shortlist(group.nodes)}."] if group.nodes else []
    return tag(
        "details",
        tag("summary", count, " in ", tag("b", group.stage), f": {group.error}"),
        tag("pre", group.traceback) if group.traceback else None,
        table(["Example", "Message", "Row"], examples, "examples"),
        tag("small", " ".join(places)),
        **({"open": ""} if is_open else {}),
    )


def _row_text(row: object) -> str:
    text = msgspec.json.format(msgspec.json.encode(row, enc_hook=repr), indent=0).decode()
    return text if len(text) <= 600 else f"{text[:600]}..."


def _worst_files(report: Report) -> Html | None:
    counts: Counter[str] = Counter()
    for group in report.failures:
        counts.update(group.path_counts)
    rows = [(path, f"{count:,}") for path, count in counts.most_common(MOST_FILES)]
    return _section("Worst files", table(["File", "Failed"], rows, "numbers")) if rows else None


def _bad_files(report: Report) -> Html:
    rows = [(file.path, file.error, file.message) for file in report.bad_files[:MOST_BAD_FILES]]
    omitted = _omitted(len(report.bad_files), MOST_BAD_FILES, "file")
    return _section("Unreadable files", omitted, table(["File", "Error", "Message"], rows))


def _outputs(report: Report) -> Html:
    rows = [(folder, f"{count:,}") for folder, count in report.outputs.items()]
    return _section("Outputs", table(["Folder", "Rows"], rows, "numbers"))
