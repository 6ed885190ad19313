"""Ids, read from our spelling or a cloud's own.

No segment reaches an SDK unchecked: two of them turn a pool named `..` into the cluster's URL.
"""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from nodepools._model.errors import InvalidInputError
from nodepools._model.info import MANAGED
from nodepools.provider.clues import Clues, Page


@dataclass(frozen=True)
class Segment:
    """One part of an id, between two slashes."""

    name: str
    """Its placeholder in messages, and its group in `IdFormat.spellings`, such as `REGION`."""
    pattern: str
    rule: str
    """The pattern in words."""
    ignores_case: bool = False

    def checked(self, text: object) -> str:
        """Return the canonical form of one segment."""
        if isinstance(text, str):
            canonical = text.strip().lower() if self.ignores_case else text.strip()
            if re.fullmatch(self.pattern, canonical) and canonical.strip("."):
                return canonical
        raise InvalidInputError(f"{text!r} is not a valid {self.name}: use {self.rule}.")


_LABEL_VALUE = Segment(
    "NAME",
    r"(?=.{1,63}$)[a-z0-9](?:[a-z0-9.-]*[a-z0-9])?",
    "up to 63 small letters, digits, hyphens and dots",
    ignores_case=True,
)
KINDS: Mapping[str, Segment] = {"karpenter": _LABEL_VALUE}
"""The kinds of pool that a cluster on any cloud can have, besides those that the cloud manages."""


def kind_of(key: str) -> str:
    """Return the kind that the last segment of a pool's id names, as `asg:workers` does."""
    kind, colon, _ = key.partition(":")
    return kind if colon else MANAGED


def name_in(key: str) -> str:
    """Return the last segment of a pool's id, less its kind."""
    return key.split(":", 1)[-1]


@dataclass(frozen=True)
class ResourceId:
    """A pool, a cluster, or the leading segments that some clusters share."""

    scheme: str
    parts: tuple[str, ...]
    """The cluster's segments. One that a console's page or a context does not tell is empty."""
    pool: str | None = None
    uid: str | None = field(default=None, compare=False)
    """Which pool of that name, if the spelling says."""

    @property
    def cluster(self) -> "ResourceId":
        return replace(self, pool=None, uid=None)

    @property
    def has_gaps(self) -> bool:
        return not all(self.parts)

    def contains(self, cluster: tuple[str, ...]) -> bool:
        """Whether a cluster's segments begin with these."""
        return cluster[: len(self.parts)] == self.parts

    def __str__(self) -> str:
        return f"{self.scheme}://" + "/".join(filter(None, (*self.parts, self.pool)))


@dataclass(frozen=True)
class IdFormat:
    """How a cloud's ids are written: `scheme://`, the cluster's segments, and then the pool's."""

    scheme: str
    cluster: tuple[Segment, ...]
    pool: Segment
    shortest_scope: int
    """How many leading segments it takes to list clusters."""
    spellings: tuple[str, ...] = ()
    """The cloud's own forms, as regular expressions with a group for each segment.

    A cluster's form leaves the pool's group unmatched. A group `UID` is optional.
    """
    console: Callable[[Page], Sequence[str] | None] = lambda page: None
    """Returns the segments that a page of the cloud's console shows. None for any other page."""
    guesses: Callable[[Clues], Iterable[Sequence[str]]] = lambda clues: ()
    """Returns the segments of the clusters that a context may lead to, the likeliest first."""
    kinds: Mapping[str, Segment] = field(default_factory=lambda: KINDS, compare=False)
    """The other kinds of pool, each with the rule for the name that follows it and a colon."""

    def checked_pool(self, text: object) -> str:
        """Return the canonical form of the last segment of a pool's id."""
        if not isinstance(text, str) or ":" not in text:
            return self.pool.checked(text)
        kind, name = kind_of(text).strip().lower(), name_in(text)
        if kind not in self.kinds:
            forms = " or ".join(f"{each}:NAME" for each in self.kinds)
            raise InvalidInputError(
                f"{text!r} is not a valid {self.pool.name}: use {self.pool.rule}, or {forms}."
            )
        return f"{kind}:{self.kinds[kind].checked(name)}"

    def template(self, *, pool: bool) -> str:
        segments = (*self.cluster, self.pool) if pool else self.cluster
        return f"{self.scheme}://" + "/".join(segment.name for segment in segments)

    def with_placeholders(self, id: ResourceId) -> str:
        """Return an id with gaps as people are to type it, such as `eks://ACCOUNT/eu-west-1`."""
        parts = (part or each.name for part, each in zip(id.parts, self.cluster, strict=False))
        return str(replace(id, parts=tuple(parts)))

    def how_to_fill(self, id: ResourceId) -> str:
        first = self.cluster[id.parts.index("")]
        return f"Give {self.with_placeholders(id)} instead, where {first.name} is {first.rule}."

    def leads(self, clues: Clues) -> list[ResourceId]:
        """Return the guesses that are well formed."""
        found = []
        for guess in self.guesses(clues):
            with suppress(InvalidInputError):
                found.append(self._address("", guess, gaps=True))
        return list(dict.fromkeys(found))

    def cluster_address(self, parts: tuple[str, ...]) -> ResourceId:
        return self._address("/".join(parts), list(parts))

    def is_slip(self, given: tuple[str, ...], real: tuple[str, ...]) -> bool:
        """Whether two clusters of one scope differ, but only by case or a zone for its region."""
        *places, name = list(zip(given, real, strict=True))[self.shortest_scope :]
        nested = all(f"{max(pair)}-".startswith(f"{min(pair)}-") for pair in places)
        differs = any(ours != theirs for ours, theirs in (*places, name))
        return differs and nested and name[0].casefold() == name[1].casefold()

    def parse(self, text: str) -> ResourceId | None:
        """Return what `text` names, or None if it is not written for this cloud.

        Only a console's URL can leave gaps.
        """
        scheme, separator, path = text.strip().partition("://")
        text = text.strip().removesuffix("/")
        if separator and scheme.lower() == self.scheme:
            with suppress(InvalidInputError):  # A slash may end a name, and is then a part of it.
                return self._address(text, path.split("/"))
            return self._address(text, path.removesuffix("/").split("/"))
        for spelling in self.spellings:
            if match := re.fullmatch(spelling, text):
                groups = match.groupdict()
                names = [segment.name for segment in (*self.cluster, self.pool)]
                texts = [groups[name] for name in names if groups.get(name) is not None]
                return replace(self._address(text, texts), uid=groups.get("UID"))
        if (page := Page.parse(text)) and (shown := self.console(page)):
            return self._address(text, shown, gaps=True)
        return None

    def _address(self, text: str, texts: Sequence[str], *, gaps: bool = False) -> ResourceId:
        rest = texts[len(self.cluster) :]
        if len(rest) > 1 and ":" not in rest[0]:  # The names of another kind may have slashes.
            raise InvalidInputError(f"{text!r} has more parts than {self.template(pool=True)}.")
        try:
            pairs = zip(self.cluster, texts, strict=False)
            parts = [segment.checked(part) if part or not gaps else "" for segment, part in pairs]
            pool = self.checked_pool("/".join(rest)) if any(rest) or (rest and not gaps) else None
        except InvalidInputError as error:
            raise InvalidInputError(f"In {text!r}, {error.message}") from None
        return ResourceId(self.scheme, tuple(parts), pool)
