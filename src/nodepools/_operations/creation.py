"""A pool that may not exist yet."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from nodepools._drain import Consent
from nodepools._model.errors import BlockedError, NotFoundError
from nodepools._model.findings import Finding, FindingCode
from nodepools._model.info import State
from nodepools._model.results import Plan
from nodepools._model.spec import PoolSpec
from nodepools._model.values import counted
from nodepools._operations.converge import Convergence
from nodepools._operations.session import Session
from nodepools._operations.target import Target
from nodepools.provider import Change, PoolState


def find_pool(session: Session, name: str) -> Target | None:
    """Read whichever pool has this name now, as part of a look."""
    target = Target(session, session.cluster.pool(name))
    try:
        target.read()
    except NotFoundError:
        if session.absence or not target.absence:
            raise
        return None
    return target


@dataclass
class Creation:
    session: Session
    spec: PoolSpec
    """Its `size` and `autoscaling` are both set."""
    consent: Consent
    marks: Mapping[str, str] = field(default_factory=dict)
    like: PoolState | None = None

    @property
    def pool_id(self) -> str:
        return f"{self.session.id}/{self.spec.name}"

    async def plan(self) -> Plan:
        change = await self.session.look(self._offer)
        step = f"{self.pool_id}: create it with {counted(self.spec.size or 0, 'machine')}"
        return Plan((step,), change.findings)

    async def carry_out(self) -> Target:
        """Return the pool of that name, which someone else may have been quicker to create."""
        session = self.session
        found: list[Target] = []

        def decide() -> Change | None:
            if target := find_pool(session, self.spec.name):
                found.append(target)
                return None
            return self._offer()

        await Convergence(session, self.pool_id, decide, session.read).reach()
        return found[0]

    def _offer(self) -> Change:
        session = self.session
        if session.state.state is State.DELETING:
            message = f"{session.id} is being deleted."
            finding = Finding(FindingCode.BEING_DELETED, message, (session.id,), blocking=True)
            raise BlockedError(f"Cannot create {self.pool_id}.", findings=[finding])
        facts = (session.state, self.spec, self.marks, self.like)
        change = session.ask_aside(session.cluster._create_pool, *facts)
        findings = tuple(self.consent.applied(change.findings))
        return replace(change, findings=findings, starts_machines=bool(self.spec.size))
