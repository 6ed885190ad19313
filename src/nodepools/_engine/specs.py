"""How a pool differs from a spec."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cmp_to_key
from typing import Any

from nodepools._engine.nodes import checked_nodes, nodes_of
from nodepools._engine.pool_scope import PoolScope
from nodepools._engine.record import can_grow, sizing_of, within
from nodepools._engine.refs import ClusterRef, PoolRef
from nodepools._engine.secrets import masked
from nodepools._kube import Node
from nodepools._kube.selectors import LABEL_KEY, LABEL_VALUE
from nodepools._model.errors import InvalidInputError
from nodepools._model.info import MANAGED, Autoscaling, Phase
from nodepools._model.spec import LATEST, Difference, PoolSpec
from nodepools._model.values import plain
from nodepools._model.versions import compare_versions, read_version
from nodepools._model.wording import Verb
from nodepools.provider import MARK_PREFIX, Capabilities, Sizing
from nodepools.provider.marks import is_legible
from nodepools.provider.specs import is_image_type

_SETTINGS = ("machine_type", "labels", "taints", "spot", "disk_gb", "zones", "subnets")


def checked_spec(cluster: ClusterRef, spec: object, *, needs_name: bool = True) -> PoolSpec:
    """Return a caller's spec, with its name as the cloud spells it."""
    if not isinstance(spec, PoolSpec):
        raise InvalidInputError(f"spec takes a PoolSpec, not a {type(spec).__name__}.")
    if needs_name and not spec.name:
        raise InvalidInputError("This spec needs the name of a pool.")
    taints = [(taint.key, taint.value) for taint in spec.taints or ()]
    for key, value in (*(spec.labels or {}).items(), *taints):
        if not (re.fullmatch(LABEL_KEY, key) and re.fullmatch(LABEL_VALUE, value)):
            raise InvalidInputError(f"Kubernetes takes no label or taint {key!r}={value!r}.")
        if key.startswith(MARK_PREFIX):
            raise InvalidInputError(f"Keys that begin with {MARK_PREFIX} are ours, like {key!r}.")
    bounds = spec.autoscaling
    if bounds and not bounds.max:
        raise InvalidInputError("Autoscaling up to 0 is none. Write size=0, autoscaling=False.")
    if bounds and spec.size is not None and not bounds.min <= spec.size <= bounds.max:
        raise InvalidInputError(f"PoolSpec.size is {spec.size}, outside its autoscaling, {bounds}.")
    cluster.connector.driver.canonical(spec)  # It refuses what this cloud has no such thing as.
    return replace(spec, name=managed(cluster.pool(spec.name)).key) if spec.name else spec


def managed(pool: PoolRef) -> PoolRef:
    """Refuse a pool of another kind: only the tool that made it knows what it is made of."""
    if pool.kind != MANAGED:
        raise InvalidInputError(
            f"A spec describes a managed pool, and {pool.key} is none. Create or change that with "
            "the tool that owns it."
        )
    return pool


def bounds_setter(pool: PoolRef) -> Verb | str:
    return Verb("ensure_pool", on="cluster") if pool.kind == MANAGED else "the tool that owns it"


async def running_version(pool: PoolScope) -> str | None:
    """Return the pool's version. Where the cloud keeps none, that is its oldest kubelet's."""
    if pool.state.spec.version:
        return pool.state.spec.version
    if not await pool.cluster.with_retry(pool.list_machines):
        return None
    return oldest_kubelet(nodes_of(pool.machines, await checked_nodes(pool.cluster, [pool])))


def oldest_kubelet(nodes: Iterable[Node]) -> str | None:
    versions = filter(None, (read_version(node.kubelet_version) for node in nodes))
    return min(versions, key=cmp_to_key(compare_versions), default=None)


def wanted_sizing(pool: PoolScope, spec: PoolSpec) -> Sizing | None:
    """Return what `spec` makes of a pool's sizing, or None while a record puts it off limits."""
    if not is_legible(pool.state.marks):
        return None
    record = pool.standing_record
    if record and record.phase is not Phase.ENSURING:
        return None
    now = sizing_of(record) if record else pool.state.sizing
    bounds = (
        _bounds(now, pool.capabilities) if spec.autoscaling is None else spec.autoscaling or None
    )
    if bounds:  # The size is the autoscaler's business, as long as it lies within them.
        return Sizing(within(now.size, bounds), bounds, now.detail)
    return Sizing(now.size if spec.size is None else spec.size, None, now.detail)


