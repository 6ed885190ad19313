"""Keeping the fields that a cloud calls secret out of all that a call shows."""

import json
from collections.abc import Iterator, Mapping, Set
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from nodepools._model.errors import NodePoolError
from nodepools._model.spec import PoolSpec
from nodepools._runtime import RetryableError
from nodepools.provider import PoolState

HIDDEN = "(hidden)"

_SHORTEST = 6
"""Masking a shorter value, such as "true", would only garble a message."""


def masked(value: Any, secrets: Set[str], path: str = "") -> Any:
    """Return what lies at a dotted path of a description, with its secret fields hidden."""
    if isinstance(value, Mapping):
        return {key: masked(each, secrets, _below(path, key)) for key, each in value.items()}
    if value and _is_secret(path, secrets):
        return HIDDEN
    return [masked(each, secrets, path) for each in value] if isinstance(value, list) else value


class Secrets:
    """The secret values that one call has met. A cloud may quote them in a refusal."""

    def __init__(self, paths: Set[str]) -> None:
        self._paths = paths
        self._values: frozenset[str] = frozenset()

    def learn(self, *things: object) -> None:
        for thing in things if self._paths else ():
            if isinstance(thing, PoolState):
                self._values |= {each for each in thing.secrets if len(each) >= _SHORTEST}
                self.learn(thing.spec)
            elif isinstance(thing, PoolSpec):
                self._values = self._values.union(self._spellings(thing.native, ""))

    def mask(self, text: str) -> str:
        for value in sorted(self._values, key=len, reverse=True):
            text = text.replace(value, HIDDEN)
        return text

    def hidden_in(self, description: Any) -> Any:
        """Return a description without its secret fields, or a message that quotes one."""

        def unquoted(value: Any) -> Any:
            if isinstance(value, Mapping):
                return {key: unquoted(each) for key, each in value.items()}
            if isinstance(value, list):
                return list(map(unquoted, value))
            return self.mask(value) if isinstance(value, str) else value

        return unquoted(masked(description, self._paths))

    @contextmanager
    def masking(self) -> Iterator[None]:
        """Mask whatever a driver raises."""
        try:
            yield
        except (NodePoolError, RetryableError) as error:
            error.args = (self.mask(str(error.args[0])),)
            if isinstance(error, NodePoolError):
                error.message = error.args[0]
                error.findings = tuple(
                    replace(each, message=self.mask(each.message)) for each in error.findings
                )
            if self._is_quoted_in(error.__cause__ or error.__context__):
                error.__cause__ = error.__context__ = None  # A traceback would print it.
            raise

    def _is_quoted_in(self, error: BaseException | None) -> bool:
        if error is None or not self._values:
            return False
        text = str(error)
        return self.mask(text) != text or self._is_quoted_in(error.__cause__ or error.__context__)

    def _spellings(self, value: object, path: str) -> Iterator[str]:
        if isinstance(value, Mapping):
            for key, each in value.items():
                yield from self._spellings(each, _below(path, key))
        elif isinstance(value, list | tuple):
            for each in value:
                yield from self._spellings(each, path)
        elif isinstance(value, str) and len(value) >= _SHORTEST and _is_secret(path, self._paths):
            yield from (value, repr(value)[1:-1], json.dumps(value)[1:-1])


def _below(path: str, key: object) -> str:
    return f"{path}.{key}" if path else str(key)


def _is_secret(path: str, secrets: Set[str]) -> bool:
    return any(f"{path}.".startswith(f"{secret}.") for secret in secrets)
