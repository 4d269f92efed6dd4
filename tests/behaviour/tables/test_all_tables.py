"""What every kind of table promises."""

import json
import os
import pickle
import signal
import sys
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path
from zoneinfo import ZoneInfo

import pyarrow as pa
import pytest

import raypipe as rp
from raypipe.driver.recovery import failed_sources
from tests.support import tables
from tests.support.processes import REPOSITORY, run_script
from tests.support.tables import ids

SCHEMA = pa.schema(
    {
        "id": pa.int64(),
        "text": pa.string(),
        "price": pa.decimal128(12, 4),
        "at": pa.timestamp("us", "UTC"),
        "local": pa.timestamp("us"),
        "day": pa.date32(),
        "ok": pa.bool_(),
        "share": pa.float64(),
        "data": pa.binary(),
        "tags": pa.list_(pa.string()),
        "basket": pa.list_(pa.struct({"sku": pa.string(), "sizes": pa.list_(pa.int64())})),
    }
)
ROWS = [
    dict.fromkeys(SCHEMA.names) | {"id": 0},
    {
        "id": 2**63 - 1,
        "text": "'); DROP TABLE orders; -- \\ é \n",
        "price": Decimal("-10000.0001"),
        "at": datetime(2024, 10, 27, 2, 30, 0, 1, ZoneInfo("Asia/Kolkata")),
        "local": datetime(1900, 1, 2, 3, 4, 5),
        "day": date(9999, 12, 31),
        "ok": False,
        "share": 0.1 + 0.2,
        "data": b"\0\xff",
        "tags": ["a", None, '"{}'],
        "basket": [{"sku": "x", "sizes": [1, None]}, None],
    },
    dict.fromkeys(SCHEMA.names) | {"id": 2, "text": "", "tags": [], "basket": [], "data": b""},
]


def by_id(rows):
    return sorted(rows, key=lambda row: row["id"])


def put(folder, name, numbers):
    folder.mkdir(exist_ok=True)
    (folder / name).write_text("".join(json.dumps({"id": n}) + "\n" for n in numbers))


def test_values_survive_in_a_new_table_and_an_existing_one(any_table, executor):
    if isinstance(any_table, tables.Iceberg):
        any_table.create(SCHEMA)
    any_table.write(rp.from_items(ROWS), block_rows=1)
    assert any_table.read().collect() == ROWS
    any_table.write(any_table.read(), mode="append")
    assert by_id(any_table.read().collect()) == by_id(ROWS * 2)
    if not isinstance(any_table, tables.Sql):  # pyiceberg reads a null list of structs as empty
        assert by_id(any_table.rows())[2:] == by_id(ROWS * 2)[2:]
        assert by_id(any_table.rows())[0] | {"basket": None} == ROWS[0]
    assert any_table.leftovers() == []


