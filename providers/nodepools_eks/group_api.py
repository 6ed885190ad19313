"""Auto Scaling's requests about one group, whoever manages it."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field

from nodepools.provider import Change, Json, RetryableError
from nodepools_eks.client import EksClient
from nodepools_eks.groups import groups_named, serving_in


@dataclass(frozen=True)
class GroupApi:
    client: EksClient
    pool: str
    name: str
    _accepted: list[str] = field(default_factory=list, init=False)

    def change(self, description: str, send: Callable[[], None]) -> Change:
        """For a `send` that takes several writes."""
        return Change(description, send, has_begun=lambda: bool(self._accepted))

    def describe(self) -> Json:
        """It is empty if the group does not exist."""
        return groups_named(self.client, [self.name])[0]

    def call(self, method: str, **request: object) -> Json:
        return self._send(method, AutoScalingGroupName=self.name, **request)

    def suspend(self, processes: Collection[str]) -> None:
        if processes:  # An empty list would mean all.
            self.call("suspend_processes", ScalingProcesses=sorted(processes))

    def resume(self, processes: Collection[str]) -> None:
        if processes:
            self.call("resume_processes", ScalingProcesses=sorted(processes))

    def tag(self, tags: Mapping[str, str]) -> None:
        fields = ({"Key": k, "Value": v, "PropagateAtLaunch": False} for k, v in tags.items())
        self._send("create_or_update_tags", Tags=[self._resource | each for each in fields])

    def untag(self, keys: Collection[str]) -> None:
        self._send("delete_tags", Tags=[self._resource | {"Key": key} for key in keys])

    def terminate(self, instance: str, *, decrement: bool = True) -> None:
        # Asking twice might lower the size twice, and the group would pick a second machine itself.
        if instance not in [each.id for each in serving_in(self.describe())]:
            raise RetryableError(f"{instance} is already leaving")
        self.client.has_terminated = True
        request = {"InstanceId": instance, "ShouldDecrementDesiredCapacity": decrement}
        self._send("terminate_instance_in_auto_scaling_group", **request)

    @property
    def _resource(self) -> Json:
        return {"ResourceId": self.name, "ResourceType": "auto-scaling-group"}

    def _send(self, method: str, **request: object) -> Json:
        reply = self.client.call("autoscaling", method, self.pool, **request)
        self._accepted.append(method)
        return reply
