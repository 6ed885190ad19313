"""Keeping a group from launching machines while its size or its bounds are being set.

No request is conditional, and an update takes seconds to land. If an autoscaler added machines
meanwhile, our size or maximum would have the group remove some of its own choice, undrained.
A tag on the group tells our suspension from anyone else's, so that any later call can lift it.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial

from nodepools import AccessDeniedError, Finding, FindingCode, NodePoolError
from nodepools.provider import MARK_PREFIX, Advice, Change, Json, Mismatch, RetryableError, Verb
from nodepools_eks.client import EksClient
from nodepools_eks.errors import is_denial, unknown_tag
from nodepools_eks.groups import groups_named, suspended_in

_TAG, _VERSION = MARK_PREFIX + "hold", "v1"
_ACTIONS = "autoscaling:SuspendProcesses, ResumeProcesses, CreateOrUpdateTags and DeleteTags"
_SET_SIZE = "autoscaling:SetDesiredCapacity"
_HELD = Advice(
    "nodepools has suspended its launches. Repeat the unfinished call, or ", Verb("restore"), "."
)


def tag_on(group: Json) -> str | None:
    return next((t.get("Value", "") for t in group.get("Tags", ()) if t["Key"] == _TAG), None)


def problems(group: Json) -> list[str]:
    if tag_on(group) is not None:
        return [_HELD]
    suspended = "Launch" in suspended_in(group)
    return ["Its Auto Scaling group has Launch suspended, so it cannot grow."] if suspended else []


@dataclass(frozen=True)
class LaunchHold:
    client: EksClient
    pool: str
    group: Json

    def take(self) -> Change | None:
        """Offer nothing once a read shows launches suspended: that read's size is safe to cap."""
        if not self.group or "Launch" in suspended_in(self.group) or self._is_denied:
            return None
        return Change("suspend its launches", self._suspend)

    def grow(self, size: int) -> Change | None:
        """The group takes a size at once, so this hold is over within one write of ours."""
        is_refused = self._is_denied or _SET_SIZE in self.client.refused
        if is_refused or not (self.take() or self.is_ours()):
            return None
        return Change(f"resize to {size}", partial(self._grow, size))

    def release(self) -> Change | None:
        return Change("resume its launches", self._resume) if self.is_ours() else None

    def abandon(self) -> None:
        """Release it if that can be done at once, when the update that it was for has failed."""
        if self.is_ours():
            self._try_resuming()

    def findings(self) -> tuple[Finding, ...]:
        message = (
            f"The launches of {self.pool} cannot be suspended during an update. If an autoscaler "
            "adds a machine in those seconds, the group may remove one of its own choice."
        )
        fix = f"Grant {_ACTIONS if self._is_denied else _SET_SIZE}."
        if self._is_denied or (_SET_SIZE in self.client.refused and self.take()):
            return (Finding(FindingCode.MISSING_RIGHT, message, (self.pool,), fix),)
        return ()

    @property
    def _name(self) -> str:
        return str(self.group["AutoScalingGroupName"])

    @property
    def _is_denied(self) -> bool:
        return f"{_TAG} {self.pool}" in self.client.refused

    def is_ours(self) -> bool:
        if (mark := tag_on(self.group)) not in (None, _VERSION):
            raise unknown_tag(self.pool, _TAG, mark)
        return mark is not None

    def _grow(self, size: int) -> None:
        self._suspend()
        try:
            (group,) = groups_named(self.client, [self._name])
            if group.get("DesiredCapacity") != self.group["DesiredCapacity"]:
                raise RetryableError("the pool's size has changed")
            with self._doing_without(_SET_SIZE):
                self._call("set_desired_capacity", DesiredCapacity=size)
        finally:
            self._try_resuming()

    def _suspend(self) -> None:
        with self._doing_without(f"{_TAG} {self.pool}"):
            if not self.is_ours():
                self._resume()  # That changes nothing, and proves that the hold can be lifted.
                self._tag("create_or_update_tags", Value=_VERSION, PropagateAtLaunch=False)
            self._call("suspend_processes", ScalingProcesses=["Launch"])

    @contextmanager
    def _doing_without(self, action: str) -> Iterator[None]:
        try:
            yield
        except AccessDeniedError as error:
            if not is_denial(error):
                raise
            self.client.refused.add(action)
            raise Mismatch(error.message) from error.__cause__  # The next offer does without.

    def _try_resuming(self) -> None:
        with suppress(NodePoolError, RetryableError):  # The next read shows the tag.
            self._resume()

    def _resume(self) -> None:
        self._call("resume_processes", ScalingProcesses=["Launch"])
        self._tag("delete_tags")

    def _call(self, method: str, **body: object) -> None:
        self.client.call("autoscaling", method, self.pool, AutoScalingGroupName=self._name, **body)

    def _tag(self, method: str, **fields: object) -> None:
        tag = {"ResourceId": self._name, "ResourceType": "auto-scaling-group", "Key": _TAG}
        self.client.call("autoscaling", method, self.pool, Tags=[tag | fields])
