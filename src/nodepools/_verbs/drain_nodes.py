"""`drain` and `uncordon` for the nodes that match a selector, with no cloud."""

from functools import cached_property, partial

from nodepools._drain import Baseline, Drainer, DrainPolicy, DrainRequest, uncordon
from nodepools._engine.count_copy import CountCopy
from nodepools._engine.operation import Operation, accept
from nodepools._engine.scope import Scope
from nodepools._kube import KubeClient, Node, Purpose, list_nodes
from nodepools._kube.nodes import unreadable_record
from nodepools._kube.selectors import matches, parse_selector
from nodepools._model.access import Kubeconfig
from nodepools._model.errors import InvalidInputError
from nodepools._model.results import Plan
from nodepools._model.values import counted, listed
from nodepools._model.wording import Advice, Step, Verb
from nodepools._runtime import Context, Polling


class NodesScope(Scope):
    def __init__(
        self, ctx: Context, selector: str, kubeconfig: Kubeconfig | None, context: str | None
    ) -> None:
        super().__init__(ctx)
        self.text, self.selector = selector, parse_selector(selector)
        self._kubeconfig, self._context = kubeconfig, context
        self.copy = CountCopy.of_selector(self, selector)

    @cached_property
    def kube(self) -> KubeClient:
        return KubeClient.from_kubeconfig(self.ctx, self._kubeconfig, self._context)

    def selects(self, node: Node) -> bool:
        return matches(self.selector, node.labels)

    def names_in(self, drainer: Drainer) -> list[str]:
        return [node.name for node in drainer.nodes() if self.selects(node)]

    def matching(self, nodes: list[Node]) -> list[Node]:
        """A selector that matches nothing is more likely a slip than a job well done."""
        if matching := list(filter(self.selects, nodes)):
            return matching
        keys = {each.key for each in self.selector}
        seen = {f"{key}={node.labels[key]}" for node in nodes for key in keys & node.labels.keys()}
        hint = f"They have {listed(sorted(seen), most=10)}." if seen else "None has such a label."
        raise InvalidInputError(
            f"{self.text!r} matches none of the cluster's {counted(len(nodes), 'node')}. {hint}"
        )


class DrainNodes(Operation[NodesScope]):
    undo = Advice(Verb("uncordon"))

    async def run(self, scope: NodesScope) -> None:
        ctx = scope.ctx
        drainer, plan = await self._plan(scope)
        accept(ctx, plan, f"drain the nodes that match {scope.text!r}")

        async def copy_counts() -> None:
            """With no cloud to ask, there may be an autoscaler although nothing shows it."""
            await scope.copy.save(drainer, set(scope.names_in(drainer)))

        try:
            draining = drainer.keep_draining(copy_counts)
            await ctx.together([_until_empty(scope, drainer)], meanwhile=[draining])
        finally:
            if drainer.backed_out:
                ctx.undo = ""
        await scope.copy.forget()

    async def plan(self, scope: NodesScope) -> Plan:
        return (await self._plan(scope))[1]

    async def _plan(self, scope: NodesScope) -> tuple[Drainer, Plan]:
        request = DrainRequest(
            Purpose.DRAIN,
            scope.selects,
            self.consent,
            self.policy or DrainPolicy(),
            knows_pools=False,
            dead_ends=[scope.selector],
        )
        drainer = Drainer(scope.ctx, scope.kube, request)
        plan = await drainer.plan()
        if drainer.nodes() or not plan.blocked:  # Else we lack the right to list them.
            scope.matching(drainer.nodes())
        await scope.copy.recover(drainer.nodes(), owed := Baseline())
        if owed.ready:
            drainer = Drainer(scope.ctx, scope.kube, request, owed)
            plan = await drainer.plan()
        return drainer, plan


async def _until_empty(scope: NodesScope, drainer: Drainer) -> None:
    names = partial(scope.names_in, drainer)
    polling = Polling(scope.ctx.clock)
    while True:
        known = names()
        if drainer.is_empty(known) and await drainer.confirm_empty(known):
            if set(names()) <= set(known):
                return
            continue
        await polling.wait(
            drainer.waiting_for(known),
            until=partial(drainer.is_empty, known),
            explain=lambda: drainer.explain(names()),
        )


class UncordonNodes(Operation[NodesScope]):
    async def run(self, scope: NodesScope) -> None:
        nodes = scope.matching(await list_nodes(scope.ctx, scope.kube))
        accept(scope.ctx, _plan_uncordon(nodes), f"uncordon the nodes that match {scope.text!r}")
        await uncordon(scope.ctx, scope.kube, nodes)
        await scope.copy.call_off()

    async def plan(self, scope: NodesScope) -> Plan:
        return _plan_uncordon(scope.matching(await list_nodes(scope.ctx, scope.kube)))


def _plan_uncordon(nodes: list[Node]) -> Plan:
    ours = sum(node.cordon is not None for node in nodes)
    steps = (Step(f"lift our cordon from {counted(ours, 'node')}"),) if ours else ()
    return Plan(steps, tuple(unreadable_record(node) for node in nodes if node.unreadable))
