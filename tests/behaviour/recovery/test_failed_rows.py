"""Getting at what failed: the rows, read again from their files, and the error in a debugger."""

import json
import pickle
import sys
import traceback

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import raypipe as rp
from tests.support.jobs import write_jsonl
from tests.support.processes import run_command, run_script, write_files

ROWS = [{"id": n, "text": f"row {n}\n" + "x" * 5000 * (n == 7), "k": n % 3} for n in range(200)]
BAD = [row for row in ROWS if row["id"] % 50 in (7, 8)]


def check(number):
    return 1 / (number % 50 not in (7, 8))


def failing(dataset):
    return dataset.map(check, inputs="id", outputs="checked").select("checked")


def source(kind, folder):
    if kind == "items":
        return rp.from_items(ROWS)
    for name, rows in ("a", ROWS[:120]), ("b", ROWS[120:]):
        path = folder / f"{name}.{kind}"
        if kind == "jsonl":
            write_jsonl(path, rows)
        elif kind == "parquet":
            pq.write_table(pa.Table.from_pylist(rows), path, row_group_size=30)
        else:
            lines = (f'{row["id"]};"{row["text"]}";{row["k"]}\n' for row in rows)
            path.write_text("id;text;k\n" + "".join(lines))
    options = {"schema": {"k": pa.int8()}, "delimiter": ";"} if kind == "csv" else {}
    return getattr(rp, f"read_{kind}")(folder / f"*.{kind}", **options)


@pytest.mark.parametrize("kind", ["jsonl", "csv", "parquet", "items"])
def test_failed_rows_are_whole(executor, tmp_path, kind):
    rows = failing(source(kind, tmp_path))
    report = rows.write_jsonl(tmp_path / "out", max_failures=8, split_bytes=1000)
    assert report.failed_rows().collect() == BAD
    assert rp.failed_rows(report.run_dir).collect(split_bytes=700) == BAD
    failing(report.failed_rows().filter(rp.col("id") > 100)).count(max_failures=8)
    assert rp.last_report().failed_rows().collect() == BAD[4:]


def test_another_process_reads_them_from_any_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    kinds = ["jsonl", "csv", "parquet", "items"]
    for kind in kinds:
        failing(source(kind, type(tmp_path)("."))).count(max_failures=8, run_dir=f"{kind}-run")
    job = """
        import json, sys
        import raypipe as rp

        for kind in sys.argv[1:]:
            try:
                print(json.dumps(rp.failed_rows(f"../{kind}-run").collect()))
            except rp.SourceError as error:
                print(error)
    """
    *found, refusal = run_script(job, tmp_path / "elsewhere", *kinds).stdout.splitlines()
    assert list(map(json.loads, found)) == [BAD] * 3
    assert "from_items held rows or code" in refusal


def test_each_row_comes_once_through_joins_unions_and_flat_maps(executor, tmp_path):
    others = [{"id": 1007, "k": 0}, {"id": 1000, "k": 1}]
    lookup = rp.from_items([{"k": k, "name": str(k)} for k in range(3)])
    rows = source("jsonl", tmp_path).union(rp.from_items(others)).join(lookup, on="k")
    failing(rows.flat_map(lambda row: [row, row])).count(max_failures=18)
    assert rp.last_report().failed_rows().collect() == [*BAD, others[0]]


def test_records_that_were_never_rows_are_left_out_aloud(tmp_path, capfd):
    (tmp_path / "a.jsonl").write_text('{"id": 1}\n{oops\n{"id": 7}\n{oops\n')
    failing(rp.read_jsonl(tmp_path / "a.jsonl")).count(max_failures=3)
    assert rp.last_report().failed_rows().collect() == [{"id": 7}]
    assert "records left out" in capfd.readouterr().err
    assert rp.last_report().failed_rows().collect() == []


def test_what_cannot_be_read_again_is_refused(tmp_path):
    def total(group):
        raise ValueError("no total")

    rows = source("jsonl", tmp_path).map(check, inputs="id", outputs="checked")
    rows.group_by("k").map_groups(total).count(max_failures=1.0)
    report = rp.last_report()
    with pytest.raises(rp.SourceError, match=r"map_groups \[total\] has no line"):
        report.failed_rows()
    assert report.failed_rows(step="check").collect() == BAD
    with pytest.raises(rp.SourceError, match="No step's name contains 'chek'"):
        report.failed_rows(step="chek")
    write_jsonl(tmp_path / "b.jsonl", ROWS[100:])
    with pytest.raises(rp.SourceError, match=r"b\.jsonl has changed"):
        report.failed_rows(step="check").collect()


def parse(order):
    text = order["price"]
    return {"price": float(text)}


@pytest.mark.parametrize("action", ["collect", "iter_rows", "sorted"])
def test_a_row_error_ends_in_the_failing_frame(tmp_path, action):
    rows = [{"id": n, "price": "free" if n in (1500, 1700) else "1"} for n in range(2000)]
    orders = rp.read_jsonl(write_jsonl(tmp_path / "a.jsonl", rows))
    orders = orders.sort("id", descending=True) if action == "sorted" else orders
    with pytest.raises(rp.RowError) as raised:
        list(getattr(orders.map(parse), action.replace("sorted", "collect"))(executor="local"))
    error = raised.value
    assert type(error.__cause__) is ValueError
    frame, line = list(traceback.walk_tb(error.__traceback__))[-1]
    assert (frame.f_code.co_name, line) == ("parse", parse.__code__.co_firstlineno + 2)
    assert frame.f_locals["text"] == "free"
    assert frame.f_locals["order"] == rows[error.failure.line - 1]
    assert str(pickle.loads(pickle.dumps(error))) == str(error)


def test_an_init_error_ends_in_the_constructor():
    class Model:
        def __init__(self):
            raise OSError("no weights")

        def __call__(self, row):
            return row

    with pytest.raises(rp.InitError) as raised:
        rp.range(1).map(Model).count(executor="local")
    assert type(raised.value.__cause__) is OSError
    assert raised.traceback[-1].name == "__init__"


def test_pytest_pdb_lands_on_the_failing_line(tmp_path):
    test = """
        import raypipe as rp

        def parse(row):
            return {"price": float(row["price"])}

        def test_it():
            rp.from_items([{"price": "1"}, {"price": "free"}]).map(parse).collect()
    """
    write_files(tmp_path, {"test_it.py": test, "typed": "p row\nq\n"})
    with (tmp_path / "typed").open() as typed:
        command = sys.executable, "-m", "pytest", "--pdb", "--tb=no"
        shown = run_command(*command, cwd=tmp_path, stdin=typed, check=False).stdout
    assert '-> return {"price": float(row["price"])}' in shown
    assert "(Pdb) {'price': 'free'}" in shown
