"""Random nested rows through each format, read back at random split sizes, with their lines."""

import csv
import random

import pytest

import raypipe as rp
from tests.support.reading import in_process, outcome  # noqa: F401

LETTERS = ["a", "b", "é", "😀", " ", ",", ";", "\t", '"', '""', "\\", "\n", "\r\n", "\r", "{", "}"]
SCALARS = {
    int: lambda rng: rng.choice([0, -1, 2**60 + 1, -(2**63), rng.randrange(10**6)]),
    float: lambda rng: rng.choice([2.0, 0.1, 5e-324, 1e22, rng.uniform(-1e6, 1e6)]),
    bool: lambda rng: rng.random() < 0.5,
    str: lambda rng: "t" + "".join(rng.choices(LETTERS, k=rng.randrange(8))),
}


def random_type(rng, depth):
    shape = rng.choice(["scalar", "scalar", "list", "struct"]) if depth else "scalar"
    if shape == "list":
        return [random_type(rng, depth - 1)]
    if shape == "struct":
        return {f"f{i}": random_type(rng, depth - 1) for i in range(rng.randint(1, 3))}
    return rng.choice(list(SCALARS))


def random_value(rng, kind):
    if rng.random() < 0.15:
        return None
    if isinstance(kind, list):
        return [random_value(rng, kind[0]) for _ in range(rng.randrange(4))]
    if isinstance(kind, dict):
        return {name: random_value(rng, field) for name, field in kind.items()}
    return SCALARS[kind](rng)


def declared(kind):
    if isinstance(kind, list):
        return list[declared(kind[0])]
    return (
        {name: declared(field) for name, field in kind.items()} if isinstance(kind, dict) else kind
    )


def start_lines(part, name):
    """The line of each record in a part, found without raypipe."""
    if name != "csv":
        return range(1, 10**6)
    with part.open(newline="", encoding="utf-8") as file:
        reader = csv.reader(file)
        return [reader.line_num + 1 for _ in reader]


def check(seed, name, folder):
    rng = random.Random(seed)
    kinds = {f"c{i}": random_type(rng, 3) for i in range(rng.randint(1, 5))}
    rows = [
        {"id": i, **{column: random_value(rng, kind) for column, kind in kinds.items()}}
        for i in range(rng.randint(1, 120))
    ]
    per_file = rng.choice([None, 17, 50])
    with rp.options(block_rows=rng.choice([1, 7, 1000])):
        getattr(rp.from_items(rows), f"write_{name}")(folder, rows_per_file=per_file)

    # CSV holds nested values as JSON text, which only a schema turns back.
    nested = {column: declared(k) for column, k in kinds.items() if isinstance(k, list | dict)}
    source = getattr(rp, f"read_{name}")(folder, **({"schema": nested} if name == "csv" else {}))
    parts = sorted(folder.glob(f"*.{name}"))
    size = sum(part.stat().st_size for part in parts)
    with rp.options(split_bytes=size // rng.randint(1, 25) + 1, block_rows=rng.choice([3, 1000])):
        assert repr(source.collect()) == repr(rows)
        failures = outcome(source.map(lambda row: row["no such column"])).failures
    assert [failure["row"]["id"] for failure in failures] == list(range(len(rows)))
    for part in parts:
        found = [failure["line"] for failure in failures if failure["paths"] == [str(part)]]
        assert found == list(start_lines(part, name)[: len(found)])


@pytest.mark.parametrize("name", ["jsonl", "csv", "parquet"])
@pytest.mark.parametrize("seed", range(15))
def test_round_trip(tmp_path, name, seed):
    check(seed, name, tmp_path / "out")


@pytest.mark.parametrize("name", ["jsonl", "csv", "parquet"])
def test_round_trip_on_ray(tmp_path, name, on_ray):
    check(100, name, tmp_path / "out")
