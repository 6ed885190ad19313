"""Suspending one process of an Auto Scaling group.

A tag on the group tells our suspension from anyone else's, so that any later call can lift it.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import ClassVar

from nodepools import AccessDeniedError
from nodepools.provider import Json, Mismatch
from nodepools_eks.client import EksClient
from nodepools_eks.errors import is_denial, unknown_tag
from nodepools_eks.groups import suspended_in, tags_of

ACTIONS = "autoscaling:SuspendProcesses, ResumeProcesses, CreateOrUpdateTags and DeleteTags"
_VERSION = "v1"


def tag_on(group: Json, key: str) -> str | None:
    return tags_of(group).get(key)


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

    @property
    def _name(self) -> str:
        return str(self.group["AutoScalingGroupName"])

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
                self._resume()  # That changes nothing, and proves that it can be lifted.
                self._tag("create_or_update_tags", Value=_VERSION, PropagateAtLaunch=False)
            self._call("suspend_processes", ScalingProcesses=[self.process])

    def _resume(self) -> None:
        self._call("resume_processes", ScalingProcesses=[self.process])
        self._tag("delete_tags")

    @contextmanager
    def _doing_without(self, action: str) -> Iterator[None]:
        try:
            yield
        except AccessDeniedError as error:
            if not is_denial(error):
                raise
            self.client.refused.add(action)
            raise Mismatch(error.message) from error.__cause__  # The next offer does without.

    def _call(self, method: str, **body: object) -> None:
        self.client.call("autoscaling", method, self.pool, AutoScalingGroupName=self._name, **body)

    def _tag(self, method: str, **fields: object) -> None:
        tag = {"ResourceId": self._name, "ResourceType": "auto-scaling-group", "Key": self.tag}
        self.client.call("autoscaling", method, self.pool, Tags=[tag | fields])
