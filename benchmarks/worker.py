"""The process that holds one engine and times each task that it is sent."""

import sys
import time
import traceback
from multiprocessing.connection import Connection

from benchmarks.engines import ENGINES
from benchmarks.machine import BusyMeter
from benchmarks.task import CORES, Timing


def serve(name: str, connection: Connection) -> None:
    engine = None
    while task := connection.recv():
        try:
            engine = engine or ENGINES[name].start()
            engine.prepare(task)
            meter, start = BusyMeter(), time.perf_counter()
            value = engine.run(task)
            seconds = time.perf_counter() - start
            in_functions = engine.function_seconds() / (CORES * seconds)
            compiled = engine.compiled_share()
            connection.send(Timing(seconds, meter.share(), value, in_functions, compiled))
        except Exception as error:
            traceback.print_exc()
            connection.send(f"{type(error).__name__}: {error}")


if __name__ == "__main__":
    serve(sys.argv[1], Connection(int(sys.argv[2])))
