"""The checks. Each needs at most four machines at a time."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from nodepools import (
    Autoscaling,
    BlockedError,
    InvalidInputError,
    NodePool,
    NodePoolError,
    NotFoundError,
    Phase,
    PoolSpec,
    Result,
    State,
    Taint,
)
from nodepools._model.codes import FindingCode
from nodepools.events import Event, PodEvicted
from nodepools.testing.conformance.app import REPLICAS, App
from nodepools.testing.conformance.scene import KEEP_OUT, Feature, Nonconformance, Scene


@dataclass(frozen=True)
class Check:
    run: Callable[[Scene], None]
    needs: Feature = Feature.NONE
    """The pools must offer all of this."""
    unless: Feature | None = None
    """They must not offer all of this."""

    def applies(self, offers: Feature) -> bool:
        return self.needs in offers and not (self.unless and self.unless in offers)

    def __call__(self, scene: Scene) -> None:
        self.run(scene)


CHECKS: dict[str, Check] = {}

_BOUNDS = Autoscaling(2, 4)
_TIME_TO_REGROW = 120.0


def check(
    *, needs: Feature = Feature.NONE, unless: Feature | None = None
) -> Callable[[Callable[[Scene], None]], Check]:
    return lambda run: CHECKS.setdefault(run.__name__, Check(run, needs, unless))


@check(needs=Feature.SPECS)
def a_new_pool_is_as_specified(scene: Scene) -> None:
    spec = scene.spec(size=2, labels={"team": "data"})
    expect("a first ensure_pool changed", scene.open_cluster().ensure_pool(spec).changed, True)

    pool = scene.pool(spec.name)
    info = pool.describe()
    expect("state", info.state, State.READY)
    expect("labels and taints", (info.labels, info.taints), (spec.labels, spec.taints))
    expect_sizing(pool, 2, None)
    expect("listed", spec.name in [each.name for each in scene.open_cluster().pools()], True)
    expect("diff", pool.diff(spec), ())
    expect("a second ensure_pool changed", scene.open_cluster().ensure_pool(spec).changes, ())


@check(needs=Feature.SPECS | Feature.BOUNDS)
def labels_taints_and_bounds_change_in_place(scene: Scene) -> None:
    pool = scene.create(size=2, labels={"team": "data", "old": "yes"})
    taints = [KEEP_OUT, Taint("tier", "batch", "PreferNoSchedule")]
    spec = PoolSpec(pool.name, labels={"team": "web"}, taints=taints, autoscaling=_BOUNDS)
    expect("diff", [each.field for each in pool.diff(spec)], ["autoscaling", "labels", "taints"])

    scene.open_cluster().ensure_pool(spec)

    expect("diff afterwards", pool.diff(spec), ())
    expect("labels", pool.describe().labels, spec.labels)
    expect_sizing(pool, 2, _BOUNDS)


@check(needs=Feature.SPECS)
def a_change_that_recreates_nodes_is_refused(scene: Scene) -> None:
    pool = scene.create(size=1)
    with refused(BlockedError, FindingCode.NEEDS_REPLACEMENT):
        scene.open_cluster().ensure_pool(PoolSpec(pool.name, disk_gb=333, labels={"a": "b"}))
    expect("labels", pool.describe().labels, {})


@check()
def a_drain_is_undone_and_leaves_the_machines(scene: Scene) -> None:
    pool = scene.create(size=2)
    expect_once("drain", pool.drain)
    expect_sizing(pool, 2, None)
    expect_once("uncordon", scene.pool(pool.name).uncordon)


@check()
def a_budgeted_app_moves_before_its_pool_goes(scene: Scene) -> None:
    app, old = _app_on_a_pool(scene)
    new = scene.create(size=2, labels=app.labels)

    with budget_kept(app, evictions=REPLICAS) as listener:
        old.delete(on_event=listener)

    expect_running(app, new)
    expect("the old pool exists", scene.pool(old.name).exists(), False)


@check(needs=Feature.SIZE)
def a_fixed_pool_is_parked_and_restored_with_a_budgeted_app(scene: Scene) -> None:
    app, pool = _app_on_a_pool(scene)
    with refused(BlockedError, FindingCode.BUDGET_STARVED):
        pool.scale_to_zero()

    _park(scene, pool, None, allow={f"{FindingCode.BUDGET_STARVED}:{app.namespace}"})
    expect("Ready pods while it is parked", app.ready_pods(), 0)

    expect("restore changed something", scene.pool(pool.name).restore().changed, True)
    expect_running(app, pool)
    expect("a second restore changed", scene.pool(pool.name).restore().changes, ())
    expect_sizing(pool, 2, None)


@check(needs=Feature.SIZE | Feature.BOUNDS)
def an_autoscaling_pool_is_parked_and_restored(scene: Scene) -> None:
    pool = scene.create(size=2, autoscaling=_BOUNDS)
    _park(scene, pool, _BOUNDS)
    expect_once("restore", scene.pool(pool.name).restore)
    expect_sizing(pool, 2, _BOUNDS)


@check(unless=Feature.SIZE)
def an_on_demand_pool_stays_parked_and_then_grows_with_its_pods(scene: Scene) -> None:
    app = App(scene)
    pool = scene.create(size=2, labels=app.labels)
    expect("on_demand", pool.describe().on_demand, True)
    expect_once("scale_to_zero", pool.scale_to_zero)

    app.create()
    scene.sleep(_TIME_TO_REGROW)
    info = scene.pool(pool.name).describe()
    expect("status and machines while pods wait", (info.status, info.machines), ("parked", 0))
    expect_once("restore", scene.pool(pool.name).restore)
    app.wait_until_ready()
    expect("record", pool.describe().parked, None)


@check(needs=Feature.SIZE)
def a_pool_scales_both_ways(scene: Scene) -> None:
    pool = scene.create(size=2)
    for size in (3, 1):
        expect_once(f"scale({size})", lambda: pool.scale(size))  # noqa: B023
        expect_sizing(pool, size, None)


@check()
def exactly_the_named_node_is_removed(scene: Scene) -> None:
    pool = scene.create(size=2)
    going, staying = _nodes(pool)
    expect_once("remove_nodes", lambda: scene.pool(pool.name).remove_nodes([going]))
    expect("nodes", _nodes(pool), [staying])
    expect_sizing(pool, 1, None)


@check(needs=Feature.SUCCESSORS)
def exactly_the_named_node_is_replaced_under_a_budgeted_app(scene: Scene) -> None:
    app, pool = _app_on_a_pool(scene)
    before, (going, *others) = {*_nodes(pool)}, app.nodes()

    with budget_kept(app, evictions=1 + others.count(going)) as listener:
        scene.pool(pool.name).replace_nodes([going], on_event=listener)

    expect_running(app, pool)
    expect("a second replace_nodes changed", pool.replace_nodes([going]).changes, ())
    expect("the old nodes that are left", before & {*_nodes(pool)}, before - {going})
    expect_sizing(pool, 2, None)


@check(unless=Feature.ALL)
def a_verb_that_is_not_offered_is_refused(scene: Scene) -> None:
    pool = scene.create(size=2)
    before, nodes, spec = pool.describe(), _nodes(pool), PoolSpec(pool.name, size=3)
    if Feature.SPECS not in scene.offers:
        for call in (lambda: pool.cluster.ensure_pool(spec), lambda: pool.diff(spec), pool.replace):
            with refused(InvalidInputError):
                call()
    if Feature.SIZE not in scene.offers:
        with refused(BlockedError, FindingCode.CLOUD_FORBIDS):
            pool.scale(3)
    if Feature.SUCCESSORS not in scene.offers:
        with refused(BlockedError, FindingCode.CLOUD_FORBIDS):
            pool.replace_nodes(nodes[:1])
    expect("the pool afterwards", (pool.describe(), _nodes(pool)), (before, nodes))


@check()
def a_deleted_pool_is_gone_and_can_be_deleted_again(scene: Scene) -> None:
    pool = scene.create(size=2, autoscaling=_bounds(scene))
    expect("the plan is blocked", pool.plan("delete").blocked, False)
    expect_sizing(pool, 2, _bounds(scene))

    expect_once("delete", pool.delete)

    fresh = scene.pool(pool.name)
    expect("exists", fresh.exists(), False)
    expect("findings", [each.code for each in fresh.delete().findings], [FindingCode.POOL_ABSENT])
    expect("wait_until_gone is done", fresh.wait_until_gone().done, True)
    with refused(NotFoundError):
        fresh.delete(missing_ok=False)


@check()
def an_old_handle_spares_a_new_pool_of_the_same_name(scene: Scene) -> None:
    spec = scene.spec(size=1)
    old = scene.make(spec)
    old.delete()
    scene.make(spec)

    expect("findings", [each.code for each in old.delete().findings], [FindingCode.RECREATED])
    expect_sizing(scene.pool(spec.name), 1, None)


@check()
def pools_go_as_a_set(scene: Scene) -> None:
    names = [scene.create(size=1).name for _ in range(3)]
    cluster = scene.open_cluster()
    expect("listed", {*names} - {each.name for each in cluster.pools(kind=scene.kind)}, set())
    expect_once("scale_to_zero", lambda: cluster.scale_to_zero(names[:2]))
    expect_once("restore", lambda: cluster.restore(names[:1]))
    expect_once("delete_pools", lambda: cluster.delete_pools(names))
    left = cluster.pools(kind=scene.kind)
    expect("pools left", [each.name for each in left if each.name in names], [])


@check(needs=Feature.SPECS | Feature.BOUNDS)
def a_pool_is_replaced_by_its_clone(scene: Scene) -> None:
    old = scene.create(size=2, autoscaling=_BOUNDS, labels={"team": "data"})
    spec = PoolSpec(scene.spec().name, disk_gb=150)

    expect_once("replace", lambda: scene.pool(old.name).replace(spec))

    new = scene.pool(spec.name)
    expect("diff", new.diff(replace(spec, labels={"team": "data"}, taints=[KEEP_OUT])), ())
    expect_sizing(new, 2, _BOUNDS)
    expect("the old pool's machines", old.describe().machines, 0)


@check()
def calls_that_never_wait_finish_the_job(scene: Scene) -> None:
    spec = scene.spec(size=2, autoscaling=_bounds(scene))
    if Feature.SPECS in scene.offers:
        scene.step_by_step(lambda: scene.open_cluster().ensure_pool(spec, wait=False))
    else:
        scene.make(spec)
    scene.step_by_step(lambda: scene.pool(spec.name).scale_to_zero(wait=False))
    expect("machines", scene.pool(spec.name).describe().machines, 0)
    scene.step_by_step(lambda: scene.pool(spec.name).restore(wait=False))
    expect_sizing(scene.pool(spec.name), 2 if Feature.SIZE in scene.offers else 0, _bounds(scene))
    scene.step_by_step(lambda: scene.pool(spec.name).delete(wait=False))
    expect("exists", scene.pool(spec.name).exists(), False)


def _bounds(scene: Scene) -> Autoscaling | None:
    return _BOUNDS if Feature.BOUNDS in scene.offers else None


def _nodes(pool: NodePool) -> list[str]:
    return sorted(node.name for node in pool.list_nodes())


def _app_on_a_pool(scene: Scene) -> tuple[App, NodePool]:
    app = App(scene)
    pool = scene.create(size=2, labels=app.labels)
    app.create()
    app.wait_until_ready()
    return app, pool


def _park(
    scene: Scene, pool: NodePool, bounds: Autoscaling | None, allow: Iterable[str] = ()
) -> None:
    expect_once("scale_to_zero", lambda: pool.scale_to_zero(allow={*allow}))
    info = scene.pool(pool.name).describe()
    record = info.parked and (info.parked.size, info.parked.autoscaling, info.parked.phase)
    expect("size and machines", (info.size, info.machines), (0, 0))
    expect("record", record, (2, bounds, Phase.PARKED))


def expect(what: str, actual: object, wanted: object) -> None:
    if actual != wanted:
        raise Nonconformance(f"{what}: expected {wanted!r}, got {actual!r}")


def expect_sizing(pool: NodePool, size: int, bounds: Autoscaling | None) -> None:
    info = pool.describe()
    actual = (info.size, info.machines, info.autoscaling, info.parked)
    expect("size, machines, autoscaling and record", actual, (size, size, bounds, None))


def expect_running(app: App, pool: NodePool) -> None:
    """With no wait: a verb returns only once the workloads have recovered."""
    nodes = _nodes(pool)
    expect("Ready pods on the pool", sum(node in nodes for node in app.nodes()), REPLICAS)


@contextmanager
def budget_kept(app: App, evictions: int) -> Iterator[Callable[[Event], None]]:
    """Yield a listener for a call that is to evict so many of the app's pods, one at a time."""
    ready_at_evictions = []

    def count(event: Event) -> None:
        if isinstance(event, PodEvicted) and event.pod.startswith(f"{app.namespace}/"):
            ready_at_evictions.append(app.ready_pods())

    yield count
    expect("evictions", len(ready_at_evictions), evictions)
    expect("the budget held", min(ready_at_evictions) >= REPLICAS - 1, True)


def expect_once(verb: str, call: Callable[[], Result]) -> None:
    expect(f"{verb} changed something", call().changed, True)
    expect(f"a second {verb} changed", call().changes, ())


@contextmanager
def refused(kind: type[NodePoolError], code: str = "") -> Iterator[None]:
    try:
        yield
    except kind as error:
        expect("the refused call changed", error.changes, ())
        expect("its findings", {each.code for each in error.findings}, {code} - {""})
    else:
        raise Nonconformance(f"expected {kind.__name__}")
