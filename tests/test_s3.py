"""Reading, writing and committing on a real S3 server, on loopback."""

import socket
import subprocess
import sys
import threading
import uuid

import pyarrow.parquet as pq
import pytest
from pyarrow import fs as pafs

import raypipe as rp
from raypipe.io import manifest
from raypipe.io.commit import Output
from tests.support import wait_until

SECRET = "verysecret"


@pytest.fixture(scope="module")
def endpoint():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
    server = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)

    def is_up():
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", port)) == 0

    try:
        wait_until(is_up)
        yield f"127.0.0.1:{port}"
    finally:
        server.kill()
        server.wait()


class Bucket:
    def __init__(self, endpoint):
        self.name, self.endpoint = f"b{uuid.uuid4().hex[:8]}", endpoint
        self.filesystem = pafs.S3FileSystem(
            access_key="user",
            secret_key=SECRET,
            endpoint_override=endpoint,
            scheme="http",
            region="us-east-1",
            allow_bucket_creation=True,
        )
        self.filesystem.create_dir(self.name)

    def uri(self, path):
        query = f"endpoint_override={self.endpoint}&scheme=http&region=us-east-1"
        return f"s3://user:{SECRET}@{self.name}/{path}?{query}"

    def files(self, path):
        found = self.filesystem.get_file_info(pafs.FileSelector(f"{self.name}/{path}", True, True))
        return sorted(info.base_name for info in found if info.is_file)

    def ids(self, path):
        return [row["id"] for row in rp.read_parquet(self.uri(path)).collect(executor="local")]


@pytest.fixture
def bucket(endpoint):
    return Bucket(endpoint)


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
    together, publish = threading.Barrier(3), Output._publish
    monkeypatch.setattr(Output, "_publish", lambda *a: (together.wait(), publish(*a)))

    def append(number):
        rp.from_items([{"id": number}]).write_parquet(bucket.uri("out"), "append", executor="local")

    threads = [threading.Thread(target=append, args=[number]) for number in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert sorted(bucket.ids("out")) == [0, 1, 2]
