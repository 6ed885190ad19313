"""Chooses the nodes that Karpenter removes of its own accord: empty ones and drifted ones."""

from collections.abc import Collection

from nodepools._kube.quantities import duration, share_of
from nodepools.testing._karpenter.manifests import DO_NOT_DISRUPT, HASH, is_static, template_hash
from nodepools.testing._karpenter.provisioning import node_limit
from nodepools.testing._karpenter.view import View, holds
from nodepools.testing._kubernetes.objects import Object, dig

_VALIDATION_SECONDS = 15


def mark_drift(view: View, pool: Object) -> None:
    current = template_hash(pool)
    for claim in view.claims_of(pool.name):
        if claim.annotations.get(HASH, current) != current:
            view.set_condition(claim, "Drifted", "True", "NodePoolDrifted")
        elif claim.condition("Drifted"):
            others = [each for each in claim["status"]["conditions"] if each["type"] != "Drifted"]
            view.report(claim, conditions=others)


def drifted(view: View, pool: Object) -> list[tuple[Object, Object]]:
    """Return the claims whose turn it is to be replaced, each with its node."""
    if is_static(pool) and node_limit(pool) < len(view.claims_of(pool.name)):
        return []
    return [
        (claim, node)
        for claim, node in _candidates(view, pool)
        if holds(claim, "Drifted") and not any(map(_is_spared, view.movable_pods(node.name)))
    ][: _allowance(view, pool, "Drifted")]


class Consolidation:
    def __init__(self) -> None:
        self._empty_since: dict[str, float] = {}

    def run(self, view: View, expecting: Collection[str]) -> None:
        before, self._empty_since = self._empty_since, {}
        for pool in view.pools.values():
            after = duration(dig(pool, "spec.disruption.consolidateAfter", "0s"))
            if after is None or is_static(pool):
                continue
            wait = view.seconds(after + _VALIDATION_SECONDS, at_least=1)
            for claim, node in _candidates(view, pool):
                pods = view.movable_pods(node.name)
                if node.name in expecting or any(pod.is_active for pod in pods):
                    continue
                since = self._empty_since[claim.uid] = before.get(claim.uid, view.now)
                if view.now < since + wait:
                    view.again.append(since + wait - view.now)
                elif _allowance(view, pool, "Empty"):
                    view.delete(claim)


def _candidates(view: View, pool: Object) -> list[tuple[Object, Object]]:
    """A cordon makes no difference."""
    return [
        (claim, node)
        for claim in view.claims_of(pool.name)
        if holds(claim, "Initialized") and (node := view.node_of(claim)) and not _is_spared(node)
    ]


def _is_spared(obj: Object) -> bool:
    return obj.annotations.get(DO_NOT_DISRUPT) == "true"


def _allowance(view: View, pool: Object, reason: str) -> int:
    """Return how many more nodes may go now. A budget with a schedule is never in force."""
    claims = view.claims_of(pool.name, terminating=True)
    sizes = [
        str(budget.get("nodes", "10%"))
        for budget in dig(pool, "spec.disruption.budgets", ())
        if "schedule" not in budget and reason in budget.get("reasons", [reason])
    ]
    shares = (share_of(n if "%" in n else int(n), len(claims), round_up=True) for n in sizes)
    return max(min(shares, default=len(claims)) - sum(each.is_terminating for each in claims), 0)
