"""Providers, found through the entry-point group `nodepools.providers`."""

import functools
import pkgutil
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from nodepools._model.errors import InvalidInputError, MissingExtraError
from nodepools.provider.ids import IdFormat, ResourceId

if TYPE_CHECKING:
    from importlib.metadata import EntryPoints


@dataclass(frozen=True)
class Provider:
    """What an entry point names. Importing it must load no SDK."""

    ids: IdFormat
    cluster_class: str
    """The import path of its subclass of `Cluster`, with a colon before the name."""
    requirement: str
    """What to install for its SDK, such as `nodepools[eks]`."""
    emulator: str | None = None
    """Likewise, of its subclass of `nodepools.testing.emulator.Emulator`."""
    conformance: str | None = None
    """Likewise, of its `nodepools.testing.conformance.CloudSuite`."""

    def load(self) -> Any:
        try:
            return pkgutil.resolve_name(self.cluster_class)
        except ImportError as error:
            raise MissingExtraError(
                f"{self.ids.scheme}:// needs its cloud's SDK ({error}). "
                f"Install the extra {self.requirement}."
            ) from error


def resolve(text: object) -> tuple[Provider, ResourceId]:
    """Return the provider for which `text` is written, and what it names."""
    provider, address = resolve_with_gaps(text)
    refuse_gaps(provider.ids, address)
    return provider, address


def refuse_gaps(ids: IdFormat, address: ResourceId) -> None:
    if address.has_gaps:
        raise InvalidInputError(f"That URL does not tell the whole id. {ids.how_to_fill(address)}")


def resolve_with_gaps(text: object) -> tuple[Provider, ResourceId]:
    if not isinstance(text, str):
        raise InvalidInputError(f"An id is a string, not {type(text).__name__}.")
    scheme = text.strip().partition("://")[0].lower()
    forms, broken = [], ""
    for entry in sorted(_entry_points(), key=lambda entry: entry.name != scheme):
        try:
            provider: Provider = entry.load()
        except Exception as error:  # Someone else's package must not stop the other clouds.
            problem = f"The provider {entry.name} ({entry.value}) cannot be loaded: {error}."
            if entry.name == scheme:
                raise MissingExtraError(f"{problem} Reinstall its package.") from error
            broken += f" {problem}"
            continue
        if address := provider.ids.parse(text):
            return provider, address
        forms.append(provider.ids.template(pool=True))
    raise InvalidInputError(
        f"{text!r} is not an id. Write one of {', '.join(forms)}, without the last part for a "
        f"cluster, or paste an ARN, a GKE resource name, an ARM id, or the URL of a cluster's or a "
        f"pool's page in the console.{broken}"
    )


def providers() -> list[Provider]:
    """Return each one that can be loaded."""
    found = []
    for entry in _entry_points():
        with suppress(Exception):  # As in `resolve`, which says why.
            found.append(entry.load())
    return found


@functools.cache
def _entry_points() -> "EntryPoints":
    from importlib.metadata import entry_points

    return entry_points(group="nodepools.providers")
