"""What every reader does alike, and the readers other than CSV."""

import bz2
import gzip
import io
import json
import lzma
import math
import tarfile
from collections.abc import Callable
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from fsspec.implementations.dirfs import DirFileSystem
from fsspec.implementations.local import LocalFileSystem

import raypipe as rp
from raypipe.io.formats import lines
from tests.support.reading import in_process, logged, outcome, saved  # noqa: F401

COMPRESSORS = {
    "gz": gzip.compress,
    "zst": lambda data: pa.compress(data, "zstd", asbytes=True),
    "bz2": bz2.compress,
    "xz": lzma.compress,
}


def tar_of(members):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, data in members:
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return buffer.getvalue()


def parquet_of(words):
    buffer = io.BytesIO()
    pq.write_table(pa.table({"text": pa.array(words, pa.string())}), buffer, row_group_size=100)
    return buffer.getvalue()


def lines_of(texts):
    return "".join(f"{text}\n" for text in texts).encode()


class Settings(rp.Reader):
    extensions = (".conf",)

    def read(self, stream, path):
        for line in stream:
            key, has_value, value = line.decode().strip().partition("=")
            if key.startswith("#"):
                yield None
            else:
                yield {key: value} if has_value else ValueError(f"{key} has no value")


class SettingsWriter(rp.Writer):
    extension = ".conf"

    def header(self):
        return b"# start\n"

    def encode(self, row):
        return f"text={row['text']}\n".encode()

    def footer(self):
        return b"# end\n"


class Kind(NamedTuple):
    """A format, as a way to store some words and get them back."""

    extension: str
    reader: Callable[..., Any]
    encode: Callable[[list[str]], bytes]

    def words(self, paths, **options):
        texts = (row["text"] for row in self.reader(paths, **options).collect())
        return [text.decode() if isinstance(text, bytes) else text for text in texts]


JSONL = Kind("jsonl", rp.read_jsonl, lambda ws: lines_of(json.dumps({"text": w}) for w in ws))
CSV = Kind("csv", rp.read_csv, lambda words: lines_of(["text", *words]))
TEXT = Kind("txt", rp.read_text, lines_of)
PARQUET = Kind("parquet", rp.read_parquet, parquet_of)
TAR = Kind(
    "tar",
    rp.read_webdataset,
    lambda words: tar_of((f"{i}.text", word.encode()) for i, word in enumerate(words)),
)
OWN = Kind(
    "conf",
    lambda paths, **options: rp.read_with(Settings(), paths, **options),
    lambda words: lines_of(f"text={word}" for word in words),
)


def each(*kinds):
    return pytest.mark.parametrize("kind", kinds, ids=lambda kind: kind.extension)


every_kind = each(JSONL, CSV, TEXT, PARQUET, TAR, OWN)
line_kinds = each(JSONL, CSV, TEXT)
WORDS = [f"w{i * 7919 % 10007}é" for i in range(1500)]


@every_kind
def test_every_compression(tmp_path, kind, executor):
    for index, (suffix, compress) in enumerate(COMPRESSORS.items()):
        saved(tmp_path / f"{index}.{kind.extension}.{suffix}", compress(kind.encode(WORDS)))
    assert kind.words(tmp_path) == WORDS * len(COMPRESSORS)


