import sys

import raypipe as rp
from benchmarks.functions import enrich, is_large

engine, source, output = sys.argv[1:]
executor = engine.removeprefix("raypipe-")
rp.read_jsonl(source).map(enrich).filter(is_large).write_parquet(output, executor=executor)
