"""The writes to a group. A request can give only its name, so each reads the group once more."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import partial

from nodepools import AccessDeniedError
from nodepools.provider import Change, Json, Mismatch, RetryableError
from nodepools_eks.asg.note import TAG, Note
from nodepools_eks.asg.states import scaling_of
from nodepools_eks.group_api import GroupApi
from nodepools_eks.groups import machines_in, suspended_in
from nodepools_eks.sizing import Scaling


@dataclass(frozen=True)
class Writes:
    api: GroupApi
    group: Json
    """As it was read when the write was decided on."""

    def set_bounds(self, least: int, most: int) -> Change | None:
        now = scaling_of(self.group)
        if (least, most) == (now.min, now.max):
            return None
        send = partial(self._update, MinSize=least, MaxSize=most)
        return Change(f"set its bounds to {least}-{most}", send)

    def resize(self, to: Scaling) -> Change:
        send = partial(self._update, MinSize=to.min, DesiredCapacity=to.desired, MaxSize=to.max)
        return Change(f"resize to {to.desired}", send)

    def suspend(self, processes: Collection[str], note: Note) -> Change:
        """The note comes first, so that nothing of ours is ever suspended without one."""

        def send() -> None:
            self._replace_note(self._note, note)
            try:
                self.api.suspend(processes)
            except AccessDeniedError:
                self._replace_note(note, self._note)
                raise

        words = f"suspend {', '.join(sorted(processes))}" if processes else "record its pause"
        return self.api.change(words, send)

    def resume(self, left: Note) -> Change | None:
        """Resume those of our processes that `left` does not name."""
        was = self._note
        processes = sorted((was.ours - left.ours).intersection(suspended_in(self.group)))

        def send() -> None:
            if processes:
                self._confirm_note(was)
                self.api.resume(processes)
            self._replace_note(was, left)

        words = f"resume {', '.join(processes)}" if processes else "record what is paused"
        return None if was == left else self.api.change(words, send)

    def terminate(self, instance: str, *, decrement: bool) -> Change:
        send = partial(self.api.terminate, instance, decrement=decrement)
        return Change(f"remove {instance}", send)

    def delete(self) -> Change:
        def send() -> None:
            # A warm pool goes only by force, which would end any machine as well.
            if machines_in(group := self._confirm()):
                raise Mismatch(f"{self.api.pool} has machines again")
            self.api.call("delete_auto_scaling_group", ForceDelete="WarmPoolConfiguration" in group)

        return Change("delete the group", send)

    def tag(self, tags: Mapping[str, str]) -> None:
        self._confirm()
        self.api.tag(tags)

    def untag(self, keys: Collection[str]) -> None:
        self._confirm()
        self.api.untag(keys)

    @property
    def _note(self) -> Note:
        return Note.on(self.api.pool, self.group)

    def _replace_note(self, old: Note, new: Note) -> None:
        self._confirm_note(old)
        if new == old:
            return
        if text := new.encode():
            self.api.tag({TAG: text})
        else:
            self.api.untag([TAG])

    def _confirm_note(self, note: Note) -> None:
        if Note.on(self.api.pool, self._confirm()) != note:  # Those are that call's processes.
            raise RetryableError("another call has paused or resumed the pool")

    def _update(self, **sizes: int) -> None:
        if scaling_of(self._confirm()) != scaling_of(self.group):
            raise RetryableError("the pool's size or bounds have changed")
        self.api.call("update_auto_scaling_group", **sizes)

    def _confirm(self) -> Json:
        group = self.api.describe()
        if group.get("AutoScalingGroupARN") != self.group["AutoScalingGroupARN"]:
            raise Mismatch(f"{self.api.pool} is no longer the group that was read")
        return group
