"""How report.html looks."""

STYLE = """
:root { color-scheme: light dark; --page: #f6f7f9; --card: #fff; --ink: #1c2330; --soft: #5d6778;
  --line: #d9dee6; --bad: #c0262d; --good: #18794e; --slow: #b45309; --time: #3b74d9;
  --mark: #fde9b8 }
@media (prefers-color-scheme: dark) { :root { --page: #14171c; --card: #1d2128; --ink: #e6e9ef;
  --soft: #9aa4b5; --line: #39404d; --bad: #ff8589; --good: #4cc38a; --slow: #f5a94a;
  --mark: #54400f } }
body { max-width: 1080px; margin: 0 auto; padding: 24px; background: var(--page);
  color: var(--ink); font: 14px/1.45 system-ui, sans-serif; overflow-wrap: anywhere }
h1 { margin: 0; font-size: 22px } h2 { margin: 0 0 8px; font-size: 16px } p { margin: 4px 0 12px }
p:last-child { margin-bottom: 0 }
h1 span { margin-left: 12px; font-size: 15px; white-space: nowrap }
small, th, dt, .soft { color: var(--soft) }
.succeeded { color: var(--good) } .stopped { color: var(--slow) } .running { color: var(--time) }
.failed, .bad { color: var(--bad); fill: var(--bad) }
mark { background: var(--mark); color: inherit; border-radius: 3px }
section, dl div { padding: 14px 18px; background: var(--card); border: 1px solid var(--line);
  border-radius: 8px } section { margin-top: 14px } .wide { overflow-x: auto }
dl { display: flex; flex-wrap: wrap; gap: 14px; margin: 0 } dl div { flex: 1; white-space: nowrap }
dd { margin: 0; font-size: 20px; font-weight: 600 }
progress { width: 100%; accent-color: var(--time) }
table { width: 100%; margin: 8px 0; border-collapse: collapse }
th, td { padding: 5px 16px 5px 0; border-bottom: 1px solid var(--line); text-align: left;
  vertical-align: top } th { font-weight: 500; white-space: nowrap }
tbody tr:last-child td { border: 0 } td:first-child { min-width: 160px }
.numbers :is(td, th):not(:first-child), .steps :is(td, th):nth-child(n+3) { text-align: right;
  white-space: nowrap; font-variant-numeric: tabular-nums }
.steps td:nth-child(2) { min-width: 70px } .examples td { width: 28% }
@media (min-width: 761px) { .examples td:last-child { width: 44% } }
pre, code { font: 12px/1.5 ui-monospace, monospace; white-space: pre-wrap }
pre { margin: 8px 0; padding: 10px 12px; background: var(--page); border-radius: 6px }
details { padding: 8px 0; border-top: 1px solid var(--line) } summary { cursor: pointer }
svg { display: block; width: 100%; margin: 0 auto } text { fill: var(--soft); font-size: 11px }
.name { fill: var(--ink); font: 600 12px ui-monospace, monospace } .time { fill: var(--time) }
.box { fill: var(--page); stroke: var(--line) } .slowest .time { fill: var(--slow) }
.slowest .box { stroke: var(--slow); stroke-width: 2 }
.edge { fill: none; stroke: var(--soft); stroke-linejoin: round }
.indirect { stroke-dasharray: 3 3 }
@media (max-width: 760px) {
  body { padding: 12px } section, dl div { padding: 10px 12px } dl { gap: 8px }
  dd { font-size: 17px }
  table:not(.numbers) thead { display: none }
  table:not(.numbers) tr { display: flex; flex-wrap: wrap; padding: 6px 0;
    border-top: 1px solid var(--line) }
  table:not(.numbers) td { width: 100%; min-width: 0; padding: 1px 0; border: 0 }
  table:not(.numbers) td:first-child { font-weight: 600 }
  table.steps td:not(:first-child) { width: auto; min-width: 0; margin-right: 12px;
    text-align: left; white-space: normal }
  .steps td:not(:first-child)::before { content: attr(data-heading) " "; color: var(--soft) } }
"""
