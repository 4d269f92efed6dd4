"""`raypipe run job.py` with the default executor, from start to exit."""

import pickle
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.engines import Engine
from benchmarks.task import Task

SCRIPT = """\
import pickle
from pathlib import Path

from benchmarks.engines.on_raypipe import Raypipe

exchange = Path({exchange!r})
exchange.write_bytes(pickle.dumps(Raypipe("auto").run(pickle.loads(exchange.read_bytes()))))
"""


class CommandLine(Engine):
    def __init__(self) -> None:
        self.folder = tempfile.TemporaryDirectory()
        self.exchange = Path(self.folder.name, "exchange.pickle")  # The task in, the result out.
        self.script = Path(self.folder.name, "job.py")
        self.script.write_text(SCRIPT.format(exchange=str(self.exchange)))

    def prepare(self, task: Task) -> None:
        self.exchange.write_bytes(pickle.dumps(task))

    def run(self, task: Task) -> int | None:
        subprocess.run([Path(sys.executable).with_name("raypipe"), "run", self.script], check=True)
        result: int | None = pickle.loads(self.exchange.read_bytes())
        return result
