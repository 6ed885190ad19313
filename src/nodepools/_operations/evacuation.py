"""One drain over the departing machines of every pool in a call."""

import copy
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from nodepools._drain import Drain, DrainPolicy, DrainRequest, nodes_to_spare
from nodepools._kube import Node, Purpose
from nodepools._kube.nodes import unreadable_record
from nodepools._kube.selectors import equal_to
from nodepools._model.errors import NodePoolError, refuse_blockers
from nodepools._model.info import State
from nodepools._model.results import Plan
from nodepools._model.values import counted
from nodepools._operations import parked_workloads
from nodepools._operations.node_groups import as_group, growing_groups, headroom
from nodepools._operations.nodes import checked_nodes, machine_key, missing_nodes, nodes_of
from nodepools._operations.options import Options
from nodepools._operations.remains import (
    end_surges,
    has_stopped_machines,
    nodes_if_reachable,
    stopped_data,
)
from nodepools._operations.session import Session
from nodepools._operations.target import Target
from nodepools._runtime import Polling, Wait
from nodepools.provider import Machine, PoolState

# A machine that joined just as it was removed would take pods with it. But some never join.
_TIME_TO_JOIN = 180.0


@dataclass
class Share:
    """A pool's part in an evacuation."""

    target: Target
    choose: Callable[[Collection[Node]], Sequence[Machine]]
    """Picks the departing machines from `target.active`, given the cluster's nodes."""
    machines: Sequence[Machine] = ()
    node_names: frozenset[str] = frozenset()
    """Every node that has been part of it."""
    was_in_service: bool = False
    """Whether one of them took pods when the call began."""
    was_uncordoned: bool = False
    """Whether none of them had our cordon then."""
    cleared: bool = False
    lifts_cordons: bool = False
    """Whether the call is to lift our cordons, and so must be able to read them."""


