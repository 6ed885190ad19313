"""When a drain gives up: once all that is left of it needs a person."""

import math

from nodepools._drain.evictor import QUEUED
from nodepools._drain.journal import Cause, Journal
from nodepools._drain.outlook import Outlook
from nodepools._drain.recovery import Recovery, not_recovered
from nodepools._model.findings import Finding
from nodepools._runtime import Context

# Two budgets overlap for a moment in many an upgrade.
_PATIENCE_WITH_BLOCKERS = 3.0
# Once a workload has failed, the others are seen through for as long as any of them moves.
_PATIENCE_AFTER_FAILURE = 300.0
# An operator gets a moment to act before its own pod, or its webhook, is moved.
_PATIENCE_WITH_TIER = 5.0
# A call that has just cordoned the room that we count on will find that out, and back out.
_PATIENCE_WITH_OTHER_CALL = 20.0


class Impasse:
    def __init__(self, ctx: Context, journal: Journal) -> None:
        self._ctx = ctx
        self._journal = journal
        self._since = math.inf

    @property
    def looms(self) -> bool:
        return self._since < math.inf

    def awaits_later_tier(self, outlook: Outlook) -> bool:
        """Whether no pod whose turn it is can go until one of a later tier has."""
        has_waited = self._ctx.clock.time() - outlook.baseline.since >= _PATIENCE_WITH_TIER
        causes = self._causes()
        return has_waited and bool(causes) and all(cause.stalls for cause in causes)

    def reasons(self, outlook: Outlook, recovery: Recovery, quiet_for: float) -> list[Finding]:
        """Return why the drain must give up now, if it must."""
        ctx, causes = self._ctx, self._causes()
        blockers = dict.fromkeys(cause.blocker for cause in causes if cause.blocker)
        failures = recovery.failures(outlook, ctx.clock.time())
        is_held = all(c.blocker or c.on_others for c in causes) and not recovery.is_under_way()
        is_reached = is_held or (failures and quiet_for >= _PATIENCE_AFTER_FAILURE)
        if not ((blockers or failures) and is_reached):
            self._since = math.inf
            return []
        self._since = min(self._since, ctx.elapsed)
        if ctx.waits and ctx.elapsed - self._since < _PATIENCE_WITH_BLOCKERS:
            return []
        if outlook.others.began_within(_PATIENCE_WITH_OTHER_CALL, ctx.clock.time()):
            return []
        failing = (recovery.shortages[owner] for owner in sorted(recovery.failing))
        return [*(not_recovered(outlook, each, blocking=True) for each in failing), *blockers]

    def _causes(self) -> list[Cause]:
        passages, turn = self._journal.passages.values(), self._journal.tier
        return [each.cause or QUEUED for each in passages if each.tier <= turn]
