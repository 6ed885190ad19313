"""What people have in place of an id: a page of a console, or a kubectl context."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Self
from urllib.parse import parse_qsl, unquote, urlsplit


@dataclass(frozen=True)
class Page:
    """A URL. Consoles keep their place in its fragment, so that counts as path and query too."""

    host: str
    path: str
    """Without percent-encoding."""
    query: Mapping[str, str]
    """By names in lower case. One that is given two values has none."""

    @classmethod
    def parse(cls, text: str) -> Self | None:
        # Chat puts brackets around a URL, HTML escapes its ampersands, and zsh its punctuation.
        text = text.strip().strip("<>").replace("&amp;", "&").replace("\\", "")
        try:
            url = urlsplit(text if re.match(r"(?i)https?://", text) else f"https://{text}")
        except ValueError:
            return None
        route, _, more = url.fragment.partition("?")
        query: dict[str, str] = {}
        for name, value in parse_qsl(f"{url.query}&{more}"):
            query[name.lower()] = value if query.get(name.lower(), value) == value else ""
        path = "/".join(filter(None, unquote(f"{url.path}/{route}").split("/")))
        return cls(url.hostname or "", f"/{path}", query)


@dataclass(frozen=True, kw_only=True)
class Clues:
    """What a kubectl context says of its cluster. Anyone may have edited it."""

    names: Sequence[str] = ()
    """Those of its cluster entry, itself and its user."""
    host: str = ""
    command: Sequence[str] = field(default=(), repr=False)
    """Its exec plugin, with the arguments."""
    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    """The plugin's variables."""
    provider_id: str = ""
    """That of a Node, once the rest has not been enough."""
    labels: Mapping[str, str] = field(default_factory=dict)
    """The same Node's."""

    def argument(self, *flags: str) -> str:
        """Return the plugin's last value for any of these flags."""
        words = [part for word in self.command for part in word.split("=", 1)]
        values = [value for flag, value in pairwise(words) if flag in flags]
        return values[-1] if values else ""
