from dataclasses import fields, replace
from typing import Any

from raypipe.io.storage.file_source import FileSource
from raypipe.plan.node import Dag, Node
from raypipe.plan.shared_read import SharedRead

_PUSHED = ("wanted", "filters", "first_rows")


def _same(a: Node, b: Node) -> bool:
    def settings(node: Node) -> list[Any]:
        return [getattr(node.op, f.name) for f in fields(node.op) if f.name not in _PUSHED]

    return type(a.op) is type(b.op) and a.options == b.options and settings(a) == settings(b)


def share_reads(dag: Dag) -> Dag | None:
    """Read the same files, read the same way, once.

    A read under a limit may stop early, and a strict one has its own budget, so those stay apart.
    So does one that gives only the files that are new.
    """
    apart = dag.leading_to(lambda node: node.strict or node.op.row_limit is not None)
    by_paths: dict[tuple[str, ...], list[list[Node]]] = {}
    for node in dag.nodes:
        if isinstance(node.op, FileSource) and node not in apart and not node.incremental:
            kinds = by_paths.setdefault(tuple(place.path for place in node.op.locations), [])
            equals = next((reads for reads in kinds if _same(reads[0], node)), None)
            if equals is None:
                kinds.append(equals := [])
            equals.append(node)
    shared = {
        other: replace(other, op=SharedRead(), inputs=(first,))
        for kinds in by_paths.values()
        for first, *others in kinds
        for other in others
    }
    return dag.rebuilt(lambda node, current: shared.get(node, current))
