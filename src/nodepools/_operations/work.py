"""What a verb is to the handle that runs it."""

from abc import ABC, abstractmethod

from nodepools._model.errors import NodePoolError, refuse_blockers
from nodepools._model.results import Plan, Result
from nodepools._operations.session import Session


class Work(ABC):
    def __init__(self, session: Session) -> None:
        self.session = session

    @abstractmethod
    async def plan(self) -> Plan:
        """Read, and say what `carry_out` would do."""

    @abstractmethod
    async def carry_out(self) -> None:
        """Act on a plan that has no blocker."""

    async def perform(self, what: str) -> None:
        """Plan, refuse every blocker at once, and only then act. `what` completes "Cannot ..."."""
        plan = await self.plan()
        refuse_blockers(what, plan.findings)
        self.session.ctx.notice(*plan.findings)
        await self.carry_out()

    def report(self, result: Result) -> Result:
        """Add to the result what the events do not tell."""
        return result

    def explain(self, error: NodePoolError) -> None:  # noqa: B027
        """Add to an error what the events do not tell."""
