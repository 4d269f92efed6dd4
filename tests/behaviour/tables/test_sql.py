"""PostgreSQL and SQLite, checked with psql and Python's sqlite3."""

import os
import random
import signal
import sqlite3
import traceback
import uuid
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from time import sleep

import pytest

import raypipe as rp
from raypipe.io.tables.sql import postgres_reading
from tests.support.postgres import PASSWORD
from tests.support.tables import ids

WAYS = {
    "table": ("orders", None),
    "by id": ("orders", "id"),
    "by a key with ties and nulls": ("SELECT * FROM orders; -- all", "kind"),
    "in any order": ("SELECT * FROM orders ORDER BY random()", None),
}


def fill(database, count):
    database.run(
        "CREATE TABLE orders AS WITH RECURSIVE n(id) AS (SELECT 0 UNION ALL SELECT id + 1 FROM n "
        f"WHERE id < {count - 1}) SELECT id, nullif(id % 7, 3) || '''' AS kind FROM n"
    )


def failures():
    found = rp.read_failures(rp.last_report().run_dir).collect()
    return {row["line"]: row["message"] for row in found}


@pytest.fixture
def small_splits(monkeypatch):
    monkeypatch.setattr(postgres_reading, "_PAGES", 8)
    with rp.options(split_bytes=100_000):
        yield


@pytest.mark.parametrize("way", WAYS)
def test_a_read_is_of_one_snapshot(database, way, small_splits):
    def change(row):
        if not changed:
            changed.append(database.run("UPDATE orders SET id = -id, kind = 'new'"))
        return row

    fill(database, 9000)
    changed, (query, key) = [], WAYS[way]
    rows = database.read(query, partition_by=key).map(change).collect(executor="local")
    assert changed and sorted(row["id"] for row in rows) == list(range(9000))
    database.run("DROP TABLE orders")  # which would wait for a transaction that was left open
    assert database.leftovers() == []


def test_a_partition_has_one_order_however_its_rows_are_stored(postgres, small_splits):
    fill(postgres, 9000)
    rows = postgres.read("SELECT * FROM orders", partition_by="kind")
    before = rows.collect()
    rows.map(lambda row: {"x": 1 / (row["id"] - 4000)}).count(max_failures=1)
    report = rp.last_report()
    postgres.run("UPDATE orders SET id = id WHERE id % 2 = 0")
    assert report.failures and report.failed_rows().collect() == [{"id": 4000, "kind": None}]
    assert rows.collect() == before


def test_a_task_that_is_run_again_gets_the_same_rows(postgres, tmp_path, on_ray):
    mark = tmp_path / "died"

    def die_once(row):
        seen.append(row)
        sleep(0.005)  # so that the task is also cut, for the other worker to take over
        if len(seen) == 100 and not mark.exists():
            mark.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return row

    fill(postgres, 400)
    seen = []
    rows = postgres.read(WAYS["in any order"][0], partition_by="id").map(die_once).collect()
    assert mark.exists() and sorted(row["id"] for row in rows) == list(range(400))


def test_a_query_keeps_its_order_and_its_columns(database, executor):
    fill(database, 5)
    query = "WITH some_ AS (SELECT id FROM orders) SELECT * FROM some_ ORDER BY id DESC"
    assert [row["id"] for row in database.read(query).collect()] == [4, 3, 2, 1, 0]
    for key in (None, "id"):
        nothing = database.read("SELECT * FROM orders WHERE id < 0", partition_by=key)
        assert list(nothing.to_pandas().columns) == ["id", "kind"]


def test_a_view_that_changes_its_rows_is_not_read_in_partitions(postgres):
    fill(postgres, 9000)
    postgres.run("CREATE VIEW few AS SELECT * FROM orders WHERE random() < 0.5")
    with pytest.raises(rp.SourceError, match="other rows each time"):
        postgres.read("few", partition_by="id").collect(split_bytes=10_000)


def test_names_stay_text(database):
    database.run("CREATE TABLE kept (id int)")
    name = "a.b\"; DROP TABLE kept; --' \\ ? %s $1"
    rows = [{name: name, "Select": 1, "rowid": 5}]
    for mode in ("error", "overwrite"):
        rp.from_items(rows).write_sql(database.uri, name, mode=mode)
    assert database.read(name, partition_by=name).collect() == rows
    for query in ("DROP TABLE kept", "SELECT 1; DROP TABLE kept", "kept; DROP TABLE kept"):
        with pytest.raises(rp.SourceError):
            database.read(query).count()
    with pytest.raises(rp.SchemaError, match="Did you mean 'id'"):
        database.read("KEPT", partition_by="Id").count()
    assert {"kept", name} < set(database.tables())


