"""The type that a column's evidence allows. No choice loses information or takes a guess."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import pyarrow as pa

from raypipe.io.formats.csv import evidence as ev
from raypipe.io.formats.csv.evidence import Evidence, Witness
from raypipe.io.formats.csv.notations import (
    CLEAR_DATE,
    COMMA,
    DATES,
    DAY_FIRST,
    MONTH_FIRST,
    NUMBERS,
    TRUTH,
    Notation,
    notations_for,
)

NUMBER_DOUBT = "could have a decimal mark or a thousands mark. Pass decimal='.' or decimal=','"
DATE_DOUBT = "could have the day or the month first. Pass day_first=True or day_first=False"


class Reading(NamedTuple):
    """How a column's text becomes values. With no notation, only standard spellings do."""

    kind: pa.DataType
    notation: str | None = None


class StaysText(Exception):
    """Why a column of numbers or dates cannot be read as such."""

    def __init__(self, witness: Witness, reason: str) -> None:
        self.witness, self.reason = witness, reason


@dataclass(frozen=True)
class Hints:
    """What is known beside a column's own values."""

    decimal: str | None
    day_first: bool | None
    delimiters: frozenset[str]
    marks_in_use: frozenset[str]  # the decimal marks that some column leaves no doubt about


def _fitting(evidence: Evidence, notations: tuple[Notation, ...]) -> list[Notation]:
    return [n for n in notations if n.name in evidence.traits and ev.MISFIT not in evidence.of(n)]


def marks_in_use(columns: Mapping[str, Evidence]) -> frozenset[str]:
    fitting = ((evidence, _fitting(evidence, NUMBERS)) for evidence in columns.values())
    return frozenset(n[0].name for e, n in fitting if len(n) == 1 and ev.MARKED in e.of(n[0]))


def _number_notation(evidence: Evidence, hints: Hints) -> Notation | None:
    fitting = [n for n in _fitting(evidence, NUMBERS) if hints.decimal in (None, n.name)]
    marked = [notation for notation in fitting if ev.MARKED in evidence.of(notation)]
    if len(fitting) < 2 or not marked:
        return fitting[0] if fitting else None
    # Every mark has three digits after it, as in 1.234 or 1,234.
    in_use = frozenset() if "," in hints.delimiters else hints.marks_in_use
    if not in_use and ";" not in hints.delimiters:
        in_use = frozenset(".")
    if len(marked) == 1 and in_use == {marked[0].name}:
        return marked[0]
    raise StaysText(evidence.of(marked[0])[ev.MARKED], NUMBER_DOUBT)


def _number_type(traits: Mapping[str, Witness]) -> pa.DataType:
    if ev.INEXACT in traits:
        raise StaysText(traits[ev.INEXACT], "has more digits than 64 bits hold")
    if ev.FLOAT in traits:
        if ev.PAST_53_BITS in traits:
            raise StaysText(traits[ev.PAST_53_BITS], "is too large for a column of floats")
        return pa.float64()
    if ev.PAST_63_BITS in traits and ev.NEGATIVE in traits:
        raise StaysText(traits[ev.PAST_63_BITS], "is too large for a column of signed integers")
    return pa.uint64() if ev.PAST_63_BITS in traits else pa.int64()


def _as_numbers(evidence: Evidence, hints: Hints) -> Reading | None:
    notation = _number_notation(evidence, hints)
    if notation is None or ev.FINITE not in (traits := evidence.of(notation)):
        return None
    # 192.168.100.200 and 100,200,300 are not always numbers, nor is "1,2" between commas.
    if hints.decimal is None and ev.GROUPED in traits and ev.MARKED not in traits:
        raise StaysText(traits[ev.GROUPED], "could be a number or a code. Pass decimal= or schema=")
    if hints.decimal is None and notation is COMMA and hints.delimiters == {","}:
        raise StaysText(traits[ev.MARKED], "could be a number or a list. Pass decimal=','")
    return Reading(_number_type(traits), notation.name)


