"""Which machines of a pool are being removed by name, and which were.

Clouds give a name to a later machine. Without this log, a repeated call would remove that one too.
"""

import hashlib
import json
from collections.abc import Callable, Collection, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Self

from nodepools._engine.config_map import MACHINES, ConfigMap
from nodepools._engine.nodes import nodes_of
from nodepools._engine.pool_scope import PoolScope
from nodepools._engine.stored_keys import own_key
from nodepools._kube import Node
from nodepools._model.errors import refuse_blockers
from nodepools._model.shapes import Misfit, compiled
from nodepools.provider import Machine

_FORMAT = 1
_MOST_REMOVED = 200
_MACHINE = {"id!": str, "node!": str, "uid!": str, "boot_id!": str, "zone!": str, "names!": [str]}
_JOB = {"size!": int, "replaces!": bool, "found_in!": str, "machines!": [_MACHINE]}
_BATCH = {"ids!": [str], "same_zone!": [str], "peers!": [str], "spares!": [str]}
_check = compiled(
    {
        "v!": int,
        "incarnation": str,
        "job": _JOB | {"batch": _BATCH},
        "removed!": [{"at!": int, "names!": [str]}],
    }
)


@dataclass(frozen=True)
class NamedMachine:
    """A machine as it was when it was named. Without a Node, only `id` and `names` are known."""

    id: str
    node: str
    uid: str
    boot_id: str
    zone: str
    names: list[str]

    @property
    def title(self) -> str:
        return self.node or self.id


@dataclass(frozen=True)
class Batch:
    """The machines that are drained and removed together."""

    ids: list[str]
    same_zone: list[str]
    """Those whose successor must be in their zone."""
    peers: list[str]
    """A digest of the id of each machine that the pool had before. Any other is new."""
    spares: list[str]
    """The ids of the new machines that landed in the wrong zone, and go again."""


@dataclass(frozen=True)
class Job:
    size: int
    """The pool's size once it is done."""
    replaces: bool
    found_in: str
    """The phase to go back to, if an earlier call had taken the pool out of service."""
    machines: list[NamedMachine]
    """Those that have not been seen gone."""
    batch: Batch | None = None
    """The latest."""

    @property
    def under_way(self) -> list[NamedMachine]:
        return [each for each in self.machines if self.batch and each.id in self.batch.ids]


@dataclass(frozen=True)
class Removed:
    at: int
    names: list[str]


@dataclass(frozen=True)
class Log:
    incarnation: str | None
    job: Job | None = None
    removed: list[Removed] = field(default_factory=list)

    def without(self, gone: list[NamedMachine], now: float) -> Self:
        removed = [*self.removed, *(Removed(int(now), each.names) for each in gone)]
        job = self.job and replace(
            self.job, machines=[each for each in self.job.machines if each not in gone]
        )
        return replace(self, job=job, removed=removed[-max(_MOST_REMOVED, len(gone)) :])

    def encode(self) -> str:
        return json.dumps({"v": _FORMAT, **asdict(self)}, separators=(",", ":"))

    @classmethod
    def decode(cls, text: str) -> Self | None:
        """Return None for a log that is damaged, or in a format that is new to us."""
        try:
            _check(stored := json.loads(text))
            job = _job(**stored["job"]) if "job" in stored else None
            removed = [Removed(**each) for each in stored["removed"]]
        except (Misfit, TypeError, ValueError):
            return None
        return cls(stored.get("incarnation"), job, removed) if stored["v"] == _FORMAT else None


def _job(machines: list[Any], batch: Any = None, **rest: Any) -> Job:
    return Job(
        machines=[NamedMachine(**m) for m in machines], batch=batch and Batch(**batch), **rest
    )


def machines_for(
    named: Sequence[NamedMachine], machines: Sequence[Machine], nodes: Collection[Node]
) -> list[Machine]:
    """Where an id can come back, a machine with another Node that has booted since is another."""

    def is_it(was: NamedMachine, machine: Machine) -> bool:
        node = next(iter(nodes_of([machine], nodes)), None)
        if node is None or not was.uid:
            return True
        return node.uid == was.uid or bool(was.boot_id and node.boot_id == was.boot_id)

    return [m for m in machines if any(each.id == m.id and is_it(each, m) for each in named)]


def digest(machine_id: str) -> str:
    return hashlib.sha256(machine_id.encode()).hexdigest()[:8]


class LogStore:
    def __init__(self, pool: PoolScope) -> None:
        loss = "A repeat of this call could not tell these machines from later ones of their names"
        self._stored = ConfigMap(pool.cluster, MACHINES, loss)
        self._pool = pool

    async def read(self) -> Log:
        stored, state = self._stored, self._pool.state
        await stored.read()
        self._raise_if_refused()
        if self._key not in stored.data:
            return Log(state.uid)
        if not (log := Log.decode(stored.data[self._key])):
            raise stored.unreadable(self._key)
        # An earlier pool of this name has no job left, but its machines' names may have come back.
        return log if log.incarnation == state.uid else Log(state.uid, removed=log.removed)

    async def update(self, edit: Callable[[Log], Log], *, rereads_pool: bool = False) -> Log:
        """Apply `edit` to the latest log, and again if a twin was quicker."""
        while True:
            log = await self.read()
            if rereads_pool:
                await self._pool.refresh()
            edited = edit(log)
            if edited == log or await self._stored.write_if_unchanged(self._key, edited.encode()):
                return edited
            self._raise_if_refused()

    @property
    def _key(self) -> str:
        return f"{own_key(self._pool.state)}.removals"

    def _raise_if_refused(self) -> None:
        if refusal := self._stored.refusal:
            refuse_blockers(self._pool.ctx.title or "go on", [replace(refusal, blocking=True)])
