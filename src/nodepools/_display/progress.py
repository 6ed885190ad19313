"""What a long call shows while it runs: pods left, and what it is waiting for."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, TypeAlias

from nodepools._display.text import duration, short_name
from nodepools._model.values import printable
from nodepools.events import DrainProgress, Event, Noticed, Waiting

Listener: TypeAlias = Callable[[Event], None]

_NOTEBOOK_REFRESH = 0.5


def live_progress(
    verb: str, subject: str, wanted: bool | None
) -> AbstractContextManager[Listener | None]:
    """Give a listener that shows a call's progress, or None when nobody is looking."""
    progress = _Progress(f"{verb} {short_name(subject)}")
    # Calls on several threads would draw over one another.
    if wanted is not False and threading.current_thread() is threading.main_thread():
        if _in_notebook():
            return _in_cell(progress)
        if sys.stderr and sys.stderr.isatty():
            return _on_terminal(progress)
    return nullcontext(progress.log if wanted else None)


def _in_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")


class _Progress:
    def __init__(self, title: str) -> None:
        self.title = title
        self.pods: DrainProgress | None = None
        self.waiting = ""
        self._started = time.monotonic()

    @property
    def elapsed(self) -> str:
        return duration(time.monotonic() - self._started)

    def hear(self, event: Event) -> None:
        if isinstance(event, DrainProgress):
            self.pods = event if event.total else None
        elif isinstance(event, Waiting):
            self.waiting = _line(event)

    def log(self, event: Event) -> None:
        sys.stderr.write(printable(f"{self.title} [{self.elapsed}] {_line(event)}") + "\n")


def _line(event: Event) -> str:
    """The title has said where the pool is, so its name will do. A fix may need its id."""
    if isinstance(event, Noticed):
        return str(event)
    return str(event).replace(event.source, short_name(event.source))


@contextmanager
def _on_terminal(progress: _Progress) -> Iterator[Listener]:
    from rich.console import Console, Group, RenderableType
    from rich.live import Live
    from rich.progress_bar import ProgressBar
    from rich.spinner import Spinner

    from nodepools._display.terminal import indented, side_by_side, text

    spinner = Spinner("dots", style="blue")

    def frame() -> RenderableType:
        spinner.update(text=text(progress.title, "bold") + text(f"  {progress.elapsed}", "dim"))
        lines: list[RenderableType] = [spinner]
        if pods := progress.pods:
            bar = ProgressBar(pods.total, pods.total - pods.left, 28, complete_style="blue")
            lines.append(indented(side_by_side([bar, text(str(pods))])))
        if progress.waiting:
            lines.append(indented(text(progress.waiting, "dim")))
        return Group(*lines)

    with Live(
        console=Console(stderr=True),
        get_renderable=frame,
        refresh_per_second=8,
        transient=True,
        redirect_stdout=sys.stdout.isatty(),  # What is printed into a pipe must stay in it.
    ):
        yield progress.hear


@contextmanager
def _in_cell(progress: _Progress) -> Iterator[Listener]:
    from nodepools._display.html import draw_progress

    def frame() -> dict[str, str]:
        pods = progress.pods
        share = 1 - pods.left / pods.total if pods else None
        lines = filter(None, [str(pods or ""), progress.waiting])
        return {"text/html": draw_progress(progress.title, progress.elapsed, share, lines)}

    def refresh() -> None:
        while not over.wait(_NOTEBOOK_REFRESH):
            output.update(frame(), raw=True)

    output: Any = sys.modules["IPython.display"].display(frame(), raw=True, display_id=True)
    over = threading.Event()
    ticker = threading.Thread(target=refresh, name="nodepools-progress", daemon=True)
    ticker.start()
    try:
        yield progress.hear
    finally:
        over.set()
        ticker.join()
        output.update({"text/html": "", "text/plain": ""}, raw=True)
