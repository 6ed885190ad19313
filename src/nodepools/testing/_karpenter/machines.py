"""The machines that Karpenter asks the cloud for. They belong to none of the cloud's own pools."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from nodepools._model.info import Taint
from nodepools.testing._karpenter.manifests import AUTO_MODE, INSTANCE_TYPE, POOL, ZONE
from nodepools.testing._kubernetes.manifests import NodeSpec
from nodepools.testing._kubernetes.objects import Json, Object, dig
from nodepools.testing.emulator import Emulator, Machine

UNREGISTERED = Taint("karpenter.sh/unregistered", effect="NoExecute")


@dataclass(frozen=True)
class Cloud:
    """How a cloud spells things."""

    node_class: Json
    machine_type: str
    zones: tuple[str, ...]
    provider_id: str


_CLOUDS = {
    "eks": Cloud(
        {"group": "karpenter.k8s.aws", "kind": "EC2NodeClass"},
        "m6i.xlarge",
        ("eu-west-1a", "eu-west-1b", "eu-west-1c"),
        "aws:///{zone}/i-{id}",
    ),
    "aks": Cloud(
        {"group": "karpenter.azure.com", "kind": "AKSNodeClass"},
        "Standard_D4ds_v5",
        ("eastus-1", "eastus-2", "eastus-3"),
        "azure:///subscriptions/sandbox/resourceGroups/nodes"
        "/providers/Microsoft.Compute/virtualMachines/{node}",
    ),
}
_ELSEWHERE = Cloud(
    {"group": "sandbox.nodepools.dev", "kind": "NodeClass"},
    "standard-4",
    ("zone-a", "zone-b", "zone-c"),
    "sandbox://{zone}/{id}",
)


@dataclass(eq=False, kw_only=True)
class Instance(Machine):
    pool: str
    spec: NodeSpec
    built_in: bool
    has_node: bool = False


class Fleet:
    def __init__(self, emulator: Emulator[Any], cloud: str, changed: Callable[[], None]) -> None:
        self.cloud = _CLOUDS.get(cloud, _ELSEWHERE)
        self.machines: dict[str, Instance] = {}
        """By the name of the claim. One that has ended stays until its claim is released."""
        self._emulator = emulator
        self._changed = changed

    def launch(self, claim: Object, *, at_once: bool = False) -> Instance | None:
        """Return None if the cloud has no machine to give."""
        if self._emulator.out_of_stock and not at_once:
            return None
        id, node = self._emulator.new_hex(17), f"node-{claim.name}"[-63:].lstrip("-.")
        labels = {ZONE: self.cloud.zones[0], INSTANCE_TYPE: self.cloud.machine_type, **claim.labels}
        provider_id = self.cloud.provider_id.format(zone=labels[ZONE], id=id, node=node)
        machine = self.machines[claim.name] = Instance(
            id,
            node,
            provider_id,
            labels[ZONE],
            "running" if at_once else "starting",
            pool=claim.labels.get(POOL, ""),
            spec=NodeSpec(node, provider_id, labels, (*taints_of(claim["spec"]), UNREGISTERED)),
            built_in=dig(claim, "spec.nodeClassRef.group") == AUTO_MODE["group"],
        )

        def boot() -> None:
            if machine.state == "starting":
                machine.state = "running"
                self._changed()

        if not at_once:
            self._emulator.later(self._emulator.BOOT_SECONDS, boot)
        return machine

    def terminate(self, machine: Instance) -> None:
        def end() -> None:
            machine.state = "stopped"
            self._changed()

        if machine.state in ("starting", "running"):
            self.count_casualties(machine)
            machine.state = "leaving"
            self._emulator.later(self._emulator.SHUTDOWN_SECONDS, end)

    def count_casualties(self, machine: Instance) -> None:
        for pod in self._emulator.movable_pods([machine] if machine.state == "running" else []):
            if dig(pod, "status.phase") == "Running":
                self._emulator.casualties.append(f"{pod.namespace}/{pod.name}")

    def run_kubelets(self) -> None:
        """Nodes join and fall silent whether or not the controller is running."""
        for machine in self.machines.values():
            if machine.state == "running" and not machine.has_node:
                self._emulator.kubernetes.put_node(machine.spec)
                machine.has_node = True
            elif machine.state == "stopped" and machine.has_node:
                self._emulator.kubernetes.set_node_ready(machine.node, False)
                machine.has_node = False


def taints_of(spec: Json) -> tuple[Taint, ...]:
    given = spec.get("taints", ())
    return tuple(Taint(each["key"], each.get("value", ""), each["effect"]) for each in given)
