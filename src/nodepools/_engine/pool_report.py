"""How each pool of a set has fared, as a result or an error."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from nodepools._engine.call import summarise
from nodepools._engine.operation import RESTORE
from nodepools._engine.pool_drain import PoolDrain
from nodepools._engine.pool_scope import PoolScope
from nodepools._engine.scope import Reporter
from nodepools._model.errors import (
    NodePoolError,
    PartialFailureError,
)
from nodepools._model.findings import Finding, FindingCode
from nodepools._model.info import ParkedRecord, Phase
from nodepools._model.results import Result
from nodepools._model.values import counted, listed
from nodepools.events import (
    Changed,
    Event,
    NodeCordoned,
    NodeUncordoned,
    Noticed,
    PodEvicted,
    PodGone,
)
from nodepools.provider import Intent, PoolState
from nodepools.provider.marks import is_legible


@dataclass(frozen=True)
class PoolPlan:
    intent: Intent | None = None
    """What the cloud is to be asked for. None if it will not be asked for any change."""
    before_drain: Sequence[str] = ()
    after_drain: Sequence[str] = ()
    findings: Sequence[Finding] = ()
    others: Sequence[PoolState] = ()
    """The pools that it counts on to stay."""


@dataclass
class Member:
    name: str
    pool: PoolScope
    drain: PoolDrain
    plan: PoolPlan = PoolPlan()
    is_over: bool = False
    ended_at: float | None = None
    """In seconds since the call began, if it has had its turn."""
    error: NodePoolError | None = None

    def concerns(self, event: Event) -> bool:
        match event:
            case Changed(subject=subject):
                return subject == self.pool.id
            case Noticed(finding=finding):
                return self.pool.id in finding.objects
            case PodGone(move=move):
                return move.node in self.drain.node_names
            case NodeCordoned(node=node) | NodeUncordoned(node=node) | PodEvicted(node=node):
                return node in self.drain.node_names
        return False

    def paused_record(self) -> ParkedRecord | None:
        """Return the record of a call that has stopped the pool's growth, and not finished."""
        record = self.pool.standing_record if is_legible(self.pool.state.marks) else None
        return record if record and record.phase is Phase.PARKING else None


@dataclass
class PoolReport(Reporter):
    is_single: bool
    amends: bool
    """False if the call's result is about something else than these pools."""
    members: list[Member] = field(default_factory=list)

    def source_of(self, event: Event) -> str | None:
        running = [each for each in self.members if not each.is_over]
        found = next((each.pool.id for each in self.members if each.concerns(event)), None)
        return found or (running[0].pool.id if self.is_single and running else None)

    def amend_result(self, result: Result) -> Result:
        if not self.amends:
            return result
        if self.is_single:
            return replace(result, record=next((each.pool.record for each in self.members), None))
        results = {name: replace(each, verb=result.verb) for name, each in self._results().items()}
        return replace(result, results=results)

    def amend_error(self, error: NodePoolError) -> None:
        if not self.amends:
            return
        error.findings += tuple(() if error.changed else self._paused_earlier())
        if not self.is_single:
            error.results = self._results()
        elif self.members:  # With record=False, this copy is all that remembers how the pool was.
            pool = self.members[0].pool
            result = Result(error.changed, False, changes=error.changes, subject=pool.id)
            result = replace(result, elapsed=pool.ctx.elapsed)
            error.results = {pool.ref.name: self.amend_result(result)}

    def _paused_earlier(self) -> Iterator[Finding]:
        """An error that says "Nothing was changed" must not hide what an earlier call did."""
        for member in self.members:
            pool = member.pool
            if hasattr(pool, "state") and not (pool.absence or pool.deleting):
                record = member.paused_record()
                if pool.state.held or pool.state.paused or (record and record.autoscaling):
                    message = f"An earlier call has stopped the growth of {pool.id}."
                    yield pool.finding(FindingCode.HAS_RECORD, message, RESTORE + " undoes that.")

    def _results(self) -> dict[str, Result]:
        results = {}
        for member in self.members:
            pool, error = member.pool, member.error
            own = summarise(
                filter(member.concerns, pool.ctx.events), done=member.is_over and not error
            )
            findings = tuple(dict.fromkeys((*member.plan.findings, *own.findings)))
            results[member.name] = replace(
                own,
                findings=findings,
                record=pool.record,
                error=error,
                subject=pool.id,
                elapsed=member.ended_at if member.is_over else pool.ctx.elapsed,
            )
            if error:
                error.changes = own.changes
        return results

    def failure(self) -> NodePoolError | None:
        failures = {each.name: each.error for each in self.members if each.error}
        first = next(iter(failures.values()), None)
        if self.is_single or not first:
            return first
        findings = [
            finding
            for each in self.members
            if (failure := each.error)
            for finding in (
                each.pool.finding(FindingCode.POOL_FAILED, failure.message),
                *failure.findings,
            )
        ]
        share = f"{len(failures)} of {counted(len(self.members), 'pool')}"
        error = PartialFailureError(
            f"Failed for {share}: {listed(failures)}.",
            findings=dict.fromkeys(findings),
            retryable=all(failure.retryable for failure in failures.values()),
        )
        error.__cause__ = first
        return error
