"""raypipe in a real Jupyter kernel."""

import os
import sys

import pytest
from jupyter_client import KernelManager
from jupyter_client.kernelspec import KernelSpec


class OwnKernel(KernelManager):
    @property
    def kernel_spec(self):
        argv = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
        return KernelSpec(argv=argv, language="python")


@pytest.fixture(scope="module")
def cell(tmp_path_factory):
    """Runs a cell, typing `typed` at its prompts. Gives its outputs by MIME type or stream."""
    manager = OwnKernel()
    env = os.environ | {"JPY_SESSION_NAME": "work/orders.ipynb", "RAYPIPE_EXECUTOR": "local"}
    manager.start_kernel(cwd=tmp_path_factory.mktemp("notebook"), env=env)
    client = manager.client()
    client.start_channels()

    def run(code, *typed):
        outputs, answers = {}, list(typed)

        def keep(message):
            content = message["content"]
            outputs.update(content.get("data", {}))
            if message["msg_type"] == "stream":
                outputs[content["name"]] = outputs.get(content["name"], "") + content["text"]
            elif message["msg_type"] == "error":
                outputs["error"] = content["ename"]

        client.execute_interactive(
            code, timeout=60, output_hook=keep, stdin_hook=lambda _: client.input(answers.pop(0))
        )
        return outputs

    try:
        client.wait_for_ready(120)
        run("import raypipe as rp\ncalls = []\ndef seen(row):\n    calls.append(1)\n    return row")
        yield run
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


def value(cell, expression):
    return cell(f"print({expression})")["stdout"].strip()


def test_a_dataset_shows_its_first_rows_and_leaves_no_trace(cell):
    cell("report = rp.range(3).write_jsonl('out', run_dir='run')\ncalls.clear()")
    shown = cell("with rp.options(run_dir='run'):\n    display(rp.range(10**6).map(seen))")
    assert "The first 10 rows" in shown["text/html"] and "stderr" not in shown
    assert int(value(cell, "len(calls)")) < 1000
    assert value(cell, "rp.last_report() is report, report.run_dir.endswith('run')") == "True True"


@pytest.mark.parametrize(
    "step",
    [
        "rows.sort('id')",
        "rows.group_by('id').aggregate(n=rp.count()).limit(3)",
        "rp.range(3).join(rows, on='id')",
        "rows.repartition(2)",
        "rp.range(3).map(rp.capture(lambda row, all: row, all=rows))",
    ],
)
def test_displaying_a_dataset_runs_no_shuffle(cell, step):
    shown = cell(f"calls.clear()\nrows = rp.range(1000).map(seen)\n{step}")
    assert "Not run" in shown["text/html"] and "map [seen]" in shown["text/html"]
    assert value(cell, "len(calls)") == "0"


def test_runs_are_named_after_their_notebook_and_cell(cell):
    names = [cell("rp.range(1).count()\nprint(rp.last_report().name)")["stdout"] for _ in "ab"]
    assert all(name.startswith("orders.ipynb cell ") for name in names) and len(set(names)) == 2


def test_explain_shows_as_text(cell):
    shown = cell("rp.range(3).map(seen).explain()")["text/plain"]
    assert shown.startswith("Stage 1") and "\n  map [seen]\n" in shown


def test_quiet_prints_nothing(cell):
    assert cell("rp.range(3).count(quiet=True)") == {"text/plain": "3"}


def test_debug_lands_on_the_failing_line(cell):
    cell("def parse(order):\n    return {'price': float(order['price'])}")
    failed = cell("rp.from_items([{'price': '1'}, {'price': 'free'}]).map(parse).collect()")
    assert failed["error"] == "RowError"
    shown = cell("%debug", "p 'the order is', order", "q")["stdout"]
    assert "parse" in shown.partition("\n")[0] and "('the order is', {'price': 'free'})" in shown
    assert "free" in cell("rp.last_report().failed_rows()")["text/html"]
