"""What every adapter does between a `PoolSpec` and its cloud's JSON."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from nodepools._model.errors import InvalidInputError
from nodepools._model.info import Taint
from nodepools._model.spec import LATEST, PoolSpec
from nodepools.provider.documents import Json, at

_CONSTANTS = {
    "NoSchedule": "NO_SCHEDULE",
    "PreferNoSchedule": "PREFER_NO_SCHEDULE",
    "NoExecute": "NO_EXECUTE",
}
_EFFECTS = {each.lower(): each for each in _CONSTANTS}


def refuse_spec_fields(native: Mapping[str, Any], fields: Mapping[str, str]) -> None:
    """Refuse what has a field of its own in `PoolSpec`. `fields` names it for each dotted path."""
    for path, name in fields.items():
        if at(native, path) is not None:
            raise InvalidInputError(f"Give {path} as PoolSpec.{name}, not in PoolSpec.native.")


def is_image_type(image: str) -> bool:
    """Whether it names a family, like `COS_CONTAINERD`. A build's name has a dot or a hyphen."""
    return not {".", "-"} & set(image)


def image_of(spec: PoolSpec) -> tuple[str | None, str | None]:
    """Return the type of image and the build that `spec` names. It names at most one."""
    if spec.image is None or spec.image == LATEST:
        return None, None
    return (spec.image, None) if is_image_type(spec.image) else (None, spec.image)


def refuse_twice_given(spec: PoolSpec, native: Mapping[str, Any], **paths: str) -> None:
    """Refuse a field of `spec` that `native` sets too. `paths` says where, for each field."""
    for name, path in paths.items():
        if getattr(spec, name) not in (None, LATEST) and at(native, path) is not None:
            raise InvalidInputError(f"Give PoolSpec.{name} or native.{path}, not both.")


def inheriting(spec: PoolSpec, like: PoolSpec | None) -> PoolSpec:
    """Return `spec` with the labels and the taints of `like`, where it leaves them unset."""
    unset = [name for name in ("labels", "taints") if like and getattr(spec, name) is None]
    return replace(spec, **{name: getattr(like, name) for name in unset})


def read_taints(taints: Iterable[Json] | None) -> list[Taint]:
    """Read `key`, `value` and `effect`, as `NoExecute` or `NO_EXECUTE`. A blank is no taint."""
    named = (each for each in taints or () if each.get("key"))
    return [Taint(each["key"], each.get("value") or "", _effect(each)) for each in named]


def _effect(taint: Json) -> str:
    return _EFFECTS.get(str(taint.get("effect")).replace("_", "").lower(), "NoSchedule")


def taint_constants(taints: Iterable[Taint]) -> list[Json]:
    """Return taints for an API that spells their effects as `NO_SCHEDULE`."""
    return [taint.to_dict() | {"effect": _CONSTANTS[taint.effect]} for taint in taints]
