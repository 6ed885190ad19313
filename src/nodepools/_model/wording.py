"""Text that keeps the data it was made from, so that nothing has to parse a sentence."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Self, TypeAlias

UNANSWERED = " (sent, but not answered)"

# A verb that is not here stays as it is, since a rule would sooner or later write "stoped".
_REGULAR = """add ask attach clear cordon create delete detach disable enable evict launch
    lift lower mark move note pause protect raise reboot record reimage release remove replace
    resize restart restore resume retire scale start suspend terminate turn uncordon update upgrade
    widen"""
PAST_TENSE = {verb: verb.removesuffix("e") + "ed" for verb in _REGULAR.split()} | {
    "autoscale": "set to autoscale",
    "bring": "brought",
    "give": "gave",
    "hold": "held",
    "let": "let",
    "make": "made",
    "put": "put",
    "set": "set",
    "stop": "stopped",
    "tag": "tagged",
    "take": "took",
    "write": "wrote",
}


class Step(str):
    """A step of a plan, or a change that was made. It reads as `subject: description`.

    A change's description begins with its verb, as an order: "write its record".
    """

    description: str
    subject: str
    """A pool's or a cluster's id, or a Kubernetes object. Empty for a step of the drain."""

    def __new__(cls, description: str, subject: str = "") -> Self:
        step = super().__new__(cls, f"{subject}: {description}" if subject else description)
        step.description, step.subject = description, subject
        return step

    @classmethod
    def of(cls, text: str) -> Self:
        """A program that builds its own `Plan` or `Result` may give plain strings."""
        return text if isinstance(text, cls) else cls(text)

    def in_the_past(self, *, finished: bool = True) -> "Step":
        """Return it as a change that was made, or one that the cloud may still be working on."""
        verb, space, rest = self.description.partition(" ")
        if verb not in PAST_TENSE:
            return self
        if self.description.endswith(UNANSWERED) or not finished:
            verb = "asked" if verb == "ask" else f"asked to {verb}"
        else:
            verb = PAST_TENSE[verb]
        return Step(verb + space + rest, self.subject)


@dataclass(frozen=True)
class Verb:
    """A call that advice recommends, such as `scale(3)`. An argument of `...` is left open."""

    name: str
    arguments: tuple[Any, ...] = ()
    options: tuple["Option", ...] = ()
    on: str = field(default="", kw_only=True)
    """`"pool"` or `"cluster"`, if it is not the handle that was called."""

    def __str__(self) -> str:
        given = (*map(_literal, self.arguments), *map(str, self.options))
        return f"{self.on and self.on + '.'}{self.name}({', '.join(given)})"


@dataclass(frozen=True)
class Option:
    """An argument that advice recommends, such as `drain=False` or `allow={'local-data'}`."""

    name: str
    value: Any
    in_policy: bool = field(default=False, kw_only=True)
    """Whether it is a field of `DrainPolicy`."""

    def __str__(self) -> str:
        if self == EVERY_KIND:
            return "nodepools.ALL_KINDS"
        text = f"{self.name}={_literal(self.value)}"
        return f"DrainPolicy({text})" if self.in_policy else text


EVERY_KIND = Option("all", "any")
"""In place of the names of pools."""


def allow(*waivers: str) -> Option:
    """Return the option that waives these blockers."""
    return Option("allow", waivers)


Part: TypeAlias = str | Verb | Option


class Advice(str):
    """A sentence that names verbs or options. It reads as Python, and the shell respells it.

    `+` keeps the parts. An f-string does not, so nest one with `Advice("...", other)`.
    """

    parts: tuple[Part, ...]

    def __new__(cls, *parts: Part) -> Self:
        advice = super().__new__(cls, "".join(map(str, parts)))
        advice.parts = tuple(each for part in parts for each in getattr(part, "parts", (part,)))
        return advice

    def __add__(self, other: str) -> "Advice":
        return Advice(self, other)

    def __radd__(self, other: str) -> "Advice":
        return Advice(other, self)


def edited(text: str, edit: Callable[[str], str]) -> str:
    """Apply `edit` to the words of a text, keeping any verbs and options in it."""
    if not isinstance(text, Advice):
        return edit(text)
    return Advice(*(edit(part) if isinstance(part, str) else part for part in text.parts))


def _literal(value: Any) -> str:
    if isinstance(value, tuple):
        return f"{{{', '.join(map(repr, value))}}}"
    return "..." if value is ... else repr(value)
