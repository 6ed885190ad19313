"""One verb on one pool. A `Batch` runs any number of them as one call."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import partial
from typing import ClassVar

from nodepools._drain import uncordon
from nodepools._kube import Node, Purpose, list_nodes
from nodepools._model.errors import OperationFailedError
from nodepools._model.findings import Finding
from nodepools._model.info import ParkedRecord, Phase
from nodepools._operations.evacuation import Evacuation, Share
from nodepools._operations.options import Options
from nodepools._operations.readiness import until_shut_down
from nodepools._operations.record import has_loose_cap, record_to_keep, sizing_of
from nodepools._operations.target import Target
from nodepools._runtime import Wait
from nodepools.events import (
    Changed,
    Event,
    NodeCordoned,
    NodeUncordoned,
    Noticed,
    PodEvicted,
    PodGone,
)
from nodepools.provider import Change, Intent, Machine, Poll, PoolState, Sizing
from nodepools.provider.marks import RECORD, is_legible, read_record, refuse_later_formats

_REGROWTHS = 3
_READ_LAG = 3.0


class Job(ABC):
    """The stages are `survey`, which changes nothing, then `prepare`, then `finish`.

    Every job of a batch is prepared before the drain begins.
    """

    purpose: ClassVar[Purpose] = Purpose.DRAIN
    can_skip_kubernetes: ClassVar[bool] = False
    """Whether its verb takes `drain=False`."""

    def __init__(self, target: Target, options: Options, evacuation: Evacuation) -> None:
        self.target = target
        self.session = target.session
        self.rules = target.session.rules
        self.options = options
        self.evacuation = evacuation
        self.share = Share(target, self.departing)
        self.removal: Intent | None = None
        """What the cloud is to be asked to allow. None if it will not be asked for any change."""
        self.first_steps: list[str] = []
        self.last_steps: list[str] = []
        """What it would do before the drain, and after."""
        self.findings: list[Finding] = []
        self._found_record: bool | None = None
        """Whether the pool had a record before this call's, if this call has one."""

    @abstractmethod
    def survey(self) -> None:
        """Decide from the target's state and machines: set `removal`, steps and findings."""

    @classmethod
    def accepts_absence(cls, options: Options) -> bool:
        """Whether there is simply nothing to do if the pool turns out not to exist."""
        return False

    def skips_among_all(self) -> Finding | None:
        """Return why it is left alone unless it is named, if it is."""
        return None

    async def inquire(self, others: Sequence[PoolState]) -> None:
        """Add the findings that take a request, given the cluster's other pools."""
        if self.removal:
            refuse_later_formats(self.target.state.marks)
            self.findings += await objections_to(self.removal, self.target, others, self.options)

    def departing(self, nodes: Collection[Node]) -> Sequence[Machine]:
        """Return the machines that are to be emptied."""
        return ()

    async def check_kubernetes(self) -> None:
        """Fail before the first change if a later need for Kubernetes cannot be met."""
        pass

    async def prepare(self) -> None:
        pass

    @abstractmethod
    async def finish(self) -> None: ...

    @classmethod
    async def conclude(cls, jobs: Sequence["Job"]) -> None:
        """Check what can only be told once these jobs have all finished."""
        await jobs[0].evacuation.until_recovered()

    def concerns(self, event: Event) -> bool:
        match event:
            case Changed(subject=subject):
                return subject == self.target.id
            case Noticed(finding=finding):
                return self.target.id in finding.objects
            case PodGone(move=move):
                return move.node in self.share.node_names
            case NodeCordoned(node=node) | NodeUncordoned(node=node) | PodEvicted(node=node):
                return node in self.share.node_names
        return False

    # Steps that several verbs share

    def note(self, code: str, message: str, fix: str = "", *, blocking: bool = False) -> None:
        self.findings.append(Finding(code, message, (self.target.id,), fix, blocking))

    def freezing_steps(self, record: ParkedRecord) -> list[str]:
        steps = []
        if self.options.record:
            bounds = f" and autoscaling {record.autoscaling}" if record.autoscaling else ""
            steps.append(f"record size {record.size}{bounds}")
        if self.target.may_grow:
            steps.append("stop its autoscaling")
        return steps

    async def freeze(self, choose: Callable[[PoolState], ParkedRecord] | None = None) -> None:
        """Record size and autoscaling, then stop the pool's growth."""
        await self.hold_record(Phase.PARKING, (Phase.PARKING, Phase.PARKED), choose)
        await self.target.converge(lambda _: self.target.stop_growth())

    async def hold_record(
        self,
        phase: Phase,
        claim: Collection[Phase],
        choose: Callable[[PoolState], ParkedRecord] | None = None,
        *,
        create: bool = True,
    ) -> None:
        """Have the pool's record in `phase`, which takes it over from any opposite call."""
        target = self.target
        on_pool = written = waited = False
        if self._found_record is None:
            self._found_record = RECORD in target.state.marks

        def offer(state: PoolState) -> Change | Wait | None:
            nonlocal on_pool, waited
            on_pool = RECORD in state.marks or (create and self.options.record)
            if written and on_pool and not _is_in(state, claim):
                if not waited:
                    waited = True
                    return Wait(_READ_LAG, f"{self.session.cloud} to show a change to {target.id}")
                target.claim = claim  # A later call has been quicker than our look. It wins.
                target.check_claim()
            if phase is Phase.PARKING and has_loose_cap(state, self.rules):
                return target.autoscale(Sizing(state.sizing.size))
            record = choose(state) if choose else record_to_keep(state, self.rules)
            target.record = replace(record, phase=phase)
            change = target.write_record(target.record) if on_pool else None
            return change and replace(change, send=partial(send, change))

        def send(change: Change) -> Poll | None:
            nonlocal written
            poll = change.send()
            written = True
            return poll

        await target.converge(offer)
        target.claim = claim if on_pool else ()
        if create and not on_pool and self.session.ctx.undo == "restore()":
            self.session.ctx.undo = "restore(to=...)"

    async def thaw(self) -> bool:
        """Take back this call's own `freeze`. Return whether the pool is as the call found it."""
        target = self.target
        if self._found_record is None or (record := target.record) is None:
            return True
        if self._found_record or not self.session.ctx.waits:
            return False
        await self.undo_freeze(record)
        return True

    async def undo_freeze(self, record: ParkedRecord) -> None:
        target = self.target
        target.claim = (Phase.PARKING, None)
        goal = sizing_of(record)
        await target.converge(lambda _: target.autoscale(goal) or target.write_record(None))
        target.record = None

    async def stand_down(self) -> None:
        """Lift what this call cordoned, after another has put the pool back in service."""
        marks, session = self.target.state.marks, self.session
        is_back = RECORD not in marks or _is_in(self.target.state, [Phase.RESTORING])
        if self.target.claim and is_back and self.share.node_names:
            nodes = await list_nodes(session.ctx, session.kube)
            ours = (n for n in nodes if n.name in self.share.node_names)
            await uncordon(
                session.ctx, session.kube, [n for n in ours if n.cordoned_for is self.purpose]
            )

    async def remove(
        self, offer: Callable[[PoolState], Change | Wait | None], *, even_if_busy: bool = False
    ) -> None:
        """Converge on a goal that takes machines away, each write only once they are empty."""
        await self.target.converge(offer, clearance=self._clear, even_if_busy=even_if_busy)

    async def empty(self) -> None:
        """Take the pool to size zero, and return once its machines are gone."""
        target = self.target
        for _ in range(1 + _REGROWTHS):
            await self.remove(lambda _: target.stop_growth() or target.resize(Sizing(0)))
            await until_shut_down(target, lambda: not target.machines or self._has_size())
            if not self._has_size():
                return
        raise OperationFailedError(
            f"{target.id} was emptied {1 + _REGROWTHS} times, and something grew it again each "
            "time. Stop the autoscaler, or the pending pods that it is making room for."
        )

    async def _clear(self) -> None:
        if self.options.drain:
            await self.evacuation.clear(self.share)
        else:
            await self.target.refresh()
            self.share.machines = self.departing(())

    def _has_size(self) -> bool:
        return self.target.state.sizing.size > 0


async def objections_to(
    removal: Intent, target: Target, staying: Sequence[PoolState], options: Options
) -> list[Finding]:
    """Return what the cloud has to say against a removal, less what the caller has waived."""
    found = list(await target.objections(removal, staying))
    if removal is Intent.DELETE and not options.with_cluster:
        found += await target.side_effects(staying, kubernetes=options.drain)
    return options.consent.applied(found)


def _is_in(pool: PoolState, phases: Collection[Phase]) -> bool:
    record = read_record(pool.marks) if is_legible(pool.marks) else None
    return record is not None and record.phase in phases