@every_kind
@pytest.mark.parametrize("suffix", COMPRESSORS)
def test_a_cut_off_compressed_file_is_a_bad_file(tmp_path, kind, suffix):
    data = COMPRESSORS[suffix](kind.encode(WORDS))
    for size in (len(data) // 2, len(data) - 3):
        path = saved(tmp_path / f"cut.{kind.extension}.{suffix}", data[:size])
        with pytest.raises(rp.SourceError, match=path.name):
            kind.words(path)


@every_kind
def test_max_bad_files(tmp_path, kind, executor):
    saved(tmp_path / f"a.{kind.extension}", kind.encode(["one"]))
    saved(tmp_path / f"b.{kind.extension}.gz", b"not gzip at all")
    saved(tmp_path / f"c.{kind.extension}", kind.encode(["two"]))
    with pytest.raises(rp.SourceError, match="max_bad_files"), rp.options(max_failures=1.0):
        kind.words(tmp_path)
    with rp.options(max_bad_files=1):
        assert kind.words(tmp_path) == ["one", "two"]
    assert f"b.{kind.extension}.gz" in str(rp.last_report().bad_files)


@each(PARQUET, TAR)
@pytest.mark.parametrize("size", [100, 1024, 1030, 1538])
def test_a_truncated_file_is_a_bad_file(tmp_path, kind, size):
    saved(tmp_path / f"good.{kind.extension}", kind.encode(["one"]))
    saved(tmp_path / f"short.{kind.extension}", kind.encode(WORDS)[:size])
    with pytest.raises(rp.SourceError, match=f"short.{kind.extension}"):
        kind.words(tmp_path)


@each(JSONL, CSV, TEXT, TAR, OWN)
def test_files_with_no_rows_are_no_failure(tmp_path, kind):
    saved(tmp_path / f"a.{kind.extension}", b"")
    saved(tmp_path / f"b.{kind.extension}.gz", gzip.compress(b""))
    saved(tmp_path / f"c.{kind.extension}", kind.encode([]))
    assert kind.words(tmp_path) == []
    saved(tmp_path / f"d.{kind.extension}", kind.encode(["one"]))
    assert kind.words(tmp_path) == ["one"]


@line_kinds
@pytest.mark.parametrize("split_bytes", [None, 1, 2, 5])
def test_a_bom_and_line_ends_change_nothing(tmp_path, kind, split_bytes):
    data = kind.encode(["one", "two", "three"])
    forms = [b"\xef\xbb\xbf" + data, data.replace(b"\n", b"\r\n"), data.replace(b"\n", b"\r")]
    for index, form in enumerate([*forms, *(form.rstrip() for form in forms)]):
        saved(tmp_path / f"{index}.{kind.extension}", form)
    with rp.options(split_bytes=split_bytes):
        assert kind.words(tmp_path) == ["one", "two", "three"] * 6


@every_kind
def test_folders_globs_and_uris(tmp_path, kind):
    for name in ["b", "a", "deep/c", ".hidden", "_temporary/d"]:
        saved(tmp_path / f"{name}.{kind.extension}", kind.encode([name]))
    saved(tmp_path / "picture.png", b"\x89PNG")
    assert kind.words(tmp_path) == ["a", "b", "deep/c"]
    assert "picture.png" in str(logged("files passed over"))
    assert kind.words(f"{tmp_path}/*.{kind.extension}") == ["a", "b"]
    assert kind.words(f"{tmp_path}/**/c.*") == ["deep/c"]
    assert kind.words([tmp_path / "deep", f"file://{tmp_path}/a.{kind.extension}"]) == [
        "a",
        "deep/c",
    ]
    with pytest.raises(rp.SourceError, match="no files"):
        kind.words(f"{tmp_path}/z*")


@every_kind
def test_an_fsspec_file_system(tmp_path, kind, executor):
    saved(tmp_path / f"data/a.{kind.extension}", kind.encode(WORDS))
    saved(tmp_path / f"data/b.{kind.extension}.gz", gzip.compress(kind.encode(["last"])))
    filesystem = DirFileSystem(str(tmp_path), LocalFileSystem())
    with rp.options(split_bytes=9000):
        assert kind.words("data", filesystem=filesystem) == [*WORDS, "last"]


@every_kind
def test_include_path(tmp_path, kind):
    path = saved(tmp_path / f"a.{kind.extension}", kind.encode(["one"]))
    assert kind.reader(tmp_path, include_path=True).select("path").collect() == [
        {"path": str(path)}
    ]


@every_kind
def test_a_failure_in_a_later_step_has_its_line(tmp_path, kind):
    path = saved(tmp_path / f"a.{kind.extension}", kind.encode(WORDS))
    bad = (WORDS[1199], WORDS[1199].encode())
    with rp.options(split_bytes=path.stat().st_size // 4):
        result = outcome(kind.reader(path).map(lambda row: {"x": 1 / (row["text"] not in bad)}))
    assert result.lines == [1200 + (kind is CSV)]
    assert result.failures[0]["paths"] == [str(path)]


def test_line_900_after_a_two_line_record_and_a_blank_line(tmp_path, executor):
    text = 'n,note\n2,"two\nlines"\n\n' + "".join(f"{n},x\n" for n in range(5, 1200))
    source = rp.read_csv(saved(tmp_path / "a.csv", text))
    doubled = source.filter(lambda row: row["n"] % 2 == 0).flat_map(lambda row: [row, dict(row)])
    with rp.options(split_bytes=len(text) // 4 + 1):
        assert outcome(doubled.map(lambda row: {"x": 1 / (row["n"] - 900)})).lines == [900, 900]


def test_a_long_line_between_short_ones(tmp_path, executor):
    words = ["a", "x" * (3 << 20), "c"]
    path = saved(tmp_path / "a.jsonl", JSONL.encode(words))
    with rp.options(split_bytes=1 << 20):
        assert JSONL.words(path) == words
        assert outcome(rp.read_jsonl(path).map(lambda row: row["missing"])).lines == [1, 2, 3]


@line_kinds
@pytest.mark.parametrize("split_bytes", [None, 300_000])
def test_a_record_past_the_limit_fails_alone(tmp_path, kind, split_bytes, monkeypatch):
    monkeypatch.setattr(lines, "MOST_RECORD_BYTES", 1 << 20)
    path = saved(tmp_path / f"a.{kind.extension}", kind.encode(["a", "x" * (2 << 20), "c"]))
    with rp.options(split_bytes=split_bytes):
        result = outcome(kind.reader(path))
    assert (result.rows, result.lines) == ([{"text": "a"}, {"text": "c"}], [2 + (kind is CSV)])
    assert "limit of 1 MB" in result.failures[0]["message"]


@line_kinds
def test_a_bad_byte_fails_one_row(tmp_path, kind):
    path = saved(tmp_path / "a", kind.encode(["a", "b@", "c"]).replace(b"@", b"\xe9"))
    result = outcome(kind.reader(path))
    assert (result.rows, result.lines) == ([{"text": "a"}, {"text": "c"}], [2 + (kind is CSV)])
    assert "encoding=" in result.failures[0]["message"]
    assert kind.words(path, encoding="cp1252") == ["a", "bé", "c"]


@line_kinds
def test_utf16_is_named_and_can_be_read(tmp_path, kind):
    path = saved(tmp_path / "a", kind.encode(WORDS).decode().encode("utf-16"))
    with rp.options(split_bytes=5000):
        with pytest.raises(rp.SourceError, match="encoding="):
            kind.words(path)
        assert kind.words(path, encoding="utf-16") == WORDS


@pytest.mark.parametrize(
    "line",
    ['{"a": 1', '{"a": 1}{"a": 2}', "[1]", "null", "7", "{'a': 1}", '{"a": 1,}', '{"a": 1} x'],
)
def test_a_malformed_json_line_fails_alone(tmp_path, line):
    source = rp.read_jsonl(saved(tmp_path / "a.jsonl", f'{{"a": 0}}\n\n{line}\n{{"a": 3}}\n'))
    for dataset in (source, source.select("a")):
        result = outcome(dataset)
        assert (result.rows, result.lines) == ([{"a": 0}, {"a": 3}], [3])


def test_json_lines_are_what_json_loads_gives(tmp_path):
    texts = [
        f'{{"a": {2**70}, "b": {2**64 - 1}, "c": -0.0, "d": 1e400, "e": 1.0}}',
        '{"a": NaN, "b": -Infinity}',
        '{"a": "\\ud800", "a\\u0000": "\u2028"}',
        '  {"a": 1, "a": {"b": []}} ',
        f'{{"a": {-(2**63) - 1}, "b": 0.1234567890123456789012, "c": -0}}',
    ]
    for index, text in enumerate(texts):
        saved(tmp_path / f"{index}.jsonl", text)
    assert repr(rp.read_jsonl(tmp_path).collect()) == repr(list(map(json.loads, texts)))
    assert math.isnan(rp.read_jsonl(tmp_path).select("a").collect()[1]["a"])


@pytest.mark.parametrize("indent", [None, 0, 2])
def test_a_json_array_is_named_as_such(tmp_path, indent):
    path = saved(tmp_path / "a.json", json.dumps([{"a": 1}, {"a": 2}], indent=indent))
    with pytest.raises(rp.SourceError, match="JSON array"):
        rp.read_jsonl(path).collect()


@pytest.mark.parametrize("depth", [300, 900, 100_000])
def test_nesting_past_the_limit_fails_alone(tmp_path, depth, executor):
    def nested(levels):
        return '{"a":1,"b":' + "[" * (levels - 1) + "]" * (levels - 1) + "}"

    brackets_in_text = json.dumps({"a": 1, "b": '\\"' + "[" * 1000})
    path = saved(tmp_path / "a.jsonl", lines_of([nested(200), nested(depth), brackets_in_text]))
    for dataset in (rp.read_jsonl(path), rp.read_jsonl(path).select("a")):
        result = outcome(dataset)
        assert (len(result.rows), result.lines) == (2, [2])
        assert "200 levels" in result.failures[0]["message"]


def test_text_keeps_blank_lines_and_spaces(tmp_path):
    assert TEXT.words(saved(tmp_path / "a.txt", " a \n\nb\x0c\u2028c\n")) == [
        " a ",
        "",
        "b\x0c\u2028c",
    ]


def test_read_files(tmp_path, executor):
    paths = [saved(tmp_path / "a.png", b"\x00\xff"), saved(tmp_path / "b", b"")]
    paths.append(saved(tmp_path / "c.txt.gz", gzip.compress(b"packed")))
    expected = zip(map(str, paths), [b"\x00\xff", b"", b"packed"])
    assert rp.read_files(tmp_path).collect() == [{"path": p, "bytes": b} for p, b in expected]


def test_webdataset_samples(tmp_path):
    members = [("./v1.0/a.jpg", b"1"), ("./v1.0/._a.jpg", b"junk"), ("./v1.0/a.seg.png", b"2")]
    members += [("LICENSE", b""), ("b.txt", b"3"), ("b.txt", b"4")]
    joined = tar_of(members) + tar_of([("c.txt", b"")])
    result = outcome(rp.read_webdataset(saved(tmp_path / "a.tar", joined)))
    assert result.rows == [
        {"__key__": "v1.0/a", "jpg": b"1", "seg.png": b"2"},
        {"__key__": "c", "txt": b""},
    ]
    assert result.lines == [2]
    assert "b.txt twice" in result.failures[0]["message"]


def test_an_own_reader_reports_a_bad_record_and_goes_on(tmp_path, executor):
    saved(tmp_path / "a.conf", "# comment\na=1\nbroken\nb=2\n")
    result = outcome(rp.read_with(Settings(), tmp_path))
    assert (result.rows, result.lines) == ([{"a": "1"}, {"b": "2"}], [3])
    assert result.failures[0]["message"] == "broken has no value"


def test_an_own_writer_gets_row_failures_and_the_commit(tmp_path, executor):
    rows, out = rp.from_items([{"text": "a"}, {"other": 1}, {"text": "c"}]), tmp_path / "out"
    with pytest.raises(rp.RowError, match="KeyError"):
        rows.write_with(SettingsWriter(), out)
    assert not list(out.glob("*.conf"))
    assert rows.write_with(SettingsWriter(), out, max_failures=1).rows_written == 2
    assert OWN.words(out) == ["a", "c"]
    texts = [part.read_text() for part in out.glob("*.conf")]
    assert {(text[:8], text[-6:]) for text in texts} == {("# start\n", "# end\n")}


def test_a_reader_class_in_place_of_an_instance_is_explained(tmp_path):
    with pytest.raises(rp.GraphError, match=r"Pass Settings\(\)"):
        rp.read_with(Settings, tmp_path)
