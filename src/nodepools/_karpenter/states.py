"""A NodePool and its NodeClaims, as the core's states."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from nodepools._karpenter import findings
from nodepools._karpenter.pause import Note, Settings
from nodepools._kube import Object
from nodepools._kube.nodes import KARPENTER_POOL, amounts, condition
from nodepools._model.errors import BlockedError
from nodepools._model.info import State, Taint
from nodepools._model.spec import PoolSpec
from nodepools.provider import (
    PAUSED,
    Machine,
    MachineState,
    NodeTemplate,
    PoolState,
    Sizing,
    at,
    our_marks,
    well_formed,
    without,
)

_ZONE = "topology.kubernetes.io/zone"


@dataclass(frozen=True, kw_only=True)
class NodePoolState(PoolState):
    """Its `raw` is empty if only its claims are left."""

    claims: Sequence[Object] = field(repr=False, compare=False)


def claims_of(state: PoolState) -> Sequence[Object]:
    assert isinstance(state, NodePoolState)
    return state.claims


def is_leaving(item: Object) -> bool:
    return "deletionTimestamp" in item["metadata"]


def owner_uid(claim: Object) -> str | None:
    owners = claim["metadata"].get("ownerReferences", ())
    return next((each["uid"] for each in owners if each["kind"] == "NodePool"), None)


def machine(claim: Object) -> Machine:
    meta, status = claim["metadata"], claim.get("status") or {}
    provider_id, state = status.get("providerID", ""), MachineState.STARTING
    if is_leaving(claim):
        state = MachineState.LEAVING
    elif status.get("nodeName") or condition(status, "Registered").get("status") == "True":
        state = MachineState.RUNNING
    return Machine(meta["name"], provider_id, state, meta.get("labels", {}).get(_ZONE, ""))


def pool_state(cluster: str, pool: Object, claims: Sequence[Object], read_at: float) -> PoolState:
    meta = pool["metadata"]
    id = f"{cluster}/karpenter:{meta['name']}"
    with well_formed(id):
        try:
            settings, damage = Settings.of(pool, Note.on(pool)), []
        except BlockedError as error:  # It can be described all the same.
            settings, damage = Settings.of(pool, Note()), [error.message]
        is_dynamic = settings.replicas is None
        count = sum(not is_leaving(each) for each in claims)
        reverted = findings.reverted(id, pool, settings)
        return NodePoolState(
            key=f"karpenter:{meta['name']}",
            state=State.DELETING if is_leaving(pool) else _health(pool),
            sizing=Sizing(
                count if settings.replicas is None else settings.replicas,
                detail=settings.detail,
                on_demand=is_dynamic and not settings.is_shut,
            ),
            spec=_spec(pool),
            marks=our_marks(meta.get("annotations", {})),
            identity_labels={KARPENTER_POOL: meta["name"]},
            tags=meta.get("labels", {}),
            template=_template(pool),
            uid=meta["uid"],
            has_size=not is_dynamic,
            paused=settings.note != Note() or bool(damage),
            paused_at=settings.note.at,
            reverted=reverted,
            ceiling=findings.ceiling(id, settings),
            refuses=findings.refusals(id, is_dynamic=is_dynamic),
            problems=(*damage, *_problems(pool, settings, claims)),
            read_at=read_at,
            raw=without(pool, "metadata.managedFields"),
            claims=claims,
        )


def remains(name: str, claims: Sequence[Object], read_at: float) -> PoolState:
    """A NodePool has no finalizer, and answers 404 while its machines run on."""
    orphans = [each for each in claims if not (is_leaving(each) or owner_uid(each))]
    problems = ["Its NodePool is gone, and has left its NodeClaims behind."] if orphans else []
    return NodePoolState(
        key=f"karpenter:{name}",
        state=State.FAILED if orphans else State.DELETING,
        sizing=Sizing(len(orphans)),
        spec=PoolSpec(f"karpenter:{name}"),
        marks={},
        identity_labels={KARPENTER_POOL: name},
        uid=next(filter(None, map(owner_uid, claims)), None),
        has_size=False,
        problems=(*problems, *_about_claims(claims)),
        read_at=read_at,
        raw={},
        claims=claims,
    )


def _health(pool: Object) -> State:
    is_unready = condition(pool.get("status") or {}, "Ready").get("status") == "False"
    return State.DEGRADED if is_unready else State.READY


def _template(pool: Object) -> NodeTemplate:
    requirements = at(pool, "spec.template.spec.requirements") or ()
    used, limits = amounts(at(pool, "status.resources")), amounts(at(pool, "spec.limits"))
    room = {key: max(limit - used.get(key, 0), 0) for key, limit in limits.items()}
    is_full = any(room.get(key) == 0 for key in ("cpu", "memory", "nodes"))
    return NodeTemplate(
        zones=_allowed(pool, _ZONE),
        requirements=tuple(
            (each["key"], each["operator"], frozenset(each.get("values") or ()))
            for each in requirements
        ),
        room=room,
        available=_health(pool) is State.READY and not is_full,
    )


def _allowed(pool: Object, label: str) -> tuple[str, ...]:
    """Return the values that it lists for a label, if it does."""
    requirements = at(pool, "spec.template.spec.requirements") or ()
    lists = (r["values"] for r in requirements if (r["key"], r["operator"]) == (label, "In"))
    return tuple(next(lists, ()))


def _spec(pool: Object) -> PoolSpec:
    types = _allowed(pool, "node.kubernetes.io/instance-type")
    capacity = _allowed(pool, "karpenter.sh/capacity-type")
    taints = at(pool, "spec.template.spec.taints") or ()
    return PoolSpec(
        f"karpenter:{pool['metadata']['name']}",
        machine_type=types[0] if len(types) == 1 else None,
        labels=at(pool, "spec.template.metadata.labels") or {},
        taints=[Taint(each["key"], each.get("value", ""), each["effect"]) for each in taints],
        spot="spot" in capacity if capacity else None,
    )


def _problems(pool: Object, settings: Settings, claims: Sequence[Object]) -> Iterator[str]:
    if _health(pool) is State.DEGRADED:
        why = condition(pool["status"], "Ready").get("message", "no reason is given")
        yield f"It is not Ready, so it launches nothing: {why}"
    if claims and settings.note != Note():
        yield PAUSED
    yield from _about_claims(claims)


def _about_claims(claims: Sequence[Object]) -> Iterator[str]:
    for claim in claims:
        step = "Drained" if is_leaving(claim) else "Launched"
        found = condition(claim.get("status") or {}, step)
        if found.get("status") != "True" and (why := found.get("message")):
            yield f"The NodeClaim {claim['metadata']['name']} is not {step.lower()}: {why}"
