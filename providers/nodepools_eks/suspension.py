"""Suspending one process of an Auto Scaling group.

A tag on the group tells our suspension from anyone else's, so that any later call can lift it.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

from nodepools import AccessDeniedError
from nodepools.provider import Json, Mismatch
from nodepools_eks.client import EksClient
from nodepools_eks.errors import is_denial, unknown_tag
from nodepools_eks.group_api import GroupApi
from nodepools_eks.groups import suspended_in, tag_on

ACTIONS = "autoscaling:SuspendProcesses, ResumeProcesses, CreateOrUpdateTags and DeleteTags"
_VERSION = "v1"
_NEVER_OURS = ("AddToLoadBalancer", "HealthCheck")


@dataclass(frozen=True)
class Suspension:
    client: EksClient
    pool: str
    group: Json

    process: ClassVar[str]
    tag: ClassVar[str]

    def is_ours(self) -> bool:
        if (mark := tag_on(self.group, self.tag)) not in (None, _VERSION):
            raise unknown_tag(self.pool, self.tag, mark)
        return mark is not None

    @cached_property
    def _api(self) -> GroupApi:
        return GroupApi(self.client, self.pool, self.group["AutoScalingGroupName"])

    @property
    def _is_suspended(self) -> bool:
        return self.process in suspended_in(self.group)

    @property
    def _right(self) -> str:
        return f"suspend {self.pool}"

    @property
    def _is_denied(self) -> bool:
        return self._right in self.client.refused

    def _suspend(self) -> None:
        with self._doing_without(self._right):
            if not self.is_ours():
                self._prove_it_can_be_lifted()
                self._api.tag({self.tag: _VERSION})
            self._api.suspend([self.process])

    def _prove_it_can_be_lifted(self) -> None:
        """Try the rights on another process and another tag: a twin may just have set ours."""
        running = (each for each in _NEVER_OURS if each not in suspended_in(self.group))
        self._api.resume([next(running, self.process)])
        self._api.untag([f"{self.tag}-check"])

    def _resume(self) -> None:
        self._api.resume([self.process])
        self._api.untag([self.tag])

    @contextmanager
    def _doing_without(self, action: str) -> Iterator[None]:
        try:
            yield
        except AccessDeniedError as error:
            if not is_denial(error):
                raise
            self.client.refused.add(action)
            raise Mismatch(error.message) from error.__cause__  # The next offer does without.
