"""Whether Karpenter itself runs. Without it, a deleted NodeClaim stays for ever."""

from nodepools._engine.in_cluster import InClusterClient
from nodepools._karpenter.findings import controller_down
from nodepools._karpenter.states import claims_of, is_leaving
from nodepools._kube import Object
from nodepools._kube.client import if_permitted
from nodepools._kube.listing import NODES
from nodepools._kube.nodes import condition
from nodepools._kube.quantities import moment
from nodepools._kube.workloads import DEPLOYMENTS
from nodepools._model.findings import Finding
from nodepools.provider import PoolState, at

_TIME_TO_REACT = 30.0
"""It takes a second, or 15 if the leader has just changed."""
_TIME_TO_START = 120.0
_CLOCK_SKEW = 300.0
_SELECTORS = (
    {"labelSelector": "app.kubernetes.io/name=karpenter"},
    {"fieldSelector": "metadata.name=karpenter"},
)
_TERMINATION = ("Drained", "VolumesDetached", "InstanceTerminating")


def known_to_be_down(client: InClusterClient, pool: str, state: PoolState) -> Finding | None:
    return _unless_ready(pool, _deployments(client, state))


def _unless_ready(pool: str, found: list[Object]) -> Finding | None:
    if not found or any(at(each, "status.readyReplicas") for each in found):
        return None
    name = "{namespace}/{name}".format_map(found[0]["metadata"])
    return controller_down(pool, f"the Deployment {name} has no Ready pod")


def stall(client: InClusterClient, pool: str, state: PoolState) -> Finding | None:
    """Return the evidence that it is down, once it is late with something."""
    overdue = [each for each in claims_of(state) if is_leaving(each) and _is_overdue(client, each)]
    is_short = _has_long_been_short(client, pool, state)
    deployments = _deployments(client, state) if overdue or is_short else []
    if down := _unless_ready(pool, deployments):
        return down
    if overdue and not any(_is_terminating(c) or _node_is_leaving(client, c) for c in overdue):
        name = overdue[0]["metadata"]["name"]
        return controller_down(pool, f"nothing has come of deleting the NodeClaim {name}")
    if is_short and not deployments:
        return controller_down(pool, f"it has made no NodeClaim in {_TIME_TO_START:g} s")
    return None


def _deployments(client: InClusterClient, state: PoolState) -> list[Object]:
    """With none in sight, the cloud may be running it. EKS Auto Mode does in any case."""
    if at(state.raw, "spec.template.spec.nodeClassRef.group") != "eks.amazonaws.com":
        with if_permitted():
            return [each for query in _SELECTORS for each in client.items(DEPLOYMENTS, query)]
    return []


def _has_long_been_short(client: InClusterClient, pool: str, state: PoolState) -> bool:
    uids = sorted(claim["metadata"]["uid"] for claim in claims_of(state))
    if len(uids) >= state.sizing.size or not state.template.available:
        return False
    return client.seconds_since_first(f"{pool} {state.sizing.size} {uids}") >= _TIME_TO_START


def _is_overdue(client: InClusterClient, claim: Object) -> bool:
    meta = claim["metadata"]
    age = client.deadline.clock.time() - (moment(meta["deletionTimestamp"]) or 0)
    return client.seconds_since_first(meta["uid"]) >= _TIME_TO_REACT or age >= _CLOCK_SKEW


def _is_terminating(claim: Object) -> bool:
    return any(condition(claim.get("status") or {}, each) for each in _TERMINATION)


def _node_is_leaving(client: InClusterClient, claim: Object) -> bool:
    name = at(claim, "status.nodeName")
    node = client.get(f"{NODES}/{name}") if name else None
    return node is not None and is_leaving(node)
