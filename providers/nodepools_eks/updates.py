"""One `UpdateNodegroupConfig`: sending it, following it, and learning how the last one ended."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from nodepools import AccessDeniedError, OperationFailedError, State
from nodepools.provider import Change, Json, Poll, PoolState, ResourceId, follow, well_formed
from nodepools_eks.client import EksClient
from nodepools_eks.errors import Busy
from nodepools_eks.ids import names_of
from nodepools_eks.states import in_words

# EKS lists updates in no order of age, and describes one at a time.
_MAX_SEARCHED = 200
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
    client: EksClient
    pool: ResourceId
    state: PoolState
    body: Json
    on_failure: Callable[[], None] = lambda: None

    def change(self, description: str) -> Change:
        return Change(description, self._send, failed_before=self._failed_before)

    def _send(self) -> Poll | None:
        self.client.confirm(self.pool, self.state)
        request = names_of(self.pool) | self.body
        with self._minding_failure():
            try:
                update = self.client.get("update_nodegroup_config", "update", self.pool, **request)
            except Busy as refusal:
                self._raise_if_stuck(refusal)
                raise
            with well_formed(self.pool):
                title = f"EKS's update {update['id']} of {self.pool}"
                if failure := _outcome(update):
                    raise OperationFailedError(f"{title} failed: {failure}")
        poll = follow(title, lambda: _outcome(self._describe(update["id"])))
        return self._minding_failure()(poll) if failure is None else None

    def _raise_if_stuck(self, refusal: Busy) -> None:
        """EKS refuses a broken pool in the same words as a busy one, but no wait cures that."""
        if self.state.state in (State.DEGRADED, State.FAILED):
            status = (self.client.nodegroup(self.pool) or {}).get("status")
            if status == self.state.raw["status"]:
                why = "; ".join((str(refusal), *self.state.problems))
                message = f"EKS takes no update for {self.pool} while it is {status}: {why}"
                raise OperationFailedError(message) from refusal.__cause__

    @contextmanager
    def _minding_failure(self) -> Iterator[None]:
        try:
            yield
        except (AccessDeniedError, OperationFailedError):
            self.on_failure()
            raise

    def _failed_before(self) -> str | None:
        with well_formed(self.pool):
            latest = self.client.optional("eks:ListUpdates", self._latest)
            return (_outcome(latest) or None) if latest and self._is_like(latest) else None

    def _latest(self) -> Json | None:
        ids = list(self.client.every("eks", "list_updates", "updateIds", self.pool, **self._names))
        found = map(self._describe, ids if len(ids) <= _MAX_SEARCHED else ())
        return max(filter(None, found), key=lambda update: update["createdAt"], default=None)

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
        return self.client.find("describe_update", "update", self.pool, **request)

    @property
    def _names(self) -> dict[str, str]:
        return {"name": self.pool.parts[2], "nodegroupName": str(self.pool.pool)}


def _outcome(update: Json | None) -> str | None:
    """After a failure the node group is ACTIVE again, and only the update tells."""
    if update and update["status"] == "Failed":
        return "; ".join(map(in_words, update.get("errors", ()))) or "EKS gives no reason"
    return None if update and update["status"] == "InProgress" else ""
