import sys

import ray

from benchmarks.functions import enrich, is_large

_, source, output = sys.argv[1:]
ray.init(address="local", include_dashboard=False)
ray.data.read_json(source).map(enrich).filter(is_large).write_parquet(output)
