# Orders priced in euros, and totalled by customer. Nodes may come in any order. In this folder:
#
#   raypipe run pipeline.yaml --max-failures 2
#   raypipe failures
nodes:
  orders: {op: read_jsonl, paths: orders.jsonl}
  rates: {op: read_csv, paths: rates.csv}
  priced:
    op: map
    input: orders
    fn: "pricing:InEuros"
    captured: {rates: {$node: rates}}
  totals:
    op: aggregate
    input: priced
    keys: [customer]
    columns: {euros: [sum, euros], largest: [max, euros]}
  save_orders: {op: write_parquet, input: priced, folder: out/orders, mode: overwrite}
  save_totals: {op: write_csv, input: totals, folder: out/totals, mode: overwrite}
