"""Keeping a group from launching machines while its size or its bounds are being set.

No request is conditional, and an update takes seconds to land. If an autoscaler added machines
meanwhile, our size or maximum would have the group remove some of its own choice, undrained.
"""

from contextlib import suppress
from functools import partial

from nodepools import Finding, FindingCode, NodePoolError
from nodepools.provider import MARK_PREFIX, Advice, Change, Json, RetryableError, Verb
from nodepools_eks.groups import suspended_in, tag_on
from nodepools_eks.suspension import ACTIONS, Suspension

_SET_SIZE = "autoscaling:SetDesiredCapacity"
_HELD = Advice(
    "nodepools has suspended its launches. Repeat the unfinished call, or ", Verb("restore"), "."
)


def is_held(group: Json) -> bool:
    return tag_on(group, LaunchHold.tag) is not None


def problems(group: Json) -> list[str]:
    if is_held(group):
        return [_HELD]
    suspended = "Launch" in suspended_in(group)
    return ["Its Auto Scaling group has Launch suspended, so it cannot grow."] if suspended else []


class LaunchHold(Suspension):
    process, tag = "Launch", MARK_PREFIX + "hold"

    def take(self) -> Change | None:
        """Offer nothing once a read shows launches suspended: that read's size is safe to cap."""
        if not self.group or self._is_suspended or self._is_denied:
            return None
        return self._api.change("suspend its launches", self._suspend)

    def grow(self, size: int) -> Change | None:
        """The group takes a size at once, so this hold is over within one write of ours."""
        is_refused = self._is_denied or _SET_SIZE in self.client.refused
        if is_refused or not (self.take() or self.is_ours()):
            return None
        return self._api.change(f"resize to {size}", partial(self._grow, size))

    def release(self) -> Change | None:
        return self._api.change("resume its launches", self._resume) if self.is_ours() else None

    def abandon(self) -> None:
        """Release it if that can be done at once, when the update that it was for has failed."""
        if self.is_ours():
            self._try_resuming()

    def findings(self) -> tuple[Finding, ...]:
        message = (
            f"The launches of {self.pool} cannot be suspended during an update. If an autoscaler "
            "adds a machine in those seconds, the group may remove one of its own choice."
        )
        fix = f"Grant {ACTIONS if self._is_denied else _SET_SIZE}."
        if self._is_denied or (_SET_SIZE in self.client.refused and self.take()):
            return (Finding(FindingCode.MISSING_RIGHT, message, (self.pool,), fix),)
        return ()

    def _grow(self, size: int) -> None:
        self._suspend()
        try:
            if self._api.describe().get("DesiredCapacity") != self.group["DesiredCapacity"]:
                raise RetryableError("the pool's size has changed")
            with self._doing_without(_SET_SIZE):
                self._api.call("set_desired_capacity", DesiredCapacity=size)
        finally:
            self._try_resuming()

    def _try_resuming(self) -> None:
        with suppress(NodePoolError, RetryableError):  # The next read shows the tag.
            self._resume()
