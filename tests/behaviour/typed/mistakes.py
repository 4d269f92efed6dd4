"""Never run. mypy must find a mistake on each line that ends in `# wrong`, and on no other."""

import raypipe as rp

rows = rp.range(3)
report = rows.write_parquet("out")
write = rows.write_csv("out", lazy=True)


def forgets_to_return(row: rp.Row) -> None:
    row["x"] = 1


def takes_two(a: int, b: int) -> rp.Row:
    return {"sum": a + b}


rows.map(42)  # wrong
rows.map(forgets_to_return)  # wrong
rows.map(takes_two)  # wrong
rows.map(lambda row: 1)  # wrong
rows.map(abs, inputs=["id"])  # wrong
rows.map(dict, retires=3)  # wrong
rows.map(dict, gpus="one")  # wrong
rows.map(dict, retries=1, retry_on="OSError")  # wrong
rows.map(rp.capture("parse", strict=True))  # wrong
rows.filter("id > 1")  # wrong
rows.flat_map(lambda row: None)  # wrong
rows.map_batches(dict, format="panda")  # wrong
rows.select("id", retries=3)  # wrong
rows.select(0)  # wrong
rows.rename("id")  # wrong
rows.limit("10")  # wrong
rows.sort("id", decending=True)  # wrong
rows.join(rows, on="id", how="outter")  # wrong
rows.join([{"id": 1}], on="id")  # wrong
rows.group_by("id").aggregate(n="count")  # wrong
rows.group_by("id").collect()  # wrong
rows.group_by_reducer("id", max)  # wrong
rows.split([0.5, 0.5], seed=1).count()  # wrong
rows.collect(executor="spark")  # wrong
rows.collect(max_failure=1)  # wrong
print(rows.collect()[0].id)  # wrong
rows.count().upper()  # wrong
rows.iter_batches(batchsize=8)  # wrong
rows.write_parquet("out", mode="overwite")  # wrong
rows.write_jsonl("out", compression="snappy")  # wrong
rows.write_jsonl("out", nan=None)  # wrong
rows.write_csv("out", lazy=True, workers=2)  # wrong
print(report.rows_writen)  # wrong
print(report.stages[0].rows_inn)  # wrong
print(report.failures[0].examples[0].lien)  # wrong
print(report.failed_rows().colect())  # wrong
print(rp.last_report().rows_raed)  # wrong
print(write.rows_written)  # wrong
rp.run(report)  # wrong
rp.run(rows)  # wrong
rp.read_csv("a.csv", delimeter=";")  # wrong
rp.read_source(rp.Sink())  # wrong
rp.run(rows.write_sink(rp.Sink()))  # wrong
rp.read_jsonl(42)  # wrong
rp.from_items({"id": [1]})  # wrong
rp.options(quite=True)  # wrong
rp.sum(1)  # wrong
rp.col("id").is_nul()  # wrong
(rp.col("id") == 1).is_nul()  # wrong
rp.Graph.load("job.yaml").run(workers="2")  # wrong
rp.transforms.resize([[0]], 2, method="linear")  # wrong
