"""Label selectors, as objects hold them and as people type them."""

import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, TypeAlias

from nodepools._model.errors import InvalidInputError

NODE_NAME = "metadata.name "
"""Stands for a node's name among its labels. The space keeps it apart from any real key."""

_NAME = r"[A-Za-z0-9](?:[-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
LABEL_KEY = rf"(?:[a-z0-9](?:[-a-z0-9.]{{0,251}}[a-z0-9])?/)?{_NAME}"
LABEL_VALUE = rf"(?:{_NAME})?"

_VALUE = rf"\s*(?:{_NAME}\s*)?"
_CLAUSE = (
    rf"!\s*(?P<absent>{LABEL_KEY})|(?P<key>{LABEL_KEY})(?:"
    rf"\s*(?P<equality>==?|!=)(?P<value>{_VALUE})"
    rf"|\s*(?P<order>[<>])\s*(?P<bound>[0-9]+)"
    rf"|\s+(?P<membership>in|notin)\s*\((?P<values>{_VALUE}(?:,{_VALUE})*)\))?"
)
_OPERATORS = {
    "=": "In",
    "==": "In",
    "in": "In",
    "!=": "NotIn",
    "notin": "NotIn",
    ">": "Gt",
    "<": "Lt",
}


class Requirement(NamedTuple):
    key: str
    operator: str
    values: frozenset[str] = frozenset()

    def accepts(self, value: str | None) -> bool:
        """Whether a label with this value, or None for no such label, will do."""
        match self.operator:
            case "In":
                return value in self.values
            case "NotIn":
                return value not in self.values
            case "Exists":
                return value is not None
            case "DoesNotExist":
                return value is None
        try:
            difference = int(value or "") - int(min(self.values))
        except ValueError:
            return False
        return difference > 0 if self.operator == "Gt" else difference < 0


Selector: TypeAlias = tuple[Requirement, ...]
"""Requirements that must all hold. An empty selector matches everything."""

Terms: TypeAlias = tuple[Selector, ...]
"""Selectors of nodes, of which one must match."""

NOTHING: Selector = (Requirement("", "In"),)


def matches(selector: Selector, labels: Mapping[str, str]) -> bool:
    return all(each.accepts(labels.get(each.key)) for each in selector)


def matches_any(terms: Terms, labels: Mapping[str, str]) -> bool:
    return any(matches(term, labels) for term in terms)


def equal_to(labels: Mapping[str, str] | None) -> Selector:
    pairs = sorted((labels or {}).items())
    return tuple(Requirement(key, "In", frozenset([value])) for key, value in pairs)


def label_selector(raw: Mapping[str, Any] | None) -> Selector:
    """Read a LabelSelector. An absent one matches nothing, and an empty one everything."""
    if raw is None:
        return NOTHING
    return equal_to(raw.get("matchLabels")) + _expressions(raw.get("matchExpressions"))


def node_terms(raw: Mapping[str, Any]) -> Terms:
    """Read a NodeSelector. Here an empty term matches nothing."""
    return tuple(
        _expressions(term.get("matchExpressions"))
        + tuple(each._replace(key=NODE_NAME) for each in _expressions(term.get("matchFields")))
        or NOTHING
        for term in raw.get("nodeSelectorTerms") or ()
    )


def parse_selector(text: object) -> Selector:
    """Read what `kubectl -l` takes."""
    if not isinstance(text, str):
        raise InvalidInputError(f"A selector is a string such as 'pool=blue', not {text!r}.")
    if not text.strip():
        raise InvalidInputError("An empty selector would match every node. Name a label.")
    return tuple(_clause(clause.strip()) for clause in re.split(r",(?![^(]*\))", text))


def _clause(text: str) -> Requirement:
    if not (parts := re.fullmatch(_CLAUSE, text)):
        raise InvalidInputError(
            f"{text!r} is not part of a label selector. "
            "Write key=value, key!=value, key in (a,b), key notin (a,b), key or !key."
        )
    if parts["absent"]:
        return Requirement(parts["absent"], "DoesNotExist")
    if not (operator := parts["equality"] or parts["order"] or parts["membership"]):
        return Requirement(parts["key"], "Exists")
    values = (parts["value"] or parts["bound"] or parts["values"] or "").split(",")
    return Requirement(parts["key"], _OPERATORS[operator], frozenset(map(str.strip, values)))


def _expressions(raw: Iterable[Mapping[str, Any]] | None) -> Selector:
    return tuple(
        Requirement(each["key"], each["operator"], frozenset(each.get("values") or ()))
        for each in raw or ()
    )