class Evacuation:
    """Kubernetes is not needed until some pool has a machine to give up."""

    def __init__(self, session: Session, purpose: Purpose, options: Options) -> None:
        self._session = session
        policy = options.policy or DrainPolicy()
        self._departure = DrainRequest(
            purpose, self._selects, options.consent, policy, stops_growth=options.stop_growth
        )
        self._expected = options.expected
        self._shares: dict[Target, Share] = {}
        self._keys: set[str] = set()
        self._drain: Drain | None = None
        self._needed = False
        self._has_probed = False
        self._probed: list[Node] | None = None
        self._unsurged: set[Target] = set()
        self._failure: NodePoolError | None = None
        self.pool_keys: set[str] = set()
        """Every pool that has been part of it."""
        self.protected_nodes: set[str] = set()
        """Those with a protected pod or a local volume, if there is a choice of nodes."""

    @property
    def backed_out(self) -> bool:
        """Whether the drain found its room gone, and left the nodes as if it had never begun."""
        return self._drain is not None and self._drain.backed_out

    def nodes_labelled(self, labels: Mapping[str, str]) -> list[Node]:
        """Return the nodes that have one of these labels, as far as the drain has seen them."""
        nodes = self._drain.nodes() if self._drain else ()
        return [node for node in nodes if labels.items() & node.labels.items()]

    def enlist(self, share: Share) -> None:
        self._shares[share.target] = share
        self.pool_keys.add(share.target.state.key)

    def withdraw(self, target: Target) -> None:
        """Stop draining a pool's nodes."""
        if self._shares.pop(target, None):
            self._reselect()

    async def plan(self, pools: Sequence[PoolState] | None) -> Plan:
        """Foresee the drain, given all of the cluster's pools if they are known."""
        session, shares = self._session, list(self._shares.values())
        targets = [share.target for share in shares]
        self._departure = self._with_growth(pools, targets)
        if (nodes := await self._nodes_for_plan(shares)) is None:
            return Plan()
        findings = await stopped_data(session, self._doomed, nodes, self._departure.consent)
        if not any(share.choose(()) for share in shares):
            ours = (node for target in targets for node in nodes_of(target.active, nodes))
            return Plan(findings=(*findings, *(unreadable_record(n) for n in ours if n.unreadable)))
        if self._departure.purpose is Purpose.SCALE:
            self.protected_nodes = await nodes_to_spare(session.ctx, session.kube)
        for share in shares:
            self._assign(share, nodes)
            own = nodes_of(share.machines, nodes)
            share.was_in_service = not all(node.unschedulable for node in own)
            share.was_uncordoned = bool(own) and not any(node.cordoned_for for node in own)
        can_skip = self._departure.purpose not in (Purpose.DRAIN, Purpose.REPLACE)
        for target in targets:
            findings += missing_nodes(target, nodes, can_skip_drain=can_skip)
        if not any(share.node_names for share in shares):
            return Plan(findings=tuple(findings))
        drain = Drain(session.ctx, session.kube, self._departure)
        plan = await drain.plan()
        self._drain = drain
        return replace(plan, findings=tuple(dict.fromkeys((*findings, *plan.findings))))

    async def keep_draining(self) -> None:
        """Run beside the pools' own tasks. A failure goes to each pool that still needs it."""
        session = self._session
        try:
            if self._drain is None:
                await Wait(math.inf, until=lambda: self._needed)
                await checked_nodes(session, list(self._shares))
                drain = Drain(session.ctx, session.kube, self._departure)
                refuse_blockers("drain", (await drain.plan()).findings)
                self._drain = drain
            await self._drain.keep_draining()
        except NodePoolError as error:
            self._failure = error

    async def clear(self, share: Share) -> None:
        """Return once fresh reads show the pool's departing machines cordoned and empty.

        What ran on them is Ready elsewhere by then.
        """
        target = share.target
        polling = Polling(self._session.ctx.clock)
        while True:
            await target.refresh()
            target.refuse_if_deleting()
            self._assign(share, self._drain.nodes() if self._drain else ())
            # Machines that vanished by themselves leave their workloads to be seen through.
            if not share.machines and (share.cleared or not (self._drain and share.node_names)):
                if not (share.cleared or target.active):
                    await self.take_back_surges(target)
                return
            if self._failure:
                raise _own_copy(self._failure)
            if self._drain is None:
                self._needed = True
                await polling.wait("the drain to start", until=self._has_begun)
            elif wait := await self._obstacle(self._drain, share, polling):
                await wait
            else:
                share.cleared = True
                return

    async def take_back_surges(self, target: Target) -> None:
        """End an earlier call's surges whose nodes have stopped or gone, if Kubernetes answers."""
        nodes = await self._nodes_if_reachable()
        if nodes is not None and target not in self._unsurged:
            await end_surges(target, nodes)
        self._unsurged.add(target)

    async def until_recovered(self) -> None:
        """See through the workloads whose pods came back to the nodes, and went with them."""
        if not (drain := self._drain) or not drain.takes_pods_along:
            return

        async def wait() -> None:
            polling = Polling(self._session.ctx.clock)
            while not await drain.confirm_empty([]):
                if self._failure:
                    raise self._failure
                await polling.wait(drain.waiting_for([]), explain=lambda: drain.explain([]))

        self._failure = None
        await self._session.ctx.together([wait()], meanwhile=[self.keep_draining()])

    async def _nodes_for_plan(self, shares: Sequence[Share]) -> list[Node] | None:
        session, targets, doomed = self._session, [each.target for each in shares], self._doomed
        lifts = any(share.lifts_cordons and share.target.active for share in shares)
        if lifts or any(map(has_stopped_machines, doomed)) or any(s.choose(()) for s in shares):
            return await checked_nodes(session, targets)
        return await self._nodes_if_reachable() if doomed else None

    async def _nodes_if_reachable(self) -> list[Node] | None:
        if not self._has_probed:
            self._has_probed, self._probed = True, await nodes_if_reachable(self._session)
        return self._probed

    @property
    def _doomed(self) -> list[Target]:
        """The pools whose stopped machines are to go as well. A park or a shrink keeps those."""
        departure = self._departure
        if departure.purpose in (Purpose.PARK, Purpose.SCALE) or not departure.precedes_removal:
            return []
        return [target for target in self._shares if not target.deleting]

    def _has_begun(self) -> bool:
        return bool(self._drain or self._failure)

    async def _obstacle(self, drain: Drain, share: Share, polling: Polling) -> Wait | None:
        names = [node.name for node in nodes_of(share.machines, drain.nodes())]
        arrivals = drain.arrivals
        whose = f" ({share.target.state.spec.name})" if len(self._shares) > 1 else ""

        def has_news() -> bool:
            return self._failure is not None or drain.arrivals != arrivals

        if not drain.is_empty(names):
            return polling.wait(
                drain.waiting_for(names) + whose,
                until=lambda: has_news() or drain.is_empty(names),
                explain=lambda: drain.explain(names),
            )
        if (unjoined := len(share.machines) - len(names)) > 0 and self._may_join(share, polling):
            reason = f"{counted(unjoined, 'machine')} of {share.target.id} to join and be cordoned"
            return polling.wait(reason, until=has_news)
        if self._departure.purpose is Purpose.PARK:
            left_behind = drain.left_behind(share.node_names)
            await parked_workloads.remember(self._session, share.target.state, left_behind)
        if not await drain.confirm_empty(names) or has_news():
            reason = drain.waiting_for(names) + whose
            return polling.wait(reason, explain=lambda: drain.explain(names))
        return None

    def _may_join(self, share: Share, polling: Polling) -> bool:
        pool = share.target.state
        healthy = pool.state not in (State.FAILED, State.DEGRADED) and pool.sizing.size > 0
        return healthy and self._session.ctx.waits and polling.elapsed < _TIME_TO_JOIN

    def _assign(self, share: Share, nodes: Collection[Node]) -> None:
        share.machines = share.choose(nodes)
        share.node_names |= {node.name for node in nodes_of(share.machines, nodes)}
        self._reselect()

    def _reselect(self) -> None:
        keys = {machine_key(m) for share in self._shares.values() for m in share.machines} - {""}
        if keys != self._keys:
            self._keys = keys
            if self._drain:
                self._drain.reselect()

    def _selects(self, node: Node) -> bool:
        return machine_key(node) in self._keys

    def _with_growth(
        self, pools: Sequence[PoolState] | None, departing: Sequence[Target]
    ) -> DrainRequest:
        keys = {target.state.key for target in departing}
        partly = self._departure.purpose is Purpose.SCALE
        expected = [replace(as_group(p), headroom=math.inf, expected=True) for p in self._expected]
        others = [p for p in pools or () if all(p.key != each.key for each in self._expected)]
        return replace(
            self._departure,
            groups=[*growing_groups(self._session, others, keys), *expected],
            groups_seen_at=self._session.ctx.clock.time() - self._session.ctx.elapsed,
            dead_ends=[] if partly else [equal_to(t.state.identity_labels) for t in departing],
            provisions_nodes=pools is None or self._session.state.provisions_nodes,
            may_regrow=self._departure.purpose is Purpose.DRAIN
            and not self._departure.stops_growth
            and any(headroom(self._session, pool) for pool in others if pool.key in keys),
        )


def _own_copy(error: NodePoolError) -> NodePoolError:
    """Each pool's error goes on to be told what that pool has changed."""
    own = copy.copy(error)
    own.__cause__ = error.__cause__
    return own.with_traceback(error.__traceback__)
