"""Failed rows of each format can be read again, and shards are written exactly once."""

import json
import os
import signal
import sys

import pytest

import raypipe as rp
from raypipe.driver.recovery import failed_sources
from raypipe.io.formats.tfrecord import frames
from tests.support.processes import run_script
from tests.support.reading import in_process, saved  # noqa: F401
from tests.support.shards import archive, examples, workbook

ROWS = [{"id": n, "name": f"row {n}"} for n in range(5)]


def json_file(folder):
    return rp.read_json(saved(folder / "a.json", json.dumps(ROWS, indent=1))), 4


def sheet(folder):
    rows = [["id", "name"], [], *(list(row.values()) for row in ROWS)]
    return rp.read_excel(workbook(folder / "a.xlsx", Other=[], Data=rows), "Data"), 6


def web_archive(folder):
    records = [(kind, "a:b", b"%d" % n) for n in range(5) for kind in ("metadata", "conversion")]
    return rp.read_warc(archive(folder / "a.warc.gz", *records)), 8


def shard(folder):
    rp.from_items(ROWS).write_tfrecord(folder / "shards")
    return rp.read_tfrecord(folder / "shards"), 4


@pytest.mark.parametrize("source", [json_file, sheet, web_archive, shard])
@pytest.mark.slow
def test_a_failed_row_is_located_read_again_and_replayed(tmp_path, source):
    rows, line = source(tmp_path)

    def job(refused, **options):
        def check(row):
            number = row["id"] if "id" in row else int(row["bytes"])
            return {"id": number // (number != refused)}

        return rows.map(check).write_jsonl(tmp_path / "out", **options)

    first = job(3, max_failures=1)
    assert [failure["line"] for failure in rp.read_failures(first.run_dir).collect()] == [line]
    failed_sources.kept.clear()  # as in another process
    assert rp.failed_rows(first.run_dir).collect() == [rows.collect()[3]]
    job(None, replay=first.run_dir)
    assert [row["id"] for row in rp.read_jsonl(tmp_path / "out").collect()] == [0, 1, 2, 4, 3]


@pytest.mark.parametrize(
    ("module", "extra", "call"),
    [
        ("python_calamine", "excel", rp.read_excel),
        ("fastwarc.warc", "warc", rp.read_warc),
        ("google_crc32c", "tfrecord", rp.read_tfrecord),
        ("google_crc32c", "tfrecord", rp.range(1).write_tfrecord),
        ("datasets", "huggingface", rp.from_huggingface),
    ],
)
def test_a_missing_extra_is_one_clear_error(tmp_path, monkeypatch, module, extra, call):
    monkeypatch.setitem(sys.modules, module, None)
    frames.checksummer.cache_clear()
    with pytest.raises(rp.MissingExtraError, match=rf"\.\[{extra}\]"):
        call(tmp_path / "a")


@pytest.mark.slow
def test_an_incremental_run_types_a_new_file_as_it_is_among_all(tmp_path):
    (tmp_path / "in").mkdir()
    for day, (code, tags) in enumerate([("00501", [1, 2]), (10001, [3])]):
        workbook(tmp_path / f"in/{day}.xlsx", Data=[["zip"], [code]])
        examples(tmp_path / f"in/{day}.tfrecord", {"tags": (tags, "int")})
        rp.read_excel(tmp_path / "in").write_tfrecord(tmp_path / "zips", incremental=True)
        rp.read_tfrecord(tmp_path / "in").write_webdataset(tmp_path / "tags", incremental=True)
    assert rp.read_tfrecord(tmp_path / "zips").collect() == [{"zip": "00501"}, {"zip": "10001"}]
    tags = rp.read_webdataset(tmp_path / "tags").collect()
    assert [row["tags"] for row in tags] == [b"[1,2]", b"[3]"]


def ids(name, folder):
    return sorted(int(row["id"]) for row in getattr(rp, f"read_{name}")(folder).collect())


@pytest.mark.parametrize("name", ["tfrecord", "webdataset"])
def test_a_killed_actor_leaves_each_row_once(on_ray, tmp_path, name):
    def die_once(row):
        if row["id"] == 33 and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return row

    write = getattr(rp.range(50).map(die_once), f"write_{name}")
    write(tmp_path / "out", rows_per_file=4, block_rows=5)
    assert (tmp_path / "died").exists()
    assert ids(name, tmp_path / "out") == list(range(50))


# Forks a driver that dies before its nth change to the disk, counted from the start of the commit.
KILLED_AT_EACH_STEP = """
    import itertools, os, signal, sys
    import raypipe as rp
    from raypipe.io.storage.file_sink import FileSink

    name, mode = sys.argv[1:]
    CHANGES = ("os.rename", "os.link", "os.remove", "os.rmdir", "os.mkdir", "ctypes.call_function")

    def die_at(step):
        steps, commit = itertools.count(), FileSink.commit

        def watch(event, _):
            if event in CHANGES and next(steps) == step:
                os.kill(os.getpid(), signal.SIGKILL)

        def watched(*arguments):
            sys.addaudithook(watch)
            commit(*arguments)
            os._exit(0)

        FileSink.commit = watched

    def write(rows, folder, **options):
        getattr(rows, f"write_{name}")(folder, mode, rows_per_file=2, executor="local", **options)

    def forked(job):
        if not (child := os.fork()):
            job()
            os._exit(0)
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])

    write(rp.range(1), "imports")
    for step in itertools.count():
        def job():
            write(rp.range(4), f"out/{step}", checkpoint=f"checkpoints/{step}")

        write(rp.from_items([{"id": -1}]), f"out/{step}")
        status = forked(lambda: (die_at(step), job()))
        job()
        if status != -signal.SIGKILL:
            sys.exit(status)
"""


@pytest.mark.parametrize(
    ("name", "mode"),
    [
        ("tfrecord", "append"),
        ("webdataset", "append"),
        ("tfrecord", "overwrite"),
        ("webdataset", "overwrite"),
    ],
)
def test_a_driver_killed_at_any_step_of_the_commit(tmp_path, name, mode):
    run_script(KILLED_AT_EACH_STEP, tmp_path, name, mode)
    outputs = list((tmp_path / "out").glob("[0-9]*"))
    assert len(outputs) > 3
    for folder in outputs:
        assert ids(name, folder) == [-1] * (mode == "append") + [0, 1, 2, 3]
