import sys

import raypipe as rp
from benchmarks.functions import enrich, is_large

engine, source, output = sys.argv[1:]
executor = "auto" if "auto" in engine else "ray"
rows = rp.read_jsonl(source).map(enrich).filter(is_large)
rows.write_parquet(output, executor=executor, optimize=not engine.endswith("-plain"))
if "llvmlite" in sys.modules:
    sys.exit("A job this small must not pay for importing the compiler.")
