"""A pool's managed instance groups, one for each zone. Only they know its size and machines."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from nodepools import AccessDeniedError, UnreachableError
from nodepools.provider import Change, Machine, MachineState, checked_count
from nodepools_gke.api import GkeApi, Json, named
from nodepools_gke.errors import Missing, well_formed
from nodepools_gke.ids import LOCATION, PROJECT
from nodepools_gke.operations import group_change

# Only these parts of a URL are used: the request goes to our own endpoint, whatever its host.
_URL = re.compile(
    rf".*/projects/({PROJECT.pattern})/zones/({LOCATION.pattern})"
    r"/instanceGroup(?:Manager)?s/([a-z][a-z0-9-]*)"
)
_LEAVING = {"DELETING", "ABANDONING"}
_STOPPED = {"STOPPED", "SUSPENDED"}


@dataclass(frozen=True)
class Group:
    project: str
    zone: str
    name: str
    id: str
    size: int

    @classmethod
    def from_json(cls, manager: Json) -> Self:
        with well_formed(f"instance group {manager['name']}"):
            project, zone, name = _located(manager["selfLink"])
            size = checked_count("targetSize", manager.get("targetSize", 0))
            return cls(project, zone, name, str(manager["id"]), size)

    @property
    def key(self) -> str:
        """A later group may have the same name, but never the same id."""
        return f"{self.name}/{self.id}"

    def machines(self, api: GkeApi) -> list[Machine]:
        instances = self._instances(api)
        with well_formed(f"the machines of {self.name}"):
            return [self._machine(each) for each in instances if not _is_unborn(each)]

    def unborn(self, api: GkeApi) -> list[str]:
        """Return the ids of the machines that it keeps failing to create."""
        instances = filter(_is_unborn, self._instances(api))
        with well_formed(f"the machines of {self.name}"):
            return [self._machine(each).id for each in instances if not _is_leaving(each)]

    def resizing(self, api: GkeApi, description: str, size: int) -> Change:
        query = {"size": str(size)}
        return group_change(api, description, self._path, self.id, "resize", query=query)

    def deleting(self, api: GkeApi, description: str, ids: Sequence[str]) -> Change:
        # Skipping those that are gone or going makes a repeat harmless.
        body = {"instances": list(ids), "skipInstancesOnValidationError": True}
        return group_change(api, description, self._path, self.id, "deleteInstances", body)

    @property
    def _path(self) -> str:
        return f"projects/{self.project}/zones/{self.zone}/instanceGroupManagers/{self.name}"

    def _instances(self, api: GkeApi) -> list[Json]:
        try:
            return list(api.items("POST", f"{self._path}/listManagedInstances", "managedInstances"))
        except Missing as missing:
            _confirm_gone(self.name, missing)
            return []

    def _machine(self, instance: Json) -> Machine:
        name = instance.get("name") or instance["instance"].rpartition("/")[2]
        if _is_leaving(instance):
            state = MachineState.LEAVING
        elif instance.get("targetStatus") in _STOPPED:
            state = MachineState.STOPPED
        elif instance.get("instanceStatus") == "RUNNING":
            state = MachineState.RUNNING
        else:  # The group brings back a machine that was preempted or switched off.
            state = MachineState.STARTING
        provider_id = f"gce://{self.project}/{self.zone}/{name}"
        return Machine(
            f"zones/{self.zone}/instances/{name}", provider_id, state, self.zone, self.key
        )


def read_managers(api: GkeApi, pool: Json) -> list[Json]:
    """Describe each of a pool's groups that exists. GKE goes on listing deleted ones."""
    managers = []
    for url in pool.get("instanceGroupUrls", ()):
        project, zone, name = _located(url)
        path = f"projects/{project}/zones/{zone}/instanceGroupManagers/{name}"
        try:
            managers.append(named(api.compute("GET", path), path))
        except Missing as missing:
            _confirm_gone(name, missing)
        except AccessDeniedError as denied:
            raise AccessDeniedError(
                f"{denied.message} Only Compute Engine knows a pool's size: grant "
                "compute.instanceGroupManagers.get, which roles/compute.viewer has."
            ) from denied.__cause__
    return managers


def _located(url: str) -> tuple[str, ...]:
    if not (match := _URL.fullmatch(url)):
        raise UnreachableError(f"{url!r} is not the URL of an instance group.", retryable=False)
    return match.groups()


def _confirm_gone(name: str, missing: Missing) -> None:
    if name not in str(missing):
        raise UnreachableError(f"Cannot read instance group {name}: {missing}") from missing


def _is_leaving(instance: Json) -> bool:
    return instance.get("currentAction") in _LEAVING


def _is_unborn(instance: Json) -> bool:
    return "instanceStatus" not in instance and "errors" in instance.get("lastAttempt", {})
