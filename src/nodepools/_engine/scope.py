"""What an operation works within."""

from nodepools._model.errors import NodePoolError
from nodepools._model.results import Result
from nodepools._runtime import Context
from nodepools.events import Event


class Reporter:
    """Knows what a call's events do not tell.

    A timeout or `wait=False` drops a verb where it stands, so it cannot return this itself.
    """

    def amend_result(self, result: Result) -> Result:
        return result

    def amend_error(self, error: NodePoolError) -> None:
        pass

    def source_of(self, event: Event) -> str | None:
        """Return the id of the pool that an event concerns, if it knows."""
        return None


class Scope:
    def __init__(self, ctx: Context) -> None:
        self.ctx = ctx
        self.reporters: list[Reporter] = []
        self.stepping = not ctx.waits
        """Whether the call, or the one that is being planned, has `wait=False`."""
        self.can_skip_kubernetes = False
        """Whether the verb that was called takes `drain=False`."""
        self.resends_failed = False
        """Whether a call that does not wait may repeat an operation that has failed."""
