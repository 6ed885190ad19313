"""What `restore(to=...)` takes: a record, or saved output that has one inside."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, Self

from nodepools._model.errors import InvalidInputError
from nodepools._model.info import Autoscaling, ParkedRecord
from nodepools._model.values import listed

_ANY_POOL = ""


@dataclass(frozen=True)
class Saved:
    records: Mapping[str, ParkedRecord]
    """By the id or the name of their pool. A bare record does not say which that is."""

    @classmethod
    def parse(cls, to: object) -> Self:
        """Read a record, or the `to_dict()` of one, of a `PoolInfo`, a `Result` or an error."""
        if isinstance(to, ParkedRecord):
            return cls({_ANY_POOL: to})
        if isinstance(to, Mapping) and "parked" in to:
            return cls({str(to.get("id", _ANY_POOL)): _from_description(to)})
        if isinstance(to, Mapping) and ("record" in to or "results" in to):
            return cls(_from_result(to))
        return cls({_ANY_POOL: ParkedRecord.from_dict(to)})  # type: ignore[arg-type]

    def record_for(self, cluster: str, names: Collection[str]) -> ParkedRecord:
        """Return the record of the pool that goes by these names."""
        for key in (*(f"{cluster}/{name}" for name in names), *names, _ANY_POOL):
            if key in self.records:
                return self.records[key]
        raise InvalidInputError(
            f"What was given to restore from is for {listed(self.records)}, "
            f"and not for {cluster}/{next(iter(names))}."
        )


def _from_description(info: Mapping[str, Any]) -> ParkedRecord:
    if info["parked"]:
        return ParkedRecord.from_dict(info["parked"])
    record = ParkedRecord.from_dict(
        {key: info.get(key) for key in ("size", "autoscaling", "detail")}
    )
    if not record.size and record.autoscaling in (None, Autoscaling(0, 1)):
        raise InvalidInputError(
            "That description shows an empty pool with no record, so it would wake nothing. "
            "Give one from before the park, or a ParkedRecord(size)."
        )
    return record


def _from_result(result: Mapping[str, Any]) -> dict[str, ParkedRecord]:
    results = result.get("results")
    by_name = {_ANY_POOL: result, **(results if isinstance(results, Mapping) else {})}
    records = {
        str(each.get("subject") or name): ParkedRecord.from_dict(each["record"])
        for name, each in by_name.items()
        if isinstance(each, Mapping) and each.get("record")
    }
    if not records:
        raise InvalidInputError("That result holds no parked record. Write ParkedRecord(size).")
    return records
