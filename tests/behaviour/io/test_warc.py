"""read_warc, on archives that warcio writes."""

import contextlib
import gzip
from datetime import UTC, datetime

import pytest

import raypipe as rp
from raypipe.io.formats import lines
from raypipe.io.storage.files import File
from tests.support.reading import in_process, outcome, saved  # noqa: F401
from tests.support.shards import archive

OK = b"HTTP/1.1 200 OK\r\nContent-Type: text/html; charset=utf-8\r\n"
PAGE = ("response", "http://example.com/", OK + b"\r\n<p>")


@pytest.mark.parametrize("name", ["a.warc", "a.warc.gz"])
def test_responses_and_conversions_are_rows(tmp_path, executor, name):
    packed = gzip.compress(b"packed")
    encoded = b"content-encoding: gzip\r\ntransfer-encoding: chunked\r\n\r\n%x\r\n%b\r\n0\r\n\r\n"
    archive(
        tmp_path / name,
        ("request", "http://example.com/", b"GET / HTTP/1.1\r\n\r\n"),
        PAGE,
        ("response", "<http://example.com/z>", OK + encoded % (len(packed), packed)),
        ("response", "http://example.com/gone", b"HTTP/1.0 404 Not Found\n\na\r\n\r\nb"),
        ("conversion", "http://example.com/é", b"text"),
    )
    rows = rp.read_warc(tmp_path).collect()
    assert {row.pop("date") for row in rows} == {datetime(2024, 1, 31, 5, 6, 7, tzinfo=UTC)}
    assert list(rows[0]) == ["url", "status", "content_type", "bytes"]
    assert [tuple(row.values()) for row in rows] == [
        ("http://example.com/", 200, "text/html; charset=utf-8", b"<p>"),
        ("http://example.com/z", 200, "text/html; charset=utf-8", b"packed"),
        ("http://example.com/gone", 404, None, b"a\r\n\r\nb"),
        ("http://example.com/é", None, "text/plain", b"text"),
    ]


def test_a_bad_response_costs_one_row(tmp_path, monkeypatch):
    monkeypatch.setattr(lines, "MOST_RECORD_BYTES", 1000)
    bad = [
        b"not HTTP\r\n\r\n",
        OK + b"Content-Encoding: gzip\r\n\r\nplain text",
        OK + b"Transfer-Encoding: chunked\r\n\r\n<html>",
        OK + b"Content-Encoding: gzip\r\n\r\n" + gzip.compress(bytes(2000)),
        OK + b"\r\n" + bytes(2000),
    ]
    records = [one for content in bad for one in (("response", "http://bad/", content), PAGE)]
    result = outcome(rp.read_warc(archive(tmp_path / "a.warc", *records)))
    assert [row["bytes"] for row in result.rows] == [b"<p>"] * 5
    assert result.lines == [1, 3, 5, 7, 9]
    assert "http://bad/" in result.failures[0]["message"]


@pytest.mark.parametrize("name", ["a.warc", "a.warc.gz"])
@pytest.mark.parametrize("kind", ["response", "request"])
@pytest.mark.slow
def test_a_file_that_is_cut_off_anywhere_is_a_bad_file(tmp_path, name, kind):
    first = len(archive(tmp_path / name, PAGE).read_bytes())
    whole = archive(tmp_path / name, PAGE, (kind, *PAGE[1:])).read_bytes()
    cuts = range(first + 1, len(whole) - 4, 3)
    for cut in cuts:
        saved(tmp_path / f"cut/{cut}-{name}", whole[:cut])
    rows = rp.read_warc(tmp_path / "cut").collect(max_bad_files=len(cuts))
    assert {row["bytes"] for row in rows} <= {b"<p>"}
    assert len(rp.last_report().bad_files) == len(cuts)


def test_a_store_that_fails_is_not_a_bad_file(tmp_path, monkeypatch):
    class Down:
        def read(self, size):
            raise rp.SourceError("the store is down")

    monkeypatch.setattr(File, "open", lambda *_: contextlib.nullcontext((Down(), None)))
    with pytest.raises(rp.SourceError, match="the store is down"):
        rp.read_warc(archive(tmp_path / "a.warc", PAGE)).count(max_bad_files=1)
