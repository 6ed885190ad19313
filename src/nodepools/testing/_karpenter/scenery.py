"""What a `Sandbox` does to Karpenter's pools, at once and behind the controller's back."""

from collections.abc import Callable
from typing import Any

from nodepools._model.errors import InvalidInputError
from nodepools.testing._karpenter import lifecycle, provisioning
from nodepools.testing._karpenter.controller import Controller, report_pool
from nodepools.testing._karpenter.definitions import definitions
from nodepools.testing._karpenter.manifests import is_static, node_pool
from nodepools.testing._karpenter.view import View
from nodepools.testing._kubernetes.backend import unless
from nodepools.testing._kubernetes.kinds import KINDS, path_of
from nodepools.testing._kubernetes.objects import ApiError, Json
from nodepools.testing.emulator import Emulator, Pool

KARPENTER = "karpenter"
OPTIONS = ("limits", "static", "consolidate_after", "budgets", "weight", "annotations", "built_in")


class Karpenter:
    """Nothing is installed, and nothing runs, until it is first needed."""

    def __init__(self, emulator: Emulator[Any], cloud: str) -> None:
        self.evicted: list[str] = []
        """The pods that the controller had to remove itself, each as `namespace/name`."""
        self._emulator = emulator
        self._cloud = cloud
        self._controller: Controller | None = None

    def install(self) -> Controller:
        if not self._controller:
            self._emulator.kubernetes.install(definitions())
        with self._emulator.timeline.lock:
            if not self._controller:
                self._controller = Controller(self._emulator, self._cloud, self.evicted)
            return self._controller

    def add_pool(self, new: Pool, options: Json) -> None:
        if new.autoscaling:
            raise InvalidInputError(
                "A Karpenter pool takes no autoscaling, as it grows with its pods. "
                'Give limits={"cpu": ...} to bound it, or static=True to fix its size.'
            )
        controller, name = self.install(), _bare(new)
        wanted = node_pool(name, new, options, controller.fleet.cloud.node_class)
        with self._emulator.timeline.lock:
            view = controller.view()
            if name in view.pools:
                raise InvalidInputError(f"The sandbox already has a pool named {new.name}.")
            try:
                pool = view.create(wanted)
            except ApiError as error:
                raise InvalidInputError(f"Kubernetes refused {new.name}: {error}") from None
            for _ in range(new.size):
                claim = view.add_claim(pool, next(provisioning.offers(view, pool)))
                controller.fleet.launch(claim, at_once=True)
            controller.fleet.run_kubelets()

            def finish(view: View) -> None:
                for claim in view.claims_of(name):
                    lifecycle.bring_up(view, claim)
                report_pool(view, view.pools[name])

            _insist(controller, finish)

    # The rest is called with the timeline's lock held.

    def pools(self) -> dict[str, Pool]:
        """A pool lasts while it has a NodePool or a machine.

        When the cloud deletes a cluster it ends the machines of built-in pools, and no others.
        """
        if not (controller := self._controller):
            return {}
        exists = self._emulator.cluster_exists
        keys = [f"{KARPENTER}:{name}" for name in (controller.pool_names() if exists else ())]
        pools = {key: Pool(name=key) for key in keys}
        for machine in controller.fleet.machines.values():
            if machine.state != "stopped" and (exists or not machine.built_in):
                key = f"{KARPENTER}:{machine.pool}"
                pools.setdefault(key, Pool(name=key)).machines.append(machine)
        return pools

    def resize_pool(self, pool: Pool, size: int) -> None:
        def resize(view: View) -> None:
            if not (live := view.pools.get(_bare(pool))):
                raise InvalidInputError(f"The NodePool of {pool.name} has been deleted.")
            if is_static(live):
                view.patch(live, {"spec": {"replicas": size}})
            else:
                provisioning.resize(view, live, size)

        _insist(self.install(), resize)

    def remove_pool(self, pool: Pool) -> None:
        controller, name, cluster = self.install(), _bare(pool), self._emulator.kubernetes
        machines = controller.fleet.machines
        ours = {claim: each for claim, each in machines.items() if each.pool == name}
        for claim, machine in ours.items():
            controller.fleet.count_casualties(machine)
            del machines[claim]
        if not self._emulator.cluster_exists:
            return
        view = controller.view()
        paths = [KINDS["Node"].path(name=machine.node) for machine in ours.values()]
        paths += map(path_of, view.claims_of(name, terminating=True))
        for path in (*paths, KINDS["NodePool"].path(name=name)):
            with unless(404):
                cluster.request("PATCH", path, {"metadata": {"finalizers": None}})
                cluster.request("DELETE", path)
        for machine in ours.values():
            cluster.remove_node(machine.node)

    def vanish(self) -> None:
        """Go with the cluster, machines and all."""
        controller, self._controller = self._controller, None
        if controller:
            controller.closed = True
            for machine in controller.fleet.machines.values():
                if self._emulator.cluster_exists:
                    controller.fleet.count_casualties(machine)


def _bare(pool: Pool) -> str:
    return pool.name.removeprefix(f"{KARPENTER}:")


def _insist(controller: Controller, change: Callable[[View], None]) -> None:
    while True:
        with unless(409):
            change(controller.view())
            return
