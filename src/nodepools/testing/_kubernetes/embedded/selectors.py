"""Label, field and node selectors.

Their syntax and operators are the library's own, which its tests hold against a real API server.
"""

import re
from collections.abc import Callable, Mapping

from nodepools._kube.selectors import Requirement, matches, parse_selector
from nodepools._model.errors import InvalidInputError
from nodepools.testing._kubernetes.embedded.refusals import refusal
from nodepools.testing._kubernetes.objects import Json, Object, dig


def selects(selector: Json | None, labels: Mapping[str, str]) -> bool:
    """An empty selector matches everything, and an absent one nothing."""
    return (
        selector is not None
        and (selector.get("matchLabels") or {}).items() <= labels.items()
        and all(_meets(each, labels) for each in selector.get("matchExpressions") or ())
    )


def selects_node(selector: Json | None, node: Object) -> bool:
    """Apply a required node affinity, of which one term must hold."""
    fields = {"metadata.name": node.name}
    return selector is None or any(
        all(_meets(each, node.labels) for each in term.get("matchExpressions", ()))
        and all(_meets(each, fields) for each in term.get("matchFields", ()))
        for term in selector["nodeSelectorTerms"]
        if term
    )


def _meets(raw: Json, labels: Mapping[str, str]) -> bool:
    requirement = Requirement(raw["key"], raw["operator"], frozenset(raw.get("values") or ()))
    return requirement.accepts(labels.get(raw["key"]))


def query_filter(label_selector: str, field_selector: str) -> Callable[[Object], bool]:
    """Read the two selectors of a list or a watch."""
    try:
        labels = parse_selector(label_selector) if label_selector.strip() else ()
    except InvalidInputError as error:
        raise refusal(400, f"unable to parse requirement: {error}") from None
    fields = [re.split("(!=|==?)", term, maxsplit=1) for term in field_selector.split(",") if term]
    if any(len(term) != 3 for term in fields):
        raise refusal(400, f"invalid selector: {field_selector!r}")
    return lambda obj: (
        matches(labels, obj.labels)
        and all((_field(obj, path) == value) != (sign == "!=") for path, sign, value in fields)
    )


def _field(obj: Object, path: str) -> str:
    value = dig(obj, path, "")
    return str(value).lower() if isinstance(value, bool) else str(value)
