"""The names by which fingerprints know our own classes and fields, which outlive a rename.

A class is known by the `kind` or `name` that it declares, and never by its module. A field is known
by its option's name. To rename one, keep that name: `field(metadata={"stored_as": "old"})`.
test_stored_formats.py fails if a change would refuse users' checkpoints.
"""

import dataclasses
import re
from typing import Any


def is_ours(code: Any) -> bool:
    return str(code.__module__).partition(".")[0] == "raypipe"


def of_class(kind: type) -> str:
    """For one of ours that declares no name, its own in snake case. For any other, its own."""
    if not is_ours(kind):
        return kind.__name__
    for declared in (getattr(kind, "kind", None), getattr(kind, "name", None)):
        if isinstance(declared, str):
            return declared
    return "_".join(re.findall("[A-Z][a-z0-9]*", kind.__name__)).lower()


def of_field(field: "dataclasses.Field[Any]") -> str:
    return str(field.metadata.get("stored_as", field.name))


def fields(value: Any) -> dict[str, Any]:
    return {of_field(field): getattr(value, field.name) for field in dataclasses.fields(value)}