def _date_notation(evidence: Evidence, hints: Hints) -> Notation | None:
    ruled_out = {None: None, True: MONTH_FIRST, False: DAY_FIRST}[hints.day_first]
    fitting = [notation for notation in _fitting(evidence, DATES) if notation is not ruled_out]
    if len(fitting) > 1:
        raise StaysText(evidence.of(CLEAR_DATE)[ev.MISFIT], DATE_DOUBT)
    return fitting[0] if fitting else None


def _zones(traits: Mapping[str, Witness]) -> dict[str, Witness]:
    """The offsets from UTC that occur, with "" for none."""
    return {t.removeprefix(ev.ZONE): w for t, w in traits.items() if t.startswith(ev.ZONE)}


def _as_dates(evidence: Evidence, hints: Hints) -> Reading | None:
    notation = _date_notation(evidence, hints)
    if notation is None:
        return None
    traits = evidence.of(notation)
    if ev.TIMED not in traits:
        return Reading(pa.date32(), notation.name)
    zones = _zones(traits)
    if len(zones) > 1:
        reason = "is in another time zone than the rows above. Name it in schema= to get UTC"
        raise StaysText(sorted(zones.values())[1], reason)
    if ev.NANOSECONDS in traits and ev.FAR in traits:
        raise StaysText(traits[ev.FAR], "is too far off for a column with nanoseconds")
    zone = next(iter(zones))
    unit = "ns" if ev.NANOSECONDS in traits else "us"
    return Reading(pa.timestamp(unit, "UTC" if zone == "+00:00" else zone or None), notation.name)


def _why_not(value: str) -> str:
    if re.fullmatch(r"[-+]?[0-9]+(\.[0-9]+)?", value):
        return "would lose its leading zero or sign" if value[0] in "0+-" else "is unlike the rest"
    return "is not a plain number or date like the others"


def infer(evidence: Evidence, hints: Hints) -> Reading:
    """Raises StaysText when the reason is worth telling."""
    if not evidence.cells:
        return Reading(pa.null())
    if _fitting(evidence, (TRUTH,)):
        return Reading(pa.bool_())
    reading = _as_numbers(evidence, hints) or _as_dates(evidence, hints)
    typed = (*NUMBERS, *DATES)
    is_mostly_numeric = 0 < evidence.values <= evidence.numeric * 2
    if reading is None and is_mostly_numeric and not _fitting(evidence, typed):
        # The last notation to be ruled out is the one that the rows above were in.
        witness = max(evidence.of(notation)[ev.MISFIT] for notation in typed)
        raise StaysText(witness, _why_not(witness.value))
    return reading or Reading(pa.string())


def for_declared(kind: pa.DataType, evidence: Evidence, hints: Hints) -> Reading:
    """How to read a declared type. The notation is None while the evidence leaves it open."""
    if notations_for(kind) is NUMBERS:
        return Reading(kind, hints.decimal or _declared_mark(kind, evidence, hints))
    try:
        notation = _date_notation(evidence, hints)
    except StaysText:
        return Reading(kind)
    if notation is None:
        stated = {None: None, True: DAY_FIRST.name, False: MONTH_FIRST.name}[hints.day_first]
        return Reading(kind, stated)
    if pa.types.is_timestamp(kind) and kind.tz is None and "" not in _zones(evidence.of(notation)):
        kind = pa.timestamp(kind.unit, "UTC")
    return Reading(kind, notation.name)


def _declared_mark(kind: pa.DataType, evidence: Evidence, hints: Hints) -> str | None:
    try:
        notation = _number_notation(evidence, hints)
    except StaysText:
        whole = [n for n in NUMBERS if ev.MARKED not in evidence.of(n)]
        return whole[0].name if whole and pa.types.is_integer(kind) else None
    shows_it = notation is not None and evidence.of(notation).keys() & {ev.MARKED, ev.GROUPED}
    return notation.name if notation and shows_it else None
