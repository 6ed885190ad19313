"""Nodes chosen by their labels, on any Kubernetes cluster and with no cloud."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from nodepools._calls import CHANGE_TIMEOUT, READ_TIMEOUT, Call, Listener, Timeout, read
from nodepools._drain import Consent, Drain, DrainPolicy, DrainRequest, uncordon
from nodepools._engine.connector import Access
from nodepools._kube import KubeClient, Node, Purpose, list_nodes
from nodepools._kube.nodes import unreadable_record
from nodepools._kube.selectors import matches, parse_selector
from nodepools._model.access import Kubeconfig
from nodepools._model.errors import InvalidInputError, refuse_blockers
from nodepools._model.results import Plan, Result
from nodepools._model.values import counted, listed
from nodepools._runtime import Context, Polling, Runtime

_OPTIONS = {"timeout", "wait", "on_event", "progress"}
_VERBS = {"drain": _OPTIONS | {"allow", "policy"}, "uncordon": _OPTIONS}


def open_nodes(
    selector: str, *, kubeconfig: Kubeconfig | None = None, context: str | None = None
) -> "Nodes":
    """Return a handle on the nodes that match a label selector, without any request.

    Args:
        selector: What `kubectl -l` takes, such as `pool=blue,zone in (a,b)`.
        kubeconfig: The path of a kubeconfig. The default is the one that kubectl would use, or
            inside a pod its service account.
        context: Which of the kubeconfig's contexts, if not the current one.
    """
    return Nodes(selector, kubeconfig, context, Access().runtime)


class Nodes:
    """A handle on whichever nodes match a selector, from `open_nodes`. Threads may share one."""

    def __init__(
        self, selector: str, kubeconfig: Kubeconfig | None, context: str | None, runtime: Runtime
    ) -> None:
        self._selector = parse_selector(selector)
        self._text = selector.strip()
        self._kubeconfig = kubeconfig
        self._context = context
        self._runtime = runtime

    def __repr__(self) -> str:
        return f"Nodes({self._text!r})"

    def plan(self, verb: str = "drain", /, **options: Any) -> Plan:
        """Say what a verb would do with these options, and change nothing.

        Blockers are returned among the findings, not raised.
        """
        if (name := str(verb).strip().lower()) not in _VERBS:
            raise InvalidInputError(f"Cannot plan {verb!r}. Plan one of {', '.join(_VERBS)}.")
        if unknown := sorted(options.keys() - _VERBS[name]):
            raise InvalidInputError(f"Cannot plan {name}: it has no option {listed(unknown)}.")
        departure = self._departure(options.get("allow", ()), options.get("policy"))
        timeout = options.get("timeout", READ_TIMEOUT)
        shown = options.get("on_event"), options.get("progress")
        Call(name, self._text, timeout, options.get("wait", True), *shown)  # It checks them.

        async def foresee(ctx: Context) -> Plan:
            client = self._connect(ctx)
            if name == "drain":
                return await self._plan_drain(Drain(ctx, client, departure))
            return _plan_uncordon(self._matching(await list_nodes(ctx, client)))

        plan = read(self._runtime, timeout, foresee)
        return replace(plan, findings=(*plan.findings, *departure.consent.unused()))

    def drain(
        self,
        *,
        allow: Iterable[str] = (),
        policy: DrainPolicy | None = None,
        timeout: Timeout = CHANGE_TIMEOUT,
        wait: bool = True,
        on_event: Listener | None = None,
        progress: bool | None = None,
    ) -> Result:
        """Cordon every node, evict the pods, and return once they are Ready elsewhere.

        A node that comes to match in the meantime is drained too.
        """
        departure = self._departure(allow, policy)

        async def work(ctx: Context) -> None:
            drain = Drain(ctx, self._connect(ctx), departure)
            self._accept(ctx, "drain", await self._plan_drain(drain))
            emptied = self._until_empty(ctx, drain)
            try:
                await ctx.together([emptied], meanwhile=[drain.keep_draining()])
            finally:
                if drain.backed_out:
                    ctx.undo = ""

        remarks = departure.consent.unused
        call = Call("drain", self._text, timeout, wait, on_event, progress, "uncordon", remarks)
        return call.perform(self._runtime, work)

    def uncordon(
        self,
        *,
        timeout: Timeout = CHANGE_TIMEOUT,
        wait: bool = True,
        on_event: Listener | None = None,
        progress: bool | None = None,
    ) -> Result:
        """Lift the cordons that nodepools placed on these nodes, and nobody else's."""

        async def work(ctx: Context) -> None:
            client = self._connect(ctx)
            nodes = self._matching(await list_nodes(ctx, client))
            self._accept(ctx, "uncordon", _plan_uncordon(nodes))
            await uncordon(ctx, client, nodes)

        call = Call("uncordon", self._text, timeout, wait, on_event, progress)
        return call.perform(self._runtime, work)

    def _connect(self, ctx: Context) -> KubeClient:
        return KubeClient.from_kubeconfig(ctx, self._kubeconfig, self._context)

    def _selects(self, node: Node) -> bool:
        return matches(self._selector, node.labels)

    def _matching(self, nodes: list[Node]) -> list[Node]:
        if matching := list(filter(self._selects, nodes)):
            return matching
        keys = {each.key for each in self._selector}
        seen = {f"{key}={node.labels[key]}" for node in nodes for key in keys & node.labels.keys()}
        hint = f"They have {listed(sorted(seen), most=10)}." if seen else "None has such a label."
        raise InvalidInputError(
            f"{self._text!r} matches none of the cluster's {counted(len(nodes), 'node')}. {hint}"
        )

    def _departure(self, allow: object, policy: object) -> DrainRequest:
        if not isinstance(policy, DrainPolicy | None):
            raise InvalidInputError(f"policy takes a DrainPolicy, not {policy!r}.")
        return DrainRequest(
            Purpose.DRAIN,
            self._selects,
            Consent.parse(allow),
            policy or DrainPolicy(),
            knows_pools=False,
            dead_ends=[self._selector],
        )

    async def _plan_drain(self, drain: Drain) -> Plan:
        plan = await drain.plan()
        if drain.nodes() or not plan.blocked:  # Else we lack the right to list them.
            self._matching(drain.nodes())
        return plan

    def _accept(self, ctx: Context, verb: str, plan: Plan) -> None:
        refuse_blockers(f"{verb} the nodes that match {self._text!r}", plan.findings)
        ctx.notice(*plan.findings)

    async def _until_empty(self, ctx: Context, drain: Drain) -> None:
        def names() -> list[str]:
            return [node.name for node in drain.nodes() if self._selects(node)]

        polling = Polling(ctx.clock)
        while True:
            known = names()
            if drain.is_empty(known) and await drain.confirm_empty(known):
                if set(names()) <= set(known):
                    return
                continue
            await polling.wait(
                drain.waiting_for(known),
                until=lambda known=known: drain.is_empty(known),  # type: ignore[misc]
                explain=lambda: drain.explain(names()),
            )


def _plan_uncordon(nodes: list[Node]) -> Plan:
    ours = sum(node.cordon is not None for node in nodes)
    steps = (f"lift our cordon from {counted(ours, 'node')}",) if ours else ()
    return Plan(steps, tuple(unreadable_record(node) for node in nodes if node.unreadable))
