"""What Compute Engine's machine types have and take. Nothing here makes a request."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from nodepools.provider import at

_GPUS = {
    "a2-ultragpu": "nvidia-a100-80gb",
    "a2-": "nvidia-tesla-a100",
    "a3-highgpu": "nvidia-h100-80gb",
    "a3-edgegpu": "nvidia-h100-80gb",
    "a3-megagpu": "nvidia-h100-mega-80gb",
    "a3-ultragpu": "nvidia-h200-141gb",
    "a4-": "nvidia-b200",
    "a4x-highgpu": "nvidia-gb200",
    "g2-": "nvidia-l4",
    "g4-": "nvidia-rtx-pro-6000",
}
_SEVERAL_GPUS = {
    "g2-standard-24": 2,
    "g2-standard-48": 4,
    "g2-standard-96": 8,
    "g4-standard-96": 2,
    "g4-standard-192": 4,
    "g4-standard-384": 8,
}


@dataclass(frozen=True)
class MachineType:
    name: str

    @classmethod
    def of(cls, pool: Mapping[str, Any]) -> "MachineType":
        return cls(at(pool, "config.machineType") or "")

    @property
    def series(self) -> str:
        return "n1" if self.name.startswith("custom-") else self.name.partition("-")[0]

    @property
    def generation(self) -> int:
        return int(digits[0]) if (digits := re.search(r"[0-9]+", self.series)) else 0

    @property
    def is_arm(self) -> bool:
        return self._is(r"[a-z]+\d+a-|a4x")

    @property
    def has_tpus(self) -> bool:
        return self._is(r"ct\d|tpu")

    @property
    def has_gpus(self) -> bool:
        """Whether they are built in. N1 alone has them attached."""
        return self._is(r"a\d|g[2-9]")

    @property
    def gpus(self) -> tuple[str, int] | None:
        """The type and number of those that are built in, if known."""
        model = next((gpu for start, gpu in _GPUS.items() if self.name.startswith(start)), None)
        count = re.search(r"-([0-9]+)g\b", self.name)
        number = int(count[1]) if count else _SEVERAL_GPUS.get(self.name, 1)
        return (model, number) if model else None

    @property
    def has_local_ssds(self) -> bool:
        """Whether a fixed number is built in."""
        return self._is(r".*lssd|z3|a[3-9]|a2-ultragpu")

    @property
    def attaches_local_ssds(self) -> bool:
        older = self.generation <= 2 or self.series in ("m3", "g4")
        return older and not (self.has_local_ssds or self._is(r"e2|t2|m2"))

    @property
    def default_disk(self) -> str:
        return "pd-balanced" if self.boots_from("pd-balanced") else "hyperdisk-balanced"

    def boots_from(self, disk_type: str) -> bool:
        only_hyperdisk = self.generation >= (6 if self.has_tpus else 4) or self._is("a3-ultragpu")
        if disk_type.startswith("hyperdisk"):
            return only_hyperdisk or (self.generation == 3 and not self.has_tpus)
        if disk_type == "pd-standard":
            return self.generation <= 2 and self.series != "g2"
        return not only_hyperdisk and (disk_type == "pd-balanced" or self.series != "h3")

    def _is(self, pattern: str) -> bool:
        return bool(re.match(pattern, self.name))
