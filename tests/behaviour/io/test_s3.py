"""Reading, writing and committing on a real S3 server, behind a proxy that throttles and delays."""

import io
import json
import threading
import time

import fsspec.config
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import raypipe as rp
from raypipe.io.storage import lock, manifest, retries
from raypipe.io.storage.commit import FileCommitter
from tests.support.processes import wait_until
from tests.support.reading import in_process  # noqa: F401
from tests.support.servers import SECRET, Bucket, proxy_to, s3_server


@pytest.fixture(scope="module")
def server():
    with s3_server() as address:
        yield address


@pytest.fixture
def proxy(server):
    with proxy_to(server) as proxy:
        yield proxy


@pytest.fixture
def bucket(server, proxy):
    return Bucket(server, proxy.address)


@pytest.fixture(params=["arrow", "s3fs"])
def at(request, bucket):
    """A path in the bucket, and the options with which a client that never retries reaches it."""
    filesystem = bucket.s3fs() if request.param == "s3fs" else bucket.arrow(bucket.address)
    return lambda path: (f"{bucket.name}/{path}", {"filesystem": filesystem})


@pytest.fixture
def quick_retries(monkeypatch):
    monkeypatch.setattr(retries, "_FIRST_WAIT_SECONDS", 0.005)
    monkeypatch.setattr(retries, "_gave_up_at", float("-inf"))


def jsonl(ids, tag="old"):
    return "".join(json.dumps({"id": i, "tag": tag}) + "\n" for i in ids).encode()


def test_write_append_overwrite_and_read(executor, bucket):
    rp.range(6).write_parquet(bucket.uri("out"), rows_per_file=3)
    rp.range(2).write_parquet(f"{bucket.name}/out", "append", filesystem=bucket.filesystem)
    assert bucket.ids("out") == bucket.ids("out/*.parquet") == [0, 1, 2, 3, 4, 5, 0, 1]
    assert pq.read_table(f"{bucket.name}/out", filesystem=bucket.filesystem).num_rows == 8
    with pytest.raises(rp.OutputError, match="already exists"):
        rp.range(1).write_parquet(bucket.uri("out"))
    rp.range(1).write_parquet(bucket.uri("out"), mode="overwrite")
    assert bucket.ids("out") == [0]
    assert len(bucket.files("out")) == 2


def test_failures_are_located_and_credentials_appear_nowhere(executor, bucket, capfd):
    with bucket.filesystem.open_output_stream(f"{bucket.name}/in/a.jsonl") as stream:
        stream.write(b'{"id": 1}\n' * 50 + b"{bad\n" + b'{"id": 2}\n' * 50)
    report = rp.read_jsonl(bucket.uri("in")).write_csv(
        bucket.uri("out"),
        max_failures=1,
        split_bytes=300,
        run_dir=bucket.uri("run"),
        checkpoint=bucket.uri("checkpoint"),
    )
    (failure,) = rp.read_failures(bucket.uri("run")).collect()
    assert (failure["paths"], failure["line"]) == ([f"s3://{bucket.name}/in/a.jsonl"], 51)
    assert rp.read_csv(bucket.uri("out")).count() == report.rows_written == 100
    stored = rp.read_files(
        [bucket.uri("run"), bucket.uri("checkpoint"), bucket.uri("out/_SUCCESS")]
    )
    contents = [row["bytes"] for row in stored.collect()]
    assert len(contents) > 5
    assert not any(SECRET.encode() in content for content in contents)
    assert SECRET not in capfd.readouterr().err


def interrupt(*_):
    raise KeyboardInterrupt


def test_an_interrupted_commit_gives_the_old_output_or_the_new(bucket, monkeypatch):
    def write(rows, mode):
        rp.range(rows).write_parquet(bucket.uri("out"), mode, rows_per_file=2, executor="local")

    def cut_off(target, name, replacement, rows, mode):
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(target, name, replacement)
            write(rows, mode)

    cut_off(manifest, "write", interrupt, 4, "error")
    with pytest.raises(rp.SourceError, match="has not finished its commit"):
        bucket.ids("out")
    write(3, "error")
    cut_off(manifest, "write", interrupt, 8, "overwrite")
    assert bucket.ids("out") == [0, 1, 2]
    publish = manifest.write
    cut_off(manifest, "write", lambda *a: interrupt(publish(*a)), 5, "overwrite")
    assert bucket.ids("out") == [0, 1, 2, 3, 4]
    write(1, "overwrite")
    assert len(bucket.files("out")) == 2


