"""Small helpers for tests that run jobs."""

import json
from pathlib import Path

import raypipe as rp


def write_jsonl(path, rows):
    """Write rows, or text as it is, one to a line. Gives the path as failures show it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{r if isinstance(r, str) else json.dumps(r)}\n" for r in rows))
    return str(path)


def read_parts(folder):
    """The rows of a folder of JSONL parts, in order."""
    parts = sorted(Path(folder).glob("[!_.]*.jsonl"))
    return [json.loads(line) for part in parts for line in part.read_text().splitlines()]


def failures():
    """Every failure of the last run, from its failures.jsonl."""
    text = Path(rp.last_report().run_dir, "failures.jsonl").read_text()
    return list(map(json.loads, text.splitlines()))


def failed():
    """The line and error of each failure of the last run."""
    return [(failure["line"], failure["error"]) for failure in failures()]


def column(dataset, name="id", **options):
    return [row[name] for row in dataset.collect(**options)]


def of(values, name="x"):
    """A dataset with one column."""
    return rp.from_items([{name: value} for value in values])


def bag(rows):
    """Rows in an order of their own, for results whose order is unspecified."""
    return sorted(rows, key=repr)


def failing(*ids, error=ValueError):
    """An identity function that raises on the rows with these ids."""

    def check(row):
        if row["id"] in ids:
            raise error(f"bad id {row['id']}")
        return row

    return check
