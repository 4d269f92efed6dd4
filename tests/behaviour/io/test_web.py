"""http:// and hf:// paths, against servers on loopback."""

import functools
import gzip
import http.server
import json
import re
from urllib.parse import parse_qs, unquote, urlsplit

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import raypipe as rp
from tests.support.processes import run_script
from tests.support.reading import in_process, outcome, saved  # noqa: F401
from tests.support.servers import proxy_to, serving

ROWS = [{"id": i} for i in range(300)]
JSONL = "".join(json.dumps(row) + "\n" for row in ROWS).encode()


class Plain(http.server.SimpleHTTPRequestHandler):
    """Python's own, which gives the whole file whatever range is asked for."""

    def log_message(self, *_):
        pass


class Sizeless(Plain):
    def send_header(self, name, value):
        if name != "Content-Length":
            super().send_header(name, value)


class Ranged(Plain):
    def do_GET(self):
        asked = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        if not asked:
            return super().do_GET()
        with open(self.translate_path(self.path), "rb") as file:
            whole = file.read()
        part = whole[int(asked[1]) : int(asked[2]) + 1]
        self.send_response(206)
        self.send_header("Content-Range", f"bytes {asked[1]}-{asked[2]}/{len(whole)}")
        self.send_header("Content-Length", str(len(part)))
        self.end_headers()
        self.wfile.write(part)


@pytest.fixture(params=[Plain, Sizeless, Ranged])
def site(request, tmp_path):
    saved(tmp_path / "data/a b.jsonl", JSONL)
    saved(tmp_path / "data/b.jsonl.gz", gzip.compress(JSONL))
    saved(tmp_path / "c.csv", "id\n" + "".join(f"{row['id']}\n" for row in ROWS))
    pq.write_table(pa.table({"id": range(300_000)}), tmp_path / "d.parquet", 100_000)
    with serving(functools.partial(request.param, directory=tmp_path)) as address:
        yield f"http://{address}"


def test_files_on_the_web(site, executor):
    with rp.options(split_bytes=1500):
        urls = [f"{site}/data/a%20b.jsonl", f"{site}/data/b.jsonl.gz?version=2"]
        assert rp.read_jsonl(urls).collect() == ROWS * 2
        assert rp.read_csv(f"{site}/c.csv").collect() == ROWS
    ids = rp.read_parquet(f"{site}/d.parquet").to_arrow(split_bytes=700_000)["id"]
    assert ids.to_pylist() == list(range(300_000))


def test_a_page_of_links_is_a_folder(site):
    assert rp.read_jsonl(f"{site}/data/").collect() == ROWS * 2
    assert rp.read_jsonl(f"{site}/data/*.gz").collect() == ROWS
    with pytest.raises(rp.SourceError, match="no files"):
        rp.read_jsonl(f"{site}/nothing.jsonl").collect()


def test_a_busy_server_is_waited_for_and_a_token_is_not_shown(tmp_path):
    saved(tmp_path / "a.jsonl", JSONL + b"{bad\n")
    with serving(functools.partial(Ranged, directory=tmp_path)) as site, proxy_to(site) as proxy:
        faults = iter(["throttle"] * 2 + [None, "throttle", None, "cut"])
        proxy.rule = lambda request: next(faults, None)
        result = outcome(rp.read_jsonl(f"http://{proxy.address}/a.jsonl?token=hush"))
    assert (result.rows, result.lines) == (ROWS, [301])
    assert "hush" not in str(result.failures)


class Hub(Ranged):
    """The few calls of the Hub's API that its client makes to read one repository."""

    files = ("data/train-0.jsonl", "data/train-1.jsonl", "data/test-0.jsonl")

    def translate_path(self, path):
        return f"{self.directory}/a.jsonl"

    def entry(self, path):
        if path in self.files:
            return {"type": "file", "path": path, "size": len(JSONL), "oid": "1" * 40}
        return {"type": "directory", "path": path, "size": 0, "oid": "2" * 40}

    def answer(self, value):
        data = json.dumps(value).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def do_POST(self):
        asked = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())["paths"]
        self.answer([self.entry(path) for path in asked if path in (*self.files, "data")])

    def do_GET(self):
        path = unquote(urlsplit(self.path).path).rstrip("/")
        if "/resolve/" in path:
            return super().do_GET()
        if "/tree/" in path:
            return self.answer(
                list(map(self.entry, self.files if "/data" in path[9:] else ["data"]))
            )
        self.answer({"id": "team/corpus", "sha": "3" * 40})


def test_the_hugging_face_hub(tmp_path):
    saved(tmp_path / "a.jsonl", JSONL)
    script = """
        import raypipe as rp
        for path in ("data/train-*.jsonl", "data/test-0.jsonl", "data"):
            print(rp.read_jsonl(f"hf://datasets/team/corpus/{path}").count(split_bytes=2000))
    """
    with serving(functools.partial(Hub, directory=tmp_path)) as address:
        env = {"HF_ENDPOINT": f"http://{address}", "HF_HUB_DISABLE_TELEMETRY": "1"}
        assert run_script(script, tmp_path, env=env).stdout.split() == ["600", "300", "900"]
