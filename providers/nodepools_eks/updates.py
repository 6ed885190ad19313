"""One `UpdateNodegroupConfig`: sending it, following it, and learning how the last one ended."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from nodepools import AccessDeniedError, OperationFailedError, State
from nodepools.provider import Change, Poll, PoolState, ResourceId
from nodepools_eks.api import EksApi, Json
from nodepools_eks.errors import Busy, shaped
from nodepools_eks.reading import confirm, get_nodegroup, in_words, names_of

# EKS lists updates in no order of age, and describes one at a time.
_MOST_TO_SEARCH = 200
_PARAMETERS = {
    "labels": ("Labels",),
    "taints": ("Taints",),
    "updateConfig": ("MaxUnavailable", "UpdateStrategy"),
    "nodeRepairConfig": ("NodeRepair",),
    "warmPoolConfig": ("WarmPool",),
}
"""How the names begin under which an update lists what it sets."""


@dataclass(frozen=True)
class Update:
    api: EksApi
    pool: ResourceId
    state: PoolState
    body: Json
    on_failure: Callable[[], None] = lambda: None

    def change(self, description: str) -> Change:
        return Change(description, self._send, failed_before=self._failed_before)

    def _send(self) -> Poll | None:
        confirm(self.api, self.pool, self.state)
        request = names_of(self.pool) | self.body
        with self._minding_failure():
            try:
                update = self.api.get("update_nodegroup_config", "update", self.pool, **request)
            except Busy as refusal:
                self._raise_if_stuck(refusal)
                raise
            with shaped(self.pool):
                return None if self._is_over(update) else partial(self._poll, update["id"])

    def _raise_if_stuck(self, refusal: Busy) -> None:
        """EKS refuses a broken pool in the same words as a busy one, but no wait cures that."""
        if self.state.state in (State.DEGRADED, State.FAILED):
            status = (get_nodegroup(self.api, self.pool) or {}).get("status")
            if status == self.state.raw["status"]:
                why = "; ".join((str(refusal), *self.state.problems))
                message = f"EKS takes no update for {self.pool} while it is {status}: {why}"
                raise OperationFailedError(message) from refusal.__cause__

    def _poll(self, update_id: str) -> bool:
        try:
            update = self._describe(update_id)
        except AccessDeniedError:
            return True
        with self._minding_failure():
            return update is None or self._is_over(update)

    def _is_over(self, update: Json) -> bool:
        # After a failure the node group is ACTIVE again, and only the update tells.
        if update["status"] == "Failed":
            message = f"EKS's update {update.get('id')} of {self.pool} failed: {_reason(update)}"
            raise OperationFailedError(message)
        return bool(update["status"] != "InProgress")

    @contextmanager
    def _minding_failure(self) -> Iterator[None]:
        try:
            yield
        except (AccessDeniedError, OperationFailedError):
            self.on_failure()
            raise

    def _failed_before(self) -> str | None:
        with shaped(self.pool):
            latest = self.api.optional("eks:ListUpdates", self._latest)
            failed = latest and latest["status"] == "Failed" and self._is_like(latest)
        return _reason(latest) if latest and failed else None

    def _latest(self) -> Json | None:
        ids = list(self.api.every("eks", "list_updates", "updateIds", self.pool, **self._names))
        updates = filter(None, map(self._describe, ids if len(ids) <= _MOST_TO_SEARCH else ()))
        return max(updates, key=lambda update: update["createdAt"], default=None)

    def _is_like(self, update: Json) -> bool:
        """A failed attempt at one size says nothing about another."""
        params = {each["type"]: each.get("value") for each in update.get("params", ())}
        if update.get("type") != "ConfigUpdate":
            return False
        if scaling := self.body.get("scalingConfig"):
            sizes = {key[0].upper() + key[1:]: str(size) for key, size in scaling.items()}
            return sizes.items() <= params.items()
        starts = tuple(start for key in self.body for start in _PARAMETERS[key])
        return any(kind.startswith(starts) for kind in params)

    def _describe(self, update_id: str) -> Json | None:
        request = {"updateId": update_id, **self._names}
        return self.api.find("describe_update", "update", self.pool, **request)

    @property
    def _names(self) -> dict[str, str]:
        return {"name": self.pool.parts[2], "nodegroupName": str(self.pool.pool)}


def _reason(update: Json) -> str:
    return "; ".join(map(in_words, update.get("errors", ()))) or "EKS gives no reason"
