"""Between our totals and GKE's counts for each zone. Nothing here makes a request."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from nodepools import Autoscaling
from nodepools.provider import Json, Sizing, at, refuse_later_version
from nodepools_gke.groups import Group

_DETAIL = re.compile(
    r"v1(?:\.(?P<bounds>zone|total))?(?:\.(?P<policy>balanced|any))?(?P<nap>\.nap)?"
    r"(?P<zones>(?:\.[a-z0-9]+-[0-9]+)*)"
)
_LONGEST_DETAIL = 63


@dataclass(frozen=True)
class Detail:
    """What totals leave out. It is stored on pools, as in `v1.zone.any.nap.a-2.b-1.c-0`."""

    bounds: str | None = None
    """Whether autoscaling bounds hold for each `zone` or in `total`. None if there are none."""
    policy: str | None = None
    autoprovisioned: bool = False
    zones: Mapping[str, int] = field(default_factory=dict)
    """Sizes, by the last part of each zone's name. A pool lies within one region."""

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read what `str` wrote. A later version raises `BlockedError`. Damage says nothing."""
        refuse_later_version(text)
        if not (match := _DETAIL.fullmatch(text)):
            return cls()
        pairs = (zone.split("-") for zone in match["zones"].split(".") if zone)
        zones = {letter: int(size) for letter, size in pairs}
        return cls(match["bounds"], match["policy"], bool(match["nap"]), zones)

    def __str__(self) -> str:
        words = ["v1", self.bounds, self.policy, "nap" if self.autoprovisioned else None]
        short = ".".join(filter(None, words))
        full = short + "".join(f".{letter}-{size}" for letter, size in sorted(self.zones.items()))
        return full if len(full) <= _LONGEST_DETAIL else short


def zone_sizes(groups: Iterable[Group]) -> dict[str, int]:
    sizes = Counter[str]()
    for group in groups:  # A blue-green upgrade has two in each zone.
        sizes[group.zone] += group.size
    return dict(sorted(sizes.items()))


def read_sizing(pool: Json, groups: Iterable[Group]) -> Sizing:
    sizes = zone_sizes(groups)
    total, zones = sum(sizes.values()), {_letter(zone): size for zone, size in sizes.items()}
    settings = pool.get("autoscaling", {})
    if high := settings.get("totalMaxNodeCount"):
        kind, low = "total", settings.get("totalMinNodeCount", 0)
    else:
        kind, count = "zone", len(pool.get("locations") or sizes)
        low, high = (settings.get(key, 0) * count for key in ("minNodeCount", "maxNodeCount"))
    # With a maximum of 0 it adds nothing. That is as good as off, and is left as it is.
    if not (settings.get("enabled") and high > 0):
        return Sizing(total, None, str(Detail(zones=zones)))
    policy = {"BALANCED": "balanced", "ANY": "any"}.get(settings.get("locationPolicy"))
    detail = Detail(kind, policy, settings.get("autoprovisioned", False), zones)
    return Sizing(total, Autoscaling(min(low, high), high), str(detail))


def autoscaling_settings(
    bounds: Autoscaling, detail: Detail, zones: int, pool: Mapping[str, Any]
) -> Json:
    """Return a `NodePoolAutoscaling` with exactly these totals, as much like `detail` as can be."""
    settings: Json = {"enabled": True, "autoprovisioned": detail.autoprovisioned}
    if detail.policy:
        settings["locationPolicy"] = detail.policy.upper()
    # GKE holds a TPU slice's topology against the maximum for each zone.
    per_zone = detail.bounds == "zone" or at(pool, "placementPolicy.tpuTopology")
    if per_zone and zones and bounds.min % zones == bounds.max % zones == 0:
        return settings | {"minNodeCount": bounds.min // zones, "maxNodeCount": bounds.max // zones}
    return settings | {"totalMinNodeCount": bounds.min, "totalMaxNodeCount": bounds.max}


def recorded_shape(zones: Iterable[str], goal: Sizing) -> dict[str, int] | None:
    """Return the zone sizes in the goal's detail, if they add up to its size."""
    recorded = Detail.parse(goal.detail).zones
    shape = {zone: recorded.get(_letter(zone), 0) for zone in zones}
    return shape if sum(shape.values()) == goal.size else None


def grown(sizes: Mapping[str, int], goal: Sizing) -> dict[str, int]:
    """Return zone sizes that add up to the goal and lower none: as recorded, or else even."""
    shape = recorded_shape(sizes, goal) or dict.fromkeys(sizes, 0)
    result = dict(sizes)
    for _ in range(goal.size - sum(sizes.values())):
        result[min(result, key=lambda zone: result[zone] - shape[zone])] += 1
    return result


def _letter(zone: str) -> str:
    return zone.rpartition("-")[2]