def test_a_dataset_can_be_pickled_and_materialized(table):
    table.write(rp.range(3))
    held = pickle.loads(pickle.dumps(table.read())).materialize()
    assert held.map(lambda row: {"id": 2 // row["id"]}).count(max_failures=1) == 2


def test_modes(table):
    table.write(rp.range(2))
    with pytest.raises(rp.OutputError, match="already has rows"):
        table.write(rp.range(1))
    table.write(rp.range(1), mode="append")
    with pytest.raises(rp.RowError):
        table.write(rp.range(9).map(lambda row: {"id": 1 // (8 - row["id"])}), mode="overwrite")
    with pytest.raises(rp.SchemaError, match=r"no column 'ID'. Did you mean 'id'"):
        table.write(rp.from_items([{"ID": 1}]), mode="append")
    with pytest.raises(rp.GraphError, match="Two writes"):
        rp.run(*(table.write(rp.range(n), mode="append", lazy=True) for n in (1, 2)))
    assert ids(table) == [0, 0, 1] and table.leftovers() == []
    table.write(table.read().map(lambda row: {"id": row["id"] + 5}), mode="overwrite")
    assert ids(table) == [5, 5, 6]
    table.write(rp.range(0), mode="overwrite")
    assert ids(table) == [] and list(table.read().to_pandas().columns) == ["id"]


def test_a_row_that_does_not_fit_is_one_failure_and_can_be_replayed(any_table, tmp_path):
    any_table.create([pa.field("id", pa.int64(), nullable=False)])
    put(tmp_path / "in", "a.jsonl", [1, "2", 3.5, None, 2**63, 6.0])
    rows = rp.read_jsonl(tmp_path / "in")
    report = any_table.write(rows, max_failures=4, run_dir=tmp_path / "run")
    assert sorted(row["line"] for row in rp.read_failures(report.run_dir).collect()) == [2, 3, 4, 5]
    assert ids(any_table) == [1, 6] and report.rows_written == 2
    mended = rows.map(lambda row: {"id": 0})
    for _ in range(2):
        any_table.write(mended, replay=tmp_path / "run", max_failures=4)
    assert ids(any_table) == [0, 0, 0, 0, 1, 6]


def test_a_failed_row_of_a_table_is_located_and_replayed(table, tmp_path):
    def job(zero, **options):
        shares = table.read().map(lambda row: {"share": 60 // (row["id"] - 3 or zero)})
        return shares.write_jsonl(tmp_path / "out", max_failures=1, split_bytes=128, **options)

    table.write(rp.range(6))
    report = job(0, run_dir=tmp_path / "run")
    [failure] = rp.read_failures(report.run_dir).collect()
    assert failure["line"] == 4 and (
        "orders" in failure["paths"][0] or Path(failure["paths"][0]).exists()
    )
    assert report.failed_rows().collect() == [{"id": 3}]
    job(1, replay=tmp_path / "run")
    assert sorted(r["share"] for r in rp.read_jsonl(tmp_path / "out").collect()) == [
        -60,
        -30,
        -20,
        30,
        60,
        60,
    ]
    with pytest.raises(rp.OutputError, match="input too"):
        table.write(
            table.read().map(lambda r: {"id": 6 // r["id"]}), mode="overwrite", max_failures=1
        )
    table.write(rp.range(7), mode="overwrite")
    with pytest.raises(rp.SourceError, match="since its rows failed"):
        report.failed_rows().collect()


def test_failed_rows_are_read_again_from_the_record_alone(delta, sqlite, tmp_path):
    for table in (delta, sqlite):
        table.write(rp.range(3))
        rows = table.read().map(lambda row: {"id": 1 // (row["id"] - 1)})
        rows.count(max_failures=1, run_dir=tmp_path / type(table).__name__)
        failed_sources.kept.clear()
        assert rp.failed_rows(tmp_path / type(table).__name__).collect() == [{"id": 1}]


def test_a_replay_is_refused_once_its_table_was_overwritten(table, tmp_path):
    rows = rp.range(3).map(lambda row: {"id": 6 // row["id"]})
    table.write(rows, max_failures=1, run_dir=tmp_path / "run")
    table.write(rp.range(3), mode="overwrite")
    with pytest.raises(rp.CheckpointError, match="no longer holds"):
        table.write(rows, replay=tmp_path / "run")


def test_an_incremental_output_takes_each_file_once(table, tmp_path):
    def run():
        return table.write(rp.read_jsonl(tmp_path / "in"), incremental=True).rows_written

    put(tmp_path / "in", "b.jsonl", [1, 2])
    assert (run(), run()) == (2, 0)
    table.write(rp.range(1), mode="append")
    put(tmp_path / "in", "a.jsonl", [3])
    assert (run(), ids(table)) == (1, [0, 1, 2, 3])
    table.write(rp.range(1), mode="overwrite")
    with pytest.raises(rp.OutputError, match="no incremental run wrote"):
        run()
    table.write(rp.range(0), mode="overwrite")
    assert run() == 3


def test_a_run_that_is_overtaken_takes_only_what_is_left(table, tmp_path):
    def overtake(row):
        if not (tmp_path / "done").exists():
            (tmp_path / "done").touch()
            table.write(rp.read_jsonl(tmp_path / "in/a.jsonl"), incremental=True, executor="local")
        return row

    put(tmp_path / "in", "a.jsonl", [1, 2])
    put(tmp_path / "in", "b.jsonl", [3])
    table.write(rp.read_jsonl(tmp_path / "in").map(overtake), incremental=True, executor="local")
    assert ids(table) == [1, 2, 3] and table.leftovers() == []


def test_a_killed_actor_doubles_and_loses_nothing(table, tmp_path, on_ray):
    mark = tmp_path / "died"

    def die_once(row):
        if row["id"] == 39_000 and not mark.exists():
            mark.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return row

    table.write(rp.range(40_000).map(die_once), workers=1)
    assert mark.exists() and ids(table) == list(range(40_000)) and table.leftovers() == []


# It forks for each run, so that the libraries are imported once.
KILLED_DRIVERS = """
    import os, pickle, signal, sys, traceback
    from pathlib import Path
    import deltalake, pyiceberg.catalog.sql, pyiceberg.io.pyarrow, pyarrow.parquet
    import adbc_driver_postgresql, adbc_driver_sqlite, pandas, sqlalchemy.dialects.sqlite
    import raypipe as rp
    from raypipe.io.tables import delta_sink, iceberg_sink
    from raypipe.io.tables.sql import postgres_sink, sqlite_sink

    table = pickle.loads(Path("table").read_bytes())
    # The calls by which a commit changes anything. It is killed before and after each.
    STEPS = {"write", "remove", "_commit", "commit_transaction", "publish"}
    STEPS |= {"insert", "_record", "abort"}

    def start(job, dies_at=None):
        if pid := os.fork():
            return pid
        left = dies_at

        def watch(frame, event, _):
            nonlocal left
            if event in ("call", "return") and frame.f_code.co_name in STEPS:
                caller = frame.f_back.f_code.co_filename
                if "/tables/" in caller and (left := left - 1) < 0:
                    os.kill(os.getpid(), signal.SIGKILL)

        if dies_at is not None:
            commit = rp.driver.outputs.Outputs.commit
            rp.driver.outputs.Outputs.commit = lambda self: (sys.setprofile(watch), commit(self))
        try:
            job()
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)

    def was_killed(pid):
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        assert status in (0, -signal.SIGKILL)
        return bool(status)

    def add(n):
        Path(f"in/{n}.jsonl").write_text(f'{{"id": {n}}}')

    Path("in").mkdir()
    options = {"executor": "local", "quiet": True}
    incremental = lambda: table.write(rp.read_jsonl("in"), incremental=True, **options)
    resumed = lambda: table.write(
        rp.from_items([{"id": -n - 1}]), mode="append", checkpoint=f"saved/{n}", **options
    )
    add(0)
    rp.read_jsonl("in").write_parquet("warm", checkpoint="saved/warm", **options)
    assert not any(map(was_killed, [start(incremental), start(incremental)]))
    for n in range(1, 99):
        add(n)
        job = (incremental, resumed)[n % 2]
        killed = [was_killed(start(job, n - 1)), was_killed(start(job))]
        if killed == [False, False]:
            break
    assert not was_killed(start(incremental))
    print(n)
"""


def test_a_driver_killed_at_each_step_of_the_commit_gives_each_row_once(table, tmp_path):
    (tmp_path / "table").write_bytes(pickle.dumps(table))
    last = int(run_script(KILLED_DRIVERS, tmp_path, env={"PYTHONPATH": str(REPOSITORY)}).stdout)
    assert last > 3
    assert ids(table) == sorted([*range(last + 1), *(-n - 1 for n in range(1, last + 1, 2))])
    assert table.leftovers() == [] or not isinstance(table, tables.Sql)


@pytest.mark.parametrize(
    ("module", "extra", "call"),
    [
        ("deltalake", "delta", lambda: rp.read_delta("t")),
        ("deltalake", "delta", lambda: rp.range(1).write_delta("t")),
        ("pyiceberg.table", "iceberg", lambda: rp.read_iceberg(None)),
        ("adbc_driver_sqlite", "sql", lambda: rp.read_sql("sqlite:///a.db", "t")),
        ("adbc_driver_postgresql", "sql", lambda: rp.range(1).write_sql("postgresql:///d", "t")),
    ],
)
def test_a_missing_library_names_its_extra(module, extra, call, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(rp.MissingExtraError, match=f"'{extra}' extra"):
        call()
