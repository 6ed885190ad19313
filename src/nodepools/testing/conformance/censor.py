"""Free text for a report, in which only what is known to be harmless stays.

A cloud's message may quote anything. So nothing is searched for in it: each word goes unless it
has a shape that no id, address, path or key has. A name can have such a shape, so the names that
the run knows go too, and so does whatever stands in quotes.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby

from nodepools import FindingCode

HIDDEN = "***"

_LONGEST_TEXT = 2000
_CAMEL = r"(?:[A-Z]{1,4}[a-z]{1,15}){1,8}[A-Z]{0,4}"
_HARMLESS = re.compile(
    "|".join(
        (
            r"[a-z]{1,15}(?:_[a-z]{1,15}){0,4}|[A-Z]{1,15}(?:_[A-Z]{1,15}){0,5}",
            rf"[a-z]{{0,15}}{_CAMEL}",
            r"[0-9]{1,4}",
            rf"{_CAMEL}(?:\.{_CAMEL}){{1,2}}",  # An error's code, such as InvalidStatus.Forbidden.
            # Permissions, as AWS and Alibaba, Google, and Azure spell them.
            rf"(?:autoscaling|cs|ec2|eks|iam|sts):{_CAMEL}",
            r"(?:compute|container|iam)\.[a-zA-Z]+\.(?:actAs|create|delete|get|list|update)",
            r"Microsoft\.[A-Za-z]+(?:/[a-z][A-Za-z]+){1,3}/(?:action|delete|read|write)",
        )
    )
)
_OURS = re.compile("|".join((r"np[0-9a-f]{10}", "If-Match", *FindingCode)))
_QUOTED = re.compile(r"""(?<!\w)(?:'([^']*)'|"([^"]*)"|`([^`]*)`)""")
_WORD = re.compile(r"""([(\[{]*)(.*?)((?:'s)?[)\]}.,:;!?]*)""")
_NAMING_KEY = re.compile(r"name$|group$|fqdn|network$|role$|owner|^id$", re.IGNORECASE)
# Parts of names, such as an ARN's, that tell nothing of whose they are.
_EVERYONES = {
    *("ack", "aks", "aws", "azure", "eks", "gke", "google", "iam", "kubernetes", "microsoft"),
    *("agentpool", "cloud", "cluster", "default", "node", "nodegroup", "nodepool", "nodes", "pool"),
}
# So long a name is unlikely to be part of another word by chance.
_DISTINCTIVE = 6


class Censor:
    def __init__(self) -> None:
        self._names: set[str] = set()

    def learn(self, *values: object) -> None:
        """Hide each word of these values' strings from now on. A mapping's keys are no values."""
        for _, text in _strings(values):
            self._names.update({*_parts(text)} - _EVERYONES)

    def learn_from(self, description: object) -> None:
        """Hide the names in a cloud's description of something, but not its states and settings."""
        for key, text in _strings(description):
            if "/" in text:  # Kinds and names alternate, and a name comes last.
                self.learn(text.split("/")[::-2])
            elif _NAMING_KEY.search(key):
                self.learn(text)

    def __call__(self, text: str) -> str:
        words = map(self._word, _QUOTED.sub(_unless_ours, text).split())
        runs = ([HIDDEN] if hidden else run for hidden, run in groupby(words, HIDDEN.__eq__))
        return " ".join(word for run in runs for word in run)[:_LONGEST_TEXT]

    def _word(self, word: str) -> str:
        match = _WORD.fullmatch(word)
        assert match  # Each of its parts may be empty.
        before, core, after = match.groups()
        kept = not core or _OURS.fullmatch(core) or self._is_harmless(core)
        return word if kept else before + HIDDEN + after

    def _is_harmless(self, word: str) -> bool:
        distinctive = (name for name in self._names if len(name) >= _DISTINCTIVE)
        return bool(
            _HARMLESS.fullmatch(word)
            and self._names.isdisjoint(_parts(word))
            and not any(name in word.casefold() for name in distinctive)
        )


def _unless_ours(quoted: re.Match[str]) -> str:
    inner = quoted[quoted.lastindex or 0]
    return inner if _OURS.fullmatch(inner) else HIDDEN


def _parts(text: str) -> Iterable[str]:
    """A letter or a digit alone, as in us-east-1a, names nothing."""
    return re.findall(r"[^\W_]{2,}", text.casefold())


def _strings(value: object, key: str = "") -> Iterator[tuple[str, str]]:
    if isinstance(value, str):
        yield key, value
    elif isinstance(value, Mapping):
        for inner, item in value.items():
            yield from _strings(item, str(inner))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _strings(item, key)
