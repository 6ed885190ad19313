"""Findings as rows of a table."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import TypeAlias

from nodepools._display.cards import Cell, Faint, Status, Strong, Tone
from nodepools._display.text import has_kind, short_name
from nodepools._model.findings import Finding
from nodepools._model.values import counted, listed

Row: TypeAlias = tuple[Cell, Cell]

_MOST_WORDINGS = 10
_MOST_NAMES = 30


def rows(findings: Sequence[Finding]) -> list[Row]:
    """Return each blocker in full, and then the notes, with those of one kind together."""
    by_code: dict[str, list[Finding]] = defaultdict(list)
    for note in (each for each in findings if not each.blocking):
        by_code[note.code].append(note)
    blockers = in_full(each for each in findings if each.blocking)
    return [*blockers, *chain.from_iterable(map(_folded, by_code.values()))]


def in_full(findings: Iterable[Finding]) -> list[Row]:
    ordered = sorted(findings, key=lambda finding: not finding.blocking)
    return [row for each in ordered for row in _rows(_weight(each), each, [])]


def _folded(notes: Sequence[Finding]) -> Iterator[Row]:
    """Notes that differ only in what they are about are said once, with the others' names."""
    alike: dict[tuple[str, str], list[Finding]] = defaultdict(list)
    for note in notes:
        alike[_nameless(note.message, note), _nameless(note.fix, note)].append(note)
    groups = list(alike.values())
    for index, (first, *others) in enumerate(groups[:_MOST_WORDINGS]):
        yield from _rows("" if index else _weight(first, len(notes)), first, others)
    if rest := list(chain.from_iterable(groups[_MOST_WORDINGS:])):
        about = f", about {names}" if (names := _names(rest)) else ""
        yield "", Faint(f"{counted(len(rest), 'more note')} of this kind{about}. See findings.")


def _weight(finding: Finding, count: int = 1) -> Status:
    if finding.blocking:
        return Status("blocks", Tone.BAD)
    return Status("note" if count == 1 else f"{count} notes", Tone.BUSY)


def _rows(weight: Cell, finding: Finding, others: Sequence[Finding]) -> Iterator[Row]:
    yield weight, (Strong(f"[{finding.code}]"), finding.message) if weight else finding.message
    if objects := _unnamed_objects(finding):
        yield "", Faint(objects)
    if finding.fix:
        yield "", f"Fix: {finding.fix}"
    if names := _names(others):
        yield "", f"Likewise {names}."


def _name(object: str) -> str:
    """Return a pool's name, or a Kubernetes object's without its kind."""
    return short_name(object) if "://" in object else object.partition("/")[2] or object


def _names(findings: Sequence[Finding]) -> str:
    names = (_name(each) for finding in findings for each in finding.objects)
    return listed(dict.fromkeys(names), _MOST_NAMES)


def _nameless(text: str, finding: Finding) -> str:
    """Only names are compared, so a wording that changes costs a fold and never a fact."""
    for each in finding.objects:
        text = text.replace(each if "://" in each else _name(each), "")
    return text


def _unnamed_objects(finding: Finding) -> str:
    """List what a finding concerns, less what its message has named already."""
    words = set(re.findall(r"\w[\w./:-]*\w", finding.message))

    def is_named(object: str) -> bool:
        if has_kind(object):  # Such a name may be several words.
            name = re.escape(short_name(object))
            return bool(re.search(rf"{name}(?![./-]?\w)", finding.message))
        return bool({object, object.partition("/")[2]} & words)

    objects = [each for each in finding.objects if not is_named(each)]
    return listed(objects, len(objects) if finding.blocking else 5)
