"""A portable description of a pool."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from nodepools._model.errors import InvalidInputError
from nodepools._model.info import Autoscaling, Taint, checked_count
from nodepools._model.values import Value, plain
from nodepools._model.versions import checked_version

LATEST = "latest"
"""As a spec's image: the newest of the type that the pool would have anyway."""

Fate: TypeAlias = Literal["park", "delete", "keep"]
"""What becomes of a pool that has been replaced."""


class _Unnamed(str):
    """A name that was left out. An empty one that was given, as by an unset variable, is a slip."""


_UNNAMED = _Unnamed()


@dataclass(frozen=True)
class PoolSpec(Value):
    """How a pool should be. A field left at None is neither compared nor sent."""

    name: str = _UNNAMED
    """`replace` chooses one if it is left out."""
    _: KW_ONLY
    machine_type: str | None = None
    size: int | None = None
    """A total over all zones. While the pool autoscales, only the size that it starts with."""
    autoscaling: Autoscaling | Literal[False] | None = None
    """The minimum and maximum, or False to have it off."""
    labels: Mapping[str, str] | None = None
    """All of the nodes' own labels: one that is missing here is removed."""
    taints: Sequence[Taint] | None = None
    """All of the nodes' own taints. kubectl's form works too, with a colon before the effect."""
    spot: bool | None = None
    disk_gb: int | None = None
    zones: Sequence[str] | None = None
    subnets: Sequence[str] | None = None
    version: str | None = None
    """The nodes' Kubernetes version, such as `1.34`, which any of its patches matches."""
    image: str | None = None
    """The nodes' image, or a type of image, as the cloud names it. Or `latest`."""
    native: Mapping[str, Any] = field(default_factory=dict)
    """The cloud's own fields, shaped as in its REST API. Only those given are compared."""

    if TYPE_CHECKING:  # A taint may be given as a string, and is read back as a `Taint`.

        def __init__(
            self,
            name: str = ...,
            *,
            machine_type: str | None = None,
            size: int | None = None,
            autoscaling: Autoscaling | Literal[False] | None = None,
            labels: Mapping[str, str] | None = None,
            taints: Sequence[Taint | str] | None = None,
            spot: bool | None = None,
            disk_gb: int | None = None,
            zones: Sequence[str] | None = None,
            subnets: Sequence[str] | None = None,
            version: str | None = None,
            image: str | None = None,
            native: Mapping[str, Any] = ...,
        ) -> None: ...

    def __post_init__(self) -> None:
        for name, tidy in _TIDIERS.items():
            if (given := getattr(self, name)) is not None or name in ("name", "native"):
                object.__setattr__(self, name, tidy(f"PoolSpec.{name}", given))

    def to_dict(self) -> dict[str, Any]:
        """Return the fields as plain data, with no name if it has none."""
        return {key: value for key, value in super().to_dict().items() if value or key != "name"}

    def __repr__(self) -> str:
        # Which of the native fields are secret depends on the cloud, which a spec does not know.
        native = ", ".join(f"{key!r}: ..." for key in self.native)
        shown = {name: repr(value) for name, value in vars(self).items()} | {
            "native": f"{{{native}}}"
        }
        return f"PoolSpec({', '.join(f'{name}={text}' for name, text in shown.items())})"


@dataclass(frozen=True)
class Difference(Value):
    """A field in which a pool differs from a spec."""

    field: str
    """A field of `PoolSpec`, or a dotted path such as `native.config.imageType`."""
    current: Any
    wanted: Any
    in_place: bool
    """Whether it can change with the nodes and their pods staying. If not, it takes `replace`."""

    def __str__(self) -> str:
        if self.current == self.wanted:  # Both are hidden.
            return f"{self.field} differs"
        return f"{self.field} is {plain(self.current)!r}, not {plain(self.wanted)!r}"


def _expect(what: str, given: Any, fits: bool, expected: str) -> Any:
    if not fits:
        raise InvalidInputError(f"{what} takes {expected}, not {given!r}.")
    return given


def _text(what: str, given: Any) -> str:
    _expect(what, given, isinstance(given, str) and bool(given.strip()), "a name")
    return str(given.strip())


def _name(what: str, given: Any) -> str:
    return given if isinstance(given, _Unnamed) else _text(what, given)


def _image(what: str, given: Any) -> str:
    image = _text(what, given)
    return LATEST if image.lower() == LATEST else image


def _items(what: str, given: Any) -> list[Any]:
    is_list = isinstance(given, Iterable) and not isinstance(given, str | Mapping)
    return list(_expect(what, given, is_list, "a list"))


def _texts(what: str, given: Any) -> tuple[str, ...]:
    return tuple(sorted({_text(what, item) for item in _items(what, given)}))


def _taints(what: str, given: Any) -> tuple[Taint, ...]:
    parsed = [Taint.parse(item) if isinstance(item, str) else item for item in _items(what, given)]
    _expect(what, given, all(isinstance(taint, Taint) for taint in parsed), "Taints or strings")
    return tuple(sorted(set(parsed)))


def _mapping(what: str, given: Any) -> dict[str, Any]:
    if not isinstance(given, Mapping):  # It may be JSON text, with a secret inside.
        raise InvalidInputError(f"{what} takes a dict, not a {type(given).__name__}.")
    return dict(given)


def _labels(what: str, given: Any) -> dict[str, str]:
    labels = _mapping(what, given)
    all_text = all(isinstance(part, str) for label in labels.items() for part in label)
    _expect(what, given, all_text, "strings as keys and values")
    return labels


def _autoscaling(what: str, given: Any) -> Any:
    fits = given is False or isinstance(given, Autoscaling)
    return _expect(what, given, fits, "Autoscaling(min, max), False or None")


def _flag(what: str, given: Any) -> Any:
    return _expect(what, given, isinstance(given, bool), "True, False or None")


_TIDIERS = {
    "name": _name,
    "machine_type": _text,
    "size": checked_count,
    "autoscaling": _autoscaling,
    "labels": _labels,
    "taints": _taints,
    "spot": _flag,
    "disk_gb": checked_count,
    "zones": _texts,
    "subnets": _texts,
    "version": checked_version,
    "image": _image,
    "native": _mapping,
}
