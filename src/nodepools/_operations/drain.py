"""`drain` and `uncordon`: Kubernetes only."""

from collections.abc import Collection, Sequence

from nodepools._drain import uncordon
from nodepools._kube import Node, Purpose
from nodepools._operations.job import Job
from nodepools._operations.nodes import checked_nodes, nodes_of
from nodepools._operations.record import can_grow, record_to_keep
from nodepools._operations.remains import end_surges, stopped_nodes
from nodepools.provider import Intent, Machine, PoolState


class DrainPool(Job):
    def survey(self) -> None:
        if self._freezes:
            self.removal = Intent.UPDATE
            self.first_steps = self.freezing_steps(record_to_keep(self.target.state, self.rules))

    async def inquire(self, others: Sequence[PoolState]) -> None:
        await super().inquire(others)
        # Infrastructure tools drain in this way, and then delete the pool themselves.
        if self.options.stop_growth and self.purpose is Purpose.DRAIN and not self.target.deleting:
            found = await self.target.side_effects(others, kubernetes=True)
            self.findings += self.options.consent.applied(found)

    def departing(self, nodes: Collection[Node]) -> Sequence[Machine]:
        return self.target.active

    async def prepare(self) -> None:
        if self._freezes:
            await self.freeze()

    async def finish(self) -> None:
        await self.evacuation.clear(self.share)

    @property
    def _freezes(self) -> bool:
        sizing = self.target.state.sizing
        autoscales = sizing.autoscaling if sizing.size else can_grow(sizing, self.rules)
        return self.options.stop_growth and bool(autoscales or self.target.state.held)


class UncordonPool(Job):
    def survey(self) -> None:
        self.last_steps = ["lift the cordons that nodepools placed"]
        self.share.lifts_cordons = True

    async def finish(self) -> None:
        target = self.target
        if not target.active:
            await self.evacuation.take_back_surges(target)
            return
        nodes = await checked_nodes(self.session, [target])
        await uncordon(self.session.ctx, self.session.kube, nodes_of(target.active, nodes))
        if stopped_nodes(target, nodes):
            await end_surges(target, nodes)
