"""Keeping a group from evening out its zones after we have removed particular machines.

Once its zones differ by more than one, it would replace a machine that nobody has drained.
"""

from collections import Counter
from collections.abc import Sequence

from nodepools import Finding, FindingCode
from nodepools.provider import MARK_PREFIX, Change, Machine
from nodepools_eks.groups import are_even, count_by_zone, serving_in
from nodepools_eks.suspension import ACTIONS, Suspension


class RebalancingHold(Suspension):
    process, tag = "AZRebalance", MARK_PREFIX + "zones"

    def take(self, going: Sequence[Machine]) -> Change | None:
        if self._is_denied or not self._would_rebalance(going):
            return None
        words = "suspend its zone rebalancing, until its zones are even"
        return self._api.change(words, self._suspend)

    def release(self) -> Change | None:
        if self._is_denied or not (self.is_ours() and self._is_even(without=())):
            return None
        return self._api.change("resume its zone rebalancing", self._resume_if_allowed)

    def next_to_go(self, going: Sequence[Machine]) -> Machine:
        """They go one by one. Fullest zone first, the zones are even all the way to an even end."""
        counts = self._count_by_zone(without=())
        return max(going, key=lambda machine: counts[machine.zone])

    def findings(self, going: Sequence[Machine]) -> tuple[Finding, ...]:
        if not self._would_rebalance(going):
            return ()
        message = (
            f"The zone rebalancing of {self.pool} cannot be suspended. Its zones will be uneven, "
            "so the group may replace a machine of its own choice."
        )
        return (Finding(FindingCode.MISSING_RIGHT, message, (self.pool,), f"Grant {ACTIONS}."),)

    def _would_rebalance(self, going: Sequence[Machine]) -> bool:
        return not (self._is_suspended or self._is_even(without=going))

    def _is_even(self, without: Sequence[Machine]) -> bool:
        return are_even(self._count_by_zone(without))

    def _count_by_zone(self, without: Sequence[Machine]) -> Counter[str]:
        ids = {machine.id for machine in without}
        staying = (machine for machine in serving_in(self.group) if machine.id not in ids)
        return count_by_zone(self.group, staying)

    def _resume_if_allowed(self) -> None:
        with self._doing_without(self._right):
            self._resume()
