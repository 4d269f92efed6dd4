"""A source and a sink for SQLite, written against the public interface alone."""

import json
import sqlite3
import uuid
from dataclasses import dataclass

import raypipe as rp


def run(path, statement, *values):
    with sqlite3.connect(path, timeout=30) as database:
        return database.execute(statement, values).fetchall()


@dataclass
class Table(rp.Source, rp.Sink):
    path: str

    def snapshot(self, log):
        return run(self.path, "select count(*) from input")[0][0]

    def splits(self, scan):
        starts = [n for n in range(0, scan.snapshot, 50) if scan.may_match({"id": (n, n + 49)})]
        return [rp.InputSplit(f"ids from {n}", start=n) for n in starts]

    def read(self, split):
        query = "select id, text from input where id between ?1 and ?1 + 49 order by id"
        for id, text in run(self.path, query, split.start):
            yield {"id": id, "text": text} if text else ValueError("no text")

    def writer(self, job):
        return Staging(self.path, uuid.uuid4().hex, [])

    def commit(self, job, messages):
        with sqlite3.connect(self.path) as database:
            query = "insert into output select value from staged, json_each(rows) where name = ?"
            database.executemany(query, zip(messages))
            database.execute("insert into commits values (?)", [job.id])
        self.abort(job)

    def abort(self, job):
        run(self.path, "delete from staged")

    def is_committed(self, job):
        return bool(run(self.path, "select 1 from commits where job = ?", job.id))


class Staging(rp.SinkWriter):
    def __init__(self, path, name, rows):
        self.path, self.name, self.rows = path, name, rows

    def write(self, row):
        self.rows.append(json.dumps(row))

    def finish(self):
        run(self.path, "insert into staged values (?, ?)", self.name, json.dumps(self.rows))
        return self.name