def sizing_differences(pool: PoolScope, spec: PoolSpec) -> list[Difference]:
    now, goal = pool.state.sizing, wanted_sizing(pool, spec)
    if goal is None:
        return []
    found = []
    if now.size != goal.size and (spec.size is not None or spec.autoscaling):
        found.append(Difference("size", now.size, goal.size, in_place=True))
    if _bounds(now, pool.capabilities) != _bounds(replace(goal, size=now.size), pool.capabilities):
        found.append(Difference("autoscaling", now.autoscaling, goal.autoscaling, in_place=True))
    return found


def setting_differences(
    pool: PoolScope, spec: PoolSpec, running: str | None = None
) -> list[Difference]:
    """Compare all that `spec` sets, but for the name and the sizing.

    `running` is the `running_version`, if that was read.
    """
    differences = list(_software_differences(pool, spec, running))
    secrets = {f"native.{path}" for path in pool.capabilities.secrets}
    for path, current, wanted in _unequal(pool, spec):
        covering = {".".join(path[:length]) for length in range(1, len(path) + 1)}
        in_place = not covering.isdisjoint(pool.capabilities.in_place)
        if path == ("taints",) and pool.state.sizing.size:
            # Kubernetes deletes the pods under a new NoExecute taint at once, past any budget.
            in_place &= all(each.effect != "NoExecute" for each in {*wanted} - {*(current or ())})
        field = ".".join(path)
        if path[0] == "native":
            current, wanted = masked(current, secrets, field), masked(wanted, secrets, field)
        differences.append(Difference(field, current, wanted, in_place))
    return differences


def changed_settings(pool: PoolScope, spec: PoolSpec) -> PoolSpec | None:
    """Return a spec that sets only the settings which differ, if any do."""
    changes: dict[str, Any] = {}
    for (*parents, key), _, wanted in _unequal(pool, spec):
        branch = changes
        for parent in parents:
            branch = branch.setdefault(parent, {})
        branch[key] = wanted
    return PoolSpec(spec.name, **changes) if changes else None


def _software_differences(
    pool: PoolScope, spec: PoolSpec, running: str | None
) -> Iterator[Difference]:
    """With no version of its own, a pool has that which its next node would get."""
    state = pool.state
    version = running or state.spec.version or read_version(pool.cluster.state.version)
    if spec.version and version and compare_versions(spec.version, version):
        yield Difference("version", version, spec.version, in_place=False)
    if spec.image and spec.image != LATEST:
        image = state.image_type if is_image_type(spec.image) else state.spec.image
        if spec.image.casefold() != (image or "").casefold():
            yield Difference("image", image, spec.image, in_place=False)


def _unequal(pool: PoolScope, spec: PoolSpec) -> Iterator[tuple[tuple[str, ...], Any, Any]]:
    canonical = pool.cluster.ref.connector.driver.canonical
    live, goal = canonical(pool.state.spec), canonical(spec)
    for name in _SETTINGS:
        current, wanted = getattr(live, name), getattr(goal, name)
        if name == "taints" and wanted:  # The cloud's own count only where the spec names them.
            current = tuple(
                sorted({*(current or ()), *{*wanted} & {*pool.state.template.added_taints}})
            )
        if wanted is not None and current != wanted and (current or wanted):
            yield (name,), current, wanted
    yield from _unequal_leaves(("native",), live.native, goal.native)


def _unequal_leaves(
    path: tuple[str, ...], current: Any, wanted: Any
) -> Iterator[tuple[tuple[str, ...], Any, Any]]:
    if isinstance(wanted, Mapping):
        for key, value in wanted.items():
            inner = current.get(key) if isinstance(current, Mapping) else None
            yield from _unequal_leaves((*path, key), inner, value)
    # Clouds leave out what is false, zero or empty.
    elif wanted is not None and plain(current) != plain(wanted) and (current or wanted):
        yield path, current, wanted


def _bounds(sizing: Sizing, capabilities: Capabilities) -> Autoscaling | None:
    """Where there is no switch, bounds that leave no room are the same as none."""
    if capabilities.autoscaler_switch:
        return sizing.autoscaling
    pinned = sizing.autoscaling == Autoscaling(sizing.size, sizing.size)
    return (
        None
        if pinned or not (sizing.size or can_grow(sizing, capabilities))
        else sizing.autoscaling
    )
