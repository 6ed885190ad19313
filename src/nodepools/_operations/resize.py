"""What `restore` and `scale` share: both end with a pool in service and without a record."""

from abc import abstractmethod
from collections.abc import Sequence, Set

from nodepools._drain import uncordon
from nodepools._kube import Node, Purpose, list_nodes
from nodepools._model.errors import BlockedError
from nodepools._operations import parked_workloads
from nodepools._operations.job import Job
from nodepools._operations.nodes import checked_nodes, nodes_of, still_cordoned
from nodepools._operations.readiness import until_ready
from nodepools._runtime import Task
from nodepools.provider import Change, Intent, PoolState, Sizing
from nodepools.provider.marks import RECORD


class Resize(Job):
    can_skip_kubernetes = True
    goal: Sizing
    cordoned_before: Set[str] | None = None
    """The nodes that had our cordon when a call to grow the pool began."""

    @abstractmethod
    async def reach_size(self) -> None: ...

    @abstractmethod
    def has_size(self) -> bool: ...

    async def check_kubernetes(self) -> None:
        if self.removal is Intent.UPDATE and self.goal.size:
            session, target = self.session, self.target
            nodes = await checked_nodes(session, [target])
            self.cordoned_before = {node.name for node in nodes if node.cordoned_for}
            if RECORD in target.state.marks:
                self.findings += await parked_workloads.objections(session, target.state)

    async def finish(self) -> None:
        await self.unless_twin_finishes(self._put_in_service())

    async def _put_in_service(self) -> None:
        target = self.target
        await self.reach_size()
        if self.options.drain:
            await self.evacuation.take_back_surges(target)
        if holds_record := bool(target.claim):
            target.claim = (*target.claim, None)

        def offer(_: PoolState) -> Change | None:
            """The record goes only on a read that shows the bounds back: a twin may pause them."""
            bounds = target.autoscale(self.final_sizing())
            return bounds or (target.write_record(None) if holds_record else None)

        await target.converge(offer)

    async def unless_twin_finishes(self, task: Task[None]) -> None:
        """A record that disappears is no cause to stop if the pool is just as we want it."""
        try:
            await task
        except BlockedError:
            if not self._twin_has_finished():
                raise

    def final_sizing(self) -> Sizing:
        return self.goal

    def grow(self) -> Change | None:
        target = self.target
        must_pause = None if self.rules.resizes_while_autoscaling else target.stop_growth()
        return must_pause or target.resize(self.goal)

    async def until_in_service(self) -> None:
        await self.target.resume_growth()
        # Stopped machines come back with the cordons that they had, so lift them as they appear.
        await until_ready(self.target, kubernetes=self.options.drain, each_look=self._lift)

    async def lift_cordons(self) -> None:
        if self.options.drain and self.target.active:
            nodes = await list_nodes(self.session.ctx, self.session.kube)
            await self._lift(nodes_of(self.target.active, nodes))
            await uncordon(self.session.ctx, self.session.kube, ())  # Surges outlive nodes.
        elif self.options.drain:
            await self.evacuation.take_back_surges(self.target)

    def lifts(self, node: Node) -> bool:
        """Whether a cordon is left over from a removal, and not one that the caller asked for."""
        is_a_later_calls = (
            self.cordoned_before is not None and node.name not in self.cordoned_before
        )
        return node.cordoned_for not in (None, Purpose.DRAIN) and not is_a_later_calls

    async def before_lifting(self, nodes: Sequence[Node]) -> None:
        pass

    async def _lift(self, nodes: list[Node]) -> None:
        if ours := [node for node in nodes if self.lifts(node)]:
            self.share.node_names |= {node.name for node in ours}
            await self.before_lifting(ours)
            await uncordon(self.session.ctx, self.session.kube, ours)
        self.session.ctx.notice(*still_cordoned(self.target, (n for n in nodes if n not in ours)))

    def _twin_has_finished(self) -> bool:
        state = self.target.state
        return (
            bool(self.target.claim)
            and not self.target.deleting
            and RECORD not in state.marks
            and self.has_size()
            and state.sizing.autoscaling == self.final_sizing().autoscaling
        )