def test_appends_at_the_same_time_lose_nothing(bucket, monkeypatch):
    together, publish = threading.Barrier(3), FileCommitter._publish
    monkeypatch.setattr(FileCommitter, "_publish", lambda *a: (together.wait(), publish(*a)))

    def append(number):
        rp.from_items([{"id": number}]).write_parquet(bucket.uri("out"), "append", executor="local")

    threads = [threading.Thread(target=append, args=[number]) for number in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert sorted(bucket.ids("out")) == [0, 1, 2]


def call(function, at, path, *arguments, **more):
    where, options = at(path)
    return function(where, *arguments, **options, **more)


@pytest.mark.parametrize("key", ["h/d#1", "a%20b", "a b", "ü/é", "a+b&c", "k=a%2Fb", "what?"])
def test_a_key_is_taken_as_it_is_written(bucket, key):
    bucket.put("h/d/other.jsonl", jsonl([9]))
    rp.range(2).write_jsonl(bucket.uri(key))
    assert f"{key}/_SUCCESS" in bucket.paths()
    rows = rp.read_jsonl(bucket.uri(key), include_path=True).collect()
    assert [row["id"] for row in rows] == [0, 1]
    assert rows[0]["path"].startswith(f"s3://{bucket.name}/{key}/part-")


def test_a_uri_that_cannot_be_parsed_does_not_show_its_password(bucket):
    with pytest.raises(rp.SourceError, match="cannot be opened") as error:
        rp.read_jsonl(bucket.uri("in").replace(SECRET, f"a/{SECRET}"))
    assert SECRET not in str(error.value)


def test_s3a(bucket, monkeypatch):
    settings = {"endpoint_url": f"http://{bucket.address}", "key": "user", "secret": SECRET}
    monkeypatch.setitem(fsspec.config.conf, "s3", settings)
    rp.range(2).write_parquet(f"s3a://{bucket.name}/out")
    assert rp.read_parquet(f"s3a://{bucket.name}/o*/*.parquet").count() == 2
    assert rp.read_parquet(bucket.uri("out").replace("s3:", "s3a:")).count() == 2


def test_a_glob_lists_only_folders_that_can_match(bucket, proxy, at):
    for name in ["2024/a/1", "2024/b/2", "2024/a/deep/3", "2023/a/4"]:
        bucket.put(f"logs/{name}.jsonl", jsonl([int(name[-1])]))
    assert [row["id"] for row in call(rp.read_jsonl, at, "logs/*4/a/*.jsonl").collect()] == [1]
    listings = [request.path for request in proxy.requests if request.is_listing]
    assert not [path for path in listings if "2023" in path or "deep" in path]
    assert all("delimiter=%2F" in path or "max-keys=1" in path for path in listings)


def test_one_partition_of_an_output_is_listed_alone(bucket, proxy):
    rows = rp.from_items([{"id": 1, "day": 1}, {"id": 2, "day": 2}])
    rows.write_parquet(bucket.uri("out"), partition_by="day")
    proxy.requests.clear()
    assert rp.read_parquet(bucket.uri("out/day=2")).collect() == [{"id": 2, "day": 2}]
    listings = [request.path for request in proxy.requests if request.is_listing]
    assert all("day%3D2" in path or "max-keys=1&" in path for path in listings)


def test_emr_folder_markers_are_no_failure(bucket):
    rp.range(2).write_parquet(bucket.uri("t/day=1"))
    for marker in ("t/day=1_$folder$", "t/day=1/x_$folder$", "t/day=1", "t"):
        bucket.put(marker, b"")
    assert rp.read_parquet(bucket.uri("t")).collect() == [{"id": i, "day": 1} for i in (0, 1)]
    assert rp.read_parquet(bucket.uri("t/*")).count() == 2


def test_two_seconds_of_throttling_lose_nothing(executor, bucket, proxy):
    for number in range(5):
        bucket.put(f"in/{number}.jsonl", jsonl(range(number * 100, number * 100 + 100)))
    ends = {}

    def throttle(request):
        if "in/3.jsonl" in request.path and request.method == "GET":
            end = ends.setdefault("reading", time.monotonic() + 2)
        elif "staging" in request.path and "kept" not in request.path and ends:
            end = ends.setdefault("writing", time.monotonic() + 2)
        else:
            return None
        return "throttle" if time.monotonic() < end else None

    proxy.rule = throttle
    report = rp.read_jsonl(bucket.uri("in")).write_parquet(bucket.uri("out"), max_bad_files=5)
    assert (report.bad_files, ends.keys()) == ([], {"reading", "writing"})
    assert bucket.ids("out") == list(range(500))


def test_any_request_may_fail(bucket, proxy, at, quick_retries):
    bucket.put("in/a.csv", b"id\n" + b"".join(b"%d\n" % i for i in range(300)))
    failed = set()

    def fail_once(request):
        kind = request.method, request.path.partition("uploadId")[0]
        if kind not in failed:
            failed.add(kind)
            return "cut" if request.method == "GET" and not request.is_listing else "throttle"

    proxy.rule = fail_once
    with rp.options(split_bytes=600, max_bad_files=9):
        call(call(rp.read_csv, at, "in").write_parquet, at, "out", "append", rows_per_file=200)
        assert call(rp.read_parquet, at, "out").count() == 300
    assert bucket.ids("out") == list(range(300))
    assert {"GET", "HEAD", "PUT"} <= {method for method, _ in failed}


def large_parquet(tag):
    buffer = io.BytesIO()
    table = pa.table({"id": range(100_000), "tag": [tag] * 100_000})
    pq.write_table(table, buffer, 10_000, compression="none", use_dictionary=False)
    return buffer.getvalue()


@pytest.mark.parametrize("name", ["jsonl", "csv", "parquet"])
def test_an_outage_is_never_a_bad_file(bucket, proxy, at, quick_retries, monkeypatch, name):
    monkeypatch.setattr(retries, "PATIENCE_SECONDS", 0.1)
    bucket.put(f"in/a.{name}", large_parquet("old") if name == "parquet" else jsonl([1]))
    spared = iter(range(2 * (name == "parquet")))  # its footer, so that decoding meets the outage

    def refuse(request):
        if request.method == "GET" and not request.is_listing and next(spared, None) is None:
            return "throttle"

    proxy.rule = refuse
    with pytest.raises(rp.SourceError, match=f"a.{name} cannot be reached"):
        call(getattr(rp, f"read_{name}"), at, "in").collect(max_bad_files=9, max_failures=1.0)


def test_a_refusal_is_not_tried_again(bucket, proxy, at):
    bucket.put("in/a.jsonl", jsonl([1]))
    bucket.put("in/b.jsonl", jsonl([2]))
    proxy.rule = lambda request: "deny" if request.path.endswith("a.jsonl") else None
    with pytest.raises(rp.SourceError, match=r"a\.jsonl|cannot be listed"):
        call(rp.read_jsonl, at, "in").collect()
    assert sum(request.path.endswith("a.jsonl") for request in proxy.requests) < 10


@pytest.mark.parametrize("name", ["jsonl", "parquet"])
def test_an_object_that_is_replaced_is_not_mixed(bucket, at, name):
    make = large_parquet if name == "parquet" else lambda tag: jsonl(range(2000), tag)
    bucket.put(f"in/a.{name}", make("old"))

    def replace(row):
        if row["id"] == 0:
            bucket.put(f"in/a.{name}", make("new"))
        return row

    dataset = call(getattr(rp, f"read_{name}"), at, "in").map(replace)
    with pytest.raises(rp.SourceError, match=f"a.{name} changed during the run"):
        dataset.collect(split_bytes=len(make("old")) // 3, max_bad_files=9)


def test_s3fs_sees_what_another_client_appended(bucket):
    ours, out = bucket.s3fs(), f"{bucket.name}/out"
    for number in range(4):
        filesystem = bucket.filesystem if number % 2 else ours
        rp.from_items([{"id": number}]).write_parquet(out, "append", filesystem=filesystem)
        assert rp.read_parquet(out, filesystem=ours).count() == number + 1
        ours.find(out)  # which fills its cache
    assert bucket.ids("out") == [0, 1, 2, 3]


class Stall:
    """Holds up the user "slow" from the first request that `begins`, until it is released."""

    def __init__(self, begins, holds):
        self.begins, self.holds = begins, holds
        self.has_lock = False
        self.begun, self.released = threading.Event(), threading.Event()

    def __call__(self, request):
        if request.user == "slow":
            self.has_lock |= lock.MARK_PREFIX in request.path
            if self.has_lock and self.begins(request):
                self.begun.set()
            if self.begun.is_set() and self.holds(request):
                self.released.wait(30)


def appends(bucket, *users):
    """A thread for each, made in advance: Arrow makes no client while a request is under way."""
    sinks = (
        rp.from_items([{"id": number}]).write_parquet(bucket.uri("out", user), "append", lazy=True)
        for number, user in enumerate(users)
    )
    return [threading.Thread(target=rp.run, args=[s], kwargs={"executor": "local"}) for s in sinks]


def is_deep_listing(request):
    return request.is_listing and "delimiter=%2F" not in request.path


def ends_the_manifest(request):
    return (
        "_SUCCESS" in request.path
        and request.method in ("PUT", "POST")
        and "uploads" not in request.path
        and "partNumber" not in request.path
    )


def test_a_slow_listing_keeps_its_lock(bucket, proxy, monkeypatch):
    monkeypatch.setattr(lock, "LEASE_SECONDS", 1.5)
    first, slow, other = appends(bucket, "user", "slow", "user")
    first.run()
    proxy.rule = stall = Stall(is_deep_listing, is_deep_listing)
    slow.start()
    assert stall.begun.wait(60)
    other.start()
    other.join(2 * lock.LEASE_SECONDS)
    stall.released.set()
    slow.join(), other.join()
    assert sorted(bucket.ids("out")) == [0, 1, 2]


@pytest.mark.parametrize("begins", [is_deep_listing, ends_the_manifest])
def test_a_job_that_stalls_past_its_lease_loses_nothing(bucket, proxy, monkeypatch, begins):
    monkeypatch.setattr(lock, "LEASE_SECONDS", 0.5)
    first, slow, other = appends(bucket, "user", "slow", "user")
    first.run()
    proxy.rule = stall = Stall(begins, lambda request: True)
    slow.start()
    assert stall.begun.wait(60)
    other.run()
    assert bucket.ids("out") == [0, 2]
    stall.released.set()
    slow.join()
    assert bucket.ids("out") == [0, 2, 1]
    assert pq.read_table(f"{bucket.name}/out", filesystem=bucket.filesystem).num_rows == 3


def test_a_dead_jobs_late_manifest_hides_nothing(bucket, monkeypatch):
    monkeypatch.setattr(lock, "LEASE_SECONDS", 0.3)
    first, second, third = appends(bucket, "user", "user", "user")
    first.run()
    stale = bucket.filesystem.open_input_stream(f"{bucket.name}/out/_SUCCESS").read()
    bucket.put(f"out/{lock.MARK_PREFIX}{time.time_ns()}-elsewhere_1_1", b"0")
    second.run()
    bucket.put("out/_SUCCESS", stale)
    assert bucket.ids("out") == [0, 1]
    third.run()
    assert bucket.ids("out") == [0, 1, 2]


def test_two_runs_cannot_share_a_checkpoint(bucket, tmp_path):
    entered, may_go_on = [], threading.Event()

    class Waits:
        def __call__(self, row):
            entered.append(row)
            may_go_on.wait(60)
            return row

    def job():
        dataset = rp.range(1).map(Waits, version=1)
        dataset.write_jsonl(tmp_path / "out", checkpoint=bucket.uri("saved"), executor="local")

    first = threading.Thread(target=job)
    first.start()
    wait_until(lambda: entered)
    with pytest.raises(rp.CheckpointError, match="Another run"):
        job()
    may_go_on.set()
    first.join()