def test_no_password_is_shown_or_stored(postgres, tmp_path, capfd):
    fill(postgres, 3)
    rows = postgres.read().map(lambda row: {"id": 6 // row["id"]})
    folders = {"run_dir": tmp_path / "run", "checkpoint": tmp_path / "saved"}
    report = rows.write_sql(postgres.uri, "out", max_failures=1, **folders)
    shown = [repr(rows), repr(report), str(rows.explain())]
    in_options = postgres.uri.replace(f":{PASSWORD}", "") + f"&password={PASSWORD}%zz"
    for wrong in (postgres.uri.replace(PASSWORD, f"{PASSWORD}%zz"), in_options):
        with pytest.raises(rp.SourceError) as caught:
            rp.read_sql(wrong, "orders").count(run_dir=tmp_path / "refused")
        shown += traceback.format_exception(caught.value)
    shown += [path.read_text("latin-1") for path in tmp_path.rglob("*") if path.is_file()]
    assert PASSWORD not in "".join([*shown, *capfd.readouterr()])


def test_a_password_needs_no_escapes():
    from raypipe.io.tables.sql.database import parse

    shown, whole = parse("postgresql+psycopg://me:a@b/c?d%40@127.0.0.1:1/db", "read_sql")
    assert shown == "postgresql://127.0.0.1:1/db"
    assert whole.value == "postgresql://me:a%40b%2Fc%3Fd%40@127.0.0.1:1/db"


def test_postgres_types_are_read_and_written_back(postgres):
    values = {
        "numeric": ("'1e-30'", Decimal("1e-30")),
        "numeric(5, 2)": ("1.5", Decimal("1.50")),
        "numeric[]": ("'{1.5,NULL}'", [Decimal("1.5"), None]),
        "smallint[]": ("'{1}'", [1]),
        "varchar(3)[]": ("""'{"\\""}'""", ['"']),
        "date[]": ("'{2024-02-29}'", [date(2024, 2, 29)]),
        "jsonb": ("""'{"a": [1, "b"]}'""", {"a": [1, "b"]}),
        "uuid": (f"'{uuid.UUID(int=1)}'", str(uuid.UUID(int=1))),
        "mood": ("'ok'", "ok"),
        "short": ("'abc'", "abc"),
        "int4range": ("'[1,3)'", "[1,3)"),
        "interval": ("'1 day 0.000001 s'", timedelta(1, 0, 1)),
        "time": ("'01:02'", time(1, 2)),
        "real": ("0.5", 0.5),
        "timestamptz(0)": ("'2024-01-01 01:00+01'", datetime(2024, 1, 1, tzinfo=UTC)),
    }
    columns = ", ".join(f'"{kind}" {kind}' for kind in values)
    postgres.run(
        "CREATE TYPE mood AS ENUM ('ok'); CREATE DOMAIN short AS varchar(3);"
        f"CREATE TABLE orders ({columns}); CREATE TABLE copy (LIKE orders);"
        f"INSERT INTO orders VALUES ({', '.join(text for text, _ in values.values())});"
        "INSERT INTO orders DEFAULT VALUES"
    )
    expected = [{kind: value for kind, (_, value) in values.items()}, dict.fromkeys(values)]
    assert postgres.read().collect() == expected
    for table in ("copy", "new"):
        postgres.read().write_sql(postgres.uri, table)
        assert postgres.read(table).collect() == expected
    assert postgres.query("TABLE copy EXCEPT TABLE orders") == []


def test_decimals_reach_postgres_exactly(postgres):
    draw = random.Random(0)
    digits = [
        draw.randrange(-(10**n), 10**n) * 10 ** draw.randrange(9)
        for n in range(30)
        for _ in range(9)
    ]
    rows = [{f"s{scale}": Decimal(f"{n}e-{scale}") for scale in (0, 1, 4, 9, 37)} for n in digits]
    postgres.write(rp.from_items(rows))
    found = postgres.query(f"SELECT {', '.join(f'{name}::text' for name in rows[0])} FROM orders")
    assert [{name: Decimal(text) for name, text in row.items()} for row in found] == rows


def test_a_value_that_arrow_would_garble_fails_its_row(postgres):
    postgres.run(
        "CREATE TABLE orders (id int, until timestamp, grid int[], wait interval, n numeric(3, 1));"
        "INSERT INTO orders VALUES (0, 'infinity', NULL, NULL, 1), (1, NULL, '{{1},{2}}', NULL, 1),"
        "(2, NULL, NULL, '1 month', 1), (3, NULL, '{}', '-40 days', 'NaN')"
    )
    [row] = postgres.read().collect(max_failures=3)
    assert row["id"] == 3 and row["n"].is_nan() and row["wait"] == timedelta(-40)
    assert [text.split()[0] for text in failures().values()] == ["'until'", "'grid'", "'wait'"]


def test_the_server_refuses_single_rows(postgres, executor):
    postgres.run(
        "CREATE TABLE orders (id serial PRIMARY KEY, code varchar(2), n smallint CHECK (n > 0), "
        "key uuid, price numeric(4, 2), at timestamptz, state text NOT NULL DEFAULT 'new', "
        "note text DEFAULT 'none', twice int GENERATED ALWAYS AS (n * 2) STORED)"
    )
    good = {"code": "ab", "n": 1, "price": 9.99, "at": "2024-01-01T00:00:00Z", "state": None}
    bad = [{"code": "abc"}, {"code": "\0"}, {"n": 0}, {"n": 2**15}, {"key": "k"}, {"price": 0.001}]
    bad += [{"price": 100}, {"at": datetime(2024, 1, 1)}, {"code": "\ud800"}]
    rows = [good, *(good | one for one in bad), good]
    assert postgres.write(rp.from_items(rows), max_failures=len(bad)).rows_written == 2
    found = failures()
    assert sorted(found) == list(range(2, len(bad) + 2)) and "too long" in found[2]
    found = postgres.query("SELECT id, price, state, note, twice FROM orders ORDER BY id")
    assert found == [
        {"id": n, "price": 9.99, "state": "new", "note": "none", "twice": 2} for n in (1, 2)
    ]


def test_a_commit_that_breaks_a_key_changes_nothing(database):
    database.run("CREATE TABLE orders (id bigint PRIMARY KEY); INSERT INTO orders VALUES (7)")
    with pytest.raises(rp.OutputError, match=r"(?i)unique"):
        database.write(rp.from_items([{"id": 1}, {"id": 1}]), mode="overwrite")
    assert ids(database) == [7] and database.leftovers() == []


def test_a_new_table_gets_types_that_hold_every_row(database):
    rows = [
        {"id": 1, "x": 1, "tags": []},
        {"id": 2, "x": 1.5, "tags": [{"a": 1}], "more": {"b": [1, "c"]}},
    ]
    database.write(rp.from_items(rows), block_rows=1)
    assert sorted(database.read().collect(), key=lambda row: row["id"]) == [
        rows[0] | {"more": None},
        rows[1],
    ]
    for values in ([2**53 + 1, 0.5], [1, "one"]):
        with pytest.raises(rp.SchemaError, match="holds both"):
            rp.from_items([{"x": x} for x in values]).write_sql(database.uri, "other", block_rows=1)


def test_sqlite_values_come_and_go_as_they_are(sqlite):
    sqlite.run(
        "CREATE TABLE orders (id INTEGER, n NUMERIC, any); CREATE TABLE copy (id, n NUMERIC, any);"
        "INSERT INTO orders VALUES (1, 9007199254740993, NULL), ('n/a', 1.5, x'00'), (3, 2, '7')"
    )
    expected = sqlite.rows()
    sqlite.run("INSERT INTO orders VALUES (4, 4, CAST(x'ff' AS TEXT))")
    sqlite.read().write_sql(sqlite.uri, "copy", max_failures=1)
    assert list(failures()) == [4]
    assert (
        repr(sqlite.read("copy").collect())
        == repr(sqlite.query("SELECT * FROM copy"))
        == repr(expected)
    )


@pytest.mark.parametrize("rest", ["", "WITHOUT ROWID", "STRICT"])
def test_sqlite_keys_may_be_far_apart(sqlite, rest):
    sqlite.run(
        f"CREATE TABLE orders (id INTEGER PRIMARY KEY, x ANY) {rest}; INSERT INTO orders VALUES "
        f"({-(2**63)}, '007'), (0, 1.0), (5, 'a'), ({2**63 - 1}, NULL)"
    )
    assert repr(sqlite.read().collect(split_bytes=4000)) == repr(sqlite.rows())


def test_sqlite_takes_what_it_has_no_type_for(sqlite):
    sqlite.run(
        "CREATE TABLE orders (id INTEGER PRIMARY KEY, ok INT, day TEXT, x REAL, n DECIMAL(9, 2))"
    )
    row = {"id": None, "ok": True, "day": date(2024, 1, 2), "x": 1, "n": Decimal("0.10")}
    rows = [row, row | {"x": float("nan")}, row | {"day": 5}, row | {"n": "many"}]
    sqlite.write(rp.from_items(rows), max_failures=3)
    assert sqlite.rows() == [{"id": 1, "ok": 1, "day": "2024-01-02", "x": 1.0, "n": 0.1}]


def test_a_connection_of_the_callers_own_stays_sound(sqlite):
    own = sqlite3.connect(sqlite.path, isolation_level=None)
    own.executescript("PRAGMA journal_mode = WAL; CREATE TABLE orders (id INT)")
    for n in range(2):
        own.execute("INSERT INTO orders VALUES (?)", [n])
        sqlite.write(sqlite.read(), mode="append")
    assert sorted(own.execute("SELECT id FROM orders")) == [(0,)] * 4 + [(1,)] * 2
    own.close()


def test_a_missing_sqlite_file_is_not_made(sqlite):
    with pytest.raises(rp.SourceError, match="no such file"):
        sqlite.read().count()
    assert not sqlite.path.exists()
