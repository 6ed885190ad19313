"""A pool's managed instance groups, one for each zone. Only they know its size and machines."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, takewhile
from typing import Self, TypeAlias

from nodepools import AccessDeniedError, NodePoolError, UnreachableError
from nodepools.provider import (
    Change,
    Json,
    Machine,
    MachineState,
    Missing,
    PoolState,
    at,
    checked,
    checked_count,
    well_formed,
)
from nodepools_gke.client import GkeClient, named
from nodepools_gke.ids import LOCATION, PROJECT
from nodepools_gke.operations import group_change

_Place: TypeAlias = tuple[str, str, str]
"""A group's project, zone and name."""

# Only these parts of a URL are used: the request goes to our own endpoint, whatever its host.
_URL = re.compile(
    rf".*/projects/({PROJECT.pattern})/zones/({LOCATION.pattern})"
    r"/instanceGroup(?:Manager)?s/([a-z][a-z0-9-]*)"
)
_LEAVING = {"DELETING", "ABANDONING"}
_STOPPED = {"STOPPED", "SUSPENDED"}
_SIZES = ("targetSize", "targetStoppedSize", "targetSuspendedSize")
_FEW_GROUPS = 3
"""So many in one zone are read one by one, since a list takes another permission."""


@dataclass(frozen=True)
class Group:
    project: str
    zone: str
    name: str
    id: str
    size: int
    is_empty: bool = False
    """Whether it wants no machine, and none is on its way in or out."""

    @classmethod
    def from_json(cls, manager: Json) -> Self:
        with well_formed(f"instance group {manager['name']}"):
            size = checked_count("targetSize", manager.get("targetSize", 0))
            is_empty = at(manager, "status.isStable") is True and not any(map(manager.get, _SIZES))
            return cls(*_located(manager["selfLink"]), str(manager["id"]), size, is_empty)

    @property
    def key(self) -> str:
        """A later group may have the same name, but never the same id."""
        return f"{self.name}/{self.id}"

    def machines(self, client: GkeClient) -> list[Machine]:
        instances = self._instances(client)
        with well_formed(f"the machines of {self.name}"):
            return [self._machine(each) for each in instances if not _is_failing(each)]

    def failing(self, client: GkeClient) -> list[str]:
        """Return the ids of the machines that it keeps failing to create."""
        instances = filter(_is_failing, self._instances(client))
        with well_formed(f"the machines of {self.name}"):
            return [self._machine(each).id for each in instances if not _is_leaving(each)]

    def resizing(self, client: GkeClient, description: str, size: int) -> Change:
        return group_change(client, description, self._path, self.id, "resize", size=str(size))

    def deleting(self, client: GkeClient, description: str, ids: Sequence[str]) -> Change:
        # Skipping those that are gone or going makes a repeat harmless.
        body = {"instances": list(ids), "skipInstancesOnValidationError": True}
        return group_change(client, description, self._path, self.id, "deleteInstances", body)

    @property
    def _path(self) -> str:
        return f"{_collection(self.project, self.zone)}/{self.name}"

    def _instances(self, client: GkeClient) -> list[Json]:
        try:
            return client.items("POST", f"{self._path}/listManagedInstances", "managedInstances")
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
        path = f"zones/{self.zone}/instances/{name}"
        return Machine(path, f"gce://{self.project}/{self.zone}/{name}", state, self.zone, self.key)


def groups_of(state: PoolState) -> list[Group]:
    return [Group.from_json(manager) for manager in state.raw["instanceGroupManagers"]]


def read_managers(client: GkeClient, pools: Sequence[Json]) -> list[list[Json]]:
    """Describe those of each pool's groups that exist. GKE goes on listing deleted ones."""
    wanted = [[_located(url) for url in pool.get("instanceGroupUrls", ())] for pool in pools]
    zones = defaultdict(list)
    for project, zone, name in chain(*wanted):
        zones[_collection(project, zone)].append(name)
    listings = client.connection.map(lambda each: _list(client, *each), zones.items())
    found: dict[_Place, Json | None] = {_located(m["selfLink"]): m for m in chain(*listings)}
    # That a list lacks a group does not prove that it is gone.
    unlisted = [place for place in chain(*wanted) if place not in found]
    found |= zip(unlisted, client.connection.map(partial(_get, client), unlisted), strict=True)
    return [list(filter(None, map(found.get, places))) for places in wanted]


def listed_managers(client: GkeClient, pool: Json) -> list[Json] | None:
    """Describe a pool's groups from lists that all clusters share. None if those lack any."""

    def in_zone(path: str) -> dict[str, Json]:
        try:
            managers = client.items("GET", path, filter="name eq gke-.*")
        except (NodePoolError, Missing):
            return {}
        return {each["name"]: each for each in checked(managers, [{"name!": str}], path)}

    def look_up(place: _Place) -> Json:
        path = _collection(*place[:2])
        return client.once(path, partial(in_zone, path)).get(place[2], {})

    found = client.connection.map(look_up, map(_located, pool.get("instanceGroupUrls", ())))
    return found if all(found) else None


def _list(client: GkeClient, path: str, names: list[str]) -> list[Json]:
    if len(names) > _FEW_GROUPS and path not in client.refused:
        try:
            shared = takewhile(lambda letters: len(set(letters)) == 1, zip(*names, strict=False))
            prefix = "".join(letters[0] for letters in shared)
            managers = client.items("GET", path, filter=f"name eq {prefix}.*")
            ours = [each for each in managers if each.get("name") in names]
            return checked(ours, [{"selfLink!": str}], path)
        except (NodePoolError, Missing):
            client.refused.add(path)
    return []


def _get(client: GkeClient, place: _Place) -> Json | None:
    path = f"{_collection(*place[:2])}/{place[2]}"
    try:
        return named(client.compute("GET", path), path)
    except Missing as missing:
        _confirm_gone(place[2], missing)
        return None
    except AccessDeniedError as denied:
        raise AccessDeniedError(
            f"{denied.message} Only Compute Engine knows a pool's size: grant "
            "compute.instanceGroupManagers.get, which roles/compute.viewer has."
        ) from denied.__cause__


def _collection(project: str, zone: str) -> str:
    return f"projects/{project}/zones/{zone}/instanceGroupManagers"


def _located(url: str) -> _Place:
    if not (match := _URL.fullmatch(url)):
        raise UnreachableError(f"{url!r} is not the URL of an instance group.", retryable=False)
    return match[1], match[2], match[3]


def _confirm_gone(name: str, missing: Missing) -> None:
    if name not in str(missing):
        raise UnreachableError(f"Cannot read instance group {name}: {missing}") from missing


def _is_leaving(instance: Json) -> bool:
    return instance.get("currentAction") in _LEAVING


def _is_failing(instance: Json) -> bool:
    return "instanceStatus" not in instance and "errors" in instance.get("lastAttempt", {})
