"""report.html in Chromium, on a phone and on a laptop."""

import math
from itertools import combinations
from pathlib import Path

import pytest

import raypipe as rp
from tests.support.browser import browser_page, needs, screenshot  # noqa: F401
from tests.support.jobs import write_jsonl

pytestmark = needs("chromium")

NAMES = [
    "注文の価格を解析して通貨を換算する長い名前のステップです",
    "ПРЕОБРАЗОВАНИЕ ШИРОКИХ ЖУРНАЛОВ ЗАКАЗОВ В ТАБЛИЦУ",
    "W" * 60,
    "🙂" * 30,
]
# Each box's rectangle and texts, and points along each edge, in the picture's own units.
GEOMETRY = """() => ({
  boxes: [...document.querySelectorAll("svg .step")].map(step => ({
    name: step.querySelector("title").textContent.split("\\n")[0],
    x: step.transform.baseVal[0].matrix.e, y: step.transform.baseVal[0].matrix.f,
    width: step.querySelector(".box").getBBox().width,
    height: step.querySelector(".box").getBBox().height,
    texts: [...step.querySelectorAll("text")].map(t => t.getBBox()).map(b => [b.x, b.x + b.width]),
  })),
  edges: [...document.querySelectorAll("svg .edge")].map(edge => {
    const points = [], length = edge.getTotalLength() - 14.4;  // less the arrow's head
    for (let at = 0; at < length; at += 2) points.push(edge.getPointAtLength(at));
    return points.map(point => [point.x, point.y]);
  }),
})"""


def parse(row):
    return {**row, "price": float(row["price"])}


def visit(page, width):
    page.set_viewport_size({"width": width, "height": 800})
    page.goto(Path(rp.last_report().run_dir, "report.html").as_uri())
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    return page.evaluate(GEOMETRY)


def test_failures_are_near_the_top_and_everything_fits(page, tmp_path):
    wide = {f"column_{n}": f"value {n}" for n in range(40)}
    url = "https://shop.test/?keyword=tea&design=blue&api_key=hunter2"
    orders = [{"url": url, **wide, "price": "free" if n % 5 else "1"} for n in range(50)]
    rows = rp.read_jsonl(write_jsonl(tmp_path / "orders.jsonl", orders))
    for name in [*NAMES, *[None] * 75]:
        rows = rows.map(dict, name=name)
    rows.map(parse).count(max_failures=50, executor="local")
    for width in (390, 1280):
        geometry = visit(page, width)
        assert page.get_by_role("heading", name="Failures").bounding_box()["y"] < 800
        row = page.locator(".examples code").first
        assert row.bounding_box()["width"] > 300
        assert "?keyword=tea&design=blue&api_key=<redacted>" in row.inner_text()
        assert row.locator("mark").inner_text() == '"price": "free"'
        screenshot(page, f"long-{width}.png", 1500)
    short = rp.range(1)
    for name in NAMES:
        short = short.map(dict, name=name)
    short.count(executor="local")
    for width in (390, 1280):
        boxes = [*geometry["boxes"], *visit(page, width)["boxes"]]
        assert {box["name"] for box in boxes} >= set(NAMES)
        for box in boxes:
            name, counts, time = box["texts"]
            assert max(name[1], time[1]) < box["width"] and counts[1] < time[0], box
        screenshot(page, f"names-{width}.png", 1400)


def is_inside(point, box, margin=0):
    (x, y), left, top = point, box["x"] - margin, box["y"] - margin
    return 0 < x - left < box["width"] + 2 * margin and 0 < y - top < box["height"] + 2 * margin


@pytest.mark.parametrize("width", [390, 1280])
def test_every_input_has_an_edge_of_its_own(page, width):
    a, b, c = (rp.range(20, name=name) for name in "abc")
    both = a.map(dict).map(dict).union(b, c.map(dict)).filter(rp.col("id") > 3)
    totals = both.group_by("id").aggregate(n=rp.count())
    both.join(totals, on="id").join(a, on="id").union(b).count(executor="local")
    steps, geometry = rp.last_report().stages, visit(page, width)
    screenshot(page, f"graph-{width}.png", 2000)
    boxes, edges = geometry["boxes"], geometry["edges"]

    def box_at(point):
        return next(box["name"] for box in boxes if is_inside(point, box, margin=3))

    drawn = [(box_at(points[0]), box_at(points[-1])) for points in edges]
    assert sorted(drawn) == sorted((name, step.name) for step in steps for name in step.inputs)
    assert not [box for box in boxes for e in edges for p in e if is_inside(p, box, margin=-1)]
    for one, other in combinations(edges, 2):
        # Edges may cross, but never run together.
        assert sum(any(math.dist(p, q) < 1.5 for q in other) for p in one) < 12
