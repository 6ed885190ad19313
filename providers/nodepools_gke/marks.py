"""What GKE asks of the marks that we keep among a pool's labels."""

from collections.abc import Mapping
from dataclasses import replace

from nodepools import OperationFailedError, Phase
from nodepools.provider import DETAIL, RECORD, our_marks, read_record, with_record
from nodepools_gke.sizing import Detail

_LABEL_CHARACTERS = 1024


def recorded_detail(marks: Mapping[str, str]) -> Detail:
    """`BlockedError` if a later release wrote it."""
    return Detail.parse(marks.get(DETAIL, ""))


def in_phase(marks: Mapping[str, str], phase: Phase) -> bool:
    return f".{phase}." in marks.get(RECORD, "")


def clone_marks(marks: Mapping[str, str]) -> Mapping[str, str]:
    """GKE deletes an auto-provisioned pool once it is empty. One that was asked for must stay."""
    detail = recorded_detail(marks)
    if not (detail.autoprovisioned and (record := read_record(marks))):
        return marks
    return with_record(marks, replace(record, detail=str(replace(detail, autoprovisioned=False))))


def require_room(pool: object, labels: Mapping[str, str]) -> None:
    """Refuse marks that do not fit, or a record that could not be rewritten to restore the pool."""
    length = sum(len(key) + len(value) for key, value in labels.items())
    if in_phase(labels, Phase.PARKING):
        length += len(Phase.RESTORING) - len(Phase.PARKING)
    if length > _LABEL_CHARACTERS and our_marks(labels):
        raise OperationFailedError(
            f"With the labels that nodepools keeps on it, {pool} would have {length} characters "
            f"of labels, and GKE takes {_LABEL_CHARACTERS}. "
            f"Shorten its own by {length - _LABEL_CHARACTERS}."
        )
