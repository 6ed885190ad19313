"""The parked record, as marks on a pool.

Version 1 is one mark, such as `nodepools-record=v1.parked.size3.min1.max5.8c1d02`, and a second,
`nodepools-detail`, if the cloud needs one. The last part is a checksum over both, so that a value
which another tool has cut or edited is never taken for a size.

Version 2 adds the phases `shrinking` and `removing`, and is written for those alone.
"""

import hashlib
import re
import zlib
from collections.abc import Mapping

from nodepools._model.errors import BlockedError
from nodepools._model.findings import Finding, FindingCode
from nodepools._model.info import Autoscaling, ParkedRecord, Phase
from nodepools._model.wording import Advice, Option, Verb
from nodepools.provider.states import MARK_PREFIX

RECORD = MARK_PREFIX + "record"
DETAIL = MARK_PREFIX + "detail"
RETIRED = MARK_PREFIX + "retired"
"""On a pool that `replace` has retired, until something puts it back in service."""
REPLACES = MARK_PREFIX + "replaces"
EMPTY = MARK_PREFIX + "empty"
"""On a pool that is meant to be empty, so that its lack of a record is no loss."""

_SINCE_V2 = (Phase.SHRINKING, Phase.REMOVING)
_PREFIXES = {phase: f"v{2 if phase in _SINCE_V2 else 1}.{phase}" for phase in Phase}
_FORMAT = re.compile(
    rf"(?P<body>(?P<prefix>{'|'.join(map(re.escape, _PREFIXES.values()))})\.size(?P<size>[0-9]+)"
    r"(?:\.min(?P<min>[0-9]+)\.max(?P<max>[0-9]+))?)\.(?P<checksum>[0-9a-f]{6})"
)
_LINEAGE = re.compile(r"v2\.[0-9a-f]{12}\.[0-9a-f]{12}\.(?P<generation>[0-9]{1,6})")
_RESTORE_TO = Verb("restore", options=(Option("to", ...),))
_OUR_MARKS = (RECORD, DETAIL, RETIRED, REPLACES, EMPTY, MARK_PREFIX + "upgrades")


def with_record(marks: Mapping[str, str], record: ParkedRecord | None) -> dict[str, str]:
    """Return `marks` holding `record` and no other."""
    kept = {key: value for key, value in marks.items() if key not in (RECORD, DETAIL)}
    if record is None:
        return kept
    kept.pop(EMPTY, None)
    body = f"{_PREFIXES[record.phase]}.size{record.size}"
    if bounds := record.autoscaling:
        body += f".min{bounds.min}.max{bounds.max}"
    kept[RECORD] = f"{body}.{_checksum(body, record.detail)}"
    return kept | ({DETAIL: record.detail} if record.detail else {})


def read_record(marks: Mapping[str, str]) -> ParkedRecord | None:
    """Return the record in `marks`, if there is one. `BlockedError` if it cannot be trusted."""
    if (text := marks.get(RECORD)) is None:
        return None
    if parts := _FORMAT.fullmatch(text):
        # A detail can outlive its record where tags are added and removed in separate writes.
        for detail in (marks.get(DETAIL, ""), ""):
            if parts["checksum"] == _checksum(parts["body"], detail):
                bounds = Autoscaling(int(parts["min"]), int(parts["max"])) if parts["min"] else None
                phase = Phase(parts["prefix"].partition(".")[2])
                return ParkedRecord(int(parts["size"]), bounds, detail, phase)
    refuse_later_formats(marks)
    damage = Finding(
        FindingCode.RECORD_DAMAGED,
        f"{RECORD}={text!r} or its {DETAIL} was changed by something other than nodepools.",
        fix=Advice("Give ", _RESTORE_TO, " the size and the bounds that the pool should have."),
        blocking=True,
    )
    raise BlockedError("The pool's parked record cannot be read.", findings=[damage])


def lineage(key: str, name: str, generation: int | None) -> dict[str, str]:
    """Return the mark of a pool's successor. Version 2 adds the generation that its name counts."""
    digests = f"{_digest(key)}.{_digest(name)}"
    return {REPLACES: f"v2.{digests}.{generation}" if generation else f"v1.{digests}"}


def replaces(marks: Mapping[str, str], key_or_name: str) -> bool:
    return _digest(key_or_name) in marks.get(REPLACES, "").split(".")


def generation_of(marks: Mapping[str, str]) -> int:
    """A pool that a person has named is the first of its line."""
    mark = _LINEAGE.fullmatch(marks.get(REPLACES, ""))
    return int(mark["generation"]) if mark else 1


def _digest(name: str) -> str:
    return hashlib.sha256(name.encode()).hexdigest()[:12]


def _from_later_release(what: str) -> Finding:
    message = f"{what} was written by a later release of nodepools."
    return Finding(FindingCode.RECORD_TOO_NEW, message, fix="Upgrade nodepools.", blocking=True)


def refuse_later_version(*values: str) -> None:
    """Raise `BlockedError` if a value that an adapter has stored begins with `v2` or higher."""
    if later := [each for each in values if re.match(r"v0*([2-9]|[1-9][0-9]+)\b", each)]:
        findings = [_from_later_release(repr(each)) for each in later]
        raise BlockedError("The pool's marks cannot be read.", findings=findings)


def refuse_later_formats(marks: Mapping[str, str]) -> None:
    """Never change a pool on which a later release has stored something: it may forbid that."""
    findings = [
        _from_later_release(f"{key}={text!r}")
        for key, text in marks.items()
        if (version := re.match(r"v([0-9]{1,6})(\.|$)", text))
        and (key not in _OUR_MARKS or int(version[1]) > 1)
        and not (key == RECORD and text.startswith(tuple(f"v2.{each}." for each in _SINCE_V2)))
        and not (key == REPLACES and _LINEAGE.fullmatch(text))
    ]
    if findings:
        raise BlockedError("The pool's marks cannot be read.", findings=findings)


def is_legible(marks: Mapping[str, str]) -> bool:
    try:
        read_record(marks)
    except BlockedError:
        return False
    return True


def _checksum(body: str, detail: str) -> str:
    return f"{zlib.crc32(f'{body} {detail}'.encode(errors='replace')) & 0xFFFFFF:06x}"
