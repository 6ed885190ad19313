"""The account's cluster, and how its node groups come to be."""

from collections.abc import Mapping
from typing import ClassVar

from nodepools import Taint
from nodepools.testing.emulator import EFFECTS, Json, Machine, Response, Steps
from nodepools_eks.emulator.model import (
    ACCOUNT,
    REGION,
    SUBNETS,
    Group,
    Hook,
    Instance,
    NodeGroup,
    template_data,
    template_named,
)
from nodepools_eks.emulator.scaling import Scaling

_HELD_BY_THE_POOL = ("clientRequestToken", "nodegroupName", "scalingConfig", "labels", "taints")


class Account(Scaling):
    # A lifecycle hook holds each machine of a node group for a while, though its node is empty.
    SHUTDOWN_SECONDS: ClassVar[float] = 120

    def set_up(self) -> None:
        self.cluster_id = f"eks://{ACCOUNT}/{REGION}/{self.name}"
        self.cluster: Json = {}
        """The fields of the cluster's description that can change."""
        self.cluster_updates = 0
        """How many run now. They hold the cluster, though it reads ACTIVE."""
        self.updates: dict[tuple[str, str], Json] = {}
        """By their node group's name and their id."""
        self.accepted: dict[tuple[str, bytes], Response] = {}
        """The reply to each write that had a `clientRequestToken`, by its path and body."""
        self.profiles: dict[str, Json] = {}
        self.capabilities: list[Json] = []
        self.access_entries: dict[str, str] = {}
        """The type of each, by its principal. One outlives the node group that it was made for."""

    @property
    def nodegroups(self) -> dict[str, NodeGroup]:
        """The pools that EKS itself knows of."""
        return {name: pool for name, pool in self.pools.items() if isinstance(pool, NodeGroup)}

    def machine_roles(self) -> dict[str, str]:
        return {each.id: pool.role for pool in self.pools.values() for each in pool.machines}

    def remove_cluster(self) -> None:
        outliving = {name: p for name, p in self.pools.items() if not isinstance(p, NodeGroup)}
        for name, pool in outliving.items():
            pool.orphaned = True
            for machine in pool.machines:
                self.kubernetes.remove_node(machine.node)
            del self.pools[name]  # Out of the way of all that goes with the cluster.
        super().remove_cluster()
        self.pools.update(outliving)

    def new_pool(self, body: Json, *, newest_image: bool = True) -> NodeGroup:
        """Add a node group with no machines yet, given the body of a create."""
        settings: Json = {"amiType": "AL2023_x86_64_STANDARD", "capacityType": "ON_DEMAND"}
        settings |= {"version": self.cluster["version"], "updateConfig": {"maxUnavailable": 1}}
        settings |= {} if "launchTemplate" in body else {"diskSize": 20}
        settings |= {key: value for key, value in body.items() if key not in _HELD_BY_THE_POOL}
        built = self.image_date(newest=newest_image)
        settings.setdefault("releaseVersion", f"{settings['version']}.0-{built:%Y%m%d}")
        held: Json = {}
        if template := settings.get("launchTemplate"):
            settings["launchTemplate"] = _launch_template(template)
            held = template_data(settings["launchTemplate"]["name"])
        if "imageId" in held:
            settings |= {"amiType": "CUSTOM", "releaseVersion": held["imageId"]}
        if "instanceType" in held:
            settings.pop("instanceTypes", None)
        else:
            settings.setdefault("instanceTypes", ["t3.medium"])
        self.updates = {k: v for k, v in self.updates.items() if k[0] != body["nodegroupName"]}
        self.access_entries.setdefault(settings["nodeRole"], "EC2_LINUX")
        uuid = self.new_uuid()
        pool = self.pools[body["nodegroupName"]] = NodeGroup(
            name=body["nodegroupName"],
            size=body["scalingConfig"]["desiredSize"],
            machine_type=held.get("instanceType") or settings["instanceTypes"][0],
            labels=dict(body.get("labels", {})),
            taints=[read_taint(each) for each in body.get("taints", ())],
            tags=dict(settings.pop("tags", {})),
            cluster=self.name,
            uuid=uuid,
            zones=sorted(SUBNETS[subnet] for subnet in settings["subnets"]),
            role=settings["nodeRole"],
            template=template_named(f"eks-{uuid}"),
            hook=Hook("Terminate-LC-Hook", 1800),
            created_at=self.timeline.time(),
            settings=settings,
        )
        pool.set_bounds(body["scalingConfig"]["minSize"], body["scalingConfig"]["maxSize"])
        pool.catch_up()
        return pool

    def begin(self, pool: NodeGroup, status: str, steps: Steps) -> None:
        """Start an operation. A node group has one at a time."""
        pool.status, pool.operation = status, steps
        self.run(steps, lambda: self.holds(pool) and pool.operation is steps)

    def release(self, pool: Group, instance: Instance) -> None:
        if isinstance(pool, NodeGroup):
            reused = pool.warm_pool_config.get("reuseOnScaleIn") and pool.status != "DELETING"
            self.terminate(pool, instance, keep=bool(reused))
        else:
            super().release(pool, instance)

    def kubelet_version(self, pool: Group, machine: Machine) -> str:
        source = pool.settings if isinstance(pool, NodeGroup) else self.cluster
        return f"v{source['version']}.0-eks-113cf36"

    def node_labels(self, pool: Group, machine: Machine) -> Mapping[str, str]:
        labels = {"topology.kubernetes.io/region": REGION}
        if isinstance(machine, Instance) and machine.weight:
            labels["node.kubernetes.io/instance-type"] = machine.instance_type
        # These come from EKS's own user data.
        if isinstance(pool, NodeGroup) and pool.settings["amiType"] != "CUSTOM":
            labels["eks.amazonaws.com/nodegroup"] = pool.name
            labels["eks.amazonaws.com/capacityType"] = pool.settings["capacityType"]
        return labels


def read_taint(taint: Json) -> Taint:
    return Taint(taint["key"], taint.get("value", ""), EFFECTS[taint["effect"]])


def _launch_template(given: Json) -> Json:
    """A template's id spells its name."""
    name = given.get("name") or given["id"].removeprefix("lt-")
    return {"id": f"lt-{name}", "name": name, "version": given.get("version", "1")}
