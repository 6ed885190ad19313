"""Nodes chosen by their labels, on any Kubernetes cluster and with no cloud."""

from functools import partial
from typing import Any, ClassVar, Literal, Unpack, overload

from nodepools._api import options as kw
from nodepools._api.handle import Handle
from nodepools._drain import DrainPolicy
from nodepools._engine.call import CHANGE_TIMEOUT, CallOptions, Cancel, Listener, Timeout
from nodepools._engine.connector import Access
from nodepools._engine.operation import Allow
from nodepools._kube.selectors import parse_selector
from nodepools._model.access import Kubeconfig
from nodepools._model.results import Plan, Result
from nodepools._runtime import Context, Runtime
from nodepools._verbs.drain_nodes import DrainNodes, NodesScope, UncordonNodes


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


class Nodes(Handle[NodesScope]):
    """A handle on whichever nodes match a selector, from `open_nodes`. Threads may share one."""

    _operations: ClassVar = {"drain": DrainNodes, "uncordon": UncordonNodes}

    def __init__(
        self, selector: str, kubeconfig: Kubeconfig | None, context: str | None, runtime: Runtime
    ) -> None:
        parse_selector(selector)
        super().__init__(selector.strip(), runtime)
        self._kubeconfig = kubeconfig
        self._context = context

    def __reduce__(self) -> tuple[object, ...]:
        return partial(open_nodes, kubeconfig=self._kubeconfig, context=self._context), (
            self._subject,
        )

    def drain(
        self,
        *,
        allow: Allow = (),
        policy: DrainPolicy | None = None,
        timeout: Timeout = CHANGE_TIMEOUT,
        cancel: Cancel = None,
        wait: bool = True,
        on_event: Listener | None = None,
        progress: bool | None = None,
    ) -> Result:
        """Cordon every node, evict the pods, and return once they are Ready elsewhere.

        A node that comes to match in the meantime is drained too.
        """
        operation = DrainNodes(allow=allow, policy=policy)
        return self._run("drain", operation, CallOptions(timeout, cancel, wait, on_event, progress))

    def uncordon(
        self,
        *,
        timeout: Timeout = CHANGE_TIMEOUT,
        cancel: Cancel = None,
        wait: bool = True,
        on_event: Listener | None = None,
        progress: bool | None = None,
    ) -> Result:
        """Lift the cordons that nodepools placed on these nodes, and nobody else's."""

        operation = UncordonNodes()
        return self._run(
            "uncordon", operation, CallOptions(timeout, cancel, wait, on_event, progress)
        )

    @overload
    def plan(self, verb: Literal["drain"] = "drain", /, **options: Unpack[kw.Draining]) -> Plan: ...
    @overload
    def plan(self, verb: Literal["uncordon"], /, **options: Unpack[kw.Waiting]) -> Plan: ...
    def plan(self, verb: str = "drain", /, **options: Any) -> Plan:
        """Do a dry run of the method named `verb`: say what it would do, and change nothing.

        Blockers are returned among the findings, not raised.
        """
        return self._plan(verb, (), options)

    def _scope(self, ctx: Context) -> NodesScope:
        return NodesScope(ctx, self._subject, self._kubeconfig, self._context)
