"""Which of EKS's images suits a clone's machines and version. Nothing here makes a request."""

import re
from collections.abc import Sequence

from nodepools import InvalidInputError

_ARM = re.compile(r"a1\.|[a-z]+\d+g|p\d+e?-gb")
_NVIDIA = re.compile(r"(?!g4ad)(p|g|gr)\d")
_NEURON = re.compile(r"(inf|trn)\d")
_LAST_WITH_AL2 = (1, 32)


def suited(image: str, types: Sequence[str], version: str | None) -> str:
    """Return `image`, or the nearest to it that runs on `types`, if given, at `version`."""
    family = image.partition("_")[0]
    arm, nvidia, neuron = "ARM_64" in image, "NVIDIA" in image, "NEURON" in image
    if types:
        arm, nvidia, neuron = (any(map(kind.match, types)) for kind in (_ARM, _NVIDIA, _NEURON))
    elif image.endswith("_GPU"):
        nvidia = True
    cpu = "ARM_64" if arm else "x86_64"
    if family == "AL2" and tuple(map(int, re.findall(r"\d+", version or ""))) > _LAST_WITH_AL2:
        family = "AL2023"
    match family:
        case "AL2":
            return f"AL2_{cpu}" + "_GPU" * ((nvidia or neuron) and not arm)
        case "AL2023":
            return f"AL2023_{cpu}_{'NVIDIA' if nvidia else 'NEURON' if neuron else 'STANDARD'}"
        case "BOTTLEROCKET":
            return f"BOTTLEROCKET_{cpu}" + "_NVIDIA" * nvidia + "_FIPS" * image.endswith("_FIPS")
        case "WINDOWS" if arm:
            raise InvalidInputError(f"EKS has no {image} for the Arm processors of {types[0]}.")
    return image
