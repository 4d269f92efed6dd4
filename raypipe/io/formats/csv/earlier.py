"""Evidence that outlives an incremental run, so that a small file is typed as it is among all.

Outputs store it, so the names of notations and traits must stay. It holds no value of any cell.
"""

from collections.abc import Mapping
from typing import Any

from raypipe.io.formats.csv.evidence import Evidence, Witness

EARLIER = Witness(-1, "")  # stands for a value that an earlier run saw


def with_earlier(found: Mapping[str, Evidence], notes: Mapping[str, Any]) -> None:
    """Add to each column's evidence what the notes have of it."""
    for name in found.keys() & notes.keys():
        cells, values, numeric, has_empty, traits = notes[name]
        witnessed = {notation: dict.fromkeys(some, EARLIER) for notation, some in traits.items()}
        found[name].add(Evidence(cells, values, numeric, witnessed, has_empty))


def as_notes(found: Mapping[str, Evidence]) -> dict[str, Any]:
    return {
        name: [e.cells, e.values, e.numeric, e.has_empty, {n: list(t) for n, t in e.traits.items()}]
        for name, e in found.items()
    }
