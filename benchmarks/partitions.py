"""How writing scales with the number of partitions: python -m benchmarks.partitions"""

import tempfile
import time

import numpy as np

import raypipe as rp

CASES = [(5_000, 5_000), (50_000, 50_000), (1_000_000, 365), (1_000_000, 50_000)]


def main() -> None:
    for rows, values in CASES:
        keys = np.random.default_rng(0).permutation(rows) % values
        dataset = rp.from_numpy({"id": np.arange(rows), "k": keys})
        with tempfile.TemporaryDirectory() as folder:
            began = time.perf_counter()
            dataset.write_parquet(f"{folder}/out", partition_by="k", executor="local", quiet=True)
            print(f"{rows:>9,} rows, {values:>6,} values: {time.perf_counter() - began:.1f} s")


if __name__ == "__main__":
    main()
