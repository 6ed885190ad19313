"""The bridge to asyncio."""

import contextvars
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import ParamSpec, TypeVar

from nodepools._engine.call import cancel_of_task
from nodepools._model.errors import NodePoolError

P = ParamSpec("P")
T = TypeVar("T")

_TIME_TO_STOP = 0.5


async def run_async(verb: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
    """Call a method such as `pool.delete`, or a function of yours, without blocking the loop.

    Cancelling the task cancels the call. `on_event` runs on the call's own thread.
    """
    import asyncio  # It takes as long to import as all the rest.

    cancel, context = threading.Event(), contextvars.copy_context()
    outcome: Future[T] = Future()
    is_over: Future[None] = Future()  # asyncio's futures cannot carry every exception.

    def work() -> None:
        cancel_of_task.set(cancel)
        try:
            outcome.set_result(verb(*args, **kwargs))
        except BaseException as error:
            outcome.set_exception(error)
        is_over.set_result(None)

    # Not the loop's executor: its few threads may all be taken, and a busy one holds up exit.
    threading.Thread(target=context.run, args=(work,), name="nodepools", daemon=True).start()
    ended = asyncio.wrap_future(is_over)
    try:
        await asyncio.wait([ended])
    except asyncio.CancelledError as cancelled:
        cancel.set()
        await asyncio.wait([ended], timeout=_TIME_TO_STOP)
        if outcome.done() and isinstance(error := outcome.exception(), NodePoolError):
            cancelled.add_note(str(error))
        raise
    return outcome.result()
