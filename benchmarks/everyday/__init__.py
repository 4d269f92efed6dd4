"""Functions as people write them, over dirty tables. Importing them starts nothing."""

from benchmarks.everyday import first, quality, second

CASES = {case.name: case for case in (*first.CASES, *second.CASES, *quality.CASES)}
